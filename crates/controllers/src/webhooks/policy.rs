//! The checks of an UpgradePolicy that the API's types cannot make.

use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use refit_api::admission::Verdict;
use refit_api::cluster::Cluster;
use refit_api::policy::UpgradePolicy;
use refit_planner::policy;
use refit_snapshot::Recipients;

use super::control_plane::read;
use crate::kit::objects;

/// As for any kind, a fault that `old` had as well is let through.
pub(super) async fn review(client: &Client, old: Option<&UpgradePolicy>, new: &UpgradePolicy) -> Verdict {
    // The issuer writes its annotation often, and must not wait for lists.
    if old.is_some_and(|old| old.spec == new.spec) {
        return Verdict::default();
    }
    let (mut verdict, before) = (judge(new), old.map(judge).unwrap_or_default());
    verdict.refusals.retain(|finding| !before.refusals.contains(finding));
    if verdict.refusals.is_empty() {
        warn_of_overlap(client, new, &mut verdict).await;
    }
    verdict
}

fn judge(policy: &UpgradePolicy) -> Verdict {
    const FIELD: &str = "spec.snapshots.recipients";
    let mut verdict = policy::review(policy);
    let is_named = verdict.refusals.iter().any(|finding| finding.field.starts_with(FIELD));
    if !is_named
        && policy.spec.snapshots.as_ref().is_some_and(|it| Recipients::parse(&it.recipients).is_err())
    {
        let remedy = "copy each anew from `age-keygen -y`, and use post-quantum keys for all or for none";
        verdict.refuse(FIELD, "age cannot encrypt to these keys", remedy);
    }
    verdict
}

/// It is not refused, since moving a Cluster from one policy to another passes through an overlap or a gap.
async fn warn_of_overlap(client: &Client, new: &UpgradePolicy, verdict: &mut Verdict) {
    let (namespace, all) = (objects::namespace(new), ListParams::default());
    let policies = Api::<UpgradePolicy>::namespaced(client.clone(), namespace);
    let clusters = Api::<Cluster>::namespaced(client.clone(), namespace);
    // The policy's status tells of an overlap too, so a list that fails costs only the warning.
    let (Ok(policies), Ok(clusters)) = tokio::join!(read(policies.list(&all)), read(clusters.list(&all)))
    else {
        return;
    };
    let together = || policies.iter().filter(|other| other.name_any() != new.name_any()).chain([new]);
    let mut selected = clusters.iter().filter(|cluster| policy::selects(new, cluster));
    if let Some(overlap) = selected.find_map(|cluster| policy::governing(together(), cluster).err()) {
        let cause = format!("no machine of {} will be replaced, as {}", overlap.object, overlap.message);
        verdict.warn("spec.clusterSelector", cause, overlap.remedy);
    }
}
