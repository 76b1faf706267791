//! Upgrading a pool's machines in place, where the policy chooses that.

use super::{Pool, Revision};
use crate::deployment::Strategy;
use crate::forecast::site::Site;
use crate::in_place::{Change, Mark, Route};
use crate::inventory::Inventory;
use crate::{Replica, revision};

impl Pool {
    /// While the policy does not let it replace machines: whether one is upgraded in place now.
    pub(super) fn upgrade(&mut self, inventory: &Inventory, site: &mut Site) -> Option<bool> {
        let census = site.chooses().then(|| self.count(site))??;
        let away = self.sets().flat_map(|set| &set.machines).filter(|it| it.mark.is_some()).count();
        let stays = |it: &&Replica| it.available && !site.is_held(&it.name);
        let rolls =
            !self.state.paused && self.state.hold.is_none() && self.state.strategy != Strategy::OnDelete;
        let next = self
            .state
            .old
            .iter()
            .filter(|_| rolls)
            .find_map(|set| Some((set, set.machines.iter().find(stays)?)));
        let Some((set, machine)) = next else { return (away > 0).then_some(false) };

        let (name, Revision { object, need, cause, .. }) = (machine.name.clone(), &self.revisions[&set.name]);
        let (own, wanted) = (&object.spec.template.spec, &self.own.spec.template.spec);
        let (causes, from, to) = (
            Vec::from_iter(revision::causes(&self.own, object, site.now)),
            own.parsed_version(),
            wanted.parsed_version(),
        );
        let template = inventory.machine_templates.get(&wanted.infrastructure_ref.name);
        let config =
            own.bootstrap.config_ref.as_ref().and_then(|to| inventory.config_templates.get(&to.name));
        let change = Change {
            causes: &causes,
            versions: [from.as_ref(), to.as_ref()],
            hosts: [Some(&need.machine.spec), template.map(|it| &it.spec.template.spec)],
            config: config.map(|it| &it.spec.template.spec),
        };
        match site.route(&self.state.object, change, set.machines.iter()) {
            Route::Replace => return (away > 0).then_some(false),
            Route::Refused(_) => return Some(false),
            Route::InPlace(()) => {}
        }
        let at_once = self.wide.unwrap_or(self.state.strategy).max_unavailable().max(1);
        let Some(to) = to.filter(|_| away < at_once && site.may_update(&self.state.object, &census)) else {
            return Some(false);
        };
        site.upgrade(&name, &to, cause.clone());
        let machine = self.sets().flat_map(|set| &mut set.machines).find(|machine| machine.name == name)?;
        let mark = Mark { version: Some(to.to_string()), ..Mark::default() };
        (machine.available, machine.mark) = (false, Some(mark.into()));
        Some(true)
    }

    /// An upgraded machine moves to the current set.
    pub(super) fn arrive(&mut self, inventory: &Inventory, site: &Site, name: &str) -> Option<()> {
        let (set, index) = self
            .sets()
            .find_map(|set| set.machines.iter().position(|it| it.name == name).map(|index| (set, index)))?;
        let machine = &mut set.machines[index];
        (machine.available, machine.blocker) = (true, None);
        machine.mark.take()?.version?;
        let machine = set.machines.remove(index);
        set.replicas = set.replicas.saturating_sub(1);
        if self.state.current.is_none() {
            self.create_set(inventory, site, 0);
        }
        let current = self.state.current.as_mut()?;
        current.replicas += 1;
        current.machines.push(machine);
        Some(())
    }
}
