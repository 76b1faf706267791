//! A cluster that manages itself must keep a Node for what provisions its hosts. Without one, no host
//! would come back to make room.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Node, Pod, PodSpec, Taint, Toleration};
use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::keys::label;
use serde_json::json;

use super::{Contents, Facts, Itinerary, Report, volumes};
use crate::forecast::{Action, Step};
use crate::{Blocker, Code, drain, node};

/// The names of their images. Their labels and namespaces differ with how they were installed.
const PROGRAMS: [&str; 2] = ["ironic", "baremetal-operator"];
/// The labels that a Node has from its kubelet or from kubeadm, and its successor too.
const INNATE: [&str; 3] = ["kubernetes.io/os", "kubernetes.io/arch", label::NODE_CONTROL_PLANE];

/// Whether a pod is part of Ironic, of baremetal-operator, or of a provider of Cluster API.
pub fn is_provisioner(pod: &Pod) -> bool {
    let mut images = pod.spec.iter().flat_map(|spec| &spec.containers).filter_map(|it| it.image.as_deref());
    let is_program = |image: &str| {
        let name = image.rsplit('/').next().and_then(|name| name.split([':', '@']).next());
        name.is_some_and(|name| PROGRAMS.contains(&name))
    };
    let ended =
        matches!(pod.status.as_ref().and_then(|it| it.phase.as_deref()), Some("Succeeded" | "Failed"));
    let marked = pod.labels().get(label::PROVISIONER).map(|value| value != "false");
    !ended
        && marked.unwrap_or_else(|| {
            is_manager(pod) || pod.labels().contains_key(label::PROVIDER) || images.any(is_program)
        })
}

pub(super) fn is_manager(pod: &Pod) -> bool {
    let (key, value) = label::REFIT;
    pod.labels().get(key).is_some_and(|found| found == value)
}

pub fn check(itinerary: &Itinerary<'_>, facts: &Facts, report: &mut Report) {
    let Ok(contents @ Contents { provisioners: Some(pods), .. }) = &facts.contents else { return };
    let (homes, local) = (homes(itinerary, contents), volumes::local(contents));
    for pod in pods {
        let Some(spec) = &placement(pod) else { continue };
        let anchor = drain::claims(pod).find_map(|claim| local.iter().find(|it| it.claim == claim));
        let is_on = |home: &Home<'_>| !home.is_new && home.node.metadata.name == spec.node_name;
        let suits = |home: &Home<'_>| home.is_open && fits(spec, &home.node);

        // A host that is updated in place comes back by itself, and only the manager must see that.
        let evicts = |step: &&Step| {
            let drained = || itinerary.drained.iter().any(|it| it.machine.name_any() == step.machine);
            step.action == Action::Delete || (step.action == Action::Update && is_manager(pod) && drained())
        };
        let stranding = itinerary.forecast.steps.iter().filter(evicts).find_map(|step| {
            let lost = homes.get(step.machine.as_str())?;
            let mut others = homes.iter().filter(|(name, home)| **name != step.machine && home.serves_at(step));
            let (cause, remedy) = match anchor {
                _ if !is_on(lost) && !suits(lost) => return None,
                Some(anchor) if is_on(lost) => (
                    format!("its volume {} is on that host", anchor.volume),
                    "give it a volume that any Node can mount, or none",
                ),
                _ if is_on(lost) && !has_controller(pod) => {
                    ("nothing would start it again".into(), "run it as a Deployment")
                }
                _ if others.any(|(_, home)| suits(home)) => return None,
                _ => (
                    "no other Node would then suit its node selector, affinity and tolerations".into(),
                    "let it run on another Node, or give its pool a maxSurge and a spare host. A label that it \
                     needs must come from the pool's template, since one set by hand goes with its Node",
                ),
            };
            let message = format!(
                "the cluster manages itself and needs this pod, which is drained from {} in stage {}, and {cause}",
                step.host.as_ref().unwrap_or(&step.machine),
                step.stage
            );
            let title = format!("Pod/{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
            Some(Blocker::new(Code::ProvisionerStranded, title, message, remedy))
        });
        stranding.into_iter().for_each(|blocker| report.block(blocker));
    }
}

/// A Node that exists or will, and for which seconds of the plan.
struct Home<'a> {
    node: Node,
    is_new: bool,
    /// Whether it takes new pods.
    is_open: bool,
    since: u64,
    deletion: Option<&'a Step>,
}

impl Home<'_> {
    fn serves_at(&self, step: &Step) -> bool {
        self.since <= step.start_seconds
            && self.deletion.is_none_or(|it| it.start_seconds > step.start_seconds)
    }
}

/// By the name of the Machine, or of the Node if it has none.
fn homes<'a>(itinerary: &Itinerary<'a>, contents: &Contents) -> BTreeMap<String, Home<'a>> {
    let machines = itinerary.inventory.machines.values();
    let machines: BTreeMap<_, _> = machines.filter_map(|it| Some((it.node_name()?, &**it))).collect();
    let (mut homes, mut present) = (BTreeMap::new(), Vec::new());
    for node in &contents.nodes {
        let machine = machines.get(node.name_any().as_str()).copied();
        let cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
        let is_open = !cordoned && node::readiness(node).is_healthy();
        let home = Home { node: (**node).clone(), is_new: false, is_open, since: 0, deletion: None };
        homes.insert(machine.map_or_else(|| node.name_any(), ResourceExt::name_any), home);
        present.extend(machine.map(|machine| (machine, &**node)));
    }
    for leg in &itinerary.legs {
        let peer = present.iter().find(|(machine, _)| leg.owns(machine));
        for step in &leg.creations {
            let node =
                peer.map(|(machine, node)| successor(itinerary, machine, node, step)).unwrap_or_default();
            let home = Home { node, is_new: true, is_open: true, since: step.end_seconds, deletion: None };
            homes.insert(step.machine.clone(), home);
        }
    }
    for step in itinerary.forecast.steps.iter().filter(|step| step.action == Action::Delete) {
        homes.entry(step.machine.clone()).and_modify(|home| home.deletion = Some(step));
    }
    homes
}

/// The Node of a new machine, judged by one that its pool has now. It keeps the labels that come from the
/// Machine, from its bootstrap config or from the new host.
fn successor(itinerary: &Itinerary<'_>, peer: &Machine, node: &Node, creation: &Step) -> Node {
    let inventory = itinerary.inventory;
    let config = peer.spec.bootstrap.config_ref.as_ref().and_then(|it| inventory.configs.get(&it.name));
    let config = config.map(|it| json!(it.spec).to_string()).unwrap_or_default();
    let named: BTreeSet<_> = config.split(['"', '\'', ',', ' ', '\\']).collect();
    let mut labels = node.labels().clone();
    labels.retain(|key, value| {
        INNATE.contains(&key.as_str())
            || (node::takes_machine_label(key) && peer.labels().contains_key(key))
            || named.iter().any(|word| word.trim_start_matches("--node-labels=") == format!("{key}={value}"))
    });
    let prefixes: Vec<_> =
        inventory.metal3_cluster().iter().flat_map(|it| it.label_sync_prefixes()).collect();
    let host = creation.host.as_ref().and_then(|name| inventory.hosts.get(name));
    let offered = host.into_iter().flat_map(|host| host.labels().clone());
    labels.extend(offered.filter(|(key, _)| node::takes_host_label(key, &prefixes)));

    let mut successor = Node { spec: node.spec.clone(), ..Node::default() };
    successor.metadata.labels = Some(labels);
    if let Some(taints) = successor.spec.as_mut().and_then(|spec| spec.taints.as_mut()) {
        // These tell how a Node is doing.
        taints.retain(|it| {
            !it.key.starts_with("node.kubernetes.io/") && !it.key.starts_with("node.cluster.x-k8s.io/")
        });
    }
    successor
}

/// Its spec, as another pod of its controller's would have it. A DaemonSet ties each of its own to one Node.
fn placement(pod: &Pod) -> Option<PodSpec> {
    let mut spec = pod.spec.clone()?;
    spec.affinity.take_if(|_| drain::daemon_set(pod).is_some());
    Some(spec)
}

fn fits(pod: &PodSpec, node: &Node) -> bool {
    let labelled =
        pod.node_selector.iter().flatten().all(|(key, value)| node.labels().get(key) == Some(value));
    let affinity = pod.affinity.as_ref().and_then(|it| it.node_affinity.as_ref());
    let terms = affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let bearable = |taint: &Taint| {
        taint.effect == "PreferNoSchedule" || pod.tolerations.iter().flatten().any(|it| tolerates(it, taint))
    };
    labelled
        && terms.is_none_or(|it| it.node_selector_terms.iter().any(|term| volumes::selects(term, node)))
        && taints.all(bearable)
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let Toleration { key, effect, operator, value, .. } = toleration;
    drain::is_unset_or(key, &taint.key)
        && drain::is_unset_or(effect, &taint.effect)
        && (operator.as_deref() == Some("Exists")
            || value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default())
}

/// A static pod's controller is its Node, and goes with it.
fn has_controller(pod: &Pod) -> bool {
    pod.owner_references().iter().any(|owner| owner.controller == Some(true) && owner.kind != "Node")
}
