//! What the management cluster holds, kept current by watches.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Weak};

use anyhow::{Result, bail};
use futures::StreamExt;
use futures::stream::{BoxStream, select_all};
use k8s_openapi::NamespaceResourceScope;
use kube::runtime::watcher::Event;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use refit_api::cluster::{Cluster, Machine, MachineDeployment};
use refit_api::conditions::{self, Conditions};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::host::{BareMetalHost, HostState};
use refit_planner::Blocker;
use refit_planner::host::reserving_cluster;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// The bed's objects, sorted by name. Each kind has its own watch, so one may run ahead of another.
#[derive(Clone, Default)]
pub struct View {
    pub cluster: Option<Arc<Cluster>>,
    pub control_plane: Option<Arc<KubeadmControlPlane>>,
    pub deployments: Vec<Arc<MachineDeployment>>,
    pub machines: Vec<Arc<Machine>>,
    pub hosts: Vec<Arc<BareMetalHost>>,
}

impl View {
    pub fn control_plane_machines(&self) -> Vec<Arc<Machine>> {
        self.machines.iter().filter(|machine| machine.is_control_plane()).cloned().collect()
    }

    pub fn workers(&self) -> Vec<Arc<Machine>> {
        self.machines.iter().filter(|machine| !machine.is_control_plane()).cloned().collect()
    }

    pub fn machine_names(&self) -> Vec<String> {
        self.machines.iter().map(|machine| machine.name_any()).collect()
    }

    pub fn machine(&self, name: &str) -> Option<&Arc<Machine>> {
        self.machines.iter().find(|machine| machine.name_any() == name)
    }

    pub fn host(&self, name: &str) -> Option<&Arc<BareMetalHost>> {
        self.hosts.iter().find(|host| host.name_any() == name)
    }

    pub fn host_of(&self, machine: &Machine) -> Option<&Arc<BareMetalHost>> {
        self.hosts.iter().find(|host| consumer(host) == Some(&machine.spec.infrastructure_ref.name))
    }

    pub fn machine_on(&self, host: &BareMetalHost) -> Option<&Arc<Machine>> {
        self.machines.iter().find(|machine| consumer(host) == Some(&machine.spec.infrastructure_ref.name))
    }

    /// The hosts that are available and that nothing has claimed.
    pub fn spares(&self) -> Vec<String> {
        let spare =
            |host: &&Arc<BareMetalHost>| host.state() == HostState::Available && consumer(host).is_none();
        self.hosts.iter().filter(spare).map(|host| host.name_any()).collect()
    }

    /// The hosts that `nodeReuse` keeps for a pool.
    pub fn reserved(&self) -> Vec<String> {
        self.hosts
            .iter()
            .filter(|host| reserving_cluster(host).is_some())
            .map(|host| host.name_any())
            .collect()
    }

    /// What an object's `Waiting` condition says.
    pub fn blocker(object: &impl Conditions) -> Option<Blocker> {
        Blocker::from_condition(
            object.condition(conditions::WAITING).filter(|waiting| waiting.status == "True")?,
        )
    }

    /// Why the cluster is not at rest on its spec, if it is not.
    pub fn unsettled(&self) -> Option<String> {
        let (Some(cluster), Some(control_plane)) = (&self.cluster, &self.control_plane) else {
            return Some("there is no cluster".into());
        };
        // The two kinds have these fields in common, but no trait.
        macro_rules! behind {
            ($pool:expr) => {
                $pool.is_true(conditions::WAITING)
                    || $pool.status.as_ref().is_none_or(|status| {
                        let counts = [status.replicas, status.available_replicas, status.up_to_date_replicas];
                        status.observed_generation != $pool.metadata.generation
                            || counts
                                .iter()
                                .any(|count| count.unwrap_or(0) != $pool.spec.replicas.unwrap_or(1))
                    })
            };
        }
        let pools =
            self.deployments.iter().map(|pool| pool.spec.replicas).chain([control_plane.spec.replicas]);
        let wanted = usize::try_from(pools.map(|replicas| replicas.unwrap_or(1)).sum::<i32>()).unwrap_or(0);
        let serving = |machine: &Machine| {
            machine.metadata.deletion_timestamp.is_none()
                && machine.is_true(conditions::AVAILABLE)
                && machine.is_true(conditions::UP_TO_DATE)
                && self.host_of(machine).is_some_and(|host| host.state() == HostState::Provisioned)
        };
        Some(if behind!(control_plane) {
            "the KubeadmControlPlane has not reached its spec".into()
        } else if let Some(pool) = self.deployments.iter().find(|pool| behind!(pool)) {
            format!("MachineDeployment {} has not reached its spec", pool.name_any())
        } else if let Some(machine) = self.machines.iter().find(|machine| !serving(machine)) {
            format!("Machine {} is not available and up to date", machine.name_any())
        } else if self.machines.len() != wanted {
            format!("there are {} Machines, not {wanted}", self.machines.len())
        } else if self.spares().len() + self.reserved().len() + wanted != self.hosts.len() {
            "a host is neither in use nor spare".into()
        } else if !cluster.is_true(conditions::AVAILABLE) || cluster.is_true(conditions::WAITING) {
            "the Cluster is unavailable or waiting".into()
        } else {
            return None;
        })
    }
}

fn consumer(host: &BareMetalHost) -> Option<&String> {
    host.spec.consumer_ref.as_ref()?.name.as_ref()
}

pub(super) fn is_enrolled(host: &BareMetalHost) -> bool {
    !matches!(
        host.state(),
        HostState::New | HostState::Registering | HostState::Inspecting | HostState::Preparing
    )
}

struct Rule {
    what: String,
    holds: Box<dyn Fn(&View) -> bool + Send + Sync>,
}

/// Keeps a rule in force until it is dropped.
#[must_use = "the rule ends when this is dropped"]
pub struct Guard(#[expect(dead_code, reason = "held only to keep the rule alive")] Arc<Rule>);

#[derive(Default)]
struct Record {
    rules: Vec<Weak<Rule>>,
    broken: Option<String>,
    machines: BTreeMap<String, Arc<Machine>>,
    /// Those of the view before.
    last: Vec<Arc<Machine>>,
}

impl Record {
    fn note(&mut self, view: &View) {
        let is_known =
            |machine: &Arc<Machine>, place| self.last.get(place).is_some_and(|it| Arc::ptr_eq(it, machine));
        let changed = view.machines.iter().enumerate().filter(|(place, machine)| !is_known(machine, *place));
        self.machines.extend(changed.map(|(_, machine)| (machine.name_any(), machine.clone())));
        self.last.clone_from(&view.machines);
        if self.broken.is_none()
            && let Some(rule) = self.rules.iter().filter_map(Weak::upgrade).find(|rule| !(rule.holds)(view))
        {
            self.broken = Some(format!("this should always hold: {}. It did not in:\n{view}", rule.what));
        }
    }
}

pub(super) struct Tracker {
    pub views: watch::Receiver<View>,
    record: Arc<Mutex<Record>>,
    _task: AbortOnDropHandle<()>,
}

impl Tracker {
    pub fn start(client: &Client, namespace: &str, labels: &str) -> Self {
        let mut changes = select_all([
            track(client, namespace, labels, |view, mut all| view.cluster = all.pop()),
            track(client, namespace, labels, |view, mut all| view.control_plane = all.pop()),
            track(client, namespace, labels, |view, all| view.deployments = all),
            track(client, namespace, labels, |view, all| view.machines = all),
            track(client, namespace, labels, |view, all| view.hosts = all),
        ]);
        let (sender, views) = watch::channel(View::default());
        let record = Arc::new(Mutex::new(Record::default()));
        let shared = record.clone();
        let task = tokio::spawn(async move {
            let mut view = View::default();
            while let Some(change) = changes.next().await {
                change(&mut view);
                shared.lock().note(&view);
                sender.send_replace(view.clone());
            }
        });
        Self { views, record, _task: AbortOnDropHandle::new(task) }
    }

    pub fn enforce(&self, what: &str, holds: impl Fn(&View) -> bool + Send + Sync + 'static) -> Guard {
        let rule = Arc::new(Rule { what: what.into(), holds: Box::new(holds) });
        self.record.lock().rules.push(Arc::downgrade(&rule));
        Guard(rule)
    }

    pub fn check(&self) -> Result<()> {
        match &self.record.lock().broken {
            Some(broken) => bail!("{broken}"),
            None => Ok(()),
        }
    }

    pub fn machines_ever(&self) -> Vec<Arc<Machine>> {
        self.record.lock().machines.values().cloned().collect()
    }
}

type Change = Box<dyn FnOnce(&mut View) + Send>;

/// After each event, `show` puts all the objects of its kind into the view.
fn track<K>(
    client: &Client,
    namespace: &str,
    labels: &str,
    show: fn(&mut View, Vec<Arc<K>>),
) -> BoxStream<'static, Change>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    K: Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let api = Api::<K>::namespaced(client.clone(), namespace);
    let (mut all, mut listed) = (Vec::<Arc<K>>::new(), Vec::new());
    let events = watcher(api, watcher::Config::default().labels(labels)).default_backoff();
    let change = move |event| {
        let place = |object: &K| all.binary_search_by_key(&&object.meta().name, |it| &it.meta().name);
        match event {
            Ok(Event::Apply(object)) => match place(&object) {
                Ok(place) => all[place] = Arc::new(object),
                Err(place) => all.insert(place, Arc::new(object)),
            },
            Ok(Event::Delete(object)) => drop(place(&object).map(|place| all.remove(place))),
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => listed.push(Arc::new(object)),
            Ok(Event::InitDone) => {
                all = std::mem::take(&mut listed);
                all.sort_by_key(|object| object.name_any());
            }
            Err(_) => {}
        }
        let all = all.clone();
        Box::new(move |view: &mut View| show(view, all)) as Change
    };
    events.map(change).boxed()
}
