//! Where a host that starts from a snapshot gets it.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::keys::annotation;
use refit_kubeadm::user_data::restore::Source;
use refit_planner::{Blocker, Code};

use crate::kit::{Context, Result, objects};

/// `None` unless the control plane made this Machine for a restore.
pub async fn source(ctx: &Context, machine: &Machine) -> Result<Option<Source>> {
    let named = machine.annotations().get(annotation::RESTORE_SOURCE);
    let Some(name) = named.filter(|_| machine.is_control_plane()) else { return Ok(None) };
    let unusable = |code, message: String| {
        Blocker::new(code, format!("Secret/{name}"), message, "run `refit etcd restore --replace`")
    };
    let secret = ctx.live().get::<Secret>(objects::namespace(machine), name).await?;
    let secret = secret.ok_or_else(|| unusable(Code::ReferenceMissing, "it does not exist".into()))?;
    let data = secret.data.iter().flatten().map(|(key, value)| (key.clone(), value.0.clone())).collect();
    let source =
        Source::read(&data).map_err(|key| unusable(Code::InvalidSpec, format!("it has no valid {key}")))?;
    Ok(Some(source))
}
