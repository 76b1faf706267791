//! `refit-agent bootstrap`: a host that nothing manages forms or joins a cluster, and upgrades itself.
//!
//! Each start goes through the same steps, and each step finds on the host what is left for it to do. So a
//! crash needs no handling of its own, and systemd's restart is the only retry. `kubeadm reset` is never run.

mod admission;
mod config;
mod form;
mod joiner;
mod kubectl;
mod manifests;
mod seeder;
mod state;
mod upgrade;
mod wait;

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Error, Result};

use self::config::{Config, Role};
use self::kubectl::Kubectl;
use self::state::Store;
use crate::duration;
use crate::kubeadm::{self, Host, Kubeadm, Version};
use crate::log::say;

#[derive(clap::Args)]
pub struct Args {
    /// A KubicInitConfiguration, and after it any of kubeadm's own documents
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// What the seeder applies to its cluster
    #[arg(long, value_name = "FOLDER", default_value = "/etc/kubic/manifests")]
    manifests: PathBuf,
    /// Between two looks at something that is waited for
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = duration::parse)]
    interval: Duration,
    /// How long this host's control plane and kubelet may take to come up
    #[arg(long, value_name = "TIME", default_value = "300s", value_parser = duration::parse)]
    timeout: Duration,
    /// Where the host's files are. Hidden, since a real kubeadm would not follow.
    #[arg(long, default_value = "/", hide = true)]
    root: PathBuf,
}

/// A failure that trying again would not mend. The unit does not restart after these.
#[derive(Debug)]
enum Halt {
    Refused = 2,
    UpgradeFailed = 3,
}

impl Display for Halt {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Refused => "this host is left as it is",
            Self::UpgradeFailed => "the upgrade failed; mend the cause and restart refit-agent-bootstrap",
        })
    }
}

pub fn exit_code(error: &Error) -> ExitCode {
    match error.downcast_ref() {
        Some(Halt::Refused) => ExitCode::from(Halt::Refused as u8),
        Some(Halt::UpgradeFailed) => ExitCode::from(Halt::UpgradeFailed as u8),
        None => ExitCode::FAILURE,
    }
}

/// What every step works with.
struct Run {
    args: Args,
    config: Config,
    host: Host,
    store: Store,
    kubeadm: Kubeadm,
    /// kubeadm's.
    version: Version,
}

pub async fn run(args: Args) -> Result<()> {
    let run = Run::new(args).await?;
    form::ensure(&run).await?;
    match run.config.role {
        Role::Joiner { .. } => upgrade::ensure(&run).await,
        Role::Seeder { .. } => lead(&run).await,
    }
}

async fn lead(run: &Run) -> Result<()> {
    // An upgrade needs Ready Nodes, which may need the manifests. Later ones may need the upgrade.
    if !run.store.load()?.is_some_and(|state| state.furnished) {
        furnish(run).await?;
        run.store.update(|state| state.furnished = true)?;
    }
    let upgraded = upgrade::ensure(run).await;
    match (upgraded, furnish(run).await) {
        (Err(failure), Err(other)) => {
            say(format_args!("error: {other:#}"));
            Err(failure)
        }
        (upgraded, furnished) => upgraded.and(furnished),
    }
}

async fn furnish(run: &Run) -> Result<()> {
    run.soon("the API server answers", async || run.admin().get_raw("/readyz").await).await?;
    admission::ensure(run).await?;
    manifests::ensure(run).await
}

impl Run {
    async fn new(args: Args) -> Result<Self> {
        let config = Config::read(&args.config).context(Halt::Refused)?;
        config.warnings.iter().for_each(warn);
        let host = Host { root: args.root.clone() };
        let store = Store::open(&host)?;
        store.load().context(Halt::Refused)?;
        let kubeadm = Kubeadm { program: config.kubeadm.clone(), config_file: store.path("kubeadm.yaml") };
        let version = kubeadm.version().await?;
        if version.series() < kubeadm::OLDEST {
            let (major, minor) = kubeadm::OLDEST;
            return refuse(format!("kubeadm is {version}; install v{major}.{minor} or later"));
        }
        Ok(Self { args, config, host, store, kubeadm, version })
    }

    fn admin(&self) -> Kubectl {
        Kubectl(self.host.kubernetes("admin.conf"))
    }

    fn as_kubelet(&self) -> Kubectl {
        Kubectl(self.host.kubernetes("kubelet.conf"))
    }
}

fn refuse<T>(reason: String) -> Result<T> {
    Err(Error::msg(reason).context(Halt::Refused))
}

fn warn(text: impl Display) {
    say(format_args!("warning: {text}"));
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}
