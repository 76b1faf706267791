//! Jobs of one pod, which ends as the scenario has said. No command is run.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use refit_api::keys::label;
use serde_json::{Value, json};

use super::workloads::{new_pod, owner, pods_of};
use crate::sim::cluster::State;
use crate::sim::store::{Fields, JOB, POD, Store};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobFate {
    Succeed,
    Fail,
    /// It runs until its deadline, or until it is given another fate.
    Hang,
}

/// A pod that has run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobRun {
    /// That of the hook or gate.
    pub name: String,
    pub job: String,
    pub node: String,
    pub env: BTreeMap<String, String>,
    /// `None` until it has ended by itself.
    pub succeeded: Option<bool>,
}

#[derive(Default)]
pub struct Jobs {
    fates: BTreeMap<String, JobFate>,
    /// Each with its pod's name.
    runs: Vec<(String, JobRun)>,
}

impl Jobs {
    pub fn steer(&mut self, name: &str, fate: JobFate) {
        self.fates.insert(name.into(), fate);
    }

    pub fn runs(&self) -> Vec<JobRun> {
        self.runs.iter().map(|(_, run)| run.clone()).collect()
    }

    /// The pod's environment, and then how it has ended.
    pub fn log(&self, pod: &Value) -> String {
        let Some((_, run)) = self.runs.iter().find(|(name, _)| name == pod.name()) else {
            return String::new();
        };
        let end =
            run.succeeded.map(|well| format!("{} {}\n", run.name, if well { "succeeded" } else { "failed" }));
        run.env.iter().map(|(name, value)| format!("{name}={value}\n")).chain(end).collect()
    }

    fn run(&mut self, store: &mut Store, pod: &Value) {
        let name = pod["metadata"]["labels"][label::JOB_FOR].text();
        let fate = self.fates.get(name).copied().unwrap_or(JobFate::Succeed);
        let succeeded = (fate != JobFate::Hang).then_some(fate == JobFate::Succeed);
        let variables = pod["spec"]["containers"][0]["env"].items().iter();
        let run = JobRun {
            name: name.into(),
            job: pod["metadata"]["ownerReferences"][0]["name"].text().into(),
            node: pod.node().unwrap_or_default().into(),
            env: variables.map(|it| (it["name"].text().into(), it["value"].text().into())).collect(),
            succeeded,
        };
        match self.runs.iter_mut().find(|(name, _)| name == pod.name()) {
            Some((_, known)) => *known = run,
            None => self.runs.push((pod.name().into(), run)),
        }
        let Some(well) = succeeded.or(is_overdue(pod).then_some(false)) else { return };
        store.edit(POD, pod, |pod| {
            pod["status"]["phase"] = if well { "Succeeded" } else { "Failed" }.into();
            pod["status"]["containerStatuses"][0]["state"] =
                json!({"terminated": {"exitCode": u8::from(!well)}});
            pod.set_condition("Ready", "False", "PodCompleted", "");
        });
    }
}

pub fn sync(State { store, jobs, .. }: &mut State) {
    for pod in store.list(POD).iter().filter(|pod| pod.is_owned_by("Job") && !pod.is_terminating()) {
        let owner = &pod["metadata"]["ownerReferences"][0];
        let job = store.get(JOB, pod.namespace(), owner["name"].text());
        if job.is_none_or(|job| job["metadata"]["uid"] != owner["uid"]) {
            store.terminate(pod, None);
        } else if pod["status"]["phase"] == "Running" {
            jobs.run(store, pod);
        }
    }
    for job in store.list(JOB).iter().filter(|job| job["status"]["conditions"].items().is_empty()) {
        let pods = pods_of(store, job);
        let (type_, reason, message) = match pods.iter().find(|pod| pod.is_finished()) {
            Some(pod) if pod["status"]["phase"] == "Succeeded" => ("Complete", "CompletionsReached", ""),
            Some(_) => ("Failed", "BackoffLimitExceeded", "Job has reached the specified backoff limit"),
            None if is_overdue(job) => {
                pods.iter().for_each(|pod| store.terminate(pod, None));
                ("Failed", "DeadlineExceeded", "Job was active longer than specified deadline")
            }
            None => {
                if pods.is_empty() {
                    store.put(POD, new_pod(job, owner(job)));
                }
                continue;
            }
        };
        store.edit(JOB, job, |job| job.set_condition(type_, "True", reason, message));
    }
}

fn is_overdue(object: &Value) -> bool {
    let created = object["metadata"]["creationTimestamp"].text().parse().ok();
    let limit = object["spec"]["activeDeadlineSeconds"].as_i64();
    created
        .zip(limit)
        .is_some_and(|(created, limit)| Timestamp::now().duration_since(created).as_secs() > limit)
}
