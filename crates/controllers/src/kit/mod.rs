//! What every role is built from: shared caches, reads and writes, conditions, and the reconcile loop.

mod cache;
pub mod certificates;
mod context;
mod controller;
pub mod drain;
mod error;
mod index;
mod kinds;
mod metrics;
pub mod objects;
mod permits;
mod policies;
pub mod pool;
mod read;
pub mod report;
mod restoring;
mod workloads;
mod write;

pub use cache::Cache;
pub use context::{Context, Settings};
pub use controller::{Controller, in_seconds, look_again};
pub(crate) use error::call;
pub use error::{Error, Result};
pub use index::Tag;
pub use kinds::Kind;
pub use metrics::Metrics;
pub use read::Reader;
pub use restoring::after_restore;
pub use workloads::ClusterKey;
pub(crate) use workloads::routes;
