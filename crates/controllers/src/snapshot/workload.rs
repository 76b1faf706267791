//! What the workload cluster gives: etcd's database, and the manifests of kube-system.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Service, ServiceAccount};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::Client;
use kube::core::ApiResource;
use refit_kubeadm::certificates::KeyPair;
use refit_snapshot::{Database, Spool};
use refit_workload::{Visit, call};

use super::management::Management;
use super::{Error, portable};
use crate::kit;
use crate::survey::{self, Failure};

const SYSTEM: &str = "kube-system";
const MIRROR: &str = "kubernetes.io/config.mirror";

pub struct Read {
    pub manifests: Vec<(String, Vec<u8>)>,
    pub kubernetes_version: String,
    pub etcd_version: String,
    pub revision: i64,
    pub database: Database,
}

pub async fn read(Management { secrets, machines, .. }: &Management) -> Result<Read, Error> {
    let ca = KeyPair { cert: secrets.value("etcd", "tls.crt")?, key: secrets.value("etcd", "tls.key")? };
    let visit = Visit::open(&secrets.value("kubeconfig", "value")?, &kit::routes(machines)).await?;
    let client = visit.session().client();
    let manifests = manifests(client).await?;

    // In the middle of a rollout, the newest API server may have stored what an older one cannot read.
    let joined = machines.iter().filter(|it| it.is_control_plane() && it.node_name().is_some());
    let kubernetes_version = match joined.filter_map(|machine| machine.spec.parsed_version()).max() {
        Some(version) => version.to_string(),
        None => call("read the version", client.apiserver_version()).await?.git_version,
    };

    let mut spool = Spool::new()?;
    let mut download = visit.session().etcd(&ca)?.snapshot(&visit.control_plane_nodes()).await?;
    while let Some(piece) = download.next().await? {
        spool.write(&piece).await?;
    }
    let (etcd_version, revision) = (download.version, download.revision);
    Ok(Read { manifests, kubernetes_version, etcd_version, revision, database: spool.finish().await? })
}

/// They are in the database too, but here they can be read without an etcd.
async fn manifests(client: &Client) -> Result<Vec<(String, Vec<u8>)>, Error> {
    let kinds = [
        ApiResource::erase::<Pod>(&()),
        ApiResource::erase::<ConfigMap>(&()),
        ApiResource::erase::<Service>(&()),
        ApiResource::erase::<ServiceAccount>(&()),
        ApiResource::erase::<DaemonSet>(&()),
        ApiResource::erase::<Deployment>(&()),
        ApiResource::erase::<StatefulSet>(&()),
        ApiResource::erase::<PodDisruptionBudget>(&()),
        ApiResource::erase::<Role>(&()),
        ApiResource::erase::<RoleBinding>(&()),
    ];
    let mut files = Vec::new();
    for kind in kinds {
        let mut objects = match survey::list(client, &kind, Some(SYSTEM)).await {
            Ok(objects) => objects,
            Err(Failure::NotServed) => continue,
            Err(why) => return Err(Error::unlisted(&kind, "the workload cluster's kube-system", why)),
        };
        // A static pod is the only kind that no other manifest here describes.
        objects.retain(|it| kind.kind != "Pod" || it["metadata"]["annotations"][MIRROR].is_string());
        let objects: Vec<_> = objects.into_iter().map(portable::bare).collect();
        if !objects.is_empty() {
            files.push((format!("{SYSTEM}/{}.yaml", kind.plural), portable::documents(&objects)));
        }
    }
    Ok(files)
}
