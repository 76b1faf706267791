//! Which sets and Machines are each MachineDeployment's.

use std::collections::BTreeMap;

use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use refit_api::cluster::{Machine, MachineDeployment, MachineSet};
use refit_api::keys::{annotation, label, label_value};

use super::present::owner_name;
use crate::inventory::Inventory;

pub(crate) type Sets<'a> = Vec<(MachineSet, Vec<&'a Machine>)>;

/// The sets of each MachineDeployment, by its name, and the workers that belong to none.
pub(crate) fn sort(inventory: &Inventory) -> (BTreeMap<String, Sets<'_>>, Vec<&Machine>) {
    let mut by_set = BTreeMap::<_, Vec<&Machine>>::new();
    for machine in inventory.machines.values().filter(|machine| !machine.is_control_plane()) {
        let labelled = |key| machine.labels().get(key).map(String::as_str);
        let set = owner_name(&**machine, "MachineSet").or_else(|| labelled(label::SET_NAME));
        by_set.entry(set.unwrap_or_default()).or_default().push(machine);
    }
    let (mut pools, mut loose) = (BTreeMap::<_, Sets<'_>>::new(), Vec::new());
    for (name, set) in &inventory.sets {
        let machines = by_set.remove(name.as_str()).unwrap_or_default();
        match deployment_of(inventory, &**set) {
            Some(own) => pools.entry(own.name_any()).or_default().push(((**set).clone(), machines)),
            None => loose.extend(machines),
        }
    }
    for (name, machines) in by_set {
        match machines.first().filter(|_| !name.is_empty()).and_then(|first| deployment_of(inventory, *first))
        {
            Some(own) => {
                pools
                    .entry(own.name_any())
                    .or_default()
                    .push((infer(inventory, own, name, &machines), machines));
            }
            None => loose.extend(machines),
        }
    }
    (pools, loose)
}

/// The one that owns a set, or that a set or Machine is labelled for or selected by.
fn deployment_of<'a>(inventory: &'a Inventory, object: &impl ResourceExt) -> Option<&'a MachineDeployment> {
    let labelled = |own: &MachineDeployment| match object.labels().get(label::DEPLOYMENT_NAME) {
        Some(name) => *name == label_value(&own.name_any()),
        None => Selector::try_from(own.spec.selector.clone())
            .is_ok_and(|selector| !selector.selects_all() && selector.matches(object.labels())),
    };
    match owner_name(object, "MachineDeployment") {
        Some(name) => inventory.deployments.get(name),
        None => inventory.deployments.values().find(|own| labelled(own)),
    }
    .map(|own| &**own)
}

/// A set that a dump left out, as its Machines show it. What they do not show is taken to be current.
fn infer(inventory: &Inventory, own: &MachineDeployment, name: &str, machines: &[&Machine]) -> MachineSet {
    let created = machines.iter().filter_map(|machine| machine.creation_timestamp()).min();
    let mut set = Inventory::set(own, name, created.map(|time| time.0).unwrap_or_default());
    let staying = machines.iter().filter(|machine| machine.metadata.deletion_timestamp.is_none());
    set.spec.replicas = i32::try_from(staying.count()).ok();
    let (spec, Some(Machine { spec: made, .. })) = (&mut set.spec.template.spec, machines.first()) else {
        return set;
    };
    (spec.version, spec.failure_domain) = (made.version.clone(), made.failure_domain.clone());

    let infrastructure = inventory.infrastructure.get(&made.infrastructure_ref.name);
    if let Some(template) = infrastructure.and_then(|it| it.annotations().get(annotation::CLONED_FROM_NAME)) {
        spec.infrastructure_ref.name.clone_from(template);
    }
    let config =
        made.bootstrap.config_ref.as_ref().and_then(|reference| inventory.configs.get(&reference.name));
    let template = config.and_then(|it| it.annotations().get(annotation::CLONED_FROM_NAME));
    if let Some((reference, template)) = spec.bootstrap.config_ref.as_mut().zip(template) {
        reference.name.clone_from(template);
    }
    set
}
