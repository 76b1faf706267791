//! One workload cluster: its objects, its etcd, and what runs on those of its hosts that have power.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use refit_api::Version;
use refit_planner::model::etcd::Etcd;
use rustls::ServerConfig;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::controllers::jobs::Jobs;
use super::controllers::updaters::Updaters;
use super::store::Store;

pub struct Cluster {
    /// What a joining host compares with its `caCertHashes`.
    pub ca_hash: String,
    state: Mutex<State>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
pub struct State {
    pub store: Store,
    /// `None` if etcd is external.
    pub etcd: Option<Etcd>,
    /// Every state that etcd has been in and since when, oldest first.
    pub etcd_history: Vec<(Instant, Etcd)>,
    pub etcd_alarm: Option<String>,
    /// The labels of each series of `apiserver_requested_deprecated_apis`.
    pub deprecated_requests: Vec<String>,
    pub hosts: BTreeMap<IpAddr, Software>,
    pub jobs: Jobs,
    pub updaters: Updaters,
    pub vip_holder: Option<IpAddr>,
    /// When each Node's kubelet last reached an API server.
    pub heartbeats: BTreeMap<String, Instant>,
    /// How many requests to change something the API servers have had.
    pub writes: u64,
}

/// What kubeadm set up on a host. It survives a loss of power.
pub struct Software {
    pub node: String,
    pub address: IpAddr,
    /// Set once the kubelet has credentials.
    pub kubelet: Option<Kubelet>,
    pub static_pods: Vec<StaticPod>,
    pub api_server: Option<ApiServer>,
    pub member: Option<Member>,
    /// Cancelled when the host loses power.
    pub power: CancellationToken,
}

pub struct Kubelet {
    /// The Node as the kubelet registers it, once each time that it starts.
    pub registration: Value,
    pub registered: bool,
    /// Whether it talks to its own host's API server, and not to the VIP.
    pub local: bool,
    pub network_plugin: bool,
}

pub struct StaticPod {
    pub manifest: Value,
    pub crashes: bool,
}

#[derive(Clone)]
pub struct ApiServer {
    pub address: SocketAddr,
    pub version: Version,
    pub tls: Arc<ServerConfig>,
}

#[derive(Clone)]
pub struct Member {
    pub id: u64,
    pub version: String,
    pub tls: Arc<ServerConfig>,
}

impl Cluster {
    pub fn new(ca_hash: String) -> Arc<Self> {
        Arc::new(Self { ca_hash, state: Mutex::default(), changed: watch::Sender::default() })
    }

    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.state.lock())
    }

    /// Changes the state, and wakes whatever waits for a change.
    pub fn write<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = self.write_quietly(change);
        self.changed.send_replace(());
        result
    }

    /// For the controllers, which would otherwise wake themselves for ever: only new objects count as a change.
    pub fn write_quietly<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let revision = state.store.revision();
        let result = change(&mut state);
        state.place_vip();
        if let Some(etcd) = state.etcd.clone()
            && state.etcd_history.last().is_none_or(|(_, last)| *last != etcd)
        {
            state.etcd_history.push((Instant::now(), etcd));
        }
        if state.store.revision() != revision {
            self.changed.send_replace(());
        }
        result
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub async fn until<T>(&self, mut found: impl FnMut(&State) -> Option<T>) -> T {
        let mut changes = self.changes();
        loop {
            if let Some(found) = self.read(&mut found) {
                return found;
            }
            // The sender lives as long as `self`.
            changes.changed().await.ok();
        }
    }
}

impl State {
    pub fn host_of(&self, node: &str) -> Option<&Software> {
        self.hosts.values().find(|host| host.node == node)
    }

    pub fn member_runs(&self, host: &Software) -> bool {
        let member = self.etcd.as_ref().zip(host.member.as_ref()).and_then(|(etcd, own)| etcd.member(own.id));
        member.is_some_and(|member| member.running)
    }

    /// Whether a host's API server can answer. With stacked etcd it knows only its own host's member.
    pub fn serves(&self, address: IpAddr) -> bool {
        self.hosts.get(&address).is_some_and(|host| {
            host.api_server.is_some()
                && self.etcd.as_ref().is_none_or(|etcd| etcd.has_quorum() && self.member_runs(host))
        })
    }

    pub fn vip_serves(&self) -> bool {
        self.vip_holder.is_some_and(|holder| self.serves(holder))
    }

    pub fn kubelet_is_connected(&self, host: &Software) -> bool {
        let connected =
            |kubelet: &Kubelet| if kubelet.local { self.serves(host.address) } else { self.vip_serves() };
        host.kubelet.as_ref().is_some_and(connected)
    }

    /// Takes a host out, and returns what stays on its disk.
    pub fn lose_power(&mut self, address: IpAddr) -> Option<Software> {
        let host = self.hosts.remove(&address)?;
        if let Some((etcd, member)) = self.etcd.as_mut().zip(host.member.as_ref()) {
            etcd.stop(member.id);
        }
        Some(host)
    }

    pub fn regain_power(&mut self, mut host: Software, power: CancellationToken) {
        host.power = power;
        if let Some(kubelet) = &mut host.kubelet {
            kubelet.registered = false;
        }
        if let Some((etcd, member)) = self.etcd.as_mut().zip(host.member.as_ref()) {
            // A member that was removed meanwhile exits again.
            etcd.start(member.id, &host.node).ok();
        }
        self.hosts.insert(host.address, host);
    }

    /// keepalived at equal priorities, with a check that only a refused connection fails: the holder keeps
    /// the address until it loses power, and then the highest address wins.
    fn place_vip(&mut self) {
        let candidates =
            || self.hosts.values().filter(|host| host.api_server.is_some()).map(|host| host.address);
        self.vip_holder = candidates().find(|host| Some(*host) == self.vip_holder).or(candidates().max());
    }
}
