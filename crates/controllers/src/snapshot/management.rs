//! What the management cluster has of one cluster.

use std::sync::Arc;

use futures::future::join_all;
use kube::Client;
use kube::core::ApiResource;
use refit_api::cluster::{Cluster, Machine};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::host::BareMetalHost;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::secrets::Secrets;
use super::{Error, membership, name_of, portable};
use crate::manifests::served_kinds;
use crate::survey::{self, Failure};

pub struct Management {
    /// With the Secrets, and ready to be created elsewhere.
    pub objects: Vec<Value>,
    pub machines: Vec<Arc<Machine>>,
    pub secrets: Secrets,
    pub warnings: Vec<String>,
}

/// The kinds that a snapshot holds, beside Secrets. A Metal3Remediation that was created again would reboot its host.
pub fn kinds() -> Vec<ApiResource> {
    let all = served_kinds().into_iter().chain([ApiResource::erase::<BareMetalHost>(&())]);
    all.filter(|kind| kind.kind != "Metal3Remediation").collect()
}

impl Management {
    pub async fn read(client: &Client, cluster: &Cluster) -> Result<Self, Error> {
        let (name, kinds) = (name_of(cluster), kinds());
        let lists =
            join_all(kinds.iter().map(|kind| survey::list(client, kind, Some(&name.namespace)))).await;
        let mut all = Vec::new();
        for (kind, listed) in kinds.iter().zip(lists) {
            match listed {
                Ok(objects) => all.extend(objects),
                Err(Failure::NotServed) => {}
                Err(why) => {
                    return Err(Error::unlisted(kind, &format!("the namespace {}", name.namespace), why));
                }
            }
        }
        let mut objects = membership::of(cluster, all);

        if typed::<KubeadmControlPlane>(&objects).any(|it| it.spec.kubeadm_config_spec.external_etcd()) {
            return Err(Error::refused(
                format!(
                    "the etcd of {name} is external, and refit reaches only members that run on its machines"
                ),
                "back it up with `etcdctl snapshot save`, and leave snapshots out of this cluster's policy",
            ));
        }
        let machines = typed(&objects).map(Arc::new).collect();
        let secrets = Secrets::read(client, &name, &objects).await?;
        let warn = |name| format!("Secret/{name} is referred to, but does not exist");
        let warnings = secrets.missing.iter().map(warn).collect();
        objects.extend(secrets.found.iter().map(|secret| serde_json::json!(secret)));
        Ok(Self { objects: portable::for_another_management(objects), machines, secrets, warnings })
    }
}

fn typed<K: kube::Resource<DynamicType = ()> + DeserializeOwned>(
    objects: &[Value],
) -> impl Iterator<Item = K> {
    objects.iter().filter(|object| object["kind"] == *K::kind(&())).filter_map(|it| K::deserialize(it).ok())
}
