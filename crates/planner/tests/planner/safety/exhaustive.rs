//! Every order of events in the rollout of a control plane, with each fault at each moment.
//!
//! `REFIT_MODEL_FAULTS=2` allows that many faults in one run. Hosts are claimed and released at once here,
//! since their races would multiply the states, and the seeded runs have them.

use std::hash::{DefaultHasher, Hash, Hasher};

use refit_planner::model::{Action, Controller, Failure, Stage, World};
use stateright::{Checker, Model, Property};

use super::invariants::{Judge, Verdict, reached_its_spec};
use super::operator::{self, Event};
use super::setting;
use crate::fixtures;

/// Twice what replacing one takes.
const MOST_MOVES_PER_MACHINE: usize = 70;
const SAFE: &str = "the invariants hold";

struct Rollout {
    members: usize,
    max_surge: usize,
    faults: u64,
}

#[derive(Clone, Debug, PartialEq)]
enum Move {
    Take(Action),
    Fault(Event),
    /// A host comes back, or the operator does as a blocker says.
    Relief(Event),
}

#[derive(Clone)]
struct Moment {
    world: World,
    judge: Judge,
    faults_left: u64,
    /// How often a host has begun its join again, after its member was removed.
    rejoins: usize,
    verdict: Verdict,
    /// On the way by which it was first reached.
    moves: usize,
    /// Of all that its future depends on. The model's objects have no `Hash`.
    key: u64,
}

impl Hash for Moment {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

impl PartialEq for Moment {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Moment {
    fn after(mut self, next: &Move) -> Self {
        self.verdict = self.make(next);
        let Self { world, judge, faults_left, rejoins, verdict, .. } = &self;
        let mut hasher = DefaultHasher::new();
        (format!("{world:?}"), judge.memory(world), faults_left, rejoins, verdict).hash(&mut hasher);
        Self { key: hasher.finish(), ..self }
    }

    fn make(&mut self, next: &Move) -> Verdict {
        self.moves += 1;
        if self.moves > MOST_MOVES_PER_MACHINE * (self.world.spec.control_plane.replicas + 2) {
            return Err("invariant 9: it never comes to rest".into());
        }
        match next {
            Move::Take(action) => self.take(action)?,
            Move::Fault(event) | Move::Relief(event) => {
                self.faults_left -= u64::from(matches!(next, Move::Fault(_)));
                event.befall(&mut self.world);
                self.judge.note(event, &self.world);
            }
        }
        while let Some(chore) = self.chore() {
            self.take(&chore)?;
        }
        let is_at_rest = self.world.actions().next().is_none() && operator::failed(&self.world).count() == 0;
        if is_at_rest && operator::at_rest(&self.world)?.is_none() {
            reached_its_spec(&self.world)?;
        }
        Ok(())
    }

    fn take(&mut self, action: &Action) -> Verdict {
        let before = self.world.clone();
        let write = self.world.apply(action);
        if let Action::Kubeadm(host) = action {
            let stage = |world: &World| world.servers[host].system.as_ref().map(|system| system.stage);
            self.rejoins += usize::from(stage(&self.world) < stage(&before));
        }
        self.judge.check(before, action, write.as_ref(), &self.world)
    }

    /// What happens before anything else can.
    fn chore(&self) -> Option<Action> {
        let is_chore = |action: &Action| match action {
            Action::Write(controller) => *controller != Controller::ControlPlane,
            Action::Look(controller) => matches!(controller, Controller::Infrastructure(_)),
            Action::SyncHosts | Action::SyncInfrastructure => true,
            Action::Host(_) | Action::Kubeadm(_) => false,
        };
        self.world.candidates().filter(is_chore).find(|action| self.world.is_enabled(action))
    }

    fn faults(&self) -> Vec<Event> {
        let world = &self.world;
        let mut faults = Vec::new();
        for (host, server) in world.servers.iter().filter(|(_, server)| server.failure.is_none()) {
            if server.system.as_ref().is_some_and(|system| system.stage > Stage::Writing) {
                faults.extend([Failure::Power, Failure::Etcd].map(|how| Event::Fail(host.clone(), how)));
            }
        }
        for (name, _) in world.machines.iter().filter(|(_, machine)| machine.deletion.is_none()) {
            faults.extend([Event::Delete, Event::Condemn].map(|of| of(name.clone())));
        }
        let rivals = world.etcd.voters().filter(|it| it.running && Some(it.id) != world.etcd.leader());
        faults.extend(rivals.map(|member| Event::Election(member.id)));
        faults.extend(world.pending(&Controller::ControlPlane).next().map(|_| Event::Crash));
        let first = &self.judge.history()[0];
        faults.extend((*first != world.spec).then(|| Event::Edit(first.clone())));
        faults
    }
}

impl Model for Rollout {
    type State = Moment;
    type Action = Move;

    fn init_states(&self) -> Vec<Moment> {
        let settled = fixtures::settled(fixtures::spec(self.members, self.max_surge), self.max_surge);
        let mut spec = settled.spec.clone();
        spec.control_plane.template.image = "new".into();
        // The least that refit can know of a host that joins, and the most.
        let start = |known| {
            let mut world = settled.clone();
            (world.addresses_known, world.node_before_etcd) = (known, known);
            let moment = Moment {
                judge: Judge::new(&world),
                world,
                faults_left: self.faults,
                verdict: Ok(()),
                rejoins: 0,
                moves: 0,
                key: 0,
            };
            moment.after(&Move::Relief(Event::Edit(spec.clone())))
        };
        vec![start(false), start(true)]
    }

    fn actions(&self, moment: &Moment, moves: &mut Vec<Move>) {
        let world = &moment.world;
        moves.extend(world.actions().map(Move::Take));
        moves.extend(operator::failed(world).map(Move::Relief));
        if moves.is_empty() {
            moves.extend(operator::at_rest(world).unwrap_or_default().map(Move::Relief));
        }
        if moment.faults_left > 0 {
            moves.extend(moment.faults().into_iter().map(Move::Fault));
        }
    }

    fn next_state(&self, moment: &Moment, next: Move) -> Option<Moment> {
        Some(moment.clone().after(&next))
    }

    /// A host that always joined again before refit's next step could do so for ever.
    fn within_boundary(&self, moment: &Moment) -> bool {
        moment.rejoins <= 1
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![Property::always(SAFE, |_, moment: &Moment| moment.verdict.is_ok())]
    }
}

fn check(members: usize, max_surge: usize, quick_faults: u64) {
    let faults = setting("REFIT_MODEL_FAULTS").unwrap_or(quick_faults);
    let checker = Rollout { members, max_surge, faults }.checker().spawn_dfs().join();
    if let Some(path) = checker.discovery(SAFE) {
        let verdict = path.last_state().verdict.clone();
        let moves = Vec::from_iter(path.into_actions().iter().map(|it| format!("{it:?}")));
        panic!("{}\n\n{verdict:?}", moves.join("\n"));
    }
    let (states, depth) = (checker.unique_state_count(), checker.max_depth());
    println!("{members} + {max_surge} with {faults} faults: {states} states, {depth} deep");
}

#[test]
fn one_member_is_replaced_safely_in_every_order() {
    check(1, 1, 1);
}

#[test]
fn three_members_are_replaced_safely_in_every_order() {
    check(3, 1, 0);
}

#[test]
fn three_members_with_no_spare_are_replaced_safely_in_every_order() {
    check(3, 0, 0);
}

#[test]
fn five_members_are_replaced_safely_in_every_order() {
    check(5, 1, 0);
}
