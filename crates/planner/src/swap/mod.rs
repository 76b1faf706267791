//! Moving a cluster's workloads and hosts to a new cluster beside it, and back.
//!
//! ```text
//! blueprint ─▶ copy ─▶ ┌─ choose a host ─▶ grow the other pool ─▶ shift its pods ─▶ release it ─┐ ─▶ moved ─▶ ending
//!                      └──────────────────────────────◀─────────────────────────────────────────┘
//! ```
//!
//! Going back is the same course with the two clusters' parts exchanged, so all below speaks of the cluster
//! that is moved `from` and the one that is moved `to`.

mod addons;
mod apis;
mod autoscalers;
mod blueprint;
mod calls;
mod cargo;
mod copy;
mod ending;
mod endpoint;
mod fleet;
mod generated;
mod holdings;
mod outlook;
mod portable;
mod record;
mod review;
mod shift;
mod state;
mod volumes;
mod workload;
mod write;

use self::cargo::Cargo;
pub use self::copy::Rank;
pub use self::ending::{ending, losses};
use self::fleet::Fleet;
pub use self::fleet::Move;
pub use self::generated::is_of_interest;
pub use self::holdings::{Holdings, Item, Key};
pub use self::outlook::{Answers, Entry, Outlook, Party, Phase, wanted};
pub use self::record::{ACKNOWLEDGEABLE, Direction, Pool, Record, Rewrite, Wish, under_way};
use self::shift::Shift;
pub use self::state::{Site, State};
pub use self::write::{Place, Verb, Write};
use crate::inventory::title;
use crate::{Blocker, Code, upgrade};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// None of these depends on another, so any may fail or be the last.
    Act(Vec<Write>),
    Wait(Blocker),
    /// All that can move has moved. These keep the rest, until an operator sees to them.
    Stuck(Vec<Blocker>),
    Done,
}

impl From<Blocker> for Step {
    fn from(blocker: Blocker) -> Self {
        Self::Wait(blocker)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// Bring copies up to date with their originals. They are no step, since an original that never
    /// rests would keep every other step from being taken.
    pub updates: Vec<Write>,
    pub step: Step,
}

/// `Ok` means that there is nothing to do here, so that `?` finds the first step that is due.
type Due = Result<(), Step>;

fn act(writes: impl IntoIterator<Item = Write>) -> Due {
    let writes = Vec::from_iter(writes);
    if writes.is_empty() { Ok(()) } else { Err(Step::Act(writes)) }
}

fn wait(blockers: impl IntoIterator<Item = Blocker>) -> Due {
    Blocker::foremost(blockers).map_or(Ok(()), |blocker| Err(blocker.into()))
}

/// The next step of the move. It never deletes a cluster: see [`ending`].
pub fn plan(state: &State) -> Plan {
    let mut updates = Vec::new();
    let step = course(state, &mut updates).err().unwrap_or(Step::Done);
    Plan { updates, step }
}

fn course(state: &State, updates: &mut Vec<Write>) -> Due {
    let record = &state.record;
    if record.moved {
        return Ok(());
    }
    if let Some(deleted) = state.being_deleted() {
        return Err(Step::Stuck(vec![deleted]));
    }
    blueprint::create(state)?;
    match (state.from(), state.to()) {
        (Some(from), Some(to)) if state.is_written_off(from) => reclaim(state, from, to)?,
        (Some(from), Some(to)) => carry(state, from, to, updates)?,
        // It goes back before the new cluster was created.
        _ => {}
    }
    act([state.store(Some(&Record { moved: true, ..record.clone() }), "Recorded that all has moved")])
}

fn carry(state: &State, from: &Site, to: &Site, updates: &mut Vec<Write>) -> Due {
    wait([from, to].into_iter().filter_map(otherwise_engaged))?;
    let (source, target) = (from.holdings()?, to.holdings()?);
    if let Some(refusal) = review::manages_clusters(from, source) {
        return Err(Step::Stuck(vec![refusal]));
    }
    let cargo = Cargo::new(&state.record, source, Some(target));
    let fleet = Fleet::new(state, from, to, Some(&cargo));
    *updates = copy::updates(state, &cargo, target);

    // Before any Node is awaited, as none is Ready without its network plugin.
    copy::create(state, &cargo, target, ..Rank::Admission)?;
    wait(fleet::control_plane_lacks(to))?;
    blueprint::guard(state)?;
    fleet.prepare()?;
    wait(addons::awaited(&cargo, target, &to.name())).map_err(|step| fleet.make_room(step))?;
    // Any sooner, a webhook with nothing behind it would refuse the pods that are to serve it.
    copy::create(state, &cargo, target, Rank::Admission..)?;

    fleet.cordon()?;
    let shift = Shift::new(state, &cargo, target, fleet.front());
    autoscalers::pause_or_resume(state, Some(&cargo), target)?;
    shift.advance().map_err(|step| fleet.find_room(step))?;
    fleet.release()?;
    match fleet.kept(&cargo) {
        kept if kept.is_empty() => Ok(()),
        kept => Err(Step::Stuck(kept)),
    }
}

/// Going back from a cluster that cannot be asked. Its hosts come free when it is deleted.
fn reclaim(state: &State, from: &Site, to: &Site) -> Due {
    let (target, fleet) = (to.holdings()?, Fleet::new(state, from, to, None));
    fleet.restore()?;
    shift::restore(state, target)?;
    autoscalers::pause_or_resume(state, None, target)
}

/// Why a cluster's pools would not do as they are told.
fn otherwise_engaged(site: &Site) -> Option<Blocker> {
    let cluster = &*site.inventory.cluster;
    let paused = (cluster.spec.paused == Some(true))
        .then(|| Blocker::new(Code::Paused, title(cluster), "it is paused", "set spec.paused to false"));
    paused.or_else(|| {
        let other = upgrade::active(&site.inventory)?;
        let message = "it is unfinished, and a cluster is not swapped while it is upgraded";
        Some(Blocker::new(Code::UpgradeInProgress, title(other), message, "let it end, or abort it"))
    })
}
