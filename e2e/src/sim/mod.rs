//! Simulated hosts: a rack that needs no root, and that refit reaches over the network as it would a real one.
//!
//! ```text
//! config drive ── cloud_init ── kubeadm ──▶ cluster (store, etcd) ◀── controllers
//!                                                 ▲
//!                     127.x.y.N:6443, the VIP ── api
//! ```
//!
//! The rules are the real ones and the delays are not: a host joins in a fraction of a second, unless a
//! test holds it at a [`Step`].

mod api;
mod cloud_init;
mod cluster;
mod controllers;
mod hold;
mod kubeadm;
mod pki;
mod selector;
mod site;
mod store;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use refit_api::Version;
use refit_planner::model::etcd::Etcd;
use tokio_util::sync::CancellationToken;

use self::cluster::{Cluster, Software, State};
pub use self::controllers::jobs::{JobFate, JobRun};
pub use self::controllers::updaters::{UpdateFate, UpdateRun};
pub use self::hold::{Hold, Step};
use self::kubeadm::Boot;
use self::site::Site;
use crate::driver::{ConfigDrive, Hardware, Image, ImageLabel, Interface};

/// The hosts of one cluster, on a loopback /24 of their own.
pub struct Rack {
    site: Arc<Site>,
    interfaces: &'static [&'static str],
    hosts: Mutex<BTreeMap<String, Host>>,
}

struct Host {
    address: Ipv4Addr,
    disk: Disk,
    power: Option<CancellationToken>,
}

enum Disk {
    Empty,
    Written(Version, Box<ConfigDrive>),
    /// cloud-init has run, and will not again. While the host is off, this holds what kubeadm set up.
    Booted(Option<(Arc<Cluster>, Box<Software>)>),
}

impl Rack {
    pub fn new() -> Result<Self> {
        Ok(Self { site: Site::open(None)?, interfaces: &["eth0"], hosts: Mutex::default() })
    }

    /// With a VIP that the network namespace has already, and these interfaces in each host.
    pub fn at(vip: SocketAddr, interfaces: &'static [&'static str]) -> Result<Self> {
        Ok(Self { site: Site::open(Some(vip))?, interfaces, hosts: Mutex::default() })
    }

    /// Stops the next host that is about to take `step`, until the hold is dropped.
    pub fn hold(&self, step: Step) -> Hold {
        self.site.holds.add(step, 0)
    }

    /// As [`Self::hold`], but lets one host by first, so that a rollout stops with old and new machines mixed.
    pub fn hold_second(&self, step: Step) -> Hold {
        self.site.holds.add(step, 1)
    }

    /// Hosts that boot from now on have no network plugin, so their Nodes do not turn Ready.
    pub fn withhold_network_plugin(&self) {
        self.site.settings.lock().network_plugin = false;
    }

    pub fn install_network_plugin(&self) -> Result<()> {
        self.site.settings.lock().network_plugin = true;
        self.change(|state| {
            for kubelet in state.hosts.values_mut().filter_map(|host| host.kubelet.as_mut()) {
                kubelet.network_plugin = true;
            }
        })
    }

    /// How long the certificates of hosts that boot from now on last, unless their configuration says.
    pub fn set_certificate_validity(&self, validity: Duration) {
        self.site.settings.lock().certificate_validity = validity;
    }

    /// Raises an etcd alarm, such as `NOSPACE`, or disarms it.
    pub fn set_etcd_alarm(&self, alarm: Option<&str>) -> Result<()> {
        self.change(|state| state.etcd_alarm = alarm.map(Into::into))
    }

    /// Has the API servers report a request for a resource that a release, such as `1.34`, removes.
    pub fn request_deprecated_api(&self, [group, version, resource]: [&str; 3], release: &str) -> Result<()> {
        let labels = format!(
            r#"group="{group}",removed_release="{release}",resource="{resource}",subresource="",version="{version}""#
        );
        self.change(|state| state.deprecated_requests.push(labels))
    }

    /// Decides how the Jobs of a hook or gate end from now on, those that hang included. Unless told, they succeed.
    pub fn steer_jobs(&self, name: &str, fate: JobFate) -> Result<()> {
        self.change(|state| state.jobs.steer(name, fate))
    }

    /// Every pod of a Job that has run, oldest first, even if it has been deleted since.
    pub fn job_runs(&self) -> Vec<JobRun> {
        self.look(|state| state.jobs.runs())
    }

    /// Gives a Node package updates, which need a reboot.
    pub fn offer_updates(&self, node: &str, security: bool) -> Result<()> {
        self.change(|state| state.updaters.behind.extend([(node.into(), security)]))
    }

    /// Decides how a Node's updates end from now on, one that hangs included.
    pub fn steer_updates(&self, node: &str, fate: UpdateFate) -> Result<()> {
        self.change(|state| state.updaters.fates.extend([(node.into(), fate)]))
    }

    /// Oldest first.
    pub fn update_runs(&self) -> Vec<UpdateRun> {
        self.look(|state| state.updaters.runs.clone())
    }

    /// Every state that stacked etcd has been in and since when, oldest first.
    pub fn etcd_history(&self) -> Vec<(Instant, Etcd)> {
        self.look(|state| state.etcd_history.clone())
    }

    /// Stacked etcd as it is now.
    pub fn etcd(&self) -> Result<Etcd> {
        self.look(|state| state.etcd.clone()).context("the cluster has no stacked etcd")
    }

    pub fn vip_holder(&self) -> Option<String> {
        let holder = self.look(|state| state.vip_holder)?;
        self.hosts.lock().iter().find(|(_, host)| host.address == holder).map(|(name, _)| name.clone())
    }

    /// How many requests to change something the cluster's API servers have had.
    pub fn writes(&self) -> u64 {
        self.look(|state| state.writes)
    }

    fn look<T: Default>(&self, look: impl FnOnce(&State) -> T) -> T {
        self.site.cluster().map(|cluster| cluster.read(look)).unwrap_or_default()
    }

    fn change(&self, change: impl FnOnce(&mut State)) -> Result<()> {
        self.site.cluster().context("no host has run kubeadm init")?.write(change);
        Ok(())
    }

    fn with_host<T>(&self, name: &str, work: impl FnOnce(&mut Host) -> Result<T>) -> Result<T> {
        work(self.hosts.lock().get_mut(name).with_context(|| format!("host {name} has not been inspected"))?)
    }

    fn rack_up(&self, name: &str) -> Ipv4Addr {
        let mut hosts = self.hosts.lock();
        if let Some(host) = hosts.get(name) {
            return host.address;
        }
        let address = self.site.address(hosts.len());
        hosts.insert(name.into(), Host { address, disk: Disk::Empty, power: None });
        address
    }

    fn boot(&self, name: &str, host: &mut Host) {
        let power = self.site.power.child_token();
        let address = IpAddr::from(host.address);
        let running = match std::mem::replace(&mut host.disk, Disk::Booted(None)) {
            Disk::Written(version, drive) => {
                let (site, power) = (self.site.clone(), power.clone());
                Boot { site, host: name.into(), address, version, power }.run(*drive).boxed()
            }
            Disk::Booted(Some((cluster, software))) => {
                cluster.write(|state| state.regain_power(*software, power.clone()));
                self.site.clone().serve_api(name.into(), cluster, address).boxed()
            }
            unbootable => {
                host.disk = unbootable;
                async {}.boxed()
            }
        };
        host.power = Some(power.clone());
        tokio::spawn(power.run_until_cancelled_owned(running));
    }
}

impl Hardware for Rack {
    fn endpoint(&self) -> SocketAddr {
        self.site.vip
    }

    fn make_image<'a>(&'a self, label: &'a ImageLabel, scratch: &'a Path) -> BoxFuture<'a, Result<PathBuf>> {
        Box::pin(async {
            let path = scratch.join(label.file_name());
            label.begin_image(&path)?.finish()?;
            Ok(path)
        })
    }

    fn inspect<'a>(&'a self, host: &'a str) -> BoxFuture<'a, Result<Vec<Interface>>> {
        Box::pin(async {
            let address = self.rack_up(host);
            let tail = address.octets().map(|byte| format!("{byte:02x}")).join(":");
            let interface = |(index, name): (usize, &&str)| Interface {
                name: name.to_string(),
                mac: format!("02:{index:02x}:{tail}"),
                address: address.into(),
            };
            Ok(self.interfaces.iter().enumerate().map(interface).collect())
        })
    }

    fn write<'a>(
        &'a self,
        name: &'a str,
        image: &'a Image,
        drive: &'a ConfigDrive,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let version = ImageLabel::of_image(&image.path)?.version;
            self.with_host(name, |host| {
                ensure!(host.power.is_none() && matches!(host.disk, Disk::Empty), "host {name} is in use");
                host.disk = Disk::Written(version, Box::new(drive.clone()));
                Ok(())
            })
        })
    }

    fn power_on<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async {
            self.with_host(name, |host| {
                if host.power.is_none() {
                    self.boot(name, host);
                }
                Ok(())
            })
        })
    }

    fn power_off<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async {
            self.with_host(name, |host| {
                let Some(power) = host.power.take() else { return Ok(()) };
                power.cancel();
                self.site.print(name, "power lost");
                if let Some(cluster) = self.site.cluster()
                    && let Some(software) = cluster.write(|state| state.lose_power(host.address.into()))
                {
                    host.disk = Disk::Booted(Some((cluster, Box::new(software))));
                }
                Ok(())
            })
        })
    }

    fn wipe<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.with_host(name, |host| {
                ensure!(host.power.is_none(), "host {name} is on");
                host.disk = Disk::Empty;
                Ok(())
            })
        })
    }

    fn console(&self, host: &str) -> String {
        self.site.console(host)
    }
}

impl Drop for Rack {
    fn drop(&mut self) {
        self.site.power.cancel();
    }
}
