//! How long steps waited after their conditions were met, by when the watches' events arrived.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use refit_api::host::HostState;
use refit_planner::host::consumer;
use refit_planner::node;

use super::History;
use super::journal::{Event, Fate, Object};
use super::pods::is_application;
use crate::bed::is_ready;

/// The longest of each, in a rollout of one machine at a time. `None` if it never came about.
#[derive(Debug, Default)]
pub struct Lags {
    /// From the last of a worker's pods being gone until its host is being wiped.
    pub pods_gone: Option<Duration>,
    /// From a host being free until the next is being written.
    pub host_free: Option<Duration>,
    /// From the last of the Nodes and static pods turning ready until a Machine is being deleted.
    pub healthy: Option<Duration>,
}

impl Lags {
    pub(super) fn since(mark: Instant, history: &History) -> Self {
        let (mut lags, milestones) = (Self::default(), Milestones::of(&history.workload));
        let (mut states, mut workers, mut deleted) = (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
        let mut freed = None;
        for event in &history.management {
            let note = |longest: &mut Option<Duration>, met: Option<Instant>| {
                *longest = met.filter(|met| *met >= mark).map(|met| event.at - met).max(*longest);
            };
            let last = |times: &[Instant]| times.iter().copied().filter(|at| *at <= event.at).max();
            match &event.object {
                Object::Machine(machine) => {
                    let node = machine.node_name().filter(|_| !machine.is_control_plane());
                    workers.extend(node.map(|node| (machine.spec.infrastructure_ref.name.as_str(), node)));
                    if machine.metadata.deletion_timestamp.is_some() && deleted.insert(machine.uid()) {
                        note(&mut lags.healthy, last(&milestones.ready));
                    }
                }
                Object::BareMetalHost(host) => {
                    match (states.insert(host.name_any(), host.state()), host.state()) {
                        (before, now) if before == Some(now) => {}
                        (Some(HostState::Deprovisioning), _) => freed = Some(event.at),
                        (_, HostState::Provisioning) => note(&mut lags.host_free, freed.take()),
                        (_, HostState::Deprovisioning) => {
                            let gone =
                                consumer(host).and_then(|name| milestones.gone.get(workers.get(name)?));
                            note(&mut lags.pods_gone, gone.and_then(|times| last(times)));
                        }
                        _ => {}
                    }
                }
                _ => {}
            }
        }
        lags
    }
}

#[derive(Default)]
struct Milestones<'a> {
    /// When each Node and each static pod first was ready.
    ready: Vec<Instant>,
    /// When an application's pods went, by their Node.
    gone: BTreeMap<&'a str, Vec<Instant>>,
}

impl<'a> Milestones<'a> {
    fn of(events: &'a [Event]) -> Self {
        let (mut milestones, mut seen) = (Self::default(), BTreeSet::new());
        for event in events {
            match &event.object {
                Object::Pod(pod) if is_application(pod) && event.fate != Fate::Exists => {
                    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
                    milestones.gone.entry(node.unwrap_or_default()).or_default().push(event.at);
                }
                Object::Pod(pod) if is_ready_component(pod) && seen.insert(pod.uid()) => {
                    milestones.ready.push(event.at)
                }
                Object::Node(node) if node::readiness(node).is_healthy() && seen.insert(node.uid()) => {
                    milestones.ready.push(event.at)
                }
                _ => {}
            }
        }
        milestones
    }
}

fn is_ready_component(pod: &Pod) -> bool {
    pod.owner_references().iter().any(|owner| owner.kind == "Node") && is_ready(pod)
}
