//! How long hosts take, by what they took before.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use refit_api::cluster::Machine;
use refit_api::conditions::{AVAILABLE, Conditions, READY};
use refit_api::host::{Operation, OperationHistory};

use super::rack::Rack;
use crate::inventory::Inventory;

/// Where nothing was measured: two boots of a server and an image, then a boot and kubeadm.
const WRITE_SECONDS: u64 = 600;
const JOIN_SECONDS: u64 = 180;
/// No object keeps the time of a drain. Where hosts join faster than this, they are taken to drain as fast.
const DRAIN_SECONDS: u64 = 60;
/// A condition only tells of its last change, so one that came later than this was probably not the first.
const LONGEST_JOIN_SECONDS: u64 = 3600;

/// In seconds, and never 0, so that what follows a step begins after it.
pub(super) struct Times {
    writes: Measures,
    wipes: Measures,
    pub join: u64,
    pub drain: u64,
    pub measured: bool,
}

struct Measures {
    by_host: BTreeMap<String, u64>,
    /// For the other hosts.
    usual: u64,
}

impl Times {
    pub fn of(inventory: &Inventory, rack: &Rack) -> Self {
        let history = |host: &str| Some(&inventory.hosts.get(host)?.status.as_ref()?.operation_history);
        let measure = |operation: fn(&OperationHistory) -> &Operation| -> BTreeMap<_, _> {
            let took = |host: &String| {
                let Operation { start, end } = operation(history(host)?);
                Some((host.clone(), between(start.as_ref()?, end.as_ref()?)?.max(1)))
            };
            inventory.hosts.keys().filter_map(took).collect()
        };
        let (writes, wipes) =
            (measure(|history| &history.provision), measure(|history| &history.deprovision));

        let machines = || inventory.machines.values();
        let join = median(machines().filter_map(|machine| {
            let written = history(&rack.host_of(machine)?)?.provision.end.as_ref()?;
            between(written, ready(machine)?).filter(|seconds| *seconds < LONGEST_JOIN_SECONDS)
        }));
        let whole = || {
            median(machines().filter_map(|machine| {
                let seconds = between(machine.metadata.creation_timestamp.as_ref()?, ready(machine)?)?;
                (1..2 * LONGEST_JOIN_SECONDS).contains(&seconds).then_some(seconds)
            }))
        };
        // Whichever is known is scaled as the defaults are.
        let write = median(writes.values().copied())
            .or_else(|| Some(whole()? * WRITE_SECONDS / (WRITE_SECONDS + JOIN_SECONDS)));
        let (measured, write) = (write.is_some(), write.unwrap_or(WRITE_SECONDS).max(1));
        let join = join.unwrap_or(write * JOIN_SECONDS / WRITE_SECONDS).max(1);
        // Cleaning takes one of the two boots.
        let wipe = median(wipes.values().copied()).unwrap_or(write.div_ceil(2));
        Self {
            writes: Measures { by_host: writes, usual: write },
            wipes: Measures { by_host: wipes, usual: wipe },
            join,
            drain: DRAIN_SECONDS.min(join),
            measured,
        }
    }

    pub fn write(&self, host: Option<&str>) -> u64 {
        self.writes.of(host)
    }

    pub fn wipe(&self, host: Option<&str>) -> u64 {
        self.wipes.of(host)
    }
}

/// How long a machine on the median host takes to become available, and to go.
pub(crate) fn usual_seconds(inventory: &Inventory) -> (u64, u64) {
    let times = Times::of(inventory, &Rack::of(inventory));
    let pools = inventory.deployments.values();
    let min_ready = super::seconds(pools.filter_map(|pool| pool.spec.template.spec.min_ready_seconds).max());
    (times.write(None) + times.join + min_ready, times.drain + times.wipe(None))
}

impl Measures {
    fn of(&self, host: Option<&str>) -> u64 {
        host.and_then(|host| self.by_host.get(host)).copied().unwrap_or(self.usual)
    }
}

/// When it last became ready. That is before `minReadySeconds`.
fn ready(machine: &Machine) -> Option<&Time> {
    let condition = machine.condition(READY).or_else(|| machine.condition(AVAILABLE))?;
    (condition.status == "True").then_some(&condition.last_transition_time)
}

/// `None` if the end is that of an earlier operation.
fn between(start: &Time, end: &Time) -> Option<u64> {
    u64::try_from(end.0.duration_since(start.0).as_secs()).ok()
}

fn median(values: impl Iterator<Item = u64>) -> Option<u64> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.get(values.len().saturating_sub(1) / 2).copied()
}
