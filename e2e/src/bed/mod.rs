//! The test bed: one cluster, its hosts and its manager, the same on either backend.

mod cli;
pub mod dev_env;
mod edit;
mod policy;
mod probes;
mod report;
mod sites;
mod steps;
mod view;
mod waits;
mod workload;

use std::any::Any;
use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::FutureExt;
use futures::future::try_join_all;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, Resource};
use refit_api::Version;
use tempfile::TempDir;

pub use self::cli::{Journey, Ran};
pub use self::edit::{Manifests, Shape};
pub use self::policy::POLICY;
pub use self::probes::EtcdMember;
use self::sites::Site;
use self::view::Tracker;
pub use self::view::{Guard, View};
pub use self::workload::{Web, is_ready};
use crate::driver::{Driver, Hardware, ImageLabel, Images};
use crate::management::{Management, Manager};
use crate::observer::Observer;
use crate::{lab, sim, tools};

/// The name of the Cluster, its Metal3Cluster and its KubeadmControlPlane.
pub const CLUSTER: &str = "lab";
/// The name to give the Cluster that a swap creates, so that it is not taken for a part of the first.
pub const SUCCESSOR: &str = "next";
/// The name of the MachineDeployment and its KubeadmConfigTemplate.
pub const WORKERS: &str = "workers";

/// The name of the IPPool that [`Bed::use_data`] creates. Its Metal3DataTemplate is named after the cluster.
pub const POOL: &str = "external";

/// The version that a cluster starts on, unless its scenario says otherwise.
pub const OLD: Version = Version::new(1, 33, 4);
/// The next minor.
pub const NEW: Version = Version::new(1, 34, 3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Simulated,
    /// Simulated hosts amid [`dev_env`]. The process must be in a network namespace that has its addresses.
    DevEnv,
    /// Real hosts. The process must have passed through [`lab::enter`].
    Lab,
}

impl Backend {
    async fn rack(self) -> Result<Arc<dyn Hardware>> {
        Ok(match self {
            Self::Simulated => Arc::new(sim::Rack::new()?),
            Self::DevEnv => Arc::new(sim::Rack::at(dev_env::VIP, dev_env::INTERFACES)?),
            Self::Lab => Arc::new(lab::Rack::new().await?),
        })
    }

    /// How long any one wait may take: long enough for a whole rollout on a busy machine.
    pub fn deadline(self) -> Duration {
        let chosen = std::env::var("REFIT_WAIT_SECONDS").ok().and_then(|text| text.parse().ok());
        Duration::from_secs(chosen.unwrap_or(if self == Self::Lab { 900 } else { 420 }))
    }
}

/// A handle on a test bed, cheap to clone.
#[derive(Clone)]
pub struct Bed(Arc<Parts>);

pub struct Parts {
    pub backend: Backend,
    pub namespace: String,
    /// The management cluster, as its administrator.
    pub client: Client,
    pub manager: Arc<Manager>,
    pub driver: Driver,
    pub observer: Observer,
    site: Site,
    /// Those of [`Bed::add_site`].
    others: parking_lot::Mutex<Vec<Bed>>,
    rack: Arc<dyn Hardware>,
    tracker: Tracker,
    urls: tokio::sync::Mutex<HashMap<ImageLabel, String>>,
    has_data: AtomicBool,
    is_handed_over: AtomicBool,
    scratch: TempDir,
}

impl Deref for Bed {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Bed {
    /// Runs a scenario on a bed of its own, with the manager started and no hosts yet.
    ///
    /// A failure comes with the state of the cluster. It stays in `target/scenarios`, as does the manager's log.
    pub async fn run<F: Future<Output = Result<()>>>(
        management: Arc<Management>,
        backend: Backend,
        name: &str,
        scenario: impl FnOnce(Self) -> F,
    ) -> Result<()> {
        let bed = Self::new(management, backend, name).await?;
        let watched = async {
            bed.manager.start(&[]).await?;
            tokio::select! {
                biased;
                failure = bed.oversee() => Err(failure),
                outcome = scenario(bed.clone()) => outcome.and_then(|()| bed.final_checks()),
            }
        };
        let outcome = AssertUnwindSafe(watched).catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("the scenario panicked")));
        // A broken invariant may be why the scenario failed, so it is told either way.
        let outcome = match (outcome, bed.check_invariants().await) {
            (Err(error), Err(broken)) => Err(anyhow!("{error:#}\n{broken:#}")),
            (outcome, invariants) => outcome.and(invariants),
        };
        let outcome = outcome.map_err(|error| anyhow!("{error:#}\n\n{}", bed.report()));
        if let Err(failure) = &outcome {
            // The runner prints failures only when the last scenario has ended.
            std::fs::write(bed.manager.log.with_extension("failure"), failure.to_string())?;
        }
        let mut outcome = outcome.and(bed.manager.uninstall().await);
        for site in bed.sites() {
            outcome = outcome.and(site.driver.shut_down().await);
        }
        outcome
    }

    async fn new(management: Arc<Management>, backend: Backend, name: &str) -> Result<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let (namespace, image_server) = match backend {
            Backend::DevEnv => (dev_env::NAMESPACE.into(), dev_env::IMAGE_SERVER),
            _ => (format!("bed-{}", COUNT.fetch_add(1, Ordering::Relaxed)), (Ipv4Addr::LOCALHOST, 0).into()),
        };
        let client = management.client.clone();
        let metadata = ObjectMeta { name: Some(namespace.clone()), ..Default::default() };
        let object = Namespace { metadata, ..Default::default() };
        Api::all(client.clone()).create(&PostParams::default(), &object).await?;

        let logs = tools::in_checkout("target/scenarios").join(format!("{backend:?}").to_lowercase());
        std::fs::create_dir_all(&logs)?;
        let log = logs.join(format!("{name}.log"));
        std::fs::write(&log, "")?;
        // Usually there is none.
        let _ = std::fs::remove_file(log.with_extension("failure"));

        let manager = Arc::new(Manager::install(management, &namespace, log).await?);
        Self::equip(manager, backend, namespace, Site::default(), image_server).await
    }

    async fn equip(
        manager: Arc<Manager>,
        backend: Backend,
        namespace: String,
        site: Site,
        image_server: SocketAddr,
    ) -> Result<Self> {
        let client = manager.management().client.clone();
        let scratch = tempfile::tempdir_in(manager.management().sandbox.path())?;
        let rack = backend.rack().await?;
        Ok(Self(Arc::new(Parts {
            driver: Driver::new(
                client.clone(),
                &namespace,
                rack.clone(),
                Images::serve(image_server, scratch.path()).await?,
            ),
            tracker: Tracker::start(&client, &namespace, &site.in_view()),
            observer: Observer::start(client.clone(), &namespace, &site.observed(), rack.clone()),
            others: Default::default(),
            urls: Default::default(),
            has_data: false.into(),
            is_handed_over: false.into(),
            manager,
            site,
            backend,
            namespace,
            client,
            rack,
            scratch,
        })))
    }

    /// Runs beside every scenario, and returns only to fail it.
    async fn oversee(&self) -> anyhow::Error {
        loop {
            if let Err(failure) = self.check() {
                return failure;
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    fn check(&self) -> Result<()> {
        self.manager.check()?;
        self.sites().iter().try_for_each(|site| site.tracker.check().and(site.driver.check()))
    }

    async fn check_invariants(&self) -> Result<()> {
        let mut sites = self.sites();
        sites.retain(|site| !site.is_handed_over.load(Ordering::Relaxed));
        try_join_all(sites.iter().map(|site| site.observer.check())).await.map(drop)
    }

    fn final_checks(&self) -> Result<()> {
        self.check()?;
        // A manager that retries can finish in spite of either.
        let log = std::fs::read_to_string(&self.manager.log)?;
        let denied = |line: &str| {
            line.contains("system:serviceaccount:refit-system")
                && line.contains("forbidden")
                && !self.manager.management().may_have_denied_all()
        };
        // Events and blockers are logged too.
        if let Some(number) = log.lines().position(holds_a_secret) {
            bail!("line {} of the manager's log holds a key or a token", number + 1);
        }
        match log.lines().find(|line| denied(line) || line.contains("panicked at")) {
            Some(line) => bail!("the manager panicked or lacks a permission: {line}"),
            None => Ok(()),
        }
    }

    /// Objects of one kind in the bed's namespace.
    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Checks what the bed's observer has seen, and returns one for the management cluster to which the
    /// objects are about to move. Nothing that happens to the hosts from now on is held against the first.
    pub async fn hand_over(&self, to: Client) -> Result<Observer> {
        self.observer.check().await?;
        self.is_handed_over.store(true, Ordering::Relaxed);
        Ok(Observer::start(to, &self.namespace, &self.site.observed(), self.rack.clone()))
    }

    /// The backend's own type, for the faults that only it has.
    pub fn rack<R: Hardware>(&self) -> Result<&R> {
        let rack: &dyn Any = self.rack.as_ref();
        rack.downcast_ref().context("this scenario needs the other backend")
    }

    /// The VIP, and the port of every API server.
    pub fn endpoint(&self) -> SocketAddr {
        self.rack.endpoint()
    }

    /// Enrolls more hosts, `host-0` and up, and waits until each is available or taken.
    pub async fn add_hosts(&self, count: usize) -> Result<Vec<String>> {
        let first = self.driver.host_names().len();
        let names: Vec<_> =
            (first..first + count).map(|number| self.site.name(&format!("host-{number}"))).collect();
        for name in &names {
            self.driver.enroll(name, self.site.labels()).await?;
        }
        let enrolled = |view: &View, name| view.host(name).is_some_and(|host| view::is_enrolled(host));
        self.wait_for("the new hosts are enrolled", |view| names.iter().all(|name| enrolled(view, name)))
            .await?;
        Ok(names)
    }

    /// Serves an image under a file name that manifests have chosen, and returns its URL.
    pub async fn image_named(&self, version: &Version, name: &str) -> Result<String> {
        let label = ImageLabel { version: version.clone(), variant: "named".into() };
        let file = self.rack.make_image(&label, self.scratch.path()).await?;
        self.driver.images().publish(name, &file).await
    }

    /// The URL of an image on the lab's server. Its checksum is at that URL plus `.sha256sum`.
    pub async fn image(&self, version: &Version, variant: &str) -> Result<String> {
        let label = ImageLabel { version: version.clone(), variant: variant.into() };
        let mut urls = self.urls.lock().await;
        if let Some(url) = urls.get(&label) {
            return Ok(url.clone());
        }
        let file = self.rack.make_image(&label, self.scratch.path()).await?;
        let url = self.driver.images().publish(&label.file_name(), &file).await?;
        Ok(urls.entry(label).or_insert(url).clone())
    }
}

/// Whether text has a private key, plain or in base64, or a whole join token.
fn holds_a_secret(text: &str) -> bool {
    let is_token = |word: &str| word.split('.').map(str::len).eq([6, 16]);
    let mut words = text.split(|c: char| !c.is_ascii_lowercase() && !c.is_ascii_digit() && c != '.');
    text.contains("PRIVATE KEY")
        || text.contains("LS0tLS1CRUdJTi")
        || words.any(|word| is_token(word.trim_end_matches('.')))
}

#[cfg(test)]
mod tests {
    #[test]
    fn keys_and_tokens_are_told_from_a_tokens_public_id() {
        let lines =
            ["token: abcdef.0123456789abcdef.", "-----BEGIN RSA PRIVATE KEY-----", "bootstrap-token-abcdef"];
        assert_eq!(lines.map(super::holds_a_secret), [true, true, false]);
    }
}
