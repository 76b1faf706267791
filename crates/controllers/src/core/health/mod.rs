//! MachineHealthCheck: writes the planner's verdicts on Machines, and asks for the unhealthy to be remediated.

mod marks;

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use refit_api::cluster::{Cluster, Machine, MachineHealthCheck};
use refit_api::conditions::{self, Conditions};
use refit_api::keys::label;
use refit_api::metal3::{Metal3Machine, Metal3Remediation, Metal3RemediationTemplate};
use refit_planner::health::{Finding, Sight, Target, allowance, covers, judge};
use refit_planner::node::provider_id;
use refit_planner::{Blocker, Code};
use refit_workload::Change;

pub(super) use self::marks::lift_if_unchecked;
use crate::kit::report::{Report, Verdict};
use crate::kit::{Cache, Context, Controller, Kind, Result, look_again, objects, pool};

pub async fn run(ctx: &Arc<Context>) {
    fn beside<K: Kind>(object: &K, own: &Cache<MachineHealthCheck>) -> Vec<ObjectRef<MachineHealthCheck>> {
        own.keys_beside(object)
    }
    Controller::<MachineHealthCheck>::new(ctx)
        .paced()
        .watch(|cluster: &Cluster, own| {
            own.keys(objects::namespace(cluster), |check| check.spec.cluster_name == objects::name(cluster))
        })
        .watch_policies()
        .watch(beside::<Machine>)
        .watch(beside::<Metal3Machine>)
        .watch_spec(beside::<MachineHealthCheck>)
        .watch_spec(beside::<Metal3Remediation>)
        .watch(|template: &Metal3RemediationTemplate, own| own.keys(objects::namespace(template), |_| true))
        .watch_workloads(|cluster, change, own| {
            own.keys_in(cluster, |_| matches!(change, Change::Connection | Change::Node(_)))
        })
        .run(reconcile)
        .await;
}

/// A Machine that the check covers.
struct Patient {
    machine: Arc<Machine>,
    finding: Finding,
    /// The gravest finding of all the checks that cover it. They share one condition, so each writes this.
    shown: Finding,
    /// Another of those checks asks for reboots.
    shared: bool,
}

async fn reconcile(own: Arc<MachineHealthCheck>, ctx: Arc<Context>) -> Result<Action> {
    let cluster = ctx.cached().get::<Cluster>(objects::namespace(&*own), &own.spec.cluster_name).await?;
    if objects::is_paused(cluster.as_deref(), &*own) {
        return ctx.report_paused(&own).await;
    }
    let now = Timestamp::now();
    let Some(cluster) = cluster else {
        if let Some(later) = super::settling_in(&*own) {
            return Ok(later);
        }
        let missing = super::no_cluster(&*own, &own.spec.cluster_name);
        ctx.report(&own, |own| report(own, &[], &Err(missing.clone()), Some(&missing), now)).await?;
        return Ok(Action::await_change());
    };
    if objects::is_deleting(&*own) || objects::is_deleting(&*cluster) {
        return Ok(Action::await_change());
    }
    if let Some(later) = ctx.reconnecting(&cluster).await? {
        return Ok(later);
    }
    let adopt = |own: &mut MachineHealthCheck| {
        own.labels_mut().insert(label::CLUSTER_NAME.into(), cluster.name_any());
        objects::add_to_cluster(own, &cluster);
    };
    let own = ctx.update(&own, adopt).await?;

    let (patients, unreachable) = examine(&ctx, &cluster, &own, now).await?;
    let allowed = match unreachable {
        Some(blocker) => Err(blocker),
        None => allowance(&own, count(&patients, |_| true), count(&patients, is_healthy)),
    };
    let outcome = treat(&ctx, &cluster, &own, &patients, &allowed, now).await;
    ctx.conclude(&own, outcome, |own, blocker| report(own, &patients, &allowed, blocker, now)).await?;
    let due = |patient: &Patient| if let Finding::Undecided { due } = patient.finding { due } else { None };
    Ok(look_again(now, patients.iter().map(due)))
}

/// The Machines that the check covers, and why nothing can be said of them, if that is so.
async fn examine(
    ctx: &Context,
    cluster: &Cluster,
    own: &MachineHealthCheck,
    now: Timestamp,
) -> Result<(Vec<Patient>, Option<Blocker>)> {
    let machines = ctx.cached().of_cluster::<Machine>(cluster).await?;
    let checks = ctx.cached().all::<MachineHealthCheck>(objects::namespace(own)).await?;
    let session = match ctx.cached().restoring(cluster).await? {
        Some(restoring) => Err(restoring),
        None => ctx.workload(cluster).await?,
    };
    let sight = Sight::of(cluster, machines.iter().map(|machine| &**machine), session.is_ok());
    let mut patients = Vec::new();
    for machine in machines.into_iter().filter(|machine| covers(own, machine)) {
        let infrastructure = ctx.cached().parts(&machine).await?.infrastructure;
        let id = machine.spec.provider_id.as_deref();
        let judged = |check: &MachineHealthCheck, node: Option<&Node>| {
            // A Node that registers anew has no provider ID at first.
            let node = node.filter(|node| provider_id(node).is_none() || provider_id(node) == id);
            let target = Target { machine: &machine, infrastructure: infrastructure.as_deref(), node };
            judge(&check.spec.checks, target, sight, now)
        };
        let active: Vec<_> = checks.iter().filter(|check| covers(check, &machine)).collect();
        let mut node = session.as_ref().ok().and_then(|session| match machine.node_name() {
            Some(name) => session.node(name),
            None => session.node_of(id?),
        });
        // A new verdict may cost a host, so it rests on a live read.
        if let (Ok(session), Some(name)) = (&session, machine.node_name())
            && !machine.is_false(conditions::HEALTH_CHECK_SUCCEEDED)
            && active.iter().any(|check| matches!(judged(check, node.as_deref()), Finding::Unhealthy(..)))
        {
            node = session.live_node(name).await?;
        }
        let by = |check: &MachineHealthCheck| judged(check, node.as_deref());
        let finding = by(own);
        let shown = active.iter().map(|check| by(check)).max().unwrap_or_else(|| finding.clone());
        let reboots = |check: &MachineHealthCheck| check.spec.remediation.template_ref.is_some();
        let shared = active.iter().any(|check| check.uid() != own.uid() && reboots(check));
        patients.push(Patient { machine, finding, shown, shared });
    }
    Ok((patients, session.err().filter(|_| sight == Sight::Lost)))
}

/// Marks every Machine, and says why an unhealthy one is left as it is.
async fn treat(
    ctx: &Context,
    cluster: &Cluster,
    own: &MachineHealthCheck,
    patients: &[Patient],
    allowed: &Result<u32, Blocker>,
    now: Timestamp,
) -> Result<Option<Blocker>> {
    let mut blockers = Vec::new();
    for patient in patients {
        let ill = matches!(patient.finding, Finding::Unhealthy(..));
        blockers.extend(marks::write(ctx, (cluster, own), patient, ill && allowed.is_ok(), now).await?);
        // Machines that are merely starting count toward the limit too, which is no cause for alarm.
        blockers
            .extend(allowed.clone().err().filter(|blocker| ill || blocker.code != Code::TooManyUnhealthy));
    }
    // After every verdict, since the end of one reboot may let the next begin.
    if own.spec.remediation.template_ref.is_some() {
        for patient in patients.iter().filter(|patient| patient.shown == Finding::Healthy) {
            marks::withdraw(ctx, &patient.machine).await?;
        }
    }
    Ok(Blocker::foremost(blockers))
}

fn is_healthy(patient: &Patient) -> bool {
    patient.finding == Finding::Healthy
}

fn count(patients: &[Patient], counts: fn(&Patient) -> bool) -> u32 {
    patients.iter().map(|patient| u32::from(counts(patient))).sum()
}

fn report(
    own: &mut MachineHealthCheck,
    patients: &[Patient],
    allowed: &Result<u32, Blocker>,
    blocker: Option<&Blocker>,
    now: Timestamp,
) {
    let verdict = Verdict::unless("RemediationAllowed", allowed.as_ref().err());
    let status = own.status.get_or_insert_default();
    status.observed_generation = own.metadata.generation;
    status.targets = patients.iter().map(|patient| patient.machine.name_any()).collect();
    status.expected_machines = patients.len().try_into().ok();
    status.current_healthy = count(patients, is_healthy).try_into().ok();
    status.remediations_allowed = allowed.clone().unwrap_or(0).try_into().ok();
    let legacy = &mut status.deprecated.v1beta1.conditions;
    pool::set_legacy(legacy, conditions::REMEDIATION_ALLOWED, verdict.clone(), now);
    own.set(conditions::REMEDIATION_ALLOWED, verdict, now);
    own.set_waiting(blocker, now);
    own.set_paused(false, now);
}
