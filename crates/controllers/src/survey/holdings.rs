//! Everything that an API server stores, for a swap.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::Client;
use kube::core::ApiResource;
use refit_api::cluster::MachineHealthCheck;
use refit_api::metal3::Metal3Cluster;
use refit_planner::swap::{Holdings, is_of_interest};
use refit_workload::call;
use serde_json::Value;

use super::objects::{Error, Failure, kinds, list, listing_of, of};

/// Requests to one API server.
const AT_ONCE: usize = 8;

pub struct Stock {
    pub holdings: Holdings,
    /// All that can be written there, at every version.
    pub kinds: Vec<ApiResource>,
}

impl Stock {
    fn new(objects: Vec<Value>, kinds: Vec<ApiResource>) -> Self {
        let served = kinds.iter().map(|kind| (kind.api_version.clone(), kind.kind.clone()));
        Self { holdings: Holdings::new(objects, served), kinds }
    }
}

/// Of the client's namespace. A kind that may not be listed is an error: it could hide a policy or a shared pool.
pub async fn management_stock(client: &Client) -> Result<Stock, Error> {
    let (namespace, more) = (client.default_namespace(), [of::<Metal3Cluster>(), of::<MachineHealthCheck>()]);
    let kinds = Vec::from_iter(kinds().into_iter().chain(more));
    let listing = listing_of(client, Some(namespace), &kinds).await?;
    if !listing.refused.is_empty() {
        let scope = format!("the namespace {namespace}");
        return Err(Error::Forbidden { kinds: listing.refused.join(", "), scope });
    }
    Ok(Stock::new(listing.objects, kinds))
}

/// Of every namespace. `Err` completes "refit ...". What extension API servers hold is not asked for.
pub async fn workload_stock(client: &Client) -> Result<Stock, String> {
    let (definitions, extensions) = (of::<CustomResourceDefinition>(), of::<APIService>());
    let (mut objects, services) = tokio::try_join!(all(client, &definitions), all(client, &extensions))?;
    let foreign = services.iter().filter(|api| api["spec"]["service"].is_object());
    let foreign = BTreeSet::from_iter(foreign.filter_map(|api| api["spec"]["group"].as_str()));
    let kinds = discover(client, &foreign).await.map_err(|error| error.to_string())?;

    let mut listed = BTreeSet::from([&definitions, &extensions].map(|it| (&it.group, &it.kind)));
    let wanted =
        kinds.iter().filter(|kind| is_of_interest(&kind.group, &kind.kind) && !is_converted(kind, &objects));
    let (pods, others): (Vec<_>, Vec<_>) =
        wanted.filter(|kind| listed.insert((&kind.group, &kind.kind))).partition(|kind| kind.kind == "Pod");
    // Pods last, so that none is missed which was started before its controller said that it has stopped.
    for batch in [others, pods] {
        let lists = stream::iter(batch).map(|kind| all(client, kind)).buffer_unordered(AT_ONCE);
        objects.extend(lists.try_concat().await?);
    }
    objects.extend(services);
    Ok(Stock::new(objects, kinds))
}

/// Whether it is a custom resource that can also be had as it is stored. Converting may take a webhook,
/// which the new cluster has yet to run.
fn is_converted(kind: &ApiResource, definitions: &[Value]) -> bool {
    let name = format!("{}.{}", kind.plural, kind.group);
    let definition = definitions.iter().find(|it| it["metadata"]["name"] == name);
    let mut versions = definition.and_then(|it| it["spec"]["versions"].as_array()).into_iter().flatten();
    versions.any(|it| it["storage"] == true && it["served"] == true && it["name"] != kind.version)
}

/// Each kind that can be listed and created, with its group's preferred version first.
async fn discover(client: &Client, but: &BTreeSet<&str>) -> Result<Vec<ApiResource>, refit_workload::Error> {
    let groups = call("list the APIs", client.list_api_groups()).await?.groups;
    let mut versions = vec![(String::new(), "v1".to_owned(), "v1".to_owned())];
    for mut group in groups.into_iter().filter(|group| !but.contains(group.name.as_str())) {
        group.versions.sort_by_key(|version| Some(version) != group.preferred_version.as_ref());
        versions
            .extend(group.versions.into_iter().map(|it| (group.name.clone(), it.version, it.group_version)));
    }
    let kinds = stream::iter(versions).map(async |(group, version, api_version)| {
        let action = format!("list the kinds of {api_version}");
        let found = match group.is_empty() {
            true => call(action, client.list_core_api_resources(&version)).await?,
            false => call(action, client.list_api_group_resources(&api_version)).await?,
        };
        let stored = found.resources.into_iter().filter(|it| {
            !it.name.contains('/')
                && ["list", "create"].iter().all(|verb| it.verbs.iter().any(|own| own == verb))
        });
        Ok(Vec::from_iter(stored.map(|it| ApiResource {
            group: group.clone(),
            version: version.clone(),
            api_version: api_version.clone(),
            kind: it.kind,
            plural: it.name,
        })))
    });
    kinds.buffered(AT_ONCE).try_concat().await
}

async fn all(client: &Client, kind: &ApiResource) -> Result<Vec<Value>, String> {
    let cause = match list(client, kind, None).await {
        Ok(objects) => return Ok(objects),
        // Its CRD has just been deleted.
        Err(Failure::NotServed) => return Ok(Vec::new()),
        Err(Failure::Forbidden | Failure::Unauthorized) => {
            "the cluster's kubeconfig Secret does not allow it".into()
        }
        Err(Failure::Other(cause)) => cause,
    };
    Err(format!("cannot list {} at {}: {cause}", kind.plural, kind.api_version))
}
