//! What `kubectl get clusterupgrades` shows. Nothing is ever decided from it.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::controller::Action;
use refit_api::upgrade::{ClusterUpgrade, Phase};
use refit_planner::Blocker;
use refit_planner::forecast::{self, Holders};
use refit_planner::inventory::Inventory;
use refit_planner::upgrade::{Progress, Rules, State, progress, remaining};

use crate::kit::report::Report;
use crate::kit::{Context, Result, in_seconds};

/// Says what keeps an upgrade from being worked on, unless it has ended, and leaves the rest as it is.
pub(super) async fn stand_still(ctx: &Context, own: &Arc<ClusterUpgrade>, cause: Blocker) -> Result<Action> {
    if !own.status.as_ref().and_then(|status| status.phase).is_some_and(Phase::is_final) {
        ctx.report(own, |own| own.set_waiting(Some(&cause), Timestamp::now())).await?;
    }
    Ok(Action::await_change())
}

pub(super) async fn report(
    ctx: &Context,
    own: &Arc<ClusterUpgrade>,
    seen: Inventory,
    outcome: Result<Option<Blocker>>,
) -> Result<()> {
    let now = Timestamp::now();
    let progress = progress(&State { inventory: &seen, upgrade: own, now });
    let outcome = outcome.map(|blocker| blocker.or_else(|| progress.cause.clone()));

    // A forecast takes time, and would cause a write at every look. So it is made only when there is news.
    let mut draft = ClusterUpgrade::clone(own);
    fill(&mut draft, &progress, outcome.as_ref().ok().and_then(Option::as_ref), now);
    let moving = progress.started.is_some()
        && matches!(progress.phase, Phase::Pending | Phase::Running | Phase::RollingBack);
    let moving = moving && !Rules::of(&seen).is_some_and(|rules| rules.is_open_ended(&remaining(&seen, own)));
    let left = match draft.status != own.status && outcome.is_ok() {
        true if moving => Some(seconds_left(seen, own.clone()).await),
        true => Some(None),
        false => None,
    };
    let edit = |own: &mut ClusterUpgrade, blocker: Option<&Blocker>| {
        fill(own, &progress, blocker, now);
        if let Some(left) = left {
            let status = own.status.get_or_insert_default();
            status.estimated_end_time = left.and_then(|seconds| in_seconds(now, seconds)).map(Time);
            status.summary.time_left = left.map(in_words);
        }
    };
    ctx.conclude(own, outcome, edit).await?;
    if progress.phase.is_final()
        && own.status.as_ref().and_then(|status| status.phase) != Some(progress.phase)
    {
        ctx.announce(&**own, &format!("{:?}", progress.phase), "it has ended".into());
    }
    Ok(())
}

fn fill(own: &mut ClusterUpgrade, progress: &Progress, blocker: Option<&Blocker>, now: Timestamp) {
    let count = |number: usize| u32::try_from(number).ok();
    // The API server keeps whole seconds.
    let stored = |time: Timestamp| Timestamp::from_second(time.as_second()).ok().map(Time);
    own.set_waiting(blocker, now);
    let status = own.status.get_or_insert_default();
    status.observed_generation = own.metadata.generation;
    // Its figures stay as they were at the end, whatever becomes of the cluster.
    if progress.phase.is_final()
        && status.phase == Some(progress.phase)
        && status.end_time == progress.ended.and_then(stored)
    {
        return;
    }
    let stages = own.spec.stages.len();
    status.phase = Some(progress.phase);
    status.stage = progress.stage.and_then(count);
    (status.replaced, status.reimages) = (count(progress.replaced), count(progress.reimages));
    (status.start_time, status.end_time) =
        (progress.started.and_then(stored), progress.ended.and_then(stored));
    status.summary.stage = (stages > 0).then(|| format!("{}/{stages}", progress.stage.unwrap_or(0)));
    status.summary.replaced = (stages > 0).then(|| format!("{}/{}", progress.replaced, progress.reimages));
}

/// `None` if the forecast does not reach the end.
async fn seconds_left(seen: Inventory, own: Arc<ClusterUpgrade>) -> Option<u32> {
    let forecast = tokio::task::spawn_blocking(move || {
        forecast::run(&seen, &remaining(&seen, &own), &Holders::default(), own.spec.canary != Some(false))
    });
    forecast.await.ok().filter(|forecast| forecast.findings.blockers.is_empty())?.seconds.try_into().ok()
}

fn in_words(seconds: u32) -> String {
    match seconds.div_ceil(60).max(1) {
        minutes @ ..60 => format!("{minutes}m"),
        minutes => format!("{}h{:02}m", minutes / 60, minutes % 60),
    }
}
