//! What makes a policy invalid.

use refit_api::policy::UpgradePolicy;
use refit_planner::policy::validate;
use refit_planner::{Blocker, Code};
use serde_json::{Value, json};

fn faults(spec: Value) -> Vec<Blocker> {
    validate(&UpgradePolicy::new("rules", serde_json::from_value(spec).unwrap()))
}

/// There is one fault, which begins so. Returns all that it says.
#[track_caller]
fn refused(spec: Value, beginning: &str) -> String {
    let faults = faults(spec);
    let [fault] = &faults[..] else { panic!("there should be one fault: {faults:#?}") };
    assert_eq!((fault.code, &*fault.object), (Code::PolicyInvalid, "UpgradePolicy/rules"));
    assert!(fault.message.starts_with(beginning), "{fault}");
    fault.to_string()
}

fn windows(start: &str, end: &str, zone: &str) -> Value {
    let good = json!({"start": "22:00", "end": "24:00", "timeZone": "UTC"});
    json!({"windows": [good, {"start": start, "end": end, "timeZone": zone}]})
}

fn gate(name: &str) -> Value {
    let object = json!({"apiVersion": "v1", "kind": "Node", "name": "a", "condition": {"type": "Ready"}});
    json!({"name": name, "object": object})
}

fn hook(name: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox"}]});
    json!({"name": name, "when": "BeforeNode", "job": {"spec": {"template": {"spec": pod}}}})
}

#[test]
fn an_empty_policy_is_valid_and_so_is_a_full_one() {
    assert_eq!(faults(json!({})), []);
    let recipient = format!("age1{}", "q".repeat(58));
    let s3 = json!({"bucket": "etcd", "endpoint": "https://s3.invalid:9000", "credentialsSecretName": "s3"});
    let full = json!({
        "clusterSelector": {"matchExpressions": [{"key": "example.com/tier", "operator": "Exists"}]},
        "windows": [{"days": ["Sunday"], "start": "1:00", "end": "24:00", "timeZone": "America/New_York"}],
        "holdSelector": {"matchLabels": {"pinned": ""}},
        "budget": "25%",
        "poolOrder": ["a", "b"],
        "fleet": {"waves": [{"names": ["staging"]}, {"selector": {}}]},
        "gates": [gate("a"), gate("b")],
        "hooks": [hook("a"), hook("b")],
        "snapshots": {"s3": s3, "recipients": [recipient]},
    });
    assert_eq!(faults(full), []);
}

#[test]
fn a_time_must_be_one_of_the_day() {
    for start in ["24:00", "7", "7:5", "12:60", "+1:00", "10pm", "22:00:00", ":00", ""] {
        refused(windows(start, "04:00", "UTC"), &format!("spec.windows[1].start: {start:?} is not a time"));
    }
    refused(windows("22:00", "24:01", "UTC"), "spec.windows[1].end");
}

#[test]
fn for_an_unknown_zone_the_likely_one_is_named() {
    for (written, meant) in [
        ("Europe/Berlim", "write Europe/Berlin,"),
        ("Berlin", "write Europe/Berlin,"),
        ("new york", "write America/New_York,"),
        ("Asia/London", "write Europe/London,"),
        ("+02:00", "an IANA name"),
        ("Etc/Unknown", "an IANA name"),
        ("", "an IANA name"),
    ] {
        let said = refused(windows("22:00", "04:00", written), "spec.windows[1].timeZone");
        assert!(said.contains(meant), "{said}");
    }
}

#[test]
fn selectors_budgets_and_names_are_checked() {
    let expression =
        |operator| json!({"matchExpressions": [{"key": "a", "operator": operator, "values": []}]});
    for (spec, beginning) in [
        (json!({"clusterSelector": expression("Is")}), "spec.clusterSelector"),
        (json!({"clusterSelector": expression("NotIn")}), r#"spec.clusterSelector: "a" has no values"#),
        (json!({"holdSelector": {"matchLabels": {"a b": "c"}}}), r#"spec.holdSelector: "a b""#),
        (
            json!({"fleet": {"waves": [{"selector": {"matchLabels": {"a": "*"}}}]}}),
            "spec.fleet.waves[0].selector",
        ),
        (json!({"fleet": {"waves": [{}]}}), "spec.fleet.waves[0]: it has no Cluster"),
        (
            json!({"fleet": {"waves": [{"names": ["a"]}, {"names": ["a"]}]}}),
            r#"spec.fleet.waves: "a" is there"#,
        ),
        (json!({"fleet": {"maxConcurrent": 0}}), "spec.fleet.maxConcurrent"),
        (json!({"poolOrder": ["MachineDeployment/a"]}), "spec.poolOrder"),
        (json!({"poolOrder": ["a", "a", "a"]}), r#"spec.poolOrder: "a" is there more than once"#),
        (json!({"gates": [gate("a"), gate("a")]}), r#"spec.gates: "a" is there more than once"#),
        (json!({"hooks": [hook("a"), hook("a")]}), r#"spec.hooks: "a" is there more than once"#),
    ] {
        refused(spec, beginning);
    }
    for budget in [json!(0), json!(-1), json!("2"), json!("0%"), json!("101%"), json!("half")] {
        refused(json!({"budget": budget}), "spec.budget");
    }
}

#[test]
fn a_fault_of_a_gate_or_hook_is_named_by_its_place() {
    let (mut bad_gate, mut bad_hook) = (gate("b"), hook("b"));
    bad_gate["object"]["apiVersion"] = "a b".into();
    refused(json!({"gates": [gate("a"), bad_gate]}), "spec.gates[1].object.apiVersion: ");
    (bad_hook["when"], bad_hook["onNode"]) = ("Cleanup".into(), true.into());
    refused(json!({"hooks": [bad_hook]}), "spec.hooks[0].onNode: ");
}

#[test]
fn snapshots_need_one_destination_and_secrets_are_not_repeated() {
    let s3 =
        |bucket, endpoint| json!({"bucket": bucket, "endpoint": endpoint, "credentialsSecretName": "s3"});
    for (snapshots, beginning) in [
        (json!({}), "spec.snapshots: it has no destination"),
        (json!({"directory": "/a", "s3": s3("a", None)}), "spec.snapshots: it has two"),
        (json!({"directory": "snapshots"}), "spec.snapshots.directory"),
        (json!({"s3": s3("s3://a", None)}), "spec.snapshots.s3.bucket"),
        (json!({"s3": s3("a", Some("s3.invalid"))}), "spec.snapshots.s3.endpoint"),
        (json!({"s3": s3("a", Some("https://me:SECRET@s3.invalid"))}), "spec.snapshots.s3.endpoint"),
        (json!({"directory": "/a", "recipients": ["AGE-SECRET-KEY-1"]}), "spec.snapshots.recipients[0]"),
    ] {
        let said = refused(json!({"snapshots": snapshots}), beginning);
        assert!(!said.contains("SECRET"), "{said}");
    }
}
