//! What only the workload cluster knows, asked with the credentials in the management cluster's Secrets.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt};
use refit_kubeadm::certificates::KeyPair;
use refit_planner::checks::{Contents, Etcd, Fact, Facts, Gap};
use refit_planner::control_plane::Vip;
use refit_planner::forecast::Holders;
use refit_planner::inventory::Inventory;
use refit_planner::{node, words};
use refit_workload::Visit;

use super::DEADLINE;
use crate::kit;

pub async fn facts(client: &Client, namespace: &str, inventory: &Inventory, apis: bool) -> Facts {
    let secrets =
        Secrets { api: Api::namespaced(client.clone(), namespace), cluster: inventory.cluster.name_any() };
    let visit = match open(&secrets, inventory).await {
        Ok(visit) => visit,
        Err(gap) => return Facts::unknown(&gap),
    };
    let apis = async {
        match apis {
            true => visit.deprecated_apis().await.map_err(unanswered),
            false => Ok(Default::default()),
        }
    };
    let contents = async {
        let (contents, provisioners) =
            tokio::try_join!(visit.contents(), visit.provisioners(&inventory.cluster))?;
        Ok(Contents { provisioners, ..contents })
    };
    let (contents, etcd, apis) = tokio::join!(contents, etcd(&secrets, &visit, inventory), apis);

    let machine_of = |node: &str| {
        let mut machines = inventory.machines.values();
        machines.find(|machine| machine.node_name() == Some(node)).map(|machine| machine.name_any())
    };
    let vip = visit.session().nodes().find(|it| Vip::of(it).held && !node::is_unreachable(it));
    let membership = etcd.as_ref().ok().map(|etcd| &etcd.membership);
    let leader = membership.and_then(|all| all.members.iter().find(|member| Some(member.id) == all.leader));
    let holders = Holders {
        vip: vip.and_then(|node| machine_of(&node.name_any())),
        etcd_leader: leader.and_then(|member| machine_of(member.name.as_deref()?)),
        ..Holders::default()
    };
    Facts { holders, contents: contents.map_err(unanswered), etcd, apis, ..Facts::default() }
}

/// A connection to the cluster, made as for a plan.
pub async fn visit(client: &Client, inventory: &Inventory) -> Fact<Visit> {
    let api = Api::namespaced(client.clone(), &inventory.cluster.namespace().unwrap_or_default());
    open(&Secrets { api, cluster: inventory.cluster.name_any() }, inventory).await
}

async fn open(secrets: &Secrets, inventory: &Inventory) -> Fact<Visit> {
    let [kubeconfig] = secrets.read("kubeconfig", ["value"]).await?;
    let machines: Vec<_> = inventory.machines.values().cloned().collect();
    Visit::open(&kubeconfig, &kit::routes(&machines)).await.map_err(unanswered)
}

async fn etcd(secrets: &Secrets, visit: &Visit, inventory: &Inventory) -> Fact<Etcd> {
    if inventory.control_plane.as_ref().is_none_or(|it| it.spec.kubeadm_config_spec.external_etcd()) {
        return Err(Gap::new("etcd does not run on the control plane's machines", "check it yourself"));
    }
    let [cert, key] = secrets.read("etcd", ["tls.crt", "tls.key"]).await?;
    let client = visit.session().etcd(&KeyPair { cert, key }).map_err(unanswered)?;
    client.examine_patiently(&visit.control_plane_nodes()).await.map_err(unanswered)
}

fn unanswered(error: refit_workload::Error) -> Gap {
    let remedy = "mend what the message names, or plan from where the workload cluster can be reached";
    Gap::new(format!("refit {}", words::quote(&error.to_string())), remedy)
}

struct Secrets {
    api: Api<Secret>,
    cluster: String,
}

impl Secrets {
    async fn read<const N: usize>(&self, purpose: &str, keys: [&str; N]) -> Fact<[String; N]> {
        let name = format!("{}-{purpose}", self.cluster);
        let unread = |why: &str| Gap::new(format!("Secret/{name} {why}"), "plan again once it can be read");
        let data: BTreeMap<_, _> = match tokio::time::timeout(DEADLINE, self.api.get_opt(&name)).await {
            Ok(Ok(Some(secret))) => secret.data.unwrap_or_default(),
            Ok(Ok(None)) => return Err(unread("does not exist")),
            Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                let cause = format!("this account may not read Secret/{name}");
                return Err(Gap::new(cause, "plan under an account that has the verb get on it"));
            }
            // The error's own words might quote the Secret.
            Ok(Err(_)) | Err(_) => return Err(unread("could not be fetched")),
        };
        match keys.iter().find(|key| data.get(**key).is_none_or(|value| value.0.is_empty())) {
            Some(key) => Err(unread(&format!("has no {key}"))),
            None => Ok(keys.map(|key| {
                data.get(key).map(|it| String::from_utf8_lossy(&it.0).into()).unwrap_or_default()
            })),
        }
    }
}
