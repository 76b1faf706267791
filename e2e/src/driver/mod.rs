//! Stands in for baremetal-operator and Ironic: makes [`Hardware`] do what BareMetalHosts ask.

mod config_drive;
mod hardware;
mod host;
mod images;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::api::PostParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use refit_api::host::{BareMetalHost, BareMetalHostSpec};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::hardware::file_header;
pub use self::hardware::{ConfigDrive, Hardware, Image, ImageLabel, Interface};
pub use self::images::Images;

/// How a host misbehaves. A change takes effect at once, also on work that is under way.
#[derive(Clone, Debug, Default)]
pub struct Knobs {
    /// How long a released host keeps running, as it does behind a slow BMC.
    pub power_off_delay: Duration,
    /// How long a host waits before its disk is written, as it does for Ironic to boot.
    pub write_delay: Duration,
    /// Takes effect before the disk is written.
    pub provisioning: Outcome,
    /// Takes effect once the host is off, before the disk is wiped.
    pub deprovisioning: Outcome,
    /// Keeps a provisioned host off. Ends when the host is released, since its BMC still answers.
    pub power_lost: bool,
}

#[derive(Clone, Debug, Default)]
pub enum Outcome {
    #[default]
    Succeed,
    /// Stays in the state, with no error.
    Hold,
    /// Stays in the state, and reports this error.
    Fail(String),
}

/// What was written to a host's disk.
#[derive(Clone, Debug)]
pub struct Written {
    pub host: String,
    pub url: String,
}

/// What the tasks of all hosts share.
struct Site {
    hardware: Arc<dyn Hardware>,
    images: Images,
    written: Mutex<Vec<Written>>,
    /// The static addresses of each host, from when it is written until it is stopped for good.
    addresses: Mutex<BTreeMap<String, Vec<IpAddr>>>,
    clashes: Mutex<Vec<String>>,
}

impl Site {
    fn configure(&self, host: &str, addresses: Vec<IpAddr>) {
        let mut all = self.addresses.lock();
        all.remove(host);
        for (other, theirs) in all.iter() {
            let shared = addresses.iter().filter(|address| theirs.contains(address));
            self.clashes
                .lock()
                .extend(shared.map(|address| format!("{host} was given {address}, which {other} had")));
        }
        all.insert(host.into(), addresses);
    }
}

struct Managed {
    knobs: watch::Sender<Knobs>,
    _task: AbortOnDropHandle<()>,
}

pub struct Driver {
    site: Arc<Site>,
    api: Mutex<Api<BareMetalHost>>,
    hosts: Mutex<BTreeMap<String, Managed>>,
}

impl Driver {
    pub fn new(client: Client, namespace: &str, hardware: Arc<dyn Hardware>, images: Images) -> Self {
        let (written, addresses, clashes) = Default::default();
        let site = Site { hardware, images, written, addresses, clashes };
        Self { site: Arc::new(site), api: Api::namespaced(client, namespace).into(), hosts: Mutex::default() }
    }

    pub fn images(&self) -> &Images {
        &self.site.images
    }

    /// Creates a BareMetalHost and starts to manage it.
    pub async fn enroll(&self, name: &str, labels: Option<BTreeMap<String, String>>) -> Result<()> {
        let mut host = BareMetalHost::new(name, BareMetalHostSpec::default());
        host.metadata.labels = labels;
        let api = self.api.lock().clone();
        api.create(&PostParams::default(), &host).await?;
        self.manage(name);
        Ok(())
    }

    /// Starts to manage the BareMetalHost of this name, which another creates.
    pub fn manage(&self, name: &str) {
        let managed = self.start(name, watch::Sender::new(Knobs::default()));
        self.hosts.lock().insert(name.into(), managed);
    }

    /// From now on obeys the BareMetalHosts in this place, as the operator at the target of a move would.
    pub fn move_to(&self, client: Client, namespace: &str) {
        *self.api.lock() = Api::namespaced(client, namespace);
        for (name, managed) in self.hosts.lock().iter_mut() {
            *managed = self.start(name, managed.knobs.clone());
        }
    }

    fn start(&self, name: &str, knobs: watch::Sender<Knobs>) -> Managed {
        let work = host::manage(self.site.clone(), self.api.lock().clone(), name.into(), knobs.clone());
        Managed { knobs, _task: AbortOnDropHandle::new(tokio::spawn(work)) }
    }

    pub fn host_names(&self) -> Vec<String> {
        self.hosts.lock().keys().cloned().collect()
    }

    pub fn set(&self, host: &str, change: impl FnOnce(&mut Knobs)) -> Result<()> {
        self.hosts
            .lock()
            .get(host)
            .with_context(|| format!("there is no host {host}"))?
            .knobs
            .send_modify(change);
        Ok(())
    }

    /// Changes the knobs of every host that has been enrolled.
    pub fn set_all(&self, change: impl Fn(&mut Knobs)) {
        self.hosts.lock().values().for_each(|host| host.knobs.send_modify(&change));
    }

    /// Cuts a host's power, and returns once it is off. Clearing [`Knobs::power_lost`] boots it again.
    pub async fn cut_power(&self, host: &str) -> Result<()> {
        self.set(host, |knobs| knobs.power_lost = true)?;
        self.site.hardware.power_off(host).await
    }

    /// Every image written so far, in order.
    pub fn written(&self) -> Vec<Written> {
        self.site.written.lock().clone()
    }

    /// The addresses that a running host has from its network data.
    pub fn addresses_of(&self, host: &str) -> Vec<IpAddr> {
        self.site.addresses.lock().get(host).cloned().unwrap_or_default()
    }

    /// Fails if a host was ever given an address that another was still running with.
    pub fn check(&self) -> Result<()> {
        let clashes = self.site.clashes.lock();
        ensure!(clashes.is_empty(), "invariant 4 is broken: {}", clashes.join("; "));
        Ok(())
    }

    /// Stops managing the hosts, and powers them off.
    pub async fn shut_down(&self) -> Result<()> {
        let names: Vec<_> = std::mem::take(&mut *self.hosts.lock()).into_keys().collect();
        for name in names {
            self.site.hardware.power_off(&name).await?;
            self.site.hardware.wipe(&name).await?;
        }
        Ok(())
    }
}
