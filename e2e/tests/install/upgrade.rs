//! `refit install --upgrade`. The earlier version is this program under another's name.

use anyhow::{Result, ensure};
use refit_e2e::management::Blank;
use refit_e2e::wait::retry;
use serde_json::json;

use crate::site::{ALL, DEADLINE, MANAGER, Site, VERSION, items, says};

const EARLIER: &str = "v0.0.1";
const RULES: &str = "crd/machinedrainrules.cluster.x-k8s.io";
const READ_RULES: &str =
    "get machinedrainrules.v1beta2.cluster.x-k8s.io --namespace=metal3 --output=jsonpath={.items[*].spec}";

/// Installs as a GitOps tool would, with a flag and a size of the operator's own.
async fn install_earlier(site: &Site) -> Result<()> {
    let manifests =
        site.refit("install -o yaml --image example.invalid/refit:v0.0.1 --kubeconfig /absent", 0).await?;
    let manifests = manifests
        .replace(&format!("--require-version={VERSION}"), "--namespace=metal3")
        .replace(&format!("version: {VERSION}"), &format!("version: {EARLIER}"))
        .replace("  replicas: 2\n", "  replicas: 1\n");
    site.apply(&manifests).await?;
    site.runs(ALL).await?;
    site.kubectl(&format!("rollout status {MANAGER}"), &[]).await?;
    site.load_cluster().await
}

pub async fn an_upgrade_is_verified_before_anything_changes(site: &Site) -> Result<()> {
    install_earlier(site).await?;
    let (before, pods) = (site.installed().await?, site.uids("pods").await?);
    says(&site.refit("install --yes", 3).await?, &["InstallConflict", EARLIER, "add --upgrade"])?;
    let preview = site.refit("install --upgrade", 1).await?;
    says(
        &preview,
        &[&format!("{EARLIER} → {VERSION}"), &format!("example.invalid/refit:{VERSION}"), "--yes"],
    )?;
    site.is_as(&before).await?;

    let lost = json!({"conditions": [{"type": "Ready", "status": "Unknown"}]});
    site.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}}).to_string())
        .await?;
    site.patch("node/node --subresource=status", "merge", json!({"status": lost})).await?;
    says(&site.refit("install --upgrade --yes", 3).await?, &["ManagerNotReady", "Node/node is unreachable"])?;
    site.patch("node/node --subresource=status", "merge", json!({"status": {"conditions": null}})).await?;

    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/novelty";
    site.patch(RULES, "json", json!([{"op": "add", "path": field, "value": {"type": "string"}}])).await?;
    // A manager leaves a paused cluster's verdicts alone, so this stands for one that judges otherwise.
    site.patch("cluster/lab --namespace=metal3", "merge", json!({"spec": {"paused": true}})).await?;
    site.kubectl("wait kubeadmcontrolplane/lab --namespace=metal3 --for=condition=Paused", &[]).await?;
    let command = json!({"spec": {"kubeadmConfigSpec": {"postKubeadmCommands": ["true"]}}});
    site.patch("kubeadmcontrolplane/lab --namespace=metal3", "merge", command).await?;
    site.kubectl("delete validatingwebhookconfiguration refit", &[]).await?;
    retry(DEADLINE, || {
        site.patch("kubeadmcontrolplane/lab --namespace=metal3", "merge", json!({"spec": {"replicas": 2}}))
    })
    .await?;

    let flawed = site.installed().await?;
    let report = site.report("install --upgrade --yes", 3).await?;
    let found: Vec<_> = items(&report["blockers"])
        .map(|it| format!("{} {} {}", it["code"], it["object"], it["message"]))
        .collect();
    ensure!(
        found.len() == 5 && report["outcome"] == "blocked" && report["steps"] == json!([]),
        "the report is {report:#}"
    );
    says(&found[0], &["CrdIncompatible", "machinedrainrules", "v1beta2 spec.novelty"])?;
    says(&found[1], &["InvalidSpec", "KubeadmControlPlane/metal3/lab", "spec.replicas"])?;
    for machine in &found[2..] {
        says(machine, &["UnplannedWipe", "Machine/metal3/lab-", "postKubeadmCommands"])?;
    }
    site.is_as(&flawed).await?;
    ensure!(site.uids("pods").await? == pods, "the manager was restarted");
    Ok(())
}

pub async fn a_pod_that_does_not_end_leaves_the_earlier_manager_running(site: &Site) -> Result<()> {
    install_earlier(site).await?;
    let before = site.installed().await?;

    let stuck = format!("install --upgrade --yes --timeout 10 --image refit{}", Blank::STUCK);
    says(&site.refit(&stuck, 3).await?, &["Going on all the same", "rolled back"])?;
    site.is_as(&before).await?;
    site.runs(ALL).await?;

    // The pod is still there, so this fails before it has a manager of its own to stop.
    let said = site.refit("install --upgrade --yes --timeout 3", 3).await?;
    says(&said, &["has not ended", "rolled back"])?;
    ensure!(!said.contains("Going on all the same"), "the rollback waited for the pod again:\n{said}");
    site.is_as(&before).await?;
    site.runs(ALL).await?;

    site.remove_stuck_pods().await?;
    says(&site.refit("install --upgrade --yes", 0).await?, &["The manager serves"])
}

pub async fn an_upgrade_rolls_back_resumes_and_migrates_storage(site: &Site) -> Result<()> {
    install_earlier(site).await?;
    let rules = site.kubectl(READ_RULES, &[]).await?;
    let storage = |index, value| json!({"op": "replace", "path": format!("/spec/versions/{index}/storage"), "value": value});
    site.patch(RULES, "json", json!([storage(0, false), storage(1, true)])).await?;
    let (before, machines) = (site.installed().await?, site.uids("machines").await?);

    let broken = format!("install --upgrade --yes --timeout 8 --image refit{}", Blank::MISSING);
    site.interrupt(&broken, "Rolling back").await?;
    says(&site.refit("uninstall --yes", 1).await?, &["interrupted"])?;
    says(
        &site.refit("install --upgrade --dry-run --image other:v1", 0).await?,
        &["interrupted", "NotChecked"],
    )?;
    let report = site.report("install", 3).await?;
    ensure!(
        report["outcome"] == "rolled-back" && report["blockers"][1].is_null(),
        "the report is {report:#}"
    );
    says(&report["blockers"][0].to_string(), &["ManagerNotReady", "ErrImagePull"])?;
    site.is_as(&before).await?;
    site.runs(ALL).await?;

    retry(DEADLINE, || {
        site.kubectl("label --overwrite machinedrainrules --all --namespace=metal3 stored=v1beta1", &[])
    })
    .await?;
    for step in
        ["Stopping", "Applying", "Starting the webhooks", "Storing machinedrainrules", "Starting the manager"]
    {
        site.interrupt("install --upgrade --yes", step).await?;
    }
    says(&site.refit("install", 0).await?, &["interrupted", "The manager serves"])?;
    site.runs(ALL).await?;

    let manager = site.get(MANAGER).await?;
    let container = &manager["spec"]["template"]["spec"]["containers"][0];
    ensure!(
        container["image"] == format!("example.invalid/refit:{VERSION}"),
        "it runs {}",
        container["image"]
    );
    says(&container["args"].to_string(), &["--namespace=metal3"])?;
    ensure!(
        manager["spec"]["replicas"] == 1 && site.uids("machines").await? == machines,
        "a size has changed"
    );
    ensure!(
        site.uids("configmaps --selector=app.kubernetes.io/name=refit").await?.is_empty(),
        "the journal is left"
    );
    ensure!(
        site.get(RULES).await?["status"]["storedVersions"] == json!(["v1beta2"]),
        "another version is stored"
    );

    // With nothing to convert it, a rule can be read only if it is stored as it is asked for.
    site.kubectl(&format!("scale {MANAGER} --replicas=0"), &[]).await?;
    site.kubectl("wait --for=delete pods --all --namespace=refit-system --timeout=120s", &[]).await?;
    let read = site.kubectl(READ_RULES, &[]).await?;
    ensure!(!rules.is_empty() && read == rules, "the rules were {rules} and are {read}");
    Ok(())
}
