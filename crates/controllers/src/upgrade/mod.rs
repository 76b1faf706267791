//! The `upgrade` role, which carries out ClusterUpgrades, and issues the permits of UpgradePolicies.
//!
//! It creates templates and edits the specs of owners, as an operator would, and reads only what
//! upstream's controllers report too. So it also runs beside those.

mod act;
mod observe;
mod policy;
mod status;

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use refit_api::cluster::{Cluster, Machine, MachineDeployment, MachineSet};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::host::BareMetalHost;
use refit_api::keys::{finalizer, label};
use refit_api::upgrade::{ClusterUpgrade, OwnerKind};
use refit_planner::inventory::Inventory;
use refit_planner::upgrade::{Purpose, Record, State, Step, lost, plan};
use refit_planner::{Blocker, Code};

use crate::kit::{Cache, Context, Controller, Kind, Result, after_restore, in_seconds, look_again, objects};

/// For what is not watched: image servers, workload clusters and templates.
const UNWATCHED_SECONDS: i32 = 30;

type Keys = Vec<ObjectRef<ClusterUpgrade>>;

pub async fn run(ctx: Arc<Context>) {
    tokio::join!(upgrades(ctx.clone()), policy::run(ctx));
}

async fn upgrades(ctx: Arc<Context>) {
    fn is_under_way(own: &ClusterUpgrade) -> bool {
        Record::of(own).is_some_and(|record| record.end.is_none())
    }
    fn under_way<K: Kind>(member: &K, own: &Cache<ClusterUpgrade>) -> Keys {
        let of_cluster = |upgrade: &ClusterUpgrade| {
            objects::cluster_name(member).is_none_or(|name| name == upgrade.spec.cluster_name)
        };
        own.keys(objects::namespace(member), |upgrade| of_cluster(upgrade) && is_under_way(upgrade))
    }
    Controller::<ClusterUpgrade>::new(&ctx)
        .watch(|other: &ClusterUpgrade, own| {
            let queues = |upgrade: &ClusterUpgrade| upgrade.spec.cluster_name == other.spec.cluster_name;
            own.keys(objects::namespace(other), |upgrade| queues(upgrade) && !is_under_way(other))
        })
        .watch_spec(|cluster: &Cluster, own| {
            own.keys(objects::namespace(cluster), |upgrade| {
                upgrade.spec.cluster_name == objects::name(cluster)
            })
        })
        // For its ledger, and for a retry.
        .watch(|cluster: &Cluster, own| {
            own.keys(objects::namespace(cluster), |upgrade| {
                upgrade.spec.cluster_name == objects::name(cluster) && is_under_way(upgrade)
            })
        })
        .watch_policies()
        .watch(under_way::<KubeadmControlPlane>)
        .watch(under_way::<MachineDeployment>)
        .watch(under_way::<MachineSet>)
        .watch(under_way::<Machine>)
        .watch(under_way::<BareMetalHost>)
        .run(reconcile)
        .await;
}

async fn reconcile(mut own: Arc<ClusterUpgrade>, ctx: Arc<Context>) -> Result<Action> {
    let cluster = ctx.cached().get::<Cluster>(objects::namespace(&*own), &own.spec.cluster_name).await?;
    let ended = Record::of(&own).is_some_and(|record| record.end.is_some());
    if objects::is_paused(cluster.as_deref(), &*own) {
        let remedy = "unset the Cluster's spec.paused, or remove the annotation cluster.x-k8s.io/paused";
        let paused = Blocker::new(Code::Paused, objects::title(&*own), "it or its Cluster is paused", remedy);
        return status::stand_still(&ctx, &own, paused).await;
    }
    if let Some(lost) = lost(&own).filter(|_| !objects::is_deleting(&*own) && own.spec.stop.is_none()) {
        return status::stand_still(&ctx, &own, lost).await;
    }
    let Some(cluster) = cluster else {
        own = let_go(&ctx, &own).await?;
        if !ended && !objects::is_deleting(&*own) {
            let (object, remedy) = (format!("Cluster/{}", own.spec.cluster_name), "check spec.clusterName");
            let missing = Blocker::new(Code::ReferenceMissing, object, "it does not exist", remedy);
            status::report(&ctx, &own, Inventory::default(), Ok(Some(missing))).await?;
        }
        return Ok(Action::await_change());
    };

    let would_act = !ended && !objects::is_deleting(&*own) && own.spec.stop.is_none();
    if would_act && let Some(restoring) = ctx.cached().restoring(&cluster).await? {
        return status::stand_still(&ctx, &own, restoring).await.map(|_| after_restore());
    }

    // As the Cluster's, it moves and goes with that.
    let adopt = |own: &mut ClusterUpgrade| {
        objects::add_to_cluster(own, &cluster);
        own.labels_mut().insert(label::CLUSTER_NAME.into(), cluster.name_any());
    };
    own = ctx.update(&own, adopt).await?;
    let mut seen = observe::inventory(ctx.cached(), &cluster).await?;
    let outcome = advance(&ctx, &cluster, &mut own, &mut seen).await;
    if objects::is_deleting(&*own) && matches!(outcome, Ok(None)) {
        return let_go(&ctx, &own).await.map(|_| Action::await_change());
    }
    let wake = outcome.as_ref().ok().and_then(Option::as_ref).map(|(_, deadline)| *deadline);
    status::report(&ctx, &own, seen, outcome.map(|wait| wait.map(|(blocker, _)| blocker))).await?;
    let now = Timestamp::now();
    // A deadline that has passed since the look is not slept through.
    let times = wake
        .map(|deadline| [deadline.and(deadline.max(in_seconds(now, 1))), in_seconds(now, UNWATCHED_SECONDS)]);
    Ok(look_again(now, times.unwrap_or_default()))
}

async fn let_go(ctx: &Context, own: &Arc<ClusterUpgrade>) -> Result<Arc<ClusterUpgrade>> {
    let done = |own: &mut ClusterUpgrade| {
        if objects::is_deleting(own) {
            objects::remove_finalizer(own, finalizer::CLUSTER_UPGRADE);
        }
    };
    ctx.update(own, done).await
}

/// Makes every write that is due. Returns what is then waited for, and until when at most.
async fn advance(
    ctx: &Context,
    cluster: &Cluster,
    own: &mut Arc<ClusterUpgrade>,
    seen: &mut Inventory,
) -> Result<Option<(Blocker, Option<Timestamp>)>> {
    let decide = |own: &Arc<ClusterUpgrade>, inventory: &mut Inventory| {
        inventory.upgrades.insert(own.name_any(), own.clone());
        plan(&State { inventory, upgrade: own, now: Timestamp::now() })
    };
    loop {
        let mut step = decide(own, seen);
        // A pool's hold harms nothing, and must be in time. Anything else is decided again from live reads.
        if !matches!(
            step,
            Step::Wait(..)
                | Step::Done
                | Step::Edit { why: Purpose::Held, kind: OwnerKind::MachineDeployment, .. }
        ) {
            *seen = observe::inventory(ctx.live(), cluster).await?;
            ctx.ensure_current(&**own).await?;
            step = decide(own, seen);
        }
        match step {
            Step::Wait(blocker, until) => return Ok(Some((blocker, until))),
            Step::Done => return Ok(None),
            Step::Prepare => match act::prepare(ctx, own).await? {
                Ok(prepared) => *own = prepared,
                Err(blocker) => return Ok(Some((blocker, None))),
            },
            Step::Record(record) => *own = act::record(ctx, own, &record, None).await?,
            Step::Create { template } => seen.put(&act::create(ctx, cluster, own, template).await?)?,
            Step::Edit { kind, name, patch, why } => {
                let written = act::edit(ctx, own, seen, (kind, &name), patch, why).await?;
                seen.put(&written)?;
            }
        }
    }
}
