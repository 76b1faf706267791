//! Upgrades in place, as the site carries them out and as the policy paces them.

use refit_api::Version;
use refit_api::updater::Method;

use super::Action;
use super::census::Census;
use super::site::{Event, Site};
use super::warden::Move;
use crate::Replica;
use crate::in_place::{self, Change, Route};
use crate::policy::Reason;

impl Site {
    /// Whether there is a policy that may upgrade machines in place.
    pub fn chooses(&self) -> bool {
        let method = self.warden.as_ref().and_then(|warden| warden.policy.spec.method);
        method.is_some_and(|method| method != Method::Replace)
    }

    /// A refusal names the hosts of these machines, and is what the owner is left waiting for.
    pub fn route<'a>(
        &mut self,
        owner: &str,
        change: Change<'_>,
        machines: impl Iterator<Item = &'a Replica>,
    ) -> Route<()> {
        let Some(warden) = &mut self.warden else { return Route::Replace };
        let hosts: Vec<_> = machines.filter_map(|it| self.lives.get(&it.name)?.host.as_deref()).collect();
        let route = change.route(&warden.policy.spec, owner, &hosts);
        if let Route::Refused(why) = &route {
            warden.refuse(owner, why.clone());
        }
        route
    }

    /// Whether the API is away while a machine of this control plane is. `None` if the policy forbids that.
    pub fn outage(&mut self, plane: &str, size: usize) -> Option<bool> {
        let warden = self.warden.as_mut()?;
        let outage = in_place::outage(&warden.policy.spec, plane, size);
        warden.outage = outage.map_err(|refusal| warden.refuse(plane, refusal)).ok()?;
        Some(warden.outage.is_some())
    }

    pub fn may_update(&mut self, owner: &str, census: &Census) -> bool {
        let step = Move::Remove { reason: Reason::Rollout, serves: true };
        self.warden.as_mut().is_some_and(|warden| warden.lets(self.clock, owner, census, step))
    }

    pub fn upgrade(&mut self, machine: &str, version: &Version, cause: Option<String>) {
        self.lives.entry(machine.into()).and_modify(|life| life.cause = cause);
        self.update(machine, Some(version.clone()));
    }

    /// Without a version it is of packages, which no plan lists. kubeadm is taken to need as long as for a join.
    pub fn update(&mut self, machine: &str, version: Option<Version>) {
        if let Some(life) = self.lives.get_mut(machine).filter(|_| version.is_some()) {
            life.version = version;
            self.begin(machine, Action::Update);
        }
        self.schedule(machine, Event::Updated, self.times.drain + self.times.join);
    }
}
