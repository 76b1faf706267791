//! Folders and files that only their owner can read, from the first byte on.

use std::fs::{DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

const PARTIAL: &str = ".partial-";

/// With its missing parents. One that exists is left as it is.
pub fn folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Fails if anything has the name, a link included.
pub fn new_file(path: &Path) -> io::Result<File> {
    path.parent().map(folder).transpose()?;
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

/// A hidden folder that is removed, with all in it, when it is dropped.
pub fn partial_folder(parent: &Path) -> io::Result<tempfile::TempDir> {
    tempfile::Builder::new().prefix(PARTIAL).permissions(Permissions::from_mode(0o700)).tempdir_in(parent)
}

/// Likewise a file.
pub fn partial_file(parent: &Path) -> io::Result<tempfile::NamedTempFile> {
    tempfile::Builder::new().prefix(PARTIAL).permissions(Permissions::from_mode(0o600)).tempfile_in(parent)
}
