//! Updating a machine where it stands: its packages, or its Kubernetes version.
//!
//! A policy's issuer leads each update. These are the things that it reads, and those that it leaves on
//! Machines and Nodes for the owners and the agent.

mod daemon_set;
mod mark;
mod node;
mod route;

pub use self::daemon_set::{DAEMON_SET, daemon_set};
pub use self::mark::{Mark, Touch, imaged_version};
pub use self::node::{BY_POLICY, NodeFacts, Notice};
pub use self::route::{Change, Route, Target, differences, outage};
