//! One owner's rollout: when it may begin, whose turn it is, and when it is over.

use jiff::{SignedDuration, Timestamp};
use refit_api::policy::Approval;

use super::{ClusterFacts, Look, Member, News, Pool, later};
use crate::policy::{Ledger, Stage, approval};
use crate::{Blocker, Code, words};

/// A stage that has waited longer than this since its snapshot begins with another.
const SNAPSHOT_LASTS: SignedDuration = SignedDuration::from_mins(15);
/// Creation times are in whole seconds.
const TICK: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SnapshotOrder {
    /// The owner and its fingerprint.
    pub stage: String,
    /// The one that has gone stale.
    pub after: Option<String>,
}

impl Stage {
    /// The pool's, brought up to date with its fingerprint and with a retry.
    pub(super) fn of(pool: &Pool, facts: &ClusterFacts, ledger: &Ledger, now: Timestamp) -> Option<Self> {
        if pool.on_delete {
            return None;
        }
        let known = ledger.stages.get(&pool.title);
        if let Some(known) = known.filter(|known| known.fingerprint == pool.fingerprint) {
            let since = if facts.retry == ledger.retry { known.since } else { now };
            return Some(Self { since, ..known.clone() });
        }
        let youngest = pool.members.iter().filter(|it| it.outdated).map(|it| it.created).max();
        // With no outdated machine left, there may still be a replacement to come and to judge.
        let owed = ledger.permits.iter().any(|permit| permit.owner == pool.title && permit.progress.staged);
        Some(Self {
            fingerprint: pool.fingerprint.clone(),
            since: now,
            after: youngest.or_else(|| known.filter(|_| owed).map(|known| later(known.after, TICK)))?,
            aborted: known.is_some_and(|known| known.aborted),
            ..Self::default()
        })
    }

    pub(super) fn has_made(&self, member: &Member) -> bool {
        !member.outdated && member.created >= self.after
    }

    fn order(&self, pool: &Pool) -> SnapshotOrder {
        let after = self.snapshot.as_ref().map(|snapshot| snapshot.name.clone());
        SnapshotOrder { stage: format!("{}/{}", pool.title, self.fingerprint), after }
    }
}

impl<'a> Look<'a> {
    pub(super) fn follow_stages(&mut self) {
        self.step.ledger.stages.clear();
        for pool in &self.facts.pools {
            let Some(mut stage) = Stage::of(pool, self.facts, self.before, self.now) else { continue };
            stage.approved |= self.approval(pool, None).is_ok();
            if let Some((order, Ok(taken))) = &self.outside.snapshot
                && *order == stage.order(pool)
            {
                stage.snapshot = Some(taken.clone());
                self.note(
                    News::SnapshotTaken,
                    format!("took the snapshot {} for {}", taken.name, pool.title),
                );
            }
            self.step.ledger.stages.insert(pool.title.clone(), stage);
        }
    }

    pub(super) fn close_stages(&mut self) {
        for pool in &self.facts.pools {
            let Some(stage) = self.stage(pool) else { continue };
            let unsettled = |member: &Member| match member.outdated {
                true => member.deleting || !self.is_kept(member),
                false => stage.has_made(member) && !member.serves(),
            };
            if pool.members.iter().any(unsettled)
                || pool.is_short()
                || self.permits_of(pool).any(|permit| permit.progress.staged)
                || self.halt_of(pool).is_some()
            {
                continue;
            }
            let youngest = pool.members.iter().filter(|it| stage.has_made(it)).map(|it| it.created).max();
            let ledger = &mut self.step.ledger;
            ledger.run.iter_mut().for_each(|run| run.replaced |= youngest.is_some());
            if pool.members.iter().all(|member| !member.outdated) {
                ledger.stages.remove(&pool.title);
                self.step.spent.extend(pool.approved.then(|| pool.title.clone()));
            } else if let Some((stage, youngest)) = ledger.stages.get_mut(&pool.title).zip(youngest) {
                // Kept machines may stay for months, and a host that dies meanwhile says nothing of the spec.
                stage.after = later(youngest, TICK);
            }
        }
    }

    /// Tells owners which stages are open, and which machines to offer.
    pub(super) fn guide_owners(&mut self) {
        let members = || self.facts.pools.iter().flat_map(Pool::staying);
        let kept =
            members().filter(|member| self.is_kept(member)).map(|member| member.name.clone()).collect();
        let preferred = members().filter(|member| member.outdated && member.approved);
        self.step.ledger.kept = kept;
        self.step.ledger.preferred = preferred.map(|member| member.name.clone()).collect();
        for pool in &self.facts.pools {
            let prepared =
                self.stage(pool).is_some_and(|it| it.snapshot.is_some() || !self.takes_snapshots(pool));
            if prepared && self.admitted(pool).is_ok() {
                self.step.ledger.open.insert(pool.title.clone(), pool.generation);
            }
        }
    }

    pub(super) fn stage(&self, pool: &Pool) -> Option<&Stage> {
        self.step.ledger.stages.get(&pool.title)
    }

    pub(super) fn is_kept(&self, member: &Member) -> bool {
        member.is_kept().unwrap_or_else(|| self.before.kept.contains(&member.name))
    }

    /// Whether machines of the pool's spec may be brought in at all.
    pub(super) fn admitted(&mut self, pool: &Pool) -> Result<(), Blocker> {
        self.halt_of(pool).map_or(Ok(()), Err)?;
        self.gathered()?;
        // A replacement that was approved is seen through, though the approval has gone with its machine.
        let under_way =
            self.stage(pool).is_some_and(|it| it.approved) && self.permits_of(pool).next().is_some();
        if under_way { Ok(()) } else { self.approval(pool, None) }
    }

    /// Of a machine, or without one of the stage.
    pub(super) fn approval(&self, pool: &Pool, member: Option<&Member>) -> Result<(), Blocker> {
        let by_machine = member.map_or_else(|| pool.members.iter().any(|it| it.approved), |it| it.approved);
        let subject = (pool.title.as_str(), member.map(|member| member.name.as_str()));
        approval::judge(self.spec.approval, (pool.approved, by_machine), subject, &pool.fingerprint)
    }

    pub(super) fn note_approval(&mut self, pool: &Pool, member: &Member) {
        let subject = match self.spec.approval {
            Some(Approval::Machine) => member.title(),
            Some(Approval::Stage) if self.stage(pool).is_some_and(|stage| !stage.begun) => pool.title.clone(),
            _ => return,
        };
        self.note(News::ApprovalUsed, format!("{subject} goes by the approval of {}", pool.fingerprint));
    }

    /// The pool whose turn it is. One that has only kept machines left holds up no other.
    pub(super) fn front(&self) -> Option<&'a Pool> {
        self.facts.pools.iter().find(|pool| {
            pool.due().any(|member| !self.is_kept(member))
                || self.permits_of(pool).any(|permit| permit.progress.staged && self.is_out(permit))
        })
    }

    pub(super) fn in_order(&self, pool: &Pool) -> Result<(), Blocker> {
        let place = |title: &str| self.facts.pools.iter().position(|pool| pool.title == title);
        let Some(front) = self.front().filter(|front| place(&front.title) < place(&pool.title)) else {
            return Ok(());
        };
        let (state, remedy) = match front.paused {
            true => ("is paused", "let it go on, take its change back, or change the policy's poolOrder"),
            false => ("has not finished", "wait for it"),
        };
        Err(Blocker::new(Code::PoolOrder, &front.title, format!("it rolls first, and {state}"), remedy))
    }

    fn takes_snapshots(&self, pool: &Pool) -> bool {
        pool.control_plane && self.spec.snapshots.is_some() && !self.facts.creating
    }

    /// Orders the stage's snapshot if it has none, or with `recent`, if it would begin with a stale one.
    pub(super) fn snapshot(&mut self, pool: &Pool, recent: bool) -> Result<(), Blocker> {
        let Some(stage) = self.stage(pool).filter(|_| self.takes_snapshots(pool)) else { return Ok(()) };
        let will_do = |taken| !recent || stage.begun || self.now.duration_since(taken) < SNAPSHOT_LASTS;
        if stage.snapshot.as_ref().is_some_and(|snapshot| will_do(snapshot.taken)) {
            return Ok(());
        }
        let order = stage.order(pool);
        let (code, state, remedy) = match &self.outside.snapshot {
            Some((tried, Err(why))) if *tried == order => (
                Code::SnapshotFailed,
                format!("has failed: {}", words::quote(why)),
                "refit keeps trying; mend what the message names",
            ),
            _ => (Code::SnapshotPending, "is being taken".into(), "wait"),
        };
        self.step.snapshot = Some(order);
        Err(Blocker::new(code, &pool.title, format!("the snapshot before its rollout {state}"), remedy))
    }
}
