//! The invariants of docs/architecture.md, judged from the world itself and not from the planners' view.
//!
//! refit answers for what it could have known. A fault or an edit that comes between a decision and its
//! effect is allowed for; one that came before the decision is not.

use std::collections::{BTreeMap, BTreeSet};

use refit_planner::host::consumer;
use refit_planner::model::etcd::quorum;
use refit_planner::model::{Action, Controller, Machine, Owner, Pool, Spec, System, World, Write};

use super::operator::Event;

pub type Verdict = Result<(), String>;

macro_rules! ensure {
    ($invariant:literal, $holds:expr, $($otherwise:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!("invariant {}: {}", $invariant, format!($($otherwise)+)));
        }
    };
}

#[derive(Clone)]
pub struct Judge {
    now: usize,
    history: Vec<Spec>,
    /// When the control plane last looked, and the world then.
    look: (usize, World),
    /// When each host last failed.
    failed: BTreeMap<String, usize>,
    /// When it was decided to let each control-plane Machine's host go.
    released: BTreeMap<String, usize>,
    /// The control-plane Machines that refit took out of service.
    taken: BTreeSet<String>,
    pools: BTreeMap<String, Window>,
    /// The most Machines that each pool was allowed, for those that were held when their windows last closed.
    held_at: BTreeMap<String, usize>,
}

/// What has befallen a pool since its controllers last had nothing to do. A MachineSet acts on what its
/// MachineDeployment decided earlier, so their writes may answer to any moment of that time.
#[derive(Clone, PartialEq)]
struct Window {
    specs: Vec<Pool>,
    /// Machines that stopped being available, not by refit's doing.
    lost: BTreeSet<String>,
    /// Machines that a health check had given up, even if it has changed its mind.
    condemned: BTreeSet<String>,
    /// The fewest that were available when it was decided to shrink a set. Giving up a Machine that was
    /// down is no fault, even if it is back by the time that it goes.
    fewest: Option<usize>,
}

impl Window {
    fn open(pool: &Pool) -> Self {
        Self { specs: vec![pool.clone()], lost: BTreeSet::new(), condemned: BTreeSet::new(), fewest: None }
    }

    fn limit(&self) -> Option<usize> {
        self.specs.iter().map(|it| it.replicas + it.strategy.max_surge()).max()
    }
}

pub fn machines_of<'a>(world: &'a World, pool: &'a str) -> impl Iterator<Item = (&'a String, &'a Machine)> {
    world.machines.iter().filter(move |(_, machine)| pool_of(world, machine) == Some(pool))
}

pub fn pool_of<'a>(world: &'a World, machine: &Machine) -> Option<&'a str> {
    let Owner::Set(set) = &machine.owner else { return None };
    Some(&world.sets.get(set)?.pool)
}

pub fn available(machine: &Machine) -> bool {
    machine.available && machine.deletion.is_none() && !machine.condemned
}

impl Judge {
    pub fn new(world: &World) -> Self {
        Self {
            now: 0,
            history: vec![world.spec.clone()],
            look: (0, world.clone()),
            failed: BTreeMap::new(),
            released: BTreeMap::new(),
            taken: BTreeSet::new(),
            held_at: BTreeMap::new(),
            pools: world.spec.pools.iter().map(|(name, pool)| (name.clone(), Window::open(pool))).collect(),
        }
    }

    pub fn history(&self) -> &[Spec] {
        &self.history
    }

    /// As much of the past as its later verdicts on a control plane depend on.
    pub fn memory(&self, world: &World) -> String {
        let failed_since = |moment: usize| {
            Vec::from_iter(self.failed.iter().filter(|(_, at)| **at > moment).map(|(host, _)| host))
        };
        let exists = |name: &&String| world.machines.contains_key(*name);
        let look = world
            .pending(&Controller::ControlPlane)
            .next()
            .map(|_| (failed_since(self.look.0), &self.look.1));
        let released = self.released.iter().filter(|(name, _)| exists(name));
        let released = Vec::from_iter(released.map(|(name, at)| (name, failed_since(*at))));
        format!("{:?}", (look, released, Vec::from_iter(self.taken.iter().filter(exists))))
    }

    pub fn note(&mut self, event: &Event, world: &World) {
        self.now += 1;
        match event {
            Event::Edit(spec) => {
                self.history.push(spec.clone());
                self.pools.iter_mut().for_each(|(name, window)| window.specs.push(spec.pools[name].clone()));
            }
            Event::Fail(host, _) => drop(self.failed.insert(host.clone(), self.now)),
            Event::Delete(machine) | Event::Condemn(machine) => self.lose(world, machine),
            Event::Acquit(machine) => {
                let window =
                    pool_of(world, &world.machines[machine]).and_then(|pool| self.pools.get_mut(pool));
                if let Some(window) = window {
                    window.condemned.insert(machine.clone());
                }
            }
            Event::Mend(_) | Event::Election(_) | Event::AddHost | Event::Crash => {}
            Event::Govern(_)
            | Event::RaiseBudget
            | Event::Hold(..)
            | Event::Sicken(_)
            | Event::Patch(_)
            | Event::Retry
            | Event::Wait(_) => {}
        }
    }

    pub fn check(&mut self, before: World, action: &Action, write: Option<&Write>, after: &World) -> Verdict {
        self.now += 1;
        one_consumer(&before, after)?;
        match (action, write) {
            (Action::Look(controller @ Controller::ControlPlane), _) => {
                // etcd's own check can be switched off, so refit may not lean on it.
                if let Some(Write::RemoveMember { id }) = after.pending(controller).next() {
                    let refusal = before.etcd.clone().remove(*id).err();
                    ensure!(1, refusal.is_none(), "only etcd keeps member {id} in: {refusal:?}");
                }
                if let Some(Write::Update { machine, .. }) = after.pending(controller).next() {
                    may_be_spared(&before, machine)?;
                }
                self.look = (self.now, before);
            }
            (Action::Look(controller @ Controller::Deployment(pool)), _) => {
                if let Some(Write::Scale { set, replicas, .. }) = after.pending(controller).next()
                    && *replicas < after.sets[set].replicas
                    && let Some(window) = self.pools.get_mut(pool)
                {
                    let now = machines_of(after, pool).filter(|(_, machine)| available(machine)).count();
                    window.fewest = Some(window.fewest.map_or(now, |fewest| fewest.min(now)));
                }
            }
            (Action::Host(host), _) => {
                let machine = consumer(&before.servers[host].object);
                if let Some(released) = machine.and_then(|machine| self.released.get(machine)) {
                    self.quorum_is_kept(&before, after, *released)?;
                }
            }
            (Action::Kubeadm(host), _) => joins_within_skew(&before, after, host)?,
            (Action::Write(Controller::ControlPlane), Some(write)) => {
                self.control_plane(&before, write, after)?
            }
            (Action::Write(Controller::Set(set)), Some(write)) => self.pool(&before, set, write, after)?,
            (_, Some(Write::Deprovision { host, .. })) => not_the_last_host(after, host)?,
            (_, Some(Write::Status { machine, available: false, .. }))
                if before.machines[machine].available =>
            {
                self.lose(after, machine);
            }
            _ => {}
        }
        self.close_windows(after);
        Ok(())
    }

    fn lose(&mut self, world: &World, machine: &str) {
        if let Some(window) =
            pool_of(world, &world.machines[machine]).and_then(|pool| self.pools.get_mut(pool))
        {
            window.lost.insert(machine.into());
        }
    }

    fn close_windows(&mut self, world: &World) {
        let open = self.pools.iter_mut().filter(|(name, it)| **it != Window::open(&world.spec.pools[*name]));
        for (pool, window) in open {
            let sets = world.sets.iter().filter(|(_, set)| set.pool == *pool);
            let sets = sets.map(|(name, _)| Controller::Set(name.clone()));
            let busy = sets.chain([Controller::Deployment(pool.clone())]).any(|controller| {
                [Action::Write, Action::Look]
                    .iter()
                    .any(|action| world.is_enabled(&action(controller.clone())))
            });
            if !busy {
                let limit = self.held_at.remove(pool).max(window.limit());
                let is_held = world.deployment_state(pool).is_some_and(|state| state.hold.is_some());
                self.held_at.extend(limit.filter(|_| is_held).map(|limit| (pool.clone(), limit)));
                *window = Window::open(&world.spec.pools[pool]);
            }
        }
    }

    fn quorum_is_kept(&self, before: &World, after: &World, decided: usize) -> Verdict {
        let failed_since = |host: &String| {
            after.servers[host].failure.is_some() && self.failed.get(host).is_some_and(|at| *at > decided)
        };
        let alive = after.etcd.voters().filter(|it| it.running || it.name.as_ref().is_some_and(failed_since));
        let kept = alive.count() >= quorum(after.etcd.voters().count());
        ensure!(1, kept || !before.etcd.has_quorum(), "etcd lost its quorum: {:?}", after.etcd);
        Ok(())
    }

    fn control_plane(&mut self, before: &World, write: &Write, after: &World) -> Verdict {
        let (looked, seen) = &self.look;
        let spec = &seen.spec.control_plane;
        match write {
            Write::CreateMachine { .. } => {
                let count = after.owned_by(&Owner::ControlPlane).count();
                ensure!(3, count <= spec.replicas + spec.max_surge, "{count} control-plane machines");
            }
            Write::DeleteMachine { machine: name } => {
                let machine = &seen.machines[name];
                let staying = || seen.owned_by(&Owner::ControlPlane).filter(|(_, it)| it.deletion.is_none());
                let wanted = machine.template == spec.template && staying().count() <= spec.replicas;
                ensure!(8, !wanted || machine.condemned, "{name} was deleted for no reason");

                let serves = |name| seen.server_of(name).is_some_and(|(_, server)| seen.serves(server));
                if machine.available && serves(name) {
                    self.taken.retain(|name| after.machines.contains_key(name));
                    ensure!(2, self.taken.is_empty(), "{name} was taken out beside {:?}", self.taken);
                    self.taken.insert(name.clone());
                    // An unhealthy machine waits for no surge, nor for the others that are unhealthy.
                    let counts = |it: &Machine| it.available || (machine.condemned && it.condemned);
                    let left = staying().filter(|(_, other)| counts(other)).count() - 1;
                    let floor = spec.replicas + if machine.condemned { 0 } else { spec.max_surge } - 1;
                    ensure!(3, left >= floor, "{left} control-plane machines are left available");
                }
            }
            Write::RemoveMember { id } => {
                // Only the leader can hand over. One without a Node cannot be asked to, and a host that has been
                // released is not waited for.
                let reachable = |member| {
                    let node = seen.etcd.member(member).and_then(|member| member.name.as_ref());
                    let system = node.and_then(|node| seen.servers[node].system.as_ref());
                    system.is_some_and(|system| system.registered && seen.machines[&system.machine].hooked)
                };
                let peer = seen.etcd.voters().any(|it| it.id != *id && it.running && reachable(it.id));
                let led = seen.etcd.leader() == Some(*id) && reachable(*id);
                ensure!(7, !(led && peer), "member {id} was removed while it led");
                self.quorum_is_kept(before, after, *looked)?;
            }
            Write::Unhook { machine } => drop(self.released.insert(machine.clone(), *looked)),
            _ => {}
        }
        Ok(())
    }

    fn pool(&self, before: &World, set: &str, write: &Write, after: &World) -> Verdict {
        let pool = &after.sets.get(set).ok_or_else(|| format!("{set} wrote after it was deleted"));
        match write {
            Write::CreateMachine { .. } => {
                let pool = &pool.clone()?.pool;
                let (window, count) = (&self.pools[pool], machines_of(after, pool).count());
                let staying = machines_of(after, pool).filter(|(_, it)| it.deletion.is_none()).count();
                let refills = window.specs.iter().any(|it| staying <= it.replicas);
                let limit = self.held_at.get(pool).copied().filter(|_| refills).max(window.limit());
                ensure!(3, Some(count) <= limit, "{pool} has {count} machines");
            }
            Write::DeleteMachine { machine: name } if before.machines[name].deletion.is_none() => {
                let (pool, machine) = (&pool.clone()?.pool, &before.machines[name]);
                let Window { specs, lost, condemned, fewest } = &self.pools[pool];
                if machine.condemned || condemned.contains(name) {
                    return Ok(());
                }
                let standing = |counts: fn(&Machine) -> bool| {
                    let left = machines_of(after, pool).filter(|(_, machine)| counts(machine));
                    left.map(|(name, _)| name).chain(lost).collect::<BTreeSet<_>>().len()
                };
                let staying = standing(|machine| machine.deletion.is_none());
                let unwanted =
                    specs.iter().any(|it| it.template != machine.template || staying >= it.replicas);
                ensure!(8, unwanted, "{name} was deleted for no reason");

                let floors = specs.iter().map(|it| it.replicas.saturating_sub(it.strategy.max_unavailable()));
                let left = standing(available);
                ensure!(
                    3,
                    !available(machine) || Some(left) >= floors.chain(*fewest).min(),
                    "{pool} has {left} available"
                );
            }
            _ => {}
        }
        Ok(())
    }
}

/// For an update in place.
fn may_be_spared(world: &World, name: &str) -> Verdict {
    let (machine, plane) = (&world.machines[name], || world.owned_by(&Owner::ControlPlane));
    let is_out =
        |it: &Machine| it.deletion.is_some() || it.updater.mark.as_ref().is_some_and(|mark| mark.spared);
    ensure!(2, !plane().any(|(_, other)| is_out(other)), "{name} was spared beside another");
    let others = world.etcd.voters().filter(|voter| voter.running && voter.name != machine.node).count();
    let kept = others >= quorum(world.etcd.voters().count());
    ensure!(1, kept || plane().count() < 3, "{name} was spared with {others} other voters running");
    let leader = world.etcd.leader().and_then(|id| world.etcd.member(id)?.name.as_ref());
    ensure!(7, others == 0 || leader != machine.node.as_ref(), "{name} was spared while it led");
    Ok(())
}

fn one_consumer(before: &World, after: &World) -> Verdict {
    let mut holders = BTreeSet::new();
    for (host, server) in &after.servers {
        let (was, is) = (consumer(&before.servers[host].object), consumer(&server.object));
        let running = server.system.as_ref().map(|system| system.machine.as_str());
        ensure!(4, running.is_none() || running == is, "{host} was freed while {running:?} runs on it");
        let Some(is) = is else { continue };
        ensure!(4, was.is_none_or(|was| was == is), "{is} took {host} from {was:?}");
        ensure!(4, holders.insert(is), "{is} holds two hosts");
        let exists = after.machines.get(is).is_some_and(|machine| machine.infrastructure.is_some());
        ensure!(4, exists, "{host} is held by {is}, which is gone");
    }
    Ok(())
}

/// The systems with a Node, on hosts that refit has not let go of.
fn nodes(world: &World) -> impl Iterator<Item = &System> + Clone {
    let systems = world.servers.values().filter_map(|server| server.system.as_ref());
    systems.filter(|it| it.registered && (!it.control_plane || world.machines[&it.machine].hooked))
}

fn not_the_last_host(world: &World, host: &str) -> Verdict {
    ensure!(1, nodes(world).any(|node| node.control_plane), "{host} was the last control-plane host");
    Ok(())
}

fn joins_within_skew(before: &World, after: &World, host: &str) -> Verdict {
    let [Some(was), Some(joiner)] = [before, after].map(|world| world.servers[host].system.as_ref()) else {
        return Ok(());
    };
    if was.registered || !joiner.registered {
        return Ok(());
    }
    let own = joiner.template.version.minor();
    for node in nodes(before) {
        let other = node.template.version.minor();
        let allowed = match (joiner.control_plane, node.control_plane) {
            (true, true) => (other..=other + 1).contains(&own),
            (true, false) => (other..=other + 3).contains(&own),
            (false, true) => (own..=own + 3).contains(&other),
            (false, false) => true,
        };
        ensure!(5, allowed, "{} joined at 1.{own} beside {} at 1.{other}", joiner.machine, node.machine);
    }
    Ok(())
}

/// For a world in which no action is enabled, and which therefore stays as it is.
pub fn reached_its_spec(world: &World) -> Verdict {
    let plane = &world.spec.control_plane;
    let control_plane: Vec<_> = world.owned_by(&Owner::ControlPlane).collect();
    let pools = world.spec.pools.iter();
    let pools = pools.map(|(name, pool)| (machines_of(world, name).collect(), pool.replicas, &pool.template));
    let mut total = 0;
    for (machines, replicas, template) in pools.chain([(control_plane, plane.replicas, &plane.template)]) {
        let good = machines.iter().all(|(_, machine)| available(machine) && machine.template == *template);
        ensure!(9, good && machines.len() == replicas, "not {replicas} of {template:?}: {machines:?}");
        let unpatched =
            machines.iter().find(|(_, it)| it.updater.behind && it.updater.notice.go_ahead.is_some());
        let marked = machines.iter().find(|(_, it)| it.updater.mark.is_some() || it.updater.notice.cordoned);
        ensure!(9, unpatched.or(marked).is_none(), "an update is left undone: {:?}", unpatched.or(marked));
        total += replicas;
    }
    let held = world.servers.values().filter(|server| consumer(&server.object).is_some()).count();
    ensure!(9, held == total && world.machines.len() == total, "{held} hosts are held for {total} machines");
    let (members, wanted) = (world.etcd.members(), if plane.external_etcd { 0 } else { plane.replicas });
    let sound = members.len() == wanted && members.iter().all(|member| member.running && !member.learner);
    ensure!(9, sound, "etcd ends as {members:?}");
    Ok(())
}
