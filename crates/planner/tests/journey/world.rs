//! One cluster's objects, with just enough of its controllers to roll them by surge.

use k8s_openapi::jiff::Timestamp;
use refit_api::keys::{annotation, label};
use refit_api::upgrade::{ClusterUpgrade, Stage, Target};
use refit_planner::inventory::Inventory;
use refit_planner::journey::{self, Journey};
use refit_planner::upgrade::{self, Command, Owner, Progress, Purpose, Record, State, Step};
use refit_planner::{Blocker, Code, patch};
use serde_json::{Value, json};

pub const PLANE: &str = "KubeadmControlPlane";
pub const POOL: &str = "MachineDeployment";
pub const TEMPLATE: &str = "Metal3MachineTemplate";
const UPGRADE: &str = "ClusterUpgrade";

pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    let group = match kind {
        PLANE => "controlplane.cluster.x-k8s.io/v1beta2",
        UPGRADE | "UpgradePolicy" => "refit.cluster.x-k8s.io/v1alpha1",
        "BareMetalHost" => "metal3.io/v1alpha1",
        _ if kind.starts_with("Kubeadm") => "bootstrap.cluster.x-k8s.io/v1beta2",
        _ if kind.starts_with("Metal3") => "infrastructure.cluster.x-k8s.io/v1beta2",
        _ => "cluster.x-k8s.io/v1beta2",
    };
    json!({ "apiVersion": group, "kind": kind, "metadata": { "name": name, "namespace": "ns" }, "spec": spec })
}

fn reference(kind: &str, name: &str) -> Value {
    let version = object(kind, name, Value::Null)["apiVersion"].take();
    json!({ "apiGroup": version.as_str().unwrap().split('/').next(), "kind": kind, "name": name })
}

pub fn template(name: &str, url: &str) -> Value {
    let image = json!({ "url": url, "checksum": format!("{url}.sha256sum"), "checksumType": "sha256", "diskFormat": "raw" });
    object(TEMPLATE, name, json!({ "template": { "spec": { "image": image } } }))
}

/// As a person would write them: three control-plane machines, and the pools `a` and `b` of two each.
pub fn manifests(version: &str) -> Vec<Value> {
    let pool = |name| {
        let machine = json!({
            "clusterName": "c",
            "version": version,
            "bootstrap": { "configRef": reference("KubeadmConfigTemplate", "join") },
            "infrastructureRef": reference(TEMPLATE, "node"),
        });
        object(
            POOL,
            name,
            json!({ "clusterName": "c", "replicas": 2, "selector": {}, "template": { "spec": machine } }),
        )
    };
    let plane = json!({
        "replicas": 3,
        "version": version,
        "machineTemplate": { "spec": { "infrastructureRef": reference(TEMPLATE, "node") } },
        "kubeadmConfigSpec": { "preKubeadmCommands": ["true"], "files": [] },
    });
    vec![
        object("Cluster", "c", json!({ "controlPlaneRef": reference(PLANE, "c") })),
        object(PLANE, "c", plane),
        pool("a"),
        pool("b"),
        template("node", &format!("http://images.invalid/{version}.raw")),
        object("KubeadmConfigTemplate", "join", json!({ "template": { "spec": {} } })),
    ]
}

/// A target with images by this name, such as `{version}`. Hosts fail on `bad`, and never boot `slow`.
pub fn target(version: Option<&str>, image: &str) -> Value {
    let url = format!("http://images.invalid/{image}.raw");
    json!({ "version": version, "image": { "url": url, "checksum": format!("{url}.sha256sum") } })
}

/// As in `c v1.34.3`.
pub fn outline(stages: &[Stage]) -> Vec<String> {
    stages.iter().map(|stage| format!("{} {}", stage.name, stage.to.version)).collect()
}

pub fn codes(findings: &[Blocker]) -> Vec<Code> {
    findings.iter().map(|finding| finding.code).collect()
}

#[derive(Clone)]
pub struct World {
    pub objects: Vec<Value>,
    pub seconds: i64,
    /// How many machines have been created since the start.
    pub created: usize,
    pub edits: Vec<(Purpose, String)>,
    serial: usize,
}

impl World {
    pub fn at(version: &str) -> Self {
        let mut world =
            Self { objects: manifests(version), seconds: 0, created: 0, edits: Vec::new(), serial: 0 };
        world.settle();
        world
    }

    /// Lets the controllers finish, and counts machines from here.
    pub fn settle(&mut self) {
        while self.roll() {}
        self.created = 0;
    }

    pub fn get(&self, kind: &str, name: &str) -> &Value {
        self.objects.iter().find(|own| own["kind"] == kind && own["metadata"]["name"] == name).unwrap()
    }

    pub fn patch(&mut self, kind: &str, name: &str, patch: Value) {
        let patched = patch::applied(self.get(kind, name), &patch);
        self.put(patched);
    }

    pub fn put(&mut self, object: Value) {
        self.remove(object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap());
        self.objects.push(object);
    }

    pub fn remove(&mut self, kind: &str, name: &str) {
        self.objects.retain(|own| own["kind"] != kind || own["metadata"]["name"] != name);
    }

    pub fn inventory(&self) -> Inventory {
        Inventory::new("c", &self.objects).unwrap()
    }

    pub fn journey(&self, target: Value, edited: &[Value]) -> Journey {
        journey::stages(&self.inventory(), &serde_json::from_value::<Target>(target).unwrap(), edited)
    }

    fn now(&self) -> Timestamp {
        Timestamp::from_second(self.seconds).unwrap()
    }

    /// One step of some owner's controller. False if none has any.
    pub fn roll(&mut self) -> bool {
        let inventory = self.inventory();
        Owner::all(&inventory).iter().any(|owner| self.roll_owner(owner))
    }

    fn roll_owner(&mut self, owner: &Owner<'_>) -> bool {
        let name = |machine: &refit_api::cluster::Machine| machine.metadata.name.clone().unwrap();
        let (fresh, outdated) = (owner.fresh(), owner.outdated());
        let mut coming = owner.machines.iter().filter(|machine| machine.status.is_none());
        if let Some(machine) = coming.find(|machine| !self.image_of(&name(machine)).contains("slow")) {
            self.boot(&name(machine));
            return true;
        }
        let kind = format!("{:?}", owner.kind);
        if owner.raw["status"]["upToDateReplicas"] != fresh.len() {
            self.patch(&kind, owner.name, json!({ "status": { "upToDateReplicas": fresh.len() } }));
            return true;
        }
        let surge = owner.raw["spec"]["rollout"]["strategy"]["rollingUpdate"]["maxSurge"]
            .as_u64()
            .unwrap_or(1) as usize;
        let serving = owner.machines.iter().filter(|machine| machine.node_name().is_some()).count();
        let victim = outdated.iter().find(|machine| machine.node_name().is_none());
        if owner.is_paused() {
            return false;
        } else if let Some(victim) = victim.or(outdated.first().filter(|_| serving > owner.replicas)) {
            self.remove("Machine", &name(victim));
            return true;
        }
        let room = (owner.replicas + surge).saturating_sub(owner.machines.len());
        let count = room.min(owner.replicas.saturating_sub(fresh.len()));
        (0..count).for_each(|_| self.create(owner));
        count > 0
    }

    fn create(&mut self, owner: &Owner<'_>) {
        (self.serial, self.created, self.seconds) = (self.serial + 1, self.created + 1, self.seconds + 1);
        let (name, revision) = (format!("{}-{:03}", owner.name, self.serial), owner.revision());
        let spec = json!({
            "clusterName": "c",
            "version": revision.version,
            "bootstrap": {},
            "infrastructureRef": reference("Metal3Machine", &name),
        });
        let mut machine = object("Machine", &name, spec);
        machine["metadata"]["creationTimestamp"] = self.now().to_string().into();
        machine["metadata"]["labels"] = json!({ label::CONTROL_PLANE: "" });
        if owner.raw["kind"] == POOL {
            machine["metadata"]["labels"] =
                json!({ label::DEPLOYMENT_NAME: owner.name, label::SET_NAME: name });
            let mut set = object("MachineSet", &name, owner.raw["spec"].clone());
            set["metadata"] = machine["metadata"].clone();
            set["metadata"]["ownerReferences"] =
                json!([{ "apiVersion": "", "kind": POOL, "name": owner.name, "uid": "" }]);
            self.put(set);
        }
        let image = &self.get(TEMPLATE, &revision.machine_template)["spec"]["template"]["spec"];
        let mut infrastructure = object("Metal3Machine", &name, image.clone());
        infrastructure["metadata"]["annotations"] = json!({
            annotation::CLONED_FROM_NAME: revision.machine_template,
            annotation::CLONED_FROM_GROUP_KIND: "Metal3MachineTemplate.infrastructure.cluster.x-k8s.io",
            annotation::HOST: format!("ns/{name}"),
        });
        self.objects.extend([machine, infrastructure, object("BareMetalHost", &name, json!({}))]);
    }

    fn image_of(&self, machine: &str) -> &str {
        self.get("Metal3Machine", machine)["spec"]["image"]["url"].as_str().unwrap()
    }

    pub fn boot(&mut self, machine: &str) {
        let bad = self.image_of(machine).contains("bad");
        let (host, status) = match bad {
            true => (
                json!({ "errorType": "provisioning error", "errorMessage": "the checksum is wrong" }),
                json!({ "phase": "Provisioning" }),
            ),
            false => (
                json!({ "provisioning": { "state": "provisioned" } }),
                json!({ "nodeRef": { "name": machine }, "conditions": [self.condition("Available", "True")] }),
            ),
        };
        self.patch("BareMetalHost", machine, json!({ "status": host }));
        self.patch("Machine", machine, json!({ "status": status }));
    }

    pub fn condition(&self, type_: &str, status: &str) -> Value {
        json!({ "type": type_, "status": status, "reason": "Some", "message": "", "lastTransitionTime": self.now().to_string() })
    }

    pub fn newest_machine(&self) -> String {
        let inventory = self.inventory();
        inventory.machines.keys().max_by_key(|name| name.rsplit('-').next()).unwrap().clone()
    }

    /// Creates the ClusterUpgrade `name` with this spec.
    pub fn apply(&mut self, name: &str, spec: Value) {
        self.seconds += 1;
        let mut upgrade = object(UPGRADE, name, patch::merged([json!({ "clusterName": "c" }), spec]));
        upgrade["metadata"]["creationTimestamp"] = self.now().to_string().into();
        self.put(upgrade);
    }

    /// One look by the role, which remembers nothing. Returns the step, once it is made.
    pub fn look(&mut self, name: &str) -> Step {
        let inventory = self.inventory();
        let mut own = ClusterUpgrade::clone(&inventory.upgrades[name]);
        let step = upgrade::plan(&State { inventory: &inventory, upgrade: &own, now: self.now() });
        match &step {
            Step::Prepare => {
                let journey = journey::stages(&inventory, &own.spec.target, &[]);
                assert_eq!(journey.findings.blockers, []);
                own.spec.stages = journey.stages;
                Record::starting(&own, self.now()).write_to(&mut own);
                self.put(json!(own));
            }
            Step::Record(record) => {
                record.write_to(&mut own);
                self.put(json!(own));
            }
            Step::Create { template } => self.put(template.clone()),
            Step::Edit { kind, name, patch, why } => {
                self.patch(&format!("{kind:?}"), name, patch.clone());
                self.edits.push((*why, name.clone()));
            }
            Step::Wait(..) | Step::Done => {}
        }
        step
    }

    /// Runs the role and the controllers until `stop` holds or neither has a step. Returns what is waited for.
    pub fn run_until(&mut self, name: &str, stop: impl Fn(&Self) -> bool) -> Option<Blocker> {
        for _ in 0..1000 {
            let waiting = match self.look(name) {
                Step::Wait(blocker, _) => Some(blocker),
                Step::Done => None,
                _ if stop(self) => return None,
                _ => continue,
            };
            if !self.roll() || stop(self) {
                return waiting;
            }
        }
        panic!("it does not come to rest, after {:?}", self.edits.last());
    }

    pub fn run(&mut self, name: &str) -> Option<Blocker> {
        self.run_until(name, |_| false)
    }

    pub fn progress(&self, name: &str) -> Progress {
        let inventory = self.inventory();
        upgrade::progress(&State {
            inventory: &inventory,
            upgrade: &inventory.upgrades[name],
            now: self.now(),
        })
    }

    pub fn steer(&mut self, name: &str, command: Command) -> Result<(), Blocker> {
        let inventory = self.inventory();
        let patch = upgrade::steer(&inventory, &inventory.upgrades[name], command)?;
        self.patch(UPGRADE, name, patch.unwrap_or(json!({})));
        Ok(())
    }

    /// The owners that were edited for this purpose, in order.
    pub fn edited(&self, purpose: Purpose) -> Vec<&str> {
        self.edits.iter().filter(|(why, _)| *why == purpose).map(|(_, name)| name.as_str()).collect()
    }

    pub fn held(&self) -> Vec<String> {
        Owner::all(&self.inventory())
            .iter()
            .filter(|owner| owner.is_paused())
            .map(|owner| owner.name.into())
            .collect()
    }

    /// Gives a pool limits that would take all its machines at once.
    pub fn widen(&mut self, pool: &str) {
        let strategy =
            json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 2, "maxUnavailable": "50%" } });
        self.patch(POOL, pool, json!({ "spec": { "rollout": { "strategy": strategy } } }));
    }

    pub fn limits(&self, pool: &str) -> Value {
        let limits = &self.get(POOL, pool)["spec"]["rollout"]["strategy"]["rollingUpdate"];
        json!([limits["maxSurge"], limits["maxUnavailable"]])
    }
}
