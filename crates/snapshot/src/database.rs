//! etcd's database, as its Snapshot call sends it: the file, and then that file's SHA-256.

use aws_lc_rs::digest::SHA256_OUTPUT_LEN;
use tokio::io::AsyncWriteExt;

use crate::digest::Tally;
use crate::{Digest, Error, Result};

/// Checks the trailing hash of a stream whose length is not known beforehand.
#[derive(Default)]
pub(crate) struct Seal {
    body: Tally,
    /// The last bytes so far, which are the hash if no more come.
    tail: Vec<u8>,
}

impl Seal {
    pub fn add(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
        let body = self.tail.len().saturating_sub(SHA256_OUTPUT_LEN);
        self.body.add(&self.tail[..body]);
        self.tail.drain(..body);
    }

    /// The digest of the whole stream, if it ends with the hash of the rest.
    pub fn check(mut self) -> Option<Digest> {
        let body = self.body.digest();
        self.body.add(&self.tail);
        (body.size > 0 && body.sha256 == hex::encode(&self.tail)).then(|| self.body.digest())
    }
}

/// Takes the database in at etcd's pace, so that a slow store does not hold a member's transaction open.
/// Its file is private and has no name, so nothing is left of it however the process ends.
pub struct Spool {
    file: tokio::io::BufWriter<tokio::fs::File>,
    seal: Seal,
}

/// A whole database, whose hash is right.
pub struct Database {
    pub(crate) file: std::fs::File,
    pub(crate) digest: Digest,
}

impl Spool {
    pub fn new() -> Result<Self> {
        let file = tempfile::tempfile().map_err(Error::scratch)?;
        Ok(Self { file: tokio::io::BufWriter::with_capacity(1 << 20, file.into()), seal: Seal::default() })
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.seal.add(bytes);
        self.file.write_all(bytes).await.map_err(Error::scratch)
    }

    pub async fn finish(mut self) -> Result<Database> {
        let cause = "does not end with its own SHA-256, so it was cut short or changed on the way";
        let torn = || Error::invalid("the database that etcd sent", cause, "take the snapshot again");
        let digest = self.seal.check().ok_or_else(torn)?;
        self.file.flush().await.map_err(Error::scratch)?;
        Ok(Database { file: self.file.into_inner().into_std().await, digest })
    }
}
