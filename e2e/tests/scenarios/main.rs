//! The scenarios of `docs/scenarios.md`. Each name begins with the ids of the rows that it shows.

mod hosts;

fn main() -> anyhow::Result<std::process::ExitCode> {
    refit_e2e::runner::main([hosts::scenarios()].into_iter().flatten().collect())
}
