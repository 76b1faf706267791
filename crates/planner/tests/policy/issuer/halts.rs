//! A new machine that fails, and the ways on from there.

use refit_planner::Code;
use serde_json::json;

use super::site::{Site, gate};

/// `a4` was to replace `a1`, has a Node, and has failed.
fn halted(surge: bool) -> Site {
    let mut site = Site::new(json!({ "budget": 2, "gates": gate(0) }));
    site.edit("a", "new").edit("b", "new").set_gate(true);
    if surge {
        assert_eq!(site.surge("a1"), Ok(()));
    } else {
        assert_eq!(site.roll("a1"), Ok(()));
        site.wipe("a1");
    }
    site.create("a4").member("a4").node = Some("a4".into());
    site.fail("a");
    site
}

#[test]
fn a_halt_outlasts_its_cause_and_spares_the_failed_machine_but_no_other() {
    let mut site = halted(false);
    site.pool("a").failure = None;
    assert_eq!([site.roll("a2"), site.roll("b1"), site.remediate("a4")], [Err(Code::HostError); 3]);
    assert_eq!(site.waits("Cluster/prod"), Some(Code::HostError));
    assert_eq!(site.remediate("b2"), Ok(()));
    assert!(site.edit("b", "newer").ledger.halt.is_some(), "that is not the pool which has failed");
}

#[test]
fn a_retry_tries_one_more_machine_alone() {
    for surge in [false, true] {
        let mut site = halted(surge);
        site.wipe("a4").retry();
        assert_eq!(site.ledger.halt, None);
        if surge {
            assert_eq!(site.surge("a1"), Ok(()));
        }
        assert_eq!(site.create("a5").surge("a2"), Err(Code::BudgetSpent));
        assert!(site.fail("a").ledger.halt.is_some());
    }
}

#[test]
fn a_revert_removes_the_failed_machine_though_that_keeps_a_gate_closed() {
    for surge in [false, true] {
        let mut site = halted(surge);
        site.facts.budget = 1;
        site.pool("a").failure = None;
        assert_eq!(site.set_gate(false).edit("a", "old").edit("b", "old").roll("a4"), Ok(()));
        site.wipe("a4");
        if !surge {
            assert!(site.create("a5").ledger.run.is_some());
            site.boot("a5");
        }
        assert!(site.ledger.is_at_rest() && site.ledger.stages.is_empty(), "{:#?}", site.ledger);
        assert_eq!(site.turns, Default::default());
    }
}

#[test]
fn the_last_replacement_is_judged_too_and_a_settled_pool_is_not() {
    let mut site = Site::new(json!({}));
    assert_eq!(site.clone().fail("a").ledger.halt, None);
    // As an operator may, with no permit.
    site.edit("a", "new").replace("a1", "a4").replace("a2", "a5").wipe("a3").create("a6");
    assert!(site.fail("a").ledger.halt.is_some());
}

#[test]
fn a_failed_new_machine_is_not_remediated_though_the_halt_is_another_pools() {
    let mut site = Site::new(json!({}));
    assert_eq!(site.edit("c", "new").edit("a", "new").surge("c1"), Ok(()));
    assert_eq!(site.create("c4").fail("c").remediate("a1"), Ok(()));
    assert_eq!(site.wipe("a1").create("a4").fail("a").remediate("a4"), Err(Code::HostError));
}
