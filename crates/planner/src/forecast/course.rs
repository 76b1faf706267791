//! The owners of one cluster, each acting whenever something happens to one of its machines.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use refit_api::upgrade::{Object, OwnerKind, Stage};

use super::plane::Plane;
use super::pool::Pool;
use super::present::Finder;
use super::site::{Life, Site};
use super::{Forecast, Holders, Rest, sets};
use crate::inventory::{Inventory, title};
use crate::upgrade::stage::replaces_machines;
use crate::upgrade::{Owner, canary, merged};
use crate::{Blocker, Code, Findings};

pub(super) struct Course {
    inventory: Inventory,
    site: Site,
    plane: Option<Plane>,
    /// By `Kind/name`, as is `unsettled`.
    pools: BTreeMap<String, Pool>,
    /// The owners that may have a step to take. The others have none until they are edited.
    unsettled: BTreeMap<String, Rest>,
}

impl Course {
    pub fn of(inventory: &Inventory, holders: &Holders) -> Self {
        let (finder, mut site) =
            (Finder { inventory, observed: inventory.observed() }, Site::of(inventory, holders));
        let plane = inventory.control_plane.as_ref().map(|own| Plane::of(&finder, own, holders, &mut site));
        let (mut sets, loose) = sets::sort(inventory);
        for machine in loose {
            site.lives
                .insert(machine.name_any(), Life { kubelet: machine.kubelet_version(), ..Life::default() });
        }
        let living =
            inventory.deployments.iter().filter(|(_, own)| own.metadata.deletion_timestamp.is_none());
        let pools: BTreeMap<_, _> = living
            .map(|(name, own)| {
                (title(&**own), Pool::of(&finder, own, sets.remove(name).unwrap_or_default(), &mut site))
            })
            .collect();
        site.place();
        let owners = plane.iter().map(|plane| &plane.title).chain(pools.keys());
        let unsettled = owners.map(|owner| (owner.clone(), Rest::Settled)).collect();
        Self { inventory: inventory.clone(), site, plane, pools, unsettled }
    }

    /// Makes a stage's edit and follows it. The error is what keeps its owner from settling.
    pub fn stage(&mut self, stage: &Stage, canary: bool) -> Result<(), Vec<Blocker>> {
        self.site.stage += 1;
        self.edit(stage, canary).map_err(|blocker| vec![blocker])?;
        if let Some(warden) = &mut self.site.warden {
            warden.begin(self.site.clock, &self.inventory, stage);
        }
        self.unsettled.insert(stage.title(), Rest::Settled);
        self.proceed();
        let Some(blocker) = self.unsettled.get(&stage.title()).and_then(Rest::blocker) else { return Ok(()) };
        if blocker.code == Code::NodeHeld {
            // An operator ends a hold. Until then no stage can follow the control plane's.
            return if stage.kind == OwnerKind::MachineDeployment { Ok(()) } else { Err(Vec::new()) };
        }
        if blocker.code == Code::OnDelete {
            // The controller's remedy is to delete Machines, and none is outdated yet.
            let remedy = "set its strategy to RollingUpdate; or leave this pool out by giving the others' edits \
                          with -f, then edit it and delete its Machines yourself";
            return Err(vec![Blocker { remedy: remedy.into(), ..blocker.clone() }]);
        }
        // Workers only say that they wait for the control plane.
        let follows = matches!(blocker.code, Code::ControlPlaneNotStable | Code::ControlPlaneNotInitialized);
        let plane = self
            .plane
            .as_ref()
            .filter(|_| follows)
            .and_then(|plane| self.unsettled.get(&plane.title)?.blocker());
        Err(plane.into_iter().chain([blocker]).cloned().collect())
    }

    /// As a ClusterUpgrade makes it: it ends refit's own hold, and narrows a pool for its canary.
    fn edit(&mut self, stage: &Stage, with_canary: bool) -> Result<(), Blocker> {
        let owner = Owner::of(&self.inventory, stage.kind, &stage.name);
        if let Some(paused) = owner.as_ref().filter(|owner| owner.is_paused() && owner.holder().is_none()) {
            return Err(self.inventory.cluster_pause().unwrap_or_else(|| paused.paused()));
        }
        let pool = |inventory: &Inventory| {
            inventory
                .deployments
                .get(&stage.name)
                .filter(|_| stage.kind == OwnerKind::MachineDeployment)
                .cloned()
        };
        let restored = pool(&self.inventory).and_then(|own| canary::restore(&own));
        let cleared = owner.and_then(|owner| owner.release()).into_iter().chain(restored);
        let patch = Object(merged(cleared.chain([stage.patch.0.clone()])));
        self.inventory.edit(&Stage { patch, ..stage.clone() })?;

        let wary = pool(&self.inventory).filter(|_| with_canary && replaces_machines(stage));
        if let Some(patch) = wary.and_then(|own| canary::narrow(&own)) {
            self.inventory.edit(&Stage { patch: Object(patch), templates: Vec::new(), ..stage.clone() })?;
        }
        self.inventory.within_limits()
    }

    /// Goes on until nothing moves any more.
    pub fn proceed(&mut self) {
        self.take_stock();
        loop {
            if let Some(plane) = self.plane.as_mut().filter(|plane| self.unsettled.contains_key(&plane.title))
            {
                plane.review(&self.inventory, &self.site);
                plane.act(&self.inventory, &mut self.site);
            }
            self.review_pools();
            if self.site.is_still() {
                break;
            }
            while let Some((owner, event)) = self.site.advance() {
                if let Some(pool) = self.pools.get_mut(&owner) {
                    if let Some((event, machine)) = event {
                        pool.befall(&self.inventory, &mut self.site, event, &machine);
                    }
                    pool.act(&self.inventory, &mut self.site);
                } else if let Some(plane) = &mut self.plane {
                    if let Some((event, machine)) = event {
                        plane.befall(&self.inventory, &mut self.site, event, &machine);
                    }
                    plane.act(&self.inventory, &mut self.site);
                    self.review_pools();
                }
            }
        }
        self.unsettled.retain(|owner, rest| {
            *rest = match (self.pools.get(owner), &self.plane) {
                (Some(pool), _) => pool.rest(&self.site),
                (None, Some(plane)) if plane.title == *owner => plane.rest(&self.site),
                (None, _) => {
                    let (message, remedy) = ("it is being deleted", "plan again when it has gone");
                    Rest::Unfinished(Blocker::new(Code::MachineDeleting, owner, message, remedy))
                }
            }
            .refused(self.site.warden.as_ref().and_then(|warden| warden.refusal(owner)));
            rest.blocker().is_some()
        });
    }

    /// A policy must know of every owner before it lets the first one act.
    fn take_stock(&mut self) {
        if self.site.warden.is_none() {
            return;
        }
        if let Some(plane) = &mut self.plane {
            plane.review(&self.inventory, &self.site);
            plane.count(&mut self.site);
        }
        let running = self.plane.as_ref().map(Plane::running).unwrap_or_default();
        for owner in self.unsettled.keys() {
            if let Some(pool) = self.pools.get_mut(owner) {
                pool.review(&self.inventory, &self.site, &running);
                pool.count(&mut self.site);
            }
        }
    }

    fn review_pools(&mut self) {
        let running = self.plane.as_ref().map(Plane::running).unwrap_or_default();
        for owner in self.unsettled.keys() {
            if let Some(pool) = self.pools.get_mut(owner) {
                pool.review(&self.inventory, &self.site, &running);
                pool.act(&self.inventory, &mut self.site);
            }
        }
    }

    /// What is left of the rollouts that were due, and stands in the way of these stages.
    pub fn obstacles(&self, stages: &[Stage]) -> Vec<Blocker> {
        let obstacle = |(title, rest): (&String, &Rest)| match (rest, stages) {
            (Rest::Unfinished(blocker), []) => Some(blocker.clone()).filter(|it| it.code != Code::NodeHeld),
            (_, []) | (Rest::Settled | Rest::Paused(_), _) => None,
            // A ClusterUpgrade begins only on a settled cluster, or in place of a rollout that cannot end.
            (Rest::Unfinished(blocker) | Rest::Ailing(blocker), _) => {
                let stage = stages.iter().find(|stage| stage.title() == *title);
                let owner = stage.and_then(|stage| Owner::of(&self.inventory, stage.kind, &stage.name));
                match owner.map(|owner| owner.at(self.site.now)) {
                    Some(owner) if owner.is_superseded(stages) => owner.ailing(),
                    _ => Some(blocker.clone()),
                }
            }
        };
        self.unsettled.iter().filter_map(obstacle).collect()
    }

    /// Whatever else an owner is left waiting for becomes a warning.
    pub fn conclude(self, mut blockers: Vec<Blocker>) -> Forecast {
        let Self { inventory, site, plane, unsettled, .. } = self;
        let mut warnings: Vec<_> = unsettled.values().filter_map(Rest::blocker).cloned().collect();
        let held = Vec::from_iter(site.warden.iter().flat_map(|warden| warden.kept.iter().cloned()));
        if let Some(warden) = &site.warden {
            warnings.extend(
                held.iter()
                    .filter_map(|machine| warden.hold(machine))
                    .chain(&warden.shut)
                    .chain(&warden.outage)
                    .cloned(),
            );
        }
        // One cause, such as a paused Cluster, may hold several owners and a stage too.
        let mut named = BTreeSet::new();
        for findings in [&mut blockers, &mut warnings] {
            findings.retain(|finding| named.insert((finding.code.to_string(), finding.object.clone())));
        }
        warnings.extend(plane.and_then(|plane| plane.seats.doubt));
        if site.rack.is_unknown() && !site.steps.is_empty() {
            let message = "no BareMetalHost is known, so every new machine is taken to find one";
            let remedy = "plan with the hosts, to see which are used and whether there are enough";
            warnings.push(Blocker::new(Code::NotChecked, title(&*inventory.cluster), message, remedy));
        }
        Forecast {
            steps: site.steps,
            findings: Findings { blockers, warnings },
            spares: site.rack.spares,
            seconds: site.clock,
            measured: site.times.measured,
            held,
        }
    }
}
