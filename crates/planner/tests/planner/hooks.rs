//! Hooks, and the Jobs that they are run as.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::jiff::Timestamp;
use refit_api::policy::{Hook, UpgradePolicySpec};
use refit_planner::Code;
use refit_planner::policy::gate::Sight;
use refit_planner::policy::job::{self, Chore, Ending, Jobs, Launch, Occasion, Refusal, Step};
use serde_json::{Value, json};

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

pub fn job_spec() -> Value {
    json!({"template": {"spec": {"containers": [{"name": "main", "image": "tools"}]}}})
}

/// As it is read back, from a cluster whose clocks are far from the manager's.
pub fn launched(job: &Job, end: Option<(&str, i64)>) -> Launch {
    let mut job = json!(job);
    job["metadata"]["creationTimestamp"] = json!(at(1_000_000));
    if let Some((type_, took)) = end {
        let time = at(1_000_000 + took);
        job["status"]["conditions"] =
            json!([{"type": type_, "status": "True", "lastTransitionTime": time, "message": "it broke"}]);
    }
    Launch::of(&serde_json::from_value(job).unwrap()).unwrap()
}

pub fn seeing(launches: &[Launch]) -> Sight {
    Sight { jobs: Some(Ok(Jobs { launches: launches.to_vec(), ..Default::default() })), ..Default::default() }
}

pub fn created(step: &Step) -> Option<&Job> {
    step.chores.iter().find_map(|chore| match chore {
        Chore::Create(job) => Some(&**job),
        Chore::Delete { .. } => None,
    })
}

pub fn deleted(chores: &[Chore]) -> Vec<&str> {
    let names = chores.iter().filter_map(|chore| match chore {
        Chore::Delete { name, .. } => Some(name.as_str()),
        Chore::Create(_) => None,
    });
    names.collect()
}

#[track_caller]
pub fn assert_waits(step: &Step, code: Code, words: &str) {
    let blocker = step.waiting.as_ref().expect("it should wait");
    assert!(blocker.code == code && blocker.to_string().contains(words), "{}: {blocker}", blocker.code);
}

fn hook(changes: Value) -> Hook {
    let mut hook = json!({"name": "migrate", "when": "BeforeNode", "job": {"spec": job_spec()}});
    json_patch::merge(&mut hook, &changes);
    serde_json::from_value(hook).unwrap()
}

fn occasion(machine: &str, attempt: &str) -> Occasion {
    Occasion {
        cluster: "prod".into(),
        run: format!("the permit of {machine}"),
        attempt: attempt.into(),
        machine: Some(machine.into()),
        node: Some("node-1".into()),
        ..Default::default()
    }
}

fn built(hook: &Hook, occasion: &Occasion, second: i64) -> Job {
    created(&job::step(hook, occasion, &seeing(&[]), at(second))).unwrap().clone()
}

#[test]
fn a_name_fits_and_changes_only_with_what_the_job_is_for() {
    let (long, base) = (hook(json!({"name": "a".repeat(63)})), occasion("m", ""));
    let name = built(&long, &base, 0).metadata.name.unwrap();
    assert_eq!(format!("{name}-abcde").len(), 63);
    assert_eq!(built(&long, &Occasion { node: None, ..base.clone() }, 99).metadata.name.unwrap(), name);
    for other in [occasion("n", ""), occasion("m", "again"), Occasion { run: "2".into(), ..base.clone() }] {
        assert_ne!(job::name(&long, &other), name);
    }
    assert_ne!(job::name(&hook(json!({"name": "a".repeat(62)})), &base), name);
}

#[test]
fn a_job_gets_defaults_its_node_and_an_environment_that_stays_text() {
    let own = json!([{"name": "c", "image": "i", "env": [{"name": "OWN", "value": "$(REFIT_NODE)"}]}]);
    let pod = json!({"containers": own, "initContainers": own});
    let spec = json!({"ttlSecondsAfterFinished": 0, "template": {"spec": pod}});
    let hook = hook(json!({"onNode": true, "job": {"timeoutSeconds": 60, "spec": spec}}));
    let occasion =
        Occasion { host: Some("$(OWN)".into()), outcome: Some(Ending::Aborted), ..occasion("m", "") };
    let job = json!(built(&hook, &occasion, 0));
    let (spec, pod) = (&job["spec"], &job["spec"]["template"]["spec"]);
    assert_eq!(job["metadata"]["namespace"], "kube-system");
    assert_eq!(spec["template"]["metadata"]["labels"], job["metadata"]["labels"]);
    assert_eq!(
        json!([spec["ttlSecondsAfterFinished"], spec["backoffLimit"], pod["restartPolicy"], pod["nodeName"]]),
        json!([null, 0, "Never", "node-1"])
    );
    assert_eq!([&pod["activeDeadlineSeconds"], &spec["activeDeadlineSeconds"]], [60, 105]);
    assert_eq!(pod["tolerations"], json!([{"operator": "Exists"}]));
    let expected = [
        ("REFIT_CLUSTER", "prod"),
        ("REFIT_MACHINE", "m"),
        ("REFIT_NODE", "node-1"),
        ("REFIT_HOST", "$$(OWN)"),
        ("REFIT_OUTCOME", "Aborted"),
        ("OWN", "$(REFIT_NODE)"),
    ];
    for containers in ["containers", "initContainers"] {
        assert_eq!(pod[containers][0]["env"], json!(expected.map(|(k, v)| json!({"name": k, "value": v}))));
    }
}

#[test]
fn only_a_job_without_restarts_is_told_to_ignore_evictions() {
    let action = |restart: &str| {
        let hook = hook(json!({"job": {"spec": {"template": {"spec": {"restartPolicy": restart}}}}}));
        json!(built(&hook, &occasion("m", ""), 0))["spec"]["podFailurePolicy"]["rules"][0]["action"].clone()
    };
    assert_eq!(["Never", "OnFailure"].map(action), [json!("Ignore"), Value::Null]);
}

#[test]
fn a_hook_ends_as_its_job_does_or_when_its_time_is_up() {
    let (hook, occasion) = (hook(json!({})), occasion("m", ""));
    let job = built(&hook, &occasion, 100);
    let step = |end, second| job::step(&hook, &occasion, &seeing(&[launched(&job, end)]), at(second));

    assert_waits(&step(None, 699), Code::HookRunning, "the BeforeNode hook migrate for Machine/m is running");
    assert_eq!((step(None, 699).recheck, step(None, 699).chores), (Some(at(700)), vec![]));
    assert_eq!(step(Some(("Complete", 5)), 9999), Step::default());
    assert_waits(
        &step(Some(("Failed", 5)), 106),
        Code::HookFailed,
        "it broke. Remedy: read its output with refit logs",
    );
    for end in [None, Some(("Complete", 601)), Some(("Failed", 640))] {
        assert_waits(&step(end, 700), Code::HookFailed, "did not finish within 600 seconds");
    }
}

#[test]
fn nothing_is_created_blindly_beside_an_earlier_attempt_or_after_a_refusal() {
    let (hook, again) = (hook(json!({})), occasion("m", "again"));
    let first = built(&hook, &occasion("m", ""), 0);
    let refused =
        [(job::name(&hook, &again), Refusal { at: at(0), reason: "no such namespace".into() })].into();
    let refusing = Sight { jobs: Some(Ok(Jobs { refused, ..Default::default() })), ..Default::default() };
    for (sight, code, words) in [
        (Sight::default(), Code::HookRunning, "has not answered"),
        (seeing(&[launched(&first, None)]), Code::HookRunning, "to stop"),
        (refusing, Code::HookFailed, "could not be started: no such namespace"),
    ] {
        let step = job::step(&hook, &again, &sight, at(700));
        assert_waits(&step, code, words);
        assert_eq!(step.chores, []);
    }
    let ended = seeing(&[launched(&first, Some(("Failed", 640)))]);
    assert!(created(&job::step(&hook, &again, &ended, at(700))).is_some());
}

#[test]
fn a_failure_is_kept_and_shown_until_it_is_retried() {
    let hook = hook(json!({}));
    let spec = UpgradePolicySpec { hooks: vec![hook.clone()], ..Default::default() };
    let launch = |machine, attempt, second, end: Option<&str>| {
        launched(&built(&hook, &occasion(machine, attempt), second), end.map(|end| (end, 1)))
    };
    let all = [
        launch("a", "", 0, Some("Complete")),
        launch("b", "", 10, Some("Failed")),
        launch("c", "", 20, Some("Complete")),
        launch("b", "again", 30, None),
    ];
    let names = all.each_ref().map(|it| it.name.as_str());
    let shown = |launches| job::worth_reading(launches, None, at(40)).unwrap().name.as_str();

    assert_eq!(deleted(&job::sweep(&spec, &seeing(&all[..3]), &[])), names[..1]);
    assert_eq!(job::sweep(&spec, &seeing(&all[..3]), &[names[0].into()]), []);
    assert_eq!(shown(&all[..3]), names[1]);

    assert_eq!(deleted(&job::sweep(&spec, &seeing(&all), &[])), names[..3]);
    assert_eq!(shown(&all), names[3]);
    assert_eq!(deleted(&job::stop_hooks(&seeing(&all), &[]).chores), names[3..]);
    assert_eq!(job::stop_hooks(&seeing(&all), &[&all[3].stamp.name]), Default::default());
    assert_eq!(deleted(&job::sweep(&UpgradePolicySpec::default(), &seeing(&all[..3]), &[])), names[..3]);
    assert_eq!(job::worth_reading(&all, Some("other"), at(40)), None);
}

#[test]
fn a_mistake_in_a_hook_is_named_by_its_field() {
    let pod = |pod: Value| json!({"job": {"spec": {"template": {"spec": pod}}}});
    let container = json!({"name": "c", "image": "i", "resources": {"limits": {"cpu": 1}}, "args": null});
    assert_eq!(job::faults(&hook(pod(json!({"containers": [container]})))), []);
    for (changes, field) in [
        (json!({"name": "Add.ons"}), "name"),
        (json!({"when": "Cleanup", "onNode": true}), "onNode"),
        (json!({"job": {"namespace": "a/b"}}), "job.namespace"),
        (json!({"job": {"spec": {"backoffLimit": "two"}}}), "job.spec"),
        (json!({"job": {"spec": {"suspend": true}}}), "job.spec.suspend"),
        (json!({"job": {"spec": {"completions": 0}}}), "job.spec.completions"),
        (pod(json!({"containers": []})), "job.spec.template.spec.containers"),
        (pod(json!({"restartPolicy": "Always"})), "job.spec.template.spec.restartPolicy"),
        (pod(json!({"containers": [{"name": "c"}]})), "job.spec.template.spec.containers[0]"),
        (
            pod(json!({"containers": [{"name": "c", "image": "i", "comand": ["x"]}]})),
            "job.spec.template.spec.containers[0].comand",
        ),
    ] {
        assert_eq!(Vec::from_iter(job::faults(&hook(changes)).into_iter().map(|fault| fault.0)), [field]);
    }
}
