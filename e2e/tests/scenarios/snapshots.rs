//! `refit etcd`, and snapshots by policy.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::api::Patch;
use kube::{Api, ResourceExt};
use refit_api::host::BareMetalHost;
use refit_api::keys::{annotation, label};
use refit_e2e::bed::{Bed, CLUSTER, NEW, OLD, Shape};
use refit_e2e::clusterctl::{Census, set_paused, settled_at};
use refit_e2e::runner::Scenario;
use refit_e2e::s3::{BUCKET, S3Server};
use refit_e2e::{scenario, tools};
use refit_planner::Code;
use serde_json::{Value, json};

use crate::moving::second_management;
use crate::steps::rack;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(snapshots_bring_a_cluster_to_a_new_management_cluster_with_no_host_written),
        scenario!(snapshots_by_policy_come_before_each_control_plane_stage),
        scenario!(snapshots_of_a_real_etcd_hold_its_objects).only_in_lab(),
    ]
}

async fn snapshots_bring_a_cluster_to_a_new_management_cluster_with_no_host_written(bed: Bed) -> Result<()> {
    let (view, (there, manager)) = tokio::try_join!(
        bed.create_cluster_with_data(Shape::new(1, 1, 1), json!({}), |_| {}),
        second_management(&bed)
    )?;
    let before = Census::at_rest(&bed, &bed.client).await?;
    let stranger = json!({"name": "stranger", "labels": {label::CLUSTER_NAME: "another"}});
    for (api_version, kind) in
        [("v1", "Secret"), ("bootstrap.cluster.x-k8s.io/v1beta2", "KubeadmConfigTemplate")]
    {
        bed.create(&json!({"apiVersion": api_version, "kind": kind, "metadata": stranger})).await?;
    }
    let home = tempfile::tempdir()?;
    let [store, out, identity] = ["store", "out", "key"].map(|it| home.path().join(it).display().to_string());
    let take = format!("etcd snapshot --store {store} -r {} --keep 1 -o json", new_key(&identity).await?);

    refused(&bed, "etcd snapshot", "has no UpgradePolicy with spec.snapshots").await?;
    let first = data(&bed, &take).await?;
    rack(&bed)?.set_etcd_alarm(Some("CORRUPT"))?;
    refused(&bed, &take, "alarm:CORRUPT").await?;
    rack(&bed)?.set_etcd_alarm(None)?;
    let second = data(&bed, &take).await?;
    ensure!(second["pruned"] == json!([first["name"]]) && second["warnings"] == json!([]), "{second:#}");
    ensure!(second["kubernetesVersion"] == OLD.to_string() && second["revision"].as_i64() > Some(0));

    // The management cluster is lost.
    bed.manager.stop().await?;
    let alone = format!("--store {store} --kubeconfig {store}/none");
    let table = bed.refit_line(&format!("etcd list {alone}"), 0).await?;
    ensure!(
        table.lines().count() == 2 && table.contains(second["name"].as_str().context("no name")?),
        "{table}"
    );
    ensure!(data(&bed, &format!("etcd verify {alone} -o json")).await?["files"] == json!({}));
    refused(&bed, &format!("etcd extract {alone} --into {out}"), "is encrypted").await?;
    bed.refit_line(&format!("etcd extract {alone} --into {out} -i {identity}"), 0).await?;
    holds_the_authorities(&bed, out.as_ref()).await?;
    let read = |file| std::fs::read_to_string(Path::new(&out).join(file));
    ensure!(read("kube-system/pods.yaml")?.contains("kube-apiserver"));
    ensure!(read("kube-system/configmaps.yaml")?.contains("kubeadm-config"));

    let recreate = format!("etcd recreate --from {out} --yes -o json");
    refused(&bed, &recreate, "exists here").await?;
    view.machine_names().iter().for_each(|machine| bed.observer.excuse(machine));
    let recreate = format!("{recreate} --kubeconfig {}", there.admin_kubeconfig().display());
    let (once, twice) = (data(&bed, &recreate).await?, data(&bed, &recreate).await?);
    ensure!(twice["existing"] == once["created"] && twice["created"] == json!([]), "{twice:#}");
    bed.driver.move_to(there.client.clone(), &bed.namespace);
    set_paused(&there.client, &bed.namespace, false).await?;
    let hosts = Api::<BareMetalHost>::namespaced(there.client.clone(), &bed.namespace);
    let spare = view.spares().pop().context("no spare")?;
    ensure!(hosts.get(&spare).await?.annotations().contains_key(annotation::HOST_PAUSED), "it may be in use");
    let release = Patch::Merge(json!({"metadata": {"annotations": {annotation::HOST_PAUSED: null}}}));
    hosts.patch(&spare, &Default::default(), &release).await?;
    settled_at(&bed, &there.client).await?;

    Census::take(&there.client, &bed.namespace).await?.same_as(&before)?;
    ensure!(bed.driver.written().len() == 2, "a host was written twice: {:?}", bed.driver.written());
    manager.stop().await
}

async fn snapshots_by_policy_come_before_each_control_plane_stage(bed: Bed) -> Result<()> {
    let (_, server) = tokio::try_join!(bed.create_cluster(Shape::new(1, 0, 1)), S3Server::start())?;
    let home = tempfile::tempdir()?;
    let identity = home.path().join("key").display().to_string();
    let s3 =
        json!({"bucket": BUCKET, "prefix": "p", "endpoint": server.https, "credentialsSecretName": "store"});
    bed.govern(json!({"snapshots": {"s3": s3, "keep": 1, "recipients": [new_key(&identity).await?]}}))
        .await?;

    let machines = bed.view().machine_names();
    let unchanged =
        bed.always("nothing starts without a snapshot", move |view| view.machine_names() == machines);
    bed.roll_control_plane(&NEW, "a").await?;
    let blocker = bed.control_plane_blocked(Code::SnapshotFailed).await?;
    ensure!(blocker.to_string().contains("Secret/store does not exist"), "{blocker}");
    drop(unchanged);
    let mut values: Value = server.variables().into_iter().collect();
    values["ca.crt"] = std::fs::read_to_string(&server.ca_file)?.into();
    bed.create(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "store"}, "stringData": values}),
    )
    .await?;
    bed.settled().await?;
    bed.refit_line("etcd snapshot", 0).await?;
    ensure!(kept(&bed).await? == [format!("Policy {OLD}"), format!("Manual {NEW}")]);

    bed.roll_control_plane(&NEW, "b").await?;
    bed.settled().await?;
    ensure!(kept(&bed).await? == [format!("Manual {NEW}"), format!("Policy {NEW}")]);

    let (store, ca) = (format!("s3://{BUCKET}/p"), server.ca_file.display().to_string());
    let flags = [
        "etcd",
        "verify",
        "-ojson",
        "-i",
        &identity,
        "--store",
        &store,
        "--endpoint",
        &server.https,
        "--ca-file",
        &ca,
    ];
    let mut verify = bed.refit_command(&flags);
    let verified = tools::output(verify.env_remove("AWS_SESSION_TOKEN").envs(server.variables())).await?;
    ensure!(serde_json::from_str::<Value>(&verified)?["files"]["pki/etcd/ca.key"]["size"].as_u64() > Some(0));
    let without = verify.env_remove("AWS_SECRET_ACCESS_KEY").stderr(std::process::Stdio::piped());
    ensure!(
        tools::output(without)
            .await
            .is_err_and(|it| it.to_string().contains("no usable AWS_SECRET_ACCESS_KEY"))
    );
    Ok(())
}

async fn snapshots_of_a_real_etcd_hold_its_objects(bed: Bed) -> Result<()> {
    let view = bed.create_cluster(Shape::new(1, 0, 0)).await?;
    let home = tempfile::tempdir()?;
    let [store, out] = ["store", "out"].map(|it| home.path().join(it).display().to_string());

    let taken = data(&bed, &format!("etcd snapshot --store {store} -o json")).await?;
    bed.refit_line(&format!("etcd extract --store {store} --into {out}"), 0).await?;

    ensure!(taken["revision"].as_i64() > Some(100), "{taken:#}");
    let node = view.machines.first().and_then(|machine| machine.node_name()).context("there is no Node")?;
    let database = std::fs::read(Path::new(&out).join("etcd/snapshot.db"))?;
    ensure!(String::from_utf8_lossy(&database).contains(&format!("/registry/minions/{node}")));
    holds_the_authorities(&bed, out.as_ref()).await
}

async fn holds_the_authorities(bed: &Bed, folder: &Path) -> Result<()> {
    let mut seen = BTreeSet::new();
    for (suffix, files) in [
        ("ca", ["ca.crt", "ca.key"]),
        ("etcd", ["etcd/ca.crt", "etcd/ca.key"]),
        ("proxy", ["front-proxy-ca.crt", "front-proxy-ca.key"]),
        ("sa", ["sa.pub", "sa.key"]),
    ] {
        let secret = bed.api::<Secret>().get(&format!("{CLUSTER}-{suffix}")).await?.data.unwrap_or_default();
        for (value, file) in secret.into_values().zip(files) {
            ensure!(std::fs::read(folder.join("pki").join(file))? == value.0, "pki/{file} differs");
            seen.insert(value.0);
        }
    }
    ensure!(seen.len() == 8);
    Ok(())
}

/// Returns its public half.
async fn new_key(file: &str) -> Result<String> {
    tools::quietly("age-keygen", &["-o", file]).await?;
    Ok(tools::quietly("age-keygen", &["-y", file]).await?.trim().into())
}

/// The reason and version of each encrypted snapshot in the policy's store.
async fn kept(bed: &Bed) -> Result<Vec<String>> {
    let listed = data(bed, "etcd list -o json").await?;
    let items = listed["items"].as_array().into_iter().flatten().filter(|item| item["encrypted"] == true);
    Ok(items.map(|it| format!("{} {}", it["reason"], it["kubernetesVersion"]).replace('"', "")).collect())
}

async fn data(bed: &Bed, line: &str) -> Result<Value> {
    Ok(serde_json::from_str(&bed.refit_line(line, 0).await?)?)
}

async fn refused(bed: &Bed, line: &str, words: &str) -> Result<()> {
    let ran = bed.refit(&line.split(' ').collect::<Vec<_>>()).await?;
    ensure!(ran.code == 1 && ran.stderr.contains(words) && ran.stderr.contains("Remedy"), "{ran:?}");
    Ok(())
}
