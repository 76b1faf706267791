//! Only one host of a cluster may run `kubeadm init`.

use k8s_openapi::api::core::v1::ConfigMap;
use refit_api::cluster::{Cluster, Machine};
use refit_planner::{Blocker, Code};
use serde_json::{Value, json};

use crate::kit::{Context, Result, certificates, objects};

const KEY: &str = "lock-information";

/// Refuses if another control-plane Machine already has its data. A cluster that was moved or restored
/// has neither a lock nor, for a moment, a status that says it is initialized.
pub async fn check_first(ctx: &Context, cluster: &Cluster, machine: &Machine) -> Result<()> {
    let machines = ctx.live().of_cluster::<Machine>(cluster).await?;
    let earlier = machines.iter().find(|other| {
        other.is_control_plane()
            && other.spec.bootstrap.data_secret_name.is_some()
            && other.metadata.name != machine.metadata.name
    });
    earlier.map_or(Ok(()), |other| Err(held_by(objects::name(&**other)).into()))
}

/// Takes the lock, also from a Machine that is gone.
pub async fn acquire(ctx: &Context, cluster: &Cluster, machine: &Machine) -> Result<()> {
    let (namespace, name) = (objects::namespace(cluster), name(cluster));
    if let Some(lock) = ctx.live().get::<ConfigMap>(namespace, &name).await? {
        match holder(&lock) {
            Some(holder) if holder == objects::name(machine) => return Ok(()),
            Some(holder) if ctx.live().get::<Machine>(namespace, &holder).await?.is_some() => {
                return Err(held_by(&holder).into());
            }
            _ => ctx.delete(&*lock).await?,
        }
    }
    let lock = ConfigMap {
        metadata: certificates::metadata(cluster, &name, &objects::owner_reference(cluster, false)),
        data: Some([(KEY.into(), json!({ "machineName": objects::name(machine) }).to_string())].into()),
        ..Default::default()
    };
    ctx.create(&lock).await.map(drop)
}

pub async fn release(ctx: &Context, cluster: &Cluster) -> Result<()> {
    match ctx.cached().get::<ConfigMap>(objects::namespace(cluster), &name(cluster)).await? {
        Some(lock) if holder(&lock).is_some() => ctx.delete(&*lock).await,
        _ => Ok(()),
    }
}

fn name(cluster: &Cluster) -> String {
    format!("{}-lock", objects::name(cluster))
}

fn holder(lock: &ConfigMap) -> Option<String> {
    let information: Value = serde_json::from_str(lock.data.as_ref()?.get(KEY)?).ok()?;
    information["machineName"].as_str().filter(|name| !name.is_empty()).map(String::from)
}

fn held_by(machine: &str) -> Blocker {
    Blocker::new(
        Code::ControlPlaneNotInitialized,
        format!("Machine/{machine}"),
        "it is the one to run kubeadm init, and has not finished",
        "wait; if it has failed, delete it and another will take its place",
    )
}
