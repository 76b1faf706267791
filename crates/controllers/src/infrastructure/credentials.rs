//! The cluster's label on the Secret of a host's BMC, by which backups find it.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use refit_api::host::BareMetalHost;
use refit_api::keys::label;

use crate::kit::{Context, Result, Tag, objects};

fn secret_name(host: &BareMetalHost) -> Option<&str> {
    host.spec.bmc.as_ref().map(|bmc| bmc.credentials_name.as_str()).filter(|name| !name.is_empty())
}

/// A Secret that the hosts of several clusters share keeps the first label that it got.
pub async fn label(ctx: &Context, host: &BareMetalHost) -> Result<()> {
    let Some((name, cluster)) = secret_name(host).zip(objects::cluster_name(host)) else { return Ok(()) };
    let namespace = objects::namespace(host);
    // The cache holds the Secrets that have the label.
    if ctx.cached().get::<Secret>(namespace, name).await?.is_none()
        && let Some(secret) = ctx.live().get::<Secret>(namespace, name).await?
    {
        let add = |secret: &mut Secret| {
            secret.labels_mut().entry(label::CLUSTER_NAME.into()).or_insert_with(|| cluster.into());
        };
        ctx.update(&secret, add).await?;
    }
    Ok(())
}

/// Takes the label off, unless another host of the cluster has the same Secret.
pub async fn unlabel(ctx: &Context, host: &BareMetalHost) -> Result<()> {
    let Some((name, cluster)) = secret_name(host).zip(objects::cluster_name(host)) else { return Ok(()) };
    let namespace = objects::namespace(host);
    let shares =
        |other: &BareMetalHost| other.metadata.name != host.metadata.name && secret_name(other) == Some(name);
    if !ctx.find(namespace, Tag::Cluster(cluster)).await.iter().any(|other| shares(other))
        && let Some(secret) = ctx.live().get::<Secret>(namespace, name).await?
        && objects::cluster_name(&*secret) == Some(cluster)
    {
        ctx.update(&secret, |secret| drop(secret.labels_mut().remove(label::CLUSTER_NAME))).await?;
    }
    Ok(())
}
