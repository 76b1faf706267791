//! Long work on files, off the async threads.

use std::io::{self, Read};

use tokio_util::sync::CancellationToken;

use crate::{Error, Result};

/// Fails once nobody waits for the work, which a blocking task cannot otherwise be told.
pub struct Leashed<R> {
    inner: R,
    abandoned: CancellationToken,
}

impl<R: Read> Read for Leashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.abandoned.is_cancelled() {
            true => Err(io::Error::other("the work was abandoned")),
            false => self.inner.read(buffer),
        }
    }
}

/// Runs `work` over `input`. If the future is dropped, the work ends at its next read.
pub async fn over<R: Send + 'static, T: Send + 'static>(
    input: R,
    work: impl FnOnce(Leashed<R>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let abandoned = CancellationToken::new();
    let _leash = abandoned.clone().drop_guard();
    let done = tokio::task::spawn_blocking(move || work(Leashed { inner: input, abandoned })).await;
    done.map_err(|why| Error::failed("work on a snapshot", why, "try again"))?
}
