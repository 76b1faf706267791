//! The scenarios of `docs/scenarios.md`. A name begins with the ids of the rows that it shows, or with a feature.

mod adoption;
mod chains;
mod claims;
mod controls;
mod data;
mod drains;
mod edits;
mod failed_joins;
mod faults;
mod fleet;
mod health;
mod hooks;
mod hosts;
mod in_place;
mod interruptions;
mod joins;
mod journey;
mod moving;
mod operation;
mod outages;
mod ownership;
mod plans;
mod policy;
mod policy_controls;
mod preflight;
mod real_updates;
mod releases;
mod remediation;
mod replaced;
mod restore;
mod reuse;
mod roles;
mod self_bootstrap;
mod self_managed;
mod sizes;
mod snapshots;
mod steps;
mod stores;
mod swap;
mod updates;
mod upgrades;
mod versions;
mod vip;

use anyhow::{Result, ensure};
use refit_e2e::management::upstream_data;
use refit_e2e::runner;

/// What a quick run keeps: those that guard quorum, hosts and addresses, and one of each other kind.
const QUICK: &[&str] = &[
    "a6_a14_",
    "a7_a_surge_without",
    "a16_a_kubelet_of_another_minor",
    "a18_",
    "adoption_",
    "b1_a_dead_joiners_voter",
    "b3_a_lone",
    "b4_",
    "b5_",
    "b6_",
    "b8_",
    "b9_",
    "b13_",
    "b14_",
    "b15_",
    "b16_",
    "b18_",
    "b21_",
    "chain_of_two",
    "controls_a_direct",
    "d2_d7_",
    "health_checks_reboot",
    "hooks_and_gates",
    "roles_work",
    "settled_",
    "snapshots_by_policy",
];

fn main() -> Result<std::process::ExitCode> {
    let files = [
        adoption::scenarios(),
        chains::scenarios(),
        claims::scenarios(),
        controls::scenarios(),
        data::scenarios(),
        drains::scenarios(),
        edits::scenarios(),
        failed_joins::scenarios(),
        faults::scenarios(),
        fleet::scenarios(),
        health::scenarios(),
        hooks::scenarios(),
        hosts::scenarios(),
        in_place::scenarios(),
        interruptions::scenarios(),
        joins::scenarios(),
        journey::scenarios(),
        moving::scenarios(),
        operation::scenarios(),
        outages::scenarios(),
        ownership::scenarios(),
        plans::scenarios(),
        policy::scenarios(),
        policy_controls::scenarios(),
        preflight::scenarios(),
        real_updates::scenarios(),
        releases::scenarios()?,
        remediation::scenarios(),
        restore::scenarios(),
        reuse::scenarios(),
        roles::scenarios(),
        self_bootstrap::scenarios(),
        self_managed::scenarios(),
        sizes::scenarios(),
        snapshots::scenarios(),
        stores::scenarios(),
        swap::scenarios(),
        updates::scenarios(),
        upgrades::scenarios(),
        versions::scenarios(),
        vip::scenarios(),
    ];
    let mut scenarios: Vec<_> = files.into_iter().flatten().collect();
    // Without upstream's data, some are not listed.
    for start in QUICK.iter().filter(|_| upstream_data().is_some()) {
        ensure!(scenarios.iter().any(|it| it.name.starts_with(start)), "no scenario begins with {start}");
    }
    if runner::is_quick() {
        scenarios.retain(|it| QUICK.iter().any(|start| it.name.starts_with(start)));
    }
    runner::main(scenarios)
}
