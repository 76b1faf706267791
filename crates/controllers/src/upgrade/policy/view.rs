//! All that one look of the issuer's goes by.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use refit_api::cluster::Cluster;
use refit_api::metal3::Metal3Remediation;
use refit_api::policy::{LocalData, UpgradePolicy};
use refit_planner::checks::Contents;
use refit_planner::inventory::Inventory;
use refit_planner::policy::job::Chore;
use refit_planner::policy::{self, ClusterFacts, Ledger, Outside, Peer, State, Step, Turns};
use refit_planner::{Blocker, Code};
use refit_workload::Session;

use super::Memory;
use crate::kit::{Context, Reader, Result, objects};
use crate::upgrade::observe;

pub(super) struct View {
    pub inventory: Inventory,
    /// An empty stand-in while it is in doubt which applies.
    pub policy: Arc<UpgradePolicy>,
    pub ledger: Ledger,
    pub turns: Turns,
    pub session: Option<Arc<Session>>,
    pub nodes: Vec<Arc<Node>>,
    /// A cluster of an earlier wave has work that its ledger does not show, so no watch tells of its end.
    pub knows_more_of_peers: bool,
    facts: ClusterFacts,
    outside: Outside,
}

impl View {
    /// `None` if the cluster has no policy, and nothing of an updater is left in it.
    pub async fn cached(ctx: &Context, memory: &Memory, cluster: &Cluster) -> Result<Option<Self>> {
        Self::read(ctx, ctx.cached(), memory, cluster).await
    }

    pub async fn live(ctx: &Context, memory: &Memory, cluster: &Cluster) -> Result<Option<Self>> {
        memory.volumes.forget(&ObjectRef::from_obj(cluster));
        Self::read(ctx, ctx.live(), memory, cluster).await
    }

    /// The ledger, then the asks, then what was made of them: an ask that has gone has left its trace by then.
    async fn read(
        ctx: &Context,
        reader: Reader<'_>,
        memory: &Memory,
        cluster: &Cluster,
    ) -> Result<Option<Self>> {
        let inventory = observe::inventory(reader, cluster).await?;
        let (cluster, namespace) = (&*inventory.cluster, objects::namespace(cluster));
        let governing = reader.governing(cluster).await?.transpose();
        let orphaned = governing.is_none();
        if orphaned && !Ledger::of(cluster).is_ok_and(|ledger| ledger.updater) {
            return Ok(None);
        }
        let governing = governing.unwrap_or_else(|| {
            let message = "it has left its policy, and the updates that were under way are being ended";
            Err(Blocker::new(Code::Updating, objects::title(cluster), message, "wait"))
        });
        let ledger = Ledger::of(cluster)?;
        let remediated =
            reader.all::<Metal3Remediation>(namespace).await?.iter().map(|it| it.name_any()).collect();

        let stand_in = || Arc::new(UpgradePolicy::new(&ledger.policy, Default::default()));
        let policy = governing.clone().unwrap_or_else(|_| stand_in());
        let turns = Turns::of(&policy);
        let mut facts = ClusterFacts::of(&policy, &inventory, &ledger, &remediated);
        facts.fault = governing.err().or(turns.clone().err()).or(facts.fault);
        facts.orphaned = orphaned;

        let (key, session) = (ObjectRef::from_obj(cluster), ctx.workload(cluster).await?);
        let mut outside = Outside { snapshot: memory.snapshots.outcome(&key), ..Outside::default() };
        let works = facts.fault.is_none() && (facts.is_busy() || !ledger.is_at_rest());
        match &session {
            Ok(session) if works => outside.sight = session.watch_policy(&policy.spec),
            Ok(session) => session.end_policy_watch(),
            Err(_) => {}
        }
        let minds_data = works && facts.is_busy() && policy.spec.local_data != Some(LocalData::Allow);
        if !minds_data {
            memory.volumes.forget(&key);
        }
        let contents = match &session {
            Ok(session) if minds_data => memory.volumes.read(&key, session).await,
            Ok(session) => Ok(Contents { nodes: session.nodes().state(), ..Contents::default() }),
            Err(unreachable) => Err(unreachable.clone()),
        };
        facts.mind(&policy, &inventory, contents.as_ref());

        let mut others = selected(reader, &policy).await?;
        others.retain(|other| other.metadata.name != cluster.metadata.name);
        outside.peers = others.iter().map(|other| Peer::of(&policy.spec, other)).collect();
        let (turns, session) = (turns.unwrap_or_default(), session.ok());
        Ok(Some(Self {
            inventory,
            policy,
            ledger,
            turns,
            session,
            nodes: contents.map(|contents| contents.nodes).unwrap_or_default(),
            knows_more_of_peers: false,
            facts,
            outside,
        }))
    }

    pub fn plan(&self) -> Step {
        let Self { policy, ledger, facts, turns, outside, .. } = self;
        policy::plan(&State { policy, ledger, facts, turns, outside, now: self.inventory.time() })
    }

    pub async fn plan_and_drain(&mut self, ctx: &Context) -> Result<Step> {
        let step = self.plan();
        if step.drains.is_empty() {
            return Ok(step);
        }
        for machine in step.drains {
            let left = self.drain(ctx, &machine).await?;
            self.outside.drains.insert(machine, left);
        }
        Ok(self.plan())
    }

    /// Whether the step does more than say what is waited for, and so must not rest on a cache.
    pub fn is_decided_by(&self, step: &Step) -> bool {
        let Ledger { waiting, kept, preferred, backlog, .. } = step.ledger.clone();
        step.ledger != Ledger { waiting, kept, preferred, backlog, ..self.ledger.clone() }
            || !(step.touches.is_empty() && step.notices.is_empty())
            || step.turns != self.turns
            || step.chores.iter().any(|chore| matches!(chore, Chore::Create(_)))
    }

    pub fn passes_waves(&self, step: &Step) -> bool {
        let cleared = |ledger: &Ledger| ledger.run.as_ref()?.cleared.clone();
        cleared(&step.ledger).is_some_and(|plan| cleared(&self.ledger) != Some(plan))
    }

    /// Finds the clusters ahead that have been edited, and whose own issuers have yet to look.
    pub async fn look_at_earlier_waves(&mut self, ctx: &Context) -> Result<()> {
        let namespace = objects::namespace(&*self.policy);
        for peer in self.outside.peers.iter_mut().filter(|it| it.wave < self.facts.wave && !it.unfinished) {
            let Some(cluster) = ctx.cached().get::<Cluster>(namespace, &peer.name).await? else { continue };
            let inventory = observe::inventory(ctx.live(), &cluster).await?;
            let facts = ClusterFacts::of(&self.policy, &inventory, &Ledger::default(), &BTreeSet::new());
            if facts.has_outdated() {
                (peer.unfinished, self.knows_more_of_peers) = (true, true);
                break;
            }
        }
        Ok(())
    }
}

/// The policy's Clusters, by name, less those that are being deleted.
pub(super) async fn selected(reader: Reader<'_>, policy: &UpgradePolicy) -> Result<Vec<Arc<Cluster>>> {
    // A stand-in has none.
    let Some(namespace) = &policy.metadata.namespace else { return Ok(Vec::new()) };
    let mut clusters = reader.all::<Cluster>(namespace).await?;
    clusters.retain(|cluster| policy::selects(policy, cluster) && !objects::is_deleting(&**cluster));
    Ok(clusters)
}
