//! A stage, as it is put before whoever is to approve it.

use std::collections::BTreeSet;

use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::upgrade::Revision;
use serde::Serialize;

use crate::policy;
use crate::upgrade::Owner;

/// Part of `refit approve -o json`, so its fields are stable.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Review {
    /// `Kind/name`.
    pub owner: String,
    pub fingerprint: String,
    /// Why its machines are outdated: a field of the owner's, and what became of it.
    pub causes: BTreeSet<String>,
    pub to: Revision,
    pub image: Option<String>,
    /// Those that the approval is for.
    pub machines: Vec<String>,
}

impl Review {
    pub(super) fn of(owner: &Owner<'_>, machines: &[&Machine]) -> Self {
        let to = owner.revision();
        let template = owner.inventory.machine_templates.get(&to.machine_template);
        Self {
            owner: owner.title(),
            fingerprint: policy::fingerprint(owner),
            causes: machines
                .iter()
                .flat_map(|machine| owner.causes(machine))
                .map(|cause| cause.field)
                .collect(),
            image: template.and_then(|it| Some(it.spec.template.spec.image.as_ref()?.url.clone())),
            to,
            machines: machines.iter().map(|machine| machine.name_any()).collect(),
        }
    }
}
