use std::time::Duration;

use refit_planner::{Blocker, Code, words};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Covers the API server's calls to admission webhooks, of ten seconds each.
const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {source}")]
    Api { action: String, source: Box<kube::Error> },
    #[error("cannot {action}: the management API server did not answer in time")]
    Timeout { action: String },
    #[error("{0} has changed since it was read")]
    Stale(String),
    #[error(transparent)]
    Workload(#[from] refit_workload::Error),
    /// Not a failure, but `?` carries it to the place that reports it.
    #[error(transparent)]
    Blocked(#[from] Blocker),
    #[error("cannot encode an object: {0}")]
    Json(#[from] serde_json::Error),
}

impl Error {
    fn status(&self) -> Option<&kube::core::Status> {
        match self {
            Self::Api { source, .. } => match source.as_ref() {
                kube::Error::Api(status) => Some(status),
                _ => None,
            },
            Self::Workload(error) => error.status(),
            Self::Timeout { .. } | Self::Stale(_) | Self::Blocked(_) | Self::Json(_) => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.status().is_some_and(|status| status.code == 404)
    }

    pub fn is_forbidden(&self) -> bool {
        self.status().is_some_and(|status| status.code == 403)
    }

    /// A precondition failed or a name was taken: the world moved on, and another look will do.
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Stale(_)) || self.status().is_some_and(|status| status.code == 409)
    }

    /// What to tell the operator about `object`, so that a failing step is not a silent one.
    pub fn blocker(&self, object: &str) -> Option<Blocker> {
        match self {
            Self::Blocked(blocker) => Some(blocker.clone()),
            _ if self.is_conflict() || self.is_not_found() => None,
            _ => Some(Blocker::new(
                Code::RequestRefused,
                object,
                words::quote(&self.to_string()),
                "refit keeps trying; if this lasts, mend what the message names",
            )),
        }
    }
}

/// Gives a request to the management API server its deadline. `action` completes "cannot ...".
pub(crate) async fn call<T>(action: String, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    match tokio::time::timeout(DEADLINE, request).await {
        Ok(answer) => answer.map_err(|source| Error::Api { action, source: source.into() }),
        Err(_) => Err(Error::Timeout { action }),
    }
}
