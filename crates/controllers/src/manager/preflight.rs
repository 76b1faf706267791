//! What must hold before a role starts.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, ListParams};
use kube::{Api, Client, ResourceExt};
use refit_api::host::BareMetalHost;
use tokio::time::{sleep, timeout};

use super::error::cause;
use super::{Error, Role};
use crate::kit::call;
use crate::manifests::served_kinds;

const DEADLINE: Duration = Duration::from_secs(10);
const LOOK_AGAIN: Duration = Duration::from_secs(5);

/// Fails unless the API server answers and serves the kinds that the roles work on.
pub(super) async fn check(client: &Client, server: &str, roles: &BTreeSet<Role>) -> Result<(), Error> {
    require(client, server, &served_kinds(), "apply config/crd").await?;
    if roles.contains(&Role::Infrastructure) {
        let remedy = "install baremetal-operator, or leave infrastructure out of --roles";
        require(client, server, &[ApiResource::erase::<BareMetalHost>(&())], remedy).await?;
    }
    Ok(())
}

async fn require(
    client: &Client,
    server: &str,
    kinds: &[ApiResource],
    remedy: &'static str,
) -> Result<(), Error> {
    let unreachable = |cause| Error::Unreachable { server: server.into(), cause };
    let mut missing = Vec::new();
    for group in kinds.chunk_by(|a, b| a.api_version == b.api_version) {
        let answer = timeout(DEADLINE, client.list_api_group_resources(&group[0].api_version)).await;
        let served = match answer.map_err(|_| unreachable("no answer in time".into()))? {
            Ok(list) => list.resources,
            Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
            Err(error) => return Err(unreachable(cause(&error))),
        };
        let absent = group.iter().filter(|kind| !served.iter().any(|resource| resource.name == kind.plural));
        missing.extend(absent.map(|kind| format!("{} ({})", kind.kind, kind.api_version)));
    }
    if missing.is_empty() { Ok(()) } else { Err(Error::MissingKinds { kinds: missing.join(", "), remedy }) }
}

/// Waits until no pod runs the upstream controller of a role whose Lease would not keep it out.
pub(super) async fn upstream_gone(client: &Client, role: Role) {
    let Some(labels) = role.unleased_upstream() else { return };
    let namespace = role.lease_namespace();
    let pods = Api::<Pod>::namespaced(client.clone(), namespace);
    let running = ListParams::default().labels(labels).fields("status.phase!=Succeeded,status.phase!=Failed");
    let mut said = String::new();
    loop {
        let obstacle = match call(format!("list Pods in {namespace}"), pods.list_metadata(&running)).await {
            Err(error) => error.to_string(),
            Ok(list) => match list.items.first().map(ResourceExt::name_any) {
                None => return,
                Some(pod) => format!(
                    "Pod {namespace}/{pod} runs upstream's controller, which takes no Lease. \
                     Remedy: scale its Deployment to 0"
                ),
            },
        };
        if obstacle != said {
            tracing::warn!(%role, "waiting: {obstacle}");
            said = obstacle;
        }
        sleep(LOOK_AGAIN).await;
    }
}
