//! Snapshots in a directory. The scenarios named `snapshots_` have an S3 server and a cluster.

#![expect(clippy::unwrap_used, reason = "all of this is test code")]

mod damage;
mod format;
mod keeping;

use std::path::{Path, PathBuf};
use std::process::Command;

use jiff::Timestamp;
use refit_snapshot::{
    CA, ClusterName, Digest, Draft, Entry, FORMAT, Keys, Reason, Recipients, Spool, Store, Summary,
};
use tempfile::TempDir;

const FROZEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/snapshot/frozen");
const AUTHORITY: &[u8] = b"a dummy authority\n";

struct Shelf {
    home: TempDir,
    store: Store,
}

impl Shelf {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        Self { store: Store::directory(&home.path().join("store")).unwrap(), home }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn sidecar(&self, entry: &Entry) -> PathBuf {
        self.path(&format!("store/{}/{}.json", entry.summary.cluster, entry.summary.name))
    }

    async fn save(&self, summary: Summary) -> Entry {
        self.store.save(draft(summary).await, &Recipients::default()).await.unwrap()
    }

    async fn names(&self, cluster: &ClusterName) -> Vec<String> {
        self.store.list(cluster).await.unwrap().entries.into_iter().map(|it| it.summary.name).collect()
    }
}

fn prod() -> ClusterName {
    ClusterName { namespace: "metal3".into(), name: "prod".into() }
}

fn summary(minute: i64) -> Summary {
    let taken = Timestamp::from_second(1_800_000_000 + 60 * minute).unwrap();
    Summary {
        format: FORMAT,
        name: Summary::name_for("prod", taken),
        cluster: prod(),
        ca_sha256: Digest::of(AUTHORITY).sha256,
        kubernetes_version: "v1.34.3".into(),
        etcd_version: "3.5.21".into(),
        revision: 42,
        taken,
        reason: Reason::Policy,
        stage: Some("a stage".into()),
    }
}

/// As etcd sends one.
fn database() -> Vec<u8> {
    let pages = b"a dummy database".repeat(256);
    let hash = hex::decode(Digest::of(&pages).sha256).unwrap();
    [pages, hash].concat()
}

async fn draft(summary: Summary) -> Draft {
    let mut spool = Spool::new().unwrap();
    // So that the hash lies across two pieces.
    for piece in database().chunks(25) {
        spool.write(piece).await.unwrap();
    }
    Draft { summary, files: [(CA.into(), AUTHORITY.into())].into(), database: spool.finish().await.unwrap() }
}

fn identity() -> PathBuf {
    Path::new(FROZEN).join("identity.txt")
}

fn keys() -> Keys {
    Keys::read(&[identity()]).unwrap()
}

fn recipient() -> String {
    shell(r#"age-keygen -y "$1""#, &[&identity()]).trim().into()
}

fn shell(script: &str, paths: &[&Path]) -> String {
    let done =
        Command::new("bash").args(["-eo", "pipefail", "-c", script, "bash"]).args(paths).output().unwrap();
    assert!(done.status.success(), "{script}: {}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8(done.stdout).unwrap()
}

#[track_caller]
fn assert_fails<T>(outcome: refit_snapshot::Result<T>, words: &str) {
    let error = outcome.err().map(|error| error.to_string()).unwrap_or_default();
    assert!(error.contains(words) && error.contains("Remedy: "), "{error:?} lacks {words:?}");
}
