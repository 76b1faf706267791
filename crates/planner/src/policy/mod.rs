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
mod expected;
mod ledger;
mod overrides;
mod selection;
mod validation;
mod window;

pub use self::asks::{Ask, Asks, Need, Reason};
pub use self::expected::Expected;
pub use self::ledger::{Ledger, Permit};
pub use self::overrides::{declared_override, override_of};
pub use self::selection::{governing, selects};
pub use self::validation::{review, validate};
pub use self::window::{Shut, Windows};
