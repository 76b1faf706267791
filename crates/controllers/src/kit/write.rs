//! Every write to the management API. Each has a precondition, and none is sent when nothing changes.

use std::sync::Arc;

use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use refit_workload::merge_patch;

use super::{Context, Kind, Result, objects};

/// The name of upstream's binaries, and so their field manager: objects pass between them and refit as they are.
const FIELD_MANAGER: &str = "manager";

impl Context {
    /// Fails with a conflict if the name is taken.
    pub async fn create<K: Kind>(&self, object: &K) -> Result<Arc<K>> {
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() };
        let api = self.api(objects::namespace(object));
        self.send("create", objects::name(object), api.create(&params, object)).await
    }

    /// Creates a `K` from raw JSON, so that fields which refit does not know survive.
    pub async fn create_raw<K: Kind>(&self, manager: &str, object: &DynamicObject) -> Result<()> {
        let params = PostParams { field_manager: Some(manager.into()), ..Default::default() };
        let namespace = object.namespace().unwrap_or_default();
        let api = Api::namespaced_with(self.client.clone(), &namespace, &ApiResource::erase::<K>(&()));
        self.metrics.wrote(&K::kind(&()), "create");
        self.call(format!("create {}/{}", K::kind(&()), object.name_any()), api.create(&params, object))
            .await?;
        Ok(())
    }

    /// Patches what `edit` changes outside the status. Fails with a conflict if `object` is stale.
    pub async fn update<K: Kind>(&self, object: &Arc<K>, edit: impl FnOnce(&mut K)) -> Result<Arc<K>> {
        let Some(patch) = merge_patch(&**object, edit)? else { return Ok(object.clone()) };
        self.patch(objects::namespace(&**object), objects::name(&**object), &patch).await
    }

    /// Like [`Context::update`], for an edit that stores nulls, which a merge patch cannot.
    pub async fn update_exactly<K: Kind>(
        &self,
        object: &Arc<K>,
        edit: impl FnOnce(&mut K),
    ) -> Result<Arc<K>> {
        let (mut before, mut after) = (K::clone(object), K::clone(object));
        edit(&mut after);
        // So that the patch carries it, as its precondition.
        before.meta_mut().resource_version = None;
        let patch = json_patch::diff(&serde_json::to_value(before)?, &serde_json::to_value(after)?);
        let (api, name) = (self.api(objects::namespace(&**object)), objects::name(&**object));
        self.send("update", name, api.patch(name, &merge_params(), &Patch::Json::<()>(patch))).await
    }

    /// Sends a merge patch, in which the caller has put a resourceVersion.
    pub async fn patch<K: Kind>(
        &self,
        namespace: &str,
        name: &str,
        patch: &serde_json::Value,
    ) -> Result<Arc<K>> {
        self.send("update", name, self.api(namespace).patch(name, &merge_params(), &Patch::Merge(patch)))
            .await
    }

    /// Like [`Context::update`], for the status. Kinds with conditions go through [`Context::report`].
    pub async fn update_status<K: Kind>(&self, object: &Arc<K>, edit: impl FnOnce(&mut K)) -> Result<Arc<K>> {
        let Some(patch) = merge_patch(&**object, edit)? else { return Ok(object.clone()) };
        let (api, name) = (self.api(objects::namespace(&**object)), objects::name(&**object));
        self.send("report", name, api.patch_status(name, &merge_params(), &Patch::Merge(patch))).await
    }

    /// Server-side apply. With a UID in `metadata` it cannot bring a deleted object back.
    pub async fn apply<K: Kind>(&self, manager: &str, intent: &serde_json::Value) -> Result<Arc<K>> {
        let field = |key| intent["metadata"][key].as_str().unwrap_or_default();
        let (api, params) = (self.api(field("namespace")), PatchParams::apply(manager).force());
        self.send("apply", field("name"), api.patch(field("name"), &params, &Patch::Apply(intent))).await
    }

    /// Deletes this very object, never a namesake. One that is already going or gone is fine.
    pub async fn delete<K: Kind>(&self, object: &K) -> Result<()> {
        if objects::is_deleting(object) {
            return Ok(());
        }
        let params = DeleteParams::background()
            .preconditions(Preconditions { uid: object.uid(), resource_version: None });
        let api = self.api::<K>(objects::namespace(object));
        self.metrics.wrote(&K::kind(&()), "delete");
        match self
            .call(format!("delete {}", objects::title(object)), api.delete(objects::name(object), &params))
            .await
        {
            Ok(answer) => {
                answer.map_left(|deleting| self.caches.remember(&deleting));
                Ok(())
            }
            Err(error) if error.is_not_found() => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn send<K: Kind>(
        &self,
        verb: &str,
        name: &str,
        request: impl Future<Output = kube::Result<K>>,
    ) -> Result<Arc<K>> {
        self.metrics.wrote(&K::kind(&()), verb);
        let written = self.call(format!("{verb} {}/{name}", K::kind(&())), request).await?;
        self.caches.remember(&written);
        Ok(Arc::new(written))
    }
}

fn merge_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() }
}
