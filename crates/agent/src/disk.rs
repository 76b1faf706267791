//! Files that must be whole after a power loss.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Of every record. Raise it with a change that an older agent would misread.
const FORMAT: u64 = 1;

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    unless_missing(fs::read(path)).with_context(|| format!("cannot read {}", path.display()))
}

/// Replaces a file in one step, with one that only its owner can read.
pub fn write(path: &Path, contents: &[u8]) -> Result<()> {
    replace(path, |file| file.write_all(contents))
}

/// As [`write`], but with the mode and the owner.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    let fill = |file: &mut File| {
        let mut source = File::open(from)?;
        let like = source.metadata()?;
        io::copy(&mut source, file)?;
        fchown(&*file, Some(like.uid()), Some(like.gid()))?;
        file.set_permissions(like.permissions())
    };
    replace(to, fill).with_context(|| format!("cannot copy {}", from.display()))
}

fn replace(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    let (folder, name) = path.parent().zip(path.file_name()).context("a file needs a name")?;
    // The kubelet would run a draft among the static manifests, unless its name begins with a dot.
    let draft = folder.join(format!(".{}.new", name.display()));
    let replace = || {
        create_folder(folder)?;
        unless_missing(fs::remove_file(&draft))?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        fill(&mut file)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(folder)?.sync_all()
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

pub fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Removes a file or a folder, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    let removal = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    let lasting = removal.and_then(|()| File::open(path.parent().unwrap_or(path))?.sync_all());
    unless_missing(lasting).map(drop).with_context(|| format!("cannot remove {}", path.display()))
}

/// What a folder holds, in order of name. A missing folder holds nothing.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = || fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
    let paths = unless_missing(paths()).with_context(|| format!("cannot list {}", folder.display()))?;
    let mut paths = paths.unwrap_or_default();
    paths.sort();
    Ok(paths)
}

/// Forces a folder's files to disk. kubeadm does not, so its success could otherwise outlast them.
pub fn flush(folder: &Path) -> Result<()> {
    for path in list(folder)?.into_iter().filter(|path| path.is_file()).chain([folder.into()]) {
        unless_missing(File::open(&path).and_then(|file| file.sync_all()))
            .with_context(|| format!("cannot write {} to disk", path.display()))?;
    }
    Ok(())
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(bytes) = read(path)? else { return Ok(None) };
    let damaged = || format!("{} is damaged; restore it, or move it away", path.display());
    let record: Value = serde_json::from_slice(&bytes).with_context(damaged)?;
    let format = record["format"].as_u64().with_context(damaged)?;
    ensure!(
        format == FORMAT,
        "{} has format {format}, and this agent reads {FORMAT}; use the agent that wrote it",
        path.display()
    );
    serde_json::from_value(record).with_context(damaged)
}

/// `fields` must be a struct.
pub fn save(path: &Path, fields: &impl Serialize) -> Result<()> {
    let mut record = serde_json::to_value(fields)?;
    record["format"] = json!(FORMAT);
    write(path, format!("{record:#}\n").as_bytes())
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
