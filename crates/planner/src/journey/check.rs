//! Whether one stage may follow those before it.

use kube::ResourceExt;
use refit_api::Version;
use refit_api::admission::{self, Admit};
use refit_api::bootstrap::KubeadmConfigTemplate;
use refit_api::cluster::MachineDeployment;
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::keys::annotation;
use refit_api::metal3::{Metal3DataTemplate, Metal3MachineTemplate};
use refit_api::upgrade::{OwnerKind, Stage};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::normal::parse;
use super::route;
use super::template::{self, references};
use crate::inventory::Inventory;
use crate::patch::applied;
use crate::preflight::{self, ControlPlane, Workers};
use crate::upgrade::stage::replaces_machines;
use crate::{Blocker, Code, skew};

/// Refuses what admission would, and what could never finish on a cluster that has reached its specs.
pub(crate) fn admissible(cluster: &Inventory, stage: &Stage) -> Result<(), Blocker> {
    let title = stage.title();
    let missing = || Blocker::new(Code::ReferenceMissing, &title, "it does not exist", "plan again");
    let before = cluster.owner(stage.kind, &stage.name).ok_or_else(missing)?;
    let after = applied(before, &stage.patch.0);
    for made in stage.templates.iter().map(|made| &made.0) {
        match template::kind(made) {
            template::MACHINE => admit::<Metal3MachineTemplate>(None, made).map(drop)?,
            template::DATA => admit::<Metal3DataTemplate>(None, made).map(drop)?,
            _ => admit::<KubeadmConfigTemplate>(None, made).map(drop)?,
        }
    }
    let exists = |(kind, name): &(&str, &str)| {
        let mut made = stage.templates.iter().map(|made| &made.0);
        cluster.raw(kind, name).is_some()
            || made.any(|made| (template::kind(made), template::name(made)) == (kind, name))
    };
    let mut changed = references(&stage.to).filter(|new| references(&stage.from).all(|old| old != *new));
    if let Some((kind, name)) = changed.find(|reference| !exists(reference)) {
        return Err(template::missing(&title, kind, name));
    }

    let Some(control_plane) = &cluster.control_plane else { return Ok(()) };
    let running = route::version(&title, "the control plane's version", &control_plane.spec.version)?;
    match stage.kind {
        OwnerKind::KubeadmControlPlane => {
            let edited = admit::<KubeadmControlPlane>(Some(before), &after)?;
            raise(cluster, &title, running, &route::version(&title, "spec.version", &edited.spec.version)?)
        }
        OwnerKind::MachineDeployment => {
            let (old, new) =
                (parse::<MachineDeployment>(before)?, admit::<MachineDeployment>(Some(before), &after)?);
            if !replaces_machines(stage) && new.spec.replicas <= old.spec.replicas {
                return Ok(());
            }
            let version = new.spec.template.spec.parsed_version();
            let workers = Workers {
                object: &title,
                version: version.as_ref(),
                raised: version > old.spec.template.spec.parsed_version(),
                kubeadm: stage.to.config_template.is_some(),
                skip: new.annotations().get(annotation::SKIP_PREFLIGHT).map_or("", String::as_str),
            };
            let plane = ControlPlane {
                name: control_plane.name_any(),
                target: running.clone(),
                running: vec![running],
            };
            preflight::check(workers, &plane)
        }
    }
}

fn raise(cluster: &Inventory, title: &str, from: Version, to: &Version) -> Result<(), Blocker> {
    let rises = to.series() > from.series();
    skew::control_plane_target(to, &[from]).map_err(|broken| broken.blocks(title))?;
    for (name, pool) in cluster.deployments.iter().filter(|_| rises) {
        if let Some(kubelet) = pool.spec.template.spec.parsed_version()
            && let Err(broken) = skew::kubelet_left_behind(to, &kubelet)
        {
            let remedy = format!("upgrade MachineDeployment/{name} first");
            return Err(Blocker::new(Code::VersionSkew, title, broken.reason, remedy));
        }
    }
    Ok(())
}

pub(crate) fn admit<K: Admit + DeserializeOwned>(old: Option<&Value>, new: &Value) -> Result<K, Blocker> {
    let old = old.map(parse::<K>).transpose()?;
    let object = admission::defaulted(old.as_ref(), &parse(new)?);
    let Some(refusal) = admission::review(old.as_ref(), &object).refusals.into_iter().next() else {
        return Ok(object);
    };
    let message = format!("{}: {}", refusal.field, refusal.cause);
    Err(Blocker::new(Code::InvalidSpec, template::title(new), message, refusal.remedy))
}
