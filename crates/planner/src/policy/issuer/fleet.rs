//! The rules between the clusters of one policy: turns, waves, and the halt for all.

use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use refit_api::cluster::Cluster;
use refit_api::keys::annotation;
use refit_api::policy::{UpgradePolicySpec, Wave};

use super::Look;
use crate::policy::turns::halted_by;
use crate::policy::{FleetHalt, Ledger, Phase};
use crate::{Blocker, Code, words};

/// Another cluster of the policy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peer {
    pub name: String,
    pub wave: usize,
    /// That of its run.
    pub plan: Option<String>,
    /// It has machines to replace, or a run to end.
    pub unfinished: bool,
    pub halt: Option<Blocker>,
}

impl Peer {
    /// As far as its ledger tells. A paused Cluster's is not kept up, so that one may have work too.
    pub fn of(spec: &UpgradePolicySpec, cluster: &Cluster) -> Self {
        let peer = Self { name: cluster.name_any(), wave: wave_of(spec, cluster), ..Self::default() };
        let paused =
            cluster.spec.paused == Some(true) || cluster.annotations().contains_key(annotation::PAUSED);
        match Ledger::of(cluster) {
            Err(_) => Self { unfinished: true, ..peer },
            Ok(Ledger { run, stages, halt, .. }) => Self {
                unfinished: paused || run.is_some() || !stages.is_empty(),
                plan: run.map(|run| run.plan),
                halt,
                ..peer
            },
        }
    }
}

/// From 0. Clusters that no wave has come last.
pub fn wave_of(spec: &UpgradePolicySpec, cluster: &Cluster) -> usize {
    let has = |wave: &Wave| {
        let selector = wave.selector.clone().and_then(|selector| Selector::try_from(selector).ok());
        wave.names.contains(&cluster.name_any()) || selector.is_some_and(|it| it.matches(cluster.labels()))
    };
    spec.fleet.waves.iter().position(has).unwrap_or(spec.fleet.waves.len())
}

impl Look<'_> {
    /// Notes how this cluster stands to the halt for all.
    pub(super) fn follow_fleet(&mut self) {
        let (facts, ledger, me) = (self.facts, &self.step.ledger, &self.facts.cluster);
        let selected = |name: &str| name == me || self.outside.peers.iter().any(|peer| peer.name == name);
        let corrected = self.is_corrected();
        let mut turns = std::mem::take(&mut self.step.turns).among(selected);
        let retried = |halt: &FleetHalt| halt.cluster == *me && halt.retry != facts.retry;
        turns.halt = turns.halt.filter(|halt| self.halts_all() && !retried(halt));
        if let Some(halt) = turns.halt.as_mut().filter(|_| ledger.halt.is_none()) {
            if halt.cluster == *me || corrected || halt.released.contains(me) {
                halt.plans.remove(me);
                halt.released.insert(me.clone());
            } else if ledger.run.is_some() || !ledger.stages.is_empty() {
                halt.plans.insert(me.clone(), facts.plan.clone());
            } else {
                halt.plans.remove(me);
            }
        }
        turns.halt = turns.halt.filter(|halt| !halt.plans.is_empty());
        self.step.turns = turns;
    }

    /// Whether a stage that was pending has been edited. Another pool's edit, or more of the same commit, is no cure.
    fn is_corrected(&self) -> bool {
        self.before.stages.iter().any(|(owner, stage)| {
            self.now.duration_since(stage.since) >= self.gathering()
                && self.facts.pool(owner).is_none_or(|pool| pool.fingerprint != stage.fingerprint)
        })
    }

    pub(super) fn fleet_not_halted(&self) -> Result<(), Blocker> {
        let halt = match &self.step.turns.halt {
            Some(halt) => halt.holds(&self.facts.cluster, &self.facts.plan).then(|| halt.blocker()),
            // Of two that have failed, one has been retried, and the other has yet to take its place.
            None => {
                self.outside.peers.iter().find_map(|peer| Some(halted_by(&peer.name, peer.halt.as_ref()?)))
            }
        };
        halt.filter(|_| self.halts_all()).map_or(Ok(()), Err)
    }

    pub(super) fn take_turn(&mut self) -> Result<(), Blocker> {
        let (me, rolling) = (&self.facts.cluster, &self.step.turns.rolling);
        let queue =
            |message: String, remedy| Err(Blocker::new(Code::FleetTurn, self.facts.title(), message, remedy));
        if let Some(Peer { name, .. }) = self.ahead() {
            let message = format!("Cluster/{name} is of an earlier wave, and is paused or has not finished");
            return queue(message, "wait for it");
        }
        if !rolling.contains(me) {
            let most = self.spec.fleet.max_concurrent.unwrap_or(1) as usize;
            if rolling.len() >= most {
                let (most, names) = (words::count(most, "cluster"), words::list(rolling));
                let message = format!("{most} may roll at once, and it is the turn of {names}");
                return queue(message, "wait, or raise the policy's fleet.maxConcurrent");
            }
        }
        self.step.turns.rolling.insert(me.clone());
        self.wants_turn = true;
        Ok(())
    }

    /// Keeps the turn or gives it up, and makes a failure known in the same write.
    pub(super) fn tell_fleet(&mut self) {
        let goes_on = self.has_begun() && !self.is_parked() && self.ahead().is_none();
        let keeps = self.step.ledger.halt.is_none() && (self.wants_turn || goes_on);
        if !keeps {
            self.step.turns.rolling.remove(&self.facts.cluster);
        } else if self.fleet_not_halted().is_ok() {
            // After a retry it goes on before any other tries the same change. With no room, it asks again later.
            let _ = self.take_turn();
        }
        let (me, known) = (&self.facts.cluster, self.step.turns.halt.as_ref());
        let is_news = self.halts_all() && known.is_none_or(|halt| halt.released.contains(me));
        if let Some(cause) = self.step.ledger.halt.clone().filter(|_| is_news) {
            let others = self.outside.peers.iter().filter_map(|it| Some((it.name.clone(), it.plan.clone()?)));
            self.step.turns.halt = Some(FleetHalt {
                cluster: me.clone(),
                cause,
                retry: self.facts.retry.clone(),
                plans: others.chain([(me.clone(), self.facts.plan.clone())]).collect(),
                released: Default::default(),
            });
        }
    }

    /// The first cluster of an earlier wave that has work left. Each plan waits for those once.
    fn ahead(&self) -> Option<&Peer> {
        let cleared =
            self.step.ledger.run.as_ref().is_some_and(|run| run.cleared.as_ref() == Some(&run.plan));
        let ahead = self.outside.peers.iter().filter(|peer| peer.wave < self.facts.wave && peer.unfinished);
        ahead.min_by_key(|peer| (peer.wave, &peer.name)).filter(|_| !cleared)
    }

    fn halts_all(&self) -> bool {
        self.spec.fleet.halt_on_failure != Some(false)
    }

    fn has_begun(&self) -> bool {
        self.step.ledger.run.as_ref().is_some_and(|run| run.phase != Phase::Waiting)
    }

    /// Whether only kept machines are left, which may stay for months.
    fn is_parked(&self) -> bool {
        let rolling = self.step.ledger.run.as_ref().is_some_and(|run| run.phase == Phase::Rolling);
        let plane_is_due =
            self.facts.pools.iter().any(|pool| pool.control_plane && pool.due().next().is_some());
        // With a pool at the front, the control plane has only kept machines left.
        let is_stuck = self.front().is_none_or(|front| front.awaits_control_plane && plane_is_due);
        rolling && is_stuck && self.facts.has_outdated() && !self.has_updates()
    }
}
