//! A cluster's Secrets. Each is fetched by its name, so that no right to list them is needed.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt};
use refit_snapshot::ClusterName;
use serde_json::Value;

use super::Error;
use crate::kit;

const READS_AT_ONCE: usize = 16;
/// The suffix of each authority's Secret, and where kubeadm keeps its two halves.
pub const PKI: [(&str, &str, &str); 4] = [
    ("ca", refit_snapshot::CA, "pki/ca.key"),
    ("etcd", "pki/etcd/ca.crt", "pki/etcd/ca.key"),
    ("proxy", "pki/front-proxy-ca.crt", "pki/front-proxy-ca.key"),
    ("sa", "pki/sa.pub", "pki/sa.key"),
];

pub struct Secrets {
    cluster: String,
    pub found: Vec<Secret>,
    /// Those that an object names, but that do not exist.
    pub missing: Vec<String>,
}

impl Secrets {
    /// The authorities, the kubeconfig, and those of the namespace that these objects name.
    pub async fn read(client: &Client, cluster: &ClusterName, objects: &[Value]) -> Result<Self, Error> {
        let suffixes = PKI.map(|(suffix, ..)| suffix).into_iter().chain(["kubeconfig"]);
        let mut names: BTreeSet<_> = suffixes.map(|suffix| format!("{}-{suffix}", cluster.name)).collect();
        objects.iter().for_each(|object| named_in(&object["spec"], &cluster.namespace, &mut names));

        let fetch = |name: String| async move { get(client, &cluster.namespace, &name).await };
        let found: Vec<_> =
            stream::iter(names.clone()).map(fetch).buffered(READS_AT_ONCE).try_collect().await?;
        let missing =
            names.into_iter().zip(&found).filter(|(_, it)| it.is_none()).map(|(name, _)| name).collect();
        Ok(Self { cluster: cluster.name.clone(), found: found.into_iter().flatten().collect(), missing })
    }

    /// A value of the Secret `<cluster>-<suffix>`.
    pub fn value(&self, suffix: &str, key: &str) -> Result<String, Error> {
        let name = format!("{}-{suffix}", self.cluster);
        let value = self.found.iter().find(|it| it.name_any() == name).and_then(|secret| text(secret, key));
        let remedy = "wait until the cluster is up, or put the Secret back";
        value.ok_or_else(|| Error::refused(format!("there is no Secret/{name} with the key {key}"), remedy))
    }

    /// The authorities, by their paths below `/etc/kubernetes`.
    pub fn pki(&self) -> Result<BTreeMap<String, Vec<u8>>, Error> {
        let mut files = BTreeMap::new();
        for (suffix, certificate, key) in PKI {
            files.insert(certificate.into(), self.value(suffix, "tls.crt")?.into());
            // An authority's key may be kept elsewhere.
            files.extend(self.value(suffix, "tls.key").ok().map(|pem| (key.into(), pem.into())));
        }
        Ok(files)
    }
}

pub async fn get(client: &Client, namespace: &str, name: &str) -> Result<Option<Secret>, Error> {
    let api = Api::<Secret>::namespaced(client.clone(), namespace);
    kit::call(format!("read Secret/{name}"), api.get_opt(name)).await.map_err(|error| {
        let status = match &error {
            kit::Error::Api { source, .. } if let kube::Error::Api(status) = &**source => Some(status.code),
            _ => None,
        };
        // The error's own words might quote the Secret.
        match status {
            Some(403) => {
                Error::refused(format!("this account may not read Secret/{name}"), "give it the verb get")
            }
            _ => Error::refused(
                format!("Secret/{name} could not be fetched"),
                "try again once the API server answers",
            ),
        }
    })
}

pub fn text(secret: &Secret, key: &str) -> Option<String> {
    let value = secret.data.as_ref()?.get(key).filter(|value| !value.0.is_empty())?;
    Some(String::from_utf8_lossy(&value.0).into())
}

/// By the names of the fields, which are the same in every kind and template. A policy's credentials are not
/// among them: a store must not hold its own keys.
fn named_in(value: &Value, namespace: &str, names: &mut BTreeSet<String>) {
    value.as_array().into_iter().flatten().for_each(|item| named_in(item, namespace, names));
    for (field, value) in value.as_object().into_iter().flatten() {
        let is_local = value["namespace"].as_str().is_none_or(|it| it.is_empty() || it == namespace);
        let name = match field.as_str() {
            "dataSecretName" | "credentialsName" | "preprovisioningNetworkDataName" => value.as_str(),
            "secret" | "userData" | "metaData" | "networkData" if is_local => value["name"].as_str(),
            _ => None,
        };
        let is_name = |name: &&str| {
            name.starts_with(char::is_alphanumeric)
                && name.chars().all(|it| it.is_ascii_alphanumeric() || "-.".contains(it))
        };
        names.extend(name.filter(is_name).map(String::from));
        named_in(value, namespace, names);
    }
}
