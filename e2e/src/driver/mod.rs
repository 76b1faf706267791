//! Stands in for baremetal-operator and Ironic: makes [`Hardware`] do what BareMetalHosts ask.

mod config_drive;
mod hardware;
mod host;
mod images;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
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
    client: Client,
    namespace: String,
    hardware: Arc<dyn Hardware>,
    images: Images,
    written: Mutex<Vec<Written>>,
}

impl Site {
    fn hosts(&self) -> Api<BareMetalHost> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}

struct Managed {
    knobs: watch::Sender<Knobs>,
    _task: AbortOnDropHandle<()>,
}

pub struct Driver {
    site: Arc<Site>,
    hosts: Mutex<BTreeMap<String, Managed>>,
}

impl Driver {
    pub fn new(client: Client, namespace: &str, hardware: Arc<dyn Hardware>, images: Images) -> Self {
        let site = Site { client, namespace: namespace.into(), hardware, images, written: Mutex::default() };
        Self { site: Arc::new(site), hosts: Mutex::default() }
    }

    pub fn images(&self) -> &Images {
        &self.site.images
    }

    /// Creates a BareMetalHost and starts to manage it.
    pub async fn enroll(&self, name: &str) -> Result<()> {
        let host = BareMetalHost::new(name, BareMetalHostSpec::default());
        let host = self.site.hosts().create(&PostParams::default(), &host).await?;
        let knobs = watch::Sender::new(Knobs::default());
        let task = tokio::spawn(host::manage(self.site.clone(), host, knobs.clone()));
        self.hosts.lock().insert(name.into(), Managed { knobs, _task: AbortOnDropHandle::new(task) });
        Ok(())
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
