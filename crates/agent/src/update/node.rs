//! This host's Node, as far as the updater reads and writes it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::{Method, Uri};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::labels::Labels;
use super::program::Program;
use super::protocol::Report;
use crate::api::own_node::{self, Events};
use crate::api::{self, Access, Connection, Url, within};

/// As in refit-api.
const PERMIT: &str = "internal.refit.cluster.x-k8s.io/update-permit";
const REPORT: &str = "internal.refit.cluster.x-k8s.io/update-report";

/// Also the most that an API server which is away adds to a step.
const DEADLINE: Duration = Duration::from_secs(10);
/// A watch through a VIP falls silent when that moves, so none is believed for longer.
pub const LONGEST_WATCH: Duration = Duration::from_secs(60);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    resource_version: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

impl Node {
    pub fn uid(&self) -> &str {
        &self.metadata.uid
    }

    pub fn permit(&self) -> Option<&str> {
        self.metadata.annotations.get(PERMIT).map(String::as_str)
    }

    /// Leaves out the kubelet's heartbeats.
    fn gist(&self) -> impl PartialEq {
        (self.uid(), &self.metadata.labels, self.permit(), self.metadata.annotations.get(REPORT))
    }

    /// The metadata that would make it say all that, unless it does.
    fn lacks(&self, labels: &Labels, report: Option<&String>) -> Option<Value> {
        let Metadata { uid, labels: present, annotations, .. } = &self.metadata;
        let differs = |(key, value): &(&&str, &Option<String>)| present.get(**key) != value.as_ref();
        let labels: BTreeMap<_, _> = labels.iter().filter(differs).collect();
        let report = report.filter(|report| annotations.get(REPORT) != Some(report));
        let annotations: BTreeMap<_, _> = report.map(|report| (REPORT, report)).into_iter().collect();
        // The UID makes the patch fail on a successor of the same name.
        (labels.len() + annotations.len() > 0)
            .then(|| json!({"uid": uid, "labels": labels, "annotations": annotations}))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    Anyway,
    /// Fails if anyone has changed the Node since it was read.
    IfUnchanged,
}

/// A connection, and the Node as it was just read.
pub struct Visit {
    connection: Connection,
    name: String,
    pub node: Node,
    /// A watch would not notice if that were undone, as the Node would again be as it was read.
    pub has_written: bool,
}

impl Visit {
    pub async fn begin(access: &Access) -> Result<Self> {
        let begin = async {
            let (mut connection, name) = own_node::sign_in(access, server(access).await?).await?;
            let node = call(&mut connection, Method::GET, &name, None).await?;
            Ok(Self { connection, name, node, has_written: false })
        };
        within(DEADLINE, begin).await.context("cannot read the Node")
    }

    /// Writes only what differs.
    pub async fn say(&mut self, labels: &Labels, report: Option<&Report>, write: Write) -> Result<()> {
        let report = report.map(serde_json::to_string).transpose()?;
        let Some(mut metadata) = self.node.lacks(labels, report.as_ref()) else { return Ok(()) };
        if write == Write::IfUnchanged {
            metadata["resourceVersion"] = self.node.metadata.resource_version.as_str().into();
        }
        let patch =
            call(&mut self.connection, Method::PATCH, &self.name, Some(json!({"metadata": metadata})));
        let name = &self.name;
        let stored = within(DEADLINE, patch).await.with_context(|| format!("cannot write to Node {name}"))?;
        self.has_written = true;
        // Without the pause that follows an error, the agent would write again at once, and for ever.
        ensure!(
            stored.lacks(labels, report.as_ref()).is_none(),
            "Node {name} does not keep the updater's labels or report; does an admission webhook change them?"
        );
        Ok(())
    }

    /// Returns once the Node is no longer as it was read, or after `longest`.
    pub async fn until_changed(mut self, longest: Duration) -> Result<()> {
        let watch = async {
            let mut events = Events::open(&mut self.connection, &self.name, LONGEST_WATCH * 2).await?;
            loop {
                let event = events.next::<Node>().await?.context("the API server ended the watch")?;
                ensure!(event.r#type != "ERROR", "the API server ended the watch with an error");
                if event.r#type == "DELETED" || event.object.gist() != self.node.gist() {
                    return Ok(());
                }
            }
        };
        timeout(longest, watch).await.unwrap_or(Ok(())).context("cannot watch the Node")
    }
}

async fn call(connection: &mut Connection, method: Method, name: &str, body: Option<Value>) -> Result<Node> {
    let answer = connection.call(method, &format!("/api/v1/nodes/{name}"), body).await?;
    Ok(serde_json::from_slice(&api::collect(answer).await?)?)
}

/// The kubelet's own endpoint, since a worker has no API server of its own.
async fn server(access: &Access) -> Result<Url> {
    let unusable = || format!("the server in {} is not an https URL", access.kubeconfig.display());
    let uri: Uri = own_node::endpoint(access)?.parse().with_context(unusable)?;
    let host = uri.host().filter(|_| uri.scheme_str() == Some("https")).with_context(unusable)?;
    let host = host.trim_matches(['[', ']']);
    let ip = match host.parse() {
        Ok(ip) => ip,
        Err(_) => look_up(host).await.with_context(|| format!("cannot look up {host}"))?,
    };
    let address = (ip, uri.port_u16().unwrap_or(443)).into();
    Ok(Url { tls: true, address, host: host.into(), path: String::new() })
}

/// By a program of the host's, as a static one cannot load the host's resolver modules.
async fn look_up(name: &str) -> Result<IpAddr> {
    let answer = Program::new("getent").args(["ahosts", "--", name]).run().await?;
    Ok(answer.split_whitespace().next().unwrap_or_default().parse()?)
}
