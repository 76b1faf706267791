//! Once the restored cluster answers: bringing its Nodes in line with the machines that there are now.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::keys::{annotation, label};

use super::{Restore, State, Step, is_discarded};
use crate::host::{self, Host};
use crate::inventory::title;
use crate::node::provider_id;
use crate::{Blocker, Code, Replica};

/// How long a lone control-plane machine waits for workers to reboot. They are then left to health checks.
const REBOOT: SignedDuration = SignedDuration::from_mins(15);

impl<'a> State<'a> {
    pub(super) fn clear_up(&self, since: Timestamp) -> Result<Step, Blocker> {
        if let Some(step) = self.tend_power() {
            return Ok(step);
        }
        let Some(new) = self.new_machine() else {
            let message = "the machine that was restored has been deleted";
            let remedy = "run `refit etcd restore` again";
            return Err(Blocker::new(Code::RestoreFailed, title(self.control_plane), message, remedy));
        };
        self.answers(new)
            .map_err(|cause| self.because(Code::Restoring, "the new machine is not well", cause))?;

        let nodes = self.nodes.unwrap_or_default();
        if let Some(node) = nodes.iter().find(|node| self.is_stale(node)) {
            return Ok(Step::DeleteNode(node.clone()));
        }
        if let Some(machine) = self.old().find(|machine| !is_discarded(machine)) {
            return Ok(Step::Discard(machine.clone()));
        }
        let unknown = self.unknown_workers();
        if let Some(step) = unknown.iter().find_map(|(machine, host)| self.mend(machine, host)) {
            return Ok(step);
        }
        if let Some(going) = Blocker::foremost(self.old().map(|machine| Replica::of(machine).wait())) {
            let code = if going.code == Code::HostError { going.code } else { Code::Restoring };
            return Err(self.because(code, "the cluster answers, and the old machines are going", going));
        }
        match unknown.first().filter(|_| self.now.duration_since(since) < REBOOT) {
            Some((machine, _)) => {
                let message =
                    "it joined after the snapshot, and has been rebooted so that it registers again";
                Err(Blocker::new(
                    Code::Restoring,
                    title(*machine),
                    message,
                    "if this lasts, check its kubelet",
                ))
            }
            None => Ok(self.end(true)),
        }
    }

    /// Of the old control plane, or of a worker that has gone since. Nodes that no Machine ever had stay.
    fn is_stale(&self, node: &Node) -> bool {
        let workers = self.machines.iter().filter(|machine| !machine.is_control_plane());
        let mut staying = workers.chain(self.new_machine());
        let named = node.annotations().get(annotation::NODE_MACHINE);
        let is_its = |machine: &Arc<Machine>| {
            named == machine.metadata.name.as_ref()
                || provider_id(node).is_some_and(|id| machine.spec.provider_id.as_deref() == Some(id))
        };
        (named.is_some() || node.labels().contains_key(label::NODE_CONTROL_PLANE))
            && node.metadata.deletion_timestamp.is_none()
            && !staying.any(is_its)
    }

    /// Those that have had a Node which the snapshot lacks.
    fn unknown_workers(&self) -> Vec<(&'a Machine, &'a Host)> {
        let nodes = self.nodes.unwrap_or_default();
        let workers = self.machines.iter().filter(|machine| {
            let id = machine.spec.provider_id.as_deref();
            !machine.is_control_plane()
                && machine.metadata.deletion_timestamp.is_none()
                && id.is_some()
                && nodes.iter().all(|node| provider_id(node) != id)
        });
        let hosted = workers.filter_map(|machine| Some((&**machine, self.host(machine)?)));
        hosted.filter(|(_, host)| host::has_image(host)).collect()
    }

    /// A kubelet registers only when it starts, and then has no provider ID.
    fn mend(&self, machine: &Machine, host: &Host) -> Option<Step> {
        let is_back = |node: &&Arc<Node>| {
            provider_id(node).is_none()
                && host.uid().is_some_and(|uid| node.labels().get(label::HOST_UID) == Some(&uid))
        };
        if let Some(node) = self.nodes?.iter().find(is_back) {
            return Some(Step::Identify(node.clone(), machine.spec.provider_id.clone()?));
        }
        let rebooted = &self.restore.rebooted;
        (!rebooted.contains(&machine.name_any())).then(|| {
            let rebooted = [rebooted.as_slice(), &[machine.name_any()]].concat();
            Step::Reboot(host.clone(), Restore { rebooted, ..self.restore.clone() })
        })
    }
}
