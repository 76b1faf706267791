//! Writing an archive.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::digest::Tallied;
use crate::format::{self, MANIFEST};
use crate::{DATABASE, Database, Digest, Entry, Error, Manifest, Recipients, Result, Summary, work};

const BUFFER: usize = 256 << 10;

/// All that goes into a snapshot.
pub struct Draft {
    pub summary: Summary,
    /// The small files, by their paths.
    pub files: BTreeMap<String, Vec<u8>>,
    pub database: Database,
}

impl Draft {
    /// The archive, in a scratch file without a name, and its sidecar.
    pub(crate) async fn pack(self, recipients: &Recipients) -> Result<(File, Entry)> {
        let Self { summary, files, database: Database { mut file, digest } } = self;
        let digests = files.iter().map(|(path, bytes)| (path.clone(), Digest::of(bytes)));
        let manifest =
            Manifest { summary, files: digests.chain([(DATABASE.into(), digest.clone())]).collect() };
        let (encryptor, encrypted) = (recipients.encryptor()?, !recipients.is_empty());
        file.rewind().map_err(Error::scratch)?;

        work::over(file, move |database| {
            let contents = Contents { manifest: &manifest, files: &files, database, size: digest.size };
            let (file, archive) = contents.spool(encryptor).map_err(Error::scratch)?;
            Ok((file, Entry { summary: manifest.summary, encrypted, archive, database: digest }))
        })
        .await
    }
}

struct Contents<'a, R> {
    manifest: &'a Manifest,
    files: &'a BTreeMap<String, Vec<u8>>,
    database: R,
    size: u64,
}

impl<R: Read> Contents<'_, R> {
    fn spool(self, encryptor: Option<age::Encryptor>) -> io::Result<(File, Digest)> {
        let output = Tallied::new(BufWriter::with_capacity(BUFFER, tempfile::tempfile()?));
        let output = match encryptor {
            Some(encryptor) => self.write(encryptor.wrap_output(output)?)?.finish()?,
            None => self.write(output)?,
        };
        let mut file = output.inner.into_inner()?;
        file.rewind()?;
        Ok((file, output.tally.digest()))
    }

    fn write<W: Write>(self, output: W) -> io::Result<W> {
        // A rollout waits for this, and the higher levels cost much more time than they save space.
        let mut tar = tar::Builder::new(GzEncoder::new(output, Compression::fast()));
        let mut append = |path: &str, size: u64, contents: &mut dyn Read| {
            let mut header = tar::Header::new_gnu();
            header.set_size(size);
            header.set_mode(0o600);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(self.manifest.summary.taken.as_second().try_into().unwrap_or_default());
            tar.append_data(&mut header, path, contents)
        };
        let manifest = format::encode(self.manifest)?;
        append(MANIFEST, manifest.len() as u64, &mut manifest.as_slice())?;
        for (path, bytes) in self.files {
            append(path, bytes.len() as u64, &mut bytes.as_slice())?;
        }
        append(DATABASE, self.size, &mut BufReader::with_capacity(BUFFER, self.database))?;
        tar.into_inner()?.finish()
    }
}
