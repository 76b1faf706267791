//! Admission: defaults, refusals and warnings, served over a certificate that the manager issues.

/// The name of both webhook configurations, unless the manager is told otherwise.
pub const CONFIGURATION: &str = "refit";
pub(crate) const MUTATE_PATH: &str = "/mutate";
pub(crate) const VALIDATE_PATH: &str = "/validate";
