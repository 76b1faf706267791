//! MachineDeployment: observes its sets and their Machines, and carries out the planner's steps.

mod sets;

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use refit_api::bootstrap::{KubeadmConfig, KubeadmConfigTemplate};
use refit_api::cluster::{Cluster, DeploymentPhase, Machine, MachineDeployment, MachineSet};
use refit_api::conditions;
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::keys::{annotation, finalizer, label, label_value};
use refit_api::metal3::Metal3Machine;
use refit_api::unsupported::Unsupported;
use refit_planner::deployment::{Set, State, Step, Strategy, asks, plan};
use refit_planner::machine_set::size;
use refit_planner::policy::{Ask, Asker};
use refit_planner::{Blocker, Replica, revision};
use refit_workload::Change;

use self::sets::Sets;
use super::workers;
use crate::kit::pool::{self, Tally};
use crate::kit::report::{Report, Verdict};
use crate::kit::{Cache, Context, Controller, Kind, Reader, Result, look_again, objects};

pub async fn run(ctx: &Arc<Context>) {
    type Keys = Vec<ObjectRef<MachineDeployment>>;
    fn labelled<K: Kind>(object: &K, own: &Cache<MachineDeployment>) -> Keys {
        let Some((name, cluster)) =
            object.labels().get(label::DEPLOYMENT_NAME).zip(objects::cluster_key(object))
        else {
            return Vec::new();
        };
        own.keys_in(&cluster, |deployment| label_value(objects::name(deployment)) == *name)
    }
    fn of_cluster(own: &Cache<MachineDeployment>, namespace: &str, cluster: &str) -> Keys {
        own.keys(namespace, |deployment| deployment.spec.cluster_name == cluster)
    }
    Controller::<MachineDeployment>::new(ctx)
        .paced()
        .watch(|set: &MachineSet, own| {
            objects::owner_key(set).map_or_else(
                || of_cluster(own, objects::namespace(set), &set.spec.cluster_name),
                |owner| vec![owner],
            )
        })
        .watch(labelled::<Machine>)
        .watch_spec(labelled::<Metal3Machine>)
        .watch_spec(labelled::<KubeadmConfig>)
        .watch_spec(|cluster: &Cluster, own| {
            of_cluster(own, objects::namespace(cluster), objects::name(cluster))
        })
        .watch_host_templates(|own| Some(&own.spec.template.spec.infrastructure_ref))
        .watch_permits()
        .watch_template::<KubeadmConfigTemplate>(|own| own.spec.template.spec.bootstrap.config_ref.as_ref())
        .watch(|control_plane: &KubeadmControlPlane, own| own.keys_beside(control_plane))
        .watch_workloads(|key, change, own| own.keys_in(key, |_| matches!(change, Change::Connection)))
        .run(reconcile)
        .await;
}

async fn reconcile(mut own: Arc<MachineDeployment>, ctx: Arc<Context>) -> Result<Action> {
    let cluster = ctx.cached().get::<Cluster>(objects::namespace(&*own), &own.spec.cluster_name).await?;
    if objects::is_paused(cluster.as_deref(), &*own) {
        return ctx.report_paused(&own).await;
    }
    if let Some(cluster) = &cluster
        && let Some(later) = ctx.reconnecting(cluster).await?
    {
        return Ok(later);
    }
    let now = Timestamp::now();
    let outcome = match cluster.as_deref() {
        Some(cluster) if !objects::is_deleting(&*own) => {
            let mut asks = Vec::new();
            let outcome = advance(&ctx, cluster, &mut own, &mut asks, now).await;
            ctx.ask(cluster, &mut own, asks, outcome).await
        }
        cluster => {
            let home = (own.spec.cluster_name.as_str(), cluster);
            match workers::wind_up::<MachineSet, _>(&ctx, &own, home, finalizer::MACHINE_DEPLOYMENT).await {
                Ok(None) => return Ok(Action::await_change()),
                waiting => waiting,
            }
        }
    };

    let (mut machines, mut tally) = (Vec::new(), Tally::default());
    if let Some(cluster) = &cluster {
        let seen = Seen::read(ctx.cached(), cluster, &own).await?;
        // From the sets, not from the Machines' own conditions, which lag behind an edit.
        let current = |set: &MachineSet| revision::outdated(&own, set, now).is_none();
        let (fresh, stale): (Vec<_>, Vec<_>) = seen.sets.iter().partition(|(set, _)| current(set));
        let count = |sets: &[&(_, Vec<Arc<Machine>>)]| {
            Tally::of(sets.iter().flat_map(|(_, machines)| machines)).replicas
        };
        let (up_to_date, outdated) = (count(&fresh), count(&stale));
        machines = seen.sets.into_iter().flat_map(|(_, machines)| machines).collect();
        tally = Tally { up_to_date, outdated, ..Tally::of(&machines) };
    }
    let warnings = pool::warnings(ctx.cached(), &machines).await?;
    let edit = |own: &mut MachineDeployment, blocker: Option<&Blocker>| {
        report(own, &tally, blocker, now);
        warnings.report(own, now);
    };
    ctx.conclude(&own, outcome, edit).await?;
    Ok(look_again(now, [own.spec.rollout.after.as_ref().map(|time| time.0)]))
}

/// The sets, oldest first, each with its Machines.
struct Seen {
    sets: Vec<(Arc<MachineSet>, Vec<Arc<Machine>>)>,
}

impl Seen {
    async fn read(reader: Reader<'_>, cluster: &Cluster, own: &MachineDeployment) -> Result<Self> {
        // Sets first: a Machine being created then shows as its set's pending name, or in the list.
        let mut sets = reader.of_cluster::<MachineSet>(cluster).await?;
        sets.retain(|set| workers::claims(own, &own.spec.selector, &**set));
        sets.sort_by_key(|set| objects::created(&**set));
        let machines = reader.of_cluster::<Machine>(cluster).await?;
        let of = |set: &MachineSet| {
            machines.iter().filter(|m| objects::is_owned_by(&***m, set)).cloned().collect()
        };
        Ok(Self { sets: sets.into_iter().map(|set| (set.clone(), of(&set))).collect() })
    }

    fn all(&self) -> impl Iterator<Item = &MachineSet> {
        self.sets.iter().map(|(set, _)| &**set)
    }
}

async fn advance(
    ctx: &Context,
    cluster: &Cluster,
    own: &mut Arc<MachineDeployment>,
    asked: &mut Vec<Ask>,
    now: Timestamp,
) -> Result<Option<Blocker>> {
    let strategy = Strategy::of(own)?;
    let seen = Seen::read(ctx.cached(), cluster, own).await?;
    let sets = Sets::new(ctx, own, strategy, seen.all(), now);
    for (set, _) in &seen.sets {
        sets.sync(set, None).await?;
    }
    let revision = sets.current_revision();
    let edit = |own: &mut MachineDeployment| {
        objects::add_finalizer(own, finalizer::MACHINE_DEPLOYMENT);
        objects::add_to_cluster(own, cluster);
        own.labels_mut().insert(label::CLUSTER_NAME.into(), cluster.name_any());
        own.annotations_mut()
            .extend(revision.map(|number| (annotation::REVISION.into(), number.to_string())));
    };
    *own = ctx.update(own, edit).await?;

    let (mut step, mut seen) = decide(ctx, ctx.cached(), cluster, own, asked, now).await?;
    loop {
        if !matches!(step, Step::Wait(_) | Step::Settled) {
            ctx.ensure_current(&**own).await?;
            (step, seen) = decide(ctx, ctx.live(), cluster, own, asked, now).await?;
        }
        let sets = Sets::new(ctx, own, strategy, seen.all(), now);
        let named = |name: &str| seen.all().find(|set| objects::name(*set) == name);
        match &step {
            Step::Wait(blocker) => return Ok(Some(blocker.clone())),
            Step::Settled => return Ok(None),
            Step::CreateSet { replicas } => sets.create(*replicas).await?,
            Step::Scale { set, replicas } => {
                if let Some(set) = named(set) {
                    sets.sync(set, Some(*replicas)).await?;
                }
            }
            Step::Move { machine, set } => {
                let mut machines = seen.sets.iter().flat_map(|(_, machines)| machines);
                if let Some((machine, set)) =
                    machines.find(|it| objects::name(&***it) == machine).zip(named(set))
                {
                    sets.hand_over(machine, set).await?;
                }
            }
            Step::DeleteSet { set } => {
                if let Some(set) = named(set) {
                    ctx.delete(set).await?;
                }
            }
        }
    }
}

async fn decide(
    ctx: &Context,
    reader: Reader<'_>,
    cluster: &Cluster,
    own: &MachineDeployment,
    asked: &mut Vec<Ask>,
    now: Timestamp,
) -> Result<(Step, Seen)> {
    let seen = Seen::read(reader, cluster, own).await?;
    let spec = &own.spec.template.spec;
    let joined =
        seen.sets.iter().flat_map(|(_, machines)| machines).filter(|machine| machine.node_name().is_some());
    let newest = joined.filter_map(|machine| machine.spec.parsed_version()).max();
    let raised = newest.is_some() && spec.parsed_version() > newest;
    let hold = match workers::hold(ctx, reader, (cluster, own), spec, raised).await? {
        // What was last reported of the Nodes is no ground for giving one up.
        None => ctx.workload(cluster).await?.err().filter(|_| newest.is_some()),
        hold => hold,
    };

    let current = revision::current(own, seen.all(), now).map(objects::name);
    // An empty set that is being deleted is as good as gone.
    let sets =
        seen.sets.iter().filter(|(set, machines)| !(objects::is_deleting(&**set) && machines.is_empty()));
    let (mut current, old): (Vec<_>, _) = sets
        .map(|(set, machines)| summary(own, set, machines))
        .partition(|set| Some(set.name.as_str()) == current);
    let state = State {
        object: objects::title(own),
        replicas: size(own.spec.replicas),
        strategy: Strategy::of(own)?,
        paused: own.spec.paused == Some(true),
        current: current.pop(),
        old,
        hold,
        leave: reader.leave(cluster, Asker::of(own)).await?,
    };
    *asked = asks(&state);
    Ok((plan(&state), seen))
}

fn summary(own: &MachineDeployment, set: &MachineSet, machines: &[Arc<Machine>]) -> Set {
    Set {
        name: set.name_any(),
        replicas: size(set.spec.replicas),
        // Every scaling write passes the deployment's order on, so this is the one that the set will use.
        order: own.spec.deletion.order.unwrap_or_default(),
        machines: machines.iter().map(|machine| Replica::of(machine)).collect(),
        creating: pool::pending(set)
            .is_some_and(|name| machines.iter().all(|machine| machine.name_any() != name)),
        behind: set.status.as_ref().and_then(|status| status.observed_generation) < set.metadata.generation
            && !objects::is_paused(None, set),
        blocker: Blocker::of(set),
    }
}

fn report(own: &mut MachineDeployment, tally: &Tally, blocker: Option<&Blocker>, now: Timestamp) {
    let desired = own.spec.replicas.unwrap_or(1);
    let tolerated =
        Strategy::of(own).map_or(0, |strategy| i32::try_from(strategy.max_unavailable()).unwrap_or(desired));
    let deleting = objects::is_deleting(own);
    let status = own.status.get_or_insert_default();
    status.selector = workers::selector_text(&own.spec.selector);
    // What upstream left here would go stale.
    status.deprecated = Default::default();
    status.observed_generation = own.metadata.generation;
    status.phase = Some(match tally.replicas.cmp(&if deleting { 0 } else { desired }) {
        std::cmp::Ordering::Less => DeploymentPhase::ScalingUp,
        std::cmp::Ordering::Equal => DeploymentPhase::Running,
        std::cmp::Ordering::Greater => DeploymentPhase::ScalingDown,
    });
    pool::copy_counts!(tally => status);
    tally.report(own, desired, now);
    own.set(
        conditions::AVAILABLE,
        Verdict::is("Available", !deleting && tally.available >= desired - tolerated),
        now,
    );
    own.set(conditions::ROLLING_OUT, Verdict::is("RollingOut", tally.outdated > 0), now);
    own.set_waiting(blocker, now);
    own.set_unsupported(&own.unsupported_fields(), now);
}
