use anyhow::{Result, ensure};
use refit_e2e::tools;
use serde_json::json;

use crate::fixture::{Fixture, eventually, fetch, metric, object, says};

pub async fn a_wait_is_a_series_until_its_object_goes(f: &Fixture) -> Result<()> {
    f.manager.start(&[]).await?;
    let plane =
        json!({ "apiGroup": "controlplane.cluster.x-k8s.io", "kind": "KubeadmControlPlane", "name": "none" });
    f.create(&object("", "Cluster", "a", json!({ "controlPlaneRef": plane }))).await?;
    let wanted = format!(
        r#"{{cluster_namespace="{}",cluster_name="a",kind="Cluster",name="a",code="ReferenceMissing","#,
        f.namespace
    );
    let wanted = wanted.as_str();
    let is_there = |there: bool| async move {
        let text = fetch(f.manager.metrics, "/metrics").await?;
        ensure!(text.contains(wanted) == there, "wanted {wanted} to be there: {there}, in:\n{text}");
        anyhow::Ok(())
    };
    eventually(|| is_there(true)).await?;
    f.kubectl(&["delete", "--wait=false", "cluster/a"]).await?;
    eventually(|| is_there(false)).await
}

pub async fn the_alerts_the_dashboard_and_the_manual_name_only_metrics_that_exist(f: &Fixture) -> Result<()> {
    f.manager.start(&[]).await?;
    // A counter appears with its first count.
    f.create(&object("", "Cluster", "a", json!({ "paused": false }))).await?;
    eventually(|| metric(&f.manager, r#"refit_reconciles_total{kind="Cluster",result="success"}"#)).await?;
    eventually(
        || async move { says(&fetch(f.manager.metrics, "/metrics").await?, "refit_api_writes_total") },
    )
    .await?;
    let text = fetch(f.manager.metrics, "/metrics").await?;
    let series = text.lines().filter_map(|line| line.split(['{', ' ']).next());
    let gauges = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" gauge"));
    let known: Vec<&str> = series.chain(gauges).collect();

    for path in ["config/monitoring/alerts.yaml", "config/monitoring/dashboard.json", "docs/monitoring.md"] {
        let file = std::fs::read_to_string(tools::in_checkout(path))?;
        let words = file.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let named: Vec<&str> = words.filter(|word| word.starts_with("refit_")).collect();
        let unknown: Vec<_> = named.iter().filter(|name| !known.contains(*name)).collect();
        ensure!(!named.is_empty(), "{path} names no metric");
        ensure!(unknown.is_empty(), "{path} names {unknown:?}, which the manager does not serve");
    }
    Ok(())
}
