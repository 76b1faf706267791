//! Invariant 10: a policy's budget, from the Machines and their hosts. What the ledger says is not looked at.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::conditions::{AVAILABLE, Conditions};
use refit_api::host::BareMetalHost;
use refit_api::keys::annotation;

use super::Violation;
use super::journal::{Event, Fate, Object};
use super::machines::{CONTROL_PLANE, consumer, is_deleting, pool_of};
use super::pool::Spec;

#[derive(Default)]
struct Replay<'a> {
    replicas: BTreeMap<String, usize>,
    /// Those that have been available. That condition may lapse while a machine serves, so from then on the
    /// host is asked instead.
    joined: BTreeMap<String, &'a Machine>,
    hosts: BTreeMap<String, &'a BareMetalHost>,
}

/// Each of `budgets` holds from its time until the next one's.
pub fn judge(events: &[Event], budgets: &[(Instant, usize)], excused: &BTreeSet<String>) -> Vec<Violation> {
    let (mut replay, mut violations) = (Replay::default(), Vec::new());
    for event in events {
        let taken = replay.apply(event).filter(|machine| !excused.contains(machine));
        if let Some(machine) = taken
            && let Some((_, budget)) = budgets.iter().rfind(|(since, _)| *since <= event.at)
            && let out = replay.out()
            && out > *budget
        {
            violations
                .push(Violation(10, format!("{machine} made {out} machines out, of a budget of {budget}")));
        }
    }
    violations
}

fn is_told_to_reboot(host: &BareMetalHost) -> bool {
    host.annotations().keys().any(|key| key.starts_with(annotation::HOST_REBOOT))
}

fn is_down(host: &BareMetalHost) -> bool {
    is_told_to_reboot(host) || host.status.as_ref().is_some_and(|status| !status.powered_on)
}

impl<'a> Replay<'a> {
    /// Returns the serving Machine that the event deletes or reboots.
    fn apply(&mut self, event: &'a Event) -> Option<String> {
        match &event.object {
            Object::KubeadmControlPlane(owner) => {
                self.replicas.insert(CONTROL_PLANE.into(), Spec::from(&**owner).replicas);
                None
            }
            Object::MachineDeployment(owner) => {
                self.replicas.insert(owner.name_any(), Spec::from(&**owner).replicas);
                None
            }
            Object::Machine(machine) => {
                let (name, exists) = (machine.name_any(), event.fate == Fate::Exists);
                let before = self.joined.remove(&name);
                if exists && (before.is_some() || machine.is_true(AVAILABLE)) {
                    self.joined.insert(name.clone(), machine);
                }
                (self.serves(before?) && (is_deleting(machine) || !exists)).then_some(name)
            }
            Object::BareMetalHost(host) => {
                let served = self.joined.values().find(|machine| runs(host, machine) && self.serves(machine));
                let taken = served.filter(|_| is_told_to_reboot(host)).map(|machine| machine.name_any());
                self.hosts.insert(host.name_any(), host);
                taken
            }
            Object::Cluster(_) | Object::Node(_) | Object::Pod(_) => None,
        }
    }

    fn serves(&self, machine: &Machine) -> bool {
        !is_deleting(machine) && !self.hosts.values().any(|host| runs(host, machine) && is_down(host))
    }

    /// In each pool the machines that do not serve, or the places that none fills if those are more.
    fn out(&self) -> usize {
        let of_pool = |(pool, replicas): (&String, &usize)| {
            let members = self.joined.values().filter(|machine| pool_of(machine) == pool);
            let (serving, down): (Vec<&&Machine>, Vec<_>) = members.partition(|machine| self.serves(machine));
            down.len().max(replicas.saturating_sub(serving.len()))
        };
        self.replicas.iter().map(of_pool).sum()
    }
}

fn runs(host: &BareMetalHost, machine: &Machine) -> bool {
    consumer(host) == Some(&machine.spec.infrastructure_ref.name)
}
