//! Carries out the issuer's part in updates in place.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use parking_lot::Mutex;
use refit_api::keys::annotation;
use refit_planner::Blocker;
use refit_planner::in_place::Touch;
use refit_planner::policy::{Permit, Step, UpdateStep};
use refit_workload::Session;
use serde_json::Value;

use super::view::View;
use crate::kit::drain::Drain;
use crate::kit::{ClusterKey, Context, Error, Result};

/// DaemonSets are not watched, so one that somebody has deleted is back within this time.
pub(super) const DAEMON_SET_SECONDS: i32 = 60;

/// When each cluster was last seen to have which DaemonSet.
#[derive(Default)]
pub(super) struct Deployed(Mutex<HashMap<ClusterKey, (Instant, Value)>>);

impl Deployed {
    pub async fn keep(&self, view: &View, session: &Session, wanted: &Value) -> Result<()> {
        let key = ObjectRef::from_obj(&*view.inventory.cluster);
        let lasts = Duration::from_secs(DAEMON_SET_SECONDS.unsigned_abs().into());
        if self.0.lock().get(&key).is_none_or(|(seen, known)| seen.elapsed() >= lasts || known != wanted) {
            session.deploy_updater(wanted).await?;
            self.0.lock().insert(key, (Instant::now(), wanted.clone()));
        }
        Ok(())
    }

    pub fn forget(&self, cluster: &ClusterKey) {
        self.0.lock().remove(cluster);
    }
}

impl View {
    /// Takes a round of the drain of this Machine's Node, and says what is left.
    pub async fn drain(&self, ctx: &Context, name: &str) -> Result<Option<Blocker>> {
        let stale = || Error::Stale(format!("Machine/{name}"));
        let (machine, session) =
            self.inventory.machines.get(name).zip(self.session.as_ref()).ok_or_else(stale)?;
        let node = machine.node_name().and_then(|node| session.node(node)).ok_or_else(stale)?;
        let update = self.ledger.permit(name).and_then(|permit| permit.update.as_ref()).ok_or_else(stale)?;
        let (cluster, now) = (Some(&*self.inventory.cluster), self.inventory.time());
        let drain = Drain { ctx, cluster, machine, session, node: &node, now };
        match drain.pods(update.since).await? {
            None => drain.volumes().await,
            left => Ok(left),
        }
    }

    /// Brings Machines and Nodes into line with a ledger that has been written.
    pub async fn post(&self, ctx: &Context, step: &Step) -> Result<()> {
        for (name, touch) in &step.touches {
            let Some(machine) = self.inventory.machines.get(name) else { continue };
            // Its image stays as it is, since a change there would wipe the host.
            if let Touch::Arrive(target) = touch
                && let Some(own) = self.inventory.infrastructure.get(&machine.spec.infrastructure_ref.name)
            {
                let from = (annotation::CLONED_FROM_NAME.into(), target.template.clone());
                ctx.update(own, |own| own.annotations_mut().extend([from])).await?;
            }
            ctx.update(machine, |machine| touch.apply(machine)).await?;
        }
        let Some(session) = &self.session else { return Ok(()) };
        for (name, notice) in &step.notices {
            // As it was judged, so that no go-ahead is overwritten unseen.
            if let Some(node) = self.nodes.iter().find(|node| node.metadata.name.as_ref() == Some(name)) {
                session.update_node(node, |node| notice.apply(node)).await?;
            }
        }
        let was_draining =
            |it: &&Permit| it.update.as_ref().is_some_and(|update| update.step == UpdateStep::Draining);
        for permit in self.ledger.permits.iter().filter(was_draining) {
            let node = self.inventory.machines.get(&permit.machine).and_then(|machine| machine.node_name());
            if let Some(node) = node.filter(|_| !step.drains.contains(&permit.machine)) {
                session.end_drain(node);
            }
        }
        Ok(())
    }
}
