//! What many scenarios on simulated hosts do.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, PostParams};
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, ResourceExt};
use refit_api::cluster::Machine;
use refit_api::conditions::Conditions;
use refit_e2e::bed::{Bed, Guard, View};
use refit_e2e::sim::Rack;
use refit_e2e::wait::retry;
use serde_json::{Value, json};

/// How long to watch for something that must not happen, where nothing tells that refit has decided.
const QUIET: Duration = Duration::from_secs(3);

pub fn rack(bed: &Bed) -> Result<&Rack> {
    bed.rack()
}

pub fn limits(surge: impl Into<Value>, unavailable: impl Into<Value>) -> Value {
    let limits = json!({"maxSurge": surge.into(), "maxUnavailable": unavailable.into()});
    json!({"strategy": {"type": "RollingUpdate", "rollingUpdate": limits}})
}

pub fn says(message: impl Display, phrases: &[&str]) -> Result<()> {
    let message = message.to_string();
    match phrases.iter().find(|phrase| !message.contains(**phrase)) {
        Some(missing) => bail!("this should say {missing:?}: {message}"),
        None => Ok(()),
    }
}

pub fn refused<T>(edit: Result<T>, phrases: &[&str]) -> Result<()> {
    says(
        edit.err().with_context(|| format!("an edit was admitted, instead of hearing {phrases:?}"))?,
        phrases,
    )
}

/// The message of a condition that is True.
pub fn raised(object: &impl Conditions, type_: &str) -> Option<String> {
    object.condition(type_).filter(|found| found.status == "True").map(|found| found.message.clone())
}

/// Checks that a rule holds now, and for a while.
pub async fn stays(
    bed: &Bed,
    what: &str,
    holds: impl Fn(&View) -> bool + Send + Sync + 'static,
) -> Result<()> {
    ensure!(holds(&bed.view()), "it should be that {what}");
    let _rule = bed.always(what, holds);
    tokio::time::sleep(QUIET).await;
    Ok(())
}

/// Checks how many Machines have been created and deleted since the observer's mark.
pub async fn came_and_went(bed: &Bed, expected: (usize, usize)) -> Result<()> {
    let figures = bed.observer.figures().await?;
    let [control_plane, workers] = [figures.control_plane, figures.workers];
    let seen = (
        control_plane.created.len() + workers.created.len(),
        control_plane.deleted.len() + workers.deleted.len(),
    );
    ensure!(seen == expected, "the Machines created and deleted were {seen:?}, not {expected:?}");
    Ok(())
}

/// Checks that no Machine has come or gone since the observer's mark, nor does for a while.
pub async fn nothing_rolls(bed: &Bed) -> Result<()> {
    tokio::time::sleep(QUIET).await;
    came_and_went(bed, (0, 0)).await
}

pub async fn delete_machine(bed: &Bed, name: &str) -> Result<()> {
    bed.observer.excuse(name);
    bed.api::<Machine>().delete(name, &DeleteParams::default()).await?;
    let going = |machine: &Machine| machine.metadata.deletion_timestamp.is_some();
    bed.wait_for("the deletion is seen", |view| view.machine(name).is_none_or(|machine| going(machine)))
        .await?;
    Ok(())
}

/// Sets an annotation on a Machine, or with `None` removes it.
pub async fn annotate(bed: &Bed, machine: &str, key: &str, value: Option<&str>) -> Result<()> {
    bed.edit::<Machine>(machine, json!({"metadata": {"annotations": {key: value}}})).await.map(drop)
}

/// The name of a Machine and that of its host, which is its Node's too.
pub fn names(view: &View, machine: &Machine) -> Result<(String, String)> {
    Ok((machine.name_any(), view.host_of(machine).context("a Machine has no host")?.name_any()))
}

pub async fn machine_on(bed: &Bed, host: &str) -> Result<String> {
    bed.wait_to_find("the host has a Machine", |view| Some(view.machine_on(view.host(host)?)?.name_any()))
        .await
}

/// Waits until a Node, as JSON, is as wanted.
pub async fn node_is(bed: &Bed, name: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Result<()> {
    bed.in_workload(what, |client| async {
        let node = json!(Api::<Node>::all(client).get(name).await?);
        ensure!(holds(&node), "the Node has {} and {}", node["metadata"], node["spec"]);
        Ok(())
    })
    .await
}

pub fn has_taint(node: &Value, key: &str) -> bool {
    node["spec"]["taints"].as_array().is_some_and(|taints| taints.iter().any(|taint| taint["key"] == key))
}

pub async fn create_in_workload(bed: &Bed, object: Value) -> Result<()> {
    let object: DynamicObject = serde_json::from_value(object)?;
    let kind = ApiResource::from_gvk(&GroupVersionKind::try_from(object.types.as_ref().context("no kind")?)?);
    let client = bed.workload().await?;
    let api = match object.namespace() {
        Some(namespace) => Api::namespaced_with(client, &namespace, &kind),
        None => Api::all_with(client, &kind),
    };
    api.create(&PostParams::default(), &object).await?;
    Ok(())
}

/// Whether every Machine of an earlier view is still there, and not being deleted.
pub fn keeps(view: &View, before: &View) -> bool {
    let stays = |name: String| view.machine(&name).is_some_and(|it| it.metadata.deletion_timestamp.is_none());
    before.machines.iter().map(|machine| machine.name_any()).all(stays)
}

/// Fails the scenario if a Machine comes or goes while the guard is kept.
pub fn freeze(bed: &Bed) -> Guard {
    let before = bed.view();
    bed.always("no Machine comes or goes", move |view| {
        keeps(view, &before) && view.machines.len() == before.machines.len()
    })
}

/// Waits until `refit status` gives this state and code, which may be empty, and returns what it says of the cluster.
pub async fn status_is(bed: &Bed, state: &str, waiting: &str) -> Result<Value> {
    retry(bed.backend.deadline(), || async {
        let cluster = bed.refit(&["status", "-o", "json"]).await?.json(0)?["clusters"][0].take();
        ensure!(
            cluster["state"] == state && cluster["waiting"]["code"].as_str().unwrap_or_default() == waiting,
            "the status is {cluster}"
        );
        Ok(cluster)
    })
    .await
}
