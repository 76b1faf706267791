//! The `refit` program.

mod apply;
mod completion;
mod confirm;
mod connect;
mod control;
mod convert;
mod etcd;
mod hints;
mod install;
mod invocation;
mod kubeconfig;
mod logging;
mod logs;
mod manager;
mod manifests;
mod output;
mod plan;
#[cfg(test)]
mod properties;
mod status;
mod swap;
mod version;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use refit_planner::steer;

/// The manager's work is mostly JSON, which is mostly small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Upgrades bare-metal Kubernetes clusters through Cluster API.
#[derive(Parser)]
#[command(version = version::NUMBER, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show what an upgrade would do to each host. Writes nothing
    Plan(Box<plan::Args>),
    /// Show the plan, ask, and carry it out as a ClusterUpgrade
    Apply(Box<apply::Args>),
    /// Show progress, the time left and what is being waited for
    Status(status::Args),
    /// Print the output of the hook or gate that has failed, or else of the latest
    Logs(logs::Args),
    /// Hold a rollout until it is resumed
    Pause(control::Args),
    /// Go on with a rollout that refit holds
    Resume(control::Args),
    /// End an upgrade where it is, and hold its rollout for good
    Abort(control::Args),
    /// Replace the new machines that have failed, and go on
    Retry(control::Args),
    /// Take a rollout back, where that is safe
    Rollback(control::RollbackArgs),
    /// Move a cluster's workloads and hosts to a new cluster of any version, or back
    Swap(Box<swap::Args>),
    /// Take, list and restore snapshots of a cluster
    #[command(subcommand)]
    Etcd(Box<etcd::Command>),
    /// Let a stage or a machine go that a policy keeps for approval
    Approve(control::policy::ApproveArgs),
    /// Lift a policy's maintenance windows for a while
    Override(control::policy::OverrideArgs),
    /// Print v1alpha3, v1alpha4 and v1beta1 manifests as v1beta2
    Convert(convert::Args),
    /// Install the manager on a management cluster, or upgrade it
    Install(Box<install::Args>),
    /// Remove the manager, and hand back what it took over. No cluster is deleted
    Uninstall(install::uninstall::Args),
    /// Print the version of this program and of the manager
    Version(version::Args),
    /// Run the controllers and the webhooks
    Manager(Box<manager::Args>),
    /// Print a script that completes refit's commands and flags in a shell
    Completion(completion::Args),
}

#[tokio::main]
async fn main() -> ExitCode {
    // Fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    run(std::env::args_os().skip(1).collect()).await.unwrap_or_else(|error| {
        let lines: Vec<_> = logging::describe(&error).lines().map(output::plain).collect();
        output::remark(&format!("error: {}\n", lines.join("\n")));
        ExitCode::FAILURE
    })
}

async fn run(arguments: Vec<OsString>) -> Result<ExitCode> {
    let done = |()| ExitCode::SUCCESS;
    if invocation::is_called(completion::KUBECTL_LINK) {
        let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        return completion::for_kubectl(&words, Cli::command()).map(done);
    }
    let command = match parse(&invocation::subcommand_first(arguments)) {
        Ok(command) => command,
        Err(code) => return Ok(code),
    };
    match command {
        Command::Plan(args) => plan::run(*args).await,
        Command::Apply(args) => apply::run(*args).await,
        Command::Status(args) => status::run(&args).await.map(done),
        Command::Logs(args) => logs::run(&args).await.map(done),
        Command::Pause(args) => control::run(steer::Command::Pause, &args, None).await,
        Command::Resume(args) => control::run(steer::Command::Resume, &args, None).await,
        Command::Abort(args) => control::run(steer::Command::Abort, &args, None).await,
        Command::Retry(args) => control::run(steer::Command::Retry, &args, None).await,
        Command::Rollback(args) => {
            control::run(steer::Command::Rollback, &args.common, args.upgrade.as_deref()).await
        }
        Command::Swap(args) => swap::run(&args).await,
        Command::Etcd(command) => etcd::run(*command).await,
        Command::Approve(args) => control::policy::approve(&args).await,
        Command::Override(args) => control::policy::lift(&args).await,
        Command::Convert(args) => convert::run(&args).map(done),
        Command::Install(args) => install::run(&args).await,
        Command::Uninstall(args) => install::uninstall::run(&args).await,
        Command::Version(args) => version::run(&args).await.map(done),
        Command::Manager(args) => {
            let outcome = manager::run(*args).await;
            let logged = outcome.map_err(|error| tracing::error!("{}", logging::describe(&error)));
            Ok(logged.map_or(ExitCode::FAILURE, done))
        }
        Command::Completion(args) => completion::run(&args, Cli::command()).map(done),
    }
}

/// `Err` once the help, the version or a mistake has been printed.
fn parse(arguments: &[OsString]) -> Result<Command, ExitCode> {
    let grammar = Cli::command().bin_name(invocation::name()).no_binary_name(true);
    let parsed = grammar.try_get_matches_from(arguments).and_then(|found| Cli::from_arg_matches(&found));
    parsed.map(|cli| cli.command).map_err(|error| {
        // If that fails, there is nowhere left to say so.
        let _ = error.print();
        match arguments.first() {
            _ if !error.use_stderr() => ExitCode::SUCCESS,
            Some(command) if command == "manager" || command == "convert" => ExitCode::from(2),
            _ => ExitCode::FAILURE,
        }
    })
}
