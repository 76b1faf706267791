//! From where an operator wants to be, to the edits that lead there in a safe order.

mod check;
mod edits;
mod image;
mod later;
mod normal;
mod ownership;
mod route;
mod template;

use std::collections::BTreeMap;

use kube::ResourceExt;
use refit_api::Version;
use refit_api::updater::Method;
use refit_api::upgrade::{Object, OwnerKind, Stage, Target};
use serde_json::{Value, json};

pub(crate) use self::check::{admissible, admit};
use self::edits::Edits;
pub(crate) use self::image::{Images, replacing};
pub(crate) use self::normal::{changes_spec, known_part};
pub use self::ownership::{deploying_tool, managed_elsewhere};
pub(crate) use self::ownership::{disown, manager};
pub(crate) use self::route::pools;
pub use self::template::same_template;
pub(crate) use self::template::{TEMPLATE_KINDS, references};
use crate::inventory::Inventory;
use crate::patch::{applied, difference};
use crate::upgrade::stage::{pointing_at, revision};
use crate::{Blocker, Code, Findings, skew};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Journey {
    /// Empty if there is a blocker.
    pub stages: Vec<Stage>,
    pub findings: Findings,
}

/// `edited` holds objects of the cluster's namespace as the operator wants them, at their stored versions.
pub fn stages(inventory: &Inventory, target: &Target, edited: &[Value]) -> Journey {
    let mut findings = Findings::default();
    let edits = Edits::read(inventory, edited, &mut findings);
    let stages = Draft::walk(inventory, target, edits, &mut findings).unwrap_or_else(|blocker| {
        findings.blockers.push(blocker);
        Vec::new()
    });
    Journey { stages: if findings.blockers.is_empty() { stages } else { Vec::new() }, findings }
}

/// A journey as far as it has been worked out.
struct Draft<'a> {
    /// The cluster as the stages so far leave it.
    cluster: Inventory,
    /// Those that no stage carries yet.
    edits: Edits,
    images: Images,
    goal: Option<Version>,
    stages: Vec<Stage>,
    findings: &'a mut Findings,
}

impl<'a> Draft<'a> {
    fn walk(
        inventory: &Inventory,
        target: &Target,
        edits: Edits,
        findings: &'a mut Findings,
    ) -> Result<Vec<Stage>, Blocker> {
        let title = format!("Cluster/{}", inventory.cluster.name_any());
        let Some(control_plane) = &inventory.control_plane else {
            if *target == Target::default() && edits.owners.is_empty() {
                return Ok(Vec::new());
            }
            let message = "it has no KubeadmControlPlane, the only kind of control plane that refit upgrades";
            return Err(Blocker::new(Code::UnsupportedKind, title, message, "check spec.controlPlaneRef"));
        };
        let goal =
            target.version.as_deref().map(|text| route::version(&title, "the target", text)).transpose()?;
        let (images, pools) = (Images::read(&title, target)?, route::pools(inventory, &target.order)?);
        let mut draft =
            Draft { cluster: inventory.clone(), edits, images, goal, stages: Vec::new(), findings };

        let name = control_plane.name_any();
        let plane = format!("KubeadmControlPlane/{name}");
        let mut running = route::version(&plane, "spec.version", &control_plane.spec.version)?;
        let last =
            draft.destination(OwnerKind::KubeadmControlPlane, &name)?.unwrap_or_else(|| running.clone());
        let hops = match draft.goal {
            Some(_) => route::hops(&plane, (&running, &last), target, draft.findings)?,
            // A file is taken literally, and so is its jump.
            None => vec![last],
        };
        let mut destinations = BTreeMap::new();
        for pool in &pools {
            destinations.insert(pool, draft.destination(OwnerKind::MachineDeployment, pool)?);
        }

        // kubeadm takes a Node only to the next minor.
        let in_place = inventory.method() != Method::Replace;
        for hop in &hops {
            // kubeadm joins only its own minor, so this is the last chance of a pool that is to stay on it.
            for pool in pools.iter().filter(|_| hop.series() > running.series()) {
                let destination = destinations[pool].as_ref();
                if destination.is_some_and(|version| version.series() <= running.series()) {
                    draft.stage(OwnerKind::MachineDeployment, pool, destination, true)?;
                } else if draft.version_of(pool).is_some_and(|own| {
                    skew::kubelet_left_behind(hop, &own).is_err()
                        || (in_place && own.series() < running.series())
                }) && draft.goal.is_some()
                {
                    draft.stage(OwnerKind::MachineDeployment, pool, Some(&running), false)?;
                }
            }
            draft.stage(OwnerKind::KubeadmControlPlane, &name, Some(hop), Some(hop) == hops.last())?;
            running = hop.clone();
        }
        for pool in &pools {
            draft.stage(OwnerKind::MachineDeployment, pool, destinations[pool].as_ref(), true)?;
        }
        draft.images.suit(&title, &draft.stages)?;
        draft.findings.warnings.extend(draft.edits.unused_templates());
        draft.findings.warnings.extend(draft.images.unused(&title, &draft.cluster));
        if draft.goal.is_none() && !target.via.is_empty() {
            let (message, remedy) = ("it has versions on the way, but no target", "name that with --to");
            draft.findings.warnings.push(Blocker::new(Code::EditNotCarried, &title, message, remedy));
        }
        draft.findings.warnings.extend(later::rollouts(inventory, &draft.cluster));
        Ok(draft.stages)
    }

    fn version_of(&self, pool: &str) -> Option<Version> {
        self.cluster.deployments.get(pool)?.spec.template.spec.parsed_version()
    }

    /// The version that an owner ends on. `None` for a pool that states none, and is given none.
    fn destination(&self, kind: OwnerKind, name: &str) -> Result<Option<Version>, Blocker> {
        let title = format!("{kind:?}/{name}");
        let read = |owner: Option<&Value>| {
            let text = owner.map(|owner| revision(kind, owner).version).filter(|text| !text.is_empty());
            text.map(|text| route::version(&title, "its version", &text)).transpose()
        };
        let now = read(self.cluster.owner(kind, name))?;
        let edited =
            read(self.edits.owners.get(&(kind, name.into())))?.filter(|own| Some(own) != now.as_ref());
        match (&self.goal, edited) {
            (Some(goal), Some(edited)) if *goal != edited => {
                let message = format!("the file takes it to {edited}, but the target is {goal}");
                Err(Blocker::new(Code::InvalidSpec, title, message, "leave out --to, or make the two agree"))
            }
            (goal, edited) => Ok(goal.clone().or(edited).or(now)),
        }
    }

    /// Adds the stage that takes an owner to `version`, unless it is there. An owner's first stage carries
    /// its edits too, so that they cost no rollout of their own.
    fn stage(
        &mut self,
        kind: OwnerKind,
        name: &str,
        version: Option<&Version>,
        last: bool,
    ) -> Result<(), Blocker> {
        let Some(stored) = self.cluster.owner(kind, name) else { return Ok(()) };
        let title = format!("{kind:?}/{name}");
        let before = normal::owner(kind, stored, stored)?;
        let mut after = self.edits.owners.remove(&(kind, name.into())).unwrap_or_else(|| before.clone());
        let (from, mut to) = (revision(kind, &before), revision(kind, &after));
        if !last && to.machine_template != from.machine_template && self.images.is_empty() {
            let message =
                "it stops at several versions, and the file's Metal3MachineTemplate can hold only one";
            return Err(Blocker::new(Code::InvalidSpec, title, message, image::FOR_EACH_VERSION));
        }
        if let Some(version) = version {
            to.version = version.to_string();
        }
        let mut templates = Vec::new();
        if let Some(image) = self.images.of(&title, version, to.version != from.version)? {
            let base = self.template(&title, &to.machine_template)?;
            if let Some(copy) = template::with_image(&self.cluster, base, version, &image) {
                // A template of the file's that only serves as a pattern is not created.
                self.edits.use_as_pattern(&to.machine_template);
                to.machine_template = template::name(&copy).into();
                templates.extend(
                    self.cluster.raw(template::MACHINE, &to.machine_template).is_none().then_some(copy),
                );
            }
        }
        after = applied(&after, &pointing_at(kind, &to));
        let Some(patch) = difference(&before, after.clone()) else { return Ok(()) };
        let undo = difference(&after, before).unwrap_or_else(|| json!({}));

        let templates = self.edits.with_those_needed(&self.cluster, (&from, &to), templates)?;
        let templates = templates.into_iter().map(Object).collect();
        let stage =
            Stage { kind, name: name.into(), from, to, templates, patch: Object(patch), undo: Object(undo) };
        admissible(&self.cluster, &stage)?;
        self.cluster.edit(&stage)?;
        // Once for an owner is enough.
        let warned = |known: &Blocker| known.code == Code::ImageUnchanged && known.object == title;
        if !self.findings.warnings.iter().any(warned) {
            self.findings.warnings.extend(image::unchanged(&self.cluster, &stage));
        }
        self.stages.push(stage);
        Ok(())
    }

    fn template(&self, owner: &str, name: &str) -> Result<&Value, Blocker> {
        let found = self
            .cluster
            .raw(template::MACHINE, name)
            .or_else(|| self.edits.template(template::MACHINE, name));
        found.ok_or_else(|| template::missing(owner, template::MACHINE, name))
    }
}
