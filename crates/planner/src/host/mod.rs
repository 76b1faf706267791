//! A Metal3Machine's host, from choosing it to giving it back.
//!
//! A claim takes two writes, each bound to a resourceVersion: the host's name on the Metal3Machine,
//! then the consumer on the host. The first keeps a machine from two hosts, the second a host from
//! two machines. Neither covers the other's object, so the controller reads that live: the Metal3Machine
//! before a claim, and the host that it names before that name is changed.

mod choice;

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use refit_api::host::{BareMetalHost, HostState};
use refit_api::keys::{self, annotation, label};
use refit_api::metal3::{Metal3Machine, Metal3MachineTemplate};

use crate::{Blocker, Code, words};

pub type Host = Arc<BareMetalHost>;

#[derive(Clone, Copy, Debug)]
pub struct State<'a> {
    pub machine: &'a Metal3Machine,
    /// Every host in its namespace. Once it has one, or is being deleted, those that are not its own may be left out.
    pub hosts: &'a [Host],
    /// The Metal3Machines in its namespace that have had no Node. They matter only while it has no host.
    pub peers: &'a [Arc<Metal3Machine>],
    pub failure_domain: Option<&'a str>,
    /// Why its host may not be written to or wiped yet, such as missing bootstrap data.
    pub hold: Option<&'a Blocker>,
    pub now: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Name the host on the Metal3Machine.
    Choose(Host),
    /// Take that name off again, as the host has gone to another.
    Unchoose,
    /// Become its consumer.
    Claim(Host),
    /// Give it the image and the data, which writes its disk.
    Provision(Host),
    Provisioned(Host),
    /// Take the image away, which powers it off and cleans it.
    Deprovision(Host),
    /// Stop being its consumer.
    Release(Host),
    Wait(Blocker),
    /// The Metal3Machine holds nothing, and may go.
    Finish,
}

pub fn plan(state: &State<'_>) -> Step {
    let deleting = state.machine.metadata.deletion_timestamp.is_some();
    match (held(state.machine, state.hosts), deleting) {
        (Some(host), true) => state.give_back(host),
        (None, true) => Step::Finish,
        (Some(host), false) => state.bring_up(host),
        (None, false) => state.find(),
    }
}

/// The host whose consumer this is. The annotation alone proves nothing, and UIDs change in a move.
pub fn held<'a>(machine: &Metal3Machine, hosts: &'a [Host]) -> Option<&'a Host> {
    hosts.iter().find(|host| consumer(host).is_some() && consumer(host) == machine.metadata.name.as_deref())
}

/// The name of the Metal3Machine, in the host's own namespace, that consumes it.
pub fn consumer(host: &BareMetalHost) -> Option<&str> {
    let consumer = host.spec.consumer_ref.as_ref()?;
    let ours = consumer.kind.as_deref() == Some(&Metal3Machine::kind(&()))
        && consumer.api_version.as_deref()?.split('/').next() == Some(&Metal3Machine::group(&()))
        && consumer.namespace == host.metadata.namespace;
    consumer.name.as_deref().filter(|_| ours)
}

/// Whether the labels of a host, a Machine or a Node say that its disks hold data.
pub fn holds_data(labels: &BTreeMap<String, String>) -> bool {
    labels.get(label::HOLDS_DATA).is_some_and(|value| value != "false")
}

/// The value of the Metal3Machine's annotation for this host.
pub fn key(host: &BareMetalHost) -> String {
    format!("{}/{}", host.namespace().unwrap_or_default(), host.name_any())
}

/// The name of the host that the machine has chosen.
pub fn named(machine: &Metal3Machine) -> Option<&str> {
    machine.annotations().get(annotation::HOST)?.rsplit('/').next().filter(|name| !name.is_empty())
}

/// Whether a host that a machine of this template gives back is kept for its pool.
pub fn is_reused(template: &Metal3MachineTemplate) -> bool {
    template.spec.node_reuse == Some(true)
}

/// The value of the label that reserves hosts for this machine's control plane or MachineDeployment.
pub fn reuse_group(machine: &Metal3Machine) -> Option<String> {
    let group = |key, prefix| Some(keys::label_value(&format!("{prefix}-{}", machine.labels().get(key)?)));
    group(label::CONTROL_PLANE_NAME, "cp").or_else(|| group(label::DEPLOYMENT_NAME, "md"))
}

/// The Cluster that stands as the consumer of a reserved host, to keep other controllers off it.
pub fn reserving_cluster(host: &BareMetalHost) -> Option<&str> {
    let consumer =
        host.spec.consumer_ref.as_ref().filter(|_| host.labels().contains_key(label::HOST_REUSE))?;
    consumer.name.as_deref().filter(|_| consumer.kind.as_deref() == Some("Cluster"))
}

/// Whether the host has stopped running what a machine wrote to it, and is not about to.
pub fn is_stopped(host: &BareMetalHost) -> bool {
    use HostState::*;
    !has_image(host)
        && match host.state() {
            Available | Registering | MatchProfile | Inspecting | Preparing | Unmanaged => true,
            // After a move, a running host has no status until that is restored from the annotation.
            New => !host.annotations().contains_key(annotation::HOST_STATUS),
            ExternallyProvisioned => !host.status.as_ref().is_some_and(|status| status.powered_on),
            _ => false,
        }
}

pub fn has_image(host: &BareMetalHost) -> bool {
    host.spec.image.is_some() || host.spec.custom_deploy.is_some()
}

fn error(host: &BareMetalHost) -> Option<String> {
    let status = host.status.as_ref().filter(|status| !status.error_message.is_empty())?;
    Some(format!(
        "{}: {}",
        status.error_type.as_deref().unwrap_or("error"),
        words::quote(&status.error_message)
    ))
}

impl State<'_> {
    fn title(&self) -> String {
        format!("Metal3Machine/{}", self.machine.name_any())
    }

    fn chosen(&self, host: &BareMetalHost) -> bool {
        self.machine.annotations().get(annotation::HOST) == Some(&key(host))
    }

    /// Bootstrap data is good for one boot. Run again, the first machine's would found a second cluster.
    fn lost(&self, how: &str) -> Option<Step> {
        let message = format!("it has had a Node, and {how}");
        let remedy = "delete its Machine to get a replacement";
        let has_run = self.machine.spec.provider_id.is_some();
        has_run.then(|| Step::Wait(Blocker::new(Code::HostLost, self.title(), message, remedy)))
    }

    fn find(&self) -> Step {
        if let Some(step) = self.lost("no host names it as its consumer any more") {
            return step;
        }
        if let Some(blocker) = self.hold {
            return Step::Wait(blocker.clone());
        }
        match self.choice() {
            Ok(host) if self.chosen(host) => Step::Claim(host.clone()),
            Ok(host) => Step::Choose(host.clone()),
            Err(Blocker { code: Code::NoHostAvailable, .. })
                if self.machine.annotations().contains_key(annotation::HOST) =>
            {
                Step::Unchoose
            }
            Err(blocker) => Step::Wait(blocker),
        }
    }

    fn bring_up(&self, host: &Host) -> Step {
        if !self.chosen(host) {
            return Step::Choose(host.clone());
        }
        // An image that is there is never rewritten: a new URL would wipe a running host.
        if !has_image(host) {
            let held_back = || self.hold.cloned().map(Step::Wait);
            let wait = self.lost("its host's image has been removed").or_else(held_back);
            return wait.unwrap_or_else(|| Step::Provision(host.clone()));
        }
        if host.state() == HostState::Provisioned {
            return Step::Provisioned(host.clone());
        }
        let began = host.status.as_ref().and_then(|status| status.operation_history.provision.start.as_ref());
        self.await_host(
            host,
            Code::HostProvisioning,
            began.max(self.machine.metadata.creation_timestamp.as_ref()),
        )
    }

    fn give_back(&self, host: &Host) -> Step {
        if has_image(host) {
            return self.hold.cloned().map_or_else(|| Step::Deprovision(host.clone()), Step::Wait);
        }
        if is_stopped(host) {
            return Step::Release(host.clone());
        }
        let began =
            host.status.as_ref().and_then(|status| status.operation_history.deprovision.start.as_ref());
        self.await_host(
            host,
            Code::HostDeprovisioning,
            began.max(self.machine.metadata.deletion_timestamp.as_ref()),
        )
    }

    fn await_host(&self, host: &BareMetalHost, code: Code, since: Option<&Time>) -> Step {
        let object = format!("BareMetalHost/{}", host.name_any());
        let age = words::age(since.map_or(self.now, |time| time.0), self.now);
        let expected =
            if code == Code::HostProvisioning { HostState::Provisioning } else { HostState::Deprovisioning };
        // For a moment the host still shows its previous state, which is not worth a write.
        let state = if error(host).is_none() && age == words::age(self.now, self.now) {
            expected
        } else {
            host.state()
        };
        let message = format!("it has been {state} for {age}");
        Step::Wait(match error(host) {
            Some(error) => {
                let remedy = "mend what the error names, and baremetal-operator tries again";
                Blocker::new(Code::HostError, object, format!("{message}, with a {error}"), remedy)
            }
            None => Blocker::new(
                code,
                object,
                message,
                "if this lasts, check its console and baremetal-operator's log",
            ),
        })
    }
}
