use kube::{Resource, ResourceExt};

use super::syntax::prefix_version;
use super::{Admit, Verdict};
use crate::bootstrap::KubeadmConfig;
use crate::cluster::{Machine, MachineSpec};
use crate::control_plane::KubeadmControlPlane;
use crate::keys::{annotation, label};
use crate::metal3::Metal3Machine;

impl Admit for Machine {
    fn fill_defaults(&mut self, _: Option<&Self>) {
        label_with_cluster(self.spec.cluster_name.clone(), self);
        self.spec.version.iter_mut().for_each(prefix_version);
        self.spec.deletion.fill_defaults();
    }

    fn check(&self, verdict: &mut Verdict) {
        verdict.machine_spec::<KubeadmConfig, Metal3Machine>("spec", &self.spec, self.is_control_plane());
    }

    fn check_change(&self, old: &Self, verdict: &mut Verdict) {
        verdict.same_cluster(&old.spec.cluster_name, &self.spec.cluster_name);
        if old.spec.provider_id.is_some() {
            let (before, after) = (&old.spec.infrastructure_ref, &self.spec.infrastructure_ref);
            verdict.fixed("spec.infrastructureRef", before, after, "what it names holds the Machine's host");
        }
        let [was_updating, is_updating] =
            [old, self].map(|it| it.annotations().contains_key(annotation::UPDATING));
        let is_upgraded_in_place = was_updating && !is_updating;
        if old.spec.version != self.spec.version
            && !is_upgraded_in_place
            && let Some(field) = version_source(old)
        {
            let cause = "this records what the host was installed with, and editing it upgrades nothing";
            verdict.refuse("spec.version", cause, format!("edit {field}"));
        }
    }
}

/// The field that an owned Machine's version comes from.
fn version_source(machine: &Machine) -> Option<String> {
    let owner = machine.owner_references().iter().find(|owner| owner.controller == Some(true))?;
    Some(match machine.labels().get(label::DEPLOYMENT_NAME) {
        _ if owner.kind == KubeadmControlPlane::kind(&()) => {
            format!("spec.version of {}/{}", owner.kind, owner.name)
        }
        Some(deployment) => format!("spec.template.spec.version of MachineDeployment/{deployment}"),
        None => format!("the version in {}/{}, then delete this Machine", owner.kind, owner.name),
    })
}

pub(super) fn label_with_cluster(cluster: String, object: &mut impl Resource) {
    object.labels_mut().insert(label::CLUSTER_NAME.into(), cluster);
}

impl Verdict {
    /// A Machine's spec, or a template of one, that takes a `Bootstrap` and an `Infrastructure`.
    pub(super) fn machine_spec<Bootstrap, Infrastructure>(
        &mut self,
        path: &str,
        spec: &MachineSpec,
        control_plane: bool,
    ) where
        Bootstrap: Resource<DynamicType = ()>,
        Infrastructure: Resource<DynamicType = ()>,
    {
        self.name(&format!("{path}.clusterName"), &spec.cluster_name);
        self.reference::<Infrastructure>(&format!("{path}.infrastructureRef"), &spec.infrastructure_ref);
        if let Some(reference) = &spec.bootstrap.config_ref {
            self.reference::<Bootstrap>(&format!("{path}.bootstrap.configRef"), reference);
        } else if spec.bootstrap.data_secret_name.is_none() {
            let remedy = format!("set configRef to a {}, or dataSecretName", Bootstrap::kind(&()));
            self.refuse(format!("{path}.bootstrap"), "nothing says how the host joins the cluster", remedy);
        }
        if let Some(version) = &spec.version {
            self.version(&format!("{path}.version"), version);
        }
        let taints = format!("{path}.taints");
        self.taints(&taints, &spec.taints);
        if !control_plane && spec.taints.iter().any(|taint| taint.key == label::NODE_CONTROL_PLANE) {
            self.refuse(
                taints,
                format!("{} is not for workers", label::NODE_CONTROL_PLANE),
                "use another key",
            );
        }
    }

    pub(super) fn same_cluster(&mut self, old: &String, new: &String) {
        self.fixed("spec.clusterName", old, new, "machines do not move between clusters");
    }
}
