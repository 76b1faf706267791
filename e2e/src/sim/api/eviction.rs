//! Evictions, and the disruption budgets that bar them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Target;
use super::read::find;
use super::status::Failure;
use super::write::check_preconditions;
use crate::sim::selector::selects;
use crate::sim::store::{BUDGET, DEPLOYMENT, Fields, Object, POD, Store};

pub fn evict(store: &mut Store, target: &Target, options: &Value) -> Result<Object, Failure> {
    let pod = find(store, target)?;
    check_preconditions(target, &pod, &options["preconditions"])?;
    if pod["status"]["phase"] == "Running" && !pod.is_terminating() {
        check_budget(store, &pod)?;
    }
    store.edit(POD, &pod, |pod| {
        pod.set_condition("DisruptionTarget", "True", "EvictionByEvictionAPI", "Eviction API: evicting");
    });
    store.terminate(&pod, options["gracePeriodSeconds"].as_i64());
    Ok(json!({"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success", "code": 201}).into())
}

fn covers(owner: &Value, pod: &Value) -> bool {
    owner.namespace() == pod.namespace() && selects(&owner["spec"]["selector"], pod)
}

fn check_budget(store: &Store, pod: &Value) -> Result<(), Failure> {
    let budgets: Vec<_> = store.list(BUDGET).into_iter().filter(|budget| covers(budget, pod)).collect();
    let budget = match budgets.as_slice() {
        [] => return Ok(()),
        [budget] => budget,
        _ => {
            let cause = "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.";
            return Err(Failure::new(500, "", cause));
        }
    };
    let status = budget_status(store, budget);
    let (healthy, desired) = (&status["currentHealthy"], &status["desiredHealthy"]);
    let costs_nothing = !pod.is_ready()
        && (healthy.as_u64() >= desired.as_u64()
            || budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow");
    if costs_nothing || status["disruptionsAllowed"] != 0 {
        return Ok(());
    }
    let mut failure = Failure::new(
        429,
        "TooManyRequests",
        "Cannot evict pod as it would violate the pod's disruption budget.",
    );
    let cause = format!(
        "The disruption budget {} needs {desired} healthy pods and has {healthy} currently",
        budget.name()
    );
    failure.0["details"] = json!({"causes": [{"reason": "DisruptionBudget", "message": cause}]});
    Err(failure)
}

/// The status that the disruption controller gives a budget.
pub fn budget_status(store: &Store, budget: &Value) -> Value {
    let pods: Vec<_> = store.list(POD).into_iter().filter(|pod| covers(budget, pod)).collect();
    let healthy = pods.iter().filter(|pod| pod.is_ready() && !pod.is_terminating()).count() as u64;
    let deployments = store.list(DEPLOYMENT);
    let scales: BTreeMap<_, _> = pods
        .iter()
        .map(|pod| match deployments.iter().find(|deployment| covers(deployment, pod)) {
            Some(deployment) => (deployment.name(), deployment["spec"]["replicas"].as_u64().unwrap_or(1)),
            None => (pod.name(), 1),
        })
        .collect();
    let expected: u64 = scales.values().sum();
    let resolve = |limit: &Value| {
        let percent = limit.text().strip_suffix('%').and_then(|percent| percent.parse::<u64>().ok());
        limit.as_u64().or(percent.map(|percent| (percent * expected).div_ceil(100)))
    };
    let desired = match resolve(&budget["spec"]["maxUnavailable"]) {
        Some(unavailable) => expected.saturating_sub(unavailable),
        None => resolve(&budget["spec"]["minAvailable"]).unwrap_or_default(),
    };
    json!({
        "observedGeneration": budget["metadata"]["generation"],
        "expectedPods": expected,
        "currentHealthy": healthy,
        "desiredHealthy": desired,
        "disruptionsAllowed": healthy.saturating_sub(desired),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_admits_evictions_until_it_is_spent_and_then_names_itself() {
        let mut store = Store::default();
        let metadata = |name| json!({"namespace": "default", "name": name, "labels": {"app": "web"}});
        let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}});
        store.put(BUDGET, json!({"metadata": metadata("web"), "spec": spec}));
        for name in ["a", "b"] {
            let mut pod = json!({"metadata": metadata(name), "spec": {"nodeName": "n"}, "status": {"phase": "Running"}});
            pod.set_condition("Ready", "True", "", "");
            store.put(POD, pod);
        }
        let mut evict = |name| {
            let target = Target::parse(&format!("/api/v1/namespaces/default/pods/{name}/eviction")).unwrap();
            evict(&mut store, &target, &Value::Null)
        };
        evict("a").unwrap();
        let Failure(refusal) = evict("b").unwrap_err();
        assert_eq!(refusal["code"], 429);
        let cause = &refusal["details"]["causes"][0]["message"];
        assert_eq!(cause, "The disruption budget web needs 1 healthy pods and has 1 currently");
    }
}
