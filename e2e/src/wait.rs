//! Waiting for what cannot be watched.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout};

/// An API server without its etcd accepts requests and never answers them.
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(200);

/// Tries until an attempt succeeds. Past the deadline, fails with the last attempt's error.
pub async fn retry<T, F: Future<Output = Result<T>>>(
    deadline: Duration,
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    let end = Instant::now() + deadline;
    loop {
        match timeout(ATTEMPT_DEADLINE, attempt()).await.unwrap_or_else(|_| Err(anyhow!("no answer"))) {
            Ok(value) => return Ok(value),
            Err(error) if Instant::now() >= end => {
                return Err(error.context(format!("still failing after {} s", deadline.as_secs())));
            }
            Err(_) => sleep(PAUSE).await,
        }
    }
}
