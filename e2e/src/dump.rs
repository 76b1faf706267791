//! Dumps of a namespace's objects, and loading one into a management cluster.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DynamicObject, ObjectList, Patch};
use kube::{Api, Client, ResourceExt};
use refit_api::Version;
use refit_api::bootstrap::EncryptionAlgorithm;
use refit_api::keys::{SECRET_TYPE, annotation, label};
use refit_kubeadm::certificates::{DAY, generate_ca};
use serde_json::{Value, json};

use crate::bed::Bed;
use crate::clusterctl::{Census, recreate};
use crate::tools;

/// What a dump has in place of the namespace and the endpoint that it was made with: metal3-dev-env's.
const NAMESPACE: &str = "metal3";
const VIP: &str = "192.168.111.249";
const PORT: &str = "6443";

/// What each release has stored, oldest first. They are never edited.
pub fn frozen() -> Result<Vec<PathBuf>> {
    let files = std::fs::read_dir(tools::in_checkout("e2e/frozen"))?;
    let mut paths = files.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort_by_key(|path| path.file_stem()?.to_str()?.parse::<Version>().ok());
    Ok(paths)
}

/// Writes the objects of a bed's settled cluster, less its Secrets.
pub async fn write(bed: &Bed, path: &Path) -> Result<()> {
    let mut objects = Census::at_rest(bed, &bed.client).await?.objects;
    objects.retain(|object| object.types.as_ref().is_some_and(|types| types.kind != "Secret"));
    let mut text =
        String::from("{\"apiVersion\": \"v1\", \"kind\": \"List\", \"metadata\": {}, \"items\": [\n");
    text += &objects.iter().map(|object| json!(object).to_string()).collect::<Vec<_>>().join(",\n");
    let (host, port) = (bed.endpoint().ip(), bed.endpoint().port());
    for (from, to) in [
        (bed.namespace.clone(), NAMESPACE.to_owned()),
        (format!("\"{host}\""), format!("\"{VIP}\"")),
        (format!("{host}:"), format!("{VIP}:")),
        (format!(":{port}"), format!(":{PORT}")),
    ] {
        text = text.replace(&from, &to);
    }
    Ok(std::fs::write(path, text + "\n]}\n")?)
}

/// The objects, in this namespace and with loopback in place of every private address.
pub fn read(path: &Path, namespace: &str, endpoint: SocketAddr) -> Result<Vec<DynamicObject>> {
    let mut list: Value = serde_saphyr::from_str(&std::fs::read_to_string(path)?)?;
    let mut text = list.to_string();
    for (from, to) in [
        (format!("\"{NAMESPACE}\""), format!("\"{namespace}\"")),
        (format!("\"{NAMESPACE}/"), format!("\"{namespace}/")),
        (format!("//{NAMESPACE}/"), format!("//{namespace}/")),
        (VIP.into(), endpoint.ip().to_string()),
        (format!(":{PORT}"), format!(":{}", endpoint.port())),
        ("192.168.".into(), "127.168.".into()),
        ("172.22.".into(), "127.22.".into()),
    ] {
        text = text.replace(&from, &to);
    }
    list = serde_json::from_str(&text)?;
    let mut objects = serde_json::from_value::<ObjectList<DynamicObject>>(list)?.items;
    objects.iter_mut().for_each(renumber);
    Ok(objects)
}

/// An object that is created anew is at its first generation, and what spoke of its last must speak of that.
fn renumber(object: &mut DynamicObject) {
    let Some(last) = object.metadata.generation.replace(1) else { return };
    if let Some(observed) = object.data.pointer_mut("/status/observedGeneration").filter(|it| **it == last) {
        *observed = 1.into();
    }
    if let Some(asks) = object.metadata.annotations.as_mut().and_then(|all| all.get_mut(annotation::ASKS)) {
        *asks = asks.replace(&format!("\"generation\":{last}"), "\"generation\":1");
    }
}

/// Creates the objects with their status, and the authorities that a dump leaves out.
pub async fn load(client: &Client, namespace: &str, objects: &[DynamicObject]) -> Result<()> {
    // First, or a manager that is running would make its own.
    for cluster in objects.iter().filter(|it| it.types.as_ref().is_some_and(|types| types.kind == "Cluster"))
    {
        create_authorities(Api::namespaced(client.clone(), namespace), &cluster.name_any()).await?;
    }
    for (object, api) in recreate(client, namespace, objects).await? {
        let (name, status) = (object.name_any(), &object.data["status"]);
        if !status.is_null() {
            api.patch_status(&name, &Default::default(), &Patch::Merge(json!({"status": status}))).await?;
            // That write has taken the status from those who had it.
            let managers = json!({"metadata": {"managedFields": object.managed_fields()}});
            api.patch(&name, &Default::default(), &Patch::Merge(managers)).await?;
        }
    }
    Ok(())
}

async fn create_authorities(secrets: Api<Secret>, cluster: &str) -> Result<()> {
    for purpose in ["ca", "etcd", "proxy", "sa"] {
        let pair = generate_ca(EncryptionAlgorithm::default(), Timestamp::now(), DAY)?;
        let secret = serde_json::from_value(json!({
            "type": SECRET_TYPE,
            "metadata": {"name": format!("{cluster}-{purpose}"), "labels": {label::CLUSTER_NAME: cluster}},
            "stringData": {"tls.crt": pair.cert, "tls.key": pair.key},
        }))?;
        secrets.create(&Default::default(), &secret).await?;
    }
    Ok(())
}
