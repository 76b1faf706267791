//! Journeys, and the ClusterUpgrades that make them.

// Helpers fail a test as its own assertions do, but clippy knows only `#[test]` functions for tests.
#![cfg(test)]

mod edits;
mod failures;
mod governed;
mod images;
mod routes;
mod running;
mod timeouts;
mod upstream;
mod world;
