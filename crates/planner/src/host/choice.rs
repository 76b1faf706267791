//! Which free host a machine takes.
//!
//! Equally good hosts go in the order of their names, so that a plan can say which. Machines that look at
//! the same moment form a queue, and each reaches for another.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use refit_api::host::{BareMetalHost, HostState};
use refit_api::keys::{annotation, label};
use refit_api::metal3::Metal3Machine;

use super::{Host, State, consumer, error, has_image, holds_data, reserving_cluster, reuse_group};
use crate::{Blocker, Code};

/// The one obstacle that passes by itself.
const NOT_YET: &str = "not available yet";

/// Why a host cannot be claimed. `ours` says that it is reserved for the claimant's pool.
fn obstacle(host: &BareMetalHost, ours: bool) -> Option<&'static str> {
    let annotated = |key: &str| host.annotations().contains_key(key);
    let obstacles = [
        (
            (host.spec.consumer_ref.is_some() && reserving_cluster(host).is_none()) || has_image(host),
            "in use",
        ),
        (host.spec.externally_provisioned == Some(true), "externally provisioned"),
        (host.labels().contains_key(label::HOST_REUSE) && !ours, "reserved for reuse"),
        (host.metadata.deletion_timestamp.is_some(), "being deleted"),
        (annotated(annotation::HOST_PAUSED), "paused"),
        (annotation::HOST_UNHEALTHY.into_iter().any(annotated), "marked unhealthy"),
        (error(host).is_some(), "in error"),
        (host.state() != HostState::Available, NOT_YET),
    ];
    obstacles.into_iter().find(|(applies, _)| *applies).map(|(_, why)| why)
}

impl<'a> State<'a> {
    pub(super) fn choice(&self) -> Result<&'a Host, Blocker> {
        let best = self.candidates()?;
        // Around again, or a machine that is stuck ahead of this one would keep the last host from it.
        Ok(best[self.place_in_queue(best[0]) % best.len()])
    }

    /// The free hosts that suit it best, by name. There is at least one.
    pub(crate) fn candidates(&self) -> Result<Vec<&'a Host>, Blocker> {
        let group = reuse_group(self.machine);
        let ours = |host: &Host| group.is_some() && host.labels().get(label::HOST_REUSE) == group.as_ref();
        let (mut free, mut awaited, mut others) = (Vec::new(), None, BTreeMap::<_, usize>::new());
        for host in self.hosts {
            let selected = self.machine.spec.host_selector.matches(host.labels()).map_err(|invalid| {
                let remedy = "point its owner at a corrected Metal3MachineTemplate";
                Blocker::new(Code::InvalidSpec, self.title(), invalid.to_string(), remedy)
            })?;
            match if selected { obstacle(host, ours(host)) } else { Some("outside its hostSelector") } {
                None => free.push(host),
                Some(NOT_YET) if ours(host) => awaited = Some(host),
                Some(why) => *others.entry(why).or_default() += 1,
            }
        }
        if !prefer(&mut free, ours)
            && let Some(host) = awaited
        {
            let message = format!("it is reserved for the pool of {}, and is {}", self.title(), host.state());
            let remedy = format!("wait, or remove its label {} and its consumerRef", label::HOST_REUSE);
            let object = format!("BareMetalHost/{}", host.name_any());
            return Err(Blocker::new(Code::ReservedHostBusy, object, message, remedy));
        }
        if self.machine.annotations().contains_key(annotation::HOST) {
            prefer(&mut free, |host| self.chosen(host));
        }
        if !free.iter().any(|host| ours(host)) {
            prefer(&mut free, |host| !holds_data(host.labels()));
        }
        if let Some(wanted) = self.failure_domain {
            prefer(&mut free, |host| {
                host.labels().get(label::HOST_FAILURE_DOMAIN).is_some_and(|own| own == wanted)
            });
        }
        free.sort_by_key(|host| &host.metadata.name);
        if free.is_empty() { Err(self.shortfall(&others)) } else { Ok(free) }
    }

    /// How many older machines are after the hosts of which `first` is one.
    fn place_in_queue(&self, first: &Host) -> usize {
        fn age(machine: &Metal3Machine) -> impl Ord {
            (&machine.metadata.creation_timestamp, &machine.metadata.name)
        }
        // By the same view of the hosts as `first`, so that a claim moves the queue and the list together.
        let served: BTreeSet<_> = self.hosts.iter().filter_map(|host| consumer(host)).collect();
        // A peer's failure domain is its Machine's, which is not known here. Those of one pool share it.
        let particular = self.failure_domain.is_some() || first.labels().contains_key(label::HOST_REUSE);
        let group = reuse_group(self.machine);
        let ahead = self.peers.iter().filter(|peer| {
            peer.spec.provider_id.is_none()
                && peer.metadata.deletion_timestamp.is_none()
                && age(peer) < age(self.machine)
                && !peer.metadata.name.as_deref().is_some_and(|name| served.contains(name))
                && peer.spec.host_selector == self.machine.spec.host_selector
                && (!particular || reuse_group(peer) == group)
        });
        ahead.count()
    }

    fn shortfall(&self, others: &BTreeMap<&str, usize>) -> Blocker {
        let tally: Vec<_> = others.iter().map(|(why, hosts)| format!("{hosts} {why}")).collect();
        let message = match self.hosts.len() {
            0 => "it needs 1 host, and there are no BareMetalHosts in its namespace".into(),
            all => format!("it needs 1 host, and 0 of {all} are free ({})", tally.join(", ")),
        };
        let without_spare = match self.machine.labels().contains_key(label::CONTROL_PLANE) {
            true => "maxSurge to 0, which takes at least 3 replicas",
            false => "maxSurge to 0 and maxUnavailable to 1",
        };
        let remedy =
            format!("add or free a matching BareMetalHost; or, to roll without a spare, set {without_spare}");
        Blocker::new(Code::NoHostAvailable, self.title(), message, remedy)
    }
}

/// Keeps only the preferred hosts if there are any, and says whether there are.
fn prefer(hosts: &mut Vec<&Host>, preferred: impl Fn(&Host) -> bool) -> bool {
    let any = hosts.iter().any(|host| preferred(host));
    if any {
        hosts.retain(|host| preferred(host));
    }
    any
}
