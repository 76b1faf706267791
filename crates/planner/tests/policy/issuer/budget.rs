//! Seats: who takes one, and when it is free again.

use refit_planner::Code::{self, BudgetSpent};
use refit_planner::policy::{Need, Reason};
use serde_json::json;

use super::site::{Site, blocker, gate};

#[test]
fn a_seat_is_taken_until_the_replacement_is_available() {
    let mut site = Site::new(json!({}));
    site.edit("a", "new").replace("a1", "a4");
    assert_eq!([site.roll("a2"), site.roll("a3")], [Ok(()), Err(BudgetSpent)]);
    assert_eq!(site.delete("a2").answer("a3"), Err(BudgetSpent));
    assert_eq!(site.wipe("a2").pass(86_400).answer("a3"), Err(BudgetSpent));
    // In the very second of the last one, which must not be taken for it.
    assert_eq!(site.create("a5").answer("a3"), Err(BudgetSpent));
    assert_eq!(site.boot("a5").answer("a3"), Ok(()));
    site.wipe("a3").create("a6");
    assert_eq!(site.ledger.permit("a3").unwrap().progress.replacement.as_deref(), Some("a6"));
    assert!(site.boot("a6").ledger.is_at_rest());
}

#[test]
fn the_first_machine_of_a_stage_goes_alone_whatever_the_budget() {
    let mut site = Site::new(json!({ "budget": 3 }));
    site.edit("a", "new");
    assert_eq!(["a1", "a2", "a3"].map(|it| site.roll(it)), [Ok(()), Err(BudgetSpent), Err(BudgetSpent)]);
    site.wipe("a1").create("a4").boot("a4");
    assert_eq!(["a2", "a3"].map(|it| site.answer(it)), [Ok(()); 2]);

    let mut site = Site::new(json!({ "budget": 3 }));
    site.edit("a", "new");
    assert_eq!(["a1", "a2"].map(|it| site.surge(it)), [Ok(()), Err(BudgetSpent)]);
    assert_eq!(site.create("a4").surge("a2"), Err(BudgetSpent));
}

#[test]
fn a_machine_that_is_out_for_any_cause_keeps_one_that_serves() {
    let causes: [fn(&mut Site); 4] = [
        |site| site.member("b1").available = false,
        |site| site.member("b1").rebooting = true,
        |site| site.member("b1").deleting = true,
        |site| site.pool("b").replicas = 4,
    ];
    for cause in causes {
        let mut site = Site::new(json!({}));
        cause(site.edit("a", "new"));
        assert_eq!(site.roll("a1"), Err(BudgetSpent));
        assert!(site.turns.rolling.is_empty(), "it would keep other clusters waiting");
        site.facts.budget = 2;
        assert_eq!(site.look().answer("a1"), Ok(()));
    }
}

#[test]
fn dead_machines_go_one_seat_at_a_time_and_before_the_rollout() {
    let mut site = Site::new(json!({}));
    site.edit("a", "new");
    assert_eq!(site.roll("a1"), Ok(()));
    site.wipe("a1").create("a4");
    assert_eq!([site.roll("a2"), site.remediate("b1"), site.remediate("b2")], [Err(BudgetSpent); 3]);
    site.boot("a4");
    assert_eq!(["a2", "b1", "b2"].map(|it| site.answer(it)), [Err(BudgetSpent), Ok(()), Err(BudgetSpent)]);
}

#[test]
fn a_surge_keeps_no_dead_machine_from_going() {
    let mut site = Site::new(json!({}));
    assert_eq!(site.edit("a", "new").surge("a1"), Ok(()));
    assert_eq!(site.create("a4").remediate("b1"), Ok(()));
    assert_eq!(site.boot("a4").roll("a1"), Err(BudgetSpent));
    assert_eq!(site.wipe("b1").create("b4").boot("b4").answer("a1"), Ok(()));
}

#[test]
fn a_surge_serves_for_another_machine_than_it_was_made_for() {
    let mut site = Site::new(json!({ "budget": 2 }));
    assert_eq!(site.edit("a", "new").surge("a1"), Ok(()));
    site.create("a4").boot("a4").member("a1").kept = Some(blocker(Code::NodeHeld));
    assert_eq!(site.roll("a2"), Ok(()));
    assert!(site.wipe("a2").ledger.permits.is_empty());
    assert!(site.ledger.stages["a"].proven);
}

#[test]
fn a_dead_control_plane_machine_goes_on_the_seat_whose_place_it_bars() {
    for gone in [false, true] {
        let mut site = Site::new(json!({ "gates": gate(0) }));
        assert_eq!(site.edit("c", "new").set_gate(true).roll("c1"), Ok(()));
        if gone {
            site.wipe("c1").create("c4")
        } else {
            site.delete("c1")
        };
        site.set_gate(false).member("c2").available = false;
        assert_eq!([site.roll("c2"), site.remediate("a1")], [Ok(()), Err(BudgetSpent)]);
    }
}

#[test]
fn a_broken_replacement_of_a_remediation_goes_on_the_same_seat() {
    let mut site = Site::new(json!({}));
    assert_eq!(site.remediate("a1"), Ok(()));
    site.wipe("a1").create("a4");
    assert_eq!([site.remediate("a2"), site.remediate("a4")], [Err(BudgetSpent), Ok(())]);
    assert_eq!(site.wipe("a4").create("a5").answer("a2"), Err(BudgetSpent));
    assert_eq!(site.boot("a5").answer("a2"), Ok(()));
}

#[test]
fn a_place_that_waits_for_the_control_plane_holds_it_up_only_if_refit_has_emptied_it() {
    let mut site = Site::new(json!({}));
    assert_eq!(site.wipe("a1").edit("c", "new").roll("c1"), Err(BudgetSpent));
    site.pool("a").awaits_control_plane = true;
    assert_eq!(site.look().answer("c1"), Ok(()));

    let mut site = Site::new(json!({}));
    assert_eq!(site.edit("a", "new").roll("a1"), Ok(()));
    site.wipe("a1").pool("a").awaits_control_plane = true;
    assert_eq!(site.edit("c", "new").roll("c1"), Err(BudgetSpent));
    assert!(site.ledger.waiting["c"].remedy.contains("cannot be filled until the control plane has rolled"));
}

#[test]
fn a_withdrawn_permit_keeps_its_seat_while_its_owner_may_be_using_it() {
    let mut site = Site::new(json!({}));
    assert_eq!(site.edit("a", "new").roll("a1"), Ok(()));
    site.member("a1").kept = Some(blocker(Code::NodeHeld));
    assert_eq!([site.remediate("b1"), site.answer("a1")], [Err(BudgetSpent), Err(Code::NodeHeld)]);
    assert_eq!(site.clone().pass(599).answer("b1"), Err(BudgetSpent));
    assert_eq!(site.clone().pass(600).answer("b1"), Ok(()));

    site.stop_asking("a1").pool("a").behind = true;
    assert_eq!(site.look().answer("b1"), Err(BudgetSpent));
    site.pool("a").behind = false;
    assert_eq!(site.look().answer("b1"), Ok(()));
}

#[test]
fn a_seat_is_not_given_away_in_the_write_that_withdraws_it() {
    let mut site = Site::new(json!({}));
    site.edit("a", "new");
    assert_eq!([site.roll("a1"), site.roll("a2")], [Ok(()), Err(BudgetSpent)]);
    site.stop_asking("a1").glance();
    assert!(site.ledger.permits.iter().all(|permit| !permit.may_remove));
    assert_eq!(site.look().answer("a2"), Ok(()));
}

#[test]
fn a_pool_that_is_scaled_down_or_deleted_gives_its_seats_back() {
    let mut site = Site::new(json!({}));
    assert_eq!(site.edit("a", "new").roll("a1"), Ok(()));
    let mut deleted = site.wipe("a1").clone();
    site.pool("a").replicas = 2;
    assert!(site.look().ledger.permits.is_empty());

    deleted.facts.pools.remove(1);
    assert!(deleted.look().ledger.is_at_rest() && deleted.turns.rolling.is_empty());
}

#[test]
fn surplus_machines_go_within_the_budget_and_the_gates_but_need_no_approval() {
    let mut site = Site::new(json!({ "approval": "Stage", "gates": gate(0) }));
    site.pool("a").replicas = 1;
    assert_eq!(site.ask("a1", Need::Remove, Reason::Surplus), Err(Code::GateClosed));
    assert_eq!(site.set_gate(true).ask("a2", Need::Remove, Reason::Surplus), Err(BudgetSpent));
    assert_eq!(site.answer("a1"), Ok(()));
    assert_eq!(site.wipe("a1").answer("a2"), Ok(()));
    assert!(site.wipe("a2").ledger.is_at_rest());
}

#[test]
fn a_reboot_takes_a_seat_and_is_no_leave_to_wipe() {
    let mut site = Site::new(json!({}));
    let member = site.member("a1");
    (member.available, member.asks_reboot, member.kept) = (false, true, Some(blocker(Code::LocalData)));
    let permit = site.look().ledger.permit("a1").unwrap();
    assert_eq!((permit.may_reboot, permit.may_remove), (true, false));

    let member = site.member("a1");
    (member.asks_reboot, member.rebooting) = (false, true);
    assert_eq!(site.remediate("b1"), Err(BudgetSpent));
    site.member("a1").rebooting = false;
    assert_eq!([site.remediate("a1"), site.answer("b1")], [Err(Code::LocalData), Ok(())]);

    let member = site.member("a2");
    (member.asks_reboot, member.kept) = (true, Some(blocker(Code::NodeHeld)));
    assert_eq!(site.look().waits("Machine/a2"), Some(Code::NodeHeld));
}

#[test]
fn after_a_move_no_old_machine_passes_for_a_replacement() {
    let mut site = Site::new(json!({}));
    assert_eq!(site.edit("a", "new").roll("a1"), Ok(()));
    let moved = site.pass(60).now;
    site.pool("a").members.iter_mut().for_each(|member| member.created = moved);
    site.pass(1).wipe("a1").create("a4");
    assert_eq!(site.ledger.permit("a1").unwrap().progress.replacement.as_deref(), Some("a4"));
}

#[test]
fn a_dead_worker_whose_remediation_waits_for_the_control_plane_does_not_hold_it_up() {
    let mut site = Site::new(json!({}));
    site.edit("c", "new").pool("c").version = Some("v1.34.3".into());
    site.member("a1").available = false;
    assert_eq!(site.roll("c1"), Err(BudgetSpent), "it may yet come back");
    site.member("a1").condemned = true;
    let mut same_version = site.clone();
    same_version.pool("c").version = None;
    assert_eq!(same_version.look().answer("c1"), Err(BudgetSpent));
    assert_eq!(site.look().answer("c1"), Ok(()));
}

#[test]
fn one_new_machine_frees_one_seat() {
    let mut site = Site::new(json!({ "budget": 2 }));
    assert_eq!(["a1", "a2"].map(|it| site.remediate(it)), [Ok(()); 2]);
    site.wipe("a1").wipe("a2").create("a4").boot("a4");
    assert_eq!(site.ledger.permits.len(), 1);
    assert!(site.create("a5").boot("a5").ledger.is_at_rest() && site.ledger.filled.is_empty());
}
