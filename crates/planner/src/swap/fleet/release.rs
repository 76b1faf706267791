//! A host's way out of its cluster: marked, cordoned, emptied, and then given up by scaling its pool down.

use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::conditions::{AVAILABLE, Conditions};
use refit_api::keys::{annotation, label, label_value};
use serde_json::json;

use super::queue::Worker;
use super::{Fleet, Side, deleting, is_marked};
use crate::inventory::title;
use crate::machine_set::size;
use crate::policy::Ledger;
use crate::swap::write::{Place, Write, annotate};
use crate::swap::{Due, Site, act, wait};
use crate::{Blocker, Code, patch};

const NODE: (&str, &str) = ("", "Node");
/// The value of the annotation that has a Machine deleted first, where the swap set it.
const BY_SWAP: &str = "refit-swap";
const LOCAL_DATA: &str = "LocalData";

impl Fleet<'_> {
    /// No host is chosen while another is on its way out.
    pub(super) fn let_the_last_one_go(&self) -> Due {
        wait(deleting(self.from))?;
        let sides = || self.pairs.iter().map(|pair| &pair.from);
        // A machine that has yet to be made would take the host that the other cluster needs.
        act(sides()
            .filter(|it| it.replicas() > it.machines.len())
            .filter_map(|it| it.scale(it.machines.len())))?;
        wait(sides().filter(|side| side.replicas() < side.machines.len()).map(unsteady))
    }

    /// Keeps the choice, which would otherwise change with each pod that moves.
    pub(super) fn mark(&self) -> Due {
        let chosen = self.leaving().map(|worker| worker.machine).filter(|machine| !is_marked(machine));
        act(chosen.and_then(|machine| {
            let mark = annotate(annotation::SWAP_LEAVING, Some(&self.state.record.id));
            let summary = format!("Chose {} to be emptied next", title(machine));
            Some(Write::patch(
                Place::Management,
                self.state.object::<Machine>(&machine.name_any())?,
                mark,
                summary,
            ))
        }))
    }

    pub fn cordon(&self) -> Due {
        let node = self
            .leaving()
            .and_then(|it| self.from.seen.as_ref().ok()?.find(NODE, "", it.machine.node_name()?));
        // One that an operator has cordoned gets no mark, and so stays cordoned.
        act(node.filter(|node| node["spec"]["unschedulable"] != true).map(|node| {
            let mark = annotate(annotation::SWAP_LEAVING, Some(&self.state.record.id));
            let change = patch::merged([mark, json!({"spec": {"unschedulable": true}})]);
            Write::patch(
                self.from.place,
                node,
                change,
                format!("Cordoned {} in {}", node.key, self.from.name()),
            )
        }))
    }

    /// Puts back in service each machine that was chosen and is to stay after all.
    pub(super) fn unmark(&self) -> Due {
        let chosen = self.leaving().map(|worker| worker.machine.name_any());
        let sides = self.pairs.iter().flat_map(|pair| [(self.from, &pair.from), (self.to, &pair.to)]);
        for (site, side) in sides.filter(|(site, _)| site.seen.is_ok()) {
            for machine in side.machines.iter().filter(|it| is_marked(it) && Some(it.name_any()) != chosen) {
                // Until then the pool would give up another in its place.
                wait((!is_steady(site, side)).then(|| unsteady(side)))?;
                let node = machine.node_name().and_then(|name| site.seen.as_ref().ok()?.find(NODE, "", name));
                let unmarked = annotate(annotation::SWAP_LEAVING, None);
                act(node.filter(|node| node.annotation(annotation::SWAP_LEAVING).is_some()).map(|node| {
                    let change = patch::merged([unmarked.clone(), json!({"spec": {"unschedulable": null}})]);
                    Write::patch(
                        site.place,
                        node,
                        change,
                        format!("Uncordoned {} in {}", node.key, site.name()),
                    )
                }))?;
                act(self.state.object::<Machine>(&machine.name_any()).map(|item| {
                    let ours = item.annotation(annotation::DELETE_MACHINE) == Some(BY_SWAP);
                    let spared = ours.then(|| annotate(annotation::DELETE_MACHINE, None));
                    // Or a later upgrade would wipe its data on the word that was given for the swap.
                    let accepted = item.annotation(annotation::DELETE_MACHINE).is_some()
                        && item.annotation(annotation::ACKNOWLEDGED) == Some(LOCAL_DATA);
                    let revoked = accepted.then(|| annotate(annotation::ACKNOWLEDGED, None));
                    let change = patch::merged(spared.into_iter().chain(revoked).chain([unmarked]));
                    Write::patch(Place::Management, item, change, format!("Kept {}", title(*machine)))
                }))?;
            }
        }
        Ok(())
    }

    /// Scales the pool down, once it is certain which machine that takes and that this one is empty.
    pub fn release(&self) -> Due {
        let Some(Worker { machine, pair, load, holds_data }) = self.leaving() else { return Ok(()) };
        let side = &self.pairs[*pair].from;
        wait((*load > 0).then(|| {
            let message = format!("{} of its pods have yet to move", load);
            Blocker::new(Code::WorkloadMoving, title(*machine), message, "if this lasts, see to those pods")
        }))?;
        let item = self.state.object::<Machine>(&machine.name_any());
        let condemned = annotate(annotation::DELETE_MACHINE, Some(BY_SWAP));
        // A policy knows nothing of the swap's flags. It would keep this machine, and give up another.
        let accepted = holds_data.then(|| annotate(annotation::ACKNOWLEDGED, Some(LOCAL_DATA)));
        let due = item.filter(|item| *holds_data || item.annotation(annotation::DELETE_MACHINE).is_none());
        act(due.map(|item| {
            let condemned = item.annotation(annotation::DELETE_MACHINE).is_none().then_some(condemned);
            let change = patch::merged(condemned.into_iter().chain(accepted));
            Write::patch(Place::Management, item, change, format!("Marked {} as empty", title(*machine)))
        }))?;
        wait((!is_steady(self.from, side)).then(|| unsteady(side)))?;
        wait(self.rival(machine, side))?;
        act(side.scale(side.machines.len().saturating_sub(1)))
    }

    /// Another machine that the pool might give up first.
    fn rival(&self, chosen: &Machine, side: &Side<'_>) -> Option<Blocker> {
        let inventory = &self.from.inventory;
        let ledger = inventory.policy().ok().flatten().and_then(|_| Ledger::of(&inventory.cluster).ok());
        let others = side.machines.iter().filter(|other| other.metadata.name != chosen.metadata.name);
        others.copied().find_map(|other| {
            let name = other.name_any();
            let (cause, remedy) = match &ledger {
                _ if other.annotations().contains_key(annotation::DELETE_MACHINE) => {
                    (format!("it has the annotation {}", annotation::DELETE_MACHINE), "remove that")
                }
                Some(ledger) if ledger.preferred.contains(&name) || ledger.permit(&name).is_some() => {
                    ("the policy has it go next".into(), "let that happen, or withdraw its approval")
                }
                Some(_) if !other.is_true(AVAILABLE) && chosen.is_true(AVAILABLE) => {
                    ("it is not available, and the cluster has a policy".into(), "mend or delete it")
                }
                _ => return None,
            };
            let message =
                format!("{cause}, so its pool would give it up in place of the empty {}", title(chosen));
            Some(Blocker::new(Code::UnplannedWipe, title(other), message, remedy))
        })
    }
}

/// Whether the pool has one set, which has its machines and wants no more or fewer.
fn is_steady(site: &Site, side: &Side<'_>) -> bool {
    let name = label_value(&side.pool.name_any());
    let sets =
        site.inventory.sets.values().filter(|set| set.labels().get(label::DEPLOYMENT_NAME) == Some(&name));
    let sizes = Vec::from_iter(sets.map(|set| size(set.spec.replicas)).filter(|size| *size > 0));
    sizes == [side.replicas()] && side.replicas() >= side.machines.len()
}

fn unsteady(side: &Side<'_>) -> Blocker {
    Blocker::of(side.pool).unwrap_or_else(|| {
        let message = format!("it has {} machines, and is to have {}", side.machines.len(), side.replicas());
        Blocker::new(Code::MachineDeleting, title(side.pool), message, "if this lasts, read its conditions")
    })
}
