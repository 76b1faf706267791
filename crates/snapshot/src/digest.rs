use std::io::{self, Read, Write};

use aws_lc_rs::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    pub size: u64,
    /// In hexadecimal.
    pub sha256: String,
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        let mut tally = Tally::default();
        tally.add(bytes);
        tally.digest()
    }
}

/// The digest of all that has been added.
pub(crate) struct Tally {
    size: u64,
    hash: Context,
}

impl Default for Tally {
    fn default() -> Self {
        Self { size: 0, hash: Context::new(&SHA256) }
    }
}

impl Tally {
    pub fn add(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as u64;
        self.hash.update(bytes);
    }

    pub fn digest(&self) -> Digest {
        Digest { size: self.size, sha256: hex::encode(self.hash.clone().finish()) }
    }
}

/// A reader or writer that tallies what passes through it.
pub(crate) struct Tallied<T> {
    pub inner: T,
    pub tally: Tally,
}

impl<T> Tallied<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, tally: Tally::default() }
    }
}

impl<T: Read> Read for Tallied<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|&length| self.tally.add(&buffer[..length]))
    }
}

impl<T: Write> Write for Tallied<T> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.inner.write(buffer).inspect(|&length| self.tally.add(&buffer[..length]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
