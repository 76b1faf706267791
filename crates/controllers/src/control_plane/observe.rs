//! Gathers what the control-plane planner needs to know.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::control_plane::RemediationRecord;
use refit_api::keys::{annotation, label};
use refit_planner::control_plane::{self as planner, Departure, Etcd, Joined, Progress, State, Vip};
use refit_planner::policy::Asker;
use refit_planner::{Blocker, Code, Replica, node, words};
use refit_workload::{Session, addons};

use super::Pass;
use super::components::{self, Components};
use crate::kit::pool::{Parts, Usable};
use crate::kit::{Reader, Result, objects};

pub struct Seen {
    pub state: State,
    /// In the order of `state.machines`.
    pub machines: Vec<Observed>,
    pub session: Result<Arc<Session>, Blocker>,
    /// `kubeadm init` is known to have succeeded. `state.initialized` also holds while it merely may have.
    pub founded: bool,
}

pub struct Observed {
    pub parts: Parts,
    pub node: Option<Arc<Node>>,
    pub components: Components,
}

impl Pass<'_> {
    pub(super) async fn observe(&self, reader: Reader<'_>) -> Result<Seen> {
        let (ctx, own) = (self.ctx, &**self.own);
        let blank = State::of(own, self.cluster, self.now)?;

        let all = reader.of_cluster::<Machine>(self.cluster).await?;
        let session = ctx.workload(self.cluster).await?;
        let mut placed = Vec::new();
        for machine in all.iter().filter(|machine| machine.is_control_plane()) {
            // Its member would pass for a stray, and its cluster for one that is yet to be made.
            if !objects::is_for(&**machine, own) {
                let message =
                    format!("{} is of the control plane, but has another owner", objects::title(&**machine));
                return Err(Blocker::new(
                    Code::InvalidSpec,
                    objects::title(own),
                    message,
                    "give a cluster one control plane",
                )
                .into());
            }
            let node = session
                .as_ref()
                .ok()
                .zip(machine.spec.provider_id.as_deref())
                .and_then(|(s, id)| s.node_of(id));
            placed.push((machine, node));
        }
        let nodes = session.as_ref().map(|session| etcd_nodes(session, &placed)).unwrap_or_default();
        let etcd = self.survey(&session, &nodes).await;

        // Only after the survey. Read before it, a machine could seem to have no host while the member
        // that it added meanwhile passed for a stray.
        let mut machines = Vec::new();
        for (machine, node) in placed {
            let components = Components::inspect(session.as_deref(), node.as_deref(), self.stacked());
            machines.push(Observed { parts: reader.parts(machine).await?, node, components });
        }

        let workers = all.iter().filter(|machine| !machine.is_control_plane());
        let template = &own.spec.machine_template.spec.infrastructure_ref;
        let founded = match &session {
            Ok(session) if !own.initialized() => addons::has_kubeadm_config(session.client()).await?,
            _ => own.initialized(),
        };
        // A move drops the status, so a cluster that cannot be asked is judged by its Machines.
        let has_run =
            machines.len() > 1 || (session.is_err() && all.iter().any(|m| m.spec.provider_id.is_some()));
        let state = State {
            initialized: founded || has_run,
            machines: machines.iter().map(|machine| self.summary(machine)).collect(),
            etcd,
            oldest_worker: workers.filter_map(|machine| machine.kubelet_version()).min(),
            hold: ctx
                .adopt_templates(self.cluster, own, template, None)
                .await?
                .or_else(|| own.spec.kubeadm_config_spec.unusable(own)),
            leave: reader.leave(self.cluster, Asker::of(own)).await?,
            ..blank
        };
        Ok(Seen { state, machines, session, founded })
    }

    pub(super) fn stacked(&self) -> bool {
        !self.own.spec.kubeadm_config_spec.external_etcd()
    }

    async fn survey(&self, session: &Result<Arc<Session>, Blocker>, nodes: &[String]) -> Etcd {
        let session = match session {
            Ok(_) if !self.stacked() => return Etcd::External,
            Ok(session) => session,
            Err(unreachable) => return Etcd::Unreachable(unreachable.clone()),
        };
        let membership = async { session.etcd(&self.certificates.etcd)?.survey(nodes).await };
        membership.await.map(Etcd::Stacked).unwrap_or_else(|error| {
            let object = objects::title(&**self.own);
            let mut found = nodes.iter().filter_map(|name| session.node(name));
            // For a while after `kubeadm init` its pod is not there, or not yet open to port forwarding.
            if !found.any(|node| components::static_pod(session, &node, "etcd").is_healthy()) {
                let (message, remedy) = ("no etcd pod is ready yet", "if this lasts, check the hosts' kubelets");
                return Etcd::Unreachable(Blocker::new(Code::ComponentUnhealthy, object, message, remedy));
            }
            let remedy = "bring a majority of the members back, and check that the API server can reach their kubelets";
            Etcd::Unreachable(Blocker::new(Code::EtcdUnreachable, object, words::quote(&error.to_string()), remedy))
        })
    }

    fn summary(&self, Observed { parts, node, components }: &Observed) -> planner::Machine {
        let (machine, infrastructure) = (&*parts.machine, parts.infrastructure.as_deref());
        let name =
            node.as_ref().map(|node| node.name_any()).or_else(|| machine.node_name().map(String::from));
        // Without its Metal3Machine, nothing says that it never had a host.
        let hostless = infrastructure.is_some_and(|own| !own.annotations().contains_key(annotation::HOST))
            && machine.spec.provider_id.is_none();
        let progress = match name {
            Some(name) => Progress::Joined(Joined {
                node: name,
                silent: node.as_deref().is_none_or(|found| node::has_fallen_silent(found, self.now)),
                components: components.overall(),
                vip: node.as_deref().map(Vip::of).unwrap_or_default(),
            }),
            None if hostless => Progress::Hostless,
            None => Progress::Joining,
        };
        let inspected =
            machine.status.iter().flat_map(|status| &status.addresses).map(|own| own.address.clone());
        planner::Machine {
            replica: Replica::of(machine),
            version: machine.spec.parsed_version(),
            outdated: planner::outdated(
                self.own,
                &self.version,
                (machine, infrastructure, parts.config.as_deref()),
                self.now,
            ),
            failure_domain: machine.spec.failure_domain.clone(),
            addresses: inspected
                .chain(node.iter().flat_map(|node| internal_ips(node)).map(|ip| ip.to_string()))
                .collect(),
            progress,
            departure: Departure::of(machine),
            replaces: RemediationRecord::read(machine, annotation::REMEDIATION_FOR),
        }
    }
}

/// The Nodes that may run a member, also those that no Machine accounts for, but not the hosts that have
/// been released: asking one that has lost power would cost every survey its whole deadline.
fn etcd_nodes(session: &Session, machines: &[(&Arc<Machine>, Option<Arc<Node>>)]) -> Vec<String> {
    let labelled = session.nodes().state_filter(|node| node.labels().contains_key(label::NODE_CONTROL_PLANE));
    let mut names: BTreeSet<_> = labelled.iter().map(|node| node.name_any()).collect();
    for (machine, node) in machines.iter().filter_map(|(machine, node)| Some((machine, node.as_ref()?))) {
        match Departure::of(machine) {
            Some(Departure::Released) => names.remove(&node.name_any()),
            _ => names.insert(node.name_any()),
        };
    }
    names.into_iter().collect()
}

pub(super) fn internal_ips(node: &Node) -> impl Iterator<Item = std::net::IpAddr> {
    let addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    addresses.filter(|own| own.type_ == "InternalIP").filter_map(|own| own.address.parse().ok())
}
