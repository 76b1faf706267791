//! One seed's run: a cluster is founded, troubled for a while, and then left to reach its spec.

use fastrand::Rng;
use refit_planner::deployment::Strategy;
use refit_planner::model::{Action, Controller, World, Write};
use refit_planner::policy::{Ledger, Permit};

use super::budget::Auditor;
use super::invariants::{self, Judge, Verdict};
use super::operator::{self, Event};
use crate::fixtures;

/// Far more actions than any of these clusters needs to come to rest.
const PATIENCE: usize = 20_000;
const KINDS_OF_ACTION: usize = 10;
/// The issuer's look and its write, and the health checks with the updaters.
const KINDS_UNDER_A_POLICY: usize = 3;

pub struct Run {
    pub world: World,
    pub trace: Vec<String>,
    pub auditor: Auditor,
    rng: Rng,
    judge: Judge,
    /// How eager each kind of action is. Races need one party to be far slower than another.
    speeds: Vec<f64>,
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
        Self::of(World::new(spec, needed + rng.usize(0..=3)), rng)
    }

    /// A control plane and two or three pools, with a budget of this many machines.
    pub fn governed(seed: u64, budget: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let members = [1, 3, 3][rng.usize(0..3)];
        let mut spec = fixtures::spec(members, if members < 3 { 1 } else { rng.usize(0..=1) });
        for name in ["blue", "green", "red"].into_iter().take(rng.usize(2..=3)) {
            spec.pools.insert(name.into(), operator::pool(&mut rng));
        }
        // With narrow pools alone, a larger budget would hardly ever be what limits.
        if let Some(blue) = spec.pools.get_mut("blue").filter(|_| seed.is_multiple_of(2)) {
            blue.replicas = budget + 2;
            blue.strategy = Strategy::RollingUpdate { max_surge: 0, max_unavailable: blue.replicas };
        }
        let needed = members + spec.pools.values().map(|pool| pool.replicas).sum::<usize>();
        let mut run = Self::of(World::new(spec, needed + rng.usize(0..=3)), rng);
        run.speeds.extend([1.0; KINDS_UNDER_A_POLICY]);
        run.suffer(Event::Govern(budget));
        run
    }

    fn of(mut world: World, mut rng: Rng) -> Self {
        (world.addresses_known, world.node_before_etcd) = (rng.bool(), rng.bool());
        let trace = vec![format!("{:?}", (&world.spec, world.addresses_known, world.node_before_etcd))];
        let (judge, auditor) = (Judge::new(&world), Auditor::default());
        Self { judge, auditor, world, trace, rng, speeds: vec![1.0; KINDS_OF_ACTION] }
    }

    pub fn play(&mut self) -> Verdict {
        let from_rest = self.rng.u8(0..4) > 0;
        while (from_rest || !self.world.initialized) && self.step()? {}
        if self.world.governance.is_some() {
            // So that the troubles meet a rollout.
            let mut spec = self.world.spec.clone();
            spec.pools.values_mut().take(1).for_each(|pool| pool.template.image = "first".into());
            self.suffer(Event::Edit(spec));
        }
        for _ in 0..self.rng.usize(1..=12) {
            let event = operator::trouble(&mut self.rng, &self.world, self.judge.history());
            self.suffer(event);
            self.speeds.fill_with(|| [1.0, 1.0, 1.0, 0.1, 0.001][self.rng.usize(0..5)]);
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
        self.speeds.iter_mut().for_each(|speed| *speed = speed.max(0.01));
        for _ in 0..PATIENCE {
            if !self.step()? {
                let Some(remedy) = operator::at_rest(&self.world)? else { return Ok(()) };
                self.suffer(remedy);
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
            (_, Some(Write::Ledger { ledger, .. })) => brief(ledger),
            (_, Some(write)) => format!("{write:?}"),
            (Action::Write(controller), None) => format!("refused: {:?}", before.pending(controller).next()),
            (Action::Host(host), _) => format!("  {host} is {}", self.world.servers[host].object.state()),
            (Action::Kubeadm(host), _) => format!("  {host}: {:?}", self.world.servers[host].system),
            _ => format!("  {action:?}"),
        });
        self.auditor.check(&before, &action, write.as_ref(), &self.world)?;
        self.judge.check(before, &action, write.as_ref(), &self.world).map(|()| true)
    }
}

fn brief(Ledger { permits, open, waiting, halt, .. }: &Ledger) -> String {
    let permit = |it: &Permit| {
        let Permit { machine, reason, progress, .. } = it;
        let marks = [
            (it.may_add, " add"),
            (it.may_remove, " remove"),
            (it.may_reboot, " reboot"),
            (progress.withdrawn.is_some(), " withdrawn"),
        ];
        let marks: String = marks.into_iter().filter_map(|(set, mark)| set.then_some(mark)).collect();
        let marks = it.update.as_ref().map_or(marks, |update| format!(" {:?}", update.step));
        format!("{machine} {reason:?}{marks} -> {}", progress.replacement.as_deref().unwrap_or("?"))
    };
    let permits: Vec<_> = permits.iter().map(permit).collect();
    let waiting: Vec<_> = waiting.iter().map(|(asker, why)| format!("{asker} {}", why.code)).collect();
    format!(
        "Ledger {permits:?}, open {open:?}, waiting {waiting:?}, halt {:?}",
        halt.as_ref().map(|it| &it.object)
    )
}

fn kind(action: &Action) -> usize {
    match action {
        Action::Look(Controller::Issuer) => 10,
        Action::Write(Controller::Issuer) => 11,
        Action::Look(Controller::Check(_) | Controller::Agent(_)) => 12,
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
