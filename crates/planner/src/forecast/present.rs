//! Taking up the machines that exist, wherever they have got to.
//!
//! What is on its way ends by itself. What has failed stays so, and keeps its blocker.

use std::rc::Rc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::conditions::{AVAILABLE, Conditions};

use super::Action;
use super::site::{Event, Life, Site};
use crate::inventory::{Inventory, Need};
use crate::{Blocker, Code, Replica, host};

/// A machine with a Node that is not available after this many times the usual wait, and a margin for
/// hosts that are quick, is taken to be down.
const PATIENCE: u64 = 3;
const MARGIN_SECONDS: u64 = 600;

/// How an owner finds its machines.
pub(super) struct Finder<'a> {
    pub inventory: &'a Inventory,
    pub observed: Timestamp,
}

/// What an owner knows of one of its machines.
pub(super) struct Known {
    pub owner: String,
    /// Why it is coming or going, if it is.
    pub cause: Option<String>,
    /// For a machine whose Metal3Machine is not known.
    pub need: Rc<Need>,
    /// The control plane's hook holds its host.
    pub hooked: bool,
}

impl Finder<'_> {
    /// Returns the machine, and whether it is on its way up.
    pub fn adopt(&self, site: &mut Site, machine: &Machine, known: Known) -> (Replica, bool) {
        let mut replica = Replica::of(machine);
        let name = replica.name.clone();
        let joined = machine.node_name().is_some() || machine.spec.provider_id.is_some();
        // A backup or a move leaves no status.
        replica.available |=
            joined && machine.condition(AVAILABLE).is_none() && !replica.deleting && !replica.condemned;
        let host = site.rack.host_of(machine);
        if !replica.available
            && let Some(error) = self.host_error(machine, host.as_deref())
        {
            replica.blocker = Some(error);
        }
        let placed = host.is_some() || joined || site.rack.is_unknown();
        let version = machine.spec.parsed_version();
        let life = Life {
            owner: known.owner,
            kubelet: machine.kubelet_version().or_else(|| version.clone().filter(|_| joined)),
            version,
            cause: known.cause,
            min_ready: super::seconds(machine.spec.min_ready_seconds),
            exists_now: true,
            placed,
            host,
            joined,
            ..Life::default()
        };
        site.lives.insert(name.clone(), life);

        if let Some(mark) = &mut replica.mark {
            (mark.drained, mark.spared) = (true, true);
            site.update(&name, mark.version.as_ref().and_then(|version| version.parse().ok()));
            return (replica, false);
        }
        let failed = replica.blocker.as_ref().is_some_and(|blocker| {
            !blocker.code.is_routine()
                && !matches!(blocker.code, Code::NoHostAvailable | Code::MachineUnhealthy)
        });
        if replica.available || failed || self.inventory.cluster_pause().is_some() {
            return (replica, false);
        }
        if replica.deleting {
            let ((drain, wipe), age) =
                (site.times_to_go(&name), self.age(&machine.metadata.deletion_timestamp));
            site.begin(&name, Action::Delete);
            match known.hooked {
                true => site.schedule(&name, Event::Drained, rest(drain, age)),
                false => site.schedule(&name, Event::Gone, rest(drain + wipe, age)),
            }
            return (replica, false);
        }
        let (usual, age) = (site.time_to_come(&name), self.age(&machine.metadata.creation_timestamp));
        let coming = !replica.condemned && (!joined || age < PATIENCE * usual + MARGIN_SECONDS);
        if coming && placed {
            site.begin(&name, Action::Create);
            site.schedule(&name, Event::Available, rest(usual, age));
        } else if coming {
            site.enqueue(&name, &self.need(machine).unwrap_or(known.need));
        }
        (replica, coming)
    }

    /// Upstream's controllers do not pass it on to the Machine.
    fn host_error(&self, machine: &Machine, host: Option<&str>) -> Option<Blocker> {
        let machine = self.inventory.infrastructure.get(&machine.spec.infrastructure_ref.name)?;
        let hosts = std::slice::from_ref(self.inventory.hosts.get(host?)?);
        match host::plan(&host::State {
            machine,
            hosts,
            peers: &[],
            failure_domain: None,
            hold: None,
            now: self.observed,
        }) {
            host::Step::Wait(blocker) if blocker.code == Code::HostError => Some(blocker),
            _ => None,
        }
    }

    fn need(&self, machine: &Machine) -> Option<Rc<Need>> {
        let own = self.inventory.infrastructure.get(&machine.spec.infrastructure_ref.name)?;
        let failure_domain = machine.spec.failure_domain.clone().or_else(|| own.spec.failure_domain.clone());
        Some(Rc::new(Need { machine: (**own).clone(), failure_domain }))
    }

    fn age(&self, since: &Option<Time>) -> u64 {
        let passed = since.as_ref().map(|since| self.observed.duration_since(since.0).as_secs());
        passed.and_then(|seconds| u64::try_from(seconds).ok()).unwrap_or(0)
    }
}

/// What is left of a wait. One that is overdue is not over.
fn rest(usual: u64, passed: u64) -> u64 {
    usual.saturating_sub(passed).max(usual.div_ceil(10))
}

/// The name of the object's owner of this kind.
pub(super) fn owner_name<'a>(object: &'a impl ResourceExt, kind: &str) -> Option<&'a str> {
    object.owner_references().iter().find(|owner| owner.kind == kind).map(|owner| owner.name.as_str())
}
