//! Beginning a stage, and taking one back.

use kube::ResourceExt;
use refit_api::Version;
use refit_api::cluster::{Machine, MachineDeployment};
use refit_api::conditions::{self, Conditions};
use refit_api::keys::label;
use refit_api::upgrade::{OwnerKind, Stage};
use serde::Deserialize;
use serde_json::{Value, json};

use super::course::Course;
use super::record::Stamp;
use super::{Owner, Purpose, Rules, Step, canary, merged, stage};
use crate::journey::{admissible, changes_spec, known_part, managed_elsewhere, same_template};
use crate::patch::applied;
use crate::{Blocker, Code, Replica, host, policy, skew};

pub(super) const PUT_IT_BACK: &str = "put it back and run refit retry, or run refit abort and plan again";

/// A patch replaces whole lists, so it is sent only while the fields that it sets are as its opposite has them.
pub(super) fn untouched(owner: &Owner<'_>, opposite: &Value) -> Result<(), Blocker> {
    let own = applied(owner.raw, &merged(owner.deployment().and_then(canary::restore)));
    let message = "somebody has edited a field that the upgrade sets too, and that edit would be lost";
    match changes_spec(owner.kind, &own, opposite) {
        true => Err(Blocker::new(Code::ReferenceChanged, owner.title(), message, PUT_IT_BACK)),
        false => Ok(()),
    }
}

impl Course<'_> {
    pub(super) fn begin(&self, stage: &Stage, owner: &Owner<'_>) -> Result<Step, Blocker> {
        stage::confine(self.inventory, stage)?;
        managed_elsewhere(self.inventory, std::slice::from_ref(stage))
            .into_iter()
            .next()
            .map_or(Ok(()), Err)?;
        if owner.is_paused() && owner.holder().is_none() {
            return Err(owner.paused());
        }
        self.heeds(Rules::refusal)?;
        self.ready()?;
        admissible(self.inventory, stage)?;
        self.spares_data(stage, owner)?;
        for template in stage.templates.iter().map(|template| &template.0) {
            let [kind, name] = [&template["kind"], &template["metadata"]["name"]]
                .map(|text| text.as_str().unwrap_or_default());
            match self.inventory.raw(kind, name) {
                None => return Ok(Step::Create { template: template.clone() }),
                Some(existing) if same_template(&known_part(existing), &known_part(template)) => {}
                Some(_) => {
                    let message = "it exists, with other contents than the upgrade was planned with";
                    let remedy = "delete it if nothing uses it, or run refit abort and plan again";
                    return Err(Blocker::new(Code::InvalidSpec, format!("{kind}/{name}"), message, remedy));
                }
            }
        }
        let patch = self.with_marks(owner, stage, self.record.position + 1);
        Ok(Step::Edit { kind: stage.kind, name: stage.name.clone(), patch, why: Purpose::StageBegun })
    }

    /// The plan's checks may be days old, and a host may have been marked since.
    fn spares_data(&self, stage: &Stage, owner: &Owner<'_>) -> Result<(), Blocker> {
        if !stage::replaces_machines(stage) || self.spec.acknowledged.contains(&Code::LocalData.to_string()) {
            return Ok(());
        }
        let policy = self.rules.as_ref().and_then(|rules| rules.policy);
        let marked = |machine: &&Machine| {
            let mut labels =
                owner.host(machine).map(ResourceExt::labels).into_iter().chain([machine.labels()]);
            labels.any(host::holds_data)
                && !policy.is_some_and(|policy| policy::accepts_data(policy, self.inventory, machine))
        };
        let Some(machine) = owner.staying().find(marked) else { return Ok(()) };
        let message = format!(
            "the next stage would wipe its host, and one of the two has the label {}",
            label::HOLDS_DATA
        );
        let accept = match policy {
            Some(_) => {
                format!("run `refit approve --machine {} --acknowledge LocalData`", machine.name_any())
            }
            None => "add LocalData to the ClusterUpgrade's spec.acknowledged".into(),
        };
        let remedy = format!("move the data and remove the label, or {accept}");
        Err(Blocker::new(Code::LocalData, format!("Machine/{}", machine.name_any()), message, remedy))
    }

    /// Takes back the last stage in force, whatever state the cluster is in.
    pub(super) fn undo(&self) -> Step {
        let position = self.record.position.saturating_sub(1);
        self.stage(position).map_or(Step::Done, |(stage, owner)| {
            let patch = self.with_marks(&owner, &stage::reversed(stage), position);
            Step::Edit { kind: stage.kind, name: stage.name.clone(), patch, why: Purpose::StageUndone }
        })
    }

    /// One write ends any hold, makes the edit, notes that it was made, and sends out a canary. A rollback has
    /// one too, since the old image may no longer be served.
    fn with_marks(&self, owner: &Owner<'_>, stage: &Stage, position: usize) -> Value {
        let stamp = Stamp {
            upgrade: self.upgrade.name_any(),
            started: self.record.started,
            position,
            since: self.now,
        };
        let cleared = owner.release().into_iter().chain(owner.deployment().and_then(canary::restore));
        let patch = merged(cleared.chain([json!({ "spec": stage.patch.0["spec"] }), stamp.patch()]));
        let tries = owner.deployment().is_some()
            && self.spec.canary != Some(false)
            && stage::replaces_machines(stage);
        let edited = MachineDeployment::deserialize(&applied(owner.raw, &patch)).ok().filter(|_| tries);
        merged([patch].into_iter().chain(edited.as_ref().and_then(canary::narrow)))
    }

    /// Whether the cluster is settled and healthy, so that a stage may begin.
    pub(super) fn ready(&self) -> Result<(), Blocker> {
        let cluster = &self.inventory.cluster;
        if cluster.is_false(conditions::REMOTE_CONNECTION_PROBE) {
            let (object, remedy) =
                (format!("Cluster/{}", cluster.name_any()), "check its API servers and its endpoint");
            return Err(Blocker::new(Code::WorkloadUnreachable, object, "it cannot be reached", remedy));
        }
        let coming = self.spec.stages.get(self.record.position..).unwrap_or_default();
        let blockers = Owner::all(self.inventory).into_iter().filter_map(|owner| {
            let owner = owner.at(self.now);
            if owner.is_superseded(coming) { owner.ailing() } else { owner.unsettled() }
        });
        Blocker::foremost(blockers).map_or(Ok(()), Err)
    }
}

impl Owner<'_> {
    /// Whether it is in a rollout that cannot end, and that a stage still to come takes the place of.
    /// That is how a second upgrade mends a first.
    pub(crate) fn is_superseded(&self, coming: &[Stage]) -> bool {
        let Some(stage) = coming.iter().find(|stage| stage.kind == self.kind && stage.name == self.name)
        else {
            return false;
        };
        let version = |text: &str| text.parse::<Version>().ok();
        let plane = self.inventory.control_plane.as_ref().and_then(|own| version(&own.spec.version));
        let left_behind = version(&stage.from.version)
            .zip(plane)
            .is_some_and(|(own, plane)| skew::kubeadm_join(&own, &plane).is_err());
        let stuck = self.holder().is_some() || !self.failed().is_empty() || left_behind;

        let joined = self.machines.iter().filter(|machine| machine.node_name().is_some());
        let running: Vec<_> = joined.filter_map(|machine| machine.spec.parsed_version()).collect();
        let reachable = self.kind == OwnerKind::MachineDeployment
            || version(&stage.to.version).is_some_and(|to| skew::control_plane_target(&to, &running).is_ok());
        let replaces = stage::replaces_machines(stage);
        let relieves = self.starves() && (replaces || stage.patch.0["spec"].get("rollout").is_some());
        ((stuck && replaces) || relieves) && reachable && self.is_rolling()
    }

    /// Whether a machine lacks a host, and no other is on its way in or out to make one free.
    fn starves(&self) -> bool {
        let mut pending =
            self.machines.iter().map(|machine| Replica::of(machine)).filter(|it| !it.available).peekable();
        pending.peek().is_some() && pending.all(|it| it.wait().code == Code::NoHostAvailable)
    }

    /// What a stage waits for even so: an outdated machine that has served, and is down.
    pub(crate) fn ailing(&self) -> Option<Blocker> {
        let old = self.staying().filter(|machine| self.is_outdated(machine) && machine.node_name().is_some());
        Blocker::foremost(
            old.map(Replica::of).filter(|replica| !replica.available).map(|replica| replica.wait()),
        )
    }
}
