//! Fields that refit stores without acting on them. Admission warns of them, and the controllers
//! report them in the `UnsupportedFields` condition.

use kube::{Resource, ResourceExt};

use crate::bootstrap::{Format, KubeadmConfig, KubeadmConfigTemplate};
use crate::cluster::{Cluster, Machine, MachineDeployment, MachineSet, MachineTemplate};
use crate::common::Reference;
use crate::control_plane::KubeadmControlPlane;
use crate::metal3::{Metal3Cluster, Metal3Machine, Metal3MachineTemplate};
use crate::schema::is_default;

pub trait Unsupported {
    /// The paths of the fields that are set, but that have no effect under refit.
    fn unsupported_fields(&self) -> Vec<&'static str>;
}

/// A field's path, and whether it is set to something that refit does not act on.
type Use = (&'static str, bool);

fn in_use(fields: impl IntoIterator<Item = Use>) -> Vec<&'static str> {
    fields.into_iter().filter_map(|(path, used)| used.then_some(path)).collect()
}

fn other_than<'a, K: Resource<DynamicType = ()>>(reference: impl Into<Option<&'a Reference>>) -> bool {
    reference.into().is_some_and(|reference| !reference.is::<K>())
}

// A macro, since each kind holds a KubeadmConfigSpec at another path.
macro_rules! kubeadm_fields {
    ($path:literal, $spec:expr) => {
        [
            (concat!($path, ".format"), $spec.format == Some(Format::Ignition)),
            (concat!($path, ".ignition"), !is_default(&$spec.ignition)),
        ]
    };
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
        let remediation = ("spec.remediation", !is_default(&self.spec.remediation));
        in_use(pool_fields(&self.spec.template).into_iter().chain([remediation]))
    }
}

impl Unsupported for KubeadmControlPlane {
    fn unsupported_fields(&self) -> Vec<&'static str> {
        let template = &self.spec.machine_template.spec.infrastructure_ref;
        let own = [
            ("spec.machineTemplate.spec.infrastructureRef", other_than::<Metal3MachineTemplate>(template)),
            ("spec.remediation", !is_default(&self.spec.remediation)),
        ];
        in_use(
            own.into_iter().chain(kubeadm_fields!("spec.kubeadmConfigSpec", self.spec.kubeadm_config_spec)),
        )
    }
}

impl Unsupported for KubeadmConfig {
    fn unsupported_fields(&self) -> Vec<&'static str> {
        in_use(kubeadm_fields!("spec", self.spec))
    }
}

impl Unsupported for KubeadmConfigTemplate {
    fn unsupported_fields(&self) -> Vec<&'static str> {
        in_use(kubeadm_fields!("spec.template.spec", self.spec.template.spec))
    }
}

impl Unsupported for Metal3Cluster {
    fn unsupported_fields(&self) -> Vec<&'static str> {
        let label_sync = self.annotations().contains_key("metal3.io/metal3-label-sync-prefixes");
        in_use([("metadata.annotations[metal3.io/metal3-label-sync-prefixes]", label_sync)])
    }
}

impl Unsupported for Metal3Machine {
    fn unsupported_fields(&self) -> Vec<&'static str> {
        in_use([("spec.dataTemplate", self.spec.data_template.is_some())])
    }
}

impl Unsupported for Metal3MachineTemplate {
    fn unsupported_fields(&self) -> Vec<&'static str> {
        in_use([
            ("spec.nodeReuse", self.spec.node_reuse == Some(true)),
            ("spec.template.spec.dataTemplate", self.spec.template.spec.data_template.is_some()),
        ])
    }
}
