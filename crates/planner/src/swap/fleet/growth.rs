//! Giving hosts to the pools that are moved to, and foreseeing which.

use kube::ResourceExt;
use refit_api::host::BareMetalHost;
use refit_api::keys::label;
use serde_json::json;

use super::queue::Worker;
use super::{Fleet, Pair, deleting, staying};
use crate::host::{self, Host};
use crate::inventory::{Need, title};
use crate::machine_set::size;
use crate::swap::write::{Place, Write};
use crate::swap::{Due, Step, act, wait};
use crate::{Blocker, Code, words};

/// What happens to a host. Each is `Kind/name` of an owner, or `None` for a free host.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Move {
    pub host: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

impl Fleet<'_> {
    /// The size that a pool needs before these workers are emptied.
    fn wanted(&self, index: usize, emptied: &[Worker<'_>]) -> usize {
        let pair = &self.pairs[index];
        let gone = emptied.iter().filter(|worker| worker.pair == index).count();
        pair.size.saturating_sub(pair.from.machines.len().saturating_sub(gone))
    }

    fn need(&self, pair: &Pair<'_>) -> Need {
        self.to.inventory.worker_need(pair.to.pool, &pair.to.pool.spec.template.spec)
    }

    fn hosts(&self) -> Vec<Host> {
        self.to.inventory.hosts.values().cloned().collect()
    }

    pub(super) fn grow(&self) -> Due {
        let in_hand = &self.queue[..self.queue.len().min(1)];
        for (index, pair) in self.pairs.iter().enumerate() {
            let wanted = self.wanted(index, in_hand);
            if pair.to.replicas() >= wanted {
                continue;
            }
            let missing = wanted.saturating_sub(pair.to.hosts());
            if let Err(shortage) =
                self.take(&self.need(pair), &mut self.hosts(), missing, &title(pair.to.pool))
            {
                act(self.reserved())?;
                wait(deleting(self.to).or(Some(shortage)))?;
            }
            act(pair.to.scale(wanted))?;
        }
        act(self.reserved())
    }

    /// Meets a wait for room with one more host, if one is free and a pool has yet to reach its size.
    pub fn make_room(&self, step: Step) -> Step {
        if !matches!(&step, Step::Wait(blocker) if blocker.code == Code::NoRoom) {
            return step;
        }
        let suits = |pair: &&Pair<'_>| self.take(&self.need(pair), &mut self.hosts(), 1, "").is_ok();
        let short = self.pairs.iter().filter(|pair| pair.to.replicas() < pair.size).filter(suits);
        // A pod may be meant for a pool that has no Node yet.
        let pair = short.min_by_key(|pair| pair.to.replicas());
        pair.and_then(|pair| pair.to.scale(pair.to.replicas() + 1))
            .map_or(step, |write| Step::Act(vec![write]))
    }

    /// With no host free, the one in hand may be empty already: a workload that stops whole has left it.
    ///
    /// One with data is kept, as that workload does not run anywhere yet and may have to come back to it.
    pub fn find_room(&self, step: Step) -> Step {
        let is_spent = |worker: &Worker<'_>| worker.load == 0 && !worker.holds_data;
        match self.make_room(step) {
            Step::Wait(full) if full.code == Code::NoRoom && self.leaving().is_some_and(is_spent) => {
                self.release().err().unwrap_or(Step::Wait(full))
            }
            step => step,
        }
    }

    /// Frees the hosts that `nodeReuse` keeps for the pools that are being emptied.
    fn reserved(&self) -> Vec<Write> {
        let inventory = &self.from.inventory;
        let need =
            |pair: &Pair<'_>| inventory.worker_need(pair.from.pool, &pair.from.pool.spec.template.spec);
        let groups =
            Vec::from_iter(self.pairs.iter().filter_map(|pair| host::reuse_group(&need(pair).machine)));
        let kept = inventory.hosts.values().filter(|host| {
            host.labels().get(label::HOST_REUSE).is_some_and(|group| groups.contains(group))
                && host::consumer(host).is_none()
                && (!host::holds_data(host.labels()) || self.state.record.accepts(Code::LocalData))
        });
        let free = |host: &Host| {
            let change =
                json!({"metadata": {"labels": {label::HOST_REUSE: null}}, "spec": {"consumerRef": null}});
            let summary = format!("Ended the reservation of {}", title(&**host));
            Some(Write::patch(
                Place::Management,
                self.state.object::<BareMetalHost>(&host.name_any())?,
                change,
                summary,
            ))
        };
        kept.filter_map(free).collect()
    }

    /// The hosts that so many machines of `owner` would take out of `free`.
    fn take(
        &self,
        need: &Need,
        free: &mut Vec<Host>,
        count: usize,
        owner: &str,
    ) -> Result<Vec<Host>, Blocker> {
        let taken = need.take(free, count);
        if taken.len() < count {
            let message = format!(
                "it needs {}, and {} that suit it are free",
                words::count(count, "more host"),
                taken.len()
            );
            return Err(Blocker::new(
                Code::NoHostAvailable,
                owner,
                message,
                "add or free a matching BareMetalHost",
            ));
        }
        match taken.iter().find(|host| host::holds_data(host.labels())) {
            Some(host) if !self.state.record.accepts(Code::LocalData) => {
                let message =
                    format!("it is free and has the label {}, and {owner} would take it", label::HOLDS_DATA);
                let remedy = "add another spare, or save the data and pass --acknowledge LocalData";
                Err(Blocker::new(Code::LocalData, title(&**host), message, remedy))
            }
            _ => Ok(taken),
        }
    }

    /// The hosts' moves from now on, as far as they go, and what stops them.
    pub fn route(&self) -> (Vec<Move>, Option<Blocker>) {
        let mut moves = Vec::new();
        let stop = self.walk(&mut moves).err();
        (moves, stop)
    }

    fn walk(&self, moves: &mut Vec<Move>) -> Result<(), Blocker> {
        fn give(moves: &mut Vec<Move>, hosts: Vec<Host>, owner: &str) {
            for host in hosts.iter().map(|host| host.name_any()) {
                match moves.iter_mut().find(|known| known.host == host) {
                    Some(known) => known.to = Some(owner.into()),
                    None => moves.push(Move { host, from: None, to: Some(owner.into()) }),
                }
            }
        }
        let (inventory, mut free) = (&self.to.inventory, self.hosts());
        if let Some(plane) = inventory.control_plane.as_deref() {
            let missing = size(plane.spec.replicas)
                .saturating_sub(staying(self.to).filter(|it| it.is_control_plane()).count());
            let taken =
                self.take(&inventory.control_plane_need(plane, None), &mut free, missing, &title(plane))?;
            give(moves, taken, &title(plane));
        }
        let mut sizes = Vec::from_iter(self.pairs.iter().map(|pair| pair.to.hosts()));
        for (turn, worker) in self.queue.iter().enumerate() {
            for ((index, pair), size) in self.pairs.iter().enumerate().zip(&mut sizes) {
                let (missing, owner) =
                    (self.wanted(index, &self.queue[..=turn]).saturating_sub(*size), title(pair.to.pool));
                give(moves, self.take(&self.need(pair), &mut free, missing, &owner)?, &owner);
                *size += missing;
            }
            let is_last = turn + 1 == self.queue.len() && self.pinned.is_empty();
            let claim = worker.machine.spec.infrastructure_ref.name.as_str();
            if let Some(host) = free.iter_mut().find(|host| !is_last && host::consumer(host) == Some(claim)) {
                Need::vacate(host);
                moves.push(Move {
                    host: host.name_any(),
                    from: Some(title(self.pairs[worker.pair].from.pool)),
                    to: None,
                });
            }
        }
        Ok(())
    }
}
