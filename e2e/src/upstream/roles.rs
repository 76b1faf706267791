//! Sharing the roles out between refit and upstream.

use std::sync::Arc;

use anyhow::{Result, ensure};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::Controller;
use crate::bed::Bed;
use crate::management::Management;
use crate::wait::retry;

/// Each role, with the API groups whose admission is its work.
const ROLES: [(&str, &[&str]); 6] = [
    ("core", &["cluster.x-k8s.io", "ipam.cluster.x-k8s.io"]),
    ("bootstrap", &["bootstrap.cluster.x-k8s.io"]),
    ("control-plane", &["controlplane.cluster.x-k8s.io"]),
    ("infrastructure", &["infrastructure.cluster.x-k8s.io"]),
    ("ipam", &["ipam.metal3.io"]),
    ("upgrade", &["refit.cluster.x-k8s.io"]),
];

/// Gives these roles to upstream's controllers, and the rest to refit, under their Leases.
pub async fn cede(bed: &Bed, management: &Arc<Management>, theirs: &[&str]) -> Result<Vec<Controller>> {
    bed.manager.stop().await?;
    let (ceded, kept): (Vec<_>, Vec<_>) = ROLES.iter().partition(|(role, _)| theirs.contains(role));
    admit_all_but(bed, &ceded.iter().flat_map(|(_, groups)| groups.iter().copied()).collect::<Vec<_>>())
        .await?;
    let mut controllers = Vec::new();
    for name in theirs {
        controllers.push(Controller::start(management, name).await?);
    }
    let ours: Vec<_> = kept.iter().map(|(role, _)| *role).collect();
    bed.manager.start(&["--leader-elect=true", "--roles", &ours.join(",")]).await?;
    runs(bed, &ours).await?;
    Ok(controllers)
}

/// Has refit's webhooks leave these API groups alone.
pub async fn admit_all_but(bed: &Bed, groups: &[&str]) -> Result<()> {
    let condition = json!({"name": "own", "expression": format!("!(request.resource.group in {groups:?})")});
    let patch = Patch::<Value>::Json(serde_json::from_value(
        json!([{"op": "add", "path": "/webhooks/0/matchConditions", "value": [condition]}]),
    )?);
    let (name, params) = (&bed.namespace, PatchParams::default());
    Api::<MutatingWebhookConfiguration>::all(bed.client.clone()).patch(name, &params, &patch).await?;
    Api::<ValidatingWebhookConfiguration>::all(bed.client.clone()).patch(name, &params, &patch).await?;
    Ok(())
}

/// Waits until refit runs these roles, and no other.
pub async fn runs(bed: &Bed, wanted: &[&str]) -> Result<()> {
    let http = reqwest::Client::builder().no_proxy().build()?;
    retry(bed.backend.deadline(), || async {
        let metrics =
            http.get(format!("http://{}/metrics", bed.manager.metrics)).send().await?.text().await?;
        let leads = |role: &&str| metrics.contains(&format!("refit_leader{{role=\"{role}\"}} 1"));
        let running: Vec<_> = ROLES.iter().map(|(role, _)| *role).filter(leads).collect();
        ensure!(running == wanted, "refit runs {running:?}, not {wanted:?}");
        Ok(())
    })
    .await
}
