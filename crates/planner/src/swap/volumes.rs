//! Claims, whose data refit does not move.

use std::collections::BTreeMap;

use super::holdings::{Holdings, Item, Key, each, text};
use super::workload::{self, STATEFUL_SET};

pub(super) const CLAIM: (&str, &str) = ("", "PersistentVolumeClaim");

/// Whether it has, or has had, a volume.
pub(super) fn is_bound(claim: &Item) -> bool {
    !matches!(text(&claim["status"]["phase"]), "Pending" | "")
}

/// The bound claims that a root's pods mount, or would if it were scaled up.
pub(super) fn claims_of<'a>(holdings: &'a Holdings, root: &'a Item) -> Vec<&'a Item> {
    let pods = holdings.pods(&root.key).map(|pod| &**pod).chain(workload::template(holdings, root));
    let volumes = pods.flat_map(|pod| each(&pod["spec"]["volumes"]));
    let names = volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
    let mounted = names.filter_map(|name| holdings.find(CLAIM, &root.key.namespace, name));
    let all = (root.kind() == STATEFUL_SET).then(|| holdings.of_kind(CLAIM)).into_iter().flatten();
    let claims = mounted.chain(all.filter(|claim| is_made_by(root, claim))).filter(|claim| is_bound(claim));
    claims.map(|claim| (&claim.key, claim)).collect::<BTreeMap<&Key, _>>().into_values().collect()
}

/// Whether a StatefulSet makes a claim of this name, from one of its templates.
pub(super) fn is_made_by(set: &Item, claim: &Item) -> bool {
    let Some((stem, ordinal)) = claim.key.name.rsplit_once('-') else { return false };
    let mut templates = each(&set["spec"]["volumeClaimTemplates"]);
    set.key.namespace == claim.key.namespace
        && ordinal.parse::<u32>().is_ok()
        && templates
            .any(|template| stem == format!("{}-{}", text(&template["metadata"]["name"]), set.key.name))
}

/// Whether stopping it would delete its claims.
pub(super) fn go_when_stopped(set: &Item) -> bool {
    set["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete"
}
