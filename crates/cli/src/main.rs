//! The `refit` program.

mod kubeconfig;
mod logging;
mod manager;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Upgrades bare-metal Kubernetes clusters through Cluster API.
#[derive(Parser)]
#[command(version, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controllers and the admission webhooks
    Manager(manager::Args),
}

#[tokio::main]
async fn main() -> ExitCode {
    // Fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let outcome = match Cli::parse().command {
        Command::Manager(args) => manager::run(args).await,
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{}", logging::describe(&error));
            ExitCode::FAILURE
        }
    }
}
