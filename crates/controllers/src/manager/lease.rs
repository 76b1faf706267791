//! Leader election on a Lease, by the protocol that upstream's controllers follow.
//!
//! Clocks are never compared. A Lease has expired once it has stood unchanged for its duration by the
//! observer's own monotonic clock, and its holder gives up well before that by its own.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use refit_api::Version;
use refit_api::keys::{annotation, label};
use strum::VariantArray;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::error::cause;
use super::{Error, Role};
use crate::kit::Context;

const DURATION_SECONDS: i32 = 15;
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
/// Leaves time for a second try within the deadline, should one request hang.
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(4);
const RETRY: Duration = Duration::from_secs(2);

pub(super) struct Candidate {
    leases: Api<Lease>,
    /// Set if the namespace is the usual one, which exists only where upstream or refit was installed so.
    namespaces: Option<Api<Namespace>>,
    namespace: String,
    name: &'static str,
    identity: String,
    version: &'static str,
    /// The last resourceVersion seen, and since when.
    observed: Option<(Option<String>, Instant)>,
}

/// A Lease that this replica holds.
pub(super) struct Term {
    candidate: Candidate,
    /// When the last successful write was sent. No rival can have started its count earlier.
    renewed: Instant,
}

impl Candidate {
    pub(super) fn new(
        ctx: &Context,
        role: Role,
        chosen_namespace: Option<&str>,
        version: &'static str,
    ) -> Self {
        let (usual, name) = role.lease();
        let namespace = chosen_namespace.unwrap_or(usual);
        Self {
            leases: Api::namespaced(ctx.client.clone(), namespace),
            namespaces: chosen_namespace.is_none().then(|| Api::all(ctx.client.clone())),
            namespace: namespace.into(),
            name,
            identity: ctx.settings.instance.clone(),
            version,
            observed: None,
        }
    }

    fn title(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// Waits to win the Lease, or for shutdown.
    pub(super) async fn campaign(mut self, shutdown: &CancellationToken) -> Result<Option<Term>, Error> {
        let lease = self.title();
        while !shutdown.is_cancelled() {
            let (sent, first) = (Instant::now(), self.observed.is_none());
            match timeout(ATTEMPT_DEADLINE, self.try_to_win()).await {
                Ok(Ok(true)) => {
                    tracing::info!(lease, "won the Lease");
                    return Ok(Some(Term { candidate: self, renewed: sent }));
                }
                Ok(Ok(false)) => {}
                // Later on, these may be no more than an API server that is starting.
                Ok(Err(kube::Error::Api(status))) if first && matches!(status.code, 403 | 404) => {
                    return Err(Error::Election { lease, cause: status.message });
                }
                Ok(Err(error)) => {
                    tracing::warn!(lease, error = cause(&error), "cannot contend for the Lease")
                }
                Err(_) => tracing::warn!(lease, error = "no answer in time", "cannot contend for the Lease"),
            }
            shutdown.run_until_cancelled(sleep(RETRY)).await;
        }
        Ok(None)
    }

    async fn try_to_win(&mut self) -> kube::Result<bool> {
        let lease = match self.leases.get_opt(self.name).await? {
            Some(lease) if self.is_open(&lease) => lease,
            Some(_) => return Ok(false),
            // Whoever held a Lease that was deleted may not have noticed yet.
            None if self.observed.is_some() && self.unchanged_for(None) < RENEW_DEADLINE + RETRY => {
                return Ok(false);
            }
            None => {
                self.create_namespace().await?;
                Lease { metadata: named(self.name), spec: None }
            }
        };
        match self.write(self.claimed(lease)).await {
            // A rival was first. If it created the Lease, the complaint is of a missing resourceVersion.
            Err(kube::Error::Api(status)) if matches!(status.code, 409 | 422) => Ok(false),
            written => written.map(|()| true),
        }
    }

    fn is_open(&mut self, lease: &Lease) -> bool {
        let Some(holder) = holder(lease).filter(|holder| *holder != self.identity) else { return true };
        if self.observed.is_none() {
            tracing::info!(lease = self.title(), holder, "standing by");
        }
        let seconds =
            lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or(DURATION_SECONDS);
        self.unchanged_for(lease.resource_version()) >= Duration::from_secs(seconds.unsigned_abs().into())
    }

    fn unchanged_for(&mut self, version: Option<String>) -> Duration {
        self.observed.take_if(|(seen, _)| *seen != version);
        self.observed.get_or_insert((version, Instant::now())).1.elapsed()
    }

    async fn create_namespace(&self) -> kube::Result<()> {
        let Some(namespaces) = &self.namespaces else { return Ok(()) };
        let bare = Patch::Apply(Namespace { metadata: named(&self.namespace), ..Default::default() });
        namespaces.patch(&self.namespace, &PatchParams::apply("refit"), &bare).await.map(drop)
    }

    fn claimed(&self, mut lease: Lease) -> Lease {
        let now = Some(MicroTime(Timestamp::now()));
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.replace(self.identity.clone()).as_ref() != Some(&self.identity) {
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.lease_duration_seconds = Some(DURATION_SECONDS);
        spec.renew_time = now;
        lease.labels_mut().insert(label::MANAGER_VERSION.into(), format!("v{}", self.version));
        lease.annotations_mut().insert(annotation::LABELLED_BY.into(), self.identity.clone());
        lease
    }

    /// Fails if the Lease has changed since it was read. A PUT also creates one.
    async fn write(&self, lease: Lease) -> kube::Result<()> {
        self.leases.replace(self.name, &PostParams::default(), &lease).await.map(drop)
    }

    /// Edits the Lease if it is still this replica's, and says whether it was.
    async fn edit_own(&self, edit: impl FnOnce(Lease) -> Lease) -> kube::Result<bool> {
        match self.leases.get_opt(self.name).await?.filter(|lease| holder(lease) == Some(&self.identity)) {
            Some(lease) => self.write(edit(lease)).await.map(|()| true),
            None => Ok(false),
        }
    }
}

impl Term {
    /// Renews the Lease, and returns only when it is lost.
    pub(super) async fn hold(&mut self) -> Error {
        let Self { candidate, renewed } = self;
        let lost = |cause| Error::LeaseLost { lease: candidate.title(), cause };
        let mut failure = None;
        loop {
            let deadline = *renewed + RENEW_DEADLINE;
            let attempt = async {
                sleep(RETRY).await;
                (
                    Instant::now(),
                    timeout(ATTEMPT_DEADLINE, candidate.edit_own(|lease| candidate.claimed(lease))).await,
                )
            };
            match timeout_at(deadline, attempt).await {
                Ok((sent, Ok(Ok(true)))) => (*renewed, failure) = (sent, None),
                Ok((_, Ok(Ok(false)))) => return lost("it was taken over or deleted".into()),
                Ok((_, Ok(Err(error)))) => failure = Some(cause(&error)),
                Ok((_, Err(_))) => {}
                Err(_) => {
                    let failure = failure.as_deref().unwrap_or("no answer in time");
                    return lost(format!("it could not be renewed within {RENEW_DEADLINE:?} ({failure})"));
                }
            }
        }
    }

    /// Spares the next holder the wait for expiry. Only for when the role has stopped.
    pub(super) async fn release(self) {
        let vacate = |mut lease: Lease| {
            lease.spec.get_or_insert_default().holder_identity = None;
            lease
        };
        let attempts = async {
            // A renewal that was cut short may still land, between the read and the write.
            while let Err(error) = self.candidate.edit_own(vacate).await {
                tracing::debug!(%error, "releasing the Lease again");
                sleep(RETRY / 4).await;
            }
        };
        match timeout(ATTEMPT_DEADLINE, attempts).await {
            Ok(()) => tracing::info!(lease = self.candidate.title(), "released the Lease"),
            Err(_) => {
                tracing::warn!(lease = self.candidate.title(), "cannot release the Lease; it will expire")
            }
        }
    }
}

/// The manager that holds a role, as its Lease tells an onlooker.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holder {
    pub version: Version,
    pub role: Role,
    /// Begins with the name of its pod.
    pub identity: String,
}

impl Holder {
    /// `None` if the Lease is free, or upstream's, or was left by a manager that died.
    pub fn of(lease: &Lease, now: Timestamp) -> Option<Self> {
        // An onlooker has only its own clock to go by, so this allows for one that is off.
        const LONG_DEAD: SignedDuration = SignedDuration::from_mins(5);
        let renewed = lease.spec.as_ref()?.renew_time.as_ref()?.0;
        let labeller = lease.annotations().get(annotation::LABELLED_BY)?;
        let identity =
            holder(lease).filter(|it| it == labeller && now.duration_since(renewed) < LONG_DEAD)?;
        Some(Self {
            version: lease.labels().get(label::MANAGER_VERSION)?.parse().ok()?,
            role: *Role::VARIANTS.iter().find(|role| role.lease().1 == lease.name_any())?,
            identity: identity.into(),
        })
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), ..Default::default() }
}
