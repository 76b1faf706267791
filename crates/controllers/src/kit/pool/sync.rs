//! What changes on a Machine without replacing it.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use refit_api::cluster::{Machine, MachineSpec};
use refit_api::keys::finalizer;
use serde_json::{Value, json};

use super::Blueprint;
use crate::kit::{Context, Kind, Result, objects};

type Map = BTreeMap<String, String>;

impl Blueprint {
    pub async fn sync(&self, ctx: &Context, owner: &impl Kind, machine: &Arc<Machine>) -> Result<()> {
        let (wanted, labels) = (self.in_place(&machine.spec), self.labels());
        if objects::is_deleting(&**machine) {
            // Enough to free a stuck drain. An apply would put back a hook that has been released.
            ctx.update(machine, |m| (m.spec.deletion, m.spec.taints) = (wanted.deletion, wanted.taints))
                .await?;
            return Ok(());
        }
        let current = metadata_is_applied(&**machine, self.manager, &labels, &self.machine_annotations());
        if !current || machine.spec != wanted || !objects::is_owned_by(&**machine, owner) {
            ctx.apply::<Machine>(self.manager, &self.intent(owner, machine)?).await?;
        }
        let parts = ctx.cached().parts(machine).await?;
        self.sync_part(ctx, parts.infrastructure, &labels).await?;
        self.sync_part(ctx, parts.config, &labels).await
    }

    /// All that the owner holds of a Machine, since an apply drops whatever it leaves out.
    pub(super) fn intent(&self, owner: &impl Kind, machine: &Machine) -> Result<Value> {
        let mut spec = self.in_place(&machine.spec);
        spec.provider_id = None;
        spec.bootstrap.data_secret_name.take_if(|_| spec.bootstrap.config_ref.is_some());
        let mut intent = Machine::new(objects::name(machine), spec);
        intent.metadata.namespace = owner.namespace();
        intent.metadata.uid = machine.uid();
        intent.metadata.resource_version = machine.resource_version();
        intent.metadata.labels = Some(self.labels());
        intent.metadata.annotations = Some(self.machine_annotations());
        intent.metadata.owner_references = Some(vec![objects::owner_reference(owner, true)]);
        intent.metadata.finalizers = Some(vec![finalizer::MACHINE.into()]);
        Ok(serde_json::to_value(intent)?)
    }

    fn in_place(&self, own: &MachineSpec) -> MachineSpec {
        let MachineSpec { min_ready_seconds, readiness_gates, mut deletion, taints, .. } = self.spec.clone();
        deletion.fill_defaults();
        MachineSpec { min_ready_seconds, readiness_gates, deletion, taints, ..own.clone() }
    }

    fn machine_annotations(&self) -> Map {
        self.metadata.annotations.clone().into_iter().chain(self.hooks.clone()).collect()
    }

    async fn sync_part<K: Kind>(&self, ctx: &Context, part: Option<Arc<K>>, labels: &Map) -> Result<()> {
        let manager = format!("{}-metadata", self.manager);
        let Some(part) =
            part.filter(|part| !metadata_is_applied(&**part, &manager, labels, &self.metadata.annotations))
        else {
            return Ok(());
        };
        let metadata = json!({
            "name": part.name_any(), "namespace": part.namespace(), "uid": part.uid(),
            "labels": labels, "annotations": self.metadata.annotations,
        });
        let intent = json!({ "apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": metadata });
        ctx.apply::<K>(&manager, &intent).await.map(drop)
    }
}

/// Whether the object has these labels and annotations, and no others that `manager` once applied.
pub fn metadata_is_applied(object: &impl Kind, manager: &str, labels: &Map, annotations: &Map) -> bool {
    [("labels", object.labels(), labels), ("annotations", object.annotations(), annotations)].into_iter().all(
        |(map, own, wanted)| {
            wanted.iter().all(|(key, value)| own.get(key) == Some(value))
                && objects::applied_keys(object, manager, map).iter().all(|key| wanted.contains_key(*key))
        },
    )
}
