//! What the hosts of a rack share: a network with its VIP, the cluster behind that, and a test's settings.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::cluster::Cluster;
use super::hold::Holds;
use super::{api, controllers};

pub const API_PORT: u16 = 6443;
const VIP_HOST: u8 = 2;
const FIRST_HOST: u8 = 10;
const CONSOLE_LINES: usize = 12;

pub struct Site {
    pub vip: SocketAddr,
    pub power: CancellationToken,
    pub holds: Holds,
    pub settings: Mutex<Settings>,
    network: [u8; 2],
    cluster: Mutex<Option<Arc<Cluster>>>,
    consoles: Mutex<BTreeMap<String, Vec<String>>>,
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub network_plugin: bool,
    pub certificate_validity: Duration,
}

impl Site {
    /// Takes a free `127.x.y.0/24`. Listening on its VIP is the claim, which other processes see too.
    /// Given a `vip`, it listens there instead, which suits only a network namespace with one site.
    pub fn open(vip: Option<SocketAddr>) -> Result<Arc<Self>> {
        let (network, listener) = std::iter::repeat_with(|| [fastrand::u8(1..255), fastrand::u8(..)])
            .take(100)
            .find_map(|[x, y]| {
                Some(([x, y], std::net::TcpListener::bind((Ipv4Addr::new(127, x, y, VIP_HOST), API_PORT)).ok()?))
            })
            .with_context(|| {
                format!("cannot listen on 127.x.y.{VIP_HOST}:{API_PORT}: stop whatever has that port on every address")
            })?;
        let listener = match vip {
            Some(vip) => {
                std::net::TcpListener::bind(vip).with_context(|| format!("cannot listen on {vip}"))?
            }
            None => listener,
        };
        listener.set_nonblocking(true)?;
        let settings =
            Settings { network_plugin: true, certificate_validity: Duration::from_hours(365 * 24) };
        let site = Arc::new(Self {
            vip: listener.local_addr()?,
            power: CancellationToken::new(),
            holds: Holds::default(),
            settings: settings.into(),
            network,
            cluster: Mutex::default(),
            consoles: Mutex::default(),
        });

        let this = site.clone();
        let vip = api::listen(TcpListener::from_std(listener)?, move || {
            let cluster = this.cluster()?;
            let holder = cluster.read(|state| state.vip_holder)?;
            Some((cluster, holder))
        });
        tokio::spawn(site.power.clone().run_until_cancelled_owned(vip));
        Ok(site)
    }

    /// Hosts beyond the first 240 spill into the networks that follow, which nobody has claimed for them.
    pub fn address(&self, host: usize) -> Ipv4Addr {
        let ([x, y], spill, place) = (self.network, (host / 240) as u8, (host % 240) as u8);
        Ipv4Addr::new(127, x, y.wrapping_add(spill), FIRST_HOST + place)
    }

    pub fn cluster(&self) -> Option<Arc<Cluster>> {
        self.cluster.lock().clone()
    }

    /// Puts a new cluster behind the VIP, which the hosts of any earlier one must have left.
    pub fn found(&self, cluster: &Arc<Cluster>) -> Result<()> {
        let mut current = self.cluster.lock();
        let vacant = current.as_ref().is_none_or(|earlier| earlier.read(|state| state.hosts.is_empty()));
        ensure!(vacant, "another host has already run kubeadm init for {}", self.vip);
        *current = Some(cluster.clone());
        tokio::spawn(self.power.clone().run_until_cancelled_owned(controllers::run(cluster.clone())));
        Ok(())
    }

    /// Listens on a host's own address, from when it has an API server.
    pub async fn serve_api(self: Arc<Self>, host: String, cluster: Arc<Cluster>, address: IpAddr) {
        let socket =
            cluster.until(|state| Some(state.hosts.get(&address)?.api_server.as_ref()?.address)).await;
        match TcpListener::bind(socket).await {
            Ok(listener) => api::listen(listener, || Some((cluster.clone(), address))).await,
            Err(error) => self.print(&host, format!("kube-apiserver cannot listen on {socket}: {error}")),
        }
    }

    pub fn print(&self, host: &str, line: impl Display) {
        let line = line.to_string();
        tracing::debug!(host, "{line}");
        let mut consoles = self.consoles.lock();
        let lines = consoles.entry(host.into()).or_default();
        lines.push(line);
        lines.drain(..lines.len().saturating_sub(CONSOLE_LINES));
    }

    pub fn console(&self, host: &str) -> String {
        self.consoles.lock().get(host).map(|lines| lines.join("\n")).unwrap_or_default()
    }
}
