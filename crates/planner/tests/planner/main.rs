//! The planners, by example and under seeded faults.

// Helpers fail a test as its own assertions do, but clippy knows only `#[test]` functions for tests.
#![cfg(test)]

mod control_plane;
mod departures;
mod deployment;
mod drain_rules;
mod fixtures;
mod gates;
mod handoff;
mod health;
mod hooks;
mod host;
mod machine_set;
mod outdated;
mod permits;
mod reboot;
mod remediation;
mod restore;
mod safety;
mod swap;
mod validation;
mod windows;
