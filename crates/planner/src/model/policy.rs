//! A [`World`] under a policy: its annotations, its issuer, and health checks that reboot.

use std::collections::BTreeMap;
use std::sync::Arc;

use refit_api::policy::{UpgradePolicy, UpgradePolicySpec};
use refit_api::updater::Updater;

use super::observe::{CONTROL_PLANE, at};
use super::{Machine, Owner, Reboot, Spec, Stage, Template, Update, World, Write};
use crate::deployment::{self, Strategy};
use crate::policy::{self, Ask, Asker, Asks, ClusterFacts, Leave, Ledger, Member, Need, Pool, Reason, Turns};
use crate::{Blocker, Code, Replica};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Governance {
    pub budget: usize,
    /// How often the operator has asked for a retry.
    pub retries: u32,
    pub ledger: Arc<Ledger>,
    pub(super) turns: Turns,
    /// By `Kind/name`, like `generations`.
    pub(super) asks: BTreeMap<String, Asks>,
    generations: BTreeMap<String, i64>,
}

impl Governance {
    pub fn new(budget: usize) -> Self {
        Self { budget, ..Self::default() }
    }

    pub(super) fn generation(&self, title: &str) -> i64 {
        self.generations.get(title).copied().unwrap_or_default()
    }

    pub(super) fn revise(&mut self, title: String) {
        *self.generations.entry(title).or_default() += 1;
    }

    /// Those of its present generation.
    pub(super) fn asks_of(&self, title: &str) -> Option<&[Ask]> {
        self.asks.get(title).filter(|it| it.generation == self.generation(title)).map(|it| &it.asks[..])
    }
}

pub(super) fn control_plane_title() -> String {
    format!("KubeadmControlPlane/{CONTROL_PLANE}")
}

pub(super) fn deployment_title(pool: &str) -> String {
    format!("MachineDeployment/{pool}")
}

pub(super) fn set_title(set: &str) -> String {
    format!("MachineSet/{set}")
}

fn machine_title(machine: &str) -> String {
    format!("Machine/{machine}")
}

impl World {
    /// Unlike assigning the spec, this gives each owner that it changes a new generation.
    pub fn edit(&mut self, spec: Spec) {
        if let Some(governance) = &mut self.governance {
            let pools = spec.pools.iter().filter(|(name, pool)| self.spec.pools.get(*name) != Some(pool));
            let plane = (spec.control_plane != self.spec.control_plane).then(control_plane_title);
            pools.map(|(name, _)| deployment_title(name)).chain(plane).for_each(|it| governance.revise(it));
        }
        self.spec = spec;
    }

    /// The seconds until the issuer would look again by itself.
    pub fn timer(&self) -> Option<i64> {
        Some(self.issue()?.wake?.as_second() - self.serial)
    }

    pub fn wait(&mut self, seconds: i64) {
        self.serial += seconds;
    }

    /// The new Machines that halt their stage, and that `refit retry` deletes. A host that has got as far as
    /// its broken image lets it stands for one that has run out of time.
    pub fn failed_machines(&self) -> impl Iterator<Item = &String> {
        let has_failed = |(name, machine): &(&String, &Machine)| {
            let Some((owner, template)) = self.stage_of(machine) else { return false };
            let stage = self.governance.as_ref().and_then(|it| it.ledger.stages.get(&owner));
            let system = self.server_of(name).and_then(|(_, server)| server.system.as_ref());
            let stuck = template.broken && system.is_some_and(|system| system.stage == Stage::Promoted);
            stage.is_some_and(|it| it.fingerprint == fingerprint(template) && it.after <= at(machine.created))
                && (machine.template == *template && machine.deletion.is_none())
                && (machine.condemned || stuck)
        };
        self.machines.iter().filter(has_failed).map(|(name, _)| name)
    }

    pub(super) fn leave(&self, title: &str, owner: &str) -> Leave {
        let Some(governance) = &self.governance else { return Leave::default() };
        let asked = governance.asks_of(title).unwrap_or_default().to_vec();
        let asker = Asker {
            title: title.into(),
            asked,
            owner: owner.into(),
            generation: governance.generation(owner),
        };
        Leave::under(Ledger::clone(&governance.ledger), asker, self.now())
    }

    /// The write that records these asks, unless they are on record.
    pub(super) fn ask(&self, asker: String, asks: Vec<Ask>) -> Option<Write> {
        let governance = self.governance.as_ref().filter(|it| it.asks_of(&asker) != Some(&asks[..]))?;
        Some(Write::Ask { asks: Asks { generation: governance.generation(&asker), asks }, asker })
    }

    pub(super) fn decide_check(&self, name: &str) -> Option<Write> {
        let (machine, title) = (name.to_owned(), machine_title(name));
        let ask = Ask { need: Need::Reboot, reason: Reason::Remediation, machine: Some(name.into()) };
        let seen = self.machines.get(name)?;
        match seen.reboot.filter(|_| seen.deletion.is_none()) {
            Some(Reboot::Wanted) if self.leave(&title, &title).allows(&ask) => {
                Some(Write::Reboot { machine })
            }
            Some(Reboot::Wanted) => self.ask(title, vec![ask]),
            _ if self.asks_reboot(name) => self.ask(title, Vec::new()),
            Some(Reboot::Begun) => Some(Write::Rebooted { machine }),
            None => None,
        }
    }

    pub(super) fn decide_issuer(&self) -> Option<Write> {
        let (governance, policy::Step { turns, ledger, touches, notices, .. }) =
            (self.governance.as_ref()?, self.issue()?);
        if turns != governance.turns {
            return Some(Write::Turns(turns.into()));
        }
        if ledger != *governance.ledger {
            return Some(Write::Ledger { ledger: ledger.into(), retries: governance.retries });
        }
        let notice = || {
            let (node, notice) = notices.into_iter().next()?;
            let is_on_it = |(name, it): &(&String, &Machine)| {
                it.node.as_ref() == Some(&node) && self.server_of(name).is_some()
            };
            let (name, machine) = self.machines.iter().find(is_on_it)?;
            Some((name.clone(), Update::Notice([machine.updater.notice.clone(), notice].into())))
        };
        let touch = touches.into_iter().next().map(|(machine, touch)| (machine, Update::Touch(touch)));
        touch.or_else(notice).map(|(machine, update)| Write::Update { machine, update })
    }

    fn issue(&self) -> Option<policy::Step> {
        let Governance { budget, retries, ledger, turns, .. } = self.governance.as_ref()?;
        let plane = &self.spec.control_plane;
        let plane = Pool {
            control_plane: true,
            ..self.pool(control_plane_title(), plane.replicas, &plane.template)?
        };
        let pools = self.spec.pools.keys().filter_map(|name| self.worker_pool(name));
        let pools: Vec<_> = [plane].into_iter().chain(pools).collect();
        let facts = ClusterFacts {
            cluster: "model".into(),
            budget: *budget,
            plan: pools.iter().map(|pool| pool.fingerprint.as_str()).collect(),
            pools,
            retry: Some(retries.to_string()),
            creating: !self.initialized,
            sees_nodes: self.api_is_up(),
            ..Default::default()
        };
        let updater = Some(Updater { allow_outage: Some(true), ..Default::default() });
        let spec = UpgradePolicySpec { gather_seconds: Some(0), updater, ..Default::default() };
        let policy = &UpgradePolicy::new("model", spec);
        // There are no pods to wait for.
        let drains = ledger.permits.iter().map(|permit| (permit.machine.clone(), None)).collect();
        let outside = &policy::Outside { drains, ..Default::default() };
        Some(policy::plan(&policy::State { policy, ledger, facts: &facts, turns, outside, now: self.now() }))
    }

    fn worker_pool(&self, name: &str) -> Option<Pool> {
        let (governance, spec) = (self.governance.as_ref()?, self.spec.pools.get(name)?);
        let mut pool = self.pool(deployment_title(name), spec.replicas, &spec.template)?;
        for (set, _) in self.sets.iter().filter(|(_, set)| set.pool == name) {
            let asks = governance.asks_of(&set_title(set));
            pool.behind |= asks.is_none();
            pool.asks.extend_from_slice(asks.unwrap_or_default());
        }
        let state = self.deployment_state(name)?;
        let own =
            if let deployment::Step::Wait(blocker) = deployment::plan(&state) { Some(blocker) } else { None };
        let mut reported = state.old.iter().chain(&state.current).flat_map(|set| &set.blocker).chain(&own);
        pool.awaits_control_plane =
            reported.any(|it| matches!(it.code, Code::ControlPlaneNotStable | Code::VersionSkew));
        pool.max_unavailable = spec.strategy.max_unavailable();
        pool.on_delete = spec.strategy == Strategy::OnDelete;
        Some(pool)
    }

    fn pool(&self, title: String, replicas: usize, template: &Template) -> Option<Pool> {
        let governance = self.governance.as_ref()?;
        let is_own = |machine: &Machine| self.stage_of(machine).is_some_and(|(owner, _)| owner == title);
        let own = self.machines.iter().filter(|(_, machine)| is_own(machine));
        let members: Vec<_> = own.map(|(name, machine)| self.member(name, machine, template)).collect();
        let failed = self.failed_machines().find(|name| members.iter().any(|member| member.name == **name));
        let failure =
            |name| Blocker::new(Code::MachineFailed, machine_title(name), "it has failed", "mend it");
        let asks = governance.asks_of(&title);
        Some(Pool {
            generation: governance.generation(&title),
            replicas,
            version: Some(template.version.to_string()),
            fingerprint: fingerprint(template),
            asks: asks.unwrap_or_default().to_vec(),
            behind: asks.is_none(),
            failure: failed.map(|name| failure(name)),
            members,
            title,
            ..Default::default()
        })
    }

    fn member(&self, name: &str, machine: &Machine, wanted: &Template) -> Member {
        let hold = || Blocker::new(Code::NodeHeld, machine_title(name), "it is held", "lift the hold");
        let Replica { available, mark, .. } = self.replica(name, machine);
        Member {
            name: name.into(),
            created: at(machine.created),
            node: machine.node.clone(),
            version: Some(machine.template.version.to_string()),
            outdated: machine.template != *wanted,
            deleting: machine.deletion.is_some(),
            available,
            mark: mark.map(|mark| *mark),
            node_facts: self.node_facts(name, machine),
            condemned: machine.condemned,
            rebooting: machine.reboot == Some(Reboot::Begun),
            asks_reboot: self.asks_reboot(name),
            kept: machine.held.then(hold),
            ..Default::default()
        }
    }

    fn asks_reboot(&self, machine: &str) -> bool {
        let asks = self.governance.as_ref().and_then(|it| it.asks_of(&machine_title(machine)));
        asks.is_some_and(|asks| !asks.is_empty())
    }

    /// The Machine's control plane or MachineDeployment, and what that asks for.
    fn stage_of(&self, machine: &Machine) -> Option<(String, &Template)> {
        let Owner::Set(set) = &machine.owner else {
            return Some((control_plane_title(), &self.spec.control_plane.template));
        };
        let pool = &self.sets.get(set)?.pool;
        Some((deployment_title(pool), &self.spec.pools.get(pool)?.template))
    }
}

fn fingerprint(Template { version, image, broken }: &Template) -> String {
    format!("{version} {image} {broken};")
}
