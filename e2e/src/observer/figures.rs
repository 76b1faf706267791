//! The extremes of a stretch of history, for scenarios to assert on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::conditions::{AVAILABLE, Conditions};

use super::History;
use super::etcd::Sample;
use super::journal::{Event, Fate, Object};
use super::pods::{condition, is_application};

#[derive(Clone, Debug)]
pub struct Figures {
    pub control_plane: PoolFigures,
    pub workers: PoolFigures,
    /// `None` if no stacked etcd was seen.
    pub fewest_voters: Option<usize>,
    pub fewest_live_voters: Option<usize>,
    /// Of those outside `kube-system`. `None` if the workload cluster was not seen.
    pub fewest_ready_pods: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct PoolFigures {
    /// Those being deleted included.
    pub most_machines: usize,
    pub fewest_available: usize,
    /// As they were when they were created, in that order.
    pub created: Vec<Arc<Machine>>,
    /// In the order in which their deletions began.
    pub deleted: Vec<String>,
}

impl Figures {
    pub(super) fn since(mark: Instant, history: &History) -> Self {
        let etcd = || from_mark(&history.etcd, |sample| sample.at < mark).iter();
        let mut ready = BTreeSet::new();
        let ready_pods: Vec<_> = history
            .workload
            .iter()
            .filter_map(|event| {
                let Object::Pod(pod) = &event.object else { return None };
                let serves = event.fate == Fate::Exists
                    && is_application(pod)
                    && pod.metadata.deletion_timestamp.is_none()
                    && condition(pod, "Ready").is_some_and(|ready| ready.status == "True");
                if serves {
                    ready.insert(pod.uid())
                } else {
                    ready.remove(&pod.uid())
                };
                Some((event.at, ready.len()))
            })
            .collect();
        Self {
            control_plane: PoolFigures::since(mark, &history.management, true),
            workers: PoolFigures::since(mark, &history.management, false),
            fewest_voters: etcd().map(Sample::voters).min(),
            fewest_live_voters: etcd().map(Sample::live_voters).min(),
            fewest_ready_pods: from_mark(&ready_pods, |(at, _)| *at < mark)
                .iter()
                .map(|(_, count)| *count)
                .min(),
        }
    }
}

impl PoolFigures {
    fn since(mark: Instant, events: &[Event], control_plane: bool) -> Self {
        let (mut created, mut deleted) = (Vec::new(), Vec::new());
        let mut machines = BTreeMap::<String, &Arc<Machine>>::new();
        let mut counts = Vec::new();
        for event in events {
            let Object::Machine(machine) = &event.object else { continue };
            if machine.is_control_plane() != control_plane {
                continue;
            }
            let stays = |machine: &Machine| machine.metadata.deletion_timestamp.is_none();
            let exists = event.fate == Fate::Exists;
            let name = machine.name_any();
            match if exists { machines.insert(name.clone(), machine) } else { machines.remove(&name) } {
                _ if event.at < mark => {}
                None => created.push(machine.clone()),
                Some(before) if stays(before) && !(exists && stays(machine)) => deleted.push(name),
                Some(_) => {}
            }
            let available = machines.values().filter(|machine| stays(machine) && machine.is_true(AVAILABLE));
            counts.push((event.at, machines.len(), available.count()));
        }
        let counts = || from_mark(&counts, |(at, ..)| *at < mark).iter();
        Self {
            most_machines: counts().map(|(_, machines, _)| *machines).max().unwrap_or_default(),
            fewest_available: counts().map(|(.., available)| *available).min().unwrap_or_default(),
            created,
            deleted,
        }
    }
}

/// The state at the mark, and all that followed.
fn from_mark<T>(states: &[T], is_before: impl Fn(&T) -> bool) -> &[T] {
    &states[states.partition_point(is_before).saturating_sub(1)..]
}
