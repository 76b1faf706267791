//! The forecast, by example and against the model.

// Helpers fail a test as its own assertions do, but clippy knows only `#[test]` functions for tests.
#![cfg(test)]

mod agreement;
mod dumps;
mod fixtures;
mod journeys;
mod manifests;
mod policies;
mod settling;
mod translation;
