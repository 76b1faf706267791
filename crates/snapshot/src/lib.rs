//! Snapshots: their format, and where they are kept. Internal to refit: nothing here is a stable API.
//!
//! ```text
//! etcd ──▶ Database ──▶ Draft ── tar, gzip, age ──▶ Store ── read back ──▶ sidecar ──▶ prune
//! ```
//!
//! The format itself is stable, and `docs/snapshots.md` describes it. No file is ever held in memory whole,
//! but for the small ones of a [`Draft`].

mod database;
mod digest;
mod encryption;
mod error;
mod format;
mod pack;
mod private;
mod store;
mod unpack;
mod work;

pub use self::database::{Database, Spool};
pub use self::digest::Digest;
pub use self::encryption::{Keys, Recipients};
pub use self::error::{Error, Result};
pub use self::format::{CA, ClusterName, DATABASE, Entry, FORMAT, Manifest, OBJECTS, Reason, Summary};
pub use self::pack::Draft;
pub use self::store::{Bucket, Credentials, Listing, Store};
