//! Draining a Machine's Node, for its deletion or for an update in place.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::cluster::{Cluster, Machine, MachineDrainRule};
use refit_planner::drain_rules::Rules;
use refit_planner::{Blocker, drain};
use refit_workload::Session;

use super::{Context, Result, objects};

pub struct Drain<'a> {
    pub ctx: &'a Context,
    pub cluster: Option<&'a Cluster>,
    pub machine: &'a Machine,
    pub session: &'a Session,
    pub node: &'a Node,
    pub now: Timestamp,
}

impl Drain<'_> {
    /// Takes one round, and says what is left.
    pub async fn pods(&self, started: Timestamp) -> Result<Option<Blocker>> {
        let round = async {
            let progress = self.session.drain(self.node, &self.rules().await?, self.now).await?;
            Ok(progress.blocker(&self.node.name_any(), started, self.now))
        };
        waits_if_failed(self.machine, round.await)
    }

    pub async fn volumes(&self) -> Result<Option<Blocker>> {
        let look = async {
            let attached = self.session.attached_volumes(self.node, &self.rules().await?, self.now).await?;
            Ok(drain::volumes_blocker(&self.node.name_any(), &attached))
        };
        waits_if_failed(self.machine, look.await)
    }

    async fn rules(&self) -> Result<Rules> {
        let Some(cluster) = self.cluster else { return Ok(Rules::default()) };
        let all = self.ctx.cached().all::<MachineDrainRule>(objects::namespace(self.machine)).await?;
        Ok(Rules::of(all.iter().map(|rule| &**rule), cluster, self.machine)?)
    }
}

/// A stage that fails is a stage that waits, so that the operator's timeout runs for it too.
pub fn waits_if_failed(machine: &Machine, outcome: Result<Option<Blocker>>) -> Result<Option<Blocker>> {
    outcome.or_else(|error| error.blocker(&objects::title(machine)).map(Some).ok_or(error))
}
