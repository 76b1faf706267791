//! What the management cluster shows of invariants 1 to 5 and 8.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::conditions::{AVAILABLE, Conditions, HEALTH_CHECK_SUCCEEDED};
use refit_api::host::{BareMetalHost, HostState};
use refit_api::keys::{annotation, label};

use super::Violation;
use super::journal::{Event, Fate, Object};
use super::pool::{Pool, Spec};

/// How long refit may take a Machine for available after it has ceased to be.
const STALE_STATUS: Duration = Duration::from_secs(5);
/// How many minors a kubelet may be behind an API server.
const KUBELET_LAG: u64 = 3;
pub const CONTROL_PLANE: &str = "the control plane";

/// What the judges of etcd and of pods need to know of the management cluster.
#[derive(Default)]
pub struct Facts {
    pub cluster_deleted: bool,
    /// Hosts that lost power while refit wanted them on, which is the test's doing.
    pub faulted_hosts: BTreeSet<String>,
    /// When each control-plane host was seen released, while the cluster was meant to live.
    pub releases: Vec<(String, Instant)>,
    /// Nodes whose pods may be given up, because they died or because the operator chose so.
    pub undrained_nodes: BTreeSet<String>,
}

struct Tracked {
    machine: Arc<Machine>,
    created: u64,
    /// When it was last known to be available.
    available: Option<Instant>,
    /// Whether refit took it out of service.
    disrupted: bool,
    released: bool,
}

#[derive(Default)]
struct Replay {
    /// The Metal3Machines of the faulted hosts.
    faulted: BTreeSet<String>,
    excused: BTreeSet<String>,
    /// Whether `kubeadm init` has ever succeeded.
    initialized: bool,
    pools: BTreeMap<String, Pool>,
    machines: BTreeMap<String, Tracked>,
    hosts: BTreeMap<String, Arc<BareMetalHost>>,
    facts: Facts,
    violations: Vec<Violation>,
}

pub fn judge(events: &[Event], excused: &BTreeSet<String>) -> (Vec<Violation>, Facts) {
    let mut replay = Replay { excused: excused.clone(), ..Replay::default() };
    // Known beforehand, because refit may notice a dead host before its BareMetalHost says so.
    for event in events {
        if let Object::BareMetalHost(host) = &event.object
            && host.state() == HostState::Provisioned
            && host.spec.online
            && host.status.as_ref().is_some_and(|status| !status.powered_on)
        {
            replay.facts.faulted_hosts.insert(host.name_any());
            replay.faulted.extend(consumer(host).map(String::from));
        }
    }
    for event in events {
        match &event.object {
            Object::Cluster(cluster) => {
                replay.facts.cluster_deleted |=
                    cluster.metadata.deletion_timestamp.is_some() || event.fate != Fate::Exists;
            }
            Object::KubeadmControlPlane(owner) => {
                replay.initialized |= owner.initialized();
                replay.pool(event, CONTROL_PLANE.into(), Spec::from(&**owner))
            }
            Object::MachineDeployment(owner) => replay.pool(event, owner.name_any(), Spec::from(&**owner)),
            Object::Machine(machine) => replay.machine(event, machine),
            Object::BareMetalHost(host) => replay.host(event, host),
            Object::Node(_) | Object::Pod(_) => {}
        }
    }
    (replay.violations, replay.facts)
}

pub fn consumer(host: &BareMetalHost) -> Option<&str> {
    // A host that is reserved for reuse names its Cluster.
    host.spec
        .consumer_ref
        .as_ref()
        .filter(|_| refit_planner::host::reserving_cluster(host).is_none())?
        .name
        .as_deref()
}

pub fn pool_of(machine: &Machine) -> &str {
    let deployment = machine.labels().get(label::DEPLOYMENT_NAME).map_or("", String::as_str);
    if machine.is_control_plane() { CONTROL_PLANE } else { deployment }
}

pub fn is_deleting(machine: &Machine) -> bool {
    machine.metadata.deletion_timestamp.is_some()
}

impl Replay {
    fn pool(&mut self, event: &Event, name: String, spec: Spec) {
        match self.pools.get_mut(&name) {
            Some(pool) => pool.update(event, spec),
            None => drop(self.pools.insert(name, Pool::new(spec))),
        }
    }

    fn machine(&mut self, event: &Event, machine: &Arc<Machine>) {
        let name = machine.name_any();
        let before = self.machines.remove(&name);
        let mut tracked = before.unwrap_or_else(|| {
            self.created(event, machine);
            Tracked {
                machine: machine.clone(),
                created: event.revision,
                available: None,
                disrupted: false,
                released: false,
            }
        });
        let before = std::mem::replace(&mut tracked.machine, machine.clone());
        if before.is_true(AVAILABLE) {
            tracked.available = Some(event.at);
        }
        if before.node_name().is_none() && machine.node_name().is_some() {
            self.joined(machine);
        }
        let faulted = self.faulted.contains(&machine.spec.infrastructure_ref.name);
        if faulted
            || machine.annotations().contains_key(annotation::EXCLUDE_DRAIN)
            || machine.spec.deletion.node_drain_timeout_seconds.is_some_and(|seconds| seconds > 0)
        {
            self.facts.undrained_nodes.extend(machine.node_name().map(String::from));
        }
        let deleted = !is_deleting(&before) && (is_deleting(machine) || event.fate != Fate::Exists);
        if deleted
            && before.is_true(AVAILABLE)
            && !before.is_false(HEALTH_CHECK_SUCCEEDED)
            && !faulted
            && !self.facts.cluster_deleted
            && !self.excused.contains(&name)
        {
            tracked.disrupted = true;
            self.disrupted(event, &tracked);
        }
        if event.fate == Fate::Exists {
            self.machines.insert(name, tracked);
        }
    }

    /// The other Machines of a pool. The one whose event is being replayed is out of the map meanwhile.
    fn peers<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a Tracked> {
        self.machines.values().filter(move |peer| pool_of(&peer.machine) == pool)
    }

    fn created(&mut self, event: &Event, machine: &Machine) {
        let (name, pool) = (machine.name_any(), pool_of(machine));
        let count = self.peers(pool).count() + 1;
        if let Some(most) = self.pools.get(pool).map(|pool| pool.most_machines(event.at))
            && count > most
        {
            self.violations.push(Violation(
                3,
                format!("{name} made {count} Machines in {pool}, where {most} are allowed"),
            ));
        }
    }

    fn joined(&mut self, machine: &Machine) {
        let Some(version) = machine.spec.parsed_version() else { return };
        let serving = self.peers(CONTROL_PLANE).map(|peer| &peer.machine);
        let serving = serving.filter(|peer| peer.node_name().is_some() && !is_deleting(peer));
        let forbidden = serving.filter_map(|peer| peer.spec.parsed_version()).find(|peer| {
            let allowed = match machine.is_control_plane() {
                true => peer.minor()..=peer.minor() + 1,
                false => peer.minor().saturating_sub(KUBELET_LAG)..=peer.minor(),
            };
            peer.major() != version.major() || !allowed.contains(&version.minor())
        });
        if let Some(peer) = forbidden {
            let name = machine.name_any();
            self.violations
                .push(Violation(5, format!("{name} joined at {version}, beside a control plane at {peer}")));
        }
    }

    /// refit has deleted a Machine that was available.
    fn disrupted(&mut self, event: &Event, tracked: &Tracked) {
        let (name, pool_name) = (tracked.machine.name_any(), pool_of(&tracked.machine));
        let Some(pool) = self.pools.get(pool_name) else { return };
        let mut violations = Vec::new();
        if pool_name == CONTROL_PLANE
            && let Some(other) = self.peers(pool_name).find(|peer| peer.disrupted)
        {
            violations.push(Violation(
                2,
                format!("{name} was deleted before {} was gone", other.machine.name_any()),
            ));
        }
        let lately =
            |peer: &Tracked| peer.available.is_some_and(|at| event.at.duration_since(at) < STALE_STATUS);
        let staying = self.peers(pool_name).filter(|peer| !is_deleting(&peer.machine));
        let available = staying.filter(|peer| peer.machine.is_true(AVAILABLE) || lately(peer)).count();
        let fewest = pool.fewest_available(event.at);
        if available < fewest {
            violations.push(Violation(
                3,
                format!("deleting {name} left {available} available in {pool_name}, not {fewest}"),
            ));
        }
        if !pool.may_delete(&tracked.machine, tracked.created) {
            violations.push(Violation(8, format!("{name} was deleted, though healthy and as its spec asks")));
        }
        self.violations.extend(violations);
    }

    fn host(&mut self, event: &Event, host: &Arc<BareMetalHost>) {
        let name = host.name_any();
        let Some(before) = self.hosts.insert(name.clone(), host.clone()) else { return };
        if consumer(&before) != consumer(host) {
            let in_use = before.spec.image.is_some()
                || matches!(
                    before.state(),
                    HostState::Provisioning | HostState::Provisioned | HostState::Deprovisioning
                );
            if let Some(first) = consumer(&before).filter(|_| in_use) {
                self.violations
                    .push(Violation(4, format!("host {name} was taken from {first} while in use")));
            }
            if let Some(new) = consumer(host)
                && self.hosts.values().filter(|other| consumer(other) == Some(new)).count() > 1
            {
                self.violations.push(Violation(4, format!("{new} claimed a second host, {name}")));
            }
        }
        let url = |host: &BareMetalHost| host.spec.image.as_ref().map(|image| image.url.clone());
        if url(&before).is_some() && url(&before) != url(host) && !self.facts.cluster_deleted {
            self.released(event, name, consumer(&before));
        }
    }

    fn released(&mut self, event: &Event, host: String, consumer: Option<&str>) {
        let mut machines = self.machines.values_mut();
        let Some(tracked) =
            machines.find(|t| Some(t.machine.spec.infrastructure_ref.name.as_str()) == consumer)
        else {
            return;
        };
        tracked.released = true;
        let machine = tracked.machine.clone();
        if !is_deleting(&machine) {
            self.violations.push(Violation(8, format!("host {host} was wiped under {}", machine.name_any())));
        }
        if machine.is_control_plane() {
            let another =
                self.peers(CONTROL_PLANE).any(|peer| !peer.released && peer.machine.node_name().is_some());
            // The operator may give up a first machine on which no cluster came to be.
            let abandoned = !self.initialized && self.excused.contains(&machine.name_any());
            if machine.node_name().is_some() && !another && !abandoned {
                self.violations.push(Violation(1, format!("{host}, the last control-plane host, was wiped")));
            }
            self.facts.releases.push((host, event.at));
        }
    }
}

#[cfg(test)]
mod tests {
    use refit_api::control_plane::KubeadmControlPlane;
    use serde_json::{Value, from_value, json};

    use super::super::budget;
    use super::super::journal::{Journal, Watched};
    use super::*;

    /// A history that begins with three available control-plane Machines at v1.33.4, `a` on the host `h`.
    struct Story(Journal, u64);

    impl Story {
        fn new() -> Self {
            let story = Self(Journal::default(), 0).spec("v1.33.4");
            ["a", "b", "c"]
                .iter()
                .fold(story, |story, name| story.join(name, "v1.33.4"))
                .host(Some("a"), true)
        }

        fn add<K: Watched>(self, name: &str, mut object: Value) -> Self {
            object["metadata"]["name"] = name.into();
            object["metadata"]["resourceVersion"] = (self.1 + 1).to_string().into();
            self.0.record::<K>(from_value(object).unwrap(), Fate::Exists);
            Self(self.0, self.1 + 1)
        }

        fn spec(self, version: &str) -> Self {
            let template = json!({"spec": {"infrastructureRef": {"apiGroup": "", "kind": "", "name": ""}}});
            let spec = json!({"replicas": 3, "version": version, "machineTemplate": template});
            self.add::<KubeadmControlPlane>("owner", json!({"spec": spec}))
        }

        fn machine(self, name: &str, version: &str, joined: bool, deleted: Option<&str>) -> Self {
            let since = "2026-01-01T00:00:00Z";
            let available = json!({"type": AVAILABLE, "status": "True", "reason": "", "message": "", "lastTransitionTime": since});
            let machine = json!({
                "metadata": {"labels": {label::CONTROL_PLANE: ""}, "creationTimestamp": since, "deletionTimestamp": deleted},
                "spec": {
                    "clusterName": "", "bootstrap": {}, "version": version,
                    "infrastructureRef": {"apiGroup": "", "kind": "", "name": name},
                },
                "status": joined.then(|| json!({"nodeRef": {"name": name}, "conditions": [available]})),
            });
            self.add::<Machine>(name, machine)
        }

        fn join(self, name: &str, version: &str) -> Self {
            self.machine(name, version, false, None).machine(name, version, true, None)
        }

        fn delete(self, name: &str) -> Self {
            self.machine(name, "v1.33.4", true, Some("2026-01-02T00:00:00Z"))
        }

        fn host(self, consumer: Option<&str>, powered: bool) -> Self {
            let spec = json!({"online": true, "consumerRef": {"name": consumer}, "image": {"url": "image"}});
            let status = json!({"poweredOn": powered, "provisioning": {"state": "provisioned"}});
            self.add::<BareMetalHost>("h", json!({"spec": spec, "status": status}))
        }

        fn reboot(self) -> Self {
            let metadata = json!({"annotations": {annotation::HOST_REBOOT: ""}});
            let spec = json!({"online": true, "consumerRef": {"name": "a"}});
            self.add::<BareMetalHost>("h", json!({"metadata": metadata, "spec": spec}))
        }

        fn broken(self) -> Vec<u8> {
            judge(&self.0.until(u64::MAX), &BTreeSet::new()).0.iter().map(|violation| violation.0).collect()
        }
    }

    #[test]
    fn a_rollout_by_the_rules_and_the_removal_of_a_dead_host_break_nothing() {
        assert_eq!(Story::new().spec("v1.34.3").join("d", "v1.34.3").delete("a").broken(), [0; 0]);
        assert_eq!(Story::new().delete("a").host(Some("a"), false).broken(), [0; 0]);
    }

    #[test]
    fn a_budget_is_broken_by_taking_a_serving_machine_out_and_not_by_a_fault() {
        let start = Instant::now();
        let within = |budget, story: Story| {
            budget::judge(&story.0.until(u64::MAX), &[(start, budget)], &BTreeSet::new()).is_empty()
        };
        let surged = || Story::new().join("d", "v1.34.3").join("e", "v1.34.3");
        assert!(within(1, surged().delete("a")));
        assert!(!within(1, surged().delete("a").delete("b")));
        assert!(within(2, surged().delete("a").delete("b")));
        assert!(!within(1, Story::new().host(Some("a"), false).delete("b")));
        assert!(within(1, Story::new().delete("b").host(Some("a"), false).delete("a")));
        assert!(within(1, Story::new().reboot()));
        assert!(!within(1, Story::new().delete("b").reboot()));
    }

    #[test]
    fn each_broken_rule_is_found() {
        let surged = || Story::new().spec("v1.34.3").join("d", "v1.34.3");
        assert_eq!(surged().delete("a").delete("b").broken(), [2, 3]);
        assert_eq!(surged().join("e", "v1.34.3").broken(), [3]);
        assert_eq!(Story::new().host(Some("b"), true).broken(), [4]);
        assert_eq!(Story::new().join("d", "v1.35.0").broken(), [5]);
        assert_eq!(Story::new().join("d", "v1.33.4").delete("a").broken(), [8]);
    }
}
