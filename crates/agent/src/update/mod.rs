//! `refit-agent update`: says on the Node which package updates wait, and applies them on the manager's permit.
//!
//! One loop does one thing at a time: it checks for updates, confers with the Node, and takes a step. An
//! update's progress is read from the state file on every round, so a restart is just another round.

mod backup;
mod host;
mod kernel;
mod kubernetes;
mod labels;
mod namespaces;
mod node;
mod packages;
mod permit;
mod program;
#[path = "../../../api/src/node_update.rs"]
mod protocol;
mod report;
mod restore;
mod rounds;
mod state;
mod steps;
mod transaction;

use std::convert::Infallible;
use std::path::{PathBuf, absolute};
use std::time::Duration;

use anyhow::Result;

use self::host::Host;
use self::packages::Backend;
use self::rounds::Rounds;
use self::state::Store;
use crate::api::{Access, DEFAULT_CA, DEFAULT_KUBECONFIG};
use crate::duration;

#[derive(clap::Args)]
pub struct Args {
    /// Move into the namespaces of process 1 first, as a privileged pod with hostPID must
    #[arg(long)]
    enter_host: bool,
    /// The package manager [default: by /etc/os-release]
    #[arg(long)]
    backend: Option<Backend>,
    /// Between checks for updates
    #[arg(long, value_name = "TIME", default_value = "3600s", value_parser = duration::parse)]
    interval: Duration,
    /// Before a step or a request that failed is tried again
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration::parse)]
    retry: Duration,
    /// How long the host may stay up once it has been told to reboot
    #[arg(long, value_name = "TIME", default_value = "900s", value_parser = duration::parse)]
    reboot_timeout: Duration,
    /// A program for upgrades of Kubernetes that use no packages. May be repeated
    #[arg(long = "binary", value_name = "VERSION,NAME,SHA256,URL")]
    binaries: Vec<kubernetes::Binary>,
    /// For the state file, logs and saved configuration; it must outlast a reboot
    #[arg(long, value_name = "FOLDER", default_value = "/var/lib/refit-agent")]
    state_dir: PathBuf,
    /// The CA that signed the API server's certificate
    #[arg(long, value_name = "FILE", default_value = DEFAULT_CA)]
    ca_file: PathBuf,
    /// The kubelet's credentials, and the API's address
    #[arg(long, value_name = "FILE", default_value = DEFAULT_KUBECONFIG)]
    kubeconfig: PathBuf,
    /// Where the agent looks for the host's files. It confines none of the programs that the agent runs.
    #[arg(long, hide = true, default_value = "/")]
    root: PathBuf,
}

/// Returns only if the host or the state file is not one that this agent can work with.
pub async fn run(args: Args) -> Result<Infallible> {
    if args.enter_host {
        namespaces::enter_host()?;
    }
    let host = Host::at(&args.root)?;
    let backend = args.backend.map_or_else(|| Backend::of(&host), Ok)?;
    let store = Store::open(absolute(&args.state_dir)?)?;
    let access =
        Access { health_url: None, ca_file: args.ca_file.clone(), kubeconfig: args.kubeconfig.clone() };
    Rounds::new(&args, &access, &host, &store, backend).run().await
}
