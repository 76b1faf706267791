//! What becomes of each host.

use std::collections::BTreeMap;

use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::keys::{annotation, label};
use refit_planner::forecast::{Action, Step};
use refit_planner::inventory::Inventory;
use serde::Serialize;

use super::Planned;

pub(super) struct Host<'a> {
    /// `None` if no host is known for the machine.
    pub name: Option<&'a str>,
    /// `None` if the host is free.
    pub before: Option<Role>,
    pub after: Option<Role>,
    /// Its creations, deletions and upgrades, in order.
    pub steps: Vec<&'a Step>,
}

/// What a host serves as.
#[derive(Clone, PartialEq, Serialize)]
pub(super) struct Role {
    /// `Kind/name`, or empty for a Machine without an owner.
    pub owner: String,
    pub machine: String,
    pub version: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(super) enum Fate {
    /// It serves now and afterwards, and is wiped between.
    Reimaged,
    /// It serves now, and is free afterwards.
    Wiped,
    /// It is free now, and serves afterwards.
    Provisioned,
    /// It is free now and afterwards, and serves between.
    Borrowed,
    /// Its Machine is upgraded in place, and it is not wiped.
    Updated,
    Kept,
}

impl Host<'_> {
    pub fn fate(&self) -> Fate {
        match (&self.before, &self.after) {
            _ if self.steps.is_empty() => Fate::Kept,
            _ if self.steps.iter().all(|step| step.action == Action::Update) => Fate::Updated,
            (Some(_), Some(_)) => Fate::Reimaged,
            (Some(_), None) => Fate::Wiped,
            (None, Some(_)) => Fate::Provisioned,
            (None, None) => Fate::Borrowed,
        }
    }

    /// How often an image is written to it.
    pub fn writes(&self) -> usize {
        self.steps.iter().filter(|step| step.action == Action::Create).count()
    }

    /// Why it is first touched.
    pub fn cause(&self) -> Option<&str> {
        self.steps.iter().find_map(|step| step.cause.as_deref())
    }

    pub fn label(&self) -> String {
        let machine =
            self.before.as_ref().map(|role| &role.machine).or(self.steps.first().map(|step| &step.machine));
        self.name.map_or_else(|| format!("({})", machine.map_or("", String::as_str)), String::from)
    }
}

/// The hosts that are touched, in the order of that, and then the others of the cluster.
pub(super) fn of(planned: &Planned) -> Vec<Host<'_>> {
    let (mut hosts, mut places) = (Vec::<Host>::new(), BTreeMap::new());
    let mut untouched: BTreeMap<_, _> = planned.inventory.machines.iter().collect();
    for step in &planned.plan.forecast.steps {
        let role =
            Role { owner: step.owner.clone(), machine: step.machine.clone(), version: step.version.clone() };
        let (before, after) = match step.action {
            Action::Create => (None, Some(role)),
            Action::Delete => (Some(role), None),
            Action::Update => {
                let machine = planned.inventory.machines.get(&step.machine);
                let version = machine.and_then(|machine| machine.spec.version.clone()).unwrap_or_default();
                (Some(Role { version, ..role.clone() }), Some(role))
            }
            _ => continue,
        };
        untouched.remove(&step.machine);
        let name = step.host.as_deref();
        let place = *places.entry(name.ok_or(&step.machine)).or_insert(hosts.len());
        if place == hosts.len() {
            hosts.push(Host { name, before, after: None, steps: Vec::new() });
        }
        hosts[place].after = after;
        hosts[place].steps.push(step);
    }
    let mut kept: Vec<_> = untouched.into_values().map(|machine| kept(&planned.inventory, machine)).collect();
    kept.sort_by_key(|host| host.name);
    hosts.extend(kept);
    hosts
}

fn kept<'a>(inventory: &'a Inventory, machine: &Machine) -> Host<'a> {
    let infrastructure = inventory.infrastructure.get(&machine.spec.infrastructure_ref.name);
    let name = infrastructure.and_then(|it| it.annotations().get(annotation::HOST)?.rsplit('/').next());
    let owner = match (&inventory.control_plane, machine.labels().get(label::DEPLOYMENT_NAME)) {
        (Some(plane), _) if machine.is_control_plane() => format!("KubeadmControlPlane/{}", plane.name_any()),
        (_, Some(deployment)) => format!("MachineDeployment/{deployment}"),
        _ => String::new(),
    };
    let role = Role {
        owner,
        machine: machine.name_any(),
        version: machine.spec.version.clone().unwrap_or_default(),
    };
    Host { name, before: Some(role.clone()), after: Some(role), steps: Vec::new() }
}
