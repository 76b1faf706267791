//! Fields that refit stores without acting on them. Admission warns of them, and the controllers
//! report them in the `UnsupportedFields` condition.

use kube::Resource;

use crate::bootstrap::{KubeadmConfig, KubeadmConfigTemplate};
use crate::cluster::{
    Cluster, Machine, MachineDeployment, MachineDrainRule, MachineHealthCheck, MachineSet, MachineTemplate,
};
use crate::common::Reference;
use crate::control_plane::KubeadmControlPlane;
use crate::metal3::{Metal3Cluster, Metal3Machine, Metal3MachineTemplate};
use crate::policy::UpgradePolicy;
use crate::{ipam, metal3};

pub trait Unsupported {
    /// The paths of the fields that are set, but that have no effect under refit.
    fn unsupported_fields(&self) -> Vec<&'static str> {
        Vec::new()
    }
}

/// A field's path, and whether it is set to something that refit does not act on.
type Use = (&'static str, bool);

fn in_use(fields: impl IntoIterator<Item = Use>) -> Vec<&'static str> {
    fields.into_iter().filter_map(|(path, used)| used.then_some(path)).collect()
}

fn other_than<'a, K: Resource<DynamicType = ()>>(reference: impl Into<Option<&'a Reference>>) -> bool {
    reference.into().is_some_and(|reference| !reference.is::<K>())
}

fn pool_fields(template: &MachineTemplate) -> [Use; 2] {
    let spec = &template.spec;
    [
        (
            "spec.template.spec.bootstrap.configRef",
            other_than::<KubeadmConfigTemplate>(&spec.bootstrap.config_ref),
        ),
        (
            "spec.template.spec.infrastructureRef",
            other_than::<Metal3MachineTemplate>(&spec.infrastructure_ref),
        ),
    ]
}

impl Unsupported for Cluster {
    fn unsupported_fields(&self) -> Vec<&'static str> {
        in_use([
            ("spec.topology", self.spec.topology.is_some()),
            ("spec.controlPlaneRef", other_than::<KubeadmControlPlane>(&self.spec.control_plane_ref)),
            ("spec.infrastructureRef", other_than::<Metal3Cluster>(&self.spec.infrastructure_ref)),
        ])
    }
}

impl Unsupported for Machine {
    fn unsupported_fields(&self) -> Vec<&'static str> {
        in_use([
            ("spec.bootstrap.configRef", other_than::<KubeadmConfig>(&self.spec.bootstrap.config_ref)),
            ("spec.infrastructureRef", other_than::<Metal3Machine>(&self.spec.infrastructure_ref)),
        ])
    }
}

impl Unsupported for MachineSet {
    fn unsupported_fields(&self) -> Vec<&'static str> {
        in_use(pool_fields(&self.spec.template))
    }
}

impl Unsupported for MachineDeployment {
    fn unsupported_fields(&self) -> Vec<&'static str> {
        in_use(pool_fields(&self.spec.template))
    }
}

impl Unsupported for KubeadmControlPlane {
    fn unsupported_fields(&self) -> Vec<&'static str> {
        let template = &self.spec.machine_template.spec.infrastructure_ref;
        in_use([(
            "spec.machineTemplate.spec.infrastructureRef",
            other_than::<Metal3MachineTemplate>(template),
        )])
    }
}

impl Unsupported for KubeadmConfig {}
impl Unsupported for KubeadmConfigTemplate {}
impl Unsupported for MachineHealthCheck {}
impl Unsupported for MachineDrainRule {}
impl Unsupported for Metal3Cluster {}
impl Unsupported for Metal3Machine {}
impl Unsupported for Metal3MachineTemplate {}
impl Unsupported for UpgradePolicy {}
impl Unsupported for metal3::Metal3DataTemplate {}
impl Unsupported for metal3::Metal3DataClaim {}
impl Unsupported for metal3::Metal3Data {}
impl Unsupported for metal3::Metal3Remediation {}
impl Unsupported for metal3::Metal3RemediationTemplate {}
impl Unsupported for ipam::IpPool {}
impl Unsupported for ipam::IpClaim {}
impl Unsupported for ipam::IpAddress {}
impl Unsupported for ipam::contract::IpAddressClaim {}
impl Unsupported for ipam::contract::IpAddress {}
