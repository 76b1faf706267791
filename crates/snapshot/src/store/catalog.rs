//! Which snapshots a store has, by their sidecars, and which of them it keeps.

use std::io::Read;

use futures::{StreamExt, stream};

use super::{Store, key};
use crate::format::{self, LONGEST_RECORD, SIDECAR_SUFFIX, is_plain_name};
use crate::{ClusterName, Entry, Error, Result, work};

const READS_AT_ONCE: usize = 8;

#[derive(Debug, Default)]
pub struct Listing {
    /// Oldest first.
    pub entries: Vec<Entry>,
    /// Why each of the other sidecars could not be read.
    pub unread: Vec<Error>,
}

impl Store {
    /// The clusters that have a folder here, of one namespace or of all.
    pub async fn clusters(&self, namespace: Option<&str>) -> Result<Vec<ClusterName>> {
        let namespaces = match namespace {
            Some(namespace) => vec![namespace.to_owned()],
            None => self.backend.children("").await?.folders,
        };
        let mut clusters = Vec::new();
        for namespace in namespaces.into_iter().filter(|name| is_plain_name(name)) {
            let names = self.backend.children(&namespace).await?.folders.into_iter();
            let cluster = |name| ClusterName { namespace: namespace.clone(), name };
            clusters.extend(names.filter(|name| is_plain_name(name)).map(cluster));
        }
        clusters.sort();
        Ok(clusters)
    }

    pub async fn list(&self, cluster: &ClusterName) -> Result<Listing> {
        let mut files = self.backend.children(&super::folder(cluster)?).await?.files;
        files.retain(|file| file.ends_with(SIDECAR_SUFFIX) && is_plain_name(file));
        files.sort();
        let mut sidecars =
            stream::iter(files).map(|file| self.sidecar(cluster, file)).buffered(READS_AT_ONCE);
        let mut listing = Listing::default();
        while let Some(sidecar) = sidecars.next().await {
            match sidecar {
                Ok(entry) => listing.entries.push(entry),
                Err(error) => listing.unread.push(error),
            }
        }
        listing.entries.sort_by_key(|entry| entry.summary.taken);
        Ok(listing)
    }

    /// The snapshot of this name, or else the newest. One that cannot be read might be the newest, so it is an error.
    pub async fn find(&self, cluster: &ClusterName, name: Option<&str>) -> Result<Entry> {
        let absent =
            |what: String, remedy| Error::invalid(self, format!("has no {what} of {cluster}"), remedy);
        let Some(name) = name else {
            let Listing { mut entries, unread } = self.list(cluster).await?;
            if let Some(error) = unread.into_iter().next() {
                let cause = error.to_string();
                let cause = cause.split(". Remedy").next().unwrap_or_default();
                return Err(Error::failed(
                    "tell which snapshot is the newest",
                    cause,
                    "name one with --snapshot",
                ));
            }
            return entries
                .pop()
                .ok_or_else(|| absent("snapshot".into(), "check the store and the namespace"));
        };
        let file = format!("{name}{SIDECAR_SUFFIX}");
        match self.backend.children(&super::folder(cluster)?).await?.files.contains(&file) {
            true => self.sidecar(cluster, file).await,
            false => Err(absent(format!("snapshot {name:?}"), "choose one that `refit etcd list` shows")),
        }
    }

    /// Deletes the oldest of those like `verified`, so that `keep` are left with it, and returns their names.
    /// Like it are those of the same cluster and CA that were taken for the same reason.
    pub async fn prune(&self, verified: &Entry, keep: u32) -> Result<Vec<String>> {
        let new = &verified.summary;
        let mut others = self.list(&new.cluster).await?.entries;
        if !others.contains(verified) {
            let cause = format!("does not list {}, so nothing older was deleted", new.name);
            return Err(Error::invalid(self, cause, "check the store"));
        }
        others.retain(|Entry { summary: old, .. }| {
            old.name != new.name && old.reason == new.reason && old.ca_sha256 == new.ca_sha256
        });
        others.truncate(others.len().saturating_sub(keep.saturating_sub(1) as usize));
        for old in &others {
            // The sidecar goes last, so that the next run finishes what a crash has left.
            for file in [old.archive_name(), old.sidecar_name()] {
                self.backend.delete(&key(&new.cluster, &file)?).await?;
            }
        }
        Ok(others.into_iter().map(|old| old.summary.name).collect())
    }

    async fn sidecar(&self, cluster: &ClusterName, file: String) -> Result<Entry> {
        let key = key(cluster, &file)?;
        let (location, cluster) = (format!("{self}/{key}"), cluster.clone());
        work::over(self.backend.get(&key).await?, move |stored| {
            let mut json = Vec::new();
            let read = stored.take(LONGEST_RECORD).read_to_end(&mut json);
            read.map_err(|why| {
                Error::failed(format!("read {location}"), why, "check the store, and try again")
            })?;
            let entry: Entry = format::decode(&json, &location)?;
            // Otherwise it could have another snapshot's archive deleted.
            match entry.summary.cluster == cluster && entry.sidecar_name() == file {
                true => Ok(entry),
                false => Err(Error::invalid(
                    location,
                    "describes a snapshot of another name or cluster",
                    "keep a snapshot's files in NAMESPACE/CLUSTER/, under the names that they were given",
                )),
            }
        })
        .await
    }
}
