//! The CRDs whose conversion webhook is this manager. Each has a `caBundle` of its own.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::{pending, ready, try_join_all};
use futures::stream::{BoxStream, SelectAll};
use futures::{FutureExt, StreamExt};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, NotUsed, Object, Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use refit_api::policy::UpgradePolicy;
use serde::Deserialize;
use serde_json::{Value, json};

use super::keeper::server;
use crate::kit::{self, call};

/// A CRD without its schemas, which are nearly all of it.
type Definition = Object<Spec, NotUsed>;
type Updates = BoxStream<'static, (String, Option<Definition>)>;

#[derive(Clone, Debug, Deserialize)]
struct Spec {
    #[serde(default)]
    conversion: Value,
}

pub(super) struct Definitions {
    api: Api<Definition>,
    /// Those that are watched, each as it was last seen.
    known: BTreeMap<String, Option<Definition>>,
    updates: SelectAll<Updates>,
}

impl Definitions {
    pub(super) fn new(client: &Client) -> Self {
        let api = Api::all_with(client.clone(), &ApiResource::erase::<CustomResourceDefinition>(&()));
        Self { api, known: BTreeMap::new(), updates: SelectAll::new() }
    }

    /// Waits until one of them has changed.
    pub(super) async fn changed(&mut self) {
        let version = |seen: &Option<Definition>| seen.as_ref().and_then(ResourceExt::resource_version);
        while let Some((name, seen)) = self.updates.next().await {
            let now = version(&seen);
            if self.known.insert(name, seen).as_ref().map(version) != Some(now) {
                return;
            }
        }
        pending().await
    }

    /// Has `trust` edit the `clientConfig` of each CRD that `webhooks` admit objects of and that names the
    /// same server as one of them. Any other is some other provider's. Says whether it wrote anything.
    pub(super) async fn mend(
        &mut self,
        webhooks: &[&Value],
        trust: impl Fn(&mut Value),
    ) -> kit::Result<bool> {
        let new = admitted(webhooks).into_iter().filter(|name| !self.known.contains_key(name));
        for (name, seen, updates) in try_join_all(new.map(|name| watch(&self.api, name))).await? {
            self.known.insert(name, seen);
            self.updates.push(updates);
        }
        while self.changed().now_or_never().is_some() {}

        let servers: Vec<_> =
            webhooks.iter().filter_map(|webhook| server(&webhook["clientConfig"])).collect();
        let mut mended = false;
        for (name, seen) in &mut self.known {
            let Some(definition) = seen else { continue };
            let found = &definition.spec.conversion["webhook"]["clientConfig"];
            if !server(found).is_some_and(|server| servers.contains(&server)) {
                continue;
            }
            let mut wanted = found.clone();
            trust(&mut wanted);
            if wanted != *found {
                let patch = Patch::Merge(json!({
                    "metadata": { "resourceVersion": definition.resource_version() },
                    "spec": { "conversion": { "webhook": { "clientConfig": wanted } } },
                }));
                let title = format!("CustomResourceDefinition/{name}");
                let params = PatchParams::default();
                *definition = call(format!("update {title}"), self.api.patch(name, &params, &patch)).await?;
                tracing::info!(object = title, "wrote the caBundle");
                mended = true;
            }
        }
        Ok(mended)
    }
}

/// A CRD as it is, and its changes. Each has a watch of its own, since a cluster's other CRDs can run to
/// many megabytes.
async fn watch(api: &Api<Definition>, name: String) -> kit::Result<(String, Option<Definition>, Updates)> {
    let mut updates = watcher::watch_object(api.clone(), &name).default_backoff().boxed();
    let first = async {
        match updates.next().await {
            Some(Ok(seen)) => Ok(seen),
            // For an error that says why.
            _ => api.get_opt(&name).await,
        }
    };
    let seen = call(format!("read CustomResourceDefinition/{name}"), first).await?;
    let key = name.clone();
    let updates = updates.filter_map(move |seen| ready(seen.ok().map(|seen| (key.clone(), seen))));
    Ok((name, seen, updates.boxed()))
}

/// The names of the CRDs that the webhooks' rules spell out.
fn admitted(webhooks: &[&Value]) -> BTreeSet<String> {
    fn items(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().into_iter().flatten()
    }
    let mut names = BTreeSet::new();
    for rule in webhooks.iter().flat_map(|webhook| items(&webhook["rules"])) {
        for group in items(&rule["apiGroups"]).filter_map(Value::as_str) {
            let plurals =
                items(&rule["resources"]).filter_map(Value::as_str).filter(|name| !name.contains('/'));
            names.extend(plurals.map(|plural| format!("{plural}.{group}")));
        }
    }
    // refit's own kinds have one version, and their CRDs may be missing.
    names.retain(|name| !name.contains('*') && !name.ends_with(&*UpgradePolicy::group(&())));
    names
}
