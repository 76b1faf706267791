use std::time::Duration;

/// Long enough for an API server under load, short enough to notice one that has lost its etcd.
pub(crate) const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} in the workload cluster: {source}")]
    Api { action: String, source: Box<kube::Error> },
    #[error("cannot {action} in the workload cluster: no answer in time")]
    Timeout { action: String },
    #[error("cannot {action} in the workload cluster: {reason}")]
    Failed { action: String, reason: String },
}

impl Error {
    pub fn failed(action: impl Into<String>, reason: impl ToString) -> Self {
        Self::Failed { action: action.into(), reason: reason.to_string() }
    }

    /// The API server's answer, if it gave one.
    pub fn status(&self) -> Option<&kube::core::Status> {
        let Self::Api { source, .. } = self else { return None };
        match source.as_ref() {
            kube::Error::Api(status) => Some(status),
            _ => None,
        }
    }
}

/// Gives a request its deadline. `action` completes "cannot ...".
pub async fn call<T>(
    action: impl Into<String>,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, Error> {
    match tokio::time::timeout(DEADLINE, request).await {
        Ok(answer) => answer.map_err(|source| Error::Api { action: action.into(), source: source.into() }),
        Err(_) => Err(Error::Timeout { action: action.into() }),
    }
}
