//! What a health check leaves on a Machine and beside it: conditions, and a request for a reboot.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use refit_api::cluster::{Cluster, Machine, MachineHealthCheck, RemediationTemplateRef};
use refit_api::conditions::{Conditions, EXTERNALLY_REMEDIATED, HEALTH_CHECK_SUCCEEDED, OWNER_REMEDIATED};
use refit_api::metal3::{Metal3Remediation, Metal3RemediationTemplate};
use refit_planner::health::{Finding, Symptom, covers, held};
use refit_planner::policy::{Ask, Asker, Need, Reason};
use refit_planner::{Blocker, Replica};
use serde_json::json;

use super::Patient;
use crate::kit::report::{Report, Verdict};
use crate::kit::{Context, Result, objects, pool};

/// Writes the verdict, and with `remediate` asks for a remedy. Returns why none could be asked for.
pub(super) async fn write(
    ctx: &Context,
    (cluster, check): (&Cluster, &MachineHealthCheck),
    Patient { machine, shown, shared, .. }: &Patient,
    remediate: bool,
    now: Timestamp,
) -> Result<Option<Blocker>> {
    let external = check.spec.remediation.template_ref.as_ref();
    let edit = |machine: &mut Machine| {
        set_verdict(machine, shown, now);
        if remediate && external.is_none() {
            pool::hand_to_owner(machine, now);
        }
    };
    // Before any request, since this fails if the Machine has changed since it was judged.
    let written = ctx.report(machine, edit).await?;
    if let Finding::Unhealthy(_, why) = shown
        && !machine.is_false(HEALTH_CHECK_SUCCEEDED)
    {
        ctx.announce(&*written, "MachineMarkedUnhealthy", why.clone());
    }
    let Some(template) = external.filter(|_| remediate) else {
        if !(*shared && matches!(shown, Finding::Unhealthy(..))) {
            ctx.record_asks(&written, None).await?;
        }
        return Ok(None);
    };
    let (ask, obstacle) = request(ctx, (cluster, check), template, &written).await?;
    let verdict = match (&obstacle, &ask) {
        (None, _) => Verdict::new(false, "WaitingForRemediation"),
        (Some(why), None) => Verdict::new(false, "RemediationTemplateNotFound").because(why.to_string()),
        (Some(why), Some(_)) => Verdict::new(false, "RemediationDeferred").because(why.to_string()),
    };
    let written = ctx.record_asks(&written, ask.map(|ask| vec![ask])).await?;
    ctx.report(&written, |machine| machine.set(EXTERNALLY_REMEDIATED, verdict, now)).await?;
    Ok(obstacle)
}

/// Takes back a verdict that no check stands behind any more. It would keep the Machine unready for good,
/// or have it wiped after the operator called that off.
pub async fn lift_if_unchecked(ctx: &Context, machine: Arc<Machine>) -> Result<Arc<Machine>> {
    if machine.condition(HEALTH_CHECK_SUCCEEDED).is_none() || objects::is_deleting(&*machine) {
        return Ok(machine);
    }
    let checks = ctx.cached().all::<MachineHealthCheck>(objects::namespace(&*machine)).await?;
    if checks.iter().any(|check| covers(check, &machine)) {
        return Ok(machine);
    }
    withdraw(ctx, &machine).await?;
    let machine = ctx.record_asks(&machine, None).await?;
    let all = [HEALTH_CHECK_SUCCEEDED, OWNER_REMEDIATED, EXTERNALLY_REMEDIATED];
    ctx.report(&machine, |machine| pool::clear_conditions(machine, &all)).await
}

fn set_verdict(machine: &mut Machine, finding: &Finding, now: Timestamp) {
    let verdict = match finding {
        Finding::Healthy => {
            pool::clear_conditions(machine, &[OWNER_REMEDIATED, EXTERNALLY_REMEDIATED]);
            Verdict::new(true, "HealthCheckSucceeded")
        }
        Finding::Unhealthy(symptom, why) => Verdict::new(false, &symptom.to_string()).because(why),
        // Or its owner would act on the old verdict as soon as the cluster is back.
        Finding::Unknown if machine.is_false(HEALTH_CHECK_SUCCEEDED) => {
            // A check hands a Machine over again with its next verdict. A reboot does so only once.
            if machine.condition(EXTERNALLY_REMEDIATED).is_none() {
                pool::clear_conditions(machine, &[OWNER_REMEDIATED]);
            }
            Verdict::new(None, "InspectionFailed").because("its cluster could not be reached")
        }
        Finding::Unknown | Finding::Undecided { .. } => return,
    };
    let reason = match finding {
        Finding::Unhealthy(Symptom::NodeDeleted, _) => "NodeNotFound",
        Finding::Unhealthy(Symptom::HasRemediateAnnotation, _) => "HasRemediateMachineAnnotation",
        _ => &verdict.reason,
    };
    let legacy = Verdict { reason: reason.into(), ..verdict.clone() };
    pool::set_legacy(pool::legacy_conditions(machine), HEALTH_CHECK_SUCCEEDED, legacy, now);
    machine.set(HEALTH_CHECK_SUCCEEDED, verdict, now);
}

/// Makes the Machine's Metal3Remediation, if it has none. Returns the permit that this takes, and why it
/// cannot be made.
async fn request(
    ctx: &Context,
    (cluster, check): (&Cluster, &MachineHealthCheck),
    template: &RemediationTemplateRef,
    machine: &Machine,
) -> Result<(Option<Ask>, Option<Blocker>)> {
    let (namespace, name) = (objects::namespace(machine), objects::name(machine));
    if ctx.cached().get::<Metal3Remediation>(namespace, name).await?.is_some() {
        return Ok((None, None));
    }
    let from = template.reference();
    if let Err(unusable) = ctx.cached().follow::<Metal3RemediationTemplate>(check, &from).await? {
        return Ok((None, Some(unusable)));
    }
    let replica = Replica::of(machine);
    let ask = Ask::about(&replica, Need::Reboot, Reason::Remediation);
    let mut leave = ctx.cached().leave(cluster, Asker::of(machine)).await?;
    if leave.is_governed() && leave.allows(&ask) {
        ctx.ensure_current(machine).await?;
    }
    if leave.allows(&ask) {
        leave = ctx.live().leave(cluster, Asker::of(machine)).await?;
    }
    if !leave.allows(&ask) {
        return Ok((Some(ask), Some(held(&replica, "rebooted", leave.wait()))));
    }
    let stored = ctx.raw::<Metal3RemediationTemplate>(namespace, &from.name).await?;
    let mut request = DynamicObject::new(name, &ApiResource::erase::<Metal3Remediation>(&()))
        .within(namespace)
        .data(json!({ "spec": stored.data["spec"]["template"]["spec"] }));
    request.labels_mut().extend(pool::inherited_labels(&machine.spec.cluster_name, machine));
    request.annotations_mut().extend(pool::cloned_from(&from));
    request.owner_references_mut().push(objects::owner_reference(machine, false));
    ctx.create_raw::<Metal3Remediation>("manager", &request).await?;
    // The ask stays until the cache shows the request, so that the issuer always sees one of them.
    Ok((leave.is_governed().then_some(ask), None))
}

pub(super) async fn withdraw(ctx: &Context, machine: &Machine) -> Result<()> {
    match ctx.cached().get::<Metal3Remediation>(objects::namespace(machine), objects::name(machine)).await? {
        Some(request) => ctx.delete(&*request).await,
        None => Ok(()),
    }
}
