//! A line for each thing that happens to a host. It reads the same on a terminal and in a log.

use std::collections::BTreeMap;
use std::time::Duration;

use anstyle::Style;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::updater::Method;
use refit_api::upgrade::{ClusterUpgrade, Phase};
use refit_planner::inventory::Inventory;
use refit_planner::progress::{self, Activity, Seat, Upgrade};
use refit_planner::upgrade::{Owner, Record};
use refit_planner::{Blocker, Code, words};

use crate::hints::Hints;
use crate::output::{self, BAD, BOLD, DIM, GOOD, WARNING, plain};
use crate::status::text;

/// What has been said so far. Each method returns what is new.
pub struct Journal<'a> {
    hints: &'a Hints,
    upgrade: Option<Upgrade>,
    /// The Machine on each host, and what it was doing. `None` before the first look.
    hosts: Option<BTreeMap<String, Seat>>,
    waiting: Option<(Code, String)>,
    cut_off: bool,
    method: Method,
}

impl<'a> Journal<'a> {
    pub fn new(hints: &'a Hints) -> Self {
        Self { hints, upgrade: None, hosts: None, waiting: None, cut_off: false, method: Method::Replace }
    }

    pub fn connection(&mut self, trouble: Option<String>, elapsed: Duration) -> String {
        match (std::mem::replace(&mut self.cut_off, trouble.is_some()), trouble) {
            (false, Some(why)) => line(elapsed, WARNING, &format!("Out of touch, and trying again: {why}")),
            (true, None) => line(elapsed, DIM, "In touch again"),
            _ => String::new(),
        }
    }

    pub fn observe(
        &mut self,
        inventory: &Inventory,
        upgrade: &ClusterUpgrade,
        now: Timestamp,
        elapsed: Duration,
    ) -> String {
        let owners = progress::owners(inventory, now);
        self.method = inventory.method();
        // What ended the last stage comes before the heading of the next, and what is new after it.
        let (ended, begun): (Vec<_>, Vec<_>) =
            self.changes(inventory, &owners).into_iter().partition(|(style, _)| [GOOD, DIM].contains(style));
        let lines = ended.into_iter().chain(self.headings(upgrade, now)).chain(begun);
        let mut text: String = lines.map(|(style, text)| line(elapsed, style, &text)).collect();

        let phase = Upgrade::of(upgrade).phase;
        let waiting = progress::waiting(inventory, &owners, now);
        let waiting = waiting.filter(|it| is_told(it.code) && phase != Phase::Halted && !phase.is_final());
        let subject = waiting.as_ref().map(|blocker| (blocker.code, blocker.object.clone()));
        if let Some(blocker) = waiting.filter(|_| subject != self.waiting) {
            text += &match blocker.code.is_routine() {
                true => line(elapsed, DIM, &format!("  {}: {}", blocker.object, blocker.message)),
                false => text::blocker("Waiting:", &blocker, self.hints),
            };
        }
        self.waiting = subject;
        text
    }

    pub fn ending(&self, upgrade: &ClusterUpgrade) -> String {
        let status = upgrade.status.clone().unwrap_or_default();
        let (style, verdict) = match status.phase {
            Some(Phase::Succeeded) => (GOOD, "has succeeded"),
            Some(Phase::Aborted) => (WARNING, "has been aborted"),
            Some(Phase::RolledBack) => (WARNING, "has been rolled back"),
            _ => (BAD, "has halted"),
        };
        let took = status.start_time.zip(status.end_time).map(|(start, end)| end.0.duration_since(start.0));
        let took = took.map(|took| format!(" in {}", output::duration(took.as_secs().unsigned_abs())));
        let replaced = words::count(status.replaced.unwrap_or(0) as usize, "machine");
        // A policy's halt is not in the record, which may still say why a rollback began.
        let record = Record::of(upgrade).filter(|record| record.halted || record.end.is_some());
        let cause = record.and_then(|record| record.blocker()).or_else(|| Blocker::of(upgrade));
        let cause = cause.map(|cause| text::blocker("Cause:", &cause, self.hints));
        format!(
            "\n{style}ClusterUpgrade/{} {verdict}{style:#}: {replaced} {}{}.\n{}",
            plain(&upgrade.name_any()),
            text::done_by(self.method),
            took.unwrap_or_default(),
            cause.unwrap_or_default()
        )
    }

    fn headings(&mut self, upgrade: &ClusterUpgrade, now: Timestamp) -> Option<(Style, String)> {
        let current = Upgrade::of(upgrade);
        let before = self.upgrade.replace(current.clone());
        if before.is_some_and(|before| (before.phase, before.stage) == (current.phase, current.stage)) {
            return None;
        }
        let number = current.stage.unwrap_or(0);
        let stage = number.checked_sub(1).and_then(|index| upgrade.spec.stages.get(index as usize));
        let heading = match (current.phase, stage) {
            (Phase::Paused, _) => "Paused".into(),
            (Phase::RollingBack, Some(stage)) => {
                format!("Taking back stage {number}: {} to {}", stage.title(), stage.from.version)
            }
            (Phase::Running, Some(stage)) => {
                let end = upgrade.status.as_ref().and_then(|status| status.estimated_end_time.as_ref());
                let left = end.and_then(|end| u64::try_from(end.0.duration_since(now).as_secs()).ok());
                let left = left.map(|left| format!(", about {} left in all", output::duration(left)));
                let (title, version) = (stage.title(), &stage.to.version);
                format!(
                    "Stage {number} of {}: {title} to {version}{}",
                    current.stages,
                    left.unwrap_or_default()
                )
            }
            _ => return None,
        };
        Some((BOLD, heading))
    }

    fn changes(&mut self, inventory: &Inventory, owners: &[Owner]) -> Vec<(Style, String)> {
        let seats = progress::seats(inventory, owners).into_iter();
        let hosts: BTreeMap<_, _> = seats.filter_map(|seat| Some((seat.host.clone()?, seat))).collect();
        let width = inventory.hosts.keys().map(String::len).max().unwrap_or(0);
        let before = self.hosts.replace(hosts.clone());

        let left = before.iter().flatten().filter(|(host, was)| {
            was.activity.is_going() && hosts.get(*host).is_none_or(|seat| seat.machine != was.machine)
        });
        let left = left.map(|(host, _)| (DIM, format!("  {host:<width$}  free")));
        let is_news = |(host, seat): &(&String, &Seat)| match &before {
            None => seat.activity != Activity::Ready,
            Some(before) => before
                .get(*host)
                .is_none_or(|was| (&was.machine, was.activity) != (&seat.machine, seat.activity)),
        };
        let changed = hosts.iter().filter(is_news).map(|(host, seat)| {
            let (style, doing) = describe(seat);
            let role = if seat.control_plane { "control plane" } else { "worker" };
            (
                style,
                format!("  {host:<width$}  {role:<13}  {}  {doing}", seat.version.as_deref().unwrap_or("-")),
            )
        });
        left.chain(changed).collect()
    }
}

/// A policy's routine waits may be long, and no host shows them.
fn is_told(code: Code) -> bool {
    !code.is_routine()
        || matches!(code, Code::FleetTurn | Code::GateSoaking | Code::HookRunning | Code::SnapshotPending)
}

fn describe(seat: &Seat) -> (Style, &'static str) {
    match seat.activity {
        Activity::AwaitingHost | Activity::Provisioning => (Style::new(), "writing the image"),
        Activity::Joining => (Style::new(), "booting, running kubeadm"),
        Activity::NotReady => (Style::new(), "joined, not ready"),
        Activity::Ready => (GOOD, "ready"),
        Activity::Updating => (WARNING, "updating in place"),
        Activity::Draining => (WARNING, "draining"),
        Activity::Leaving if seat.control_plane => (WARNING, "leaving etcd"),
        Activity::Leaving => (WARNING, "leaving"),
        Activity::Wiping => (WARNING, "wiping"),
    }
}

fn line(elapsed: Duration, style: Style, text: &str) -> String {
    let clock = format!("{}:{:02}", elapsed.as_secs() / 60, elapsed.as_secs() % 60);
    format!("{DIM}{clock:>6}{DIM:#} {style}{}{style:#}\n", plain(text))
}
