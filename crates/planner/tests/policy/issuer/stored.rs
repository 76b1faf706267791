//! The annotations that a running manager has written, which every later release must open.

use refit_api::cluster::Cluster;
use refit_api::keys::annotation;
use refit_api::policy::UpgradePolicy;
use refit_planner::Code;
use refit_planner::policy::{Ledger, Turns};
use serde_json::{Value, json};

const LEDGER: &str = r#"{
  "policy": "rules",
  "permits": [{
    "machine": "a1", "owner": "MachineDeployment/a", "reason": "Rollout", "issued": "2030-01-05T22:01:00Z",
    "mayAdd": false, "mayRemove": true, "mayReboot": false, "startBy": "2030-01-06T03:00:00Z",
    "progress": {
      "staged": true, "gated": true, "interrupted": "2030-01-05T22:20:00Z",
      "withdrawn": "2030-01-05T22:20:00Z", "left": false,
      "youngest": "2029-06-01T10:00:00Z", "elders": ["a3"], "replacement": "a4", "version": "v1.33.7", "hooks": ["drain"]
    }
  }],
  "open": { "MachineDeployment/a": 7 },
  "kept": ["a3"],
  "preferred": ["a1"],
  "waiting": { "MachineDeployment/b": { "code": "PoolOrder", "object": "MachineDeployment/a", "message": "m", "remedy": "r" } },
  "halt": { "code": "HookFailed", "object": "Job/back", "message": "m", "remedy": "r" },
  "halted": { "owner": "MachineDeployment/a", "fingerprint": "0123456789ab", "hook": "back" },
  "retry": "1",
  "attempt": 1,
  "run": {
    "started": "2030-01-05T12:00:00Z", "plan": "ba9876543210", "changed": "2030-01-05T12:00:01Z", "phase": "Rolling",
    "version": "v1.33.7", "cleared": "ba9876543210", "replaced": true, "hooks": ["first"]
  },
  "stages": { "MachineDeployment/a": {
    "fingerprint": "0123456789ab", "since": "2030-01-05T12:00:00Z", "after": "2029-06-01T10:00:00Z", "approved": true,
    "aborted": false, "begun": true, "proven": false, "snapshot": { "name": "s", "taken": "2030-01-05T22:00:30Z" }
  } },
  "calmSince": "2030-01-05T22:00:00Z"
}"#;

/// What updates in place add to it.
const UPDATES: &str = r#"{
  "updater": true,
  "backlog": { "n1": { "security": true, "approved": true, "held": true }, "n2": {} },
  "update": {
    "id": "1893880860000", "nodeUid": "u", "bootId": "b", "first": true, "outage": true, "step": "Verifying",
    "since": "2030-01-05T22:10:00Z", "attempt": 1,
    "target": { "template": "t", "set": "s", "kubernetes": {
      "version": "v1.33.7", "first": false, "fromPackages": true, "ignorePreflightErrors": ["Swap"],
      "imagePullPolicy": "Never", "patches": "/etc/patches"
    } },
    "failure": { "code": "UpdateFailed", "object": "Machine/a1", "message": "m", "remedy": "r" }
  }
}"#;

const TURNS: &str = r#"{
  "rolling": ["b"],
  "halt": {
    "cluster": "a", "cause": { "code": "HostError", "object": "BareMetalHost/h", "message": "m", "remedy": "r" },
    "retry": "1", "plans": { "a": "ba9876543210" }, "released": ["b"]
  }
}"#;

fn ledger(text: &str) -> Result<Ledger, Code> {
    let mut cluster = Cluster::default();
    cluster.metadata.annotations = Some([(annotation::LEDGER.into(), text.into())].into());
    Ledger::of(&cluster).map_err(|blocker| blocker.code)
}

#[test]
fn a_ledger_opens_with_nothing_lost_and_a_damaged_one_is_not_taken_for_empty() {
    assert_eq!(json!(ledger(LEDGER).unwrap()), LEDGER.parse::<Value>().unwrap());
    assert_eq!(ledger(r#"{ "ofALaterRelease": 1 }"#), Ok(Ledger::default()));
    assert_eq!(ledger(&LEDGER[..200]), Err(Code::PolicyInvalid));
}

#[test]
fn a_ledger_with_an_update_opens_with_nothing_lost() {
    let [mut stored, mut added] = [LEDGER, UPDATES].map(|text| text.parse::<Value>().unwrap());
    (stored["updater"], stored["backlog"]) = (added["updater"].take(), added["backlog"].take());
    let permit = &mut stored["permits"][0];
    (permit["update"], permit["reason"]) = (added["update"].take(), "Packages".into());
    permit["progress"]["inPlace"] = true.into();
    assert_eq!(json!(ledger(&stored.to_string()).unwrap()), stored);
}

#[test]
fn turns_open_with_nothing_lost() {
    let mut policy = UpgradePolicy::default();
    policy.metadata.annotations = Some([(annotation::TURNS.into(), TURNS.into())].into());
    assert_eq!(json!(Turns::of(&policy).unwrap()), TURNS.parse::<Value>().unwrap());
}
