//! The encrypted copy of the database that the host fetches. Its key is elsewhere, so it may lie in the open.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use refit_controllers::survey;
use refit_kubeadm::user_data::restore::seal;
use refit_planner::checks::Wanted;
use refit_snapshot::{ClusterName, Entry, Keys, Store};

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
        let database = from.database(entry, keys).await?;
        let scratch = tempfile::tempdir().context("cannot make a folder for the copy. Remedy: set TMPDIR")?;
        let sealed = match self {
            Self::Folder { path, .. } => path.join(name),
            Self::Bucket { .. } => scratch.path().join(name),
        };
        let key = write(database, &sealed).with_context(|| format!("cannot write {}", sealed.display()))?;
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

fn write(database: File, sealed: &Path) -> std::io::Result<String> {
    let file = File::create_new(sealed)?;
    // The web server runs as another user.
    file.set_permissions(Permissions::from_mode(0o644))?;
    seal(database, file)
}

/// A server that refuses would refuse the host too. One that cannot be reached from here may yet serve it.
async fn check(url: &str) -> Result<()> {
    ensure!(
        !is_local(url),
        "nothing was changed, since the copy's URL names this machine's loopback, which the host cannot reach. Remedy: use --publish DIR --url URL"
    );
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

/// As that of a store behind a port-forward is.
fn is_local(url: &str) -> bool {
    let url = url.parse::<http::Uri>().unwrap_or_default();
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_url_that_only_this_machine_can_fetch_is_told_from_others() {
        for host in ["localhost:9000", "127.0.0.2", "[::1]:80", "0.0.0.0"] {
            assert!(super::is_local(&format!("http://{host}/a?b")), "{host}");
        }
        assert!(!super::is_local("https://localhost.example.com/127.0.0.1"));
    }
}
