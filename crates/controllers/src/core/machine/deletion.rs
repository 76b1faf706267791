//! Carries out the deletion planner's steps.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use refit_api::cluster::{DeletionStatus, Machine};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::keys::finalizer;
use refit_planner::deletion::{Part, Stage, State, Step, plan};
use refit_planner::{Blocker, Code};

use super::{Link, Seen};
use crate::kit::drain::{Drain, waits_if_failed};
use crate::kit::{Context, Kind, Result, in_seconds, look_again, objects};

/// A drain is woken by watches. This is for what they miss, such as a webhook that stops refusing.
const DRAIN_RETRY_SECONDS: i32 = 5;

/// Where a pass through the deletion stopped.
struct Halt {
    stage: Stage,
    blocker: Blocker,
    wake: [Option<Timestamp>; 2],
}

pub(super) async fn advance(ctx: &Context, seen: &Seen) -> Result<Action> {
    let (machine, now) = (&seen.parts.machine, seen.now);
    let Some(halt) = run(ctx, seen).await? else {
        ctx.update(machine, |machine| objects::remove_finalizer(machine, finalizer::MACHINE)).await?;
        return Ok(Action::await_change());
    };
    let edit = |machine: &mut Machine| {
        if let Some(start) = start_time(&mut machine.status.get_or_insert_default().deletion, halt.stage) {
            start.get_or_insert(Time(now));
        }
        seen.report(machine, Some((halt.stage, &halt.blocker)));
    };
    ctx.report(machine, edit).await?;
    Ok(look_again(now, halt.wake))
}

async fn run(ctx: &Context, seen: &Seen) -> Result<Option<Halt>> {
    let (machine, now) = (&*seen.parts.machine, seen.now);
    let mut state = State {
        machine,
        has_node: matches!(seen.link, Link::Found(..) | Link::Unknown(_))
            && cluster_lives_on(ctx, seen).await?,
        restoring: match &seen.cluster {
            Some(cluster) => ctx.cached().restore_awaits_answer(cluster).await?,
            None => false,
        },
        drained: false,
        volumes_detached: false,
        infrastructure: part(&seen.parts.infrastructure),
        config: part(&seen.parts.config),
        now,
    };
    // A manager that has just started has not had its one try yet.
    let reconnecting = seen.cluster.as_ref().is_some_and(|cluster| ctx.briefly_unreachable(cluster));
    let halt = |stage, blocker| Ok(Some(Halt { stage, blocker, wake: [None; 2] }));
    let retry = |stage, blocker, until| {
        Ok(Some(Halt { stage, blocker, wake: [until, in_seconds(now, DRAIN_RETRY_SECONDS)] }))
    };
    loop {
        let step = plan(&state);
        if let (Link::Found(session, _) | Link::Gone(session), Some(node)) = (&seen.link, machine.node_name())
            && !matches!(step, Step::Drain { .. } | Step::AwaitVolumes { .. })
        {
            session.end_drain(node);
        }
        match step {
            Step::AwaitPreDrainHooks(blocker) => return halt(Stage::WaitingForPreDrainHook, blocker),
            Step::Drain { until } => match pods(ctx, seen).await? {
                Some(blocker) => return retry(Stage::DrainingNode, blocker, until),
                None => state.drained = true,
            },
            Step::AwaitVolumes { until } => match volumes(ctx, seen).await? {
                Some(blocker) => return retry(Stage::WaitingForVolumeDetach, blocker, until),
                None => state.volumes_detached = true,
            },
            Step::AwaitPreTerminateHooks(blocker) => return halt(Stage::WaitingForPreTerminateHook, blocker),
            Step::DeleteInfrastructure => {
                if state.infrastructure == Part::Present {
                    // A hook may have been added since the cache last heard.
                    ctx.ensure_current(machine).await?;
                }
                let Some(own) = &seen.parts.infrastructure else { return Ok(None) };
                ctx.delete(&**own).await?;
                let of_host = Blocker::of(&**own)
                    .filter(|b| matches!(b.code, Code::HostDeprovisioning | Code::HostError));
                return halt(
                    Stage::WaitingForInfrastructureDeletion,
                    of_host.unwrap_or_else(|| objects::being_deleted(&**own)),
                );
            }
            Step::DeleteConfig => {
                let Some(own) = &seen.parts.config else { return Ok(None) };
                ctx.delete(&**own).await?;
                if !own.finalizers().is_empty() {
                    return halt(Stage::WaitingForBootstrapDeletion, objects::being_deleted(&**own));
                }
                state.config = Part::Gone;
            }
            Step::DeleteNode { best_effort } => match waits_if_failed(machine, delete_node(seen).await)? {
                Some(blocker) if !best_effort || reconnecting => {
                    return retry(Stage::DeletingNode, blocker, None);
                }
                Some(blocker) => {
                    ctx.announce(machine, "NodeLeftBehind", format!("gave up deleting its Node. {blocker}"));
                    state.has_node = false;
                }
                None => state.has_node = false,
            },
            Step::Finish => return Ok(None),
        }
    }
}

/// False when the Cluster or its control plane is being deleted, so that pods have nowhere to go.
async fn cluster_lives_on(ctx: &Context, seen: &Seen) -> Result<bool> {
    let owner = ctx.cached().owner::<KubeadmControlPlane>(&*seen.parts.machine).await?;
    Ok(!seen.cluster.as_deref().is_none_or(objects::is_deleting)
        && !owner.as_deref().is_some_and(objects::is_deleting))
}

impl Seen {
    /// `Err` is what is left of a drain that cannot be made.
    fn drain<'a>(&'a self, ctx: &'a Context) -> Result<Drain<'a>, Option<Blocker>> {
        let Link::Found(session, node) = &self.link else { return Err(self.link.unreachable()) };
        Ok(Drain {
            ctx,
            cluster: self.cluster.as_deref(),
            machine: &self.parts.machine,
            session,
            node,
            now: self.now,
        })
    }
}

async fn pods(ctx: &Context, seen: &Seen) -> Result<Option<Blocker>> {
    let started =
        seen.parts.machine.status.as_ref().and_then(|status| status.deletion.node_drain_start_time.as_ref());
    match seen.drain(ctx) {
        Ok(drain) => drain.pods(started.map_or(seen.now, |time| time.0)).await,
        Err(left) => Ok(left),
    }
}

async fn volumes(ctx: &Context, seen: &Seen) -> Result<Option<Blocker>> {
    match seen.drain(ctx) {
        Ok(drain) => drain.volumes().await,
        Err(left) => Ok(left),
    }
}

async fn delete_node(seen: &Seen) -> Result<Option<Blocker>> {
    let Link::Found(session, node) = &seen.link else { return Ok(seen.link.unreachable()) };
    session.delete_node(node).await?;
    Ok(None)
}

fn part(object: &Option<Arc<impl Kind>>) -> Part {
    match object {
        None => Part::Gone,
        Some(object) if objects::is_deleting(&**object) => Part::Deleting,
        Some(_) => Part::Present,
    }
}

fn start_time(status: &mut DeletionStatus, stage: Stage) -> Option<&mut Option<Time>> {
    match stage {
        Stage::WaitingForPreDrainHook => Some(&mut status.wait_for_pre_drain_hook_start_time),
        Stage::DrainingNode => Some(&mut status.node_drain_start_time),
        Stage::WaitingForVolumeDetach => Some(&mut status.wait_for_node_volume_detach_start_time),
        Stage::WaitingForPreTerminateHook => Some(&mut status.wait_for_pre_terminate_hook_start_time),
        _ => None,
    }
}
