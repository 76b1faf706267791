//! A host: what baremetal-operator does to it, and what kubeadm does on it.

use std::sync::Arc;

use refit_api::host::{BareMetalHost, HostState};

use super::etcd::Etcd;
use super::host::{self, Demand};
use super::objects::revise;
use super::{Owner, Template, World};
use crate::host::{Host, consumer};

pub(super) const NAMESPACE: &str = "model";

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub object: Host,
    /// What is on its disk, or being written to it. It runs until the host is really powered off.
    pub system: Option<System>,
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct System {
    pub machine: String,
    pub template: Template,
    pub control_plane: bool,
    pub first: bool,
    pub stage: Stage,
    /// It may have been removed from etcd since.
    pub member: Option<u64>,
    /// Its kubelet has registered a Node, named after the host.
    pub registered: bool,
}

/// What a host has last done on its way into the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Writing,
    Booted,
    CheckedEtcd,
    AddedLearner,
    StartedEtcd,
    /// Its member votes, or it needs none.
    Promoted,
    /// kubeadm has finished.
    Joined,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Power,
    /// Only its etcd member is down.
    Etcd,
}

pub(super) fn peer_url(host: &str) -> String {
    format!("https://{host}:2380")
}

impl Server {
    pub(super) fn new(name: &str) -> Self {
        let mut object = BareMetalHost::new(name, Default::default());
        object.metadata.namespace = Some(NAMESPACE.into());
        object.status.get_or_insert_default().provisioning.state = HostState::Available;
        Self { object: Arc::new(object), system: None, failure: None }
    }

    /// The state that baremetal-operator takes it to next.
    pub(super) fn next_state(&self) -> Option<HostState> {
        let demand = Demand {
            online: self.object.spec.online,
            wanted: self.object.spec.image.as_ref().map(|image| image.url.as_str()),
            written: self.system.as_ref().map(|system| system.template.image.as_str()),
        };
        let state = self.object.state();
        host::on_demand(state, demand).or_else(|| host::on_completion(state))
    }
}

impl World {
    /// Whether this host runs a working API server.
    pub fn serves(&self, server: &Server) -> bool {
        let voting = |id| self.etcd.leader().is_some() && self.etcd.member(id).is_some_and(|m| m.running);
        server.failure != Some(Failure::Power)
            && server.system.as_ref().is_some_and(|system| {
                system.control_plane && system.stage == Stage::Joined && system.member.is_none_or(voting)
            })
    }

    pub fn api_is_up(&self) -> bool {
        self.servers.values().any(|server| self.serves(server))
    }

    /// The host fails, or with `None` is mended. One that was cut off in mid-join picks up where it was.
    pub fn set_failure(&mut self, host: &str, failure: Option<Failure>) {
        let Some(server) = self.servers.get_mut(host) else { return };
        server.failure = failure;
        let started = server.system.as_ref().filter(|system| system.stage >= Stage::StartedEtcd);
        match started.and_then(|system| system.member) {
            Some(id) if failure.is_some() => self.etcd.stop(id),
            // A member that was removed meanwhile stays out.
            Some(id) => self.etcd.start(id, host).unwrap_or_default(),
            None => {}
        }
    }

    pub(super) fn move_host(&mut self, host: &str) -> Option<()> {
        let server = self.servers.get_mut(host)?;
        let state = server.next_state()?;
        match state {
            HostState::Provisioning => {
                let name = consumer(&server.object)?;
                let machine = self.machines.get(name)?;
                server.system = Some(System {
                    machine: name.into(),
                    template: machine.template.clone(),
                    control_plane: machine.owner == Owner::ControlPlane,
                    first: machine.first,
                    stage: Stage::Writing,
                    member: None,
                    registered: false,
                });
            }
            HostState::Provisioned => server.system.as_mut()?.stage = Stage::Booted,
            // The power goes off as late as it can, which leaves a released host the most time to join.
            HostState::Available => {
                server.failure = None;
                if let Some(id) = server.system.take()?.member {
                    self.etcd.stop(id);
                }
            }
            _ => {}
        }
        revise(&mut server.object, |host| host.status.get_or_insert_default().provisioning.state = state);
        Some(())
    }

    /// The system and etcd after kubeadm's next step on this host. `None` if it has none, or must retry.
    pub(super) fn after_kubeadm(&self, host: &str) -> Option<(System, Etcd)> {
        let server = self.servers.get(host).filter(|server| server.failure.is_none())?;
        let joining = |system: &&System| !matches!(system.stage, Stage::Writing | Stage::Joined);
        let mut system = server.system.as_ref().filter(joining)?.clone();
        let mut etcd = self.etcd.clone();
        if !system.first && !self.api_is_up() {
            return None;
        }
        let stacked = system.control_plane && !self.spec.control_plane.external_etcd;
        let removed = system.member.is_some_and(|id| etcd.member(id).is_none());
        system.stage = match system.stage {
            // The worst case: the join starts over, as if someone ran it again.
            _ if removed => {
                system.member = None;
                Stage::Booted
            }
            Stage::Booted if !stacked => Stage::Promoted,
            Stage::Booted if system.first => {
                etcd = Etcd::found(host, &peer_url(host));
                system.member = etcd.leader();
                Stage::Promoted
            }
            Stage::Booted => etcd.voters().all(|voter| voter.running).then_some(Stage::CheckedEtcd)?,
            Stage::CheckedEtcd => {
                system.registered |= self.node_before_etcd && !system.template.broken;
                if server.system.as_ref() == Some(&system) {
                    system.member = Some(etcd.add_learner(&peer_url(host)).ok()?);
                    Stage::AddedLearner
                } else {
                    Stage::CheckedEtcd
                }
            }
            Stage::AddedLearner => etcd.start(system.member?, host).ok().map(|()| Stage::StartedEtcd)?,
            Stage::StartedEtcd => etcd.promote(system.member?).ok().map(|()| Stage::Promoted)?,
            Stage::Promoted if system.template.broken => return None,
            Stage::Promoted if !system.registered => {
                system.registered = true;
                Stage::Promoted
            }
            Stage::Promoted => Stage::Joined,
            Stage::Writing | Stage::Joined => return None,
        };
        Some((system, etcd))
    }
}
