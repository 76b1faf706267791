//! One seed's run: a cluster is founded, troubled for a while, and then left to reach its spec.

use fastrand::Rng;
use refit_planner::model::{Action, Controller, World};

use super::invariants::{self, Judge, Verdict};
use super::operator::{self, Event};
use crate::fixtures;

/// Far more actions than any of these clusters needs to come to rest.
const PATIENCE: usize = 20_000;
const KINDS_OF_ACTION: usize = 10;

pub struct Run {
    pub world: World,
    pub trace: Vec<String>,
    rng: Rng,
    judge: Judge,
    /// How eager each kind of action is. Races need one party to be far slower than another.
    speeds: [f64; KINDS_OF_ACTION],
}

impl Run {
    pub fn new(seed: u64, members: usize, external_etcd: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut spec = fixtures::spec(members, if members < 3 { 1 } else { rng.usize(0..=1) });
        spec.control_plane.external_etcd = external_etcd;
        spec.control_plane.failure_domains = (0..rng.usize(0..=3)).map(|n| format!("rack-{n}")).collect();
        for name in ["blue", "green"].into_iter().take(rng.usize(0..=2)) {
            spec.pools.insert(name.into(), operator::pool(&mut rng));
        }
        let needed = members + spec.pools.values().map(|pool| pool.replicas).sum::<usize>();
        let mut world = World::new(spec, needed + rng.usize(0..=3));
        (world.addresses_known, world.node_before_etcd) = (rng.bool(), rng.bool());
        let trace = vec![format!("{:?}", (&world.spec, world.addresses_known, world.node_before_etcd))];
        Self { judge: Judge::new(&world), world, trace, rng, speeds: [1.0; KINDS_OF_ACTION] }
    }

    pub fn play(&mut self) -> Verdict {
        let from_rest = self.rng.u8(0..4) > 0;
        while (from_rest || !self.world.initialized) && self.step()? {}
        for _ in 0..self.rng.usize(1..=12) {
            let event = operator::trouble(&mut self.rng, &self.world, self.judge.history());
            self.suffer(event);
            self.speeds = self.speeds.map(|_| [1.0, 1.0, 1.0, 0.1, 0.001][self.rng.usize(0..5)]);
            let pause = [4, 30, 30, 100][self.rng.usize(0..4)];
            for _ in 0..self.rng.usize(0..pause) {
                if self.step()? && self.rng.u8(0..50) == 0 {
                    self.suffer(Event::Crash);
                }
            }
        }
        for event in operator::mend(&self.world) {
            self.suffer(event);
        }
        self.come_to_rest()?;
        invariants::reached_its_spec(&self.world)
    }

    fn come_to_rest(&mut self) -> Verdict {
        self.speeds = self.speeds.map(|speed| speed.max(0.01));
        for _ in 0..PATIENCE {
            if !self.step()? {
                let Some(blocker) = self.world.blocker() else { return Ok(()) };
                let remedy = operator::remedy(&self.world, &blocker);
                self.suffer(remedy.ok_or_else(|| format!("invariant 9: stuck on {blocker}"))?);
            }
        }
        Err("invariant 9: it never comes to rest".into())
    }

    fn suffer(&mut self, event: Event) {
        self.trace.push(format!("!! {event}"));
        event.befall(&mut self.world);
        self.judge.note(&event, &self.world);
    }

    /// Takes one of the enabled actions, if there are any.
    fn step(&mut self) -> Result<bool, String> {
        // Each waits for an exponential time, and the first to be due goes.
        let mut due: Vec<_> =
            self.world.candidates().map(|it| (-self.rng.f64().ln() / self.speeds[kind(&it)], it)).collect();
        due.sort_by(|a, b| a.0.total_cmp(&b.0));
        let Some((_, action)) = due.into_iter().find(|(_, action)| self.world.is_enabled(action)) else {
            return Ok(false);
        };
        let before = self.world.clone();
        let write = self.world.apply(&action);
        if matches!(action, Action::Write(_)) && write.is_none() {
            // A real controller backs off, which gives its caches time.
            for sync in [Action::SyncHosts, Action::SyncInfrastructure] {
                self.speeds[kind(&sync)] = (self.speeds[kind(&sync)] * 3.0).min(1.0);
            }
        }
        self.trace.push(match (&action, &write) {
            (_, Some(write)) => format!("{write:?}"),
            (Action::Write(controller), None) => format!("refused: {:?}", before.pending(controller).next()),
            (Action::Host(host), _) => format!("  {host} is {}", self.world.servers[host].object.state()),
            (Action::Kubeadm(host), _) => format!("  {host}: {:?}", self.world.servers[host].system),
            _ => format!("  {action:?}"),
        });
        self.judge.check(before, &action, write.as_ref(), &self.world).map(|()| true)
    }
}

fn kind(action: &Action) -> usize {
    match action {
        Action::Write(Controller::ControlPlane) => 0,
        Action::Write(_) => 1,
        Action::SyncHosts => 2,
        Action::SyncInfrastructure => 3,
        Action::Host(_) => 4,
        Action::Kubeadm(_) => 5,
        Action::Look(Controller::Infrastructure(_) | Controller::Machine(_)) => 6,
        Action::Look(Controller::ControlPlane) => 7,
        Action::Look(Controller::Deployment(_)) => 8,
        Action::Look(Controller::Set(_)) => 9,
    }
}
