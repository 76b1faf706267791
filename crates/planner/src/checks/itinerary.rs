//! A journey as the checks see it: what each owner makes machines from on the way, and which machines go.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use refit_api::Version;
use refit_api::cluster::{Machine, MachineDeletion};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::keys::{annotation, label, label_value};
use refit_api::metal3::{Metal3DataTemplate, Metal3MachineSpec, Metal3MachineTemplate, NamespacedName};
use refit_api::updater::{Drain, Method};
use refit_api::upgrade::{OwnerKind, Stage};

use crate::forecast::{Action, Forecast, Step};
use crate::inventory::Inventory;
use crate::upgrade::stage::replaces_machines;

pub struct Itinerary<'a> {
    pub inventory: &'a Inventory,
    pub forecast: &'a Forecast,
    /// Each owner as it is now, and then one for each stage.
    pub legs: Vec<Leg<'a>>,
    /// The machines that exist now and would go.
    pub doomed: Vec<Doomed<'a>>,
    /// Those that would be drained for an upgrade in place.
    pub drained: Vec<Doomed<'a>>,
}

/// One owner, from one edit of it until the next.
pub struct Leg<'a> {
    pub stage: usize,
    /// `Kind/name`
    pub owner: String,
    pub version: Option<Version>,
    pub control_plane: Option<Arc<KubeadmControlPlane>>,
    pub template: Option<Arc<Metal3MachineTemplate>>,
    pub data_template: Option<Arc<Metal3DataTemplate>>,
    pub deletion: MachineDeletion,
    /// The workers' checks that their annotation skips.
    pub skip: String,
    pub creations: Vec<&'a Step>,
    /// It upgrades machines in place. Whatever replaces one of those later is made as on this leg.
    updates: bool,
    /// It replaces machines, though the forecast may have stopped short of that. Its problems are told
    /// all the same, so that they need not be found one plan at a time.
    presumed: bool,
}

pub struct Doomed<'a> {
    pub machine: &'a Machine,
    /// The place in `legs` of the one that replaces it.
    pub leg: Option<usize>,
}

impl<'a> Itinerary<'a> {
    pub fn new(inventory: &'a Inventory, stages: &[Stage], forecast: &'a Forecast) -> Self {
        let stopped = !forecast.findings.blockers.is_empty() || !forecast.held.is_empty();
        let mut legs = legs(inventory, stages, stopped);
        // A stage may be the very edit that mends a rollout that is stuck, so that one is not held against it.
        let edited: Vec<_> =
            stages.iter().filter(|stage| replaces_machines(stage)).map(Stage::title).collect();
        let superseded = |leg: &Leg<'_>| leg.stage == 0 && edited.contains(&leg.owner);
        let (mut going, mut updated) = (BTreeMap::new(), BTreeMap::new());
        for step in &forecast.steps {
            let place = legs.iter().rposition(|leg| leg.owner == step.owner && leg.stage <= step.stage);
            match (step.action, place.and_then(|place| legs.get_mut(place))) {
                (Action::Create, Some(leg)) if !superseded(leg) => leg.creations.push(step),
                (Action::Delete, _) => drop(going.insert(step.machine.as_str(), place)),
                (Action::Update, Some(leg)) => {
                    leg.updates = true;
                    updated.entry(step.machine.as_str()).or_insert(place);
                }
                _ => {}
            }
        }

        let policy = inventory.policy().ok().flatten().map(|policy| &policy.spec);
        let wipes = inventory.method() != Method::InPlace;
        let doomed = inventory.machines.iter().filter_map(|(name, machine)| {
            let presumed =
                || legs.iter().position(|leg| wipes && leg.presumed && leg.owns(machine)).map(Some);
            let leg = going.get(name.as_str()).copied().or_else(presumed)?;
            Some(Doomed { machine, leg })
        });
        let doomed = doomed.collect();
        let evicts = policy.and_then(|spec| spec.updater.as_ref()?.drain) != Some(Drain::Skip);
        let drained = updated.into_iter().filter(|(name, _)| evicts && !going.contains_key(name));
        let drained =
            drained.filter_map(|(name, leg)| Some(Doomed { machine: inventory.machines.get(name)?, leg }));
        Self { inventory, forecast, legs, doomed, drained: drained.collect() }
    }

    pub fn rolls(&self) -> bool {
        !self.doomed.is_empty() || self.creating().next().is_some()
    }

    /// The legs on which machines are made, or upgraded.
    pub fn creating(&self) -> impl Iterator<Item = &Leg<'a>> {
        self.legs.iter().filter(|leg| leg.presumed || leg.updates || !leg.creations.is_empty())
    }

    /// Whether control-plane machines come or go.
    pub fn moves_control_plane(&self) -> bool {
        self.creating().any(|leg| leg.control_plane.is_some())
            || self.doomed.iter().any(|doomed| doomed.machine.is_control_plane())
    }

    pub fn leg_of(&self, doomed: &Doomed<'_>) -> Option<&Leg<'a>> {
        self.legs.get(doomed.leg?)
    }

    pub fn control_plane_machines(&self) -> impl Iterator<Item = &'a Machine> + Clone + use<'a> {
        self.inventory.machines.values().map(Arc::as_ref).filter(|machine| machine.is_control_plane())
    }

    /// The versions of the control-plane machines that have joined.
    pub fn running(&self) -> Vec<Version> {
        let joined = |machine: &&Machine| machine.node_name().is_some() || machine.spec.provider_id.is_some();
        self.control_plane_machines().filter(joined).filter_map(|it| it.spec.parsed_version()).collect()
    }

    /// The control plane, if its machines run etcd.
    pub fn stacked(&self) -> Option<&'a KubeadmControlPlane> {
        self.inventory.control_plane.as_deref().filter(|it| !it.spec.kubeadm_config_spec.external_etcd())
    }
}

fn legs<'a>(inventory: &Inventory, stages: &[Stage], stopped: bool) -> Vec<Leg<'a>> {
    let workers = inventory.deployments.keys().filter_map(|name| Leg::of_workers(inventory, name));
    let mut legs: Vec<_> = Leg::of_control_plane(inventory).into_iter().chain(workers).collect();
    let mut edited = inventory.clone();
    for (number, stage) in (1..).zip(stages) {
        // The forecast reports an edit that cannot be made.
        if edited.edit(stage).is_err() {
            break;
        }
        let leg = match stage.kind {
            OwnerKind::KubeadmControlPlane => Leg::of_control_plane(&edited),
            OwnerKind::MachineDeployment => Leg::of_workers(&edited, &stage.name),
        };
        let replaces = replaces_machines(stage);
        legs.extend(leg.map(|leg| Leg { stage: number, presumed: stopped && replaces, ..leg }));
    }
    legs
}

impl Leg<'_> {
    fn new(inventory: &Inventory, owner: String, template: &str, deletion: &MachineDeletion) -> Self {
        let template = inventory.machine_templates.get(template).cloned();
        let data =
            template.as_ref().and_then(|it| NamespacedName::name_in(&it.spec.template.spec.data_template));
        Self {
            stage: 0,
            owner,
            version: None,
            control_plane: None,
            data_template: data.and_then(|name| inventory.data_templates.get(name)).cloned(),
            template,
            deletion: deletion.clone(),
            skip: String::new(),
            creations: Vec::new(),
            updates: false,
            presumed: false,
        }
    }

    fn of_control_plane(inventory: &Inventory) -> Option<Self> {
        let own = inventory.control_plane.clone()?;
        let (owner, machine) =
            (format!("KubeadmControlPlane/{}", own.name_any()), &own.spec.machine_template.spec);
        let leg = Self::new(inventory, owner, &machine.infrastructure_ref.name, &machine.deletion);
        Some(Self { version: own.spec.version.parse().ok(), control_plane: Some(own), ..leg })
    }

    fn of_workers(inventory: &Inventory, name: &str) -> Option<Self> {
        let own = inventory.deployments.get(name)?;
        let (owner, machine) = (format!("MachineDeployment/{name}"), &own.spec.template.spec);
        let config =
            machine.bootstrap.config_ref.as_ref().and_then(|it| inventory.config_templates.get(&it.name));
        let mut annotated = [own.annotations()].into_iter().chain(config.map(|it| it.annotations()));
        let skip = annotated.find_map(|it| it.get(annotation::SKIP_PREFLIGHT)).cloned().unwrap_or_default();
        let leg = Self::new(inventory, owner, &machine.infrastructure_ref.name, &machine.deletion);
        Some(Self { version: machine.parsed_version(), skip, ..leg })
    }

    pub fn owns(&self, machine: &Machine) -> bool {
        match self.owner.strip_prefix("MachineDeployment/") {
            Some(name) => machine.labels().get(label::DEPLOYMENT_NAME) == Some(&label_value(name)),
            None => machine.is_control_plane(),
        }
    }

    /// What its Metal3Machines are cloned from.
    pub fn blueprint(&self) -> Option<&Metal3MachineSpec> {
        Some(&self.template.as_ref()?.spec.template.spec)
    }
}
