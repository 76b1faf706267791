//! Reading an archive. Whoever can write to a store may have made it, so nothing in it is trusted.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use age::{DecryptError, Decryptor};
use flate2::read::GzDecoder;

use crate::database::Seal;
use crate::digest::{Tallied, Tally};
use crate::format::{self, LONGEST_RECORD, MANIFEST};
use crate::{DATABASE, Digest, Entry, Error, Keys, Manifest, Result, private};

const BUFFER: usize = 256 << 10;

/// Where the files go as they are checked.
#[derive(Clone, Copy)]
pub enum Sink<'a> {
    Nowhere,
    Folder(&'a Path),
    /// Takes the database alone.
    Database(&'a File),
}

/// One pass over a stored archive, which holds it against its sidecar.
pub struct Reading {
    pub entry: Entry,
    pub location: String,
}

impl Reading {
    /// Checks the stored bytes, which takes no key.
    pub fn outside(&self, stored: impl Read) -> Result<()> {
        self.finish(Stored::new(stored))
    }

    /// Checks every file too.
    pub fn inside(&self, stored: impl Read, keys: &Keys, into: Sink<'_>) -> Result<Manifest> {
        let mut stored = Stored::new(stored);
        let opened = match self.entry.encrypted {
            true => self.decrypt(&mut stored, keys).and_then(|plain| self.files(plain, into)),
            false => self.files(&mut stored, into),
        };
        match opened {
            Ok(_) | Err(Error::Damaged { .. }) => self.finish(stored).and(opened),
            Err(_) => opened,
        }
    }

    fn finish(&self, mut stored: Stored<impl Read>) -> Result<()> {
        if stored.failure.is_none() {
            // A failure is kept in `stored`.
            let _ = io::copy(&mut stored, &mut io::sink());
        }
        if let Some(cause) = stored.failure {
            return Err(Error::failed(
                format!("read {}", self.location),
                cause,
                "check the store, and try again",
            ));
        }
        let (found, recorded) = (stored.input.tally.digest(), &self.entry.archive);
        match found {
            _ if found == *recorded => Ok(()),
            Digest { size, .. } if size == recorded.size => Err(self.damaged("its SHA-256 has changed")),
            Digest { size, .. } => Err(self.damaged(format!("it has {size} bytes of {}", recorded.size))),
        }
    }

    fn decrypt<R: Read>(&self, stored: R, keys: &Keys) -> Result<age::stream::StreamReader<R>> {
        Decryptor::new(stored).and_then(|file| file.decrypt(keys.iter())).map_err(|why| match why {
            DecryptError::NoMatchingKeys => Error::Locked { location: self.location.clone() },
            _ => self.damaged(why),
        })
    }

    fn files(&self, plain: impl Read, into: Sink<'_>) -> Result<Manifest> {
        let mut tar = tar::Archive::new(GzDecoder::new(plain));
        // Raw, since the records that extend a header would be read into memory whatever their size.
        let mut members = tar.entries().map_err(|why| self.damaged(why))?.raw(true);
        let manifest = match members.next().transpose().map_err(|why| self.damaged(why))? {
            Some(first) if *first.path_bytes() == *MANIFEST.as_bytes() => self.manifest(first, into)?,
            _ => return Err(self.damaged(format!("it does not begin with {MANIFEST}"))),
        };
        let mut missing = manifest.files.clone();
        for member in members {
            let member = member.map_err(|why| self.damaged(why))?;
            let path = String::from_utf8_lossy(&member.path_bytes()).into_owned();
            if !member.header().entry_type().is_file() || !path.split('/').all(format::is_plain_name) {
                return Err(self.damaged(format!("{path:?} is not a plain file within the archive")));
            }
            let Some(recorded) = missing.remove(&path) else {
                return Err(self.damaged(format!("{path} is not in its manifest, or comes twice")));
            };
            if member.size() != recorded.size || self.copy(member, &path, into)? != recorded {
                return Err(self.damaged(format!("{path} does not match its manifest")));
            }
        }
        if let Some(path) = missing.keys().next() {
            return Err(self.damaged(format!("it lacks {path:?}")));
        }
        // gzip's and age's own checks come at their ends.
        io::copy(&mut tar.into_inner(), &mut io::sink()).map_err(|why| self.damaged(why))?;
        Ok(manifest)
    }

    fn manifest(&self, member: impl Read, into: Sink<'_>) -> Result<Manifest> {
        let mut json = Vec::new();
        member.take(LONGEST_RECORD).read_to_end(&mut json).map_err(|why| self.damaged(why))?;
        let manifest: Manifest = format::decode(&json, &self.location)?;
        if manifest.summary != self.entry.summary
            || manifest.files.get(DATABASE) != Some(&self.entry.database)
        {
            return Err(self.damaged("its manifest and its sidecar describe different snapshots"));
        }
        self.copy(json.as_slice(), MANIFEST, into).map(|_| manifest)
    }

    fn copy(&self, mut member: impl Read, path: &str, into: Sink<'_>) -> Result<Digest> {
        let unwritten = |why| match into {
            Sink::Folder(folder) => Error::file("write", &folder.join(path), why),
            _ => Error::scratch(why),
        };
        let file = match into {
            Sink::Folder(folder) => Some(private::new_file(&folder.join(path))),
            Sink::Database(file) if path == DATABASE => Some(file.try_clone()),
            _ => None,
        };
        let mut file = file.transpose().map_err(unwritten)?;
        let (mut tally, mut seal, mut buffer) = (Tally::default(), Seal::default(), vec![0; BUFFER]);
        loop {
            let length = member.read(&mut buffer).map_err(|why| self.damaged(why))?;
            let bytes = match (&buffer[..length], path) {
                ([], DATABASE) => {
                    return seal.check().ok_or_else(|| self.damaged("etcd's own SHA-256 is wrong"));
                }
                ([], _) => return Ok(tally.digest()),
                (bytes, _) => bytes,
            };
            if path == DATABASE {
                seal.add(bytes)
            } else {
                tally.add(bytes)
            }
            file.as_mut().map(|file| file.write_all(bytes)).transpose().map_err(unwritten)?;
        }
    }

    fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        Error::damaged(&self.location, cause)
    }
}

/// Remembers a failure of the store, which the decoders above it would report as damage.
struct Stored<R> {
    input: Tallied<BufReader<R>>,
    failure: Option<String>,
}

impl<R: Read> Stored<R> {
    fn new(input: R) -> Self {
        Self { input: Tallied::new(BufReader::with_capacity(BUFFER, input)), failure: None }
    }
}

impl<R: Read> Read for Stored<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect_err(|why| self.failure = Some(why.to_string()))
    }
}
