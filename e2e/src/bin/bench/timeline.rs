//! Where the time of an upgrade goes, by what the management cluster shows.

use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::Result;
use refit_api::host::HostState;
use refit_e2e::bed::{Bed, View};

#[derive(Default)]
pub struct Timeline {
    pub whole: Duration,
    /// With no host at work. Drains are part of it.
    pub idle: Duration,
}

impl Timeline {
    pub async fn of(bed: &Bed, upgrade: impl Future<Output = Result<()>>) -> Result<Self> {
        let (mut upgrade, mut views) = (pin!(upgrade), bed.views());
        let (mut timeline, mut last, mut since) = (Self::default(), bed.view(), Instant::now());
        loop {
            let has_ended = tokio::select! {
                outcome = &mut upgrade => outcome.map(|()| true)?,
                change = views.changed() => change.map(|()| false)?,
            };
            let (view, now) = (views.borrow_and_update().clone(), Instant::now());
            timeline.whole += now - since;
            if !is_at_work(&last) {
                timeline.idle += now - since;
            }
            if has_ended {
                return Ok(timeline);
            }
            (last, since) = (view, now);
        }
    }
}

fn has(view: &View, state: HostState) -> bool {
    view.hosts.iter().any(|host| host.state() == state)
}

/// Whether a disk is being written or wiped, or a host has booted and its Machine has no Node yet.
fn is_at_work(view: &View) -> bool {
    let booted = view.hosts.iter().filter(|host| host.state() == HostState::Provisioned);
    has(view, HostState::Provisioning)
        || has(view, HostState::Deprovisioning)
        || booted.filter_map(|host| view.machine_on(host)).any(|machine| machine.node_name().is_none())
}
