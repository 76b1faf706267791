//! The webhook configurations. They ship without a `caBundle`, which the manager writes.

use kube::Resource;
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::policy::UpgradePolicy;
use serde_json::{Value, json};

use super::Manifest;
use super::installation::Installation;
use crate::manager::Role;
use crate::webhooks::{MUTATE_PATH, VALIDATE_PATH};

pub(super) fn manifests(installation: Installation) -> Vec<Manifest> {
    let kinds: Vec<_> =
        installation.kinds().iter().map(|kind| rule(&kind.group, &kind.version, &kind.plural)).collect();
    // Any count that the API server lets through suits a pool of workers.
    let scale = rule(
        &KubeadmControlPlane::group(&()),
        &KubeadmControlPlane::version(&()),
        &format!("{}/scale", KubeadmControlPlane::plural(&())),
    );
    let mutating =
        configuration(installation, "MutatingWebhookConfiguration", "default", MUTATE_PATH, &kinds);
    let mut checked = kinds;
    checked.extend(installation.roles().contains(&Role::ControlPlane).then_some(scale));
    let policies =
        rule(&UpgradePolicy::group(&()), &UpgradePolicy::version(&()), &UpgradePolicy::plural(&()));
    checked.extend(installation.roles().contains(&Role::Upgrade).then_some(policies));
    let validating =
        configuration(installation, "ValidatingWebhookConfiguration", "validate", VALIDATE_PATH, &checked);
    vec![
        ("webhook/mutating.yaml".into(), vec![mutating]),
        ("webhook/validating.yaml".into(), vec![validating]),
    ]
}

fn rule(group: &str, version: &str, resource: &str) -> Value {
    json!({
        "apiGroups": [group],
        "apiVersions": [version],
        "operations": ["CREATE", "UPDATE"],
        "resources": [resource],
    })
}

fn configuration(installation: Installation, kind: &str, job: &str, path: &str, rules: &[Value]) -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": kind,
        "metadata": installation.metadata(&installation.configuration()),
        "webhooks": [{
            "name": format!("{job}.refit.cluster.x-k8s.io"),
            "admissionReviewVersions": ["v1"],
            "clientConfig": {
                "service": { "namespace": installation.namespace(), "name": installation.service(), "path": path },
            },
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "timeoutSeconds": 10,
            "rules": rules,
        }],
    })
}
