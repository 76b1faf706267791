//! The Secrets that hold a cluster's authorities and its administrator's kubeconfig.

use std::sync::Arc;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::bootstrap::KubeadmConfigSpec;
use refit_api::cluster::Cluster;
use refit_api::keys::{SECRET_TYPE, label};
use refit_kubeadm::certificates::{self, ClusterCertificates, DAY, KeyPair};
use refit_kubeadm::kubeconfig;
use refit_planner::{Blocker, Code};

use super::{Context, Result, objects};

const CERT: &str = "tls.crt";
const KEY: &str = "tls.key";
const KUBECONFIG: &str = "value";
const DEFAULT_CA_DAYS: u32 = 3650;

/// Displays as the suffix of its Secret's name.
#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
enum Purpose {
    Ca,
    Proxy,
    Sa,
    Etcd,
    ApiserverEtcdClient,
}

/// The cluster's key pairs. Those that are missing are generated for `owner` if `may_generate`, which
/// must be false once any host has the old ones, and are a blocker otherwise. A Secret that the
/// operator supplied is never changed; without the cluster's label it is not watched either.
pub async fn ensure(
    ctx: &Context,
    cluster: &Cluster,
    owner: &OwnerReference,
    spec: &KubeadmConfigSpec,
    may_generate: bool,
) -> Result<ClusterCertificates> {
    let external = spec.external_etcd();
    let pair = async |purpose| -> Result<KeyPair> {
        let name = secret_name(cluster, purpose);
        if let Some(secret) = find(ctx, cluster, &name).await? {
            return Ok(read(&*adopt(ctx, secret, owner).await?, purpose)?);
        }
        if external && matches!(purpose, Purpose::Etcd | Purpose::ApiserverEtcdClient) {
            let remedy = "create it with the external etcd's tls.crt, and for the client its tls.key";
            return Err(blocker(&name, "it does not exist, and etcd is external", remedy).into());
        }
        if !may_generate {
            let message = "it does not exist, and hosts would not trust a new one";
            return Err(blocker(&name, message, RESTORE).into());
        }
        let pair = generate(purpose, spec).await.map_err(|cause| {
            blocker(&name, cause, "check the clusterConfiguration's caCertificateValidityPeriodDays")
        })?;
        ctx.create(&secret(cluster, &name, owner, [(CERT, &pair.cert), (KEY, &pair.key)])).await?;
        Ok(pair)
    };
    let (ca, front_proxy, service_account, etcd) =
        tokio::join!(pair(Purpose::Ca), pair(Purpose::Proxy), pair(Purpose::Sa), pair(Purpose::Etcd));
    Ok(ClusterCertificates {
        ca: ca?,
        front_proxy: front_proxy?,
        service_account: service_account?,
        etcd: etcd?,
        etcd_client: if external { Some(pair(Purpose::ApiserverEtcdClient).await?) } else { None },
    })
}

/// The cluster's CA alone, which is all that a worker needs.
pub async fn ca(ctx: &Context, cluster: &Cluster) -> Result<KeyPair> {
    let name = secret_name(cluster, Purpose::Ca);
    let secret =
        find(ctx, cluster, &name).await?.ok_or_else(|| blocker(&name, "it does not exist", RESTORE))?;
    Ok(read(&secret, Purpose::Ca)?)
}

/// Creates `<cluster>-kubeconfig`, and renews it once half of its year is over. One that the operator
/// supplied is left alone.
pub async fn ensure_kubeconfig(
    ctx: &Context,
    cluster: &Cluster,
    owner: &OwnerReference,
    ca: &KeyPair,
) -> Result<()> {
    let (name, now) = (secret_name(cluster, "kubeconfig"), Timestamp::now());
    let issue = |server: Option<String>| {
        let endpoint = || Some(format!("https://{}", cluster.spec.control_plane_endpoint.authority()?));
        let server = server.or_else(endpoint).ok_or_else(|| {
            let remedy = "set spec.controlPlaneEndpoint on the Cluster or on its infrastructure";
            Blocker::new(Code::InfrastructureNotReady, objects::title(cluster), "it has no endpoint", remedy)
        })?;
        kubeconfig::admin(objects::name(cluster), &server, ca, now).map_err(|error| {
            let remedy = format!("correct it, or supply Secret/{name} with the cluster's label yourself");
            blocker(
                &secret_name(cluster, Purpose::Ca),
                format!("it cannot sign a kubeconfig: {error}"),
                remedy,
            )
        })
    };
    let Some(found) = find(ctx, cluster, &name).await? else {
        ctx.create(&secret(cluster, &name, owner, [(KUBECONFIG, &issue(None)?)])).await?;
        return Ok(());
    };
    let found = adopt(ctx, found, owner).await?;
    let current = text(&found, KUBECONFIG);
    let aging = kubeconfig::expiry(current.as_bytes()).is_some_and(|at| at < now + kubeconfig::VALIDITY / 2);
    if aging && is_generated(&found) && !ca.key.is_empty() {
        let renewed = ByteString(issue(kubeconfig::server(&current))?.into());
        ctx.update(&found, |secret| {
            secret.data.get_or_insert_default().insert(KUBECONFIG.into(), renewed);
        })
        .await?;
        ctx.announce(cluster, "KubeconfigRenewed", format!("Renewed the certificate in Secret/{name}"));
    }
    Ok(())
}

/// Metadata for an object that belongs to the cluster, and goes with `owner`.
pub fn metadata(cluster: &Cluster, name: &str, owner: &OwnerReference) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.into()),
        namespace: cluster.namespace(),
        labels: Some([(label::CLUSTER_NAME.into(), cluster.name_any())].into()),
        owner_references: Some(vec![owner.clone()]),
        ..Default::default()
    }
}

/// A Secret as Cluster API makes them.
pub fn secret<const N: usize>(
    cluster: &Cluster,
    name: &str,
    owner: &OwnerReference,
    data: [(&str, &str); N],
) -> Secret {
    Secret {
        metadata: metadata(cluster, name, owner),
        type_: Some(SECRET_TYPE.into()),
        data: Some(data.map(|(key, value)| (key.into(), ByteString(value.into()))).into()),
        ..Default::default()
    }
}

/// Makes a controlling `owner` the controller of a generated Secret, as after a restore from backup.
pub async fn adopt(ctx: &Context, secret: Arc<Secret>, owner: &OwnerReference) -> Result<Arc<Secret>> {
    let controlled = objects::controller_of(&*secret).is_some_and(|known| known.uid == owner.uid);
    if controlled || owner.controller != Some(true) || !is_generated(&secret) {
        return Ok(secret);
    }
    ctx.update(&secret, |secret| {
        let owners = secret.owner_references_mut();
        owners.retain(|known| known.controller != Some(true) && known.uid != owner.uid);
        owners.push(owner.clone());
    })
    .await
}

const RESTORE: &str = "restore it from a backup, or from /etc/kubernetes/pki on a control-plane host";

fn secret_name(cluster: &Cluster, suffix: impl std::fmt::Display) -> String {
    format!("{}-{suffix}", objects::name(cluster))
}

fn blocker(secret: &str, message: impl Into<String>, remedy: impl Into<String>) -> Blocker {
    Blocker::new(Code::CertificatesMissing, format!("Secret/{secret}"), message, remedy)
}

/// The cache has only labelled Secrets, and may not have one that was just made.
async fn find(ctx: &Context, cluster: &Cluster, name: &str) -> Result<Option<Arc<Secret>>> {
    match ctx.cached().get(objects::namespace(cluster), name).await? {
        None => ctx.live().get(objects::namespace(cluster), name).await,
        found => Ok(found),
    }
}

fn is_generated(secret: &Secret) -> bool {
    secret.type_.as_deref() == Some(SECRET_TYPE)
}

fn text(secret: &Secret, key: &str) -> String {
    let value = secret.data.as_ref().and_then(|data| data.get(key));
    value.map(|bytes| String::from_utf8_lossy(&bytes.0).into()).unwrap_or_default()
}

fn read(secret: &Secret, purpose: Purpose) -> Result<KeyPair, Blocker> {
    let pair = KeyPair { cert: text(secret, CERT), key: text(secret, KEY) };
    let has_cert = match purpose {
        Purpose::Sa => !pair.cert.is_empty(),
        _ => certificates::ca_hashes(&pair.cert).is_ok(),
    };
    // An authority may keep its key elsewhere; these two are of no use without.
    let has_key = !pair.key.is_empty() || !matches!(purpose, Purpose::Sa | Purpose::ApiserverEtcdClient);
    if has_cert && has_key {
        return Ok(pair);
    }
    let message = format!("its {} is missing or unreadable", if has_cert { KEY } else { CERT });
    Err(blocker(objects::name(secret), message, "put it there, in PEM"))
}

async fn generate(purpose: Purpose, spec: &KubeadmConfigSpec) -> Result<KeyPair, String> {
    let config = &spec.cluster_configuration;
    let algorithm = config.encryption_algorithm.unwrap_or_default();
    let days = config.ca_certificate_validity_period_days.and_then(|days| days.try_into().ok());
    let validity = days.filter(|days| *days > 0).unwrap_or(DEFAULT_CA_DAYS) * DAY;
    let generated = tokio::task::spawn_blocking(move || match purpose {
        Purpose::Sa => certificates::generate_service_account(algorithm),
        _ => certificates::generate_ca(algorithm, Timestamp::now(), validity),
    });
    generated.await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
}
