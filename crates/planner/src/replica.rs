use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::conditions::{self, Conditions};
use refit_api::keys::annotation;

use crate::in_place::Mark;
use crate::{Blocker, Code, health, join};

/// A Machine, as any owner sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Replica {
    pub name: String,
    pub created: Timestamp,
    /// Known once it has a provider ID.
    pub host: Option<String>,
    /// It has never had a Node, so nothing runs on it.
    pub nodeless: bool,
    pub deleting: bool,
    /// The operator asked for this one to go first.
    pub marked: bool,
    /// A health check has left it to its owner to replace. It is not available then.
    pub condemned: bool,
    pub available: bool,
    pub blocker: Option<Blocker>,
    /// It is out of service for an update in place. It is not available then.
    pub mark: Option<Box<Mark>>,
    /// The MachineSet that it belongs in once it is upgraded, which it is if it has no `mark`.
    pub bound_for: Option<String>,
}

impl Replica {
    pub fn of(machine: &Machine) -> Self {
        let deleting = machine.metadata.deletion_timestamp.is_some();
        let (condemned, annotated) =
            (health::is_condemned(machine), |key| machine.annotations().contains_key(key));
        // Upstream's core has no `Waiting`, but mirrors each provider's reason and message.
        let mirrored = || {
            let read = |type_| Blocker::from_condition(machine.condition(type_)?);
            let failed = read(conditions::BOOTSTRAP_CONFIG_READY).filter(|it| join::stands(it, machine));
            Blocker::foremost(read(conditions::INFRASTRUCTURE_READY).into_iter().chain(failed))
        };
        let mark = Mark::of(machine).filter(|_| !deleting).map(Box::new);
        Self {
            name: machine.name_any(),
            created: machine.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            host: machine.spec.provider_id.as_deref().and_then(host_in).map(String::from),
            // A move drops the status, but not the provider ID.
            nodeless: machine.spec.provider_id.is_none() && machine.node_name().is_none(),
            deleting,
            marked: annotated(annotation::DELETE_MACHINE)
                || (condemned && annotated(annotation::REMEDIATE_MACHINE)),
            condemned,
            available: !deleting && !condemned && mark.is_none() && machine.is_true(conditions::AVAILABLE),
            blocker: Blocker::of(machine).or_else(mirrored),
            mark,
            bound_for: machine.annotations().get(annotation::BOUND_FOR).filter(|_| !deleting).cloned(),
        }
    }

    /// Whether it is unhealthy, and has yet to be deleted for that.
    pub fn awaits_remediation(&self) -> bool {
        self.condemned && !self.deleting
    }

    pub fn title(&self) -> String {
        format!("Machine/{}", self.name)
    }

    /// Why it is not available, or not gone, yet.
    pub fn wait(&self) -> Blocker {
        let (code, message) = match self.deleting {
            true => (Code::MachineDeleting, "it is being deleted"),
            false => (Code::MachineNotAvailable, "it is not available yet"),
        };
        let unexplained =
            || Blocker::new(code, self.title(), message, "if this lasts, read the Machine's conditions");
        self.blocker.clone().unwrap_or_else(unexplained)
    }
}

/// The host in `metal3://NAMESPACE/HOST/METAL3MACHINE`. The older form has only a UID.
fn host_in(provider_id: &str) -> Option<&str> {
    provider_id.strip_prefix("metal3://")?.split('/').nth(1)
}
