//! What clusterctl asks of a provider. `hack/release-manifests.sh` makes a repository of it.

use kube::Resource;
use refit_api::cluster::Cluster;
use refit_api::keys::label;
use serde_json::{Value, json};

use super::installation::Installation;
use super::{Manifest, deployment, labels, rbac, webhooks};
use crate::manager::Role;

/// `clusterctl move` sees only the kinds whose CRDs have this.
const MANAGED: &str = "clusterctl.cluster.x-k8s.io";
const ALWAYS_MOVE: &str = "clusterctl.cluster.x-k8s.io/move";
const SKIP_NAME_CHECK: &str = "clusterctl.cluster.x-k8s.io/skip-crd-name-preflight-check";

/// The components of the provider that a role stands in for, less its CRDs.
pub(super) fn provider(role: Role) -> Option<Manifest> {
    let installation = Installation::Provider(role, role.upstream()?);
    let parts = [
        rbac::manifests(installation),
        webhooks::manifests(installation),
        deployment::manifests(installation),
    ];
    Some((
        format!("providers/{role}.yaml"),
        parts.into_iter().flatten().flat_map(|(_, objects)| objects).collect(),
    ))
}

/// Says whose a CRD is, and how its objects move.
pub(super) fn mark(crd: &mut Value) {
    let role = crd["spec"]["group"].as_str().and_then(Role::defining);
    crd["metadata"]["labels"][label::PROVIDER] = json!(role.map(Role::provider));
    crd["metadata"]["labels"][MANAGED] = "".into();
    match crd["spec"]["names"]["kind"].as_str() {
        // clusterctl takes "data" for its own plural.
        Some("Metal3Data") => crd["metadata"]["annotations"][SKIP_NAME_CHECK] = "".into(),
        // Clusters may share one, so it need not have an owner.
        Some("Metal3DataTemplate" | "IPPool" | "UpgradePolicy") => {
            crd["metadata"]["labels"][ALWAYS_MOVE] = "".into()
        }
        _ => {}
    }
}

/// `clusterctl describe` fails unless it can list MachinePools. This CRD keeps whatever it is given, so
/// that it prunes nothing if it takes the place of upstream's.
pub(super) fn machine_pool_crd() -> Manifest {
    let group = Cluster::group(&());
    let name = format!("machinepools.{group}");
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": name, "labels": labels() },
        "spec": {
            "group": group,
            "names": { "kind": "MachinePool", "plural": "machinepools", "singular": "machinepool", "shortNames": ["mp"] },
            "scope": "Namespaced",
            "versions": [{
                "name": Cluster::version(&()),
                "served": true,
                "storage": true,
                "subresources": { "status": {} },
                "schema": { "openAPIV3Schema": {
                    "description": "Stored only: refit makes no machines for a MachinePool. Use a MachineDeployment.",
                    "type": "object",
                    "x-kubernetes-preserve-unknown-fields": true,
                } },
            }],
        },
    });
    (format!("crd/{name}.yaml"), vec![crd])
}
