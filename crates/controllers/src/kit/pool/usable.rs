//! Specs from which refit cannot make a working host. It must find out before it gives up another.

use refit_api::bootstrap::{Format, KubeadmConfigSpec, KubeadmConfigTemplate};
use refit_api::metal3::{Metal3MachineSpec, Metal3MachineTemplate};
use refit_planner::{Blocker, Code};

use crate::kit::{Kind, objects};

pub trait Usable {
    /// The cause and the remedy.
    fn flaw(&self) -> Option<(&'static str, &'static str)>;

    /// `holder` is the object that has this spec.
    fn unusable(&self, holder: &impl Kind) -> Option<Blocker> {
        self.flaw()
            .map(|(cause, remedy)| Blocker::new(Code::InvalidSpec, objects::title(holder), cause, remedy))
    }
}

impl Usable for Metal3MachineSpec {
    fn flaw(&self) -> Option<(&'static str, &'static str)> {
        if self.image.is_none() && self.custom_deploy.is_none() {
            return Some(("it has neither image nor customDeploy", "use a template that has one"));
        }
        self.data_template.is_some().then_some((
            "it has a dataTemplate, which refit does not render, so a host would boot without its names and addresses",
            "use a template without one, and set metaData and networkData on each BareMetalHost",
        ))
    }
}

impl Usable for KubeadmConfigSpec {
    fn flaw(&self) -> Option<(&'static str, &'static str)> {
        (self.format == Some(Format::Ignition)).then_some((
            "its format is ignition, which refit cannot write",
            "use cloud-config, with an image that has cloud-init",
        ))
    }
}

impl Usable for Metal3MachineTemplate {
    fn flaw(&self) -> Option<(&'static str, &'static str)> {
        self.spec.template.spec.flaw()
    }
}

impl Usable for KubeadmConfigTemplate {
    fn flaw(&self) -> Option<(&'static str, &'static str)> {
        self.spec.template.spec.flaw()
    }
}
