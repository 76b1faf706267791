//! How much of a window a machine needs.

use jiff::SignedDuration;
use refit_api::policy::{Job, Moment, UpgradePolicySpec};

use crate::forecast;
use crate::inventory::Inventory;

/// Each has the time for which the hooks of a Node may run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Expected {
    /// For one machine to come and another to go, in either order.
    pub whole: SignedDuration,
    /// For a machine to go whose replacement is there already.
    pub removal: SignedDuration,
}

impl Expected {
    /// By the median host, since one that once hung for hours would fit into no window.
    pub fn of(spec: &UpgradePolicySpec, inventory: &Inventory) -> Self {
        let (coming, going) = forecast::usual_seconds(inventory);
        let (whole, removal) = match spec.machine_seconds.map(u64::from) {
            Some(whole) => (whole, whole.saturating_mul(going).div_ceil(coming + going)),
            None => (coming + going, going),
        };
        let hooks = spec.hooks.iter().filter(|it| matches!(it.when, Moment::BeforeNode | Moment::AfterNode));
        let hooks: u64 =
            hooks.map(|it| u64::from(it.job.timeout_seconds.unwrap_or(Job::DEFAULT_TIMEOUT_SECONDS))).sum();
        let with_hooks = |own: u64| SignedDuration::from_secs((own + hooks).try_into().unwrap_or(i64::MAX));
        Self { whole: with_hooks(whole), removal: with_hooks(removal) }
    }
}
