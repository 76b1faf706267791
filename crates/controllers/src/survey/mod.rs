//! Reading all that a plan needs, for the CLI and the `upgrade` role. Nothing here writes.

mod holdings;
pub mod images;
mod objects;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use kube::{Client, ResourceExt};
use refit_api::upgrade::Stage;
use refit_planner::checks::{self, Facts, Gap};
use refit_planner::inventory::Inventory;
use refit_planner::words;

pub use self::holdings::{Stock, management_stock, workload_stock};
pub use self::objects::{Error, Listing, kinds, listing, objects};
pub(crate) use self::objects::{Failure, list};
pub use self::workload::visit;

/// For each request to the management API server, which may have to call a conversion webhook.
const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub skip_images: bool,
    /// PEM files of the CAs that image servers may use, beside the system's.
    pub image_authorities: Vec<PathBuf>,
}

/// Asks the workload cluster and the image servers, unless no machine would come or go. What cannot be
/// found out is marked as unknown.
pub async fn facts(client: &Client, inventory: &Inventory, stages: &[Stage], options: &Options) -> Facts {
    let namespace = inventory.cluster.namespace().unwrap_or_else(|| client.default_namespace().into());
    let journey = (inventory.clone(), stages.to_vec());
    // It takes a forecast, which for a large cluster is too long for an async thread.
    let wanted = tokio::task::spawn_blocking(move || checks::wanted(&journey.0, &journey.1));
    let facts = match wanted.await.ok().flatten() {
        None => Facts::unknown(&Gap::new("no machine was expected to come or go", "plan again")),
        Some(wanted) => {
            let (facts, images) = tokio::join!(
                workload::facts(client, &namespace, inventory, wanted.apis),
                images::ask(&wanted, options)
            );
            Facts { images, ..facts }
        }
    };
    Facts { live: true, forbidden: inventory.refused.clone(), ..facts }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| words::quote(&error.to_string()), root_cause)
}
