//! refit's infrastructure role over the real baremetal-operator, with its fixture in place of Ironic.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams};
use refit_api::cluster::Machine;
use refit_api::host::HostState;
use refit_api::ipam::IpAddress;
use refit_e2e::bed::{Bed, CLUSTER, OLD, Shape, View};
use refit_e2e::management::Management;
use refit_e2e::runner::Scenario;
use refit_e2e::scenario_alone;
use refit_e2e::upstream::{Controller, cede};
use refit_e2e::wait::retry;
use serde_json::{Value, json};

const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario_alone!(baremetal_operator_provisions_and_releases_hosts_with_addresses_from_upstreams_ipam)]
}

async fn baremetal_operator_provisions_and_releases_hosts_with_addresses_from_upstreams_ipam(
    bed: Bed,
    management: Arc<Management>,
) -> Result<()> {
    let _ipam = cede(&bed, &management, &["ipam"]).await?;
    let _operator = Controller::start(&management, "baremetal-operator").await?;
    let mut manifests = bed.manifests(&Shape::new(1, 0, 0)).await?;
    manifests.cluster["spec"]["controlPlaneRef"].take();
    for object in [&manifests.cluster, &manifests.metal3_cluster].into_iter().chain(&shared_objects()) {
        bed.create(object).await?;
    }
    // One at a time, since all of the fixture's hosts share one state.
    for number in 0..2 {
        let name = format!("fixture-{number}");
        for object in host(&name, number) {
            bed.create(&object).await?;
        }
        bed.wait_for("the host is available", |view| view.spares().contains(&name)).await?;
        provision(&bed, &name).await?;
        release(&bed, &name).await?;
    }
    Ok(())
}

async fn provision(bed: &Bed, name: &str) -> Result<()> {
    let url = bed.image(&OLD, "a").await?;
    let spec = json!({
        "image": {"url": url, "checksum": format!("{url}.sha256sum"), "diskFormat": "raw"},
        "hostSelector": {"matchLabels": {"name": name}},
        "dataTemplate": {"name": "fixture"},
    });
    bed.create(&object(&format!("{INFRASTRUCTURE}/v1beta2"), "Metal3Machine", name, json!({"spec": spec})))
        .await?;
    let spec = json!({
        "clusterName": CLUSTER,
        "bootstrap": {"dataSecretName": "user-data"},
        "infrastructureRef": {"apiGroup": INFRASTRUCTURE, "kind": "Metal3Machine", "name": name},
    });
    bed.create(&object("cluster.x-k8s.io/v1beta2", "Machine", name, json!({"spec": spec}))).await?;

    let provisioned =
        |view: &View| view.host(name).filter(|it| it.state() == HostState::Provisioned).cloned();
    let host = bed.wait_to_find("the host is provisioned", provisioned).await?;
    let written = host.status.as_ref().and_then(|status| status.provisioning.image.as_ref());
    ensure!(written.is_some_and(|image| image.url == url), "the host was given {written:?}");
    let reference = host.spec.meta_data.clone().and_then(|it| it.name).context("the host has no metaData")?;
    let mut data = bed.api::<Secret>().get(&reference).await?.data.unwrap_or_default();
    let data: Value = serde_saphyr::from_slice(&data.remove("metaData").context("the Secret is empty")?.0)?;
    let allocated = addresses(bed).await?;
    ensure!(
        json!(allocated) == json!([data["address"]]),
        "the pool gave {allocated:?}, and the host got {data}"
    );
    Ok(())
}

async fn release(bed: &Bed, name: &str) -> Result<()> {
    bed.observer.excuse(name);
    bed.api::<Machine>().delete(name, &DeleteParams::default()).await?;
    let released = |view: &View| view.machines.is_empty() && view.spares().iter().any(|it| it == name);
    let view = bed.wait_for("the host is released", released).await?;
    let host = view.host(name).context("the host is gone")?;
    ensure!(host.spec.image.is_none() && !host.spec.online, "{} keeps {:?}", host.name_any(), host.spec);
    retry(bed.backend.deadline(), || async {
        let kept = addresses(bed).await?;
        ensure!(kept.is_empty(), "{kept:?} is still taken");
        Ok(())
    })
    .await
}

async fn addresses(bed: &Bed) -> Result<Vec<String>> {
    let addresses = bed.api::<IpAddress>().list(&ListParams::default()).await?;
    Ok(addresses.into_iter().map(|address| address.spec.address).collect())
}

fn object(api_version: &str, kind: &str, name: &str, mut fields: Value) -> Value {
    let head = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": {"name": name}}});
    json_patch::merge(&mut fields, &head);
    fields
}

fn shared_objects() -> [Value; 3] {
    let pool = json!({"namePrefix": "fixture", "prefix": 24, "pools": [{"start": "192.0.2.10", "end": "192.0.2.19"}]});
    let meta_data = json!({"ipAddressesFromPool": [{"key": "address", "name": "fixture"}]});
    [
        object("v1", "Secret", "user-data", json!({"stringData": {"value": "#cloud-config\n"}})),
        object("ipam.metal3.io/v1alpha1", "IPPool", "fixture", json!({"spec": pool})),
        object(
            &format!("{INFRASTRUCTURE}/v1beta2"),
            "Metal3DataTemplate",
            "fixture",
            json!({"spec": {"metaData": meta_data}}),
        ),
    ]
}

/// The fixture contacts no BMC, but a host must name one.
fn host(name: &str, number: u8) -> [Value; 2] {
    let spec = json!({
        "online": false,
        "bootMACAddress": format!("02:00:00:00:00:{number:02x}"),
        "bmc": {"address": format!("ipmi://127.0.0.1:{}", 6230 + u16::from(number)), "credentialsName": name},
    });
    [
        object("v1", "Secret", name, json!({"stringData": {"username": "user", "password": "password"}})),
        object("metal3.io/v1alpha1", "BareMetalHost", name, json!({"spec": spec})),
    ]
}
