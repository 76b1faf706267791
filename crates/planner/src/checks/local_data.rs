//! Data that is on the disks of a host that will be wiped.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::host::BareMetalHost;
use refit_api::keys::{annotation, label, label_value};
use refit_api::metal3::{CleaningMode, Metal3MachineTemplate};
use refit_api::policy::LocalData;

use super::{Contents, Facts, Itinerary, Report, volumes};
use crate::host::{self, Host, holds_data};
use crate::inventory::{Inventory, title};
use crate::{Blocker, Code};

pub fn check(itinerary: &Itinerary<'_>, facts: &Facts, report: &mut Report) {
    const REMEDY: &str = "move or back up the data, and then pass --acknowledge LocalData";
    let inventory = itinerary.inventory;
    let spares = itinerary.forecast.spares.iter().filter_map(|name| inventory.hosts.get(name));
    let allowed =
        inventory.policy().ok().flatten().is_some_and(|it| it.spec.local_data == Some(LocalData::Allow));
    let tell = |report: &mut Report, loss, acknowledged| match (acknowledged, allowed) {
        (true, _) => report.warn(Blocker { remedy: "none, as this has been acknowledged".into(), ..loss }),
        (_, true) => {
            report.warn(Blocker { remedy: "none, as the policy has localData: Allow".into(), ..loss })
        }
        _ => report.block(loss),
    };
    for host in spares.filter(|host| is_exposed(host)) {
        tell(report, taken(host, "a new machine", REMEDY), false);
    }
    if itinerary.doomed.is_empty() {
        return;
    }
    let disks = Disks::of(inventory, report.need("local volumes", &facts.contents));
    for doomed in &itinerary.doomed {
        let template = itinerary.leg_of(doomed).and_then(|leg| leg.template.as_deref());
        if let Some(loss) = disks.wipe(doomed.machine, template, REMEDY) {
            tell(report, loss, accepts_loss(doomed.machine));
        }
    }
}

/// Whether an operator has said that its host may be wiped with the data that it holds.
pub fn accepts_loss(machine: &Machine) -> bool {
    let codes = machine.annotations().get(annotation::ACKNOWLEDGED);
    codes.is_some_and(|codes| codes.split(',').any(|code| code.trim().parse() == Ok(Code::LocalData)))
}

/// What is known to be on the disks of a cluster's hosts.
pub struct Disks<'a> {
    inventory: &'a Inventory,
    /// By the name of the Metal3Machine.
    hosts: BTreeMap<&'a str, &'a BareMetalHost>,
    /// Empty unless one of them is exposed.
    free: Vec<Host>,
    marked_nodes: BTreeSet<String>,
    /// By the name of the Node.
    volumes: BTreeMap<String, Vec<String>>,
}

impl<'a> Disks<'a> {
    /// Without `contents`, only the labels of hosts and Machines count.
    pub fn of(inventory: &'a Inventory, contents: Option<&Contents>) -> Self {
        let hosts = inventory.hosts.values();
        let free = hosts.clone().filter(|host| host::consumer(host).is_none());
        let nodes = contents.into_iter().flat_map(|contents| &contents.nodes);
        Self {
            inventory,
            hosts: hosts.filter_map(|host| Some((host::consumer(host)?, &**host))).collect(),
            free: if free.clone().any(|host| is_exposed(host)) {
                free.cloned().collect()
            } else {
                Vec::new()
            },
            marked_nodes: nodes.filter(|it| holds_data(it.labels())).map(|it| it.name_any()).collect(),
            volumes: contents.map(volumes::by_node).unwrap_or_default(),
        }
    }

    /// The data that replacing a machine would destroy unasked: on its own host, or on the free one that
    /// its replacement would take when so many machines come `at_once`.
    pub fn loss(&self, machine: &Machine, at_once: usize) -> Option<Blocker> {
        if accepts_loss(machine) {
            return None;
        }
        let remedy = format!(
            "move or back up the data, and then run `refit approve --machine {} --acknowledge LocalData`",
            machine.name_any()
        );
        let reference = self.inventory.control_plane.as_ref().map(|own| &own.spec.machine_template.spec);
        let template =
            reference.and_then(|it| self.inventory.machine_templates.get(&it.infrastructure_ref.name));
        self.wipe(machine, template.map(AsRef::as_ref), &remedy).or_else(|| {
            let host = self.exposed_to_heir(machine, at_once)?;
            Some(taken(&host, &format!("the replacement of {}", title(machine)), &remedy))
        })
    }

    /// `template` is the one that its owner has when it goes.
    fn wipe(
        &self,
        machine: &Machine,
        template: Option<&Metal3MachineTemplate>,
        remedy: &str,
    ) -> Option<Blocker> {
        let claim = machine.spec.infrastructure_ref.name.as_str();
        let (infrastructure, host) =
            (self.inventory.infrastructure.get(claim), self.hosts.get(claim).copied());
        let data = self.data(machine, host)?;
        let mode = infrastructure.and_then(|own| own.spec.automated_cleaning_mode);
        let cleaning = match mode.or_else(|| host?.spec.automated_cleaning_mode) {
            Some(CleaningMode::Disabled) => "disabled, so only its root disk is overwritten",
            Some(CleaningMode::Metadata) | None => "metadata, so every disk loses its partitions",
        };
        // A control plane's present template decides, and for a worker the one that it was made from.
        let template = template.filter(|_| machine.is_control_plane()).or_else(|| {
            let name = infrastructure?.annotations().get(annotation::CLONED_FROM_NAME)?;
            self.inventory.machine_templates.get(name).map(AsRef::as_ref)
        });
        let reuse = match template.and_then(|template| template.spec.node_reuse) {
            Some(true) => "on, so the host is kept for its pool",
            _ => "off, so the host may not come back to its pool",
        };
        let machine = title(machine);
        let message = format!(
            "it is wiped when {machine} goes, and {data}; automatedCleaningMode is {cleaning}; nodeReuse is {reuse}"
        );
        Some(Blocker::new(Code::LocalData, host.map_or(machine, title), message, remedy))
    }

    fn data(&self, machine: &Machine, host: Option<&BareMetalHost>) -> Option<String> {
        let (node, mut data) = (machine.node_name(), Vec::new());
        if let Some(volumes) = node.and_then(|node| self.volumes.get(node)) {
            let plural = if volumes.len() == 1 { "" } else { "s" };
            data.push(format!("it holds the local volume{plural} {}", volumes.join(", ")));
        }
        let marks = [
            ("it", host.is_some_and(|host| holds_data(host.labels()))),
            ("its Machine", holds_data(machine.labels())),
            ("its Node", node.is_some_and(|node| self.marked_nodes.contains(node))),
        ];
        if let Some((bearer, _)) = marks.into_iter().find(|(_, marked)| *marked) {
            data.push(format!("{bearer} has the label {}", label::HOLDS_DATA));
        }
        (!data.is_empty()).then(|| data.join(", and "))
    }

    fn exposed_to_heir(&self, machine: &Machine, at_once: usize) -> Option<Host> {
        let inventory = self.inventory;
        if self.free.is_empty() {
            return None;
        }
        let need = if machine.is_control_plane() {
            inventory.control_plane_need(inventory.control_plane.as_ref()?, None)
        } else {
            let pool = machine.labels().get(label::DEPLOYMENT_NAME)?;
            let (_, own) = inventory.deployments.iter().find(|(name, _)| label_value(name) == *pool)?;
            inventory.worker_need(own, &own.spec.template.spec)
        };
        need.take(&mut self.free.clone(), at_once).into_iter().find(|host| is_exposed(host))
    }
}

/// Whether a free host holds data, and is not being kept for the pool that the data belongs to.
fn is_exposed(host: &BareMetalHost) -> bool {
    holds_data(host.labels()) && !host.labels().contains_key(label::HOST_REUSE)
}

fn taken(host: &BareMetalHost, by: &str, remedy: &str) -> Blocker {
    let message =
        format!("it is free and has the label {}, and {by} would be written to it", label::HOLDS_DATA);
    Blocker::new(Code::LocalData, title(host), message, format!("add another spare, or {remedy}"))
}
