//! Answers to the API server's AdmissionReviews.

use std::any::Any;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use kube::core::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use kube::{Client, Resource, ResourceExt};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use refit_api::admission::{self, Admit, Verdict};
use refit_api::control_plane::KubeadmControlPlane;
use serde_json::{Value, json};

use super::kinds::with_kind;
use super::{MUTATE_PATH, VALIDATE_PATH, control_plane, convert, patch, policy};
use crate::kit::Kind;

/// A review holds two objects, each of up to the API server's 3 MiB.
const LONGEST_REVIEW: usize = 7 << 20;

type Review = AdmissionReview<DynamicObject>;
pub(super) type Request = AdmissionRequest<DynamicObject>;

#[derive(Clone, Copy)]
enum Phase {
    Default,
    Validate,
}

pub(super) struct Reviewer {
    pub(super) client: Client,
    pub(super) reviews: Family<[(&'static str, String); 2], Counter>,
}

impl Reviewer {
    pub(super) fn routes(self: Arc<Self>) -> Router {
        let route = |phase| {
            post(move |State(reviewer): State<Arc<Self>>, Json(review): Json<Review>| async move {
                let response = match review.try_into() {
                    Ok(request) => reviewer.answer(phase, &without_managed_fields(request)).await,
                    Err(error) => AdmissionResponse::invalid(error),
                };
                Json(response.into_review())
            })
        };
        Router::new()
            .route(MUTATE_PATH, route(Phase::Default))
            .route(VALIDATE_PATH, route(Phase::Validate))
            .layer(DefaultBodyLimit::max(LONGEST_REVIEW))
            .with_state(self)
    }

    async fn answer(&self, phase: Phase, request: &Request) -> AdmissionResponse {
        let (group, kind) = (request.kind.group.as_str(), request.kind.kind.as_str());
        if kind == "Scale" && request.resource.resource == KubeadmControlPlane::plural(&()) {
            return self.scale(request).await;
        }
        with_kind!((group, kind), K => self.answer_as::<K>(phase, request).await, request.into())
    }

    async fn answer_as<K: Admit + Kind>(&self, phase: Phase, request: &Request) -> AdmissionResponse {
        let (sent, stored) = (json!(request.object), json!(request.old_object));
        let old = K::deserialize(&stored).ok();
        match (phase, K::deserialize(&sent)) {
            (Phase::Default, Ok(new)) => defaults(request, &sent, old.as_ref(), &new),
            (Phase::Validate, Ok(new)) => {
                let mut verdict = self.validate(old.as_ref(), &new).await;
                convert::review_as_written(request, &mut verdict);
                self.respond::<K>(request, verdict)
            }
            // The schema is checked next, and says better what is wrong.
            (Phase::Default, Err(_)) => request.into(),
            (Phase::Validate, Err(error)) => {
                let mut verdict = Verdict::default();
                // What was stored unreadable can still be labelled and deleted.
                if stored.is_null() || old.is_some() || sent["spec"] != stored["spec"] {
                    verdict.refuse("spec", format!("refit cannot read it: {error}"), "correct that value");
                }
                self.respond::<K>(request, verdict)
            }
        }
    }

    async fn validate<K: Admit + Kind>(&self, old: Option<&K>, new: &K) -> Verdict {
        fn cast<T: Any>(object: &impl Any) -> Option<&T> {
            (object as &dyn Any).downcast_ref()
        }
        if let Some(new) = cast(new) {
            return policy::review(&self.client, old.and_then(cast), new).await;
        }
        let mut verdict = admission::review(old, new);
        if let Some((old, new)) = old.and_then(cast).zip(cast(new)) {
            control_plane::check_version(&self.client, old, new, &mut verdict).await;
            if let Some(risk) = refit_planner::checks::etcd_edit(old, new) {
                verdict.warn("spec.kubeadmConfigSpec.clusterConfiguration.etcd", risk.message, risk.remedy);
            }
        }
        verdict
    }

    async fn scale(&self, request: &Request) -> AdmissionResponse {
        // A Scale leaves out a count of zero.
        let replicas = serde_json::from_value(json!(request.object)["spec"]["replicas"].take()).unwrap_or(0);
        let namespace = request.namespace.as_deref().unwrap_or_default();
        let verdict = control_plane::review_scale(&self.client, namespace, &request.name, replicas).await;
        self.respond::<KubeadmControlPlane>(request, verdict)
    }

    fn respond<K: Kind>(&self, request: &Request, verdict: Verdict) -> AdmissionResponse {
        let kind = K::kind(&());
        let object =
            format!("{kind}/{}", request.object.as_ref().map(ResourceExt::name_any).unwrap_or_default());
        let mut response = AdmissionResponse::from(request);
        let mut result = "admitted";
        if !verdict.refusals.is_empty() {
            result = "refused";
            let reasons = verdict.refusals.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
            let (namespace, user) = (&request.namespace, &request.user_info.username);
            tracing::info!(object, namespace, user, reasons, "refused an edit");
            response = response.deny(format!("{object}: {reasons}"));
        } else if !verdict.warnings.is_empty() {
            result = "warned";
            response.warnings =
                Some(verdict.warnings.iter().map(|warning| format!("{object}: {warning}")).collect());
        }
        self.reviews.get_or_create(&[("kind", kind.into()), ("result", result.into())]).inc();
        response
    }
}

/// They are half of each object, and no rule reads them.
fn without_managed_fields(mut request: Request) -> Request {
    for object in request.object.iter_mut().chain(&mut request.old_object) {
        object.metadata.managed_fields = None;
    }
    request
}

fn defaults<K: Admit + Kind>(request: &Request, sent: &Value, old: Option<&K>, new: &K) -> AdmissionResponse {
    let (response, defaulted) = (AdmissionResponse::from(request), admission::defaulted(old, new));
    if defaulted == *new {
        return response;
    }
    let patch = patch::additions(sent, &json!(new), &json!(defaulted));
    response.with_patch(patch).unwrap_or_else(|error| AdmissionResponse::from(request).deny(error))
}
