//! The `infrastructure` role: Metal3Cluster, Metal3Machine and their data. It writes BareMetalHosts, and leaves
//! the hardware to baremetal-operator.

mod cluster;
mod credentials;
mod data;
mod host;
mod machine;
mod moving;
mod node;
mod remediation;
mod reuse;

use std::sync::Arc;

pub(crate) use self::moving::OUR_PAUSE;
use crate::kit::Context;

pub async fn run(ctx: Arc<Context>) {
    tokio::join!(cluster::run(&ctx), machine::run(&ctx), data::cleanup::run(&ctx), remediation::run(&ctx));
}
