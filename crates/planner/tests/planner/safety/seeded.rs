//! Random interleavings of the controllers, the hosts, an operator and faults.
//!
//! `REFIT_MODEL_SEEDS=5000` runs that many seeds for each kind of cluster, and `REFIT_MODEL_SEED=17` one.

use super::run::Run;
use super::setting;

const DEFAULT_SEEDS: u64 = 25;
/// These clusters are larger, and roll a machine at a time.
const DEFAULT_GOVERNED_SEEDS: u64 = 6;

fn explore(members: usize, external_etcd: bool) {
    play(DEFAULT_SEEDS, |seed| Run::new(seed, members, external_etcd));
}

fn explore_under(budget: usize) {
    let (peak, reboots) = play(DEFAULT_GOVERNED_SEEDS, |seed| Run::governed(seed, budget));
    if setting("REFIT_MODEL_SEED").is_none() {
        assert!(peak >= budget, "no run had more than {peak} out at once");
        assert!(reboots > 0, "no update has rebooted a host");
    }
}

/// Returns the most machines that refit had out at once under a policy, and how many hosts updates rebooted.
fn play(seeds: u64, run: impl Fn(u64) -> Run) -> (usize, usize) {
    let (all, mut peak, mut reboots) = (0..setting("REFIT_MODEL_SEEDS").unwrap_or(seeds), 0, 0);
    let failure = |seed| {
        let mut run = run(seed);
        let verdict = run.play();
        (peak, reboots) = (peak.max(run.auditor.peak), reboots + run.auditor.reboots);
        let violation = verdict.err()?;
        Some((format!("REFIT_MODEL_SEED={seed}: {violation}"), run.trace))
    };
    let mut failures: Vec<_> =
        setting("REFIT_MODEL_SEED").map_or(all, |seed| seed..seed + 1).filter_map(failure).take(20).collect();
    failures.sort_by_key(|(_, trace)| trace.len());
    if let Some((_, shortest)) = failures.first() {
        let seeds: Vec<_> = failures.iter().map(|(seed, _)| seed.as_str()).collect();
        panic!("{}\n\nThe trace is the first of these:\n{}", shortest.join("\n"), seeds.join("\n"));
    }
    (peak, reboots)
}

#[test]
fn the_invariants_hold_from_one_stacked_member() {
    explore(1, false);
}

#[test]
fn the_invariants_hold_from_three_stacked_members() {
    explore(3, false);
}

#[test]
fn the_invariants_hold_from_five_stacked_members() {
    explore(5, false);
}

#[test]
fn the_invariants_hold_from_one_machine_with_external_etcd() {
    explore(1, true);
}

#[test]
fn the_invariants_hold_from_three_machines_with_external_etcd() {
    explore(3, true);
}

#[test]
fn the_invariants_hold_from_five_machines_with_external_etcd() {
    explore(5, true);
}

#[test]
fn reimaging_reboots_and_remediation_keep_to_a_budget_of_one() {
    explore_under(1);
}

#[test]
fn reimaging_reboots_and_remediation_keep_to_a_budget_of_two() {
    explore_under(2);
}

#[test]
fn reimaging_reboots_and_remediation_keep_to_a_budget_of_three() {
    explore_under(3);
}

#[test]
fn a_seed_replays_exactly() {
    let [first, second] = [(); 2].map(|()| {
        let mut run = Run::new(1, 3, false);
        run.play().unwrap();
        (run.trace, run.world)
    });
    assert!(first == second);
}
