//! Files and container images for hosts that are running already.

use std::net::SocketAddr;

use anyhow::Result;
use refit_api::Version;
use tempfile::TempDir;

use super::{BRIDGE, Rack};
use crate::driver::Images;
use crate::{tools, vip};

pub const KUBELET_PROGRAMS: [&str; 2] = ["kubeadm", "kubelet"];
const COMPONENTS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

/// Makes the image `$image` of the program at `$url`, as `/$name` and on the PATH, with the host's C library.
const IMPORT: &str = r#"
set -e
cd "$(mktemp -d -p /var/tmp)"
curl -fsS -o "$name" "$url"
chmod 755 "$name"
libraries=$(cd / && ls lib*/ld-linux-* usr/lib/*-linux-gnu/libc.so.6 usr/lib/*-linux-gnu/libm.so.6 usr/lib/*-linux-gnu/libgcc_s.so.1)
tar -chf layer.tar "$name" -C / $libraries
printf '{"architecture":"%s","os":"linux","config":{"Env":["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/"]},
  "rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
  "$(dpkg --print-architecture)" "$(sha256sum layer.tar | cut -c -64)" >config.json
printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "$image" >manifest.json
tar -c layer.tar config.json manifest.json | ctr --namespace k8s.io images import -
rm layer.tar "$name"
"#;

/// Serves `refit-agent` and one version of Kubernetes to the lab's hosts, which have no registry.
pub struct Supplies {
    pub files: Images,
    pub scratch: TempDir,
    version: Version,
}

impl Supplies {
    pub const AGENT_IMAGE: &str = "registry.example/refit-agent:lab";

    pub async fn serve(version: &Version) -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        let files = Images::serve(SocketAddr::from((BRIDGE, 0)), scratch.path()).await?;
        files.publish("refit-agent", &vip::binary().await?).await?;
        let programs = tools::kubernetes(version).await?;
        for name in KUBELET_PROGRAMS.iter().chain(&COMPONENTS) {
            files.publish(name, &programs.join(name)).await?;
        }
        Ok(Self { files, scratch, version: version.clone() })
    }

    pub async fn import_agent(&self, rack: &Rack, host: &str) -> Result<()> {
        self.import(rack, host, "refit-agent", Self::AGENT_IMAGE).await
    }

    pub async fn import_control_plane(&self, rack: &Rack, host: &str) -> Result<()> {
        for name in COMPONENTS {
            self.import(rack, host, name, &format!("registry.k8s.io/{name}:{}", self.version)).await?;
        }
        Ok(())
    }

    async fn import(&self, rack: &Rack, host: &str, name: &str, image: &str) -> Result<()> {
        rack.exec(host, &format!("name={name} image={image} url={}{IMPORT}", self.files.url(name)))
            .await
            .map(drop)
    }
}
