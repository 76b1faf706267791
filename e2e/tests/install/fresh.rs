//! Installing where there is nothing, and leaving again.

use anyhow::{Result, ensure};
use refit_e2e::management::Blank;
use serde_json::json;

use crate::site::{ALL, MANAGER, Site, VERSION, says};

const STORED: &str = "clusters,machines,machinesets,kubeadmconfigs,metal3machines,ippools,upgradepolicies";

pub async fn an_install_can_be_repeated_and_an_uninstall_keeps_every_object(site: &Site) -> Result<()> {
    let blank = site.installed().await?;
    says(
        &site.refit("install --dry-run", 0).await?,
        &[&format!("localhost/refit:{VERSION}"), "Create 27 CRDs"],
    )?;
    says(&site.refit("install --upgrade", 3).await?, &["InstallConflict", "does not exist"])?;
    site.is_as(&blank).await?;
    let failed = site.refit(&format!("install --image refit{}", Blank::MISMATCHED), 3).await?;
    says(&failed, &["ManagerNotReady", "those of v999.0.0", "rolled back"])?;
    site.kubectl("wait --for=delete crd --selector=app.kubernetes.io/name=refit", &[]).await?;
    site.is_as(&blank).await?;

    let report = site.report("install --image example.invalid/refit:a", 0).await?;
    ensure!(report["outcome"] == "done" && report["roles"] == json!(ALL), "the report is {report}");
    site.runs(ALL).await?;
    // With no wait: the webhooks serve by now.
    site.load_cluster().await?;

    let (installed, pods) = (site.installed().await?, site.uids("pods").await?);
    site.kubectl("delete clusterrolebinding refit-ipam", &[]).await?;
    says(&site.refit("install", 0).await?, &["example.invalid/refit:a", "goes on running"])?;
    site.is_as(&installed).await?;
    ensure!(site.uids("pods").await? == pods, "the manager was restarted");
    says(&site.refit("install --roles upgrade --yes", 3).await?, &["the role core", "refit uninstall"])?;

    let objects = site.uids(STORED).await?;
    let pool = "machinedeployment/workers --namespace=metal3";
    for (domain, outdated) in [(json!("another"), "False"), (json!(null), "True")] {
        site.patch(
            pool,
            "merge",
            json!({"spec": {"paused": true, "template": {"spec": {"failureDomain": domain}}}}),
        )
        .await?;
        let wait = format!(
            "wait machines --namespace=metal3 --selector=pool --timeout=120s --for=condition=UpToDate={outdated}"
        );
        site.kubectl(&wait, &[]).await?;
        if outdated == "False" {
            says(&site.refit("uninstall --yes", 3).await?, &["Machine/metal3/", "outdated", "--force"])?;
        }
    }
    says(&site.refit("uninstall", 1).await?, &["nothing was changed", "--yes"])?;
    site.interrupt("uninstall --yes", "Keeping").await?;
    says(
        &site.refit("uninstall --yes", 0).await?,
        &["Keeping CustomResourceDefinition/machines.cluster.x-k8s.io"],
    )?;
    ensure!(site.uids(STORED).await? == objects, "objects were lost");
    ensure!(site.get(MANAGER).await.is_err() && site.uids("pods").await?.is_empty(), "the manager is left");
    site.kubectl("wait --for=delete crd/metal3remediations.infrastructure.cluster.x-k8s.io", &[]).await?;
    let mut left = site.installed().await?;
    left.retain(|title, _| !blank.contains_key(title) && !title.starts_with("CustomResourceDefinition/"));
    ensure!(left.is_empty(), "these are left: {:?}", left.keys());
    says(&site.refit("uninstall", 0).await?, &["not installed"])?;

    says(&site.refit("install", 1).await?, &["stored objects passed", "--yes"])?;
    site.refit("install --yes", 0).await?;
    ensure!(site.uids(STORED).await? == objects, "objects came or went");
    Ok(())
}
