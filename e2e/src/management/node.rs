//! Stands in for a management cluster's one Node: it runs the manager's pods as processes, and leads their
//! Service to them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PostParams};
use kube::{Api, ResourceExt};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tokio_util::task::AbortOnDropHandle;

use super::launch::is_ready;
use super::{Management, Programs};
use crate::sandbox::free_address;
use crate::tools;

const PAUSE: Duration = Duration::from_millis(200);
const SERVICE: &str = "CONNECT refit-webhook.refit-system.svc:443 ";

/// Where the ready managers serve their webhooks, by the name of the pod.
type Endpoints = Arc<Mutex<BTreeMap<String, SocketAddr>>>;

/// A management cluster that has nothing of refit yet, and runs Deployments.
///
/// An image whose name holds `refit` is the program under test. Any other does nothing, and is ready at once.
pub struct Blank {
    pub management: Arc<Management>,
    /// Of all managers.
    pub log: PathBuf,
    _tasks: [AbortOnDropHandle<()>; 2],
}

impl Blank {
    /// A tag that cannot be pulled.
    pub const MISSING: &str = ":missing";
    /// A tag whose pods neither start nor end, as on a Node that has been lost.
    pub const STUCK: &str = ":stuck";
    /// A tag whose program is of another version than its manifests ask for.
    pub const MISMATCHED: &str = ":mismatched";

    pub async fn start() -> Result<Self> {
        let proxy = TcpListener::bind("127.0.0.1:0").await?;
        let management =
            Arc::new(Management::start_blank(Programs::provide().await?, proxy.local_addr()?).await?);
        let (log, endpoints) = (management.sandbox.path().join("managers.log"), Endpoints::default());
        let kubelet = Kubelet { log: log.clone(), endpoints: endpoints.clone(), containers: BTreeMap::new() };
        let tasks =
            [tokio::spawn(kubelet.run(Arc::downgrade(&management))), tokio::spawn(route(proxy, endpoints))];
        Ok(Self { management, log, _tasks: tasks.map(AbortOnDropHandle::new) })
    }
}

/// The API server takes this for its HTTPS proxy. It leads to the one Service, and nowhere else.
async fn route(proxy: TcpListener, endpoints: Endpoints) {
    while let Ok((client, _)) = proxy.accept().await {
        let endpoint = endpoints.lock().values().next().copied();
        tokio::spawn(async move {
            let (mut client, mut head) = (BufReader::new(client), String::new());
            while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
            let Some(endpoint) = endpoint.filter(|_| head.starts_with(SERVICE)) else { return Ok(()) };
            let mut manager = TcpStream::connect(endpoint).await?;
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            copy_bidirectional(&mut client, &mut manager).await.map(drop)
        });
    }
}

struct Kubelet {
    log: PathBuf,
    endpoints: Endpoints,
    containers: BTreeMap<String, Container>,
}

#[derive(Default)]
struct Container {
    /// With its health and webhook addresses.
    process: Option<(Child, SocketAddr, SocketAddr)>,
    restarts: u32,
    last_words: Option<String>,
    reported: Value,
}

impl Kubelet {
    async fn run(mut self, management: Weak<Management>) {
        while let Some(management) = management.upgrade() {
            for pod in Api::<Pod>::all(management.client.clone())
                .list(&Default::default())
                .await
                .into_iter()
                .flatten()
            {
                // The next round tries again, as with a pod that has just gone.
                let _ = self.tend(&management, &pod).await;
            }
            drop(management);
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn tend(&mut self, management: &Management, pod: &Pod) -> Result<()> {
        let (name, spec) = (pod.name_any(), pod.spec.as_ref().context("no spec")?);
        let api = Api::<Pod>::namespaced(management.client.clone(), &pod.namespace().unwrap_or_default());
        if spec.node_name.is_none() {
            // Only a pod that has a Node is given time to end.
            let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": "node"}});
            api.create_subresource::<_, Value>("binding", &name, &PostParams::default(), &binding).await?;
            return Ok(());
        }
        let wanted = spec.containers.first().context("no container")?;
        let image = wanted.image.as_deref().unwrap_or_default();
        if image.ends_with(Blank::STUCK) {
            return Ok(());
        }
        let container = self.containers.entry(name.clone()).or_default();
        if let Some((child, ..)) = &mut container.process
            && child.try_wait()?.is_some()
        {
            (container.process, container.last_words) = (None, Some(tools::tail(&self.log, 1)));
            container.restarts += 1;
        }
        if pod.metadata.deletion_timestamp.is_some() {
            self.endpoints.lock().remove(&name);
            return match container.process.as_ref().and_then(|(child, ..)| child.id()) {
                Some(id) => Ok(kill(Pid::from_raw(id.try_into()?), Signal::SIGTERM)?),
                None => Ok(api.delete(&name, &DeleteParams::default().grace_period(0)).await.map(drop)?),
            };
        }

        let (ready, state) = match &container.process {
            _ if image.ends_with(Blank::MISSING) => {
                (false, json!({"waiting": {"reason": "ErrImagePull", "message": "not found"}}))
            }
            _ if !image.contains("refit") => (true, json!({"running": {}})),
            Some((_, health, webhook)) => {
                let ready = is_ready(*health).await.is_ok();
                self.endpoints.lock().retain(|known, _| *known != name);
                self.endpoints.lock().extend(ready.then(|| (name.clone(), *webhook)));
                (ready, json!({"running": {}}))
            }
            None => {
                let kubeconfig = management
                    .credentials(spec.service_account_name.as_deref().unwrap_or_default(), &name)
                    .await?;
                let (health, metrics, webhook) = (free_address()?, free_address()?, free_address()?);
                let mut command = Command::new(&management.programs.refit);
                command.args(
                    wanted.args.iter().flatten().map(|word| word.replace("$(POD_NAMESPACE)", "refit-system")),
                );
                command.args(image.ends_with(Blank::MISMATCHED).then_some("--require-version=v999.0.0"));
                command.args([
                    format!("--health-addr={health}"),
                    format!("--metrics-addr={metrics}"),
                    format!("--webhook-addr={webhook}"),
                ]);
                command.arg("--kubeconfig").arg(kubeconfig).env("POD_NAME", &name);
                container.process =
                    Some((management.sandbox.spawn_logged(&mut command, &self.log)?, health, webhook));
                (false, json!({"running": {}}))
            }
        };
        let ended = container
            .last_words
            .as_ref()
            .map(|words| json!({"terminated": {"exitCode": 1, "reason": "Error", "message": words}}));
        let status = json!({"status": {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}],
            "containerStatuses": [{
                "name": wanted.name, "image": image, "imageID": "", "ready": ready,
                "restartCount": container.restarts, "state": state, "lastState": ended,
            }],
        }});
        if status != container.reported {
            api.patch_status(&name, &Default::default(), &Patch::Merge(&status)).await?;
            container.reported = status;
        }
        Ok(())
    }
}
