//! Installing where upstream's providers are. Their pods do nothing here, and their webhooks match no object.

use anyhow::{Result, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::jiff::Timestamp;
use refit_api::keys::label;
use refit_controllers::manager::Role;
use refit_controllers::manifests;
use refit_e2e::management::{Blank, upstream_data};
use refit_kubeadm::certificates::{DAY, generate_ca};
use serde_json::{Value, json};
use strum::VariantArray;

use crate::site::{ALL, Site, items, says, text};

const CONVERTED: &str = "machinedrainrules.cluster.x-k8s.io";
const PROVIDERS: &str = "deployments --all-namespaces --selector=cluster.x-k8s.io/provider";

/// Upstream's CRDs if they are at hand, else refit's, marked as upstream's components mark them.
fn crds() -> Result<Vec<Value>> {
    let mut crds = manifests::objects(Role::VARIANTS);
    crds.retain(|object| object["kind"] == "CustomResourceDefinition");
    if let Some(folder) = upstream_data() {
        let read = |file: std::io::Result<std::fs::DirEntry>| {
            Ok(serde_saphyr::from_str(&std::fs::read_to_string(file?.path())?)?)
        };
        crds = std::fs::read_dir(folder.join("crds"))?.map(read).collect::<Result<_>>()?;
    }
    let role = |crd: &Value| Role::defining(text(&crd["spec"]["group"])).filter(|role| role.replaces());
    crds.retain(|crd| role(crd).is_some());
    let authority = ByteString(generate_ca(Default::default(), Timestamp::now(), DAY)?.cert.into());
    let service = json!({"namespace": "upstream", "name": "converter", "path": "/convert"});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"service": service, "caBundle": authority}});
    for crd in &mut crds {
        let labels = json!({label::PROVIDER: role(crd).map(Role::provider), label::REFIT.0: null});
        let marks = json!({"labels": labels, "annotations": {"cert-manager.io/inject-ca-from": "upstream/serving-cert"}});
        json_patch::merge(crd, &json!({"metadata": marks, "spec": {"conversion": null}}));
        if crd["metadata"]["name"] == CONVERTED {
            crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
        }
    }
    Ok(crds)
}

fn provider(role: Role) -> [Value; 2] {
    let (name, labels) = (role.provider(), json!({label::PROVIDER: role.provider()}));
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "manager", "image": "upstream", "args": ["--namespace", "metal3"]}]}});
    let webhook = json!({
        "name": "validation.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"namespace": "upstream", "name": name}},
    });
    [
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": name, "namespace": "upstream", "labels": labels},
            "spec": {"replicas": if role == Role::Core { 2 } else { 1 }, "selector": {"matchLabels": labels}, "template": pod},
        }),
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": name, "labels": labels},
            "webhooks": [webhook],
        }),
    ]
}

async fn upstream_is_stopped(site: &Site) -> Result<()> {
    let providers = site.get(PROVIDERS).await?;
    ensure!(items(&providers["items"]).all(|it| it["spec"]["replicas"] == 0), "upstream still runs");
    Ok(())
}

pub async fn upstream_is_left_alone_or_taken_over_and_handed_back(site: &Site) -> Result<()> {
    site.kubectl("create namespace upstream", &[]).await?;
    site.kubectl("create serviceaccount default --namespace=upstream", &[]).await?;
    let mut objects = crds()?;
    objects.extend(Role::VARIANTS.iter().copied().filter(|role| role.replaces()).flat_map(provider));
    site.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()).await?;
    site.kubectl(&format!("wait {PROVIDERS} --for=condition=Available --timeout=120s"), &[]).await?;
    let (upstream, pods) = (site.installed().await?, site.uids("pods").await?);
    let converter =
        async || anyhow::Ok(site.get(&format!("crd/{CONVERTED}")).await?["spec"]["conversion"].take());
    let theirs = converter().await?;

    says(
        &site.refit("install --roles ipam,upgrade", 3).await?,
        &["RoleTaken", "Deployment/upstream/ipam-metal3"],
    )?;
    says(&site.refit("install", 0).await?, &["Leave to other providers: core, bootstrap", "Create 2 CRDs"])?;
    site.runs(&["upgrade"]).await?;
    let (beside, running) = (site.installed().await?, site.uids("pods").await?);
    ensure!(
        upstream.iter().all(|(title, it)| beside.get(title) == Some(it)),
        "upstream's objects were changed"
    );
    ensure!(pods.iter().all(|pod| running.contains(pod)), "upstream was restarted");

    site.load_cluster().await?;
    let (cluster, machines) = ("cluster/lab --namespace=metal3", site.uids("machines").await?);
    site.patch(
        cluster,
        "merge",
        json!({"spec": {"topology": {"classRef": {"name": "a"}, "version": "v1.34.3"}}}),
    )
    .await?;
    let core = "deployment/cluster-api --namespace=upstream";
    site.kubectl(&format!("label {core} kustomize.toolkit.fluxcd.io/name=capi"), &[]).await?;
    let refused = site.refit("install --take-over --yes", 3).await?;
    says(&refused, &["UnsupportedKind Cluster/metal3/lab", "spec.topology", "Flux manages it"])?;
    site.patch(cluster, "merge", json!({"spec": {"topology": null}})).await?;
    site.kubectl(&format!("label {core} kustomize.toolkit.fluxcd.io/name-"), &[]).await?;

    says(
        &site.refit(&format!("install --take-over --yes --image refit{}", Blank::MISMATCHED), 3).await?,
        &["rolled back"],
    )?;
    site.is_as(&beside).await?;
    ensure!(converter().await? == theirs, "upstream's authority was not put back");

    // Metal3's controllers heed no Lease, so they stay stopped while a pod of refit's may run.
    let stuck = format!("install --take-over --yes --timeout 10 --image refit{}", Blank::STUCK);
    says(&site.refit(&stuck, 1).await?, &["The rollback is unfinished", "has not ended"])?;
    upstream_is_stopped(site).await?;
    site.remove_stuck_pods().await?;
    says(&site.refit("install", 3).await?, &["rolled back"])?;
    site.is_as(&beside).await?;

    site.interrupt("install --take-over --yes", "Applying").await?;
    site.refit("install", 0).await?;
    site.runs(ALL).await?;
    let ours = site.installed().await?;
    let hooks: Vec<_> = ours.keys().filter(|title| title.starts_with("ValidatingWebhook")).collect();
    ensure!(hooks == ["ValidatingWebhookConfiguration/refit"], "the webhooks are {hooks:?}");
    ensure!(!json!(ours).to_string().contains("inject-ca-from"), "cert-manager would replace a caBundle");
    upstream_is_stopped(site).await?;
    says(&ours["Deployment/refit-manager"].to_string(), &["--namespace=metal3"])?;
    site.get(&format!(
        "machines.v1beta1.cluster.x-k8s.io,{} --all-namespaces",
        CONVERTED.replacen('.', ".v1beta1.", 1)
    ))
    .await?;
    says(&site.refit("install --take-over", 0).await?, &["goes on running"])?;

    says(&site.refit("uninstall --yes", 0).await?, &["Start Deployment/upstream/cluster-api again"])?;
    site.kubectl("delete clusterupgrades,upgradepolicies --all --namespace=metal3", &[]).await?;
    site.kubectl("delete crd --selector=app.kubernetes.io/name=refit", &[]).await?;
    site.is_as(&upstream).await?;
    ensure!(converter().await? == theirs, "upstream's authority was not handed back");
    ensure!(site.uids("machines").await? == machines, "Machines came or went");
    Ok(())
}
