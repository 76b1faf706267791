//! The real `refit manager`, for one namespace, under its ServiceAccount.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding};
use kube::api::{DeleteParams, PostParams};
use kube::{Api, Resource};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use super::{Management, START_DEADLINE, kubeconfig};
use crate::sandbox::free_address;
use crate::tools;
use crate::wait::retry;

const STOP_DEADLINE: Duration = Duration::from_secs(60);

pub struct Manager {
    management: Arc<Management>,
    namespace: String,
    kubeconfig: PathBuf,
    pub log: PathBuf,
    pub health: SocketAddr,
    pub metrics: SocketAddr,
    pub webhook: SocketAddr,
    process: Mutex<Option<Child>>,
}

impl Manager {
    /// Prepares a manager's credentials and webhooks. It does not run until [`Self::start`].
    pub async fn install(management: Arc<Management>, namespace: &str, log: PathBuf) -> Result<Self> {
        let path = credentials(&management, "refit-manager", namespace).await?;
        let manager = Self {
            management,
            namespace: namespace.into(),
            kubeconfig: path,
            log,
            health: free_address()?,
            metrics: free_address()?,
            webhook: free_address()?,
            process: Mutex::default(),
        };
        manager.copy_webhooks::<MutatingWebhookConfiguration>("config/webhook/mutating.yaml").await?;
        manager.copy_webhooks::<ValidatingWebhookConfiguration>("config/webhook/validating.yaml").await?;
        manager.grant_webhooks().await?;
        Ok(manager)
    }

    /// Creates the shipped configuration under the namespace's name, for that namespace and this process.
    async fn copy_webhooks<K: Global>(&self, file: &str) -> Result<()> {
        let mut copy: Value = serde_saphyr::from_str(&std::fs::read_to_string(tools::in_checkout(file))?)?;
        for webhook in copy["webhooks"].as_array_mut().context("the configuration has no webhooks")? {
            let path =
                webhook["clientConfig"]["service"]["path"].as_str().context("a webhook has no path")?;
            webhook["clientConfig"] = json!({"url": format!("https://{}{path}", self.webhook)});
            webhook["namespaceSelector"] =
                json!({"matchLabels": {"kubernetes.io/metadata.name": self.namespace}});
        }
        self.create::<K>(copy).await
    }

    /// Gives the account the rights over the copies that the shipped role gives it over the originals.
    async fn grant_webhooks(&self) -> Result<()> {
        let mut rules = self.api::<ClusterRole>().get("refit-webhooks").await?.rules.unwrap_or_default();
        rules.retain(|rule| rule.resource_names.is_some());
        rules.iter_mut().for_each(|rule| rule.resource_names = Some(vec![self.namespace.clone()]));
        self.create::<ClusterRole>(json!({"rules": rules})).await?;
        let mut binding = self.api::<ClusterRoleBinding>().get("refit-webhooks").await?;
        binding.role_ref.name.clone_from(&self.namespace);
        self.create::<ClusterRoleBinding>(serde_json::to_value(binding)?).await
    }

    fn api<K: Global>(&self) -> Api<K> {
        Api::all(self.management.client.clone())
    }

    async fn create<K: Global>(&self, mut object: Value) -> Result<()> {
        object["metadata"] = json!({"name": self.namespace});
        self.api::<K>().create(&PostParams::default(), &serde_json::from_value(object)?).await?;
        Ok(())
    }

    /// Another manager for the same namespace and webhook configurations. The API server does not call it.
    pub fn replica(&self) -> Result<Self> {
        let health = free_address()?;
        Ok(Self {
            management: self.management.clone(),
            namespace: self.namespace.clone(),
            kubeconfig: self.kubeconfig.clone(),
            log: self.log.with_extension(format!("{}.log", health.port())),
            health,
            metrics: free_address()?,
            webhook: free_address()?,
            process: Mutex::default(),
        })
    }

    /// A replica under an account of its own, which has one role's rights and no other's.
    pub async fn confined_to(&self, role: &str) -> Result<Self> {
        let account = format!("{}-{role}", self.namespace);
        let create = || {
            let mut command = self.management.kubectl();
            command.args(["--namespace=refit-system", "create"]);
            command
        };
        tools::output(create().args(["serviceaccount", &account])).await?;
        for rights in [role, "runtime"] {
            let binding =
                [format!("--clusterrole=refit-{rights}"), format!("--serviceaccount=refit-system:{account}")];
            tools::output(
                create().args(["clusterrolebinding", &format!("{account}-{rights}")]).args(binding),
            )
            .await?;
        }
        Ok(Self { kubeconfig: credentials(&self.management, &account, &account).await?, ..self.replica()? })
    }

    /// Starts the process, with these flags on top of the usual ones.
    pub fn spawn(&self, flags: &[&str]) -> Result<()> {
        ensure!(self.process.lock().is_none(), "the manager is running already");
        let mut command = Command::new(&self.management.programs.refit);
        command.arg("manager").arg("--kubeconfig").arg(&self.kubeconfig).env("NO_COLOR", "1");
        command.args(["--namespace", &self.namespace, "--webhook-configuration", &self.namespace]);
        // Every manager here would compete for the same Leases.
        command.arg("--leader-elect=false");
        for (name, address) in [("health", self.health), ("metrics", self.metrics), ("webhook", self.webhook)]
        {
            command.arg(format!("--{name}-addr={address}"));
        }
        *self.process.lock() = Some(self.management.sandbox.spawn_logged(command.args(flags), &self.log)?);
        Ok(())
    }

    /// As [`Self::spawn`], and waits until it is ready.
    pub async fn start(&self, flags: &[&str]) -> Result<()> {
        self.spawn(flags)?;
        let http = reqwest::Client::builder().no_proxy().build()?;
        let probe = || async {
            if self.exit_status().is_none() {
                http.get(format!("http://{}/readyz", self.health)).send().await?.error_for_status()?;
            }
            Ok(())
        };
        retry(START_DEADLINE, probe).await.context("the manager did not become ready")?;
        self.check()
    }

    /// Ends the process with SIGKILL, as a crash would.
    pub async fn kill(&self) -> Result<()> {
        self.end(Signal::SIGKILL).await.map(drop)
    }

    /// Ends the process with SIGTERM, which it must survive long enough to exit cleanly.
    pub async fn stop(&self) -> Result<()> {
        let status = self.end(Signal::SIGTERM).await?;
        ensure!(status.success(), "the manager, asked to stop, ended with {status}");
        Ok(())
    }

    /// Kills the process and starts another.
    pub async fn restart(&self) -> Result<()> {
        self.kill().await?;
        self.start(&[]).await
    }

    async fn end(&self, signal: Signal) -> Result<ExitStatus> {
        self.signal(signal)?;
        self.ended().await
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.check()?;
        let id = self.process.lock().as_ref().and_then(Child::id).context("the manager is not running")?;
        Ok(kill(Pid::from_raw(id.try_into()?), signal)?)
    }

    /// Waits for the process to end.
    pub async fn ended(&self) -> Result<ExitStatus> {
        let mut process = self.process.lock().take().context("the manager is not running")?;
        Ok(tokio::time::timeout(STOP_DEADLINE, process.wait())
            .await
            .context("the manager did not stop")??)
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        self.process.lock().as_mut()?.try_wait().ok()?
    }

    /// Fails if the process has ended without being told to.
    pub fn check(&self) -> Result<()> {
        match self.exit_status() {
            Some(status) => bail!("the manager ended by itself, with {status}"),
            None => Ok(()),
        }
    }

    /// Ends the process and removes its webhooks, which every later request would be matched against.
    pub async fn uninstall(&self) -> Result<()> {
        self.process.lock().take();
        self.api::<MutatingWebhookConfiguration>().delete(&self.namespace, &DeleteParams::default()).await?;
        self.api::<ValidatingWebhookConfiguration>()
            .delete(&self.namespace, &DeleteParams::default())
            .await?;
        Ok(())
    }
}

/// Writes a kubeconfig for a ServiceAccount of refit-system.
async fn credentials(management: &Management, account: &str, file: &str) -> Result<PathBuf> {
    let request = ["--namespace=refit-system", "create", "token", account, "--duration=720h"];
    let token = tools::output(management.kubectl().args(request)).await?;
    let path = management.sandbox.path().join(format!("{file}.kubeconfig"));
    std::fs::write(&path, kubeconfig(management.address, &management.certificate, token.trim()))?;
    Ok(path)
}

trait Global: Resource<DynamicType = ()> + Clone + std::fmt::Debug + Serialize + DeserializeOwned {}

impl<K: Resource<DynamicType = ()> + Clone + std::fmt::Debug + Serialize + DeserializeOwned> Global for K {}
