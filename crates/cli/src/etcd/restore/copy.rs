//! The encrypted copy of the database that the host fetches. Its key is elsewhere, so it may lie in the open.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use refit_controllers::survey;
use refit_kubeadm::user_data::restore::seal;
use refit_planner::checks::Wanted;
use refit_snapshot::{ClusterName, DATABASE, Entry, Keys, Store};

use crate::{logging, output};

/// For the old hosts to go off and the new one to be written, with time to mend a BMC.
const SIGNED_FOR: Duration = Duration::from_hours(24);

pub enum Shelf {
    Folder { path: PathBuf, url: String },
    Bucket { store: Store, cluster: ClusterName },
}

pub fn name(cluster: &str, id: &str) -> String {
    let id: String = id.chars().filter(char::is_ascii_alphanumeric).collect();
    format!("{cluster}-restore-{id}.enc")
}

pub fn left_behind(location: &str, why: &str) {
    let line = format!("Delete {location} yourself: {why}. It is the host's encrypted copy of the database.");
    output::remark(&(output::plain(&line) + "\n"));
}

impl Shelf {
    pub fn bucket(store: Store, cluster: ClusterName) -> Result<Self> {
        ensure!(
            store.is_bucket(),
            "no host can fetch from the directory {store}. Remedy: name a folder that the image server serves, with --publish DIR --url URL"
        );
        Ok(Self::Bucket { store, cluster })
    }

    pub fn location(&self, name: &str) -> String {
        match self {
            Self::Folder { path, .. } => {
                std::path::absolute(path).unwrap_or_else(|_| path.clone()).join(name).display().to_string()
            }
            Self::Bucket { store, cluster } => format!("{store}/{cluster}/{name}"),
        }
    }

    /// Returns the copy's URL and its key.
    pub async fn put(
        &self,
        name: &str,
        from: &Store,
        entry: &Entry,
        keys: &Keys,
    ) -> Result<(String, String)> {
        let private = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir();
        let scratch =
            private.context("cannot make a folder to unpack the snapshot in. Remedy: set TMPDIR")?;
        let unpacked = scratch.path().join("snapshot");
        from.extract(entry, keys, &unpacked).await?;
        let sealed = match self {
            Self::Folder { path, .. } => path.join(name),
            Self::Bucket { .. } => scratch.path().join(name),
        };
        let key = write(&unpacked.join(DATABASE), &sealed)
            .with_context(|| format!("cannot write {}", sealed.display()))?;
        let url = match self {
            Self::Folder { url, .. } => format!("{url}/{name}"),
            Self::Bucket { store, cluster } => store.lend(cluster, name, &sealed, SIGNED_FOR).await?,
        };
        check(&url).await.map(|()| (url, key))
    }

    pub async fn remove(&self, name: &str) {
        let removed = match self {
            Self::Folder { path, .. } => fs::remove_file(path.join(name)).or_else(|error| {
                if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error.into()) }
            }),
            Self::Bucket { store, cluster } => {
                store.take_back(cluster, name).await.map_err(anyhow::Error::from)
            }
        };
        if let Err(error) = removed {
            left_behind(&self.location(name), &logging::describe(&error));
        }
    }
}

fn write(database: &Path, sealed: &Path) -> std::io::Result<String> {
    let file = File::create_new(sealed)?;
    // The web server runs as another user.
    file.set_permissions(Permissions::from_mode(0o644))?;
    seal(File::open(database)?, file)
}

/// A server that refuses would refuse the host too. One that cannot be reached from here may yet serve it.
async fn check(url: &str) -> Result<()> {
    let wanted = Wanted { images: [url.to_owned()].into(), ..Wanted::default() };
    let answers = survey::images::ask(&wanted, &survey::Options::default()).await;
    match answers.ok().and_then(|mut answers| answers.images.remove(url)?.err()) {
        Some(why) if why.starts_with("answers") || why.starts_with("is ") => {
            bail!(
                "nothing was changed, since the copy's URL {why}. Remedy: see that --url leads to --publish, or that the store takes signed URLs"
            )
        }
        Some(why) => {
            output::remark(&format!("warning: from here, the copy's URL {why}. The host must reach it.\n"))
        }
        None => {}
    }
    Ok(())
}
