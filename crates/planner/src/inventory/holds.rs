//! What keeps an owner from creating machines, as its controller would find it.

use std::sync::Arc;

use kube::{Resource, ResourceExt};
use refit_api::Version;
use refit_api::admission::defaulted;
use refit_api::bootstrap::KubeadmConfigTemplate;
use refit_api::cluster::{MachineDeployment, MachineSpec};
use refit_api::common::Reference;
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::ipam::IpPool;
use refit_api::keys::annotation;
use refit_api::metal3::{Metal3MachineTemplate, NamespacedName, PoolSource};

use super::{Inventory, Named, title};
use crate::preflight::{self, ControlPlane};
use crate::{Blocker, Code, reference};

/// Kubernetes supports 5,000 Nodes. The limits keep a slip in `replicas` from using up the memory.
const MOST_WORKERS: i64 = 10_000;
const MOST_CONTROL_PLANES: i32 = 50;

impl Inventory {
    /// Fails if the spec asks for more machines than are planned.
    pub(crate) fn within_limits(&self) -> Result<(), Blocker> {
        let replicas =
            |pool: &MachineDeployment| pool.spec.replicas.or_else(|| defaulted(None, pool).spec.replicas);
        let workers: i64 = self
            .deployments
            .values()
            .filter_map(|pool| replicas(pool))
            .map(|count| i64::from(count.max(0)))
            .sum();
        let planes = self.control_plane.as_ref().and_then(|own| own.spec.replicas).unwrap_or(1);
        if workers <= MOST_WORKERS && planes <= MOST_CONTROL_PLANES {
            return Ok(());
        }
        let message = format!(
            "it asks for {planes} control-plane machines and {workers} workers, and a plan covers at most \
             {MOST_CONTROL_PLANES} and {MOST_WORKERS}"
        );
        Err(Blocker::new(Code::InvalidSpec, title(&*self.cluster), message, "lower spec.replicas"))
    }

    /// Why no controller acts on any of the cluster's objects.
    pub(crate) fn cluster_pause(&self) -> Option<Blocker> {
        (self.cluster.spec.paused == Some(true)).then(|| {
            Blocker::new(
                Code::Paused,
                title(&*self.cluster),
                "spec.paused holds all its work",
                "unset spec.paused",
            )
        })
    }

    /// Why no controller acts on this owner.
    pub(crate) fn pause(&self, owner: &impl Resource<DynamicType = ()>) -> Option<Blocker> {
        self.cluster_pause().or_else(|| {
            owner.annotations().contains_key(annotation::PAUSED).then(|| {
                let message = format!("it has the annotation {}", annotation::PAUSED);
                Blocker::new(Code::Paused, title(owner), message, "remove that, or run `refit resume`")
            })
        })
    }

    /// Fails if no working host can be made from a Metal3MachineTemplate.
    pub(crate) fn usable(&self, from: &str, template: &Reference) -> Result<(), Blocker> {
        let template: &Metal3MachineTemplate = follow(&self.machine_templates, from, template)?;
        let spec = &template.spec.template.spec;
        if let Some((cause, remedy)) = reference::lacks_image(spec) {
            return Err(Blocker::new(Code::InvalidSpec, title(template), cause, remedy));
        }
        let Some(name) = NamespacedName::name_in(&spec.data_template) else { return Ok(()) };
        let Some(data) = self.lasting(&self.data_templates, &title(template), name)? else { return Ok(()) };
        data.spec.pools().into_iter().try_for_each(|source| match source {
            PoolSource::Named(pool) if pool.is::<IpPool>() => {
                self.lasting(&self.address_pools, &title(data), &pool.name).map(drop)
            }
            _ => Ok(()),
        })
    }

    /// Fails if a worker with this spec could not be created, or could not join beside `running` API servers.
    pub(crate) fn admits_worker(
        &self,
        (owner, spec): (&impl Resource<DynamicType = ()>, &MachineSpec),
        raised: bool,
        running: &[Version],
    ) -> Result<(), Blocker> {
        let from = title(owner);
        preflight::readable(&from, spec)?;
        self.usable(&from, &spec.infrastructure_ref)?;
        let bootstrap = spec.bootstrap.config_ref.as_ref().filter(|_| !self.left_out(&self.config_templates));
        let template: Option<&KubeadmConfigTemplate> =
            bootstrap.map(|reference| follow(&self.config_templates, &from, reference)).transpose()?;

        let Some(reference) = &self.cluster.spec.control_plane_ref else { return Ok(()) };
        let cluster = title(&*self.cluster);
        reference::served::<KubeadmControlPlane>(&cluster, reference)?;
        let own = self.control_plane.as_ref().ok_or_else(|| reference::missing(&cluster, reference))?;
        let Some(control_plane) = ControlPlane::of(own) else { return Ok(()) };
        let control_plane = ControlPlane { running: running.to_vec(), ..control_plane };
        preflight::check_owner((owner, spec, template), raised, &control_plane)
    }

    pub(super) fn left_out<K: Resource<DynamicType = ()>>(&self, kind: &Named<K>) -> bool {
        kind.is_empty() && (self.partial || self.refused.iter().any(|refused| *refused == K::kind(&())))
    }

    /// `None` if its kind was left out.
    fn lasting<'a, K: Resource<DynamicType = ()>>(
        &self,
        kind: &'a Named<K>,
        from: &str,
        name: &str,
    ) -> Result<Option<&'a K>, Blocker> {
        if self.left_out(kind) {
            return Ok(None);
        }
        let reference = Reference::to::<K>(name);
        match follow(kind, from, &reference)? {
            found if found.meta().deletion_timestamp.is_some() => Err(reference::going(from, &reference)),
            found => Ok(Some(found)),
        }
    }
}

fn follow<'a, K: Resource<DynamicType = ()>>(
    kind: &'a Named<K>,
    from: &str,
    reference: &Reference,
) -> Result<&'a K, Blocker> {
    reference::served::<K>(from, reference)?;
    kind.get(&reference.name).map(Arc::as_ref).ok_or_else(|| reference::missing(from, reference))
}
