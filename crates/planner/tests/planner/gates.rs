//! Gates on objects and on Jobs, and their soak.

use k8s_openapi::api::batch::v1::Job;
use refit_api::policy::{Gate, UpgradePolicy};
use refit_planner::policy::gate::{self, Sight};
use refit_planner::policy::job::{self, Jobs, Launch, Refusal, Step};
use refit_planner::{Blocker, Code};
use serde_json::{Value, json};

use crate::hooks::{assert_waits, at, created, deleted, job_spec, launched, seeing};

fn gate(changes: Value) -> Gate {
    let field = json!({"path": ".status.health", "values": ["OK"]});
    let object = json!({"apiVersion": "ceph.rook.io/v1", "kind": "CephCluster", "name": "a", "field": field});
    let mut gate = json!({"name": "ceph", "soakSeconds": 60, "object": object});
    json_patch::merge(&mut gate, &changes);
    serde_json::from_value(gate).unwrap()
}

fn judge(check: Value, objects: &[&Value]) -> Result<(), String> {
    let check = gate(json!({"object": check})).object.unwrap();
    gate::judge("ceph", &check, objects).map_err(|blocker| blocker.message)
}

#[test]
fn paths_are_read_as_kubectl_reads_them() {
    let object = json!({
        "metadata": {"labels": {"app.kubernetes.io/part-of": "x"}},
        "data": {"2-phase": "x", "size": 3, "on": true},
        "status": {"health": "x", "parts": [{"type": "a.b", "load": 2, "is": "x"}, {"type": "c", "load": 1, "is": "y"}]},
    });
    let passes =
        |path: &str, values: &[&str]| judge(json!({"field": {"path": path, "values": values}}), &[&object]);
    for path in [
        ".status.health",
        "status.health",
        "$.status.health",
        " { .status.health } ",
        "{$['status'].health}",
        "..health",
        ".data.2-phase",
        r".metadata.labels.app\.kubernetes\.io/part-of",
        r".metadata.labels['app\.kubernetes\.io/part-of']",
        ".metadata.labels['app.kubernetes.io/part-of']",
        ".metadata.labels.*",
        ".status.parts[0].is",
        ".status.parts.[0].is",
        r#"{.status.parts[?(@.type=="a.b")].is}"#,
        ".status.parts[?(@.load > 1.5)].is",
    ] {
        assert_eq!(passes(path, &["x"]), Ok(()), "{path}");
    }
    assert_eq!(passes(".data.size", &["3"]).and(passes(".data.on", &["true"])), Ok(()));
    assert_eq!(passes(".status.parts[*].is", &["x", "y"]), Ok(()));
    assert!(passes(".status.parts[*].is", &["x"]).unwrap_err().ends_with(r#"is "y", not "x""#));
    assert!(passes(".status.parts[?(@.load > 5)].is", &["x"]).unwrap_err().contains("has nothing at"));
}

#[test]
fn every_object_must_pass_and_the_value_is_quoted_safely() {
    let of = |health: &str| json!({"metadata": {"name": "a"}, "status": {"health": health}});
    assert!(judge(json!({}), &[]).unwrap_err().ends_with("it does not exist"));
    let closed = judge(json!({}), &[&of("OK"), &of("OK\n\u{1b}[2J\u{202e}")]).unwrap_err();
    assert_eq!(closed, r#"the gate ceph is closed, as .status.health is "OK\n\u{1b}[2J\u{202e}", not "OK""#);
    assert!(judge(json!({}), &[&of(&"é".repeat(9999))]).unwrap_err().len() < 300);
    let secret = judge(json!({"apiVersion": "v1", "kind": "Secret"}), &[&of("hunter2")]).unwrap_err();
    assert!(!secret.contains("hunter2"), "{secret}");
}

#[test]
fn a_condition_that_is_missing_or_behind_does_not_pass() {
    let verdict = |status: Value| {
        let object = json!({"metadata": {"generation": 2}, "status": status});
        judge(json!({"field": null, "condition": {"type": "Ready"}}), &[&object])
    };
    let ready = |status: &str, observed: Option<i64>| json!([{"type": "Ready", "status": status, "reason": "Why", "observedGeneration": observed}]);
    assert_eq!(verdict(json!({"conditions": ready("True", None)})), Ok(()));
    assert_eq!(verdict(json!({"conditions": ready("True", Some(2)), "observedGeneration": 1})), Ok(()));
    for (status, words) in [
        (Value::Null, "has no condition Ready"),
        (json!({"conditions": ready("Unknown", None)}), r#"is "Unknown" (Why), not "True""#),
        (json!({"conditions": ready("True", Some(1))}), "older than its spec"),
        (json!({"conditions": ready("True", None), "observedGeneration": 1}), "older than its spec"),
    ] {
        assert!(verdict(status).unwrap_err().contains(words), "{words}");
    }
}

#[test]
fn a_soak_counts_from_the_last_break_or_the_last_machine() {
    let closed = || Err(Blocker::new(Code::GateClosed, "a", "it is closed", "c"));
    let step = |verdicts: &[(i64, Result<(), Blocker>)], since, now| {
        let mut sight = Sight::default();
        for (second, verdict) in verdicts {
            let next = gate::next_reading(sight.objects.get("ceph"), verdict.clone(), at(*second));
            sight.objects.insert("ceph".into(), next);
        }
        gate::step(&[gate(json!({}))], "prod", &sight, at(since), at(now))
    };
    assert_waits(&step(&[], 0, 999), Code::GateClosed, "cannot be judged");
    assert_waits(&step(&[(0, Ok(())), (5, closed())], 0, 999), Code::GateClosed, "it is closed");
    let steady = [(10, Ok(())), (50, Ok(()))];
    assert_waits(&step(&steady, 0, 69), Code::GateSoaking, "until 1970-01-01T00:01:10Z");
    assert_eq!(step(&steady, 0, 11), step(&steady, 0, 69));
    assert_eq!(step(&steady, 0, 70), Step::default());
    assert_eq!(step(&steady, 30, 70).recheck, Some(at(90)));
    assert_eq!(step(&[(10, Ok(())), (49, closed()), (50, Ok(()))], 0, 70).recheck, Some(at(110)));
}

/// A cluster in which each Job takes five seconds.
struct Probing {
    gate: Gate,
    jobs: Vec<(Job, i64, &'static str)>,
    second: i64,
    since: i64,
    watched: i64,
}

impl Probing {
    fn new() -> Self {
        let gate = gate(json!({"object": null, "job": {"spec": job_spec()}}));
        Self { gate, jobs: Vec::new(), second: 0, since: 0, watched: 0 }
    }

    fn step(&self) -> Step {
        let launch = |(job, began, end): &(Job, i64, &str)| -> Launch {
            launched(job, (self.second >= began + 5).then_some((*end, 5)))
        };
        let launches = self.jobs.iter().map(launch).collect();
        let jobs = Jobs { since: at(self.watched), launches, ..Default::default() };
        let sight = Sight { jobs: Some(Ok(jobs)), ..Default::default() };
        gate::step(std::slice::from_ref(&self.gate), "prod", &sight, at(self.since), at(self.second))
    }

    /// Lets time pass, and returns the first second in which the gate held.
    fn run(&mut self, until: i64, end: &'static str) -> Option<i64> {
        let mut opened = None;
        while self.second < until {
            let step = self.step();
            opened = opened.or(step.waiting.is_none().then_some(self.second));
            self.jobs
                .retain(|(job, ..)| !deleted(&step.chores).contains(&job.metadata.name.as_deref().unwrap()));
            if let Some(job) = created(&step) {
                assert!(self.jobs.iter().all(|(other, ..)| other.metadata.name != job.metadata.name));
                self.jobs.push((job.clone(), self.second, end));
            }
            assert!(self.jobs.len() <= 3, "Jobs pile up");
            self.second += 1;
        }
        opened
    }
}

#[test]
fn a_job_gate_holds_once_a_job_has_confirmed_the_soak() {
    let mut probing = Probing::new();
    // They end at 5, 40 and 75.
    assert_eq!(probing.run(100, "Complete"), Some(75));
    assert_eq!(probing.step().recheck, Some(at(105)));
    probing.run(120, "Failed");
    assert_waits(&probing.step(), Code::GateClosed, "its Job has failed: it broke");
    assert_eq!(probing.run(300, "Complete"), Some(145 + 70));
}

#[test]
fn a_machine_a_lost_watch_a_gap_or_an_edit_starts_a_jobs_soak_again() {
    let breaks: [fn(&mut Probing); 4] = [
        |it| it.since = it.second,
        |it| it.watched = it.second,
        |it| it.second += 100,
        |it| it.gate.job.as_mut().unwrap().timeout_seconds = Some(9),
    ];
    for interrupt in breaks {
        let mut probing = Probing::new();
        probing.run(107, "Complete");
        assert_eq!(probing.step().waiting, None);
        interrupt(&mut probing);
        let from = probing.second;
        assert_eq!(probing.run(from + 100, "Complete"), Some(from + 75));
    }
}

#[test]
fn a_job_that_hangs_or_is_refused_does_not_hold_the_gate_open() {
    let mut probing = Probing::new();
    probing.run(100, "Complete");
    probing.run(150, "Suspended");
    assert_waits(&probing.step(), Code::GateSoaking, "waits for its Job");
    assert_eq!(probing.run(706, "Suspended"), None);
    assert_waits(&probing.step(), Code::GateClosed, "did not finish within 600 seconds");

    let gates = [probing.gate];
    let first = gate::step(&gates, "prod", &seeing(&[]), at(0), at(0));
    let name = created(&first).unwrap().metadata.name.clone().unwrap();
    let refused = [(name, Refusal { at: at(1), reason: "over quota".into() })].into();
    let sight = Sight { jobs: Some(Ok(Jobs { refused, ..Default::default() })), ..Default::default() };
    let step = |second| gate::step(&gates, "prod", &sight, at(0), at(second));
    assert_waits(&step(2), Code::GateClosed, "over quota");
    assert_eq!([30, 31].map(|second| created(&step(second)).is_some()), [false, true]);
}

#[test]
fn a_mistake_in_a_gate_is_named_by_its_field() {
    let object = |changes: Value| json!({"object": changes});
    let path = |path: &str| (object(json!({"field": {"path": path}})), "object.field.path");
    let selector = json!({"matchExpressions": [{"key": "a", "operator": "Near"}]});
    for (changes, field) in [
        (json!({"name": ""}), "name"),
        (json!({"object": null}), "object"),
        (json!({"job": {"spec": job_spec()}}), "object"),
        (json!({"periodSeconds": 5}), "periodSeconds"),
        (object(json!({"apiVersion": "a/b/c"})), "object.apiVersion"),
        (object(json!({"kind": "cephclusters"})), "object.kind"),
        (object(json!({"name": "a,b"})), "object.name"),
        (object(json!({"selector": {}})), "object.name"),
        (object(json!({"name": null, "selector": selector})), "object.selector"),
        (object(json!({"condition": {"type": "Ready"}})), "object.condition"),
        (
            object(json!({"field": null, "condition": {"type": "A", "status": "true"}})),
            "object.condition.status",
        ),
        (object(json!({"field": {"values": []}})), "object.field.values"),
        path(""),
        path(".status["),
        path("{.a}{.b}"),
        path("{range .items[*]}{.a}{end}"),
    ] {
        let faults = gate::faults(&gate(changes.clone()));
        assert_eq!(Vec::from_iter(faults.into_iter().map(|fault| fault.0)), [field], "{changes}");
    }
}

#[test]
fn the_ceph_example_is_valid() {
    let policy: UpgradePolicy =
        serde_saphyr::from_str(include_str!("../../../../examples/policy-ceph.yaml")).unwrap();
    let (gates, hooks) = (policy.spec.gates.iter(), policy.spec.hooks.iter());
    assert_eq!(Vec::from_iter(gates.flat_map(gate::faults).chain(hooks.flat_map(job::faults))), []);
    let healthy = json!({"status": {"ceph": {"health": "HEALTH_OK"}}});
    assert_eq!(gate::judge("", policy.spec.gates[0].object.as_ref().unwrap(), &[&healthy]), Ok(()));
}
