//! The seeder's folder of manifests.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tokio::time::sleep;

use super::{Run, sha256, warn};
use crate::disk;
use crate::log::say;

/// A file may need a namespace from a later one, or a CRD that is not served yet.
const PASSES: usize = 3;

/// Applies the files that are new or changed. The others stay as the cluster has them, or each reboot would
/// undo what has been upgraded or edited there since.
pub async fn ensure(run: &Run) -> Result<()> {
    let mut files = disk::list(&run.args.manifests)?;
    files.retain(|path| {
        let wanted =
            path.is_file() && path.extension().is_some_and(|it| it == "yaml" || it == "yml" || it == "json");
        if !wanted {
            warn(format_args!("{} is not applied: it is no .yaml, .yml or .json file", path.display()));
        }
        wanted
    });
    let mut failures = apply_all(run, &files).await;
    for _ in 1..PASSES {
        if !failures.is_empty() {
            sleep(run.args.interval).await;
            failures = apply_all(run, &files).await;
        }
    }
    if !failures.is_empty() {
        bail!("{}", failures.join("\n"));
    }
    Ok(())
}

async fn apply_all(run: &Run, files: &[PathBuf]) -> Vec<String> {
    let mut failures = Vec::new();
    for path in files {
        if let Err(cause) = apply(run, path).await {
            failures.push(format!("cannot apply {}; correct or remove it: {cause:#}", path.display()));
        }
    }
    failures
}

async fn apply(run: &Run, path: &Path) -> Result<()> {
    let text = std::fs::read_to_string(path).context("cannot read it")?;
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let digest = sha256(text.as_bytes());
    if run.store.load()?.is_some_and(|state| state.applied.get(&name) == Some(&digest)) {
        return Ok(());
    }
    run.admin().apply_text(&text).await?;
    say(format_args!("applied {}", path.display()));
    run.store.update(|state| drop(state.applied.insert(name, digest)))
}
