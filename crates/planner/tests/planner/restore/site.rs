//! A cluster's objects under a restore, with the other roles and baremetal-operator acting on them.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::host::{BareMetalHost, HostState};
use refit_api::keys::{annotation, label};
use refit_planner::restore::{self, Restore, Snapshot, State, Step};
use refit_planner::{Blocker, Health, host, node};
use serde_json::json;

use crate::fixtures::{at, condition, patched};

pub const BUMP: u64 = 1_000_000_000;

#[derive(Clone)]
pub struct Site {
    pub control_plane: KubeadmControlPlane,
    pub machines: Vec<Machine>,
    pub hosts: Vec<BareMetalHost>,
    pub has_source: bool,
    /// Those of the cluster that answers, if one does.
    pub nodes: Option<Vec<Node>>,
    /// Whether the new host gets as far as serving.
    pub boots: bool,
    pub now: i64,
    /// The hosts that were wiped or rebooted, in order.
    pub wiped: Vec<String>,
    pub rebooted: Vec<String>,
}

pub fn snapshot() -> Snapshot {
    Snapshot { name: "s".into(), kubernetes: "v1.33.4".into(), etcd: "3.5.21".into() }
}

impl Site {
    /// Each machine is on a host of its own name. `late` joined after the snapshot, and `gone` has left since.
    pub fn new(spare: bool) -> Self {
        let names = ["cp-a", "cp-b", "cp-c", "late", "worker"];
        let mut hosts = names.map(|name| bare_host(name, Some(name))).to_vec();
        hosts.extend(spare.then(|| bare_host("spare", None)));
        let control_plane = patched(json!({
            "metadata": {"name": "c", "namespace": "n"},
            "spec": {"version": "v1.33.4", "machineTemplate": {"spec": {"infrastructureRef": {"name": "t"}}}},
            "status": {"conditions": [condition("Waiting", "True", 0)]},
        }));
        let machines = names.map(|name| machine(name, true)).to_vec();
        let (wiped, rebooted) = Default::default();
        Self {
            control_plane,
            machines,
            hosts,
            has_source: false,
            nodes: None,
            boots: true,
            now: 100,
            wiped,
            rebooted,
        }
    }

    pub fn requested(mut self, give_up: Option<&str>) -> Self {
        let give_up = give_up.map(String::from);
        self.submit(&Restore {
            id: "one".into(),
            snapshot: snapshot(),
            bump: BUMP,
            give_up,
            ..Restore::default()
        });
        self
    }

    pub fn submit(&mut self, restore: &Restore) {
        self.has_source = true;
        self.control_plane.annotations_mut().insert(annotation::RESTORE.into(), json!(restore).to_string());
    }

    pub fn restore(&self) -> Option<Restore> {
        Restore::of(&self.control_plane).unwrap()
    }

    pub fn host(&mut self, name: &str) -> &mut BareMetalHost {
        self.hosts.iter_mut().find(|host| host.name_any() == name).unwrap()
    }

    pub fn machine(&mut self, name: &str) -> &mut Machine {
        self.machines.iter_mut().find(|machine| machine.name_any() == name).unwrap()
    }

    pub fn plan(&self) -> Option<Step> {
        fn shared<K: Clone>(all: &[K]) -> Vec<Arc<K>> {
            all.iter().cloned().map(Arc::new).collect()
        }
        Some(restore::plan(&State {
            control_plane: &self.control_plane,
            restore: &self.restore()?,
            machines: &shared(&self.machines),
            hosts: &shared(&self.hosts),
            source: self.has_source.then(|| at(100)),
            nodes: self.nodes.as_deref().map(shared).as_deref(),
            health: &Health::Healthy,
            hold: None,
            now: at(self.now),
        }))
    }

    /// Runs until the restore ends, or waits for what does not come.
    pub fn run(&mut self) -> Option<Blocker> {
        self.run_crashing_at(usize::MAX).0
    }

    /// The step of this number is cut short after its first write, and the others act before the next one.
    /// Also returns how many steps there were.
    pub fn run_crashing_at(&mut self, crash: usize) -> (Option<Blocker>, usize) {
        for number in 0..200 {
            match self.plan() {
                None => return (None, number),
                Some(Step::Wait(blocker)) if !self.tick() => return (Some(blocker), number),
                Some(step) => self.apply(step, number != crash),
            }
            while number == crash && self.tick() {}
        }
        panic!("the restore goes round in circles");
    }

    pub fn apply(&mut self, step: Step, whole: bool) {
        let key = restore::power_off_key(&self.control_plane);
        match step {
            Step::Record(next) => self.submit(&next),
            Step::PowerOff(it) => {
                drop(self.host(&it.name_any()).annotations_mut().insert(key, String::new()))
            }
            Step::LetGo(it) => drop(self.host(&it.name_any()).annotations_mut().remove(&key)),
            Step::Discard(it) => {
                let machine = self.machine(&it.name_any());
                restore::excuse(machine);
                machine.metadata.deletion_timestamp =
                    whole.then(|| Time(at(100))).or(it.metadata.deletion_timestamp.clone());
            }
            Step::Create => {
                let restore = self.restore().unwrap();
                let mut new = machine(&format!("cp-{}", restore.id), false);
                new.annotations_mut()
                    .insert(annotation::RESTORE_SOURCE.into(), restore.secret(&self.control_plane));
                new.metadata.creation_timestamp = Some(Time(at(self.now)));
                self.machines.push(new);
            }
            Step::DeleteNode(it) => self.nodes.as_mut().unwrap().retain(|node| *node != *it),
            Step::Reboot(it, next) => {
                self.host(&it.name_any())
                    .annotations_mut()
                    .insert(annotation::HOST_REBOOT.into(), String::new());
                if whole {
                    self.submit(&next);
                }
            }
            Step::Identify(it, id) => {
                let found = self.nodes.iter_mut().flatten().find(|node| **node == *it).unwrap();
                found.spec.get_or_insert_default().provider_id = Some(id);
            }
            Step::DeleteSource => self.has_source = false,
            Step::End { restored } => self.restore().unwrap().end(&mut self.control_plane, restored),
            Step::Wait(_) => {}
        }
    }

    /// One thing that the others do. False if there is none.
    fn tick(&mut self) -> bool {
        let acted = self.switch_power().or_else(|| self.take_down()).or_else(|| self.bring_up()).is_some();
        let is_on = |prefix: &str| {
            let mut hosts =
                self.hosts.iter().filter(|it| host::consumer(it).is_some_and(|it| it.starts_with(prefix)));
            hosts.any(|it| it.status.as_ref().unwrap().powered_on)
        };
        let planes = [["cp-a", "cp-b", "cp-c"].into_iter().any(is_on), is_on("cp-one"), is_on("cp-two")];
        assert!(planes.iter().filter(|on| **on).count() <= 1, "two clusters run at once");
        acted
    }

    fn switch_power(&mut self) -> Option<()> {
        self.hosts.iter_mut().filter(|it| host::has_image(it)).find_map(|host| {
            if host.annotations_mut().remove(annotation::HOST_REBOOT).is_some() {
                self.rebooted.push(host.name_any());
                let nodes = self.nodes.as_mut()?;
                if nodes.iter().all(|node| node.name_any() != host.name_any()) {
                    nodes.push(patched(json!({"metadata": {"name": host.name_any(), "labels": {label::HOST_UID: host.uid().unwrap_or_default()}}})));
                }
                return Some(());
            }
            let wanted = host.annotations().is_empty();
            let status = host.status.as_mut().filter(|it| it.error_message.is_empty())?;
            (std::mem::replace(&mut status.powered_on, wanted) != wanted).then_some(())
        })
    }

    fn take_down(&mut self) -> Option<()> {
        let is_going = |it: &Machine| {
            it.metadata.deletion_timestamp.is_some() && !it.annotations().contains_key(annotation::ETCD_HOOK)
        };
        let name = self.machines.remove(self.machines.iter().position(is_going)?).name_any();
        if let Some(host) = self.hosts.iter_mut().find(|host| host::consumer(host) == Some(&name)) {
            let is_agreed =
                Restore::of(&self.control_plane).unwrap().unwrap().give_up.as_ref() == Some(&name);
            assert!(
                self.nodes.is_some() || is_agreed || name != host.name_any(),
                "{name} was wiped too soon"
            );
            self.wiped.push(host.name_any());
            *host = BareMetalHost { metadata: host.metadata.clone(), ..bare_host("", None) };
        }
        Some(())
    }

    fn bring_up(&mut self) -> Option<()> {
        let new = self.machines.iter_mut().find(|machine| machine.spec.provider_id.is_none())?;
        let name = new.name_any();
        if self.hosts.iter().all(|host| host::consumer(host) != Some(&name)) {
            let free = self.hosts.iter_mut().find(|host| host::consumer(host).is_none())?;
            *free = BareMetalHost { metadata: free.metadata.clone(), ..bare_host("", Some(&name)) };
            return Some(());
        }
        new.spec.provider_id = Some(self.boots.then(|| id(&name))?);
        let known = ["cp-a", "cp-b", "cp-c", "gone", "worker", &name].map(|name| joined(name, BUMP + 1));
        let foreign = patched(json!({"metadata": {"name": "foreign"}}));
        self.nodes = Some(known.into_iter().chain([foreign]).collect());
        Some(())
    }

    /// Each Node's name, with a mark if it has no provider ID.
    pub fn node_names(&self) -> Vec<String> {
        let name = |it: &Node| it.name_any() + node::provider_id(it).map_or("?", |_| "");
        self.nodes.iter().flatten().map(name).collect()
    }
}

fn id(machine: &str) -> String {
    format!("metal3://n/host/{machine}")
}

fn role(name: &str) -> serde_json::Value {
    if name.starts_with("cp-") {
        json!({label::CONTROL_PLANE: "", label::NODE_CONTROL_PLANE: ""})
    } else {
        json!({})
    }
}

pub fn joined(name: &str, revision: u64) -> Node {
    let annotations = json!({annotation::NODE_MACHINE: name});
    let metadata = json!({"name": name, "labels": role(name), "annotations": annotations, "resourceVersion": revision.to_string()});
    patched(json!({"metadata": metadata, "spec": {"providerID": id(name)}}))
}

pub fn machine(name: &str, has_joined: bool) -> Machine {
    let hooks = if name.starts_with("cp-") { json!({annotation::ETCD_HOOK: ""}) } else { json!({}) };
    patched(json!({
        "metadata": {"name": name, "labels": role(name), "annotations": hooks},
        "spec": {"clusterName": "c", "providerID": has_joined.then(|| id(name)), "infrastructureRef": {"name": name}},
        "status": {"conditions": [condition("InfrastructureReady", "True", if name == "late" { 60 } else { 0 })]},
    }))
}

fn bare_host(name: &str, consumer: Option<&str>) -> BareMetalHost {
    let reference = |name| json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2", "kind": "Metal3Machine", "namespace": "n", "name": name});
    let state = if consumer.is_some() { HostState::Provisioned } else { HostState::Available };
    patched(json!({
        "metadata": {"name": name, "namespace": "n", "uid": format!("uid-{name}")},
        "spec": {"consumerRef": consumer.map(reference), "image": consumer.map(|_| json!({"url": "image"}))},
        "status": {"poweredOn": consumer.is_some(), "provisioning": {"state": state}},
    }))
}
