//! The Cluster API and Metal3 resources that refit serves, at `v1beta2`.
//!
//! ```text
//! Cluster ─┬─ Metal3Cluster
//!          ├─ KubeadmControlPlane ──────────────┬─ Machine ─┬─ KubeadmConfig
//!          └─ MachineDeployment ── MachineSet ──┘           └─ Metal3Machine ── BareMetalHost
//! ```
//!
//! The structs follow upstream's schemas and gain fields as those do, so build them with
//! `..Default::default()`. Items hidden from these docs are internal to refit.

#![expect(clippy::duplicated_attributes, reason = "clippy takes two printer columns of one type for twins")]

#[macro_use]
mod schema;

#[doc(hidden)]
pub mod admission;
pub mod bootstrap;
pub mod cluster;
pub mod common;
pub mod conditions;
pub mod control_plane;
#[doc(hidden)]
pub mod conversion;
pub mod host;
pub mod ipam;
pub mod keys;
pub mod metal3;
#[doc(hidden)]
pub mod node_update;
pub mod policy;
#[cfg(test)]
mod properties;
#[doc(hidden)]
pub mod unsupported;
pub mod updater;
pub mod upgrade;
pub mod version;

pub use version::Version;
