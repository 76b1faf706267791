//! kubectl's flags for choosing a cluster and a namespace.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use kube::{Client, ResourceExt};
use refit_controllers::survey;
use refit_planner::inventory::Inventory;
use refit_workload::Visit;

use crate::{kubeconfig, logging};

pub const FIELD_MANAGER: &str = "refit";
/// Covers the API server's calls to admission webhooks, of ten seconds each.
pub const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Management cluster")]
pub struct Flags {
    /// The kubeconfig to use, in place of KUBECONFIG and ~/.kube/config
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use, in place of the current one
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace, in place of the context's
    #[arg(short, long, value_name = "NAME", value_parser = namespace)]
    pub namespace: Option<String>,
}

impl Flags {
    /// A client whose default namespace is the one to work in.
    pub async fn client(&self) -> Result<Client> {
        let mut config = kubeconfig::load(self.kubeconfig.as_deref(), self.context.as_deref()).await?;
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        Ok(Client::try_from(config)?)
    }
}

/// Gives a request its deadline, which the client would not.
pub async fn in_time<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    let late = |_| kube::Error::Service("the API server did not answer in time".into());
    tokio::time::timeout(DEADLINE, request).await.map_err(late)?
}

/// The HTTP status with which the API server refused a request.
pub fn status_of(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// The API server's own words, or else each cause in turn.
pub fn explain(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        other => logging::describe(&other.into()),
    }
}

/// Refuses what no namespace can be called, such as an unset variable.
fn namespace(text: &str) -> Result<String, &'static str> {
    let allowed = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '-';
    let valid = !text.is_empty() && text.chars().all(allowed);
    valid.then(|| text.into()).ok_or("a namespace is named with lower-case letters, digits and '-'")
}

/// Connects to a workload cluster.
pub async fn visit(client: &Client, inventory: &Inventory) -> Result<Visit> {
    survey::visit(client, inventory).await.map_err(|gap| {
        anyhow!(
            "Cluster/{} cannot be asked, as {}. Remedy: run this where its API can be reached, under an \
             account that may read its kubeconfig Secret",
            inventory.cluster.name_any(),
            gap.cause
        )
    })
}
