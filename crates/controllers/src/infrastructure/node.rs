//! Finding the Node that a provisioned host became, and labelling it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::cluster::Cluster;
use refit_api::host::BareMetalHost;
use refit_api::keys::label;
use refit_api::metal3::{Metal3Cluster, Metal3Machine};
use refit_planner::node::{provider_id, takes_host_label};
use refit_planner::{Blocker, Code, words};
use refit_workload::Session;

use crate::kit::{Context, Result, objects};

const SCHEME: &str = "metal3://";

/// The machine's provider ID, once a Node has it. refit sets it there unless a cloud provider will.
pub async fn link(
    ctx: &Context,
    cluster: &Cluster,
    machine: &Metal3Machine,
    host: &BareMetalHost,
    now: Timestamp,
) -> Result<Result<String, Blocker>> {
    let id =
        format!("{SCHEME}{}/{}/{}", objects::namespace(host), objects::name(host), objects::name(machine));
    let waiting = |cause: String, remedy: &str| {
        let done = host.status.as_ref().and_then(|status| status.operation_history.provision.end.as_ref());
        let since = done.map(|time| time.0).unwrap_or_default().max(objects::created(machine));
        let message = format!("it was provisioned {} ago, and {cause}", words::age(since, now));
        Ok(Err(Blocker::new(Code::NodeNotJoined, objects::title(host), message, remedy)))
    };
    let read_log = "if this lasts, read /var/log/cloud-init-output.log on the host";
    let session = match ctx.workload(cluster).await? {
        Ok(session) => session,
        Err(blocker) if cluster.control_plane_initialized() && !ctx.briefly_unreachable(cluster) => {
            return Ok(Err(blocker));
        }
        Err(_) => return waiting("its API server has yet to answer".into(), read_log),
    };
    if let Some(id) = [id.clone(), legacy_id(host)].into_iter().find(|id| session.node_of(id).is_some()) {
        return Ok(Ok(id));
    }
    let node = match labelled(&session, host).as_slice() {
        [] => {
            return waiting(
                format!("no Node has the label {}={}", label::HOST_UID, host.uid().unwrap_or_default()),
                read_log,
            );
        }
        [node] if provider_id(node).is_none() => node.clone(),
        nodes => {
            let names = words::list(nodes.iter().map(|node| format!("Node/{}", node.name_any())));
            let cause =
                format!("its label is on {names}, where one Node without another provider ID is expected");
            return waiting(
                cause,
                "delete the Node that an earlier machine left, or correct the kubelet's provider-id",
            );
        }
    };
    if has_cloud_provider(ctx, cluster).await? {
        return waiting(
            format!("no cloud provider has given Node/{} the ID {id}", node.name_any()),
            "check the cloud provider",
        );
    }
    session
        .update_node(&node, |node| node.spec.get_or_insert_default().provider_id = Some(id.clone()))
        .await?;
    Ok(Ok(id))
}

/// The Nodes of a host that runs nothing: one that registered while the host was being released, or that its
/// Machine could not delete. The next machine on this host could not join beside it.
#[derive(Default)]
pub struct Remains(Option<(Arc<Session>, Vec<Arc<Node>>)>);

impl Remains {
    /// Those that were created `before` then, as far as the cluster can be seen.
    pub async fn of(
        ctx: &Context,
        cluster: &Cluster,
        host: &BareMetalHost,
        before: Timestamp,
    ) -> Result<Self> {
        Ok(Self(ctx.workload(cluster).await?.ok().map(|session| {
            let mut nodes = labelled(&session, host);
            nodes.retain(|node| node.creation_timestamp().is_none_or(|created| created.0 < before));
            (session, nodes)
        })))
    }

    pub async fn sweep(self) -> Result<()> {
        let Some((session, nodes)) = self.0 else { return Ok(()) };
        for node in nodes {
            session.delete_node(&node).await?;
        }
        Ok(())
    }
}

/// Makes the Node's labels with the prefixes that the Metal3Cluster lists the same as its host's.
pub async fn sync_labels(ctx: &Context, cluster: &Cluster, host: &BareMetalHost, id: &str) -> Result<()> {
    let Some(reference) = &cluster.spec.infrastructure_ref else { return Ok(()) };
    let Ok(infrastructure) = ctx.cached().follow::<Metal3Cluster>(cluster, reference).await? else {
        return Ok(());
    };
    let prefixes: Vec<_> = infrastructure.label_sync_prefixes().collect();
    if !prefixes.is_empty()
        && let Ok(session) = ctx.workload(cluster).await?
        && let Some(node) = session.node_of(id)
    {
        session.update_node(&node, |node| mirror_labels(node, host, &prefixes)).await?;
    }
    Ok(())
}

fn mirror_labels(node: &mut Node, host: &BareMetalHost, prefixes: &[&str]) {
    let synced = |key: &str| takes_host_label(key, prefixes);
    node.labels_mut().retain(|key, _| !synced(key));
    node.labels_mut().extend(host.labels().clone().into_iter().filter(|(key, _)| synced(key)));
}

/// What older templates have the kubelet say. A Node's provider ID cannot be changed.
fn legacy_id(host: &BareMetalHost) -> String {
    format!("{SCHEME}{}", host.uid().unwrap_or_default())
}

/// The UID of the host that a Node says it is, by its label or by the provider ID that all its machines share.
pub fn host_uids(node: &Node) -> impl Iterator<Item = &str> {
    let by_id = provider_id(node).and_then(|id| id.strip_prefix(SCHEME));
    node.labels().get(label::HOST_UID).map(String::as_str).into_iter().chain(by_id)
}

fn labelled(session: &Session, host: &BareMetalHost) -> Vec<Arc<Node>> {
    let Some(uid) = &host.metadata.uid else { return Vec::new() };
    session.nodes().state_filter(|node| host_uids(node).any(|own| own == uid))
}

async fn has_cloud_provider(ctx: &Context, cluster: &Cluster) -> Result<bool> {
    let Some(reference) = &cluster.spec.infrastructure_ref else { return Ok(false) };
    let infrastructure = ctx.cached().follow::<Metal3Cluster>(cluster, reference).await??;
    Ok(infrastructure.spec.cloud_provider_enabled == Some(true))
}
