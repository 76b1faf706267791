//! Starting replicas in one cluster and stopping them in the other.
//!
//! Only the pods of the host that is being emptied move, so the other cluster needs room for one host's
//! worth at a time, however large a workload is. None is evicted: that would take a replica away first.

use std::collections::BTreeSet;

use refit_api::keys::annotation;
use serde_json::json;

use super::cargo::{Cargo, Fate};
use super::holdings::{Holdings, Item, Key, each, number};
use super::workload::{self, CRON_JOB, DEPLOYMENT, Pin, STATEFUL_SET, is_ready, replicas};
use super::write::{Place, Write, annotate};
use super::{Due, State, Step, act, wait};
use crate::{Blocker, Code, words};

/// Of a ReplicaSet's ready pods, those with the lowest go first.
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
const LOWEST: &str = "-2147483647";

/// Which pods are to go now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Front<'a> {
    Nothing,
    Node(&'a str),
    Everything,
}

impl Front<'_> {
    fn takes(self, pod: &Item) -> bool {
        self == Self::Everything || workload::node(pod).is_some_and(|node| self == Front::Node(node))
    }
}

pub(super) struct Shift<'a> {
    state: &'a State,
    cargo: &'a Cargo<'a>,
    target: &'a Holdings,
    front: Front<'a>,
    /// What is called by something that runs in the other cluster, or is about to.
    needed_there: BTreeSet<&'a Key>,
    /// What is called by something that stays for now.
    needed_here: BTreeSet<&'a Key>,
}

impl<'a> Shift<'a> {
    pub fn new(state: &'a State, cargo: &'a Cargo<'a>, target: &'a Holdings, front: Front<'a>) -> Self {
        let source = cargo.source;
        let serving = |key: &Key| source.pods(key).filter(|pod| !pod.is_deleting());
        let arrives = |key: &Key| {
            cargo.fate(key).is_some_and(Fate::is_scaled)
                && (serving(key).any(|pod| front.takes(pod))
                    || target.get(key).is_some_and(|it| replicas(it) > 0))
        };
        let is_scheduled =
            |key: &Key| source.get(key).is_some_and(|it| it.kind() == CRON_JOB && replicas(it) > 0);
        let stays = |key: &Key| {
            front != Front::Everything && (serving(key).any(|pod| !front.takes(pod)) || is_scheduled(key))
        };
        let (needed_there, needed_here) = (cargo.calls.needed_by(arrives), cargo.calls.needed_by(stays));
        Self { state, cargo, target, front, needed_there, needed_here }
    }

    /// Takes each workload one step further. One that waits holds up no other.
    pub fn advance(&self) -> Due {
        let (mut writes, mut blockers) = (Vec::new(), Vec::new());
        for (item, fate) in self.cargo.fates() {
            let due = match self.target.get(&item.key) {
                Some(copy) if fate.is_scaled() => self.workload(item, copy, fate),
                _ if *fate == Fate::RunsOut => self.job(item),
                _ => Ok(()),
            };
            match due {
                Err(Step::Act(own)) => writes.extend(own),
                Err(Step::Wait(blocker)) => blockers.push(blocker),
                _ => {}
            }
        }
        act(writes)?;
        wait(blockers)
    }

    fn job(&self, job: &Item) -> Due {
        let remedy = format!("let it end, or {}", super::cargo::annotate("leave"));
        wait(self.going(job).first().map(|_| self.waiting(job, "it is still running", &remedy)))
    }

    fn workload(&self, item: &Item, copy: &Item, fate: &Fate) -> Due {
        let (record, from) = (&self.state.record, self.state.places().0);
        let count = workload::count(record, item, Some(copy));
        if Pin::current(record, item).is_none() {
            let is_due = self.front == Front::Everything
                || !self.going(item).is_empty()
                || self.needed_there.contains(&item.key)
                // The swap turned round while it ran in neither cluster.
                || replicas(item) == 0;
            if count == 0 || !is_due {
                return self.job(item);
            }
            let pin = Pin { turns: record.turns, replicas: count }.text(record);
            let summary = format!("Began to move {}", item.key);
            return act([Write::patch(from, item, annotate(annotation::SWAP_REPLICAS, Some(&pin)), summary)]);
        }
        match fate {
            Fate::StopFirst => self.stop_first(item, copy, count)?,
            _ if replicas(item) > 0 => self.start_first(item, copy, count)?,
            // The copy has been deleted since, and made again.
            _ if replicas(copy) == 0 => self.scale(self.state.places().1, copy, count)?,
            _ => {}
        }
        let (available, wanted) = (workload::available(self.target, copy), count.min(replicas(copy)));
        if available < wanted {
            let tally = format!("{available} of {wanted} replicas are available");
            return Err(workload::shortfall(self.target, copy, &self.state.names().1, &tally).into());
        }
        wait(self.going(item).first().map(|pod| self.still_runs(item, pod)))
    }

    fn stop_first(&self, item: &Item, copy: &Item, count: usize) -> Due {
        let (from, to) = self.state.places();
        if replicas(item) > 0 {
            return self.scale(from, item, 0);
        }
        if replicas(copy) > 0 {
            return Ok(());
        }
        // Also one that is terminating: it may still be writing.
        wait(self.cargo.source.pods(&item.key).take(1).map(|pod| self.still_runs(item, pod)))?;
        let is_acting = match item.kind() {
            CRON_JOB => each(&item["status"]["active"]).next().is_some(),
            _ => !item.is_observed() || number(&item["status"]["replicas"]) > 0,
        };
        wait(
            is_acting
                .then(|| self.waiting(item, "it has not reported that it has stopped", "read its status")),
        )?;
        // Or the copy would take the last run for one that it has missed.
        let last = &item["status"]["lastScheduleTime"];
        if last.as_str() > copy["status"]["lastScheduleTime"].as_str() {
            let summary = format!("Told {} in {} of its last run", item.key, self.state.names().1);
            return act([Write::status(to, copy, json!({"lastScheduleTime": last}), summary)]);
        }
        self.scale(to, copy, count)
    }

    fn start_first(&self, item: &Item, copy: &Item, count: usize) -> Due {
        let ((from, to), source) = (self.state.places(), self.cargo.source);
        let (going, here) = (self.going(item), replicas(item));
        let is_due = !going.is_empty() || self.front == Front::Everything;
        let placed = source.pods(&item.key).filter(|pod| !pod.is_deleting() && workload::node(pod).is_some());
        let staying = Vec::from_iter(placed.filter(|pod| !self.front.takes(pod)));
        // A StatefulSet always stops its last pods, wherever they run, so it moves whole.
        let is_whole = item.kind() == STATEFUL_SET;
        let stay = if is_whole { 0 } else { staying.len().min(here) };

        let foothold = usize::from(self.needed_there.contains(&item.key));
        let wanted = if is_due || is_whole { count.saturating_sub(stay).max(foothold) } else { foothold };
        // The second is the stand-in below, where the swap has turned round since.
        if replicas(copy) < wanted
            || (replicas(copy) == count + 1 && Pin::of(&self.state.record, copy).is_some())
        {
            return self.scale(to, copy, wanted.max(replicas(copy)).min(count));
        }
        if !is_due && !is_whole {
            return Ok(());
        }
        if !is_whole && self.needed_here.contains(&item.key) && !staying.iter().any(|pod| is_ready(pod)) {
            // Its callers here are not left without it: a stand-in starts on another host first.
            if here <= going.len() {
                return self.scale(from, item, going.len() + 1);
            }
            let tally = "its callers need a replica on another host, and none is ready";
            let why = workload::shortfall(source, item, &self.state.names().0, tally);
            let remedy = "if this lasts, make room for it there";
            return Err(Blocker { code: Code::WorkloadMoving, remedy: remedy.into(), ..why }.into());
        }
        let least = stay.max(usize::from(self.has_callers_going(item)));
        let enough = count.saturating_sub(workload::available(self.target, copy)).max(least);
        if enough >= here || (is_whole && enough > 0) {
            return Ok(());
        }
        if enough > 0 {
            self.single_out(item)?;
        }
        self.scale(from, item, enough)
    }

    /// Whether a caller has yet to be stopped. Those that call one another cannot all be last.
    fn has_callers_going(&self, item: &Item) -> bool {
        let calls = &self.cargo.calls;
        let callees = calls.needed_by(|caller| *caller == item.key);
        let is_going = |caller: &Key| {
            self.cargo.fate(caller).is_some_and(Fate::is_scaled)
                && !callees.contains(caller)
                && self.cargo.source.get(caller).is_some_and(|caller| !self.going(caller).is_empty())
        };
        calls.pairs().any(|(caller, callee)| *callee == item.key && is_going(caller))
    }

    /// Sees to it that scaling down takes the pods that are to go, and no others.
    fn single_out(&self, item: &Item) -> Due {
        let status = &item["status"];
        let is_rolling = !item.is_observed() || status["updatedReplicas"] != status["replicas"];
        // Its ReplicaSets would each lose their share.
        let rolling = item.kind() == DEPLOYMENT && is_rolling;
        wait(rolling.then(|| {
            self.waiting(item, "its status is behind its spec", "let its rollout end, or undo it")
        }))?;
        act(self.cargo.source.pods(&item.key).filter(|pod| !pod.is_deleting()).filter_map(|pod| {
            let goes = self.front.takes(pod) && self.front != Front::Everything;
            (goes != (pod.annotation(DELETION_COST) == Some(LOWEST))).then(|| {
                let summary =
                    format!("{} {} as the next to stop", if goes { "Marked" } else { "Unmarked" }, pod.key);
                Write::patch(
                    self.state.places().0,
                    pod,
                    annotate(DELETION_COST, goes.then_some(LOWEST)),
                    summary,
                )
            })
        }))
    }

    /// Its pods that are to go now, and have yet to be told.
    fn going(&self, item: &Item) -> Vec<&'a Item> {
        self.cargo.source.pods(&item.key).filter(|pod| !pod.is_deleting() && self.front.takes(pod)).collect()
    }

    fn scale(&self, place: Place, item: &Item, replicas: usize) -> Due {
        act([scale(self.state, place, item, replicas)])
    }

    fn still_runs(&self, item: &Item, pod: &Item) -> Blocker {
        self.waiting(
            item,
            &format!("its pod {} has not ended", pod.key.name),
            "if this lasts, see to that pod",
        )
    }

    fn waiting(&self, item: &Item, cause: &str, remedy: &str) -> Blocker {
        let message = format!("in Cluster/{}, {cause}", self.state.names().0);
        Blocker::new(Code::WorkloadMoving, item.key.to_string(), message, remedy)
    }
}

fn scale(state: &State, place: Place, item: &Item, replicas: usize) -> Write {
    let cluster = if place == Place::Old { state.old.name() } else { state.record.name.clone() };
    let summary = match item.kind() {
        CRON_JOB => {
            format!("{} {} in {cluster}", if replicas == 0 { "Suspended" } else { "Resumed" }, item.key)
        }
        _ => format!("Scaled {} to {} in {cluster}", item.key, words::count(replicas, "replica")),
    };
    Write::patch(place, item, workload::scaled(item, replicas), summary)
}

/// Gives every workload the replicas that it had, whatever the other cluster may still run.
pub(super) fn restore(state: &State, target: &Holdings) -> Due {
    act(target.all().filter(|item| workload::is_scalable(item)).filter_map(|item| {
        let pin = Pin::of(&state.record, item).filter(|pin| pin.replicas > replicas(item))?;
        Some(scale(state, state.places().1, item, pin.replicas))
    }))
}
