//! Upgrading the control plane's machines in place, where the policy chooses that.

use std::sync::Arc;

use kube::ResourceExt;
use refit_api::keys::annotation;

use super::Plane;
use crate::control_plane::{self, State, Step};
use crate::forecast::site::Site;
use crate::in_place::{Change, Mark, Route, Target, Touch};
use crate::inventory::Inventory;

impl Plane {
    /// If the policy does not let this step replace a machine: whether that is upgraded in place now.
    pub(super) fn upgrade(
        &mut self,
        inventory: &Inventory,
        site: &mut Site,
        state: &State,
        step: &Step,
    ) -> Option<bool> {
        let victim =
            control_plane::victim(state).filter(|it| it.outdated.is_some() && !it.replica.condemned)?;
        let rolls = matches!(step, Step::Create { .. } | Step::Delete { .. })
            && state.machines.len() == state.replicas;
        let (name, made) = (&victim.replica.name, self.made.get(&victim.replica.name).filter(|_| rolls)?);
        let parts = (&*made.machine, made.infrastructure.as_deref(), made.config.as_deref());
        let causes: Vec<_> = control_plane::causes(&self.own, &state.version, parts, site.now).collect();
        let template =
            inventory.machine_templates.get(&self.own.spec.machine_template.spec.infrastructure_ref.name);
        let change = Change {
            causes: &causes,
            versions: [victim.version.as_ref(), Some(&state.version)],
            hosts: [parts.1.map(|own| &own.spec), template.map(|it| &it.spec.template.spec)],
            config: parts.2.map(|config| &config.spec),
        };
        let census = self.count(site)?;
        let outdated = self.machines.iter().filter(|it| it.outdated.is_some()).map(|it| &it.replica);
        let outage = match site.route(&self.title, change, outdated) {
            Route::Replace => return None,
            Route::InPlace(()) => site.outage(&self.title, state.replicas),
            Route::Refused(_) => None,
        };
        let Some(outage) = outage.filter(|_| site.may_update(&self.title, &census)) else {
            return Some(false);
        };
        site.upgrade(name, &state.version, made.cause.clone());
        self.seats.choose(name, state, site.stage);
        let mark =
            Mark { drained: true, outage, version: Some(state.version.to_string()), ..Mark::default() };
        self.change(name, |it| (it.replica.available, it.replica.mark) = (false, Some(mark.into())));
        Some(true)
    }

    /// Makes of a machine what the issuer would at the end of its update.
    pub(super) fn arrive(&mut self, name: &str) -> Option<()> {
        let machine = self.machines.iter_mut().find(|machine| machine.replica.name == name)?;
        (machine.replica.available, machine.replica.blocker) = (true, None);
        let (version, made) = (machine.replica.mark.take()?.version?, self.made.get_mut(name)?);
        machine.version = version.parse().ok();
        let mut target = Target::default();
        target.kubernetes.version = version;
        Touch::Arrive(target).apply(Arc::make_mut(&mut made.machine));
        let template = self.own.spec.machine_template.spec.infrastructure_ref.name.clone();
        let notes = Arc::make_mut(made.infrastructure.as_mut()?).annotations_mut();
        notes.insert(annotation::CLONED_FROM_NAME.into(), template).map(drop)
    }
}
