//! Every rollout decision, as pure functions. Internal to refit.
//!
//! Each owning kind has a module with a `State`, a `Step` and a `plan` from the one to the other.
//! Nothing here has a client, a clock or randomness, so the controllers, the forecast and the model
//! tests all get the same answer for the same state.

pub mod address;
mod blocker;
mod cause;
pub mod checks;
mod command_line;
pub mod control_plane;
pub mod deletion;
pub mod deployment;
pub mod drain;
pub mod drain_rules;
pub mod forecast;
pub mod health;
pub mod host;
pub mod in_place;
pub mod inventory;
pub mod join;
pub mod journey;
pub mod kubeadm_config;
pub mod machine_set;
pub mod membership;
pub mod model;
pub mod node;
pub mod patch;
pub mod plan;
pub mod policy;
pub mod preflight;
pub mod progress;
#[cfg(test)]
mod properties;
pub mod reboot;
pub mod reference;
mod replica;
pub mod restore;
pub mod revision;
pub mod skew;
pub mod steer;
pub mod succession;
pub mod swap;
pub mod upgrade;
pub mod words;

pub use blocker::{Blocker, Code, Findings};
pub use cause::Cause;
pub use command_line::CommandLine;
pub use replica::Replica;

/// What is known of something that should be working. Unknown is not healthy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Healthy,
    Failing(String),
    Unknown(String),
}

impl Health {
    pub fn is_healthy(&self) -> bool {
        self.problem().is_none()
    }

    pub fn problem(&self) -> Option<&str> {
        match self {
            Self::Healthy => None,
            Self::Failing(why) | Self::Unknown(why) => Some(why),
        }
    }
}
