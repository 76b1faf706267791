//! A plan's policy, for people and for programs.

use kube::ResourceExt;
use refit_api::policy::{Approval, Gate, Snapshots, Window};
use refit_planner::policy::{self, Preview, Windows};
use refit_planner::words::count;
use serde_json::{Value, json};

use super::Planned;
use crate::output::duration;

/// Labelled lines. With no step to take, only the first matters.
pub(super) fn sections(planned: &Planned) -> Vec<(&'static str, Vec<String>)> {
    let Some(preview) = &planned.plan.policy else { return Vec::new() };
    let (spec, forecast) = (&preview.policy.spec, &planned.plan.forecast);
    let policy = format!(
        "{}: {} and {} at a time",
        preview.policy.name_any(),
        count(preview.budget, "machine"),
        count(spec.fleet.max_concurrent.unwrap_or(1) as usize, "cluster")
    );
    if forecast.steps.is_empty() && planned.plan.stages.is_empty() {
        return vec![("Policy", vec![policy])];
    }
    let windows = Windows::of(&preview.policy).unwrap_or_default();
    let lift = policy::override_of(&planned.inventory.cluster, planned.inventory.time()).ok().flatten();
    let lift = lift.map(|lift| format!("lifted until {}: {}", windows.date(lift.until.0), lift.reason));
    let [start, end] =
        [0, 1].map(|index| Vec::from_iter(preview.dates.map(|dates| windows.date(dates[index]))));
    let hooks = spec.hooks.iter().map(|hook| format!("{} at {}", hook.name, hook.when));
    let snapshots = spec.snapshots.as_ref().filter(|_| preview.snapshots > 0).map(|to| {
        let encrypted = if to.recipients.is_empty() { "not encrypted" } else { "encrypted" };
        format!("{}, to {}, {encrypted}", preview.snapshots, destination(to))
    });
    vec![
        ("Policy", vec![policy]),
        ("Windows", spec.windows.iter().map(window).chain(lift).collect()),
        ("Start", start),
        ("End", end),
        ("Approvals", approvals(preview)),
        ("Gates", spec.gates.iter().map(gate).collect()),
        ("Hooks", hooks.collect()),
        ("Snapshots", Vec::from_iter(snapshots)),
    ]
}

/// One entry, or none without a policy.
pub(super) fn report(planned: &Planned) -> Vec<Value> {
    let entry = |preview: &Preview| {
        let spec = &preview.policy.spec;
        let gates =
            spec.gates.iter().map(|it| json!({"name": it.name, "soakSeconds": it.soak_seconds.unwrap_or(0)}));
        let hooks = spec.hooks.iter().map(|hook| json!({"name": hook.name, "when": hook.when}));
        let snapshots = spec.snapshots.as_ref().map(|to| {
            json!({"count": preview.snapshots, "to": destination(to), "encrypted": !to.recipients.is_empty()})
        });
        json!({
            "name": preview.policy.name_any(),
            "budget": preview.budget,
            "windows": spec.windows,
            "start": preview.dates.map(|[start, _]| format!("{start:.0}")),
            "end": preview.dates.map(|[_, end]| format!("{end:.0}")),
            "approval": spec.approval,
            "approvals": preview.approvals,
            "held": planned.plan.forecast.held,
            "gates": Vec::from_iter(gates),
            "hooks": Vec::from_iter(hooks),
            "snapshots": snapshots,
        })
    };
    planned.plan.policy.iter().map(entry).collect()
}

fn window(window: &Window) -> String {
    let days: Vec<_> = window.days.iter().map(|day| format!("{day:?}")).collect();
    let days = if days.is_empty() { "daily".into() } else { days.join(", ") };
    format!("{days} from {} to {} {}", window.start, window.end, window.time_zone)
}

fn approvals(preview: &Preview) -> Vec<String> {
    let line = |wanted: &policy::Wanted| {
        let what = match preview.policy.spec.approval {
            Some(Approval::Machine) => format!("{} in ", count(wanted.count, "machine")),
            _ => String::new(),
        };
        format!("{what}stage {}, {}, with the fingerprint {}", wanted.stage, wanted.owner, wanted.fingerprint)
    };
    preview.approvals.iter().map(line).collect()
}

fn gate(gate: &Gate) -> String {
    let what = match &gate.object {
        Some(check) => {
            check.name.as_ref().map_or(check.kind.clone(), |name| format!("{}/{name}", check.kind))
        }
        None => "a Job".into(),
    };
    let soak = gate.soak_seconds.filter(|seconds| *seconds > 0);
    let soak = soak.map(|seconds| format!(", for {}", duration(seconds.into()))).unwrap_or_default();
    format!("{}: {what}{soak}", gate.name)
}

fn destination(snapshots: &Snapshots) -> String {
    match &snapshots.s3 {
        Some(s3) => format!("s3://{}/{}", s3.bucket, s3.prefix.as_deref().unwrap_or_default()),
        None => snapshots.directory.clone().unwrap_or_default(),
    }
}
