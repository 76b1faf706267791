//! UpgradePolicy: its rules, and the issuer that applies them.

// Helpers fail a test as its own assertions do, but clippy knows only `#[test]` functions for tests.
#![cfg(test)]

mod issuer;
mod rules;
#[expect(dead_code, reason = "the journeys use more of it")]
#[path = "../journey/world.rs"]
mod world;
