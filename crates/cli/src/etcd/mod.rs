//! `refit etcd`: snapshots, and what is done with them.

mod inspect;
mod list;
mod recreate;
mod restore;
mod snapshot;
mod store;

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store etcd's database, the kube-system manifests, and the cluster's objects and CAs
    Snapshot(snapshot::Args),
    /// List the snapshots in a store
    List(list::Args),
    /// Read a snapshot through, and check every checksum
    Verify(inspect::Args),
    /// Verify a snapshot, and unpack it into a folder
    Extract(inspect::ExtractArgs),
    /// Create an extracted snapshot's objects, paused, in a new management cluster
    Recreate(recreate::Args),
    /// Bring back a cluster whose control plane is lost, from a snapshot
    Restore(restore::Args),
}

pub async fn run(command: Command) -> Result<ExitCode> {
    let done = |()| ExitCode::SUCCESS;
    match command {
        Command::Snapshot(args) => snapshot::run(&args).await.map(done),
        Command::List(args) => list::run(&args).await.map(done),
        Command::Verify(args) => inspect::verify(&args).await.map(done),
        Command::Extract(args) => inspect::extract(&args).await.map(done),
        Command::Recreate(args) => recreate::run(&args).await.map(done),
        Command::Restore(args) => restore::run(&args).await,
    }
}
