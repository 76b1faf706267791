//! The few things that a store must be able to do. A key is a path below its root.

use std::fs::File;
use std::io::{Cursor, Read};

use super::directory::Directory;
use super::s3::S3;
use crate::Result;

/// It blocks, so it is read only off the async threads.
pub type Download = Box<dyn Read + Send>;

#[derive(Default)]
pub struct Children {
    pub folders: Vec<String>,
    pub files: Vec<String>,
}

#[derive(Clone)]
pub enum Backend {
    Directory(Directory),
    S3(S3),
}

impl Backend {
    pub async fn put_file(&self, key: &str, file: File) -> Result<()> {
        match self {
            Self::Directory(it) => it.put(key, file).await,
            Self::S3(it) => it.put(key, tokio::fs::File::from(file)).await,
        }
    }

    pub async fn put_bytes(&self, key: &str, bytes: Vec<u8>) -> Result<()> {
        match self {
            Self::Directory(it) => it.put(key, Cursor::new(bytes)).await,
            Self::S3(it) => it.put(key, Cursor::new(bytes)).await,
        }
    }

    pub async fn get(&self, key: &str) -> Result<Download> {
        match self {
            Self::Directory(it) => it.get(key).await,
            Self::S3(it) => it.get(key).await,
        }
    }

    /// What is not there counts as deleted.
    pub async fn delete(&self, key: &str) -> Result<()> {
        match self {
            Self::Directory(it) => it.delete(key).await,
            Self::S3(it) => it.delete(key).await,
        }
    }

    pub async fn children(&self, key: &str) -> Result<Children> {
        match self {
            Self::Directory(it) => it.children(key).await,
            Self::S3(it) => it.children(key).await,
        }
    }
}
