//! Waiting, and saying for what.

use anyhow::{Context, Result};
use sd_notify::NotifyState;
use tokio::time::{Instant, sleep};

use super::Run;
use crate::log::say;

/// Says what is waited for when that changes, in the log and in `systemctl status`.
#[derive(Default)]
pub struct Status(String);

impl Status {
    pub fn set(&mut self, text: String) {
        if text != self.0 {
            say(&text);
            notify(&text);
            self.0 = text;
        }
    }
}

impl Drop for Status {
    fn drop(&mut self) {
        notify("");
    }
}

fn notify(text: &str) {
    // The log has it too. A line break would begin another message.
    let _ = sd_notify::notify(false, &[NotifyState::Status(&text.replace('\n', " "))]);
}

impl Run {
    /// Looks until that succeeds, however long it takes. `what` completes "until ...".
    pub(super) async fn until<T>(&self, what: &str, mut look: impl AsyncFnMut() -> Result<T>) -> T {
        let mut status = Status::default();
        loop {
            match look().await {
                Ok(value) => return value,
                Err(cause) => status.set(format!("waiting until {what}: {cause:#}")),
            }
            sleep(self.args.interval).await;
        }
    }

    /// As [`Self::until`], giving up after `--timeout`.
    pub(super) async fn soon<T>(&self, what: &str, mut look: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let end = Instant::now() + self.args.timeout;
        let last = self.until(what, async || match look().await {
            Err(cause) if Instant::now() < end => Err(cause),
            outcome => Ok(outcome),
        });
        last.await.with_context(|| format!("waited {:?} in vain until {what}", self.args.timeout))
    }
}
