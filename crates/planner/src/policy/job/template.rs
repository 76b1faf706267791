//! From the `job` of a hook or gate to a Job.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{
    Job, JobSpec, PodFailurePolicy, PodFailurePolicyOnPodConditionsPattern, PodFailurePolicyRule,
};
use k8s_openapi::api::core::v1::{EnvVar, Toleration};
use kube::core::ObjectMeta;
use refit_api::admission::is_subdomain;
use refit_api::keys::{annotation, label};
use refit_api::policy;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Fault, Purpose, Stamp};
use crate::words;

/// A pod's name is its Job's and six characters more. Beyond 63 it would be cut, and not found by that name.
const LONGEST_STEM: usize = 63 - "refit--0123456789ab-abcde".len();
/// A pod's `terminationGracePeriodSeconds`, unless it says.
const DEFAULT_GRACE_SECONDS: i64 = 30;
/// For a kubelet to notice a pod's deadline, and to report that it has stopped.
const REPORT_SECONDS: i64 = 15;

/// A `job` that has no fault.
pub struct Template {
    namespace: String,
    timeout_seconds: u32,
    spec: JobSpec,
}

impl Template {
    pub fn of(job: &policy::Job) -> Result<Self, Vec<Fault>> {
        let unread = |error: serde_json::Error| {
            vec![("job.spec".into(), format!("it is not a Job's spec: {}", words::quote(&error.to_string())))]
        };
        let spec = JobSpec::deserialize(&job.spec.0).map_err(unread)?;
        let mut faults = Vec::from_iter(name_fault("job.namespace", namespace_of(job)));
        // A container whose `command` is misspelt would run something else, and might well succeed.
        unknown_fields("job.spec", &job.spec.0, &json!(spec), &mut faults);

        let mut refuse = |field: &str, why: &str| faults.push((format!("job.spec.{field}"), why.into()));
        let pod = spec.template.spec.clone().unwrap_or_default();
        if pod.containers.is_empty() {
            refuse("template.spec.containers", "there is none");
        }
        for (index, container) in pod.containers.iter().enumerate() {
            if container.name.is_empty() || container.image.as_ref().is_none_or(String::is_empty) {
                refuse(&format!("template.spec.containers[{index}]"), "it needs a name and an image");
            }
        }
        if !matches!(pod.restart_policy.as_deref(), None | Some("Never" | "OnFailure")) {
            refuse("template.spec.restartPolicy", "a Job's is Never or OnFailure");
        }
        if spec.suspend == Some(true) {
            refuse("suspend", "the Job would never run");
        }
        if spec.completions == Some(0) {
            refuse("completions", "the Job would succeed without running");
        }
        let timeout_seconds = job.timeout_seconds.unwrap_or(policy::Job::DEFAULT_TIMEOUT_SECONDS);
        let template = Self { namespace: namespace_of(job).into(), timeout_seconds, spec };
        if faults.is_empty() { Ok(template) } else { Err(faults) }
    }

    /// Passes the scheduler by, so that neither a cordon nor a taint keeps the pod from the Node.
    pub fn pin(&mut self, node: &str) {
        let pod = self.spec.template.spec.get_or_insert_default();
        pod.node_name = Some(node.into());
        let any = Toleration { operator: Some("Exists".into()), ..Default::default() };
        pod.tolerations.get_or_insert_default().insert(0, any);
    }

    pub fn build(
        self,
        name: &str,
        purpose: Purpose,
        environment: &[(&str, Option<&str>)],
        now: Timestamp,
    ) -> Job {
        let Self { namespace, timeout_seconds, mut spec } = self;
        let labels = BTreeMap::from(
            [(label::JOB_ROLE, purpose.role()), (label::JOB_FOR, name)]
                .map(|(k, v)| (k.to_owned(), v.to_owned())),
        );
        spec.template.metadata.get_or_insert_default().labels.get_or_insert_default().extend(labels.clone());
        set_defaults(&mut spec);
        set_deadlines(&mut spec, timeout_seconds.into());
        set_environment(&mut spec, environment);

        let job_name = job_name(name, &purpose);
        let stamp = Stamp { name: name.into(), purpose, began: now, timeout_seconds };
        let metadata = ObjectMeta {
            name: Some(job_name),
            namespace: Some(namespace),
            labels: Some(labels),
            annotations: Some([(annotation::LAUNCH.into(), json!(stamp).to_string())].into()),
            ..Default::default()
        };
        Job { metadata, spec: Some(spec), status: None }
    }
}

pub fn namespace_of(job: &policy::Job) -> &str {
    job.namespace.as_deref().unwrap_or(policy::Job::DEFAULT_NAMESPACE)
}

pub fn job_name(name: &str, purpose: &Purpose) -> String {
    let identity = match purpose {
        Purpose::Hook { run, attempt, machine } => json!([name, run, attempt, machine]),
        Purpose::Gate { digest, number, .. } => json!([name, digest, number]),
    };
    let stem: String = name.chars().take(LONGEST_STEM).collect();
    format!("refit-{stem}-{}", digest(&identity))
}

pub fn digest(value: &Value) -> String {
    Sha256::digest(value.to_string()).iter().take(6).map(|byte| format!("{byte:02x}")).collect()
}

pub fn name_fault(field: &str, name: &str) -> Option<Fault> {
    let rule = "at most 63 lower-case letters, digits and '-', with a letter or digit at each end";
    let is_label = name.len() <= 63 && !name.contains('.') && is_subdomain(name);
    (!is_label).then(|| (field.into(), format!("{name:?} is not a name of {rule}")))
}

/// Those that were `given`, and have not survived being read.
fn unknown_fields(path: &str, given: &Value, read: &Value, faults: &mut Vec<Fault>) {
    match given {
        Value::Object(fields) => {
            for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                let path = format!("{path}.{}", words::quote(key));
                match read.get(key) {
                    Some(read) => unknown_fields(&path, value, read, faults),
                    None => faults.push((path, "refit knows no such field of a Job".into())),
                }
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                unknown_fields(&format!("{path}[{index}]"), item, &read[index], faults);
            }
        }
        _ => {}
    }
}

fn set_defaults(spec: &mut JobSpec) {
    // refit clears its own Jobs. One that vanished first would take its outcome and its log along.
    spec.ttl_seconds_after_finished = None;
    if spec.backoff_limit_per_index.is_none() {
        spec.backoff_limit.get_or_insert(0);
    }
    let pod = spec.template.spec.get_or_insert_default();
    let never_restarts = pod.restart_policy.get_or_insert_with(|| "Never".into()) == "Never";
    // A pod that the rollout's own drain evicts has not failed. The API takes the rule only in this case.
    if never_restarts && spec.pod_replacement_policy.as_ref().is_none_or(|policy| policy == "Failed") {
        let evicted = PodFailurePolicyOnPodConditionsPattern {
            type_: "DisruptionTarget".into(),
            status: "True".into(),
        };
        let rule = PodFailurePolicyRule {
            action: "Ignore".into(),
            on_pod_conditions: Some(vec![evicted]),
            on_exit_codes: None,
        };
        spec.pod_failure_policy.get_or_insert(PodFailurePolicy { rules: vec![rule] });
    }
}

/// At a Job's deadline its pods are deleted, and their logs with them. So the pod's own comes first, and the
/// Job's only ends what no kubelet has: a pod that began late, or never.
fn set_deadlines(spec: &mut JobSpec, timeout: i64) {
    let at_most = |own: Option<i64>, limit: i64| Some(own.map_or(limit, |own| own.min(limit)));
    let pod = spec.template.spec.get_or_insert_default();
    pod.active_deadline_seconds = at_most(pod.active_deadline_seconds, timeout);
    let grace = pod.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS);
    spec.active_deadline_seconds =
        at_most(spec.active_deadline_seconds, grace.saturating_add(timeout + REPORT_SECONDS));
}

/// Ahead of each container's own variables, so that those can refer to them.
fn set_environment(spec: &mut JobSpec, environment: &[(&str, Option<&str>)]) {
    let pod = spec.template.spec.get_or_insert_default();
    for container in pod.containers.iter_mut().chain(pod.init_containers.iter_mut().flatten()) {
        let ours = environment.iter().filter_map(|(name, value)| {
            // A kubelet would expand `$(NAME)` in a value.
            Some(EnvVar { name: (*name).into(), value: Some((*value)?.replace('$', "$$")), value_from: None })
        });
        container.env.get_or_insert_default().splice(..0, ours);
    }
}
