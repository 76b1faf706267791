//! The issuer of permits, for each Cluster that an UpgradePolicy selects.

mod snapshots;
mod status;
mod triggers;
mod updates;
mod view;
mod volumes;

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use refit_api::cluster::Cluster;
use refit_api::keys::annotation;
use refit_planner::policy::{Deployment, Ledger, Phase, Step};
use refit_planner::{Blocker, Code};
use serde::Serialize;

use self::snapshots::Snapshots;
use self::updates::{DAEMON_SET_SECONDS, Deployed};
use self::view::View;
use self::volumes::Volumes;
use crate::kit::{Context, Error, Kind, Result, in_seconds, look_again, objects};

/// For what is not watched: volumes, and the machines of other clusters.
const UNWATCHED_SECONDS: i32 = 10;

/// What is kept between two looks. Losing it costs a list or a snapshot, and changes no decision.
struct Memory {
    snapshots: Snapshots,
    volumes: Volumes,
    deployed: Deployed,
}

pub(super) async fn run(ctx: Arc<Context>) {
    let (snapshots, finished) = Snapshots::new();
    let memory = Arc::new(Memory { snapshots, volumes: Volumes::default(), deployed: Deployed::default() });
    let issuer = triggers::controller(&ctx).wake_on(finished);
    tokio::join!(issuer.run(|cluster, ctx| reconcile(cluster, ctx, memory.clone())), status::run(ctx));
}

async fn reconcile(cluster: Arc<Cluster>, ctx: Arc<Context>, memory: Arc<Memory>) -> Result<Action> {
    let governing = ctx.cached().governing(&cluster).await?;
    // The end of a restore is a write to the control plane, which is watched.
    let restoring = ctx.cached().restoring(&cluster).await?.is_some();
    let idle = restoring || objects::is_paused(Some(&cluster), &*cluster) || objects::is_deleting(&*cluster);
    if idle || matches!(governing, Ok(None)) {
        let key = ObjectRef::from_obj(&*cluster);
        memory.snapshots.forget(&key);
        memory.volumes.forget(&key);
        memory.deployed.forget(&key);
    }
    // Where it is in doubt which policy applies, owners stop by themselves.
    if idle || !(matches!(governing, Ok(Some(_))) || has_ledger(&cluster)) {
        return Ok(Action::await_change());
    }
    if let Some(action) = ctx.reconnecting(&cluster).await? {
        return Ok(action);
    }

    if let Some(mut view) = View::cached(&ctx, &memory, &cluster).await? {
        let step = view.plan_and_drain(&ctx).await?;
        if !view.is_decided_by(&step) {
            return act(&ctx, &memory, view, step).await;
        }
    }
    let Some(mut view) = View::live(&ctx, &memory, &cluster).await? else {
        return let_go(&ctx, &cluster).await;
    };
    let mut step = view.plan_and_drain(&ctx).await?;
    if view.passes_waves(&step) {
        view.look_at_earlier_waves(&ctx).await?;
        step = view.plan();
    }
    act(&ctx, &memory, view, step).await
}

fn has_ledger(cluster: &Cluster) -> bool {
    objects::is_annotated(cluster, annotation::LEDGER)
}

async fn act(ctx: &Context, memory: &Memory, view: View, step: Step) -> Result<Action> {
    let cluster = &view.inventory.cluster;
    let is_spent = |title: String| step.spent.contains(&title);
    for own in view.inventory.control_plane.iter().filter(|own| is_spent(objects::title(&***own))) {
        ctx.update(own, remove_approval).await?;
    }
    for own in view.inventory.deployments.values().filter(|own| is_spent(objects::title(&***own))) {
        ctx.update(own, remove_approval).await?;
    }
    if let (Some(Deployment::Remove), Some(session)) = (&step.updater, &view.session) {
        memory.deployed.forget(&ObjectRef::from_obj(&**cluster));
        session.remove_updater().await?;
    }
    if step.turns != view.turns {
        store(ctx, &view.policy, annotation::TURNS, &step.turns).await?;
    }
    if step.ledger != view.ledger {
        store(ctx, cluster, annotation::LEDGER, &step.ledger).await?;
    }
    for note in &step.notes {
        ctx.announce(&**cluster, &note.reason.to_string(), note.text.clone());
    }
    if let Some(halt) = step.ledger.halt.as_ref().filter(|_| step.ledger.halt != view.ledger.halt) {
        ctx.warn(&**cluster, halt);
    }
    // Nothing else would tell why an update stands still.
    let tell = |error: &Error| {
        error.blocker(&objects::title(&**cluster)).iter().for_each(|it| ctx.warn(&**cluster, it))
    };
    view.post(ctx, &step).await.inspect_err(tell)?;
    let again = memory.snapshots.pursue(ctx, cluster, step.snapshot.zip(view.policy.spec.snapshots.clone()));
    if let Some(session) = &view.session {
        session.do_chores(&step.chores).await?;
        if let Some(Deployment::Keep(wanted)) = &step.updater {
            memory.deployed.keep(&view, session, wanted).await.inspect_err(tell)?;
        }
    }
    let now = Timestamp::now();
    let is_unwatched = |it: &Blocker| match it.code {
        Code::LocalData => true,
        Code::WorkloadUnreachable => view.session.is_some(),
        Code::FleetTurn => view.knows_more_of_peers,
        _ => false,
    };
    let unwatched =
        step.ledger.waiting.values().any(is_unwatched).then(|| in_seconds(now, UNWATCHED_SECONDS));
    // A time that has come since the look is not slept through.
    let times = [step.wake, again]
        .map(|time| time.and_then(|time| Some(time).max(in_seconds(now, 1).filter(|_| time <= now))));
    let updater = step.ledger.updater.then(|| in_seconds(now, DAEMON_SET_SECONDS));
    Ok(look_again(now, times.into_iter().chain(unwatched).chain(updater)))
}

fn remove_approval(owner: &mut impl ResourceExt) {
    owner.annotations_mut().retain(|key, _| key != annotation::APPROVED && key != annotation::APPROVED_BY);
}

/// Fails with a conflict unless the object is as it was read.
async fn store<K: Kind>(ctx: &Context, object: &Arc<K>, key: &str, value: &impl Serialize) -> Result<()> {
    let text = serde_json::to_string(value)?;
    ctx.update(object, |object| drop(object.annotations_mut().insert(key.into(), text))).await.map(drop)
}

/// No policy selects the cluster any more, so its owners go on unasked.
async fn let_go(ctx: &Context, cluster: &Arc<Cluster>) -> Result<Action> {
    ctx.update(cluster, |cluster| drop(cluster.annotations_mut().remove(annotation::LEDGER))).await?;
    if let Ok(session) = ctx.workload(cluster).await? {
        session.end_policy_watch();
    }
    if let Ok(Ledger { policy, run: Some(run), .. }) = Ledger::of(cluster)
        && run.phase != Phase::Waiting
    {
        let warning = Blocker::new(
            Code::PolicyNotEnforced,
            objects::title(&**cluster),
            format!(
                "it has left UpgradePolicy/{policy} in mid-rollout, so no further hook runs, not even to clean up"
            ),
            "undo by hand what its hooks have done",
        );
        ctx.warn(&**cluster, &warning);
    }
    Ok(Action::await_change())
}
