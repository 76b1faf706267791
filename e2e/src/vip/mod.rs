//! `refit-agent` on real hosts: putting it there, breaking things round it, and measuring what clients see.

mod faults;
mod gaps;
mod holders;
mod namespace;
mod writer;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use axum::body::Bytes;
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use refit_api::keys::annotation;
use serde_json::Value;
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;

pub use self::faults::{Fault, Host};
pub use self::gaps::Gaps;
pub use self::holders::Holders;
pub use self::writer::Writer;
use crate::bed::{Bed, Manifests, Shape};
use crate::{lab, tools};

/// Names a static `refit-agent` to test in place of a fresh build.
const BINARY_VARIABLE: &str = "REFIT_AGENT_BINARY";

const KEEPALIVED_CONF: &str = "/etc/keepalived/keepalived.conf";
const TEMPLATES: [&str; 2] =
    [include_str!("../../../templates/vip/fetched.yaml"), include_str!("../../../templates/vip/baked.yaml")];

/// What `refit-agent keepalived-conf` needs to know of the lab. The router ID is metal3-dev-env's.
pub const NETWORK: &str = "--interface enp2s0 --router-id 2";

/// Builds the agent as `make agent` does, since the hosts' C library is not this machine's.
pub async fn binary() -> Result<PathBuf> {
    if let Some(path) = std::env::var_os(BINARY_VARIABLE) {
        return Ok(path.into());
    }
    let mut build = Command::new(tools::in_checkout("hack/build-agent.sh"));
    build.env("CARGO", env!("CARGO")).env("CARGO_TERM_QUIET", "true");
    Ok(tools::output(&mut build).await?.trim_end().into())
}

/// Serves the agent to the lab's hosts, for as long as it is kept.
pub struct Agent {
    url: String,
    sha256: String,
    vip: String,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Agent {
    pub async fn serve(bed: &Bed) -> Result<Self> {
        let path = binary().await?;
        let binary = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let (sha256, binary) = (hex::encode(digest(&SHA256, &binary)), Bytes::from(binary));
        let listener = tokio::net::TcpListener::bind((lab::BRIDGE, 0)).await?;
        let url = format!("http://{}/refit-agent", listener.local_addr()?);
        let routes = axum::Router::new().route("/refit-agent", axum::routing::get(async move || binary));
        let server = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future()));
        Ok(Self { url, sha256, vip: bed.endpoint().ip().to_string(), _server: server })
    }

    /// Puts `templates/vip` in the place of the manifests' own keepalived, as an operator would.
    /// `flags` are for `refit-agent keepalived-conf`.
    pub fn install(&self, manifests: &mut Manifests, flags: &str) -> Result<()> {
        list(manifests, "files")?.retain(|file| file["path"] != KEEPALIVED_CONF);
        list(manifests, "preKubeadmCommands")?.retain(|command| !command.to_string().contains("keepalived"));
        for template in TEMPLATES {
            let text = template
                .replace("${VIP}", &self.vip)
                .replace("${KEEPALIVED_ARGS}", &format!("{NETWORK} {flags}"))
                .replace("${AGENT_URL}", &self.url)
                .replace("${AGENT_SHA256}", &self.sha256);
            for (field, items) in serde_saphyr::from_str::<BTreeMap<String, Vec<Value>>>(&text)? {
                list(manifests, &field)?.extend(items);
            }
        }
        Ok(())
    }
}

fn list<'a>(manifests: &'a mut Manifests, field: &str) -> Result<&'a mut Vec<Value>> {
    let spec = &mut manifests.control_plane["spec"]["kubeadmConfigSpec"];
    spec[field].as_array_mut().with_context(|| format!("the control plane has no {field}"))
}

/// A keepalived.conf with the settings that metal3-dev-env gives Ubuntu hosts, with or without its check.
pub fn dev_env_conf(bed: &Bed, checked: bool) -> String {
    let (vip, port) = (bed.endpoint().ip(), bed.endpoint().port());
    let (script, tracking) = if checked {
        let curl = format!("curl -sk https://127.0.0.1:{port}/healthz");
        let script =
            format!("vrrp_script api {{\nscript \"{curl}\"\ninterval 5\ntimeout 5\nrise 3\nfall 3\n}}\n");
        (script, "track_script {\napi\n}\n")
    } else {
        (String::new(), "")
    };
    format!(
        "{script}vrrp_instance api {{\nstate MASTER\ninterface enp2s0\nvirtual_router_id 2\npriority 101\n\
         advert_int 1\nvirtual_ipaddress {{\n{vip}\n}}\n{tracking}}}\n"
    )
}

/// Gives the control plane this keepalived.conf.
pub fn set_conf(manifests: &mut Manifests, conf: &str) -> Result<()> {
    let file = list(manifests, "files")?.iter_mut().find(|file| file["path"] == KEEPALIVED_CONF);
    file.context("the control plane has no keepalived.conf")?["content"] = conf.into();
    Ok(())
}

impl Bed {
    /// Creates a cluster on real hosts whose control plane runs the agent in `priority` mode.
    pub async fn create_cluster_with_agent(&self, shape: Shape) -> Result<Agent> {
        let agent = Agent::serve(self).await?;
        let hosts = shape.control_planes + shape.workers + shape.spares;
        self.add_hosts(hosts - self.driver.host_names().len()).await?;
        let mut manifests = self.manifests(&shape).await?;
        agent.install(&mut manifests, "")?;
        self.apply(&manifests).await?;
        self.settled().await?;
        self.recorded_holder().await?;
        Ok(agent)
    }

    /// Waits until the Node of the host that has the VIP says `held`, and no other does. Returns that host.
    pub async fn recorded_holder(&self) -> Result<String> {
        self.in_workload("the Nodes say who holds the VIP", |client| async {
            let nodes = Api::<Node>::all(client).list(&ListParams::default()).await?;
            let says_held = |node: &&Node| {
                node.annotations().get(annotation::VIP).is_some_and(|record| record == annotation::VIP_HELD)
            };
            let recorded: Vec<_> = nodes.iter().filter(says_held).map(Node::name_any).collect();
            let holder = self.vip_holder().await?;
            ensure!(recorded == [holder.as_str()], "{holder} has it, and {recorded:?} say so");
            Ok(holder)
        })
        .await
    }
}
