//! Listing the kinds that an [`Inventory`](refit_planner::inventory::Inventory) is made of.

use futures::future::join_all;
use kube::api::ListParams;
use kube::core::{ApiResource, DynamicObject, ListMeta, Request};
use kube::{Client, Resource};
use refit_api::bootstrap::{KubeadmConfig, KubeadmConfigTemplate};
use refit_api::cluster::{Cluster, Machine, MachineDeployment, MachineDrainRule, MachineSet};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::host::BareMetalHost;
use refit_api::ipam::{IpAddress, IpPool};
use refit_api::metal3::{Metal3DataTemplate, Metal3Machine, Metal3MachineTemplate};
use refit_api::policy::UpgradePolicy;
use refit_api::upgrade::ClusterUpgrade;
use refit_planner::words;
use serde_json::{Map, Value};

use super::DEADLINE;

/// kubectl's own.
const PAGE: u32 = 500;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the API server does not serve {kinds}: point --kubeconfig or --context at the management cluster, \
         which needs refit's CRDs or those of Cluster API and Metal3 at v1beta2"
    )]
    NotServed { kinds: String },
    #[error("this account may not list {kinds} in {scope}: ask for the verb list on these")]
    Forbidden { kinds: String, scope: String },
    #[error("the API server does not accept these credentials: renew them, or choose another --context")]
    Unauthorized,
    #[error("cannot list {kind} in {scope}: {cause}")]
    Failed { kind: String, scope: String, cause: String },
}

#[derive(Debug, PartialEq)]
pub(crate) enum Failure {
    NotServed,
    Forbidden,
    Unauthorized,
    Other(String),
}

pub(super) fn of<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

/// Without one of these, a plan would be wrong.
fn required() -> [ApiResource; 11] {
    [
        of::<Cluster>(),
        of::<KubeadmControlPlane>(),
        of::<MachineDeployment>(),
        of::<MachineSet>(),
        of::<Machine>(),
        of::<KubeadmConfig>(),
        of::<KubeadmConfigTemplate>(),
        of::<Metal3Machine>(),
        of::<Metal3MachineTemplate>(),
        of::<Metal3DataTemplate>(),
        of::<BareMetalHost>(),
    ]
}

/// Without one of these, it only lacks a check.
fn optional() -> [ApiResource; 5] {
    [
        of::<ClusterUpgrade>(),
        of::<IpPool>(),
        of::<IpAddress>(),
        of::<MachineDrainRule>(),
        of::<UpgradePolicy>(),
    ]
}

/// Every kind that [`objects`] lists.
pub fn kinds() -> Vec<ApiResource> {
    required().into_iter().chain(optional()).collect()
}

#[derive(Debug, Default)]
pub struct Listing {
    /// With `apiVersion` and `kind`.
    pub objects: Vec<Value>,
    /// The optional kinds that this account may not list.
    pub refused: Vec<String>,
}

/// The objects of a [`listing`].
pub async fn objects(client: &Client, namespace: Option<&str>) -> Result<Vec<Value>, Error> {
    Ok(listing(client, namespace).await?.objects)
}

/// What an inventory is made of, in one namespace or in all.
pub async fn listing(client: &Client, namespace: Option<&str>) -> Result<Listing, Error> {
    listing_of(client, namespace, &kinds()).await
}

/// Any kind but the [`optional`] ones must be served and allowed.
pub(super) async fn listing_of(
    client: &Client,
    namespace: Option<&str>,
    kinds: &[ApiResource],
) -> Result<Listing, Error> {
    let lists = join_all(kinds.iter().map(|kind| list(client, kind, namespace))).await;

    let scope = namespace.map_or("all namespaces".into(), |name| format!("the namespace {name}"));
    let (mut found, mut unserved, mut forbidden) = (Listing::default(), Vec::new(), Vec::new());
    for (kind, listed) in kinds.iter().zip(lists) {
        let name = format!("{}.{}", kind.plural, kind.group);
        match listed {
            Ok(items) => found.objects.extend(items),
            Err(Failure::NotServed) if optional().contains(kind) => {}
            Err(Failure::Forbidden) if optional().contains(kind) => found.refused.push(kind.kind.clone()),
            Err(Failure::NotServed) => unserved.push(format!("{name}/{}", kind.version)),
            Err(Failure::Forbidden) => forbidden.push(name),
            Err(Failure::Unauthorized) => return Err(Error::Unauthorized),
            Err(Failure::Other(cause)) => return Err(Error::Failed { kind: name, scope, cause }),
        }
    }
    if !forbidden.is_empty() {
        return Err(Error::Forbidden { kinds: forbidden.join(", "), scope });
    }
    if !unserved.is_empty() {
        return Err(Error::NotServed { kinds: words::list(unserved) });
    }
    Ok(found)
}

#[derive(serde::Deserialize)]
struct Page {
    #[serde(default)]
    metadata: ListMeta,
    items: Vec<Map<String, Value>>,
}

pub(crate) async fn list(
    client: &Client,
    kind: &ApiResource,
    namespace: Option<&str>,
) -> Result<Vec<Value>, Failure> {
    let (mut objects, mut params) = (Vec::new(), ListParams::default().limit(PAGE));
    loop {
        let Page { metadata, items } = page(client, kind, namespace, &params).await?;
        objects.extend(items.into_iter().map(|mut object| {
            object.insert("apiVersion".into(), kind.api_version.clone().into());
            object.insert("kind".into(), kind.kind.clone().into());
            Value::Object(object)
        }));
        params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(objects);
        }
    }
}

async fn page(
    client: &Client,
    kind: &ApiResource,
    namespace: Option<&str>,
    params: &ListParams,
) -> Result<Page, Failure> {
    let request = Request::new(DynamicObject::url_path(kind, namespace)).list(params);
    let request = request.map_err(|error| Failure::Other(error.to_string()))?;
    match tokio::time::timeout(DEADLINE, client.request(request)).await {
        Ok(Ok(page)) => Ok(page),
        Ok(Err(kube::Error::Api(status))) => Err(match status.code {
            401 => Failure::Unauthorized,
            403 => Failure::Forbidden,
            404 => Failure::NotServed,
            code => {
                Failure::Other(format!("the API server answers {code}: {}", words::quote(&status.message)))
            }
        }),
        Ok(Err(error)) => Err(Failure::Other(format!(
            "the API server gives no usable answer ({}); check the kubeconfig and the network",
            super::root_cause(&error)
        ))),
        Err(_) => Err(Failure::Other(format!("the API server did not answer in {} s", DEADLINE.as_secs()))),
    }
}
