//! Reads that are the same code from the cache and from the API server.

use std::sync::Arc;

use kube::Api;
use kube::api::{ApiResource, DynamicObject, ListParams};
use refit_api::cluster::Cluster;
use refit_api::common::Reference;
use refit_api::keys::label;
use refit_planner::{Blocker, reference};

use super::{Context, Error, Kind, Result, Tag, objects};

/// Observe with [`Context::cached`]; before creating or destroying anything, observe again with
/// [`Context::live`] and plan again.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub(super) ctx: &'a Context,
    pub(super) live: bool,
}

impl Context {
    pub fn cached(&self) -> Reader<'_> {
        Reader { ctx: self, live: false }
    }

    pub fn live(&self) -> Reader<'_> {
        Reader { ctx: self, live: true }
    }

    /// From the cache, by name.
    pub async fn find<K: Kind>(&self, namespace: &str, tag: Tag<&str>) -> Vec<Arc<K>> {
        let cache = self.cache::<K>();
        cache.ready().await;
        cache.find(namespace, tag)
    }

    /// Fails with a conflict unless this is the object as it is stored now.
    pub async fn ensure_current<K: Kind>(&self, object: &K) -> Result<()> {
        let stored = self.live().get::<K>(objects::namespace(object), objects::name(object)).await?;
        match stored.is_some_and(|stored| stored.meta().resource_version == object.meta().resource_version) {
            true => Ok(()),
            false => Err(Error::Stale(objects::title(object))),
        }
    }

    /// The object as stored, with the fields that refit's types do not know.
    pub async fn raw<K: Kind>(&self, namespace: &str, name: &str) -> Result<DynamicObject> {
        let api = Api::namespaced_with(self.client.clone(), namespace, &ApiResource::erase::<K>(&()));
        self.call(format!("read {}/{name}", K::kind(&())), api.get(name)).await
    }
}

impl Reader<'_> {
    pub async fn get<K: Kind>(self, namespace: &str, name: &str) -> Result<Option<Arc<K>>> {
        if self.live {
            let action = format!("read {}/{name}", K::kind(&()));
            return Ok(self.ctx.call(action, self.ctx.api(namespace).get_opt(name)).await?.map(Arc::new));
        }
        let cache = self.ctx.cache::<K>();
        cache.ready().await;
        Ok(cache.get(namespace, name))
    }

    /// Every `K` in the namespace, by name.
    pub async fn all<K: Kind>(self, namespace: &str) -> Result<Vec<Arc<K>>> {
        self.list(namespace, None).await
    }

    /// Every `K` labelled as the cluster's, by name.
    pub async fn of_cluster<K: Kind>(self, cluster: &Cluster) -> Result<Vec<Arc<K>>> {
        self.list(objects::namespace(cluster), Some(objects::name(cluster))).await
    }

    /// The object's owner of kind `K`, if it has one that exists.
    pub async fn owner<K: Kind>(self, object: &impl Kind) -> Result<Option<Arc<K>>> {
        let Some(name) = objects::owner_name::<K>(object) else { return Ok(None) };
        self.get(objects::namespace(object), name).await
    }

    /// What a reference in the spec of `from` names. Another kind, or a missing object, is a blocker.
    pub async fn follow<K: Kind>(
        self,
        from: &impl Kind,
        reference: &Reference,
    ) -> Result<Result<Arc<K>, Blocker>> {
        let title = objects::title(from);
        if let Err(foreign) = reference::served::<K>(&title, reference) {
            return Ok(Err(foreign));
        }
        let found = self.get(objects::namespace(from), &reference.name).await?;
        Ok(found.ok_or_else(|| reference::missing(&title, reference)))
    }

    async fn list<K: Kind>(self, namespace: &str, cluster: Option<&str>) -> Result<Vec<Arc<K>>> {
        if !self.live {
            return Ok(self.ctx.find(namespace, cluster.map_or(Tag::Any, Tag::Cluster)).await);
        }
        let label_selector = cluster.map(|name| format!("{}={name}", label::CLUSTER_NAME));
        let params = ListParams { label_selector, ..Default::default() };
        let list =
            self.ctx.call(format!("list {}", K::plural(&())), self.ctx.api(namespace).list(&params)).await?;
        let lighten = |mut object: K| {
            objects::keep_applied_keys_only(object.meta_mut());
            Arc::new(object)
        };
        let mut found = Vec::from_iter(list.into_iter().map(lighten));
        found.sort_by(|a, b| objects::name(&**a).cmp(objects::name(&**b)));
        Ok(found)
    }
}
