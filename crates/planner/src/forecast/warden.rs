//! A policy's pace: when each step may begin, by the budget, the order of pools, holds, soaks and windows.
//!
//! The limits come from the functions that the issuer uses. Its ledger is left out, since a forecast has
//! no crashes and no stale reads: the seats that are taken follow from counting an owner's machines.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use refit_api::policy::{Override, UpgradePolicy, UpgradePolicySpec};
use refit_api::upgrade::Stage;

use super::Holders;
use super::census::Census;
use crate::inventory::{Inventory, title};
use crate::policy::{self, Expected, Reason, Shut, Windows};
use crate::{Blocker, Code, words};

#[derive(Clone, Copy)]
pub(super) enum Move {
    /// A machine beyond `replicas`.
    Surge,
    Remove {
        reason: Reason,
        serves: bool,
    },
}

pub(super) struct Warden {
    pub policy: UpgradePolicy,
    /// When the plan begins.
    now: Timestamp,
    budget: usize,
    windows: Windows,
    lift: Option<Override>,
    expected: Expected,
    /// By the Machine's name.
    held: BTreeMap<String, Blocker>,
    /// By `Kind/name`.
    owners: BTreeMap<String, Standing>,
    /// The owners with machines to replace, by rank. Only the first may.
    rolling: BTreeMap<usize, String>,
    /// When to ask which owner again.
    alarms: BTreeMap<String, u64>,
    /// When the gates began to soak.
    since: u64,
    /// The held machines that would have gone.
    pub kept: BTreeSet<String>,
    /// The first wait for a window.
    pub shut: Option<Blocker>,
    /// That an upgrade in place takes the API away.
    pub outage: Option<Blocker>,
}

#[derive(Default)]
struct Standing {
    rank: usize,
    /// `None` until it has been counted in this stage.
    seats: Option<usize>,
    /// Its machines that are down or going.
    out: usize,
    /// The first machine of its stage is through.
    proven: bool,
    refusal: Option<Blocker>,
}

impl Warden {
    /// `None` also if the policy cannot be followed, which blocks a plan.
    pub fn of(inventory: &Inventory, holders: &Holders) -> Option<Self> {
        let policy = inventory.policy().ok().flatten().filter(|it| policy::validate(it).is_empty())?;
        let labelled =
            |(name, machine): (&String, _)| Some((name.clone(), policy::hold_of(policy, machine, None)?));
        let machines = inventory.machines.iter().map(|(name, machine)| (name, &**machine));
        let ranked = policy::pool_order(policy, inventory).into_iter().enumerate();
        Some(Self {
            policy: policy.clone(),
            now: inventory.time(),
            budget: policy::budget(policy, inventory),
            windows: Windows::of(policy).ok()?,
            lift: policy::declared_override(&inventory.cluster).ok().flatten(),
            expected: Expected::of(&policy.spec, inventory),
            held: machines.filter_map(labelled).chain(holders.held.clone()).collect(),
            owners: ranked.map(|(rank, it)| (it.title(), Standing { rank, ..Standing::default() })).collect(),
            rolling: BTreeMap::new(),
            alarms: BTreeMap::new(),
            since: 0,
            kept: BTreeSet::new(),
            shut: None,
            outage: None,
        })
    }

    /// Takes note of a stage's edit, which has been made.
    pub fn begin(&mut self, clock: u64, inventory: &Inventory, stage: &Stage) {
        let gather = self.policy.spec.gather_seconds.unwrap_or(UpgradePolicySpec::DEFAULT_GATHER_SECONDS);
        self.since = clock + u64::from(gather);
        if stage.patch.0["spec"].get("replicas").is_some() {
            self.budget = policy::budget(&self.policy, inventory);
        }
        if let Some(standing) = self.owners.get_mut(&stage.title()) {
            (standing.seats, standing.proven) = (None, false);
        }
    }

    pub fn hold(&self, machine: &str) -> Option<&Blocker> {
        self.held.get(machine)
    }

    /// Why the owner's last step was not let through.
    pub fn refusal(&self, owner: &str) -> Option<&Blocker> {
        self.owners.get(owner)?.refusal.as_ref()
    }

    /// Takes note of where an owner stands, before each of its steps and after the last.
    pub fn look(&mut self, clock: u64, owner: &str, census: &Census) {
        let Some(standing) = self.owners.get_mut(owner) else { return };
        match standing.seats.replace(census.seats()) {
            None => standing.proven = census.current > 0,
            Some(before) if before > census.seats() => (standing.proven, self.since) = (true, clock),
            Some(_) => {}
        }
        standing.out = census.deleting + census.down;
        standing.refusal = census
            .kept
            .first()
            .filter(|_| census.due == 0)
            .and_then(|machine| self.held.get(machine))
            .cloned();
        self.kept.extend(census.kept.iter().cloned());
        self.alarms.remove(owner);
        if census.due > 0 {
            self.rolling.entry(standing.rank).or_insert_with(|| owner.into());
        } else if census.deleting + census.coming == 0
            && self.rolling.remove(&standing.rank).is_some()
            && let Some(next) = self.rolling.values().next()
        {
            self.alarms.insert(next.clone(), clock);
        }
    }

    /// Whether the owner may take this step now. If it will be able to later, it is woken then.
    pub fn lets(&mut self, clock: u64, owner: &str, census: &Census, step: Move) -> bool {
        let (reason, takes) = match step {
            // No surge is made for a machine that is held.
            Move::Surge if census.surge() >= census.due => return false,
            Move::Surge => (Reason::Rollout, self.expected.whole),
            Move::Remove { reason, .. } if census.serving > census.replicas => {
                (reason, self.expected.removal)
            }
            Move::Remove { reason, .. } => (reason, self.expected.whole),
        };
        let start = self.room(owner, census, step, reason).and_then(|()| self.start(clock, reason, takes));
        match start {
            Ok(start) if start > clock => {
                let alarm = self.alarms.entry(owner.into()).or_insert(start);
                *alarm = start.min(*alarm);
                false
            }
            Ok(_) => {
                if matches!(step, Move::Remove { .. }) && reason != Reason::Remediation {
                    self.since = clock;
                }
                true
            }
            Err(blocker) => {
                self.refuse(owner, blocker);
                false
            }
        }
    }

    /// Whether the owner is kept from deleting this machine.
    pub fn keeps(&mut self, owner: &str, machine: &str) -> bool {
        let Some(hold) = self.held.get(machine).cloned() else { return false };
        self.kept.insert(machine.into());
        self.refuse(owner, hold);
        true
    }

    pub fn is_still(&self) -> bool {
        self.alarms.is_empty()
    }

    /// The next owner to wake and the time for that, if that is before the next thing that happens.
    pub fn wake(&mut self, before: Option<u64>) -> Option<(u64, String)> {
        let (time, owner) = self.alarms.iter().map(|(owner, time)| (*time, owner)).min()?;
        let owner = before.is_none_or(|next| time < next).then(|| owner.clone())?;
        self.alarms.remove(&owner);
        Some((time, owner))
    }

    pub fn refuse(&mut self, owner: &str, blocker: Blocker) {
        if let Some(standing) = self.owners.get_mut(owner) {
            standing.refusal = Some(blocker);
        }
    }

    fn room(&self, owner: &str, census: &Census, step: Move, reason: Reason) -> Result<(), Blocker> {
        let is_rollout = reason == Reason::Rollout;
        if let Some(first) = self.rolling.values().next().filter(|first| is_rollout && *first != owner) {
            let message = format!("it waits for the rollout of {first}");
            return Err(Blocker::new(Code::PoolOrder, owner, message, "mend what that waits for"));
        }
        let alone = is_rollout && self.owners.get(owner).is_some_and(|standing| !standing.proven);
        let seats = if alone { 1 } else { self.budget };
        let elsewhere = self.owners.iter().filter(|(other, _)| *other != owner).map(|(_, it)| it.out);
        let can_spare = census.out() + elsewhere.sum::<usize>() < self.budget;
        let fits = match step {
            // A machine that is down anyway needs only a seat.
            Move::Surge => census.seats() < seats && (can_spare || census.down > 0),
            Move::Remove { serves: false, .. } => census.deleting < self.budget,
            // One whose replacement serves has its seat already.
            Move::Remove { .. } if census.serving > census.replicas => census.deleting < seats && can_spare,
            Move::Remove { .. } => census.seats() < seats && can_spare,
        };
        fits.then_some(()).ok_or_else(|| {
            let budget = words::count(self.budget, "machine");
            let message = format!("{} lets {budget} be out at once, and so many are", title(&self.policy));
            Blocker::new(
                Code::BudgetSpent,
                owner,
                message,
                "mend the machines that are down, or raise spec.budget",
            )
        })
    }

    /// The time before which work that `takes` so long cannot start.
    fn start(&mut self, clock: u64, reason: Reason, takes: SignedDuration) -> Result<u64, Blocker> {
        let soak = self.policy.spec.gates.iter().filter_map(|gate| gate.soak_seconds).max().unwrap_or(0);
        let soaked = self.since + u64::from(soak);
        match reason {
            Reason::Remediation => return Ok(clock),
            Reason::Rollout | Reason::Packages if soaked <= clock => {}
            Reason::Rollout | Reason::Packages | Reason::Surplus => return Ok(soaked),
        }
        match self.windows.fit(&Ok(self.lift.clone()), super::after(self.now, clock), takes) {
            Ok(_) => Ok(clock),
            Err(Shut { blocker, opens: None }) => Err(blocker),
            Err(Shut { blocker, opens: Some(opens) }) => {
                self.shut.get_or_insert(blocker);
                let wait = opens.duration_since(self.now);
                Ok(wait.as_secs().unsigned_abs() + u64::from(wait.subsec_nanos() > 0))
            }
        }
    }
}
