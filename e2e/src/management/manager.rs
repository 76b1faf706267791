//! The real `refit manager`, for one namespace, under its ServiceAccount.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tokio::process::Child;

use super::launch::is_ready;
use super::{Management, Relay, START_DEADLINE, client};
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
        let path = management.credentials("refit-manager", namespace).await?;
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
        manager.management.install_webhooks(namespace, manager.webhook).await?;
        Ok(manager)
    }

    pub fn management(&self) -> &Arc<Management> {
        &self.management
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
        let binding =
            [format!("--clusterrole=refit-{role}"), format!("--serviceaccount=refit-system:{account}")];
        tools::output(create().args(["clusterrolebinding", &format!("{account}-{role}")]).args(binding))
            .await?;
        Ok(Self { kubeconfig: self.management.credentials(&account, &account).await?, ..self.replica()? })
    }

    /// Starts it again, with a relay on its way to the API server.
    pub async fn behind_a_relay(&self) -> Result<Relay> {
        let direct = std::fs::read_to_string(&self.kubeconfig)?;
        let relay = Relay::to(client(&direct).await?).await?;
        let server = format!("https://{}", self.management.address);
        std::fs::write(&self.kubeconfig, direct.replace(&server, &format!("http://{}", relay.address)))?;
        self.restart().await.map(|()| relay)
    }

    /// Starts the process, with these flags on top of the usual ones.
    pub fn spawn(&self, flags: &[&str]) -> Result<()> {
        ensure!(self.process.lock().is_none(), "the manager is running already");
        let addresses = [self.health, self.metrics, self.webhook];
        let mut command = self.management.manager(&self.kubeconfig, &self.namespace, addresses);
        *self.process.lock() = Some(self.management.sandbox.spawn_logged(command.args(flags), &self.log)?);
        Ok(())
    }

    /// As [`Self::spawn`], and waits until it is ready.
    pub async fn start(&self, flags: &[&str]) -> Result<()> {
        self.spawn(flags)?;
        let probe =
            || async { if self.exit_status().is_none() { is_ready(self.health).await } else { Ok(()) } };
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
        Ok(kill(Pid::from_raw(self.id()?.try_into()?), signal)?)
    }

    /// Of its process.
    pub fn id(&self) -> Result<u32> {
        self.process.lock().as_ref().and_then(Child::id).context("the manager is not running")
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
        self.management.remove_webhooks(&self.namespace).await
    }
}
