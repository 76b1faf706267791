//! refit beside upstream's real programs: `make interop UPSTREAM_BIN=DIR`. All of it runs in the lab.

mod clusterctl;
mod controllers;
mod operator;
#[path = "../scenarios/replaced.rs"]
mod replaced;

fn main() -> anyhow::Result<std::process::ExitCode> {
    let files = [clusterctl::scenarios(), controllers::scenarios(), operator::scenarios()];
    refit_e2e::runner::main(files.into_iter().flatten().collect())
}
