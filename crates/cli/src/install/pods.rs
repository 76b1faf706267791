//! Stopping Deployments, and waiting until one serves.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ApiResource;
use refit_controllers::manager::SYSTEM_NAMESPACE;
use refit_planner::{Blocker, Code, node, words};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::deployment::{Manager, replicas};
use super::server::{Id, Server, items, kind, text};
use crate::{connect, version};

const PAUSE: Duration = Duration::from_millis(500);
/// A manager may exit once or twice while its API server is away. More restarts than this will not help.
const RESTARTS: u64 = 3;
const LOST_NODE: &str = "if the pod's Node is lost, delete the Node. Then run the command again";

pub struct Pods<'a> {
    pub server: &'a Server,
    /// For each wait.
    pub timeout: Duration,
}

enum Look {
    Done,
    NotYet(String),
    Hopeless(String),
}

impl Pods<'_> {
    /// Returns once their pods are gone. A manager that is told to stop first ends the step that it is taking.
    pub async fn stop(&self, deployments: &[Id]) -> Result<()> {
        for id in deployments {
            self.server.edit(id, None, |deployment| deployment["spec"]["replicas"] = 0.into()).await?;
        }
        for id in deployments {
            let gone = async || {
                let Some(deployment) = self.server.get(id).await? else { return Ok(Look::Done) };
                Ok(match self.of(&deployment).await?.first() {
                    Some(pod) => Look::NotYet(format!("{} has not ended", Id::of(pod))),
                    None if !is_observed(&deployment) || count(&deployment, "replicas") > 0 => {
                        Look::NotYet("Kubernetes has not scaled it down".into())
                    }
                    None => Look::Done,
                })
            };
            self.wait(id, LOST_NODE, gone).await?;
        }
        Ok(())
    }

    /// The pods that [`stop`](Self::stop) would wait for in vain, with the rest stopped by then.
    pub async fn unstoppable(&self, deployments: &[Id]) -> Result<Vec<Blocker>> {
        let mut blockers = Vec::new();
        for id in deployments {
            let Some(deployment) = self.server.get(id).await? else { continue };
            for pod in self.of(&deployment).await? {
                let Some(name) = pod["spec"]["nodeName"].as_str() else { continue };
                let home = Id::among(&kind::<Node>(), &json!({"metadata": {"name": name}}));
                let found = self.server.get(&home).await?.map(Node::deserialize).transpose()?;
                if found.is_some_and(|it| node::is_unreachable(&it)) {
                    let cause = format!("{} cannot be stopped, since {home} is unreachable", Id::of(&pod));
                    blockers.push(Blocker::new(Code::ManagerNotReady, id.to_string(), cause, LOST_NODE));
                }
            }
        }
        Ok(blockers)
    }

    pub async fn available(&self, id: &Id) -> Result<()> {
        self.wait(id, "see why its pods do not start", async || self.look_at(id).await).await
    }

    /// Waits until a manager is ready, holds its Leases, and admits objects of the kind `admitted`.
    pub async fn serving(&self, manager: Manager<'_>, admitted: Option<&ApiResource>) -> Result<()> {
        let id = Id::of(manager.0);
        let serves = async || {
            let look = self.look_at(&id).await?;
            if !matches!(look, Look::Done) {
                return Ok(look);
            }
            let pods = self.of(manager.0).await?;
            let holders = match version::holders(&self.server.client).await {
                Ok(holders) => holders,
                Err(error) => {
                    return Ok(Look::NotYet(format!(
                        "the Leases cannot be read: {}",
                        connect::explain(error)
                    )));
                }
            };
            let is_ours =
                |identity: &str| pods.iter().any(|pod| identity.starts_with(text(&pod["metadata"]["name"])));
            let mut roles = manager.leases().into_iter();
            if let Some(role) =
                roles.find(|role| !holders.iter().any(|it| it.role == *role && is_ours(&it.identity)))
            {
                return Ok(Look::NotYet(format!("it has not won the Lease of the role {role}")));
            }
            let Some(kind) = admitted else { return Ok(Look::Done) };
            let refusal = self.server.try_webhooks(kind, SYSTEM_NAMESPACE).await;
            Ok(refusal.map_or(Look::Done, |why| {
                Look::NotYet(format!("its webhooks do not answer: {}", words::quote(&why)))
            }))
        };
        self.wait(&id, "mend that, or give a longer --timeout, and run the command again", serves).await
    }

    async fn look_at(&self, id: &Id) -> Result<Look> {
        let Some(deployment) = self.server.get(id).await? else {
            return Ok(Look::Hopeless("it has been deleted".into()));
        };
        let is_current = is_observed(&deployment)
            && count(&deployment, "updatedReplicas") == count(&deployment, "replicas");
        if is_current && count(&deployment, "availableReplicas") >= replicas(&deployment).min(1) {
            return Ok(Look::Done);
        }
        let pods = self.of(&deployment).await?;
        let failure = items(&deployment["status"]["conditions"]).find(|it| it["type"] == "ReplicaFailure");
        let why =
            pods.iter().find_map(trouble).or_else(|| failure.map(|it| words::quote(text(&it["message"]))));
        let why = why.unwrap_or_else(|| "no pod of it is ready".into());
        let keeps_failing = |pod: &Value| {
            items(&pod["status"]["containerStatuses"]).any(|it| it["restartCount"].as_u64() >= Some(RESTARTS))
        };
        Ok(if !pods.is_empty() && pods.iter().all(keeps_failing) {
            Look::Hopeless(why)
        } else {
            Look::NotYet(why)
        })
    }

    /// A Deployment's pods that may still run.
    async fn of(&self, deployment: &Value) -> Result<Vec<Value>> {
        let labels = deployment["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
        let selector: Vec<_> = labels.map(|(key, value)| format!("{key}={}", text(value))).collect();
        let mut pods = self.server.list(&kind::<Pod>(), &selector.join(",")).await?;
        pods.retain(|pod| {
            pod["metadata"]["namespace"] == deployment["metadata"]["namespace"]
                && !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
        });
        Ok(pods)
    }

    async fn wait(&self, id: &Id, remedy: &str, look: impl AsyncFn() -> Result<Look>) -> Result<()> {
        let start = Instant::now();
        let cause = loop {
            match look().await? {
                Look::Done => return Ok(()),
                Look::Hopeless(why) => break why,
                Look::NotYet(why) if start.elapsed() >= self.timeout => {
                    break format!("after {} s, {why}", self.timeout.as_secs());
                }
                Look::NotYet(_) => sleep(PAUSE).await,
            }
        };
        Err(Blocker::new(Code::ManagerNotReady, id.to_string(), cause, remedy).into())
    }
}

fn is_observed(deployment: &Value) -> bool {
    deployment["status"]["observedGeneration"].as_i64() >= deployment["metadata"]["generation"].as_i64()
}

fn count(deployment: &Value, field: &str) -> u64 {
    deployment["status"][field].as_u64().unwrap_or(0)
}

/// Why a pod does not run, in Kubernetes' words or in its own last ones.
fn trouble(pod: &Value) -> Option<String> {
    let states = items(&pod["status"]["containerStatuses"])
        .flat_map(|it| [&it["lastState"]["terminated"], &it["state"]["waiting"]]);
    let unscheduled = items(&pod["status"]["conditions"])
        .filter(|it| it["type"] == "PodScheduled" && it["status"] == "False");
    let state = states.chain(unscheduled).find(|state| !state.is_null())?;
    let last_line = text(&state["message"]).lines().next_back().unwrap_or_default();
    Some(words::quote(&format!("{} reports {} {last_line}", Id::of(pod), text(&state["reason"]))))
}
