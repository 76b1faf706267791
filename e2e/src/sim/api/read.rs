//! Get, list and watch.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::status::Failure;
use super::{Params, Server, Target};
use crate::sim::cluster::State;
use crate::sim::selector::{fields_match, labels_match};
use crate::sim::store::{Change, Fields, KINDS, Object, Store};

/// How long a watch lasts if its client does not say.
const WATCH_SECONDS: u64 = 1800;

pub fn find(store: &Store, target: &Target) -> Result<Object, Failure> {
    store.get(target.kind, &target.namespace, &target.name).ok_or_else(|| Failure::not_found(target))
}

pub fn get(store: &Store, target: &Target, params: &Params) -> Result<Response, Failure> {
    if !target.name.is_empty() {
        return Ok(Json(&*find(store, target)?).into_response());
    }
    let objects = store.list(target.kind);
    let items: Vec<&Value> = objects.iter().map(|o| &**o).filter(|o| is_wanted(target, params, o)).collect();
    let list = json!({
        "apiVersion": target.kind.api_version,
        "kind": format!("{}List", target.kind.name),
        "metadata": {"resourceVersion": store.revision().to_string()},
        "items": items,
    });
    Ok(Json(list).into_response())
}

/// The kinds of one API version, if that is what the path names.
pub fn discover(path: &str) -> Option<Response> {
    let version = path.strip_prefix("/api/").or_else(|| path.strip_prefix("/apis/"))?;
    let served = KINDS.iter().filter(|kind| kind.api_version == version).map(|kind| {
        json!({
            "name": kind.plural, "singularName": "", "kind": kind.name, "namespaced": kind.namespaced,
            "verbs": ["create", "delete", "get", "list", "patch", "update", "watch"],
        })
    });
    let resources: Vec<_> = served.collect();
    let list = json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": version, "resources": resources});
    (!resources.is_empty()).then(|| Json(list).into_response())
}

pub fn log(state: &State, target: &Target) -> Result<Response, Failure> {
    Ok(state.jobs.log(&*find(&state.store, target)?).into_response())
}

pub fn watch(server: Server, target: Target, params: Params) -> Response {
    let deadline = tokio::time::sleep(Duration::from_secs(params.timeout_seconds.unwrap_or(WATCH_SECONDS)));
    let revision = params.resource_version.parse().ok().filter(|revision| *revision > 0);
    let watch = Watch { server, target, params, revision };
    let lines = stream::unfold(Some(watch), |watch| async { Some(watch?.next().await) });
    Body::from_stream(lines.map(Ok::<_, Infallible>).take_until(deadline)).into_response()
}

fn is_wanted(target: &Target, params: &Params, object: &Value) -> bool {
    (target.namespace.is_empty() || target.namespace == object.namespace())
        && labels_match(&params.label_selector, object)
        && fields_match(&params.field_selector, object)
}

struct Watch {
    server: Server,
    target: Target,
    params: Params,
    /// What the client has seen. With none, it is first sent every object.
    revision: Option<u64>,
}

impl Watch {
    /// The next events, and the watch unless they end it.
    async fn next(mut self) -> (String, Option<Self>) {
        let Server { cluster, address, .. } = self.server.clone();
        let lines = cluster.until(|state| {
            // A server that has lost its etcd learns of no changes, and keeps its watches open.
            let lines = state.serves(address).then(|| self.catch_up(&state.store))?;
            (lines.as_deref() != Some("")).then_some(lines)
        });
        match lines.await {
            Some(lines) => (lines, Some(self)),
            None => (line("ERROR", &Failure::new(410, "Expired", "too old resource version").0), None),
        }
    }

    fn catch_up(&mut self, store: &Store) -> Option<String> {
        Some(match self.revision.replace(store.revision()) {
            Some(seen) => store.since(seen)?.filter_map(|change| self.event(change)).collect(),
            None => {
                let objects = store.list(self.target.kind);
                objects
                    .iter()
                    .filter(|object| self.wants(object))
                    .map(|object| line("ADDED", object))
                    .collect()
            }
        })
    }

    fn event(&self, change: &Change) -> Option<String> {
        let wanted = |object: &&Object| change.kind == self.target.kind && self.wants(object);
        match (change.before.as_ref().filter(wanted), change.after.as_ref().filter(wanted)) {
            (None, None) => None,
            (None, Some(after)) => Some(line("ADDED", after)),
            (Some(_), Some(after)) => Some(line("MODIFIED", after)),
            (Some(before), None) => {
                let mut last = Value::clone(before);
                last["metadata"]["resourceVersion"] = change.revision.to_string().into();
                Some(line("DELETED", &last))
            }
        }
    }

    fn wants(&self, object: &Value) -> bool {
        is_wanted(&self.target, &self.params, object)
    }
}

fn line(type_: &str, object: &Value) -> String {
    format!("{{\"type\":\"{type_}\",\"object\":{object}}}\n")
}
