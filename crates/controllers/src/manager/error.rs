use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use crate::webhooks;

/// Why a manager stops.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the kubeconfig cannot be used")]
    Client(#[source] Box<kube::Error>),
    #[error(
        "cannot use the API server at {server}: {cause}. \
         Remedy: check that it runs, and the address and credentials in the kubeconfig"
    )]
    Unreachable { server: String, cause: String },
    #[error("the API server does not serve {kinds}. Remedy: {remedy}")]
    MissingKinds { kinds: String, remedy: &'static str },
    #[error("cannot serve on {address}: {source}. Remedy: choose another --{name}-addr")]
    Serve { name: &'static str, address: SocketAddr, source: io::Error },
    #[error(transparent)]
    Webhooks(#[from] webhooks::Error),
    #[error(
        "cannot contend for Lease {lease}: {cause}. \
         Remedy: apply config/rbac, and create the namespace if you chose it with --leader-election-namespace"
    )]
    Election { lease: String, cause: String },
    #[error("lost Lease {lease}: {cause}. Exiting, so that two managers do not act at once")]
    LeaseLost { lease: String, cause: String },
    #[error("work was still under way {0:?} after the signal to stop. The Leases are left to expire")]
    ShutdownOverdue(Duration),
    #[error("a task failed: {0}")]
    Task(#[from] tokio::task::JoinError),
}

/// What lies at the bottom of a failed request: kube's own text for "connection refused" is "client error".
pub(super) fn cause(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        return status.message.clone();
    }
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}
