//! Files that a power loss leaves either whole or as they were.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use anyhow::{Context, Result};

/// Only its owner may read the file.
pub fn write(path: &Path, contents: &[u8]) -> Result<()> {
    replace(path, contents, None).with_context(|| format!("cannot write {}", path.display()))
}

/// With the mode and the owner.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    let copy = || replace(to, &fs::read(from)?, Some(from.metadata()?));
    copy().with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))
}

fn replace(path: &Path, contents: &[u8], like: Option<Metadata>) -> io::Result<()> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    // Hidden, or the kubelet would take a draft among its manifests for a pod.
    let draft = folder.join(format!(".{}.new", name.display()));
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(contents)?;
    if let Some(like) = like {
        fchown(&file, Some(like.uid()), Some(like.gid()))?;
        file.set_permissions(like.permissions())?;
    }
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(folder)?.sync_all()
}
