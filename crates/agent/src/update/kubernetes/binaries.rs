//! Kubernetes' programs from URLs, each with its checksum.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use aws_lc_rs::digest::{self, SHA256};

use super::PROGRAMS;
use crate::disk;
use crate::kubeadm::Version;
use crate::update::packages::DOWNLOAD_DEADLINE;
use crate::update::program::{Program, one_line};

#[derive(Clone)]
pub struct Binary {
    pub version: Version,
    pub name: &'static str,
    sha256: String,
    url: String,
}

impl FromStr for Binary {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let [version, name, sha256, url] = text.splitn(4, ',').collect::<Vec<_>>()[..] else {
            bail!("give VERSION,NAME,SHA256,URL");
        };
        let name =
            PROGRAMS.into_iter().find(|it| *it == name).context("NAME is kubeadm, kubelet or kubectl")?;
        ensure!(hex::decode(sha256).is_ok_and(|sum| sum.len() == 32), "SHA256 is 64 hexadecimal digits");
        Ok(Self { version: version.parse()?, name, sha256: sha256.to_ascii_lowercase(), url: url.into() })
    }
}

impl Binary {
    /// By the host's curl, which knows the host's CAs.
    pub async fn download(&self, folder: &Path) -> Result<()> {
        let file = folder.join(self.name);
        if sha256(&file).is_ok_and(|sum| sum == self.sha256) {
            return Ok(());
        }
        disk::create_folder(folder)?;
        let curl = Program::new("curl")
            .words("--fail --silent --show-error --location --globoff --proto =http,https")
            .words("--connect-timeout 30 --speed-time 60")
            .args(["--output", &file.to_string_lossy(), "--url", &self.url]);
        curl.within(DOWNLOAD_DEADLINE).run().await.with_context(|| format!("cannot fetch {}", self.name))?;
        fs::set_permissions(&file, Permissions::from_mode(0o755))?;
        disk::flush(folder)?;
        let found = sha256(&file)?;
        if found != self.sha256 {
            disk::remove(&file)?;
            bail!("{} from {} has the checksum {found}, not {}", self.name, one_line(&self.url), self.sha256);
        }
        Ok(())
    }
}

/// Where the host has a program, past any links.
pub fn place_of(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).find_map(|folder| folder.join(name).canonicalize().ok())
}

fn sha256(file: &Path) -> Result<String> {
    let (mut file, mut sum, mut buffer) =
        (File::open(file)?, digest::Context::new(&SHA256), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(sum.finish())),
            read => sum.update(&buffer[..read]),
        }
    }
}
