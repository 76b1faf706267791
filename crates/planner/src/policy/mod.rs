//! UpgradePolicy: who may take which machine out of service, and when.
//!
//! ```text
//! owner ── Asks, on itself ──▶ issuer ── Ledger, on the Cluster ──▶ owner ──▶ creates, deletes
//! ```
//!
//! An owner's planner still decides what is safe. Under a policy it asks before each step that
//! disrupts, and goes on only with a permit. One issuer for each cluster writes those into the
//! ledger, bound to the Cluster's resourceVersion. With no issuer nothing starts.

mod approval;
mod asks;
mod enforcement;
mod expected;
mod fingerprint;
pub mod gate;
mod holds;
mod issuer;
pub mod job;
mod leave;
mod ledger;
mod order;
mod overrides;
mod preview;
mod selection;
mod stored;
mod turns;
mod update;
mod validation;
mod window;

pub use self::approval::{approval_of, is_approved};
pub use self::asks::{Ask, Asks, Need, Reason};
pub use self::enforcement::enforced;
pub use self::expected::Expected;
pub(crate) use self::fingerprint::digest;
pub use self::fingerprint::{fingerprint, plan_of};
pub use self::holds::{accepts_data, hold_of};
pub use self::issuer::{
    Admission, ClusterFacts, Deployment, DrainLimits, Member, News, Note, Outside, Peer, Pool, SnapshotOrder,
    State, Step, plan, wave_of,
};
pub use self::leave::{Asker, Leave};
pub use self::ledger::{Halted, Ledger, Permit, Phase, Progress, Run, Snapshot, Stage};
pub use self::order::{budget, pool_order, pool_rank};
pub use self::overrides::{declared_override, override_of};
pub use self::preview::{Preview, Wanted};
pub use self::selection::{governing, selects};
pub use self::turns::{FleetHalt, Turns};
pub use self::update::{Backlog, Update, UpdateStep};
pub use self::validation::{review, validate};
pub use self::window::{Shut, Windows};
