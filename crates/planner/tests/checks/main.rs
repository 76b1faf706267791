//! Each check of a plan, where it must object and where it must not.

// Helpers fail a test as its own assertions do, but clippy knows only `#[test]` functions for tests.
#![cfg(test)]

mod budgets;
mod case;
mod etcd;
mod hosts;
mod images;
mod local_data;
mod plans;
mod policies;
mod self_managed;
mod versions;
