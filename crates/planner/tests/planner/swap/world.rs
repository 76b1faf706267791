//! A management cluster and the two that a swap moves between. It keeps nothing for the swap.

use std::collections::BTreeMap;

use refit_api::Version;
use refit_api::common::Endpoint;
use refit_api::keys::label;
use refit_api::upgrade::{Target, TargetImage};
use refit_planner::checks::{Apis, Images};
use refit_planner::swap::{self, Answers, Direction, Outlook, Place, Record, State, Step, Wish, Write};
use refit_planner::{Blocker, Code};
use serde_json::{Value, json};

use super::controllers::{is_ready, pods_of, run_machines, run_workloads};
use super::objects::{self, object};
use super::store::{Store, count, name};

pub const OLD: &str = "prod";
pub const NEW: &str = "prod-v1-34";
const IMAGE: &str = "http://images.invalid/v1.34.3.raw";
/// Rounds without a write, after which nothing will change any more.
const PATIENCE: usize = 12;

#[derive(Clone)]
pub struct World {
    pub management: Store,
    pub clusters: BTreeMap<String, Store>,
    /// How many replicas must be ready, over both clusters, of each of these.
    pub promised: Vec<(String, usize)>,
    /// These must never have a pod in both.
    pub exclusive: Vec<String>,
    pub is_new_lost: bool,
    pub log: Vec<String>,
}

pub fn wish() -> Wish {
    let image =
        TargetImage { url: "http://images.invalid/{version}.raw".into(), checksum: Some("b".repeat(64)) };
    Wish {
        version: Version::new(1, 34, 3),
        name: None,
        endpoint: Endpoint { host: Some("192.0.2.2".into()), port: None },
        router_id: Some(3),
        rewrites: Vec::new(),
        target: Target { image: Some(image), ..Target::default() },
        acknowledged: Vec::new(),
    }
}

impl World {
    /// A running cluster, with hosts for one more control plane and one spare.
    pub fn new(pools: &[(&str, usize)], contents: Vec<Value>) -> Self {
        let (mut management, mut old, mut new) = (Store::default(), Store::default(), Store::default());
        let hosts = (0..pools.iter().map(|(_, size)| size).sum::<usize>() + 3)
            .map(|it| objects::host(&format!("host-{it}")));
        objects::cluster(pools).into_iter().chain(hosts).for_each(|it| management.add(it));
        [object("v1", "Namespace/shop", json!({}))].into_iter().chain(contents).for_each(|it| old.add(it));
        let built_in = old.objects.iter().filter(|(key, _)| key.group != "example.com");
        new.served =
            built_in.map(|(key, it)| (it["apiVersion"].as_str().unwrap().into(), key.kind.clone())).collect();
        old.served = new.served.clone();
        let clusters = [(OLD.into(), old), (NEW.into(), new)].into();
        let mut world = Self {
            management,
            clusters,
            promised: vec![],
            exclusive: vec![],
            is_new_lost: false,
            log: vec![],
        };
        (0..PATIENCE).for_each(|_| run_machines(&mut world.management, &mut world.clusters));
        (0..PATIENCE).for_each(|_| world.tick());
        let deployments =
            world.clusters[OLD].all("Deployment").into_iter().filter(|it| it["spec"]["strategy"].is_null());
        world.promised = deployments.map(|it| (name(&it).into(), count(&it["spec"]["replicas"]))).collect();
        world.exclusive = world.clusters[OLD].all("StatefulSet").iter().map(|it| name(it).into()).collect();
        world.check();
        world
    }

    /// With data on every host that is in use.
    pub fn holding_data(mut self) -> Self {
        for host in
            self.management.all("BareMetalHost").iter().filter(|it| it["spec"]["consumerRef"].is_object())
        {
            self.management.change(host, json!({"metadata": {"labels": {label::HOLDS_DATA: "true"}}}));
        }
        self
    }

    pub fn cluster(&mut self, name: &str) -> &mut Store {
        self.clusters.get_mut(name).unwrap()
    }

    pub fn tick(&mut self) {
        run_machines(&mut self.management, &mut self.clusters);
        self.clusters.values_mut().for_each(run_workloads);
        self.check();
    }

    fn check(&self) {
        let story = || self.log.join("\n");
        for (app, promised) in &self.promised {
            let ready = self.clusters.values().flat_map(|it| pods_of(it, app)).filter(is_ready).count();
            assert!(ready >= *promised, "{ready} of {app} are ready after:\n{}", story());
        }
        for cluster in self.clusters.values().filter(|_| self.promised.iter().any(|(app, _)| app == "api")) {
            let serves = |app| pods_of(cluster, app).iter().any(is_ready);
            assert!(serves("api") || !serves("web"), "web is cut off from api:\n{}", story());
        }
        for app in &self.exclusive {
            assert!(
                self.clusters.values().filter(|it| !pods_of(it, app).is_empty()).count() < 2,
                "{app} runs twice:\n{}",
                story()
            );
        }
        let scheduled = self
            .clusters
            .values()
            .flat_map(|it| it.all("CronJob"))
            .filter(|it| it["spec"]["suspend"] != true);
        assert!(scheduled.count() < 2, "the CronJob is scheduled twice:\n{}", story());
    }

    pub fn record(&self) -> Option<Record> {
        Record::of(&serde_json::from_value(self.management.find("Cluster", OLD)?.clone()).unwrap()).unwrap()
    }

    fn see(&self, record: Record) -> State {
        let mut state = State::new(OLD, record, self.management.holdings()).unwrap();
        for site in [&mut state.old].into_iter().chain(&mut state.new).filter(|site| site.is_born()) {
            site.seen = match self.is_new_lost && site.place == Place::New {
                true => Err(Blocker::new(Code::WorkloadUnreachable, "Cluster/new", "it is silent", "wait")),
                false => Ok(self.clusters[&site.name()].holdings()),
            };
        }
        state
    }

    pub fn state(&self) -> State {
        self.see(self.record().unwrap())
    }

    fn draft(&self, wish: Wish) -> State {
        let inventory =
            refit_planner::inventory::Inventory::new(OLD, self.management.objects.values()).unwrap();
        self.see(Record::begin(&inventory, wish, "first".into()).unwrap())
    }

    pub fn preview(&self, wish: Wish) -> Outlook {
        let images = Images { images: [(IMAGE.into(), Ok(()))].into(), checksums: [].into() };
        Outlook::of(&self.draft(wish), Some(&Answers { images: Ok(images), apis: Ok(Apis::default()) }))
    }

    pub fn begin(self, acknowledged: &[Code]) -> Self {
        self.begin_with(Wish { acknowledged: acknowledged.into(), ..wish() })
    }

    pub fn begin_with(mut self, wish: Wish) -> Self {
        assert_eq!(self.preview(wish.clone()).findings.blockers, []);
        let state = self.draft(wish);
        self.write(&state.store(Some(&state.record), "Began"));
        self
    }

    pub fn steer(&mut self, direction: Direction, acknowledged: &[Code]) {
        let state = self.state();
        self.write(&state.store(Some(&state.record.steered(direction, acknowledged)), "Steered"));
    }

    pub fn write(&mut self, write: &Write) {
        let store = match write.place {
            Place::Management => &mut self.management,
            Place::Old => self.cluster(OLD),
            Place::New => self.cluster(NEW),
        };
        if store.write(write) {
            self.log.push(write.summary.clone());
        }
        self.check();
    }

    /// Follows the swap, making at most `most` writes of each step, until it ends or waits for good.
    /// `after` is called after each write, and stops it by returning false.
    pub fn run_with(&mut self, most: usize, mut after: impl FnMut(&mut Self) -> bool) -> Step {
        let (mut idle, limit) = (0, self.log.len() + 500);
        loop {
            assert!(self.log.len() < limit, "it goes round in circles:\n{}", self.log.join("\n"));
            let plan = swap::plan(&self.state());
            plan.updates.iter().for_each(|write| self.write(write));
            match plan.step {
                Step::Act(writes) => {
                    idle = 0;
                    for write in writes.iter().take(most) {
                        self.write(write);
                        if !after(self) {
                            return Step::Act(writes);
                        }
                    }
                }
                Step::Wait(_) if idle < PATIENCE => {
                    idle += 1;
                    self.tick();
                }
                end => return end,
            }
        }
    }

    pub fn run(&mut self) -> Step {
        self.run_with(usize::MAX, |_| true)
    }

    /// Until just after the write whose summary has these words.
    pub fn run_until(&mut self, words: &str) {
        let end = self.run_with(1, |world| !world.log.last().unwrap().contains(words));
        assert!(matches!(end, Step::Act(_)), "{end:?} came before {words:?}");
    }

    pub fn complete(&mut self) {
        assert_eq!(self.run(), Step::Done, "after:\n{}", self.log.join("\n"));
        (0..4).for_each(|_| self.tick());
    }

    pub fn finish(&mut self, acknowledged: &[Code]) {
        assert_eq!(swap::losses(&self.state(), acknowledged).blockers, []);
        for _ in 0..PATIENCE {
            match self.record().map(|record| swap::ending(&self.see(record))) {
                Some(Step::Act(writes)) => self.write(&writes[0]),
                Some(step) => assert!(matches!(step, Step::Wait(_)), "{step:?}"),
                None => {}
            }
            self.tick();
        }
        assert_eq!(self.record(), None);
    }

    /// All that an operator would compare of two clusters.
    pub fn summary(&self, cluster: &str) -> Value {
        let (store, is_own) = (&self.clusters[cluster], |it: &Value| it["spec"]["clusterName"] == cluster);
        let specs = store.objects.iter().filter(|(key, _)| !["Pod", "Node"].contains(&key.kind.as_str()));
        let pools = self.management.all("MachineDeployment").into_iter().filter(is_own);
        let machines = Vec::from_iter(self.management.all("Machine").into_iter().filter(is_own));
        let is_marked =
            |it: &&Value| it["metadata"]["annotations"].as_object().is_some_and(|all| !all.is_empty());
        json!({
            "specs": Value::from_iter(specs.map(|(key, it)| (key.to_string(), it["spec"].clone()))),
            "ready": store.all("Pod").iter().filter(|pod| is_ready(pod)).count(),
            "pools": Vec::from_iter(pools.map(|it| it["spec"]["replicas"].clone())),
            "machines": machines.len(),
            "marked": machines.iter().chain(&store.all("Node")).filter(is_marked).count(),
            "nodes": Vec::from_iter(store.all("Node").iter().map(|it| it["spec"].clone())),
        })
    }
}
