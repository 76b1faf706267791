//! The lab, simulated hosts and scenarios. Internal to refit.

pub mod driver;
pub mod sim;
