//! The process that runs the roles: leader election, probes, metrics and shutdown.

mod role;

pub use self::role::Role;

/// Where the manager is installed, unless it is told otherwise.
pub const SYSTEM_NAMESPACE: &str = "refit-system";
pub const HEALTH_PORT: u16 = 9440;
pub const METRICS_PORT: u16 = 8080;
pub const WEBHOOK_PORT: u16 = 9443;
