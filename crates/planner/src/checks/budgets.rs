//! Disruption budgets that would hold a drain, by the rules of the eviction API.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetStatus};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use refit_api::keys::annotation;

use super::{Contents, Facts, Gap, Itinerary, Report};
use crate::drain::{self, Circumstances, Fate};
use crate::drain_rules::Rules;
use crate::{Blocker, Code, words};

const WHAT: &str = "disruption budgets";

/// A running pod that a drain will ask to leave.
struct Eviction<'a> {
    pod: &'a Pod,
    node: &'a str,
    /// Whether its drain waits without limit.
    patient: bool,
}

pub fn check(itinerary: &Itinerary<'_>, facts: &Facts, report: &mut Report) {
    if itinerary.doomed.is_empty() && itinerary.drained.is_empty() {
        return;
    }
    let Some(contents) = report.need(WHAT, &facts.contents) else { return };
    if let Some(gap) = facts.refusal("MachineDrainRule") {
        report.skip("drain rules", &gap);
    }
    // In policy/v1 a missing selector selects no pod, and an empty one all.
    let budgets = contents.budgets.iter().filter_map(|budget| {
        Some((budget, Selector::try_from(budget.spec.as_ref()?.selector.clone()?).ok()?))
    });
    let budgets: Vec<_> = budgets.collect();

    let mut guarded = BTreeMap::<Vec<usize>, Vec<Eviction<'_>>>::new();
    for eviction in evictions(itinerary, contents, report) {
        let pod = eviction.pod;
        let covers = |(budget, selector): &(&PodDisruptionBudget, Selector)| {
            budget.metadata.namespace == pod.metadata.namespace && selector.matches(pod.labels())
        };
        let places = budgets.iter().enumerate().filter(|(_, it)| covers(it)).map(|(place, _)| place);
        guarded.entry(places.collect()).or_default().push(eviction);
    }
    let alone = contents.nodes.len() == 1 && !itinerary.drained.is_empty();
    for (places, evictions) in guarded {
        match places.iter().filter_map(|place| Some(budgets.get(*place)?.0)).collect::<Vec<_>>()[..] {
            [] => {}
            [budget] => judge(budget, evictions, alone, report),
            [first, ref others @ ..] => {
                let others = words::list(others.iter().map(|budget| budget.name_any()));
                let cause =
                    format!("it overlaps with {others}, and Kubernetes evicts no pod that has two budgets");
                never(first, &cause, "let only one budget select each pod", &evictions, report);
            }
        }
    }
}

fn evictions<'a>(
    itinerary: &Itinerary<'a>,
    contents: &'a Contents,
    report: &mut Report,
) -> Vec<Eviction<'a>> {
    let inventory = itinerary.inventory;
    let mut drains = BTreeMap::new();
    for doomed in itinerary.doomed.iter().chain(&itinerary.drained) {
        let machine = doomed.machine;
        let drained = !machine.annotations().contains_key(annotation::EXCLUDE_DRAIN);
        let Some(node) = machine.node_name().filter(|_| drained) else { continue };
        let deletion = itinerary.leg_of(doomed).map_or(&machine.spec.deletion, |leg| &leg.deletion);
        let patient = deletion.node_drain_timeout_seconds.unwrap_or(0) <= 0;
        match Rules::of(inventory.drain_rules.values().map(Arc::as_ref), &inventory.cluster, machine) {
            Ok(rules) => drop(drains.insert(node, (rules, patient))),
            Err(malformed) => report.block(malformed),
        }
    }

    let namespaces: BTreeMap<_, _> =
        contents.namespaces.iter().map(|it| (it.name_any(), it.labels())).collect();
    let unlabelled = BTreeMap::new();
    let evicted = |pod: &'a Pod| {
        let (node, (rules, patient)) = drains.get_key_value(pod.spec.as_ref()?.node_name.as_deref()?)?;
        let namespace = pod.namespace()?;
        let rule = rules.for_pod(pod.labels(), namespaces.get(&namespace).copied().unwrap_or(&unlabelled));
        let daemon =
            drain::daemon_set(pod).is_some_and(|set| contents.daemon_sets.contains(&(namespace, set.into())));
        // The time and the Node's state bear only on pods that are terminating, which no budget holds.
        let circumstances =
            Circumstances { rule, node_unreachable: false, daemon, now: Timestamp::UNIX_EPOCH };
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        let guarded = !matches!(phase, Some("Pending" | "Succeeded" | "Failed"));
        (guarded && drain::fate(pod, circumstances).0 == Fate::Evict).then_some(Eviction {
            pod,
            node,
            patient: *patient,
        })
    };
    contents.pods.iter().filter_map(evicted).collect()
}

/// `alone` if the cluster's only Node is upgraded in place, so that no evicted pod comes back during the drain.
fn judge(budget: &PodDisruptionBudget, mut evictions: Vec<Eviction<'_>>, alone: bool, report: &mut Report) {
    let Some(status) =
        budget.status.as_ref().filter(|it| it.observed_generation >= budget.metadata.generation)
    else {
        let cause = format!("the status of {} is older than its spec", title(budget));
        return report
            .skip(WHAT, &Gap::new(cause, "plan again; if this lasts, check kube-controller-manager"));
    };
    let [expected, healthy, desired, allowed] = counts(status);
    let policy = budget.spec.as_ref().and_then(|spec| spec.unhealthy_pod_eviction_policy.as_deref());
    if policy == Some("AlwaysAllow") || (healthy >= desired && desired > 0) {
        evictions.retain(|eviction| is_ready(eviction.pod));
    }
    if evictions.is_empty() {
        return;
    }

    // A pod without a controller does not come back. The others need room for one to be away.
    let lasts =
        |it: &&Eviction<'_>| it.pod.owner_references().iter().any(|owner| owner.controller == Some(true));
    let returning = evictions.iter().filter(lasts).count();
    let lost = evictions.len() - returning;
    let all = expected.max(healthy);
    let relax = "add replicas, or relax the budget";
    if expected == 0 {
        let cause = "Kubernetes cannot tell how many pods it should have, and so allows no disruption";
        never(
            budget,
            cause,
            "give it a whole number as minAvailable, or its pods a controller",
            &evictions,
            report,
        );
    } else if alone && all < desired + evictions.len() {
        let cause = format!(
            "it needs {desired} of {} to be healthy, and there is no other Node",
            words::count(all, "pod")
        );
        never(budget, &cause, "set the policy's updater.drain to Skip", &evictions, report);
    } else if all <= desired {
        let cause = format!("it needs {desired} of {} to be healthy", words::count(all, "pod"));
        never(budget, &cause, relax, &evictions, report);
    } else if all < desired + lost + returning.min(1) {
        let cause =
            format!("it needs {desired} of {all} pods to be healthy, and no controller would replace {lost}");
        never(budget, &cause, "give the pods a controller, or relax the budget", &evictions, report);
    } else if allowed == 0 {
        let message = format!(
            "it allows no disruption now, with {healthy} of {all} pods healthy and {desired} needed, \
             so a drain would wait to evict {}",
            pods(&evictions)
        );
        report.warn(Blocker::new(
            Code::DisruptionBudget,
            title(budget),
            message,
            "mend the pods that are not ready",
        ));
    }
}

fn counts(status: &PodDisruptionBudgetStatus) -> [usize; 4] {
    [status.expected_pods, status.current_healthy, status.desired_healthy, status.disruptions_allowed]
        .map(|count| count.try_into().unwrap_or(0))
}

fn never(
    budget: &PodDisruptionBudget,
    cause: &str,
    remedy: &str,
    evictions: &[Eviction<'_>],
    report: &mut Report,
) {
    let stuck = evictions.iter().any(|eviction| eviction.patient);
    let mut message = format!("{cause}, so a drain could never evict {}", pods(evictions));
    if !stuck {
        message += ", and would go on regardless after nodeDrainTimeoutSeconds";
    }
    report.block_if(stuck, Blocker::new(Code::DisruptionBudget, title(budget), message, remedy));
}

fn pods(evictions: &[Eviction<'_>]) -> String {
    words::list(evictions.iter().map(|Eviction { pod, node, .. }| {
        format!("Pod {}/{} from Node {node}", pod.namespace().unwrap_or_default(), pod.name_any())
    }))
}

fn title(budget: &PodDisruptionBudget) -> String {
    format!("PodDisruptionBudget/{}/{}", budget.namespace().unwrap_or_default(), budget.name_any())
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
