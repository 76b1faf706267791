//! Several clusters under one policy.

use refit_planner::Code::{self, FleetHalted, FleetTurn};
use refit_planner::policy::{Peer, Turns};
use serde_json::{Value, json};

use super::site::{Site, blocker};

struct Fleet {
    sites: Vec<Site>,
    turns: Turns,
}

impl Fleet {
    /// One cluster in each of these waves. All have had `a` edited, and none has asked yet.
    fn new(rules: Value, waves: &[usize]) -> Self {
        let site = |(index, wave): (usize, &usize)| {
            let mut site = Site::new(json!({ "fleet": rules }));
            (site.facts.cluster, site.facts.wave) = (format!("site-{index}"), *wave);
            site.edit("a", "new");
            site
        };
        Self { sites: waves.iter().enumerate().map(site).collect(), turns: Turns::default() }
    }

    /// Lets one cluster's issuer look, with what the others have written.
    fn at<T>(&mut self, index: usize, act: impl FnOnce(&mut Site) -> T) -> T {
        let peer = |Site { facts, ledger, .. }: &Site| Peer {
            name: facts.cluster.clone(),
            wave: facts.wave,
            plan: ledger.run.as_ref().map(|run| run.plan.clone()),
            unfinished: ledger.run.is_some(),
            halt: ledger.halt.clone(),
        };
        let mut peers: Vec<_> = self.sites.iter().map(peer).collect();
        peers.remove(index);
        let site = &mut self.sites[index];
        (site.outside.peers, site.turns) = (peers, self.turns.clone());
        let outcome = act(site);
        self.turns = site.look().turns.clone();
        outcome
    }

    /// What each is told, if it asks for this machine.
    fn roll(&mut self, machine: &str) -> Vec<Result<(), Code>> {
        (0..self.sites.len()).map(|index| self.at(index, |site| site.roll(machine))).collect()
    }

    fn answer(&mut self, index: usize) -> Result<(), Code> {
        self.at(index, |site| site.look().answer("a1"))
    }

    fn finish(&mut self, index: usize) {
        self.at(index, |site| site.replace("a1", "a4").replace("a2", "a5").replace("a3", "a6").now);
    }

    fn fail(&mut self, index: usize) {
        self.at(index, |site| site.wipe("a1").create("a4").fail("a").now);
    }

    /// Three clusters, of which the first has failed.
    fn halted() -> Self {
        let mut fleet = Self::new(json!({}), &[0; 3]);
        fleet.roll("a1");
        fleet.fail(0);
        assert_eq!([1, 2].map(|index| fleet.answer(index)), [Err(FleetHalted); 2]);
        fleet
    }
}

#[test]
fn as_many_roll_as_the_policy_says_and_a_wave_waits_for_all_of_the_one_before() {
    let mut fleet = Fleet::new(json!({ "maxConcurrent": 2 }), &[1, 0, 0, 0]);
    assert_eq!(fleet.roll("a1"), [Err(FleetTurn), Ok(()), Ok(()), Err(FleetTurn)]);
    fleet.finish(1);
    fleet.finish(2);
    assert_eq!([0, 3].map(|index| fleet.answer(index)), [Err(FleetTurn), Ok(())]);
    fleet.finish(3);
    assert_eq!(fleet.answer(0), Ok(()));
}

#[test]
fn a_turn_is_kept_between_machines_and_given_up_when_only_held_ones_are_left() {
    let mut fleet = Fleet::new(json!({}), &[0, 0, 1]);
    fleet.at(0, |site| site.replace("a1", "a4").replace("a2", "a5").now);
    assert_eq!(fleet.at(1, |site| site.roll("a1")), Err(FleetTurn));
    fleet.at(0, |site| site.member("a3").kept = Some(blocker(Code::NodeHeld)));
    fleet.finish(1);
    assert_eq!(fleet.at(2, |site| site.roll("a1")), Err(FleetTurn));
}

#[test]
fn a_turn_that_was_taken_just_before_a_crash_is_used_or_given_back() {
    let mut site = Site::new(json!({}));
    let before = site.edit("a", "new").ledger.clone();
    assert_eq!(site.roll("a1"), Ok(()));
    site.ledger = before;
    assert_eq!(site.clone().look().answer("a1"), Ok(()));
    assert!(site.stop_asking("a1").look().turns.rolling.is_empty());
}

#[test]
fn after_a_retry_the_failed_cluster_goes_on_before_any_other() {
    let mut fleet = Fleet::halted();
    fleet.at(0, |site| site.wipe("a4").retry().now);
    assert_eq!((fleet.answer(1), &fleet.turns.halt), (Err(FleetTurn), &None));
}

#[test]
fn taking_the_change_back_in_the_failed_cluster_lets_it_loose_on_no_other() {
    let mut fleet = Fleet::halted();
    fleet.at(0, |site| {
        site.wipe("a4").pool("a").failure = None;
        assert!(site.edit("a", "old").create("a5").boot("a5").ledger.is_at_rest());
    });
    assert_eq!(fleet.at(1, |site| site.edit("a", "mended").roll("a1")), Ok(()));
    fleet.finish(1);
    assert_eq!(fleet.answer(2), Err(FleetHalted));
    fleet.at(2, |site| site.edit("a", "old").now);
    assert_eq!(fleet.turns, Turns::default());
}

#[test]
fn a_correction_that_fails_too_halts_all_again() {
    let mut fleet = Fleet::halted();
    for (index, answer) in [(1, Ok(())), (2, Err(FleetTurn))] {
        assert_eq!(fleet.at(index, |site| site.edit("a", "mended").roll("a1")), answer);
    }
    fleet.fail(1);
    assert_eq!(fleet.answer(2), Err(FleetHalted));
}

#[test]
fn a_cluster_that_the_commit_reaches_late_is_halted_too() {
    let mut fleet = Fleet::halted();
    let mut late = Site::new(json!({}));
    late.facts.cluster = "late".into();
    fleet.sites.push(late);
    assert_eq!(fleet.at(3, |site| site.look().edit("a", "new").roll("a1")), Err(FleetHalted));
    assert_eq!(fleet.at(3, |site| site.remediate("b1")), Ok(()));
}

#[test]
fn of_two_failures_a_retry_ends_only_its_own() {
    let mut fleet = Fleet::new(json!({ "maxConcurrent": 2 }), &[0; 3]);
    fleet.roll("a1");
    fleet.fail(0);
    fleet.fail(1);
    fleet.at(0, |site| site.wipe("a4").retry().now);
    assert_eq!(fleet.answer(2), Err(FleetHalted));
    fleet.at(1, |_| ());
    assert_eq!(fleet.turns.halt.unwrap().cluster, "site-1");
}

#[test]
fn the_others_go_on_if_the_failed_cluster_is_deleted_or_the_policy_says_so() {
    let mut fleet = Fleet::halted();
    fleet.sites.remove(0);
    assert_eq!(fleet.answer(0), Ok(()));

    let mut fleet = Fleet::new(json!({ "haltOnFailure": false }), &[0; 2]);
    fleet.roll("a1");
    fleet.fail(0);
    assert_eq!(fleet.answer(1), Ok(()));
}

#[test]
fn neither_the_rest_of_a_late_commit_nor_another_pools_edit_releases_a_cluster() {
    let mut fleet = Fleet::halted();
    let mut late = Site::new(json!({ "gatherSeconds": 5 }));
    late.facts.cluster = "late".into();
    fleet.sites.push(late);
    fleet.at(3, |site| {
        site.edit("a", "no template").pass(1).edit("a", "new").pass(60).edit("b", "new").pass(60).now
    });
    assert_eq!(fleet.at(3, |site| site.roll("a1")), Err(FleetHalted));
    assert_eq!(fleet.at(3, |site| site.edit("a", "mended").pass(5).roll("a1")), Ok(()));
}

#[test]
fn a_new_change_waits_for_the_earlier_waves_though_the_last_is_still_rolling() {
    let mut fleet = Fleet::new(json!({}), &[0, 1]);
    fleet.finish(0);
    fleet.at(1, |site| site.replace("a1", "a4").now);
    for index in [0, 1] {
        fleet.at(index, |site| site.edit("b", "new").now);
    }
    assert_eq!(fleet.at(1, |site| site.roll("a2")), Err(FleetTurn));
    assert_eq!(fleet.at(0, |site| site.roll("b1")), Ok(()));
}

#[test]
fn workers_that_wait_for_a_held_control_plane_keep_no_turn() {
    let mut site = Site::new(json!({}));
    site.edit("c", "new").edit("a", "new").pool("a").awaits_control_plane = true;
    assert_eq!(site.replace("c1", "c4").replace("c2", "c5").turns.rolling.len(), 1);
    site.member("c3").kept = Some(blocker(Code::NodeHeld));
    assert!(site.look().turns.rolling.is_empty());
}
