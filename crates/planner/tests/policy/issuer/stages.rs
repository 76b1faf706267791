//! What a stage waits for: approval, order, windows, gates and its snapshot.

use jiff::SignedDuration;
use refit_planner::Code;
use refit_planner::policy::{Admission, Ask, Need, News, Reason, Snapshot};
use serde_json::json;

use super::site::{Site, blocker, gate};

fn shut() -> Admission {
    Admission::Shut { blocker: blocker(Code::OutsideWindow), opens: None }
}

fn finish_snapshot(site: &mut Site, outcome: Result<&str, &str>) {
    let outcome = outcome.map(|name| Snapshot { name: name.into(), taken: site.now }).map_err(Into::into);
    site.outside.snapshot = Some((site.last.snapshot.clone().unwrap(), outcome));
    site.look();
}

#[test]
fn a_change_rests_until_all_of_it_has_arrived() {
    let mut site = Site::new(json!({ "gatherSeconds": 5 }));
    assert_eq!(site.edit("a", "new").roll("a1"), Err(Code::PermitPending));
    assert_eq!(site.last.wake, Some(site.now + SignedDuration::from_secs(5)));
    assert_eq!(site.pass(4).edit("c", "new").pass(4).roll("c1"), Err(Code::PermitPending));
    site.pass(1);
    assert_eq!([site.answer("c1"), site.answer("a1")], [Ok(()), Err(Code::PoolOrder)]);
}

#[test]
fn a_pool_waits_for_the_last_replacement_of_the_one_before() {
    let mut site = Site::new(json!({ "budget": 5 }));
    site.edit("a", "new").edit("b", "new").replace("a1", "a4").replace("a2", "a5");
    assert_eq!([site.roll("a3"), site.roll("b1")], [Ok(()), Err(Code::PoolOrder)]);
    assert_eq!(site.wipe("a3").create("a6").answer("b1"), Err(Code::PoolOrder));
    assert_eq!(site.boot("a6").answer("b1"), Ok(()));
}

#[test]
fn kept_machines_and_on_delete_hold_up_no_other_pool_but_not_knowing_does() {
    for (cause, answer) in [(Code::NodeHeld, Ok(())), (Code::WorkloadUnreachable, Err(Code::PoolOrder))] {
        let mut site = Site::new(json!({}));
        site.pool("c").on_delete = true;
        site.edit("c", "new").edit("a", "new").edit("b", "new").replace("a1", "a4").replace("a2", "a5");
        site.member("a3").kept = Some(blocker(cause));
        assert_eq!([site.roll("a3"), site.roll("b1")], [Err(cause), answer]);
        assert_eq!(site.ledger.kept.contains("a3"), answer.is_ok());
    }
}

#[test]
fn an_approval_lapses_with_the_fingerprint_and_takes_its_permit_along() {
    let mut site = Site::new(json!({ "approval": "Stage" }));
    assert_eq!(site.edit("a", "new").roll("a1"), Err(Code::ApprovalPending));
    assert!(site.ledger.open.is_empty() && site.turns.rolling.is_empty());
    site.pool("a").approved = true;
    assert_eq!(site.look().answer("a1"), Ok(()));
    assert_eq!(site.heard(News::ApprovalUsed), 1);
    assert_eq!(site.edit("a", "newer").roll("a1"), Err(Code::ApprovalPending));
    assert!(site.ledger.open.is_empty() && site.ledger.permits.iter().all(|permit| !permit.may_remove));
}

#[test]
fn an_approved_control_plane_machine_is_replaced_though_its_approval_goes_with_it() {
    let mut site = Site::new(json!({ "approval": "Machine" }));
    site.edit("c", "new").member("c2").approved = true;
    assert_eq!([site.roll("c1"), site.roll("c2")], [Err(Code::ApprovalPending), Ok(())]);
    assert_eq!(site.ledger.preferred, ["c2".to_owned()].into());
    assert!(site.wipe("c2").ledger.open.contains_key("c"), "etcd would be left a member short");
    assert_eq!(site.create("c4").boot("c4").answer("c1"), Err(Code::ApprovalPending));
    assert!(site.ledger.open.is_empty());
}

#[test]
fn the_window_is_asked_again_after_a_surge_for_the_removal_alone() {
    let mut site = Site::new(json!({}));
    let start_by = Some(site.now + SignedDuration::from_secs(60));
    site.facts.whole = Admission::Open { start_by, lifted: Some("an override".into()) };
    assert_eq!(site.edit("a", "new").surge("a1"), Ok(()));
    assert_eq!((site.ledger.permits[0].start_by, site.heard(News::OverrideUsed)), (start_by, 1));

    (site.facts.whole, site.facts.removal) = (shut(), shut());
    assert_eq!(site.create("a4").boot("a4").roll("a1"), Err(Code::OutsideWindow));
    site.facts.removal = Admission::default();
    assert_eq!(site.look().answer("a1"), Ok(()));
    assert_eq!(site.wipe("a1").surge("a2"), Err(Code::OutsideWindow));
}

#[test]
fn a_workers_remediation_waits_for_no_window_approval_or_gate() {
    let mut site = Site::new(json!({ "approval": "Stage", "gates": gate(0) }));
    site.facts.whole = shut();
    assert_eq!(site.edit("a", "new").remediate("a1"), Ok(()));
}

#[test]
fn gates_soak_anew_after_each_machine_and_unused_leave_needs_them_again() {
    let mut site = Site::new(json!({ "gates": gate(30) }));
    assert_eq!(site.edit("a", "new").roll("a1"), Err(Code::GateClosed), "nothing is known of it");
    assert_eq!(site.set_gate(true).pass(29).answer("a1"), Err(Code::GateSoaking));
    assert_eq!(site.pass(1).answer("a1"), Ok(()));
    assert_eq!(site.clone().set_gate(false).pass(300).answer("a1"), Err(Code::GateClosed));
    site.wipe("a1").create("a4").pass(100).boot("a4");
    assert_eq!(site.pass(29).roll("a2"), Err(Code::GateSoaking));
    assert_eq!(site.pass(1).answer("a2"), Ok(()));
}

#[test]
fn the_snapshot_comes_after_approval_and_window_and_is_taken_again_if_it_goes_stale() {
    let mut site = Site::new(json!({ "snapshots": { "directory": "/s" }, "gates": gate(0) }));
    site.facts.whole = shut();
    assert_eq!(
        (site.edit("c", "new").roll("c1"), site.last.snapshot.clone()),
        (Err(Code::OutsideWindow), None)
    );
    site.facts.whole = Admission::default();
    assert_eq!(site.look().answer("c1"), Err(Code::SnapshotPending));
    finish_snapshot(&mut site, Err("the disk is full"));
    assert_eq!((site.answer("c1"), &site.ledger.halt), (Err(Code::SnapshotFailed), &None));
    finish_snapshot(&mut site, Ok("first"));
    assert_eq!((site.pass(3600).answer("c1"), site.last.snapshot.clone()), (Err(Code::GateClosed), None));

    assert_eq!(site.set_gate(true).answer("c1"), Err(Code::SnapshotPending));
    finish_snapshot(&mut site, Ok("second"));
    site.wipe("c1").create("c4").pass(3600).boot("c4").replace("c2", "c5").replace("c3", "c6");
    site.edit("a", "new").replace("a1", "a4");
    assert_eq!(site.heard(News::SnapshotTaken), 2);
}

#[test]
fn a_control_plane_gets_no_unapproved_spec_by_remediation_or_growth() {
    for grows in [false, true] {
        let mut site = Site::new(json!({ "approval": "Stage", "snapshots": { "directory": "/s" } }));
        site.facts.whole = shut();
        site.edit("c", "new").member("c1").available = false;
        let (need, machine) = if grows { (Need::Grow, None) } else { (Need::Remove, Some("c1".into())) };
        site.pool("c").asks.push(Ask { need, reason: Reason::Remediation, machine });
        assert_eq!(site.look().waits("c"), Some(Code::ApprovalPending));
        site.pool("c").approved = true;
        assert_eq!((site.look().waits("c"), site.ledger.open.len()), (Some(Code::SnapshotPending), 0));
        finish_snapshot(&mut site, Ok("first"));
        assert_eq!((site.waits("c"), site.ledger.open.len()), (None, 1));
    }
}

#[test]
fn a_cluster_that_is_being_created_has_no_run_and_nothing_to_snapshot() {
    let mut site = Site::new(json!({ "snapshots": { "directory": "/s" } }));
    site.facts.creating = true;
    assert_eq!(site.edit("c", "new").remediate("c1"), Ok(()));
    assert_eq!(site.ledger.run, None);
}

#[test]
fn a_fault_withdraws_every_leave_and_frees_no_seat() {
    let mut site = Site::new(json!({}));
    assert_eq!(site.edit("a", "new").roll("a1"), Ok(()));
    site.facts.fault = Some(blocker(Code::PolicyOverlap));
    assert_eq!([site.remediate("b1"), site.answer("a1")], [Err(Code::PolicyOverlap); 2]);
    site.facts.fault = None;
    assert_eq!(site.wipe("a1").answer("b1"), Err(Code::BudgetSpent));
}

#[test]
fn one_pass_of_the_gates_lets_one_machine_go_whatever_the_budget() {
    let mut site = Site::new(json!({ "gates": gate(30), "budget": 3 }));
    site.edit("a", "new").set_gate(true).roll("a1").unwrap_err();
    site.pass(30).replace("a1", "a4");
    assert_eq!([site.roll("a2"), site.roll("a3")], [Err(Code::GateSoaking); 2]);
    assert_eq!([site.pass(30).answer("a2"), site.answer("a3")], [Ok(()), Err(Code::GateSoaking)]);
    assert_eq!(site.pass(30).answer("a3"), Ok(()));
}

#[test]
fn an_approval_is_spent_with_its_stage() {
    let mut site = Site::new(json!({ "approval": "Stage" }));
    site.edit("a", "new").pool("a").approved = true;
    assert_eq!(site.replace("a1", "a4").replace("a2", "a5").roll("a3"), Ok(()));
    assert!(site.wipe("a3").create("a6").spent.is_empty());
    assert_eq!(site.boot("a6").spent, ["a"]);
}

#[test]
fn while_a_machine_is_held_the_death_of_a_proven_one_is_no_failure_of_the_stage() {
    let mut site = Site::new(json!({}));
    site.edit("a", "new").member("a3").kept = Some(blocker(Code::NodeHeld));
    site.replace("a1", "a4").pass(1).replace("a2", "a5");
    let youngest = site.member("a5").created;
    assert!(site.ledger.stages["a"].after > youngest);
    assert!(site.ledger.run.unwrap().replaced);
}
