//! What operators and bad luck do to a cluster.

use std::fmt;

use fastrand::Rng;
use refit_api::Version;
use refit_api::cluster::DeletionOrder;
use refit_planner::deployment::Strategy;
use refit_planner::model::{Failure, Governance, Owner, Pool, Reboot, Spec, Stage, Template, World};
use refit_planner::{Blocker, Code, skew};

use crate::fixtures;

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Edit(Spec),
    Delete(String),
    Fail(String, Failure),
    Mend(String),
    /// A health check's verdict, right or wrong, or its withdrawal.
    Condemn(String),
    Acquit(String),
    Election(u64),
    AddHost,
    Crash,
    /// A policy with this budget arrives.
    Govern(usize),
    RaiseBudget,
    Hold(String, bool),
    /// A health check wants its host rebooted.
    Sicken(String),
    /// Updates that need a reboot appear on these Machines, and an administrator approves them all.
    Patch(Vec<String>),
    Retry,
    Wait(i64),
}

impl Event {
    pub fn befall(&self, world: &mut World) {
        match self {
            Self::Edit(spec) => world.edit(spec.clone()),
            Self::Delete(machine) => world.delete_machine(machine),
            Self::Fail(host, failure) => world.set_failure(host, Some(*failure)),
            Self::Mend(host) => world.set_failure(host, None),
            Self::Condemn(name) | Self::Acquit(name) => {
                let machine = world.machines.get_mut(name).unwrap();
                (machine.condemned, machine.reboot) = (matches!(self, Self::Condemn(_)), None);
            }
            // Only a running voter can win, and only with a quorum.
            Self::Election(member) => world.etcd.move_leader(*member).unwrap_or_default(),
            Self::AddHost => world.add_host(),
            Self::Crash => world.crash(),
            Self::Govern(budget) => world.governance = Some(Governance::new(*budget)),
            Self::RaiseBudget => world.governance.as_mut().unwrap().budget += 1,
            Self::Hold(name, held) => world.machines.get_mut(name).unwrap().held = *held,
            Self::Sicken(name) => world.machines.get_mut(name).unwrap().reboot = Some(Reboot::Wanted),
            Self::Patch(names) => {
                for name in names {
                    let updater = &mut world.machines.get_mut(name).unwrap().updater;
                    (updater.behind, updater.notice.go_ahead) = (true, Some("true".into()));
                }
            }
            Self::Retry => world.governance.as_mut().unwrap().retries += 1,
            Self::Wait(seconds) => world.wait(*seconds),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Edit(Spec { control_plane: plane, pools }) = self else { return write!(f, "{self:?}") };
        let brief =
            |it: &Template| format!("{} {}{}", it.version, it.image, if it.broken { " broken" } else { "" });
        write!(f, "Edit {}+{} {}", plane.replicas, plane.max_surge, brief(&plane.template))?;
        pools.iter().try_for_each(|(name, pool)| {
            write!(f, "; {name} {} {:?} {}", pool.replicas, pool.strategy, brief(&pool.template))
        })
    }
}

pub fn pool(rng: &mut Rng) -> Pool {
    let order = [DeletionOrder::Random, DeletionOrder::Newest, DeletionOrder::Oldest][rng.usize(0..3)];
    Pool { order, max_in_flight: rng.bool().then_some(1), ..fixtures::pool(rng.usize(0..=4), strategy(rng)) }
}

fn strategy(rng: &mut Rng) -> Strategy {
    match rng.u8(0..6) {
        0 => Strategy::OnDelete,
        _ => Strategy::rolling(rng.usize(0..=2), rng.usize(0..=2)),
    }
}

/// Anything that may happen. `history` holds the specs so far, to revert to.
pub fn trouble(rng: &mut Rng, world: &World, history: &[Spec]) -> Event {
    let running = || {
        let booted = world.servers.iter().filter_map(|(host, server)| Some((host, server.system.as_ref()?)));
        booted.filter(|(_, system)| system.stage > Stage::Writing).map(|(host, _)| host.clone())
    };
    loop {
        let event = match rng.u8(0..if world.governance.is_some() { 38 } else { 22 }) {
            0..=5 => admit(world, edit(rng, &world.spec)),
            6..=7 => admit(world, history[history.len().saturating_sub(rng.usize(2..=3))].clone()),
            8..=9 => rng.choice(world.machines.keys()).cloned().map(Event::Delete),
            10 => world.owned_by(&Owner::ControlPlane).last().map(|(name, _)| Event::Delete(name.clone())),
            11..=12 => {
                let failure = if rng.bool() { Failure::Power } else { Failure::Etcd };
                rng.choice(running().collect::<Vec<_>>()).map(|host| Event::Fail(host, failure))
            }
            13 => rng.choice(failed(world).collect::<Vec<_>>()),
            14 => rng.choice(world.etcd.members()).map(|member| Event::Election(member.id)),
            15..=17 => rng.choice(world.machines.keys()).cloned().map(Event::Condemn),
            18..=19 => {
                let down = world.servers.values().filter(|server| server.failure.is_some());
                let machines = down.filter_map(|server| Some(server.system.as_ref()?.machine.clone()));
                rng.choice(machines.collect::<Vec<_>>()).map(Event::Condemn)
            }
            20 => world
                .machines
                .iter()
                .find(|(_, it)| it.condemned)
                .map(|(name, _)| Event::Acquit(name.clone())),
            21 => Some(Event::AddHost),
            22..=24 => rng.choice(&world.machines).map(|(name, it)| Event::Hold(name.clone(), !it.held)),
            25..=27 => {
                let well = world
                    .machines
                    .iter()
                    .filter(|(_, it)| it.available && !it.condemned && it.reboot.is_none());
                let workers = well.filter(|(_, machine)| machine.owner != Owner::ControlPlane);
                rng.choice(workers.collect::<Vec<_>>()).map(|(name, _)| Event::Sicken(name.clone()))
            }
            28 => Some(Event::Retry),
            29..=34 => {
                let chosen = world.machines.iter().filter(|(_, it)| it.node.is_some() && rng.u8(0..3) > 0);
                Some(Event::Patch(chosen.map(|(name, _)| name.clone()).collect()))
            }
            _ => admit(world, commit(rng, &world.spec)),
        };
        if let Some(event) = event {
            return event;
        }
    }
}

fn edit(rng: &mut Rng, spec: &Spec) -> Spec {
    let mut spec = spec.clone();
    let plane = &mut spec.control_plane;
    for _ in 0..rng.usize(1..=2) {
        match (rng.u8(0..10), rng.choice(spec.pools.values_mut())) {
            (0, _) if plane.external_etcd => plane.replicas = rng.usize(1..=5),
            (0, _) => plane.replicas = [1, 3, 5][rng.usize(0..3)],
            (1, _) => plane.max_surge = rng.usize(0..=1),
            (2, Some(pool)) => pool.replicas = rng.usize(0..=4),
            (3, Some(pool)) => pool.strategy = strategy(rng),
            (4, Some(pool)) => pool.template.version = plane.template.version.clone(),
            (5 | 6, Some(pool)) => change(rng, &mut pool.template),
            _ => change(rng, &mut plane.template),
        }
    }
    spec
}

/// One commit that gives every machine another image.
fn commit(rng: &mut Rng, spec: &Spec) -> Spec {
    let (mut spec, image) = (spec.clone(), format!("image-{}", rng.u8(..)));
    let pools = spec.pools.values_mut().map(|pool| &mut pool.template);
    pools.chain([&mut spec.control_plane.template]).for_each(|template| template.image.clone_from(&image));
    spec
}

fn change(rng: &mut Rng, template: &mut Template) {
    let minor = template.version.minor();
    match rng.u8(0..5) {
        0 => template.version = Version::new(1, minor, rng.u64(0..3)),
        1 => template.version = Version::new(1, minor + 1, 0),
        kind => (template.image, template.broken) = (format!("image-{}", rng.u8(..)), kind == 2),
    }
}

/// The edit, unless the webhook would refuse it.
fn admit(world: &World, spec: Spec) -> Option<Event> {
    let plane = &spec.control_plane;
    let skew = skew::control_plane_target(&plane.template.version, &world.running_versions());
    (skew.is_ok() && (plane.max_surge == 1 || plane.replicas >= 3)).then_some(Event::Edit(spec))
}

pub fn failed(world: &World) -> impl Iterator<Item = Event> {
    let failed = world.servers.iter().filter(|(_, server)| server.failure.is_some());
    failed.map(|(host, _)| Event::Mend(host.clone()))
}

/// Ends the faults: hosts come back, and broken templates are corrected.
pub fn mend(world: &World) -> Vec<Event> {
    let mut spec = world.spec.clone();
    let pools = spec.pools.values_mut().map(|pool| &mut pool.template);
    pools.chain([&mut spec.control_plane.template]).for_each(|template| template.broken = false);
    failed(world).chain([Event::Edit(spec)]).collect()
}

/// What the operator does once nothing moves. `None` if nothing waits.
pub fn at_rest(world: &World) -> Result<Option<Event>, String> {
    // Owners share a budget, so what holds one up may be shown on another.
    let blockers =
        if world.governance.is_some() { world.blockers() } else { Vec::from_iter(world.blocker()) };
    let remedy = oblige(world).or_else(|| blockers.iter().find_map(|it| remedy(world, it)));
    let ledger = world.governance.as_ref().map(|it| &it.ledger).filter(|ledger| !ledger.is_at_rest());
    if remedy.is_some() || (blockers.is_empty() && ledger.is_none()) {
        return Ok(remedy);
    }
    let blockers: Vec<_> = blockers.iter().map(ToString::to_string).collect();
    Err(format!("invariant 9: stuck on {blockers:?}"))
}

/// What a policy waits for once nothing moves: time, holds, or the two steps of `refit retry`.
fn oblige(world: &World) -> Option<Event> {
    let halt = world.governance.as_ref()?.ledger.halt.as_ref();
    let held =
        || world.machines.iter().find(|(_, it)| it.held).map(|(name, _)| Event::Hold(name.clone(), false));
    let retry = || world.failed_machines().next().cloned().map_or(Event::Retry, Event::Delete);
    world
        .timer()
        .map(Event::Wait)
        .or_else(held)
        .or_else(|| Some(see_to_host(world, halt?).unwrap_or_else(retry)))
}

/// "Mend the host or delete the Machine", for one that has fallen ill in its update.
fn see_to_host(world: &World, halt: &Blocker) -> Option<Event> {
    let name = halt.object.strip_prefix("Machine/").filter(|_| halt.code == Code::UpdateFailed)?;
    let machine = world.machines.get(name).filter(|it| it.condemned || it.reboot.is_some())?;
    let event = if machine.owner == Owner::ControlPlane { Event::Acquit } else { Event::Delete };
    machine.deletion.is_none().then(|| event(name.into()))
}

/// What a blocker tells the operator to do, for those that only an operator can lift.
fn remedy(world: &World, blocker: &Blocker) -> Option<Event> {
    let mut spec = world.spec.clone();
    match blocker.code {
        Code::BudgetSpent | Code::RemediationHeld if blocker.remedy.contains("cannot be filled") => {
            Some(Event::RaiseBudget)
        }
        Code::NoHostAvailable => {
            let plane = &spec.control_plane;
            let pools: usize =
                spec.pools.values().map(|pool| pool.replicas + pool.strategy.max_surge()).sum();
            // A rollout that is under way keeps the workers that it has, even if its limit is lowered.
            let workers = world.machines.values().filter(|machine| machine.owner != Owner::ControlPlane);
            let enough = plane.replicas + plane.max_surge + pools.max(workers.count());
            (world.servers.len() < enough).then_some(Event::AddHost)
        }
        Code::VersionSkew => {
            let version = match blocker.object.starts_with("KubeadmControlPlane/") {
                true => world.running_versions().into_iter().max()?,
                false => spec.control_plane.template.version.clone(),
            };
            spec.pools.values_mut().for_each(|pool| pool.template.version = version.clone());
            spec.control_plane.template.version = version;
            (spec != world.spec).then_some(Event::Edit(spec))
        }
        // The causes that only an operator can lift. Any other must end by itself.
        Code::RemediationHeld => {
            let causes =
                ["no other control-plane machine", "left to the rollout", "are free", "minor", "newer than"];
            let machine = blocker.object.strip_prefix("Machine/")?;
            causes.iter().any(|cause| blocker.message.contains(cause)).then(|| Event::Acquit(machine.into()))
        }
        Code::OnDelete => {
            let pool = blocker.object.strip_prefix("MachineDeployment/")?;
            let pool_spec = spec.pools.get(pool).filter(|pool| pool.strategy == Strategy::OnDelete)?;
            let mut machines = super::invariants::machines_of(world, pool);
            let (name, _) = machines.find(|(_, machine)| machine.template != pool_spec.template)?;
            Some(Event::Delete(name.clone()))
        }
        _ => None,
    }
}
