//! `refit logs`: what the Job of a hook or gate has printed.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{ContainerStatus, Event, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_controllers::survey;
use refit_planner::inventory::Inventory;
use refit_planner::policy::job::{self, End, Launch};
use refit_planner::words;
use refit_workload::Session;

use crate::{connect, control, output, status};

#[derive(clap::Args)]
pub struct Args {
    /// The Cluster. May be left out if the namespace has only one
    cluster: Option<String>,
    /// The name of a hook or gate, to look at no other
    hook: Option<String>,
    #[command(flatten)]
    connect: connect::Flags,
}

pub async fn run(args: &Args) -> Result<()> {
    let client = args.connect.client().await?;
    let namespace = client.default_namespace();
    let objects = survey::objects(&client, Some(namespace)).await?;
    let names = status::cluster_names(&objects);
    let (cluster, hook) = match (args.cluster.as_deref(), args.hook.as_deref()) {
        (Some(word), None) if names.len() == 1 && !names.contains(&word) => (None, Some(word)),
        as_given => as_given,
    };
    let cluster = control::choose(cluster, &names, namespace)?;
    let visit = connect::visit(&client, &Inventory::new(&cluster, &objects)?).await?;

    let (launches, now) = (visit.session().launches().await?, Timestamp::now());
    let Some(launch) = job::worth_reading(&launches, hook, now) else {
        let others: BTreeSet<_> = launches.iter().map(|it| &it.stamp.name).collect();
        match hook {
            Some(hook) if !others.is_empty() => bail!(
                "Cluster/{cluster} has no Job of a hook or gate called {hook}. Remedy: name one of {}",
                words::list(others)
            ),
            _ => bail!(
                "Cluster/{cluster} has no Job of any hook or gate. Remedy: see what `refit status` waits for"
            ),
        }
    };
    output::remark(&format!("{}\n", output::plain(&heading(launch, now))));
    print(visit.session(), launch).await
}

fn heading(launch: &Launch, now: Timestamp) -> String {
    let Launch { namespace, name, stamp, .. } = launch;
    let machine = launch.machine().map(|machine| format!(" for Machine/{machine}")).unwrap_or_default();
    let state = match launch.end(now) {
        None => "is running".into(),
        Some(End { failure: None, .. }) => "has succeeded".into(),
        Some(End { failure: Some(why), .. }) => format!("has failed: {why}"),
    };
    let (role, began) = (stamp.purpose.role(), stamp.began);
    format!("The {role} {}{machine} (Job {namespace}/{name}, begun {began:.0}) {state}.", stamp.name)
}

/// The logs go to standard output, and all else to standard error.
async fn print(session: &Session, launch: &Launch) -> Result<()> {
    let mut pods = session.pods_of(launch).await?;
    pods.sort_by_key(ResourceExt::creation_timestamp);
    let mut printed = false;
    for pod in &pods {
        for container in containers(pod).filter(|container| has_started(container)) {
            let end = container.state.as_ref().and_then(|state| state.terminated.as_ref());
            let end = end.map(|end| format!(", exit code {}", end.exit_code)).unwrap_or_default();
            let title = format!("Pod/{}, container {}{end}:", pod.name_any(), container.name);
            output::remark(&format!("{}\n", output::plain(&title)));
            output::print(&readable(&session.log(pod, &container.name).await?))?;
            printed = true;
        }
    }
    let mut hindrances: Vec<_> = pods.iter().filter_map(hindrance).collect();
    if printed {
        hindrances.iter().for_each(|why| output::remark(&format!("{}.\n", output::plain(why))));
        return Ok(());
    }
    // Events are only a help, so failing to list them must not hide what the pods say.
    hindrances.extend(session.warnings_of(launch).await.unwrap_or_default().last().and_then(warning));
    let name = &launch.name;
    match (hindrances.is_empty(), &launch.finish) {
        (false, _) => bail!("Job/{name} has no log. {}. Remedy: mend that", hindrances.join(". ")),
        (true, None) => bail!("Job/{name} has no log, as no pod has started. Remedy: try again shortly"),
        (true, Some(_)) => bail!(
            "Job/{name} has no log, as its pod never started or is gone, perhaps with its Node. Remedy: look \
             where the cluster's logs are collected"
        ),
    }
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.iter().flat_map(|it| it.init_container_statuses.iter().chain(&it.container_statuses).flatten())
}

fn has_started(container: &ContainerStatus) -> bool {
    // A kubelet that gives a pod up reports even a container that it never made as terminated.
    container.state.iter().chain(&container.last_state).any(|state| {
        let ended = state.terminated.as_ref();
        state.running.is_some()
            || ended.is_some_and(|end| end.reason.as_deref() != Some("ContainerStatusUnknown"))
    })
}

/// What keeps a pod, or one of its containers, from running.
fn hindrance(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let of_container = containers(pod).filter_map(|it| it.state.as_ref()).find_map(|state| {
        let unstarted = state.terminated.as_ref().filter(|it| it.reason.as_deref() == Some("StartError"));
        state.waiting.as_ref().and_then(|it| it.message.as_ref()).or_else(|| unstarted?.message.as_ref())
    });
    let mut conditions = status.conditions.iter().flatten();
    let unscheduled = conditions.find(|it| it.type_ == "PodScheduled" && it.status == "False");
    let why = of_container.or(unscheduled.and_then(|it| it.message.as_ref())).or(status.message.as_ref())?;
    Some(format!("Pod/{}: {}", pod.name_any(), words::quote(why)))
}

fn warning(event: &Event) -> Option<String> {
    Some(format!(
        "The last warning was {}: {}",
        event.reason.as_ref()?,
        words::quote(event.message.as_ref()?)
    ))
}

/// Also in a pipe, since that often ends at a terminal too.
fn readable(log: &[u8]) -> String {
    let plain = |line: &str| line.split('\t').map(output::plain).collect::<Vec<_>>().join("\t") + "\n";
    let text = String::from_utf8_lossy(log);
    // Without this, the rest of each colour code would be left as litter.
    text.lines().map(|line| plain(&anstream::adapter::strip_str(line).to_string())).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_log_keeps_its_lines_and_tabs_and_nothing_that_steers() {
        let log = b"\x1b[31mred\x1b[0m\tb\r\n\x1b]0;title\x07c\rd \xff\xe2\x80\xae!";
        assert_eq!(readable(log), "red\tb\nc d \u{fffd} !\n");
    }

    #[test]
    fn a_pod_that_has_not_started_says_why() {
        let pod = |status: Value| -> Pod {
            serde_json::from_value(json!({"metadata": {"name": "p"}, "status": status})).unwrap()
        };
        let container = |state: Value| pod(json!({"containerStatuses": [{"name": "c", "state": state}]}));
        let unpulled = container(json!({"waiting": {"reason": "ErrImagePull", "message": "no such image"}}));
        let given_up =
            container(json!({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}));
        assert!(![&unpulled, &given_up].into_iter().flat_map(containers).any(has_started));
        assert_eq!(hindrance(&unpulled).unwrap(), "Pod/p: no such image");
        let ended = container(json!({"terminated": {"exitCode": 1, "reason": "Error"}}));
        assert!(containers(&ended).all(has_started) && hindrance(&ended).is_none());
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;
    use crate::properties::{config, hostile, steering};

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn a_log_that_is_cut_anywhere_steers_nothing(text in hostile(), cut in 0..40_usize) {
            let shown = readable(&text.as_bytes()[..cut.min(text.len())]);
            assert_eq!(steering(&shown).replace('\t', ""), "");
        }
    }
}
