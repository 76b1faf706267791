//! Plans, for programs. One cluster or many give the same shape, and docs/cli.md promises it.

use serde_json::{Value, json};

use super::{Planned, fates, rules};

pub(super) fn of(plans: &[Planned]) -> Value {
    // Every entry of every list says which cluster it is of.
    let list = |entries: fn(&Planned) -> Vec<Value>| -> Vec<Value> {
        let of_cluster = |planned: &Planned| {
            let (cluster, namespace) = (planned.spec.cluster_name.clone(), planned.namespace());
            entries(planned).into_iter().map(move |mut entry| {
                (entry["cluster"], entry["namespace"]) = (json!(cluster), json!(namespace));
                entry
            })
        };
        plans.iter().flat_map(of_cluster).collect()
    };
    let mut report = json!({ "summary": summary(plans) });
    report["clusters"] = list(|planned| vec![summary(std::slice::from_ref(planned))]).into();
    report["stages"] = list(stages).into();
    report["steps"] =
        list(|planned| planned.plan.forecast.steps.iter().map(|step| json!(step)).collect()).into();
    report["hosts"] = list(hosts).into();
    report["policies"] = list(rules::report).into();
    report["blockers"] =
        list(|planned| planned.plan.findings.blockers.iter().map(|it| json!(it)).collect()).into();
    report["warnings"] =
        list(|planned| planned.plan.findings.warnings.iter().map(|it| json!(it)).collect()).into();
    report
}

fn summary(plans: &[Planned]) -> Value {
    let sum = |count: fn(&Planned) -> usize| plans.iter().map(count).sum::<usize>();
    let rolling = || plans.iter().filter(|planned| !planned.plan.forecast.steps.is_empty());
    json!({
        "blocked": plans.iter().any(Planned::is_blocked),
        "stages": sum(|planned| planned.plan.stages.len()),
        "reimages": sum(|planned| planned.plan.forecast.reimages()),
        "updates": sum(|planned| planned.plan.forecast.updates()),
        "wipes": sum(Planned::wipes),
        "spares": sum(|planned| planned.plan.forecast.spares.len()),
        "seconds": plans.iter().map(|planned| planned.plan.forecast.seconds).max().unwrap_or_default(),
        "measured": rolling().count() > 0 && rolling().all(|planned| planned.plan.forecast.measured),
        "hostsPredicted": plans.iter().any(|planned| planned.predicted),
    })
}

fn stages(planned: &Planned) -> Vec<Value> {
    let legs = planned.legs();
    let stages = legs.iter().filter_map(|leg| {
        let stage = leg.edit?;
        Some(json!({
            "stage": leg.number,
            "kind": stage.kind,
            "name": stage.name,
            "from": stage.from,
            "to": stage.to,
            "image": planned.image(stage),
            "reimages": leg.reimages(),
            "seconds": leg.seconds(),
        }))
    });
    stages.collect()
}

fn hosts(planned: &Planned) -> Vec<Value> {
    let entry = |host: &fates::Host| {
        json!({
            "host": host.name,
            "fate": host.fate(),
            "before": host.before,
            "after": host.after,
            "writes": host.writes(),
            "cause": host.cause(),
        })
    };
    fates::of(planned).iter().map(entry).collect()
}
