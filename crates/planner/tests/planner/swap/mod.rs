//! `swap`, against a model in which hosts are full, scaling down takes the worst pod and autoscalers fight back.

mod contents;
mod controllers;
mod courses;
mod objects;
mod previews;
mod store;
mod world;

use refit_planner::Blocker;

/// Each as `Code object`.
fn named(findings: &[Blocker]) -> Vec<String> {
    findings.iter().map(|it| format!("{} {}", it.code, it.object)).collect()
}
