//! Where a pool's machines are not what their manifests say, although nothing will roll.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::bootstrap::KubeadmConfigTemplate;
use refit_api::cluster::Machine;
use refit_api::conditions::{self, Conditions};
use refit_api::keys::annotation;
use refit_api::metal3::Metal3MachineTemplate;
use refit_planner::in_place::{Mark, differences};
use refit_planner::{kubeadm_config, words};

use super::Parts;
use crate::kit::report::Report;
use crate::kit::{Kind, Reader, Result, objects};

#[derive(Default)]
pub struct Warnings {
    drifts: Vec<String>,
    mismatches: Vec<String>,
}

pub async fn warnings(reader: Reader<'_>, machines: &[Arc<Machine>]) -> Result<Warnings> {
    let mut warnings = Warnings::default();
    for machine in machines.iter().filter(|machine| !objects::is_deleting(&***machine)) {
        warnings.drifts.extend(drift(reader, &reader.parts(machine).await?).await?);
        let mismatch = machine.condition(conditions::VERSION_MISMATCH);
        warnings
            .mismatches
            .extend(mismatch.map(|found| format!("{}: {}", objects::title(&**machine), found.message)));
    }
    Ok(warnings)
}

impl Warnings {
    pub fn report(&self, owner: &mut impl Report, now: Timestamp) {
        let drift = (!self.drifts.is_empty()).then(|| {
            format!(
                "{}. An edit in place replaces no machine: create a new template and change the reference, \
                 or undo the edit.",
                words::list(&self.drifts)
            )
        });
        owner.set_warning(conditions::TEMPLATE_DRIFT, drift, now);
        let mismatch = (!self.mismatches.is_empty()).then(|| words::list(&self.mismatches));
        owner.set_warning(conditions::VERSION_MISMATCH, mismatch, now);
    }
}

async fn drift(reader: Reader<'_>, parts: &Parts) -> Result<Option<String>> {
    fn describe(part: &impl Kind, template: &impl Kind, field: &str) -> Option<String> {
        Some(format!("{} differs from {} at {field}", objects::title(part), objects::title(template)))
    }
    // An upgrade in place leaves the host's image as it was.
    let upgraded = objects::is_annotated(&*parts.machine, annotation::IMAGED_VERSION)
        || Mark::of(&parts.machine).is_some();
    let counts = |field: &&str| !(upgraded && *field == "image");
    if let Some(own) = &parts.infrastructure
        && let Some(template) = reader.cloned_from::<Metal3MachineTemplate>(&**own).await?
        && let Some(field) = differences(&own.spec, &template.spec.template.spec).find(counts)
    {
        return Ok(describe(&**own, &*template, field));
    }
    if let Some(own) = &parts.config
        && let Some(template) = reader.cloned_from::<KubeadmConfigTemplate>(&**own).await?
        && let Some(field) = kubeadm_config::worker_difference(&template.spec.template.spec, &own.spec)
    {
        return Ok(describe(&**own, &*template, &field));
    }
    Ok(None)
}

impl Reader<'_> {
    /// The template that a Machine's part was made from, if that still exists.
    pub async fn cloned_from<T: Kind>(self, part: &impl Kind) -> Result<Option<Arc<T>>> {
        let Some(name) = part.annotations().get(annotation::CLONED_FROM_NAME) else { return Ok(None) };
        self.get(objects::namespace(part), name).await
    }
}
