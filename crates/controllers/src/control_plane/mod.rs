//! The `control-plane` role: KubeadmControlPlane.

mod act;
mod components;
mod machines;
mod observe;
mod restore;
mod status;

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use refit_api::Version;
use refit_api::bootstrap::KubeadmConfig;
use refit_api::cluster::{Cluster, Machine};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::host::BareMetalHost;
use refit_api::keys::{annotation, finalizer, label};
use refit_api::metal3::Metal3Machine;
use refit_kubeadm::certificates::ClusterCertificates;
use refit_planner::control_plane::{Progress, Step, decide, plan};
use refit_planner::{Blocker, Code, deletion};
use refit_workload::Change;

use self::observe::Seen;
use crate::kit::pool::{self, Blueprint};
use crate::kit::{Cache, Context, Controller, Kind, Result, certificates, in_seconds, look_again, objects};

/// etcd cannot be watched, so it is asked: often while a step waits for it, and otherwise for its health.
const ETCD_AWAITED_SECONDS: i32 = 1;
const ETCD_CHANGING_SECONDS: i32 = 3;
const ETCD_SETTLED_SECONDS: i32 = 60;

pub async fn run(ctx: Arc<Context>) {
    type Keys = Vec<kube::runtime::reflector::ObjectRef<KubeadmControlPlane>>;
    fn if_own<K: Kind>(object: &K, own: &Cache<KubeadmControlPlane>) -> Keys {
        if object.labels().contains_key(label::CONTROL_PLANE) { own.keys_beside(object) } else { Vec::new() }
    }
    Controller::<KubeadmControlPlane>::new(&ctx)
        .paced()
        // A deletion waits for the workers, and so may a version that would leave them behind.
        .watch(
            |machine: &Machine, own| {
                if objects::is_deleting(machine) { own.keys_beside(machine) } else { if_own(machine, own) }
            },
        )
        .watch(if_own::<Metal3Machine>)
        .watch_spec(if_own::<KubeadmConfig>)
        .watch_cluster_milestones()
        .watch_part(
            |it: &Cluster| (it.labels().clone(), it.annotations().clone()),
            |it, own| own.keys_beside(it),
        )
        .watch(
            |secret: &Secret, own| if secret.data.is_some() { own.keys_beside(secret) } else { Vec::new() },
        )
        .watch(|host: &BareMetalHost, own| {
            if restore::keeps_off(host) { own.keys(objects::namespace(host), |_| true) } else { Vec::new() }
        })
        .watch_host_templates(|own| Some(&own.spec.machine_template.spec.infrastructure_ref))
        .watch_policies()
        .watch_workloads(|cluster, change, own| match change {
            Change::Node(node) if !node.labels().contains_key(label::NODE_CONTROL_PLANE) => Vec::new(),
            Change::Drain(_) | Change::Policy => Vec::new(),
            Change::Connection | Change::Node(_) | Change::StaticPod => own.keys_in(cluster, |_| true),
        })
        .run(reconcile)
        .await;
}

/// One reconcile of a control plane whose cluster is ready for it.
struct Pass<'a> {
    ctx: &'a Context,
    cluster: &'a Cluster,
    own: &'a mut Arc<KubeadmControlPlane>,
    version: Version,
    certificates: ClusterCertificates,
    now: Timestamp,
}

async fn reconcile(mut own: Arc<KubeadmControlPlane>, ctx: Arc<Context>) -> Result<Action> {
    let cluster = ctx.cached().owner::<Cluster>(&*own).await?;
    if objects::is_paused(cluster.as_deref(), &*own) && !restore::outranks_hold(cluster.as_deref(), &own) {
        return ctx.report_paused(&own).await;
    }
    if let Some(cluster) = &cluster
        && !objects::is_annotated(&*own, annotation::RESTORE)
        && let Some(later) = ctx.reconnecting(cluster).await?
    {
        return Ok(later);
    }
    let (now, deleting, mut seen) = (Timestamp::now(), objects::is_deleting(&*own), None);
    let outcome = match &cluster {
        Some(cluster) if deleting => take_down(&ctx, cluster, &own).await,
        Some(cluster) => {
            let outcome = advance(&ctx, cluster, &mut own, &mut seen, now).await;
            let asks = seen.as_ref().map(|seen| decide(&seen.state).1).unwrap_or_default();
            ctx.ask(cluster, &mut own, asks, outcome).await
        }
        None => Ok((!deleting).then(|| not_ready(&own, "no Cluster refers to it yet"))),
    };
    if deleting && matches!(outcome, Ok(None)) {
        ctx.update(&own, |own| objects::remove_finalizer(own, finalizer::CONTROL_PLANE)).await?;
        return Ok(Action::await_change());
    }

    let machines = match &cluster {
        Some(cluster) => ctx.cached().owned::<Machine>(cluster, &*own).await?,
        None => Vec::new(),
    };
    let warnings = pool::warnings(ctx.cached(), &machines).await?;
    let edit = |own: &mut KubeadmControlPlane, blocker: Option<&Blocker>| {
        status::report(own, &machines, seen.as_ref(), blocker, now);
        warnings.report(own, now);
    };
    let blocker = ctx.conclude(&own, outcome, edit).await?;

    let joining = seen
        .is_some_and(|seen| seen.state.machines.iter().any(|machine| machine.progress == Progress::Joining));
    let survey = match blocker.map(|blocker| blocker.code) {
        Some(
            Code::EtcdMemberUnhealthy
            | Code::EtcdLearnerPending
            | Code::EtcdQuorumAtRisk
            | Code::EtcdUnreachable,
        ) => ETCD_AWAITED_SECONDS,
        Some(
            Code::LastControlPlaneMachine
            | Code::VipHandoff
            | Code::MachineDeleting
            | Code::RemediationHeld
            | Code::Updating
            | Code::Restoring,
        ) => ETCD_CHANGING_SECONDS,
        _ if joining => ETCD_CHANGING_SECONDS,
        _ => ETCD_SETTLED_SECONDS,
    };
    let now = Timestamp::now();
    Ok(look_again(now, [in_seconds(now, survey), own.spec.rollout.after.as_ref().map(|time| time.0)]))
}

fn not_ready(own: &KubeadmControlPlane, message: &str) -> Blocker {
    let remedy = "if this lasts, check the Cluster's references and its Metal3Cluster";
    Blocker::new(Code::InfrastructureNotReady, objects::title(own), message, remedy)
}

async fn advance(
    ctx: &Context,
    cluster: &Cluster,
    own: &mut Arc<KubeadmControlPlane>,
    seen: &mut Option<Seen>,
    now: Timestamp,
) -> Result<Option<Blocker>> {
    *own = ctx.update(own, |own| objects::add_finalizer(own, finalizer::CONTROL_PLANE)).await?;
    if !cluster.infrastructure_provisioned() || cluster.spec.control_plane_endpoint.authority().is_none() {
        return Ok(Some(not_ready(own, "its cluster has no endpoint yet")));
    }
    let version = own.spec.version.parse().map_err(|invalid: refit_api::version::InvalidVersion| {
        Blocker::new(Code::InvalidSpec, objects::title(&**own), invalid.to_string(), "correct spec.version")
    })?;

    // Once a machine exists, it may have been given the authorities, and new ones would match nothing.
    let has_machines =
        ctx.cached().of_cluster::<Machine>(cluster).await?.iter().any(|machine| machine.is_control_plane());
    let (owner, spec) = (objects::owner_reference(&**own, true), &own.spec.kubeadm_config_spec);
    let certificates =
        certificates::ensure(ctx, cluster, &owner, spec, !own.initialized() && !has_machines).await?;
    certificates::ensure_kubeconfig(ctx, cluster, &owner, &certificates.ca).await?;

    Pass { ctx, cluster, own, version, certificates, now }.run(seen).await
}

impl Pass<'_> {
    async fn run(&mut self, last: &mut Option<Seen>) -> Result<Option<Blocker>> {
        if let Some(restoring) = self.restore(last).await? {
            return Ok(Some(restoring));
        }
        let ctx = self.ctx;
        self.blueprint(!self.own.initialized(), None).resume(ctx, self.own).await?;
        self.sync_machines().await?;
        let mut seen = last.insert(self.observe(ctx.cached()).await?);
        self.report_machines(seen).await?;

        let mut step = plan(&seen.state);
        loop {
            if !matches!(step, Step::Wait(_) | Step::Settled) {
                ctx.ensure_current(&**self.own).await?;
                seen = last.insert(self.observe(ctx.live()).await?);
                step = plan(&seen.state);
            }
            if !matches!(step, Step::Create { .. }) {
                Blueprint::abandon(ctx, self.own).await?;
            }
            let blocker = match &step {
                Step::Wait(blocker) => Some(blocker.clone()),
                Step::Settled => None,
                step => {
                    self.act(step, seen).await?;
                    continue;
                }
            };
            if blocker.is_none() || seen.state.awaits_replacement().is_none() {
                let end = |own: &mut KubeadmControlPlane| {
                    own.annotations_mut().remove(annotation::REMEDIATION_IN_PROGRESS);
                };
                *self.own = ctx.update(self.own, end).await?;
            }
            let machines = ctx.cached().owned(self.cluster, &**self.own).await?;
            ctx.defer_remediation(&machines, blocker.as_ref()).await?;
            self.record_certificate_expiry(seen).await?;
            return Ok(Blocker::foremost(blocker.into_iter().chain(self.update_addons(seen).await?)));
        }
    }
}

/// Deletes the machines once the workers are gone.
async fn take_down(ctx: &Context, cluster: &Cluster, own: &KubeadmControlPlane) -> Result<Option<Blocker>> {
    if objects::is_orphaning(own) {
        return Ok(Some(objects::being_deleted(own)));
    }
    let all = ctx.live().of_cluster::<Machine>(cluster).await?;
    let (machines, others): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|machine| objects::is_owned_by(&**machine, own));
    match deletion::awaits_workers(&objects::title(own), &machines, &others) {
        Some(blocker) => Ok(Some(blocker)),
        None => ctx.delete_with_etcd(machines).await,
    }
}
