//! The config drive, put together as baremetal-operator does.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Secret, SecretReference};
use kube::{Api, Client, ResourceExt};
use refit_api::host::BareMetalHost;
use serde_json::{Map, Value};

use super::ConfigDrive;

pub async fn for_host(client: &Client, host: &BareMetalHost) -> Result<ConfigDrive> {
    let namespace = host.namespace().unwrap_or_default();
    let read = async |reference: &Option<SecretReference>, key: &str| -> Result<Option<Vec<u8>>> {
        let Some(SecretReference { name: Some(name), namespace: wanted }) = reference else {
            return Ok(None);
        };
        ensure!(
            wanted.as_ref().is_none_or(|wanted| *wanted == namespace),
            "Secret {name} is in another namespace"
        );
        let secret = Api::<Secret>::namespaced(client.clone(), &namespace).get(name).await;
        let mut data = secret.with_context(|| format!("cannot read Secret {name}"))?.data.unwrap_or_default();
        let value = data.remove(key).or_else(|| data.remove("value"));
        Ok(Some(value.with_context(|| format!("Secret {name} has neither {key} nor value"))?.0))
    };

    let mut meta_data = Map::new();
    meta_data.insert("uuid".into(), host.uid().into());
    meta_data.insert("metal3-namespace".into(), namespace.as_str().into());
    for key in ["metal3-name", "name", "local-hostname", "local_hostname"] {
        meta_data.insert(key.into(), host.name_any().into());
    }
    if let Some(yaml) = read(&host.spec.meta_data, "metaData").await? {
        meta_data.extend(serde_saphyr::from_slice::<Map<String, Value>>(&yaml).context("bad metaData")?);
    }
    let network_data = read(&host.spec.network_data, "networkData").await?;
    Ok(ConfigDrive {
        meta_data,
        user_data: read(&host.spec.user_data, "userData").await?.unwrap_or_default(),
        network_data: network_data
            .map(|yaml| serde_saphyr::from_slice(&yaml))
            .transpose()
            .context("bad networkData")?,
    })
}
