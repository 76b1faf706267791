//! One workload cluster: its connection, Nodes, drains, etcd and add-ons. Internal to refit.
//!
//! A [`Workload`] keeps a [`Session`] open to whichever API server answers. This crate observes and
//! acts; the planner decides.

pub mod addons;
mod connection;
pub mod drain;
mod error;
pub mod etcd;
mod gates;
mod inspect;
mod jobs;
mod nodes;
mod patch;
mod session;
mod tunnel;
mod updater;

pub use connection::{Change, Routes, Unreachable, Workload};
pub use error::{Error, call};
pub use inspect::Visit;
pub use patch::merge_patch;
pub use session::Session;
