//! Where snapshots are kept: `NAMESPACE/CLUSTER/NAME.tar.gz[.age]`, each with its sidecar `NAME.json`.

mod backend;
mod catalog;
mod directory;
mod s3;

use std::fmt;
use std::fs::File;
use std::io::Seek;
use std::path::Path;
use std::time::Duration;

use self::backend::{Backend, Children, Download};
pub use self::catalog::Listing;
use self::directory::Directory;
use self::s3::S3;
pub use self::s3::{Bucket, Credentials};
use crate::format::{self, is_plain_name};
use crate::unpack::{Reading, Sink};
use crate::{ClusterName, Draft, Entry, Error, Keys, Manifest, Recipients, Result, private, work};

#[derive(Clone)]
pub struct Store {
    backend: Backend,
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.backend {
            Backend::Directory(Directory(root)) => root.display().fmt(f),
            Backend::S3(bucket) => bucket.url.fmt(f),
        }
    }
}

impl Store {
    /// The folder is made with the first snapshot.
    pub fn directory(path: &Path) -> Result<Self> {
        let root = std::path::absolute(path).map_err(|why| Error::file("use", path, why))?;
        Ok(Self { backend: Backend::Directory(Directory(root.components().collect())) })
    }

    /// Sends no request yet.
    pub fn s3(bucket: Bucket) -> Result<Self> {
        Ok(Self { backend: Backend::S3(S3::new(bucket)?) })
    }

    pub fn is_bucket(&self) -> bool {
        matches!(self.backend, Backend::S3(_))
    }

    /// Fails if the store cannot be reached, before a database is fetched in vain.
    pub async fn prepare(&self, cluster: &ClusterName) -> Result<()> {
        let folder = folder(cluster)?;
        match &self.backend {
            Backend::Directory(it) => it.create(&folder).await,
            Backend::S3(it) => it.children(&folder).await.map(drop),
        }
    }

    /// Stores a snapshot and reads it back. Only then does it get the sidecar by which it is listed.
    pub async fn save(&self, draft: Draft, recipients: &Recipients) -> Result<Entry> {
        let (file, entry) = draft.pack(recipients).await?;
        let (archive, sidecar) = (archive_key(&entry)?, key(&entry.summary.cluster, &entry.sidecar_name())?);
        self.backend.put_file(&archive, file).await?;
        if let Err(error) = self.verify(&entry, &Keys::default()).await {
            // The first failure is the one to report.
            let _ = self.backend.delete(&archive).await;
            return Err(error);
        }
        self.backend.put_bytes(&sidecar, format::encode(&entry).map_err(Error::scratch)?).await?;
        Ok(entry)
    }

    /// Reads all of it. `None` if it is encrypted and there are no keys, so that only its checksum was checked.
    pub async fn verify(&self, entry: &Entry, keys: &Keys) -> Result<Option<Manifest>> {
        let (reading, keys) = (self.reading(entry), keys.clone());
        work::over(self.backend.get(&archive_key(entry)?).await?, move |stored| {
            match reading.entry.encrypted && keys.is_empty() {
                true => reading.outside(stored).map(|()| None),
                false => reading.inside(stored, &keys, Sink::Nowhere).map(Some),
            }
        })
        .await
    }

    /// Unpacks into a folder that is new or empty. The files appear there once all have been verified.
    pub async fn extract(&self, entry: &Entry, keys: &Keys, into: &Path) -> Result<Manifest> {
        let (reading, keys, into) = (self.reading(entry), keys.clone(), into.to_owned());
        work::over(self.backend.get(&archive_key(entry)?).await?, move |stored| {
            let unwritten = |why| Error::file("write to", &into, why);
            private::folder(&into).map_err(unwritten)?;
            if into.read_dir().map_err(unwritten)?.next().is_some() {
                return Err(Error::invalid(into.display(), "is not empty", "name a new or empty folder"));
            }
            let partial = private::partial_folder(&into).map_err(unwritten)?;
            let manifest = reading.inside(stored, &keys, Sink::Folder(partial.path()))?;
            for child in partial.path().read_dir().map_err(unwritten)? {
                child
                    .and_then(|it| std::fs::rename(it.path(), into.join(it.file_name())))
                    .map_err(unwritten)?;
            }
            Ok(manifest)
        })
        .await
    }

    /// Verifies all of it, and returns the database in a file without a name, which no crash leaves behind.
    pub async fn database(&self, entry: &Entry, keys: &Keys) -> Result<File> {
        let (reading, keys) = (self.reading(entry), keys.clone());
        work::over(self.backend.get(&archive_key(entry)?).await?, move |stored| {
            let mut file = tempfile::tempfile().map_err(Error::scratch)?;
            reading.inside(stored, &keys, Sink::Database(&file))?;
            file.rewind().map(|()| file).map_err(Error::scratch)
        })
        .await
    }

    /// The archive's path, or its `s3://` URL.
    pub fn location(&self, entry: &Entry) -> String {
        format!("{self}/{}/{}", entry.summary.cluster, entry.archive_name())
    }

    /// Puts a file beside a cluster's snapshots, and returns a URL by which anyone can fetch it for a while.
    /// Its name must not end as a sidecar's does.
    pub async fn lend(
        &self,
        cluster: &ClusterName,
        name: &str,
        file: &Path,
        valid: Duration,
    ) -> Result<String> {
        let Backend::S3(bucket) = &self.backend else {
            return Err(Error::invalid(self, "is a directory, which has no URLs", "use an S3 store"));
        };
        let contents = tokio::fs::File::open(file).await.map_err(|why| Error::file("read", file, why))?;
        let key = key(cluster, name)?;
        bucket.put(&key, contents).await?;
        bucket.signed_url(&key, valid).await
    }

    /// Deletes what was lent, if it is still there.
    pub async fn take_back(&self, cluster: &ClusterName, name: &str) -> Result<()> {
        self.backend.delete(&key(cluster, name)?).await
    }

    fn reading(&self, entry: &Entry) -> Reading {
        Reading { entry: entry.clone(), location: self.location(entry) }
    }
}

fn folder(cluster: &ClusterName) -> Result<String> {
    Ok(format!("{}/{}", plain(&cluster.namespace)?, plain(&cluster.name)?))
}

fn key(cluster: &ClusterName, file: &str) -> Result<String> {
    Ok(format!("{}/{}", folder(cluster)?, plain(file)?))
}

fn archive_key(entry: &Entry) -> Result<String> {
    key(&entry.summary.cluster, &entry.archive_name())
}

fn plain(name: &str) -> Result<&str> {
    let remedy = "use letters, digits, '-' and '.'";
    is_plain_name(name)
        .then_some(name)
        .ok_or_else(|| Error::invalid(format!("{name:?}"), "is no name", remedy))
}
