//! Short names for what is to be rolled out, to which approvals and halts are bound.

use kube::ResourceExt;
use refit_api::metal3::NamespacedName;
use refit_api::upgrade::Stop;
use refit_api::{Version, common::Reference};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::inventory::Inventory;
use crate::upgrade::{self, Owner, Record};

/// What an owner's machines are made from, with the contents of its templates. Replicas, the strategy and
/// what changes in place are no part of it.
pub fn fingerprint(owner: &Owner<'_>) -> String {
    let inventory = owner.inventory;
    let version = |text: &str| text.parse::<Version>().map_or_else(|_| text.into(), |it| it.to_string());
    // From refit's own types, so that the CLI and the manager agree whatever else the objects hold.
    let makings = match (owner.deployment(), &inventory.control_plane) {
        (Some(pool), _) => {
            let spec = &pool.spec.template.spec;
            let template = spec.bootstrap.config_ref.as_ref();
            let template = template.and_then(|to| inventory.config_templates.get(&to.name));
            json!({
                "version": spec.version.as_deref().map(version),
                "host": host(inventory, &spec.infrastructure_ref),
                "bootstrap": spec.bootstrap,
                "config": template.map(|template| &template.spec.template.spec),
                "failureDomain": spec.failure_domain,
                "after": pool.spec.rollout.after,
            })
        }
        (None, Some(own)) => json!({
            "version": version(&own.spec.version),
            "host": host(inventory, &own.spec.machine_template.spec.infrastructure_ref),
            "config": own.spec.kubeadm_config_spec,
            "after": own.spec.rollout.after,
        }),
        (None, None) => Value::Null,
    };
    digest(makings)
}

/// What a whole cluster is on its way to. A ClusterUpgrade is one plan through all its stages, and its
/// rollback is another.
pub fn plan_of(inventory: &Inventory) -> String {
    let journey = upgrade::active(inventory).and_then(|upgrade| {
        let record = Record::of(upgrade)?;
        let goes_back = upgrade.spec.stop == Some(Stop::Rollback) || record.back_to.is_some();
        Some(json!([upgrade.name_any(), record.started, goes_back]))
    });
    let edits =
        || Owner::all(inventory).iter().map(|owner| json!([owner.title(), fingerprint(owner)])).collect();
    digest(journey.unwrap_or_else(edits))
}

fn host(inventory: &Inventory, reference: &Reference) -> Value {
    let spec = inventory.machine_templates.get(&reference.name).map(|template| &template.spec.template.spec);
    let data =
        spec.and_then(|spec| inventory.data_templates.get(NamespacedName::name_in(&spec.data_template)?));
    json!({ "template": reference.name, "spec": spec, "data": data.map(|template| &template.spec) })
}

pub(crate) fn digest(mut value: Value) -> String {
    const BYTES: usize = 6;
    value.sort_all_objects();
    Sha256::digest(value.to_string()).iter().take(BYTES).map(|byte| format!("{byte:02x}")).collect()
}
