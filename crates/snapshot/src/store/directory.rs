//! A store in a folder.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use super::{Children, Download};
use crate::{Error, Result, private, work};

#[derive(Clone)]
pub struct Directory(pub PathBuf);

impl Directory {
    pub async fn create(&self, key: &str) -> Result<()> {
        let path = self.0.join(key);
        work::over((), move |_| private::folder(&path).map_err(|why| Error::file("create", &path, why))).await
    }

    /// The file gets its name only when all of it is on the disk, and never takes the place of another.
    pub async fn put(&self, key: &str, contents: impl Read + Send + 'static) -> Result<()> {
        let (root, path) = (self.0.clone(), self.0.join(key));
        work::over(contents, move |contents| {
            write(&root, &path, contents).map_err(|why| Error::file("write", &path, why))
        })
        .await
    }

    pub async fn get(&self, key: &str) -> Result<Download> {
        let path = self.0.join(key);
        let file = tokio::fs::File::open(&path).await.map_err(|why| Error::file("read", &path, why))?;
        Ok(Box::new(file.into_std().await))
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        let path = self.0.join(key);
        match tokio::fs::remove_file(&path).await {
            Err(why) if why.kind() != ErrorKind::NotFound => Err(Error::file("delete", &path, why)),
            _ => Ok(()),
        }
    }

    pub async fn children(&self, key: &str) -> Result<Children> {
        // A store that is not there is a mistake, where a cluster's folder just has no snapshots yet.
        tokio::fs::metadata(&self.0).await.map_err(|why| Error::file("list", &self.0, why))?;
        let path = self.0.join(key);
        let list = async {
            let (mut children, mut folder) = (Children::default(), tokio::fs::read_dir(&path).await?);
            while let Some(child) = folder.next_entry().await? {
                let is_folder = tokio::fs::metadata(child.path()).await.is_ok_and(|it| it.is_dir());
                let names = if is_folder { &mut children.folders } else { &mut children.files };
                names.extend(child.file_name().into_string());
            }
            io::Result::Ok(children)
        };
        match list.await {
            Err(why) if why.kind() == ErrorKind::NotFound => Ok(Children::default()),
            listed => listed.map_err(|why| Error::file("list", &path, why)),
        }
    }
}

fn write(root: &Path, path: &Path, contents: impl Read) -> io::Result<()> {
    let folder = path.parent().unwrap_or(root);
    private::folder(folder)?;
    let mut partial = private::partial_file(folder)?;
    io::copy(&mut BufReader::with_capacity(256 << 10, contents), partial.as_file_mut())?;
    partial.as_file().sync_all()?;
    partial.persist_noclobber(path)?;
    // The folders may be as new as the file.
    folder.ancestors().take_while(|it| it.starts_with(root)).try_for_each(|it| File::open(it)?.sync_all())
}
