//! What `kubectl get upgradepolicies` shows. Nothing is ever decided from it.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use refit_api::cluster::Cluster;
use refit_api::conditions;
use refit_api::policy::{ClusterStanding, Standing, UpgradePolicy};
use refit_planner::policy::{Ledger, Turns, override_of, validate};
use refit_planner::{Blocker, Code};

use super::view::selected;
use crate::kit::report::{Report, Verdict};
use crate::kit::{Context, Controller, Result, look_again, objects};

pub(super) async fn run(ctx: Arc<Context>) {
    Controller::<UpgradePolicy>::new(&ctx)
        .watch_policies()
        .watch(|cluster: &Cluster, own| own.keys(objects::namespace(cluster), |_| true))
        .run(reconcile)
        .await;
}

async fn reconcile(policy: Arc<UpgradePolicy>, ctx: Arc<Context>) -> Result<Action> {
    let (now, clusters) = (Timestamp::now(), selected(ctx.cached(), &policy).await?);
    let turns =
        Turns::of(&policy).map(|it| it.among(|name| clusters.iter().any(|it| objects::name(&**it) == name)));
    let mut faults: Vec<_> = validate(&policy).into_iter().chain(turns.clone().err()).collect();
    let (turns, mut standings, mut waits) = (turns.unwrap_or_default(), Vec::new(), Vec::new());
    for cluster in &clusters {
        let ledger = ctx.cached().governing(cluster).await?.and_then(|_| Ledger::of(cluster));
        let ledger = ledger.map_err(|fault| faults.push(fault)).unwrap_or_default();
        faults.extend(ledger.waiting.values().find(|it| it.code == Code::PolicyNotEnforced).cloned());
        if let Some((standing, wait)) = standing(cluster, &ledger, &turns, now) {
            waits.extend(wait.map(|wait| (standing.state, wait)));
            standings.push(standing);
        }
    }
    // A failure matters more than the waiting that it causes, and a cluster that rolls more than the queue.
    waits.sort_by_key(|(state, wait)| {
        (*state != Standing::Halted, wait.code.is_routine(), *state != Standing::Rolling)
    });
    let ends: Vec<_> = standings.iter().map(|it| it.override_.as_ref().map(|lift| lift.until.0)).collect();
    let edit = |own: &mut UpgradePolicy| {
        own.set(conditions::READY, Verdict::unless("Ready", faults.first()), now);
        own.set_waiting(waits.first().map(|(_, wait)| wait), now);
        let status = own.status.get_or_insert_default();
        status.selected = clusters.len().try_into().ok();
        status.rolling = turns.rolling.len().try_into().ok();
        status.clusters = standings;
        status.observed_generation = own.metadata.generation;
    };
    ctx.report(&policy, edit).await?;
    Ok(look_again(now, ends))
}

/// `None` for a cluster with nothing to tell.
fn standing(
    cluster: &Cluster,
    ledger: &Ledger,
    turns: &Turns,
    now: Timestamp,
) -> Option<(ClusterStanding, Option<Blocker>)> {
    let name = cluster.name_any();
    // That one is the Ready condition's.
    let waits = ledger.waiting.values().filter(|it| it.code != Code::PolicyNotEnforced);
    // The pool at the front says more than those behind it.
    let (behind, own): (Vec<_>, Vec<_>) = waits.cloned().partition(|it| it.code == Code::PoolOrder);
    let behind = behind.into_iter().filter(|_| ledger.permits.is_empty());
    let wait = ledger.halt.clone().or_else(|| Blocker::foremost(own.into_iter().chain(behind)));
    let state = match (&ledger.halt, turns.rolling.contains(&name)) {
        (Some(_), _) => Standing::Halted,
        (None, true) => Standing::Rolling,
        (None, false) => Standing::Waiting,
    };
    let override_ = override_of(cluster, now).ok().flatten();
    (wait.is_some() || ledger.run.is_some() || override_.is_some()).then(|| {
        let (waiting, message) = wait.as_ref().map(|it| (it.code.to_string(), it.to_string())).unzip();
        (ClusterStanding { name, state, waiting, message, override_ }, wait)
    })
}
