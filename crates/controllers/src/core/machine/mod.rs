//! Machine: follows its config, its infrastructure and its Node, and takes them down in order.

mod deletion;
mod node;
mod status;

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use refit_api::bootstrap::KubeadmConfig;
use refit_api::cluster::{Cluster, Machine, MachineDeployment, MachineHealthCheck, MachineSet};
use refit_api::common::Reference;
use refit_api::conditions::{self, Conditions};
use refit_api::keys::{finalizer, label};
use refit_api::metal3::Metal3Machine;
use refit_planner::node::provider_id;
use refit_planner::{Blocker, revision};
use refit_workload::{Change, Session};

use crate::kit::pool::{self, Parts};
use crate::kit::{Cache, Context, Controller, Kind, Result, Tag, in_seconds, look_again, objects};

const UNREACHABLE_RECHECK_SECONDS: i32 = 5;

pub async fn run(ctx: &Arc<Context>) {
    fn referring<K: Kind>(part: &K, machines: &Cache<Machine>) -> Vec<ObjectRef<Machine>> {
        if let Some(owner) = objects::owner_key(part) {
            return vec![owner];
        }
        let reference = Reference::to::<K>(objects::name(part));
        machines.keys(objects::namespace(part), |Machine { spec, .. }| {
            spec.infrastructure_ref == reference || spec.bootstrap.config_ref.as_ref() == Some(&reference)
        })
    }
    Controller::<Machine>::new(ctx)
        .watch(referring::<Metal3Machine>)
        .watch(referring::<KubeadmConfig>)
        .watch_spec(|cluster: &Cluster, own| {
            own.keys(objects::namespace(cluster), |m| m.spec.cluster_name == objects::name(cluster))
        })
        .watch_spec(|deployment: &MachineDeployment, own| own.keys_beside(deployment))
        .watch_spec(|check: &MachineHealthCheck, own| own.keys_beside(check))
        .watch(
            |check: &MachineHealthCheck, own| {
                if objects::is_paused(None, check) { own.keys_beside(check) } else { Vec::new() }
            },
        )
        // A new set outdates the others' Machines, and nothing else about a set concerns them.
        .watch_spec(
            |set: &MachineSet, own| {
                if set.metadata.generation == Some(1) { own.keys_beside(set) } else { Vec::new() }
            },
        )
        .watch_workloads(|cluster, change, own| match change {
            Change::Connection => own.keys_in(cluster, |_| true),
            Change::Node(node) => {
                provider_id(node).map(|id| own.keys_in_by(cluster, Tag::ProviderId(id))).unwrap_or_default()
            }
            Change::Drain(node) => own.keys_in_by(cluster, Tag::Node(node)),
            Change::StaticPod | Change::Policy => Vec::new(),
        })
        .run(reconcile)
        .await;
}

/// What is known of a Machine's Node.
enum Link {
    /// No Node has had its provider ID yet.
    Pending,
    Unknown(Blocker),
    Gone(Arc<Session>),
    Found(Arc<Session>, Arc<Node>),
}

impl Link {
    fn unreachable(&self) -> Option<Blocker> {
        if let Self::Unknown(blocker) = self { Some(blocker.clone()) } else { None }
    }
}

struct Seen {
    cluster: Option<Arc<Cluster>>,
    parts: Parts,
    /// Why the Cluster or a part cannot be found.
    missing: Option<Blocker>,
    link: Link,
    /// For a MachineDeployment's Machine: why it must be replaced, if it must.
    revision: Option<Option<String>>,
    /// Its replacement is under way or to come.
    superseded: bool,
    now: Timestamp,
}

async fn reconcile(machine: Arc<Machine>, ctx: Arc<Context>) -> Result<Action> {
    let cluster =
        ctx.cached().get::<Cluster>(objects::namespace(&*machine), &machine.spec.cluster_name).await?;
    if objects::is_paused(cluster.as_deref(), &*machine) {
        return ctx.report_paused(&machine).await;
    }
    let machine = super::health::lift_if_unchecked(&ctx, machine).await?;
    let seen = observe(&ctx, machine, cluster).await?;
    let (machine, now) = (&seen.parts.machine, seen.now);
    if objects::is_deleting(&**machine) {
        return deletion::advance(&ctx, &seen).await;
    }

    if let Some(later) = super::settling_in(&**machine).filter(|_| seen.missing.is_some()) {
        return Ok(later);
    }
    if seen.link.unreachable().is_some() && seen.cluster.as_ref().is_some_and(|c| ctx.briefly_unreachable(c))
    {
        return Ok(look_again(now, [in_seconds(now, UNREACHABLE_RECHECK_SECONDS)]));
    }
    let synced = match &seen.link {
        Link::Found(session, found) => {
            session.update_node(found, |node| node::sync(node, machine, seen.superseded)).await
        }
        Link::Pending | Link::Unknown(_) | Link::Gone(_) => Ok(()),
    };
    // A new Node takes no pods until it is synced, so it is not reported ready before.
    let unsynced = synced.as_ref().err().filter(|_| machine.node_name().is_none());
    let machine = match unsynced {
        None => ctx.report(machine, |machine| seen.report(machine, None)).await?,
        Some(_) => machine.clone(),
    };
    synced?;
    Ok(look_again(now, [status::available_at(&machine)]))
}

async fn observe(ctx: &Context, machine: Arc<Machine>, cluster: Option<Arc<Cluster>>) -> Result<Seen> {
    let now = Timestamp::now();
    let mut missing = cluster.is_none().then(|| super::no_cluster(&*machine, &machine.spec.cluster_name));
    let infrastructure =
        part::<Metal3Machine>(ctx, &machine, Some(&machine.spec.infrastructure_ref), &mut missing).await?;
    let config =
        part::<KubeadmConfig>(ctx, &machine, machine.spec.bootstrap.config_ref.as_ref(), &mut missing)
            .await?;

    let edit = |machine: &mut Machine| {
        objects::add_finalizer(machine, finalizer::MACHINE);
        let name = machine.spec.cluster_name.clone();
        machine.labels_mut().insert(label::CLUSTER_NAME.into(), name);
        if let Some(cluster) = cluster.as_deref().filter(|_| objects::controller_of(machine).is_none()) {
            objects::add_to_cluster(machine, cluster);
        }
        let spec = &mut machine.spec;
        let secret = config.as_ref().and_then(|config| config.status.as_ref()?.data_secret_name.clone());
        spec.bootstrap.data_secret_name = spec.bootstrap.data_secret_name.take().or(secret);
        spec.provider_id =
            spec.provider_id.take().or_else(|| infrastructure.as_ref()?.spec.provider_id.clone());
    };
    let machine = ctx.update(&machine, edit).await?;

    let link = match (&cluster, &machine.spec.provider_id) {
        (Some(cluster), Some(id)) => match ctx.workload(cluster).await? {
            Ok(session) => {
                session.node_of(id).map_or(Link::Gone(session.clone()), |node| Link::Found(session, node))
            }
            Err(unreachable) => Link::Unknown(unreachable),
        },
        _ => Link::Pending,
    };
    let (revision, superseded) = match (&cluster, owners(ctx, &machine).await?) {
        (Some(cluster), Some((set, deployment))) => {
            let outdated = revision::outdated(&deployment, &set, now);
            // An edit that preflight holds back has no set yet, and touches no Node.
            let sets = ctx.cached().owned::<MachineSet>(cluster, &*deployment).await?;
            let superseded = outdated.is_some()
                && revision::current(&deployment, sets.iter().map(|set| &**set), now).is_some();
            (Some(outdated), superseded)
        }
        _ => (None, machine.is_false(conditions::UP_TO_DATE)),
    };
    Ok(Seen {
        cluster,
        parts: Parts { machine, infrastructure, config },
        missing,
        link,
        revision,
        superseded,
        now,
    })
}

async fn owners(
    ctx: &Context,
    machine: &Machine,
) -> Result<Option<(Arc<MachineSet>, Arc<MachineDeployment>)>> {
    let Some(set) = ctx.cached().owner::<MachineSet>(machine).await? else { return Ok(None) };
    Ok(ctx.cached().owner(&*set).await?.map(|deployment| (set, deployment)))
}

/// Reads a part, and makes it the Machine's own if an operator created it by hand.
async fn part<K: Kind>(
    ctx: &Context,
    machine: &Machine,
    reference: Option<&Reference>,
    missing: &mut Option<Blocker>,
) -> Result<Option<Arc<K>>> {
    let Some(reference) = reference else { return Ok(None) };
    let mut found = ctx.cached().follow::<K>(machine, reference).await?;
    if found.is_err() && objects::is_deleting(machine) {
        // A deletion takes a missing part for one that is gone, which the cache cannot vouch for.
        found = ctx.live().follow(machine, reference).await?;
    }
    let adopt = |part: &mut K| {
        // Upstream's MachineSets and control planes are the controller until the Machine exists.
        part.owner_references_mut().retain(|owner| owner.controller != Some(true) || owner.kind == "Machine");
        objects::add_owner(part, machine, true);
        part.labels_mut().extend(pool::inherited_labels(&machine.spec.cluster_name, machine));
    };
    match found.and_then(|part| objects::unless_taken(part, machine)) {
        Ok(part) => ctx.update(&part, adopt).await.map(Some),
        Err(blocker) => {
            missing.get_or_insert(blocker);
            Ok(None)
        }
    }
}
