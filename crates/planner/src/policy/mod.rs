//! UpgradePolicy: who may take which machine out of service, and when.
//!
//! ```text
//! owner ── Asks, on itself ──▶ issuer ── Ledger, on the Cluster ──▶ owner ──▶ creates, deletes
//! ```
//!
//! An owner's planner still decides what is safe. Under a policy it asks before each step that
//! disrupts, and goes on only with a permit. One issuer for each cluster writes those into the
//! ledger, bound to the Cluster's resourceVersion. With no issuer nothing starts.

mod asks;
mod ledger;
mod selection;

pub use self::asks::{Ask, Asks, Need, Reason};
pub use self::ledger::{Ledger, Permit};
pub use self::selection::{governing, selects};
