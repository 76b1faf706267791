//! `refit-agent`, the program on control-plane hosts.
//!
//! It runs on one thread, with no Kubernetes client library, to stay small.

mod api;
mod bootstrap;
mod disk;
mod duration;
mod keepalived;
mod kubeadm;
mod log;
mod probe;
#[cfg(test)]
mod properties;
mod update;
mod vip;

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Runs on a cluster's hosts: moves the API's virtual IP, installs updates, and bootstraps with kubeadm.
#[derive(Parser)]
#[command(version, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Probe the local API server, and tell keepalived when to move the address
    Vip(vip::Args),
    /// Probe the local API server once, and exit with 0 if it is ready
    Probe(probe::Args),
    /// Print a keepalived.conf for `vip --mode priority`
    KeepalivedConf(keepalived::Args),
    /// Label this host's Node with its package updates, and apply them on the manager's permit
    Update(update::Args),
    /// Form or join a cluster with kubeadm, and upgrade this host to its kubeadm's version
    Bootstrap(bootstrap::Args),
    /// Print refit-agent-vip.service, or another command's unit
    SystemdUnit {
        #[arg(default_value = "vip")]
        command: Unit,
    },
}

#[derive(Clone, clap::ValueEnum)]
enum Unit {
    Vip,
    Bootstrap,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Cli::parse().command).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log::say(format_args!("error: {error:#}"));
            bootstrap::exit_code(&error)
        }
    }
}

async fn run(command: Command) -> Result<()> {
    let print = |text: &str| Ok(stdout().write_all(text.as_bytes())?);
    match command {
        Command::Vip(args) => match vip::run(args).await? {},
        Command::Update(args) => match update::run(args).await? {},
        Command::Probe(args) => probe::Probe::new(&args).ask().await,
        Command::KeepalivedConf(args) => print(&keepalived::render(&args)?),
        Command::Bootstrap(args) => bootstrap::run(args).await,
        Command::SystemdUnit { command } => print(match command {
            Unit::Vip => include_str!("../../../templates/vip/refit-agent-vip.service"),
            Unit::Bootstrap => include_str!("../../../templates/bootstrap/refit-agent-bootstrap.service"),
        }),
    }
}
