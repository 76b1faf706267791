//! The rules that hosts and etcd follow, written once for forecasts, model tests and simulated hosts,
//! and a [`World`] in which the planners run against them.

mod decide;
pub mod etcd;
pub mod host;
mod objects;
mod observe;
mod policy;
mod run;
mod server;
mod updater;
mod world;
mod write;

pub use self::decide::Controller;
pub use self::objects::{ControlPlane, Deletion, Machine, Owner, Pool, Reboot, Set, Spec, Template};
pub use self::policy::Governance;
pub use self::run::{Run, run};
pub use self::server::{Failure, Server, Stage, System};
pub use self::updater::{Update, Updater};
pub use self::world::{Action, World};
pub use self::write::Write;
