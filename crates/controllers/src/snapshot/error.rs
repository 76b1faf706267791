use kube::core::ApiResource;

use crate::survey::Failure;

/// Each says what to do about it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] refit_snapshot::Error),
    #[error("{cause}. Remedy: {remedy}")]
    Refused { cause: String, remedy: &'static str },
}

impl Error {
    pub(super) fn refused(cause: impl Into<String>, remedy: &'static str) -> Self {
        Self::Refused { cause: cause.into(), remedy }
    }

    pub(super) fn unlisted(kind: &ApiResource, place: &str, failure: Failure) -> Self {
        let (why, remedy) = match failure {
            Failure::Forbidden => ("this account may not".into(), "give it the verb list on them"),
            Failure::Unauthorized => ("the credentials are not accepted".into(), "renew them"),
            Failure::NotServed => ("they are not served".into(), "install their CRD"),
            Failure::Other(why) => (why, "try again once the API server answers"),
        };
        Self::refused(format!("cannot list {} in {place}: {why}", kind.plural), remedy)
    }
}

impl From<refit_workload::Error> for Error {
    fn from(error: refit_workload::Error) -> Self {
        Self::refused(
            error.to_string(),
            "a snapshot needs an API server, a quorum and one healthy voter: mend those",
        )
    }
}
