//! Which policy governs a cluster.

use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use refit_api::cluster::Cluster;
use refit_api::policy::UpgradePolicy;

use crate::inventory::title;
use crate::{Blocker, Code, words};

/// A selector that cannot be read selects everything: it may have been meant for this cluster.
pub fn selects(policy: &UpgradePolicy, cluster: &Cluster) -> bool {
    Selector::try_from(policy.spec.cluster_selector.clone())
        .ok()
        .is_none_or(|it| it.matches(cluster.labels()))
}

/// Of its namespace's policies, the cluster's. `Err` means that it is governed, and nothing may start.
pub fn governing<'a>(
    policies: impl IntoIterator<Item = &'a UpgradePolicy>,
    cluster: &Cluster,
) -> Result<Option<&'a UpgradePolicy>, Blocker> {
    let mut selecting: Vec<_> = policies.into_iter().filter(|policy| selects(policy, cluster)).collect();
    selecting.sort_by_key(|policy| policy.name_any());
    match selecting[..] {
        [] => Ok(None),
        [only] => Ok(Some(only)),
        _ => Err(Blocker::new(
            Code::PolicyOverlap,
            title(cluster),
            format!("it is selected by {}", words::list(selecting.into_iter().map(title))),
            "narrow their clusterSelectors, or delete all but one",
        )),
    }
}
