//! Real hosts on one machine: runc containers that boot systemd and run cloud-init, containerd and kubeadm.

mod bundle;
mod image;
mod isolation;
mod network;
mod server;
mod supplies;

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use refit_api::Version;
use tempfile::TempDir;
use tokio::process::Command;

pub use self::isolation::{enter, entry_script};
pub(crate) use self::network::Port;
pub use self::network::{BRIDGE, SECOND_VIP};
use self::server::Server;
pub use self::supplies::{KUBELET_PROGRAMS, Supplies};
use crate::driver::{ConfigDrive, Hardware, Image, ImageLabel, Interface};
use crate::tools;

/// The Kubernetes versions that lab scenarios may use.
pub const VERSIONS: [Version; 5] = [
    Version::new(1, 31, 4),
    Version::new(1, 32, 2),
    Version::new(1, 32, 3),
    Version::new(1, 33, 4),
    Version::new(1, 34, 3),
];

/// The lab has one network, so only one rack may have hosts running at a time.
pub struct Rack {
    host_os: PathBuf,
    servers: Mutex<BTreeMap<String, Arc<Server>>>,
    /// The checksums of the images that have been unpacked. Hosts share them, each under an overlay.
    unpacked: tokio::sync::Mutex<HashSet<String>>,
    folder: TempDir,
}

impl Rack {
    pub async fn new() -> Result<Self> {
        Ok(Self {
            folder: tempfile::tempdir_in(isolation::folder()?)?,
            host_os: tools::provide(&["host-os"]).await?,
            servers: Mutex::default(),
            unpacked: Default::default(),
        })
    }

    /// Runs a shell command on a host that is on, and returns what it printed.
    pub async fn exec(&self, host: &str, script: &str) -> Result<String> {
        tools::quietly("runc", &["exec", host, "sh", "-c", script]).await
    }

    pub async fn vip_holder(&self) -> Result<Option<String>> {
        let ports: Vec<_> =
            self.servers.lock().iter().map(|(host, server)| (host.clone(), server.port())).collect();
        for (host, port) in ports {
            if port.has_vip().await? {
                return Ok(Some(host));
            }
        }
        Ok(None)
    }

    pub(crate) fn port(&self, host: &str) -> Result<Port> {
        Ok(self.server(host)?.port())
    }

    fn server(&self, host: &str) -> Result<Arc<Server>> {
        self.servers.lock().get(host).cloned().with_context(|| format!("{host} has not been inspected"))
    }

    async fn unpack(&self, image: &Image) -> Result<PathBuf> {
        let layer = self.folder.path().join(&image.sha256);
        let mut unpacked = self.unpacked.lock().await;
        if !unpacked.contains(&image.sha256) {
            std::fs::create_dir_all(&layer)?;
            tools::output(Command::new("tar").arg("-xmf").arg(&image.path).current_dir(&layer)).await?;
            unpacked.insert(image.sha256.clone());
        }
        Ok(layer)
    }
}

impl Hardware for Rack {
    fn endpoint(&self) -> SocketAddr {
        (network::VIP, 6443).into()
    }

    fn make_image<'a>(&'a self, label: &'a ImageLabel, _: &'a Path) -> BoxFuture<'a, Result<PathBuf>> {
        Box::pin(image::cached(label, &self.host_os))
    }

    fn inspect<'a>(&'a self, host: &'a str) -> BoxFuture<'a, Result<Vec<Interface>>> {
        Box::pin(async move {
            let mut servers = self.servers.lock();
            ensure!(servers.len() < Port::COUNT, "the lab has room for {} hosts", Port::COUNT);
            let port = Port(servers.len().try_into()?);
            let new = || Arc::new(Server::new(host, port, self.folder.path().join(host)));
            Ok(vec![servers.entry(host.into()).or_insert_with(new).port().interface()])
        })
    }

    fn write<'a>(
        &'a self,
        host: &'a str,
        image: &'a Image,
        drive: &'a ConfigDrive,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(
            async move { self.server(host)?.write(&self.unpack(image).await?, &self.host_os, drive).await },
        )
    }

    fn power_on<'a>(&'a self, host: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { self.server(host)?.power_on().await })
    }

    fn power_off<'a>(&'a self, host: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { self.server(host)?.power_off().await })
    }

    fn wipe<'a>(&'a self, host: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { self.server(host)?.wipe().await })
    }

    fn console(&self, host: &str) -> String {
        self.server(host).map(|server| server.console()).unwrap_or_default()
    }
}
