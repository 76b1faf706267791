//! An owner's side of a policy: reading what it may do, and recording what it asks for.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::cluster::Cluster;
use refit_api::keys::annotation;
use refit_planner::policy::{Ask, Asker, Asks, Leave};

use super::{Context, Controller, Error, Kind, Reader, Result, objects};

impl Reader<'_> {
    /// Whether it has a policy, or may have.
    pub async fn is_governed(self, cluster: &Cluster) -> Result<bool> {
        Ok(!matches!(self.governing(cluster).await?, Ok(None)))
    }

    pub async fn leave(self, cluster: &Cluster, asker: Asker) -> Result<Leave> {
        let (namespace, name) = (objects::namespace(cluster), objects::name(cluster));
        let policies = self.policies(namespace).await?;
        if policies.as_ref().is_ok_and(Vec::is_empty) {
            return Ok(Leave::default());
        }
        // Again, for its labels and its ledger.
        let cluster = self.get::<Cluster>(namespace, name).await?;
        let cluster = cluster.ok_or_else(|| Error::Stale(format!("Cluster/{name}")))?;
        let policy = (policies.as_ref().map_err(Clone::clone))
            .and_then(|all| refit_planner::policy::governing(all.iter().map(|it| &**it), &cluster));
        Ok(Leave::of(&cluster, policy, asker, Timestamp::now()))
    }
}

impl Context {
    /// Ends an owner's pass by recording its asks, and hands the `outcome` on. A pass that was stopped early
    /// records them too, or its owner would seem not to heed the policy.
    pub async fn ask<K: Kind, T>(
        &self,
        cluster: &Cluster,
        owner: &mut Arc<K>,
        asks: Vec<Ask>,
        outcome: Result<T>,
    ) -> Result<T> {
        if outcome.as_ref().is_err_and(|error| error.is_conflict() || error.is_not_found()) {
            return outcome;
        }
        let governed = !asks.is_empty() || self.cached().is_governed(cluster).await?;
        let recorded =
            self.record_asks(owner, governed.then_some(asks)).await.map(|written| *owner = written);
        outcome.and_then(|value| recorded.map(|()| value))
    }

    /// `None` removes the annotation.
    pub async fn record_asks<K: Kind>(&self, asker: &Arc<K>, asks: Option<Vec<Ask>>) -> Result<Arc<K>> {
        let generation = asker.meta().generation.unwrap_or_default();
        let text = asks.map(|asks| serde_json::to_string(&Asks { generation, asks })).transpose()?;
        if asker.annotations().get(annotation::ASKS) == text.as_ref() {
            return Ok(asker.clone());
        }
        let edit = |asker: &mut K| match text {
            Some(text) => drop(asker.annotations_mut().insert(annotation::ASKS.into(), text)),
            None => drop(asker.annotations_mut().remove(annotation::ASKS)),
        };
        self.update(asker, edit).await
    }
}

impl<K: Kind> Controller<K> {
    /// Wakes when [`Reader::leave`] may give another answer.
    pub fn watch_permits(self) -> Self {
        self.watch_policies().watch_part(
            |cluster: &Cluster| {
                (cluster.labels().clone(), cluster.annotations().get(annotation::LEDGER).cloned())
            },
            |cluster, own| own.keys_beside(cluster),
        )
    }
}
