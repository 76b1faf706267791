//! The controllers of both kinds of cluster. Each call takes every object one phase further.

use std::collections::BTreeMap;

use refit_api::keys::{annotation, label};
use serde_json::{Value, json};

use super::objects::{CORE, object, reference};
use super::store::{Store, count, deletion, is_deleting, name};

/// How many pods fit on a worker.
const ROOM: usize = 4;

pub fn is_ready(pod: &Value) -> bool {
    !is_deleting(pod) && pod["status"]["conditions"][0] == json!({"type": "Ready", "status": "True"})
}

pub fn pods_of(cluster: &Store, app: &str) -> Vec<Value> {
    cluster.all("Pod").into_iter().filter(|pod| pod["metadata"]["labels"]["app"] == app).collect()
}

pub fn run_workloads(cluster: &mut Store) {
    for crd in cluster.all("CustomResourceDefinition") {
        cluster.change(&crd, json!({"status": {"established": true}}));
    }
    for pod in cluster.all("Pod") {
        run_pod(cluster, &pod);
    }
    for autoscaler in cluster.all("HorizontalPodAutoscaler") {
        let (spec, least) = (&autoscaler["spec"], count(&autoscaler["spec"]["minReplicas"]));
        let subject = cluster.find("Deployment", spec["scaleTargetRef"]["name"].as_str().unwrap()).cloned();
        if let Some(subject) = subject.filter(|it| (1..least).contains(&count(&it["spec"]["replicas"]))) {
            cluster.change(&subject, json!({"spec": {"replicas": least}}));
        }
    }
    for workload in [cluster.all("Deployment"), cluster.all("StatefulSet")].concat() {
        run_workload(cluster, &workload);
    }
}

fn run_pod(cluster: &mut Store, pod: &Value) {
    if is_deleting(pod) {
        return cluster.remove(pod);
    }
    if pod["spec"]["nodeName"].is_string() {
        let callee = pod["spec"]["containers"][0]["env"][0]["value"].as_str();
        let works = callee.is_none_or(|callee| pods_of(cluster, callee).iter().any(is_ready));
        let ready = json!({"type": "Ready", "status": if works { "True" } else { "False" }});
        return cluster.change(pod, json!({"status": {"conditions": [ready]}}));
    }
    let pods = cluster.all("Pod");
    let load = |node: &Value| pods.iter().filter(|pod| pod["spec"]["nodeName"] == name(node)).count();
    let open =
        cluster.all("Node").into_iter().filter(|it| it["spec"]["unschedulable"] != true && load(it) < ROOM);
    let unplaced =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no room"});
    cluster.change(
        pod,
        match open.min_by_key(load) {
            Some(node) => json!({"spec": {"nodeName": name(&node)}, "status": null}),
            None => json!({"status": {"conditions": [unplaced]}}),
        },
    );
}

fn run_workload(cluster: &mut Store, workload: &Value) {
    let (spec, metadata) = (&workload["spec"], &workload["metadata"]);
    let mut pods = pods_of(cluster, name(workload));
    pods.retain(|pod| !is_deleting(pod));
    let available = pods.iter().filter(|pod| is_ready(pod)).count();
    let status = json!({
        "observedGeneration": metadata["generation"], "availableReplicas": available,
        "replicas": pods.len(), "updatedReplicas": pods.len(),
    });
    cluster.change(workload, json!({"status": status}));
    // Among equals it takes the worst: a pod on a Node that is to stay.
    pods.sort_by_key(|pod| {
        let node = pod["spec"]["nodeName"].as_str().and_then(|node| cluster.find("Node", node));
        let cost = pod["metadata"]["annotations"]["controller.kubernetes.io/pod-deletion-cost"].as_str();
        (
            node.is_some(),
            is_ready(pod),
            cost.map_or(0, |it| it.parse().unwrap()),
            node.map(|it| it["spec"]["unschedulable"] == true),
        )
    });
    for pod in pods.iter().take(pods.len().saturating_sub(count(&spec["replicas"]))) {
        cluster.change(pod, deletion());
    }
    for _ in pods.len()..count(&spec["replicas"]) {
        let title =
            format!("Pod/{}/{}", metadata["namespace"].as_str().unwrap(), cluster.fresh(name(workload)));
        let mut pod = object("v1", &title, spec["template"].clone());
        pod["metadata"]["ownerReferences"] = json!([{"uid": metadata["uid"], "controller": true}]);
        cluster.add(pod);
    }
}

pub fn run_machines(management: &mut Store, clusters: &mut BTreeMap<String, Store>) {
    for machine in management.all("Machine") {
        let cluster = machine["spec"]["clusterName"].as_str().unwrap();
        run_machine(management, clusters.get_mut(cluster).unwrap(), &machine);
    }
    for cluster in management.all("Cluster") {
        let is_own = |it: &Value| it["spec"]["clusterName"] == name(&cluster);
        let machines = Vec::from_iter(management.all("Machine").into_iter().filter(is_own));
        let owner = json!({"apiVersion": CORE, "kind": "Cluster", "name": name(&cluster), "uid": cluster["metadata"]["uid"]});
        if is_deleting(&cluster) {
            machines.iter().for_each(|machine| management.change(machine, deletion()));
            if machines.is_empty() {
                management.remove(&cluster);
                management.objects.retain(|_, it| it["metadata"]["ownerReferences"] != json!([owner]));
                clusters.remove(name(&cluster));
            }
            continue;
        }
        let plane = Vec::from_iter(management.find("KubeadmControlPlane", name(&cluster)).cloned());
        for pool in management.all("MachineDeployment").into_iter().filter(is_own).chain(plane) {
            management.change(&pool, json!({"metadata": {"ownerReferences": [owner]}}));
            run_pool(management, &pool, &machines, &owner);
        }
        for addresses in management
            .all("IPPool")
            .into_iter()
            .filter(is_own)
            .filter(|it| it["metadata"]["ownerReferences"].is_null())
        {
            management.change(&addresses, json!({"metadata": {"ownerReferences": [owner]}}));
        }
    }
}

fn run_pool(management: &mut Store, pool: &Value, machines: &[Value], cluster: &Value) {
    let is_plane = pool["kind"] == "KubeadmControlPlane";
    let (key, value) =
        if is_plane { (label::CONTROL_PLANE, "") } else { (label::DEPLOYMENT_NAME, name(pool)) };
    let (metadata, mut wanted) =
        (json!({"labels": {key: value}, "ownerReferences": [cluster]}), count(&pool["spec"]["replicas"]));
    if !is_plane {
        // The set learns of a new size a moment before its machines do.
        let set = management.find("MachineSet", name(pool)).cloned();
        wanted = set.as_ref().map_or(0, |set| count(&set["spec"]["replicas"]));
        let body = json!({"metadata": metadata, "spec": pool["spec"]});
        match set {
            Some(set) => management.change(&set, body),
            None => management.add(object(CORE, &format!("MachineSet/metal3/{}", name(pool)), body)),
        }
    }
    let own = Vec::from_iter(machines.iter().filter(|it| it["metadata"]["labels"][key] == value));
    let mut staying = Vec::from_iter(own.iter().filter(|it| !is_deleting(it)));
    staying.sort_by_key(|it| {
        (it["metadata"]["annotations"][annotation::DELETE_MACHINE].is_null(), it["status"].is_object())
    });
    if staying.len() > wanted {
        management.change(staying[0], deletion());
    } else if own.len() < wanted {
        let machine = management.fresh(name(pool));
        let claim = reference("infrastructure.cluster.x-k8s.io", "Metal3Machine", &machine);
        let spec = json!({"clusterName": cluster["name"], "bootstrap": {}, "infrastructureRef": claim});
        management.add(object(
            CORE,
            &format!("Machine/metal3/{machine}"),
            json!({"metadata": metadata, "spec": spec}),
        ));
    }
}

fn run_machine(management: &mut Store, cluster: &mut Store, machine: &Value) {
    let (hosts, own) = (management.all("BareMetalHost"), machine["spec"]["clusterName"].as_str().unwrap());
    let labels = &machine["metadata"]["labels"];
    let Some(host) = hosts.iter().find(|host| host["spec"]["consumerRef"]["name"] == name(machine)) else {
        let is_free = |it: &&Value| {
            it["spec"]["consumerRef"].is_null() && it["metadata"]["labels"][label::HOST_REUSE].is_null()
        };
        let consumer = json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2", "kind": "Metal3Machine", "namespace": "metal3", "name": name(machine)});
        return match hosts.iter().find(is_free) {
            _ if is_deleting(machine) => management.remove(machine),
            Some(free) => management.change(free, json!({"spec": {"consumerRef": consumer}})),
            None => {}
        };
    };
    if is_deleting(machine) {
        let is_evicted = |pod: &Value| {
            pod["spec"]["nodeName"] == name(host)
                && pod["metadata"]["namespace"] == "shop"
                && !is_deleting(pod)
        };
        let is_doomed = is_deleting(management.get("Cluster", own));
        assert!(
            is_doomed || !cluster.all("Pod").iter().any(is_evicted),
            "{} left with pods on it",
            name(host)
        );
        cluster.objects.retain(|key, it| {
            (key.kind != "Node" || key.name != name(host)) && it["spec"]["nodeName"] != name(host)
        });
        let reuses = management.get("Metal3MachineTemplate", "node")["spec"]["nodeReuse"] == true
            && own == "prod"
            && !is_doomed;
        let group =
            labels[label::DEPLOYMENT_NAME].as_str().filter(|_| reuses).map(|pool| format!("md-{pool}"));
        management.change(
            host,
            json!({"metadata": {"labels": {label::HOST_REUSE: group}}, "spec": {"consumerRef": null}}),
        );
        management.remove(machine);
    } else if machine["status"].is_null() {
        let available = json!({"type": "Available", "status": "True", "reason": "", "message": "", "lastTransitionTime": "2027-01-01T00:00:00Z"});
        management
            .change(machine, json!({"status": {"nodeRef": {"name": name(host)}, "conditions": [available]}}));
        match labels[label::CONTROL_PLANE].is_string() {
            true => management.edit(
                "Cluster",
                own,
                json!({"status": {"initialization": {"controlPlaneInitialized": true}}}),
            ),
            false => cluster.add(object("v1", &format!("Node/{}", name(host)), json!({"spec": {}}))),
        }
    }
}
