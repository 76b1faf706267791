//! `approve`: saying yes to a stage or to machines, and taking that back.
//!
//! An approval is the fingerprint of what was shown, so it lapses by itself when the owner's spec changes.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::keys::annotation::{ACKNOWLEDGED, APPROVED, APPROVED_BY};
use refit_api::policy::{Approval, UpgradePolicy};
use serde_json::{Value, json};

use super::scope::{next_machine, next_stage};
use super::{Change, Decision, Effect, Review, Scene, Scope, Write};
use crate::inventory::{Inventory, title};
use crate::progress::Seat;
use crate::upgrade::{Owner, Rules, merged};
use crate::{Blocker, Code, checks, policy};

#[derive(Clone, Debug, Default)]
pub struct Assent {
    pub scope: Scope,
    /// Those that have been reviewed. If there are any, no other is approved.
    pub fingerprints: Vec<String>,
    /// Whether the machines that `scope` names may be wiped with their local data.
    pub accepts_data: bool,
    pub by: Option<String>,
}

/// An owner's stage, or only these of its machines.
struct Subject<'a> {
    owner: Owner<'a>,
    machines: Option<Vec<&'a Machine>>,
}

/// `Err` is a refusal: nothing may be written.
pub fn approve(inventory: &Inventory, assent: &Assent, now: Timestamp) -> Result<Decision, Blocker> {
    let scene = Scene::new(inventory, now);
    let (rules, policy) = scene.governed()?;
    if policy.spec.approval.is_none() && !assent.accepts_data {
        return Ok(Decision::noting(format!("{} asks for no approval.", title(policy))));
    }
    let named = match &assent.scope {
        Scope::Machines(names) => scene.machines_called(names)?,
        _ => Vec::new(),
    };
    let mut decision = Decision::default();
    for machine in named.iter().filter(|_| assent.accepts_data) {
        scene.owner_of(machine).map_or(Ok(()), |owner| assent.has_reviewed(owner))?;
        if checks::accepts_loss(machine) {
            decision.notes.push(format!("The loss of {}'s data is accepted already.", title(*machine)));
        } else {
            let patch = annotating(json!({ ACKNOWLEDGED: Code::LocalData }));
            decision.annotate(machine, "accept the loss of its host's local data", patch);
            let seat = scene.seats.iter().find(|seat| seat.machine == machine.name_any());
            let fate = "may be wiped with all that it holds by then, in a rollout or a remediation";
            decision.hosts.extend(seat.map(|seat| Effect::on(seat, fate)));
            let mut waits = rules.ledger.waiting.values().filter(|wait| wait.code == Code::LocalData);
            let host = seat.and_then(|seat| seat.host.as_ref()).map(|host| format!("BareMetalHost/{host}"));
            let known =
                waits.find(|wait| wait.object == title(*machine) || Some(&wait.object) == host.as_ref());
            decision.notes.extend(known.map(|wait| format!("{}: {}.", wait.object, wait.message)));
        }
    }
    for subject in scene.subjects(rules, policy, assent, &named)? {
        assent.has_reviewed(&subject.owner)?;
        scene.grant(policy, &subject, assent, &mut decision);
    }
    decision.destroys = !decision.changes.is_empty();
    Ok(decision)
}

/// Takes back the approvals within the scope, which unless it names any is all. It needs no policy.
pub fn revoke(inventory: &Inventory, assent: &Assent, now: Timestamp) -> Result<Decision, Blocker> {
    let scene = Scene::new(inventory, now);
    let (owners, machines) = match &assent.scope {
        Scope::Next | Scope::All => {
            (scene.owners.iter().collect(), inventory.machines.values().map(AsRef::as_ref).collect())
        }
        Scope::Stage(name) => scene.owner_called(name).map(|owner| (vec![owner], owner.machines.clone()))?,
        Scope::Machines(names) => (Vec::new(), scene.machines_called(names)?),
    };
    let (message, patch) = ("revoke its approval", annotating(json!({ APPROVED: null, APPROVED_BY: null })));
    let mut decision = Decision::default();
    let approved = owners.iter().filter(|owner| owner.annotation(APPROVED).is_some());
    decision.changes.extend(approved.map(|owner| Change::of_owner(owner, message, patch.clone())));
    for machine in machines {
        let covers = |owner: &&Owner<'_>| {
            owner.is_outdated(machine) && owner.annotation(APPROVED) == Some(&policy::fingerprint(owner))
        };
        if let Some(owner) =
            scene.owner_of(machine).filter(|_| owners.is_empty() && !assent.accepts_data).filter(covers)
        {
            let cause = format!("it is approved with all of {}", owner.title());
            let remedy = format!("run `refit approve --revoke --stage {}`, or hold its Node", owner.title());
            return Err(Blocker::new(Code::InvalidSpec, title(machine), cause, remedy));
        }
        if machine.annotations().contains_key(APPROVED) {
            decision.annotate(machine, message, patch.clone());
        }
        if assent.accepts_data && machine.annotations().contains_key(ACKNOWLEDGED) {
            let patch = annotating(json!({ ACKNOWLEDGED: null }));
            decision.annotate(machine, "no longer accept the loss of its data", patch);
        }
    }
    decision.notes.push(match decision.changes.is_empty() {
        true => "There is nothing to revoke.".into(),
        false => "A machine whose deletion has begun is seen through.".into(),
    });
    Ok(decision)
}

impl<'a> Scene<'a> {
    fn subjects(
        &self,
        rules: &Rules<'_>,
        policy: &UpgradePolicy,
        assent: &Assent,
        named: &[&'a Machine],
    ) -> Result<Vec<Subject<'a>>, Blocker> {
        let in_order = policy::pool_order(policy, self.inventory).into_iter().map(|owner| owner.at(self.now));
        let rolling: Vec<_> = in_order.filter(|owner| !owner.outdated().is_empty()).collect();
        let whole = |owner: &Owner<'a>| Subject { owner: owner.clone(), machines: None };
        let nothing = |object: String, cause: &str| {
            let remedy = "approve a change once it has been made; `refit status` shows what is waited for";
            Blocker::new(
                Code::ReferenceMissing,
                object,
                format!("{cause}, so there is nothing to approve"),
                remedy,
            )
        };
        let idle = |object| nothing(object, "it has no machine to replace");
        let first = || next_stage(rules, &rolling).ok_or_else(|| idle(title(&*self.inventory.cluster)));
        match &assent.scope {
            Scope::Next => first().map(|owner| {
                vec![Subject {
                    machines: next_machine(rules, policy, owner).map(|it| vec![it]),
                    ..whole(owner)
                }]
            }),
            Scope::All => first().map(|_| rolling.iter().map(whole).collect()),
            Scope::Stage(name) => match self.owner_called(name)? {
                owner if owner.outdated().is_empty() => Err(idle(owner.title())),
                owner => Ok(vec![whole(owner)]),
            },
            Scope::Machines(_) if policy.spec.approval == Some(Approval::Machine) => {
                let is_due = |it: &Machine| self.owner_of(it).is_some_and(|owner| owner.is_outdated(it));
                if let Some(current) = named.iter().find(|machine| !is_due(machine) && !assent.accepts_data) {
                    return Err(nothing(title(*current), "it is not outdated"));
                }
                let of_owner = |owner: &Owner<'a>| {
                    let mut machines = owner.outdated();
                    machines.retain(|own| named.iter().any(|it| it.metadata.name == own.metadata.name));
                    (!machines.is_empty()).then(|| Subject { machines: Some(machines), ..whole(owner) })
                };
                Ok(rolling.iter().filter_map(of_owner).collect())
            }
            Scope::Machines(_) if assent.accepts_data => Ok(Vec::new()),
            Scope::Machines(_) => {
                let remedy = "approve the stage with `refit approve`, and hold the Nodes that are to stay";
                Err(Blocker::new(
                    Code::InvalidSpec,
                    title(policy),
                    "it approves stages, not machines",
                    remedy,
                ))
            }
        }
    }

    fn grant(&self, policy: &UpgradePolicy, subject: &Subject<'_>, assent: &Assent, decision: &mut Decision) {
        let owner = &subject.owner;
        let machines = subject.machines.clone().unwrap_or_else(|| owner.outdated());
        let review = Review::of(owner, &machines);
        let fingerprint = &review.fingerprint;
        let patch = annotating(json!({ APPROVED: fingerprint, APPROVED_BY: assent.by }));
        let already = |object: String| format!("{object} is approved already.");
        // A second look must find the very message that was agreed to, so that names the fingerprint.
        match &subject.machines {
            None if owner.annotation(APPROVED) == Some(fingerprint) => {
                decision.notes.push(already(owner.title()))
            }
            None => {
                decision.changes.push(Change::of_owner(owner, format!("approve stage {fingerprint}"), patch))
            }
            Some(machines) => {
                for machine in machines {
                    if policy::approval_of(policy, owner, Some(machine)).is_none() {
                        decision.notes.push(already(title(*machine)));
                    } else {
                        let message = format!("approve its replacement in stage {fingerprint}");
                        decision.annotate(machine, &message, patch.clone());
                    }
                }
            }
        }
        let kept = |name: &String| self.rules.as_ref().is_some_and(|rules| rules.ledger.kept.contains(name));
        let seats = self.seats.iter().filter(|seat| review.machines.contains(&seat.machine));
        // The ledger does not know yet of data whose loss is being accepted.
        let effect = |seat: &Seat| Effect::of_approval(seat, kept(&seat.machine) && !assent.accepts_data);
        let effects: Vec<_> = seats.filter_map(effect).collect();
        decision.hosts.retain(|earlier| effects.iter().all(|it| it.machine != earlier.machine));
        decision.hosts.extend(effects);
        decision.stages.push(review);
    }
}

impl Assent {
    fn has_reviewed(&self, owner: &Owner<'_>) -> Result<(), Blocker> {
        let found = policy::fingerprint(owner);
        if self.fingerprints.is_empty() || self.fingerprints.contains(&found) {
            return Ok(());
        }
        let message = format!("its fingerprint is {found}, not {}", self.fingerprints.join(" or "));
        let remedy = "review it again with `refit approve --dry-run`";
        Err(Blocker::new(Code::ReferenceChanged, owner.title(), message, remedy))
    }
}

impl Decision {
    /// A Machine gets one patch, since the first would void a second.
    fn annotate(&mut self, machine: &Machine, message: &str, patch: Value) {
        let earlier = self.changes.iter_mut().find(|change| change.object == title(machine));
        match earlier {
            Some(Change { message: said, write: Write::PatchMachine { patch: sent, .. }, .. }) => {
                *said += &format!(", and {message}");
                *sent = merged([sent.take(), patch]);
            }
            _ => self.changes.push(Change::of_machine(machine, message, patch)),
        }
    }
}

fn annotating(annotations: Value) -> Value {
    json!({ "metadata": { "annotations": annotations } })
}
