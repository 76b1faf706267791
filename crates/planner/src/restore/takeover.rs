//! From switching the old hosts off until the new one answers.

use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::host::HostState;
use refit_api::keys::annotation;

use super::outlook::LEAST_REVISION;
use super::{Phase, Restore, State, Step, is_discarded, suits};
use crate::inventory::title;
use crate::{Blocker, Code, Replica, host, node, words};

/// For a host to boot, fetch the database and run kubeadm. It cannot say that it has failed, having no API to tell.
const BOOT: SignedDuration = SignedDuration::from_mins(20);
/// For what a new Machine may wait for in passing, such as a host that has only just been released.
const GRACE: SignedDuration = SignedDuration::from_mins(1);

impl State<'_> {
    pub(super) fn take_over(&self) -> Result<Step, Blocker> {
        let new = self.new_machine();
        // Nothing is switched off for a machine that cannot come.
        if new.is_none() {
            self.could_create()?;
        }
        if let Some(step) = self.tend_power() {
            return Ok(step);
        }
        // Left alone, these could boot, or take the host that the new machine needs.
        if let Some(machine) = self.old().find(|it| self.holds_nothing(it) && !is_discarded(it)) {
            return Ok(Step::Discard(machine.clone()));
        }
        Blocker::foremost(self.old().filter_map(|machine| self.is_off(machine).err())).map_or(Ok(()), Err)?;
        match new {
            Some(machine) => self.await_answer(machine),
            None => self.make_room(),
        }
    }

    fn could_create(&self) -> Result<(), Blocker> {
        let secret = self.restore.secret(self.control_plane);
        let lost = self.source.is_none().then(|| {
            let remedy = "run `refit etcd restore` again";
            Blocker::new(Code::ReferenceMissing, format!("Secret/{secret}"), "it does not exist", remedy)
        });
        let unsuited = || suits(self.control_plane, &self.restore.snapshot).err();
        let cause = lost.or_else(|| self.hold.cloned()).or_else(unsuited);
        cause.map_or(Ok(()), |cause| Err(self.because(Code::RestoreFailed, "no machine can be made", cause)))
    }

    /// Why its host may still be running. Unknown is not off.
    pub(super) fn is_off(&self, machine: &Machine) -> Result<(), Blocker> {
        if is_vouched_for(machine) {
            return Ok(());
        }
        let vouch = format!(
            "cut its power yourself so that it stays off, and annotate {} with {}=true",
            title(machine),
            annotation::POWERED_OFF
        );
        let Some(host) = self.host(machine) else {
            if machine.spec.provider_id.is_none() || is_discarded(machine) {
                return Ok(());
            }
            let message = "it has no BareMetalHost, so nothing shows that its server is off";
            return Err(Blocker::new(Code::RestoreFailed, title(machine), message, vouch));
        };
        let (object, status) = (title(&**host), host.status.clone().unwrap_or_default());
        let frozen = [annotation::HOST_PAUSED, annotation::HOST_DETACHED];
        if host::is_stopped(host) {
            Ok(())
        } else if let Some(key) = frozen.iter().find(|key| host.annotations().contains_key(**key)) {
            let message = format!("it is not known to be off, as {key} keeps its status from changing");
            Err(Blocker::new(Code::HostError, object, message, format!("remove that annotation; or {vouch}")))
        } else if !status.error_message.is_empty() {
            // `poweredOn` is then only what baremetal-operator last knew.
            let message = format!("it is not known to be off: {}", words::quote(&status.error_message));
            Err(Blocker::new(Code::HostError, object, message, format!("mend its BMC; or {vouch}")))
        } else if host.state() == HostState::Provisioned && !status.powered_on {
            Ok(())
        } else {
            let message = "the restore waits until baremetal-operator reports it off";
            Err(Blocker::new(Code::Restoring, object, message, format!("if this lasts, {vouch}")))
        }
    }

    fn make_room(&self) -> Result<Step, Blocker> {
        if self.nodes.is_some() {
            let message = "every old host is off, and the restore waits until no API server answers";
            let remedy = "if this lasts, find the host that serves the cluster's endpoint, and switch it off";
            return Err(Blocker::new(Code::Restoring, title(self.control_plane), message, remedy));
        }
        let given_up = self.old().find(|machine| machine.metadata.name == self.restore.give_up);
        if let Some(machine) = given_up.filter(|machine| !is_discarded(machine)) {
            return Ok(match self.restore.wiped {
                true => Step::Discard(machine.clone()),
                false => Step::Record(Restore { wiped: true, ..self.restore.clone() }),
            });
        }
        // The new machine may be meant for this host, and would report that there is none.
        match self.old().find(|it| is_discarded(it) && !is_vouched_for(it) && self.host(it).is_some()) {
            Some(going) => {
                Err(self.because(Code::Restoring, "a host is being freed", Replica::of(going).wait()))
            }
            None => Ok(Step::Create),
        }
    }

    fn await_answer(&self, machine: &Machine) -> Result<Step, Blocker> {
        let Err(cause) = self.answers(machine) else {
            let phase = Phase::Answered(self.now);
            return Ok(Step::Record(Restore { phase, wiped: true, ..self.restore.clone() }));
        };
        let replica = Replica::of(machine);
        let host = self.host(machine);
        let written = host.and_then(|host| host.status.as_ref()?.operation_history.provision.end.as_ref());
        let waited = self.now.duration_since(written.map_or(replica.created, |at| at.0.max(replica.created)));
        let is_being_written = host.is_some_and(|host| host.state() == HostState::Provisioning);
        let hopeless = matches!(
            cause.code,
            Code::NoHostAvailable | Code::HostError | Code::InvalidSpec | Code::ReferenceMissing
        );
        if hopeless && waited >= GRACE {
            return Err(self.because(Code::RestoreFailed, "the new machine cannot start", cause));
        }
        if waited < BOOT || is_being_written {
            return Err(self.because(Code::Restoring, "the new machine is coming", cause));
        }
        let what = format!("the new machine has not answered in {} minutes", BOOT.as_mins());
        let remedy =
            "read the host's console or /var/log/cloud-init-output.log, and run `refit etcd restore` again";
        Err(self.because(Code::RestoreFailed, &what, Blocker { remedy: remedy.into(), ..cause }))
    }

    /// Why the new machine cannot be relied on to serve the snapshot.
    pub(super) fn answers(&self, machine: &Machine) -> Result<(), Blocker> {
        let id = machine.spec.provider_id.as_deref();
        let mut nodes = self.nodes.unwrap_or_default().iter();
        let Some(node) = nodes.find(|node| id.is_some() && node::provider_id(node) == id) else {
            let booted = self.host(machine).filter(|host| host.state() == HostState::Provisioned);
            return Err(booted.map_or(Replica::of(machine).wait(), |host| {
                let message = "it is to fetch the snapshot, restore it and run kubeadm";
                Blocker::new(Code::NodeNotJoined, title(&**host), message, "if this lasts, read its console")
            }));
        };
        // A resourceVersion is etcd's revision. A cluster that was founded anew would have a low one.
        let least = self.restore.bump.max(LEAST_REVISION);
        if node.resource_version().and_then(|it| it.parse().ok()).is_none_or(|it: u64| it < least) {
            let remedy = "see that refit's bootstrap role runs, and run `refit etcd restore` again";
            let message = "its etcd did not start from the snapshot";
            return Err(Blocker::new(Code::InvalidSpec, title(machine), message, remedy));
        }
        self.health.problem().map_or(Ok(()), |problem| {
            Err(Blocker::new(
                Code::ComponentUnhealthy,
                title(machine),
                problem,
                "if this lasts, check the host",
            ))
        })
    }
}

pub(super) fn is_vouched_for(machine: &Machine) -> bool {
    machine.annotations().get(annotation::POWERED_OFF).is_some_and(|value| value == "true")
}
