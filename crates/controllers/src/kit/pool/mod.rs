//! What the owners of Machines share: a KubeadmControlPlane and a MachineSet create them, keep their
//! metadata current and count them in the same way.

mod create;
mod drift;
mod naming;
mod remediation;
mod sync;
mod tally;
mod usable;

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use refit_api::bootstrap::{KubeadmConfig, KubeadmConfigSpec, KubeadmConfigTemplate};
use refit_api::cluster::{Cluster, Machine, MachineSpec};
use refit_api::common::{Reference, TemplateMeta};
use refit_api::ipam::IpPool;
use refit_api::keys::{annotation, label};
use refit_api::metal3::{Metal3DataTemplate, Metal3Machine, Metal3MachineTemplate};
use refit_planner::Blocker;

pub use self::create::{cloned_from, pending};
pub use self::drift::warnings;
pub use self::naming::{Naming, suffix_from, with_suffix};
pub use self::remediation::{clear_conditions, hand_to_owner, legacy_conditions, set_legacy};
pub use self::sync::metadata_is_applied;
pub use self::tally::Tally;
pub(crate) use self::tally::copy_counts;
pub use self::usable::Usable;
use super::report::Report;
use super::{Context, Controller, Kind, Reader, Result, objects};

/// How one owner's Machines should be.
pub struct Blueprint {
    /// Upstream's field manager for this kind of owner, so that labels which it applied can be removed.
    pub manager: &'static str,
    pub naming: Naming,
    /// The labels that never change.
    pub identity: BTreeMap<String, String>,
    pub metadata: TemplateMeta,
    /// Annotations for the Machine alone.
    pub hooks: BTreeMap<String, String>,
    /// Its references name templates.
    pub spec: MachineSpec,
    /// Takes the place of a bootstrap template.
    pub config: Option<KubeadmConfigSpec>,
}

impl Blueprint {
    fn labels(&self) -> BTreeMap<String, String> {
        self.metadata.labels.clone().into_iter().chain(self.identity.clone()).collect()
    }
}

/// The labels that tie an object to its cluster, and to the manager that its owner is filtered to.
pub fn inherited_labels(cluster: &str, owner: &impl Kind) -> BTreeMap<String, String> {
    let filter =
        owner.labels().get_key_value(label::WATCH_FILTER).map(|(key, value)| (key.clone(), value.clone()));
    filter.into_iter().chain([(label::CLUSTER_NAME.into(), cluster.into())]).collect()
}

/// A Machine with the objects that it refers to, where those exist.
pub struct Parts {
    pub machine: Arc<Machine>,
    pub infrastructure: Option<Arc<Metal3Machine>>,
    pub config: Option<Arc<KubeadmConfig>>,
}

impl<K: Kind> Controller<K> {
    /// Watches what an owner's hosts are set up from, since it creates no Machine while any of that is missing.
    pub fn watch_host_templates(self, reference: fn(&K) -> Option<&Reference>) -> Self {
        self.watch_template::<Metal3MachineTemplate>(reference)
            .watch_spec(|template: &Metal3DataTemplate, own| own.keys(objects::namespace(template), |_| true))
            .watch_spec(|pool: &IpPool, own| own.keys(objects::namespace(pool), |_| true))
    }

    /// A template concerns those that refer to it, and the clusters that own it: their machines may be made from it.
    pub fn watch_template<T: Kind>(self, reference: fn(&K) -> Option<&Reference>) -> Self {
        self.watch(move |template: &T, own| {
            let is_owner = |cluster: &str| template.owner_references().iter().any(|it| it.name == cluster);
            own.keys(objects::namespace(template), |own| {
                reference(own).is_some_and(|it| it.name == objects::name(template))
                    || objects::cluster_name(own).is_some_and(is_owner)
            })
        })
    }
}

impl Reader<'_> {
    pub async fn owned<K: Kind>(self, cluster: &Cluster, owner: &impl Kind) -> Result<Vec<Arc<K>>> {
        let mut all = self.of_cluster::<K>(cluster).await?;
        all.retain(|object| objects::is_owned_by(&**object, owner));
        Ok(all)
    }

    pub async fn parts(self, machine: &Arc<Machine>) -> Result<Parts> {
        let infrastructure = self.follow(&**machine, &machine.spec.infrastructure_ref).await?.ok();
        let config = match &machine.spec.bootstrap.config_ref {
            Some(reference) => self.follow(&**machine, reference).await?.ok(),
            None => None,
        };
        Ok(Parts { machine: machine.clone(), infrastructure, config })
    }
}

impl Context {
    /// Makes the Cluster an owner of the templates that `owner` refers to, so that they move and go with
    /// it. A template that is missing or unusable is the reason why no Machine can be created.
    pub async fn adopt_templates(
        &self,
        cluster: &Cluster,
        owner: &impl Kind,
        infrastructure: &Reference,
        bootstrap: Option<&Reference>,
    ) -> Result<Option<Blocker>> {
        let missing = self.adopt_template::<Metal3MachineTemplate>(cluster, owner, infrastructure).await?;
        match bootstrap.filter(|_| missing.is_none()) {
            Some(reference) => self.adopt_template::<KubeadmConfigTemplate>(cluster, owner, reference).await,
            None => Ok(missing),
        }
    }

    async fn adopt_template<K: Kind + Usable>(
        &self,
        cluster: &Cluster,
        owner: &impl Kind,
        reference: &Reference,
    ) -> Result<Option<Blocker>> {
        match self.cached().follow::<K>(owner, reference).await? {
            Ok(template) => {
                let template = self.update(&template, |t| objects::add_to_cluster(t, cluster)).await?;
                self.cached().unusable(&*template).await
            }
            Err(missing) => Ok(Some(missing)),
        }
    }

    /// Deletes all that the owner has of a kind, and says what to wait for until they are gone.
    pub async fn delete_owned<K>(&self, cluster: &Cluster, owner: &impl Kind) -> Result<Option<Blocker>>
    where
        K: Report,
    {
        if objects::is_orphaning(owner) {
            return Ok(Some(objects::being_deleted(owner)));
        }
        // Live, since the cache may lack one that is new, or still show as owned one that has been set free.
        self.delete_all(&self.live().owned::<K>(cluster, owner).await?).await
    }

    /// Deletes a whole control plane's Machines. etcd goes with them, so no member is removed first.
    pub async fn delete_with_etcd(&self, mut machines: Vec<Arc<Machine>>) -> Result<Option<Blocker>> {
        for machine in &mut machines {
            *machine =
                self.update(machine, |own| drop(own.annotations_mut().remove(annotation::ETCD_HOOK))).await?;
        }
        self.delete_all(&machines).await
    }

    pub async fn delete_all<K>(&self, doomed: &[Arc<K>]) -> Result<Option<Blocker>>
    where
        K: Report,
    {
        for object in doomed {
            self.delete(&**object).await?;
        }
        let wait = |object: &Arc<K>| {
            let own = Blocker::of(&**object).filter(|_| objects::is_deleting(&**object));
            own.unwrap_or_else(|| objects::being_deleted(&**object))
        };
        Ok(Blocker::foremost(doomed.iter().map(wait)))
    }
}
