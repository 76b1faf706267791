//! The scenarios of `docs/scenarios.md`. A name begins with the ids of the rows that it shows, or with a feature.

mod claims;
mod drains;
mod edits;
mod hosts;
mod interruptions;
mod joins;
mod operation;
mod ownership;
mod replaced;
mod roles;
mod sizes;
mod steps;
mod upgrades;
mod versions;
mod vip;

fn main() -> anyhow::Result<std::process::ExitCode> {
    let files = [
        claims::scenarios(),
        drains::scenarios(),
        edits::scenarios(),
        hosts::scenarios(),
        interruptions::scenarios(),
        joins::scenarios(),
        operation::scenarios(),
        roles::scenarios(),
        ownership::scenarios(),
        sizes::scenarios(),
        upgrades::scenarios(),
        versions::scenarios(),
        vip::scenarios(),
    ];
    refit_e2e::runner::main(files.into_iter().flatten().collect())
}
