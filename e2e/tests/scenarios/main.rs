//! The scenarios of `docs/scenarios.md`. Each name begins with the ids of the rows that it shows.

mod hosts;
mod interruptions;
mod replaced;
mod upgrades;

fn main() -> anyhow::Result<std::process::ExitCode> {
    refit_e2e::runner::main(
        [hosts::scenarios(), interruptions::scenarios(), upgrades::scenarios()]
            .into_iter()
            .flatten()
            .collect(),
    )
}
