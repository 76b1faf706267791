//! When hooks run, and that each runs once.

use refit_planner::Code::{self, HookFailed, HookRunning};
use refit_planner::policy::Admission;
use serde_json::{Value, json};

use super::site::{Site, blocker, gate, hook};

fn of_cluster() -> Value {
    json!({ "hooks": [hook("first", "BeforeCluster"), hook("migrate", "AfterCluster"), hook("tidy", "Cleanup")] })
}

/// `a` has been replaced but for `a3`.
fn nearly_through() -> Site {
    let mut site = Site::new(of_cluster());
    assert_eq!(site.edit("a", "new").roll("a1"), Err(HookRunning));
    site.finish_job(None).replace("a1", "a4").replace("a2", "a5");
    site
}

#[test]
fn hooks_run_in_their_order_around_the_machine_and_the_cluster() {
    let moments = ["Cleanup", "AfterCluster", "AfterNode", "BeforeNode", "BeforeCluster", "BeforeCluster"];
    let names = ["tidy", "migrate", "back", "drain", "first", "second"];
    let mut site =
        Site::new(json!({ "hooks": names.iter().zip(moments).map(|(a, b)| hook(a, b)).collect::<Value>() }));
    let pool = site.pool("a");
    (pool.replicas, _) = (1, pool.members.split_off(1));

    assert_eq!(site.edit("a", "new").surge("a1"), Err(HookRunning));
    assert_eq!(site.finish_job(None).answer("a1"), Err(HookRunning));
    assert_eq!(site.finish_job(None).answer("a1"), Ok(()));
    assert_eq!(site.create("a4").boot("a4").roll("a1"), Err(HookRunning));
    assert_eq!(site.remediate("b1"), Err(Code::BudgetSpent), "the seat is spoken for");
    assert_eq!(site.stop_asking("b1").boot("b1").finish_job(None).answer("a1"), Ok(()));
    site.wipe("a1");
    assert_eq!((site.waits("Cluster/prod"), site.ledger.permits.len()), (Some(HookRunning), 1));
    assert_eq!(site.finish_job(None).finish_job(None).turns.rolling.len(), 1);
    assert!(site.finish_job(None).ledger.is_at_rest() && site.turns.rolling.is_empty());
    assert_eq!(site.launched, ["first", "second", "drain a1", "back a4", "migrate", "tidy"]);
}

#[test]
fn a_gate_that_the_hook_has_closed_does_not_keep_its_machine() {
    let mut site = Site::new(json!({ "hooks": [hook("drain", "BeforeNode")], "gates": gate(0) }));
    assert_eq!(site.edit("a", "new").roll("a1"), Err(Code::GateClosed));
    assert!(site.launched.is_empty());
    assert_eq!(site.set_gate(true).set_gate(false).finish_job(None).answer("a1"), Ok(()));
}

#[test]
fn a_failed_hook_halts_and_only_a_retry_runs_it_again() {
    let mut site = Site::new(json!({ "hooks": [hook("check", "BeforeNode"), hook("drain", "BeforeNode")] }));
    assert_eq!(site.edit("a", "new").roll("a1"), Err(HookRunning));
    site.finish_job(None).finish_job(Some("exit 1")).jobs().clear();
    assert_eq!(site.look().answer("a1"), Err(HookFailed));
    assert_eq!(site.retry().finish_job(None).answer("a1"), Ok(()));
    assert_eq!(site.launched, ["check a1", "drain a1", "drain a1"]);
}

#[test]
fn a_failed_migration_is_not_cleaned_up_after_until_it_is_retried() {
    let mut site = nearly_through();
    site.replace("a3", "a6").finish_job(Some("exit 1")).jobs().clear();
    assert_eq!(site.look().waits("Cluster/prod"), Some(HookFailed));
    assert!(site.retry().finish_job(None).finish_job(None).ledger.is_at_rest());
    assert_eq!(site.launched, ["first", "migrate", "migrate", "tidy"]);
}

#[test]
fn an_abort_cleans_up_even_after_a_failure_and_ends_no_later_run() {
    let mut site = nearly_through();
    let pool = site.fail("a").pool("a");
    (pool.paused, pool.aborted) = (true, true);
    assert!(site.look().finish_job(None).ledger.is_at_rest());
    assert!(site.ledger.halt.is_some() && site.turns.halt.is_some(), "the image is still bad");

    assert_eq!(site.retry().edit("c", "new").roll("c1"), Err(HookRunning));
    site.finish_job(None).replace("c1", "c4").replace("c2", "c5").replace("c3", "c6");
    assert!(site.finish_job(None).finish_job(None).ledger.is_at_rest());
    assert_eq!(site.launched, ["first", "tidy", "first", "migrate", "tidy"]);
}

#[test]
fn an_abort_stops_the_hook_that_runs() {
    let mut site = Site::new(of_cluster());
    assert_eq!(site.edit("a", "new").roll("a1"), Err(HookRunning));
    site.facts.aborted = Some(site.pass(1).now);
    site.stop_asking("a1").pool("a").paused = true;
    assert!(site.look().finish_job(None).ledger.is_at_rest());
    assert_eq!(site.launched, ["first", "tidy"]);
}

#[test]
fn a_change_that_is_taken_back_gets_only_the_clean_up_that_it_needs() {
    let mut site = Site::new(of_cluster());
    assert!(site.edit("a", "new").edit("a", "old").ledger.is_at_rest());
    assert_eq!(site.edit("a", "new").roll("a1"), Err(HookRunning));
    assert!(site.finish_job(None).edit("a", "old").finish_job(None).ledger.is_at_rest());
    assert_eq!(site.launched, ["first", "tidy"]);
}

#[test]
fn the_run_and_the_turn_last_between_two_stages_of_a_cluster_upgrade() {
    let mut site = nearly_through();
    site.facts.stages_left = true;
    assert_eq!(site.replace("a3", "a6").turns.rolling.len(), 1);
    site.edit("b", "new").replace("b1", "b4");
    assert_eq!(site.launched, ["first"]);
}

#[test]
fn a_change_that_comes_during_the_last_hooks_gets_a_run_of_its_own() {
    let mut site = nearly_through();
    assert_eq!(site.replace("a3", "a6").edit("b", "new").roll("b1"), Err(Code::PermitPending));
    assert_eq!(site.finish_job(None).finish_job(None).finish_job(None).answer("b1"), Ok(()));
    assert_eq!(site.launched, ["first", "migrate", "tidy", "first"]);
}

/// `a1` is in its hook, which has closed the gate.
fn in_hook() -> Site {
    let mut site = Site::new(json!({ "hooks": [hook("drain", "BeforeNode")], "gates": gate(0) }));
    assert_eq!(site.edit("a", "new").set_gate(true).roll("a1"), Err(HookRunning));
    site.set_gate(false);
    site
}

#[test]
fn a_machine_in_its_hooks_outlasts_the_window_and_a_short_interruption() {
    let mut site = in_hook();
    site.facts.whole = Admission::Shut { blocker: blocker(Code::OutsideWindow), opens: None };
    assert_eq!(site.stop_asking("a1").look().pass(299).roll("a1"), Err(HookRunning));
    assert_eq!(site.finish_job(None).answer("a1"), Ok(()));
    assert_eq!(site.launched, ["drain a1"]);
}

#[test]
fn hooks_that_the_machine_has_not_followed_soon_run_again_after_the_gates() {
    let paused = |site: &mut Site| {
        site.pool("a").paused = true;
        site.look().finish_job(None).pass(300).pool("a").paused = false;
    };
    let unused =
        |site: &mut Site| assert_eq!(site.finish_job(None).pass(300).answer("a1"), Err(Code::GateClosed));
    for delay in [paused as fn(&mut Site), unused] {
        let mut site = in_hook();
        delay(&mut site);
        assert!(site.look().ledger.waiting["a"].remedy.contains("if the hook drain has closed it"));
        assert_eq!(site.set_gate(true).finish_job(None).answer("a1"), Ok(()));
        assert_eq!(site.launched, ["drain a1"; 2]);
    }
}

#[test]
fn an_abort_of_the_last_hooks_cleans_up_once_they_have_stopped() {
    let mut site = Site::new(json!({ "hooks": [hook("back", "AfterNode"), hook("tidy", "Cleanup")] }));
    site.pool("a").members.truncate(1);
    site.pool("a").replicas = 1;
    site.edit("a", "new").replace("a1", "a4");
    site.facts.aborted_run = site.ledger.run.as_ref().map(|run| run.started);
    site.glance();
    assert!(site.jobs().is_empty(), "the clean-up has begun beside the hook");
    assert!(site.look().finish_job(None).ledger.is_at_rest());
    assert_eq!(site.launched, ["back a4", "tidy"]);
}

#[test]
fn a_clean_up_that_fails_is_shown_in_place_of_what_led_to_the_abort() {
    let mut site = nearly_through();
    let pool = site.fail("a").pool("a");
    (pool.paused, pool.aborted) = (true, true);
    assert_eq!(site.look().finish_job(Some("exit 1")).waits("Cluster/prod"), Some(HookFailed));
    assert!(site.retry().finish_job(None).ledger.is_at_rest());
}

#[test]
fn a_change_long_after_one_that_a_hold_left_unfinished_has_its_own_first_hooks() {
    let mut site = nearly_through();
    site.member("a3").kept = Some(blocker(Code::NodeHeld));
    assert_eq!(site.look().edit("b", "new").roll("b1"), Err(HookRunning));
    assert_eq!(site.launched, ["first"; 2]);
}
