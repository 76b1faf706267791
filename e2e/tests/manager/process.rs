use anyhow::{Result, ensure};
use refit_api::keys::label;
use refit_e2e::sandbox::free_address;
use serde_json::{Value, json};

use crate::fixture::{Fixture, eventually, fails_with, fetch, metric, object};

fn cluster(name: &str) -> Value {
    object("", "Cluster", name, json!({ "paused": false }))
}

pub async fn probes_and_metrics_answer_and_logs_are_json(f: &Fixture) -> Result<()> {
    f.manager.start(&["--log-format=json"]).await?;
    assert_eq!(fetch(f.manager.health, "/healthz").await?, "ok\n");
    f.create(&cluster("a")).await?;
    eventually(|| metric(&f.manager, r#"refit_reconciles_total{kind="Cluster",result="success"}"#)).await?;
    assert_eq!(
        metric(&f.manager, concat!("refit_build_info{version=\"", env!("CARGO_PKG_VERSION"), "\"}")).await?,
        1
    );
    let expiry = metric(&f.manager, "refit_webhook_certificate_expiry_timestamp_seconds").await?;
    assert_eq!((expiry - k8s_openapi::jiff::Timestamp::now().as_second() + 3600) / 86400, 365);
    f.manager.stop().await?;

    let log = std::fs::read_to_string(&f.manager.log)?;
    let lines = log.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    ensure!(lines.iter().any(|line| line["message"] == "running" && line["role"] == "core"));
    ensure!(!log.contains("forbidden"), "a role lacks a permission");
    Ok(())
}

pub async fn only_the_chosen_namespace_and_label_are_worked_on(f: &Fixture) -> Result<()> {
    let labelled = |name, namespace: &str, value| {
        let mut cluster = cluster(name);
        cluster["metadata"]["namespace"] = json!(namespace);
        cluster["metadata"]["labels"] = json!({ label::WATCH_FILTER: value });
        cluster
    };
    f.manager.start(&["--watch-filter=ours"]).await?;
    f.create(&labelled("elsewhere", "default", "ours")).await?;
    f.create(&labelled("theirs", &f.namespace, "theirs")).await?;
    f.create(&cluster("unlabelled")).await?;
    f.create(&labelled("ours", &f.namespace, "ours")).await?;
    eventually(|| async {
        ensure!(f.get("cluster/ours").await?["status"].is_object(), "not reconciled yet");
        Ok(())
    })
    .await?;
    // Whatever was begun for the earlier ones has ended after this.
    f.manager.stop().await?;
    for (namespace, name) in
        [("default", "elsewhere"), (&f.namespace, "theirs"), (&f.namespace, "unlabelled")]
    {
        let cluster = f.get_in(namespace, &format!("cluster/{name}")).await?;
        ensure!(cluster["status"].is_null() && cluster["metadata"]["finalizers"].is_null(), "{cluster}");
    }
    Ok(())
}

pub async fn a_start_that_cannot_work_names_the_cause(f: &Fixture) -> Result<()> {
    let kubeconfig_for = |address| {
        let path = f.management.sandbox.path().join(format!("{address}.kubeconfig"));
        let config = json!({
            "clusters": [{ "name": "c", "cluster": { "server": format!("http://{address}") } }],
            "contexts": [{ "name": "c", "context": { "cluster": "c" } }],
            "current-context": "c",
        });
        std::fs::write(&path, config.to_string()).map(|()| format!("--kubeconfig={}", path.display()))
    };
    // It answers 404 to everything, as an API server does for a group that it lacks.
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let empty = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, axum::Router::new()).into_future());

    for (flags, words) in [
        (kubeconfig_for(free_address()?)?, "Connection refused"),
        (kubeconfig_for(empty)?, "does not serve Cluster (cluster.x-k8s.io/v1beta2)"),
        (format!("--metrics-addr={empty}"), "choose another --metrics-addr"),
        ("--webhook-configuration=refit".into(), "MutatingWebhookConfiguration/refit does not exist"),
        ("--leader-elect=true --leader-election-namespace=none".into(), "namespaces \"none\" not found"),
    ] {
        f.manager.spawn(&flags.split(' ').collect::<Vec<_>>())?;
        fails_with(&f.manager, words).await?;
    }
    Ok(())
}
