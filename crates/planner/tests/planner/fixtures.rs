//! Clusters to start from.

use refit_api::Version;
use refit_api::cluster::DeletionOrder;
use refit_planner::deployment::Strategy;
use refit_planner::model::{ControlPlane, Pool, Spec, Template};

pub fn template() -> Template {
    Template { version: Version::new(1, 33, 0), image: "old".into(), broken: false }
}

pub fn spec(replicas: usize, max_surge: usize) -> Spec {
    let template = template();
    let control_plane =
        ControlPlane { replicas, max_surge, template, failure_domains: Vec::new(), external_etcd: false };
    Spec { control_plane, pools: Default::default() }
}

pub fn pool(replicas: usize, strategy: Strategy) -> Pool {
    Pool { replicas, strategy, order: DeletionOrder::Random, template: template() }
}
