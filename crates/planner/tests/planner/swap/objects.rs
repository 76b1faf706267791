//! The cluster `prod`, and what may run in it.

use refit_api::keys::{annotation, label};
use refit_planner::patch;
use serde_json::{Value, json};

pub const CORE: &str = "cluster.x-k8s.io/v1beta2";
const METAL3: &str = "infrastructure.cluster.x-k8s.io/v1beta2";
pub const KEEPALIVED: &str = "virtual_router_id 2\nvirtual_ipaddress { 192.0.2.1 }\n# gateway 192.0.2.10";

/// `title` is `Kind/name` or `Kind/namespace/name`.
pub fn object(api: &str, title: &str, rest: Value) -> Value {
    let parts = Vec::from_iter(title.split('/'));
    let metadata = json!({"name": parts.last(), "namespace": (parts.len() == 3).then(|| parts[1])});
    patch::applied(&rest, &json!({"apiVersion": api, "kind": parts[0], "metadata": metadata}))
}

pub fn with(object: Value, change: Value) -> Value {
    patch::applied(&object, &change)
}

pub fn mode(value: &str) -> Value {
    json!({"metadata": {"annotations": {annotation::SWAP: value}}})
}

pub fn reference(api: &str, kind: &str, name: &str) -> Value {
    json!({"apiGroup": api.split('/').next(), "kind": kind, "name": name})
}

pub fn host(name: &str) -> Value {
    let status = json!({"provisioning": {"state": "available"}});
    object(
        "metal3.io/v1alpha1",
        &format!("BareMetalHost/metal3/{name}"),
        json!({"spec": {"online": false}, "status": status}),
    )
}

/// With one control-plane machine, and these pools.
pub fn cluster(pools: &[(&str, usize)]) -> Vec<Value> {
    const PLANE: &str = "controlplane.cluster.x-k8s.io/v1beta2";
    const BOOTSTRAP: &str = "bootstrap.cluster.x-k8s.io/v1beta2";
    let spec =
        |api, title: &str, spec| object(api, &title.replacen('/', "/metal3/", 1), json!({"spec": spec}));
    let (endpoint, node) =
        (json!({"host": "192.0.2.1", "port": 6443}), reference(METAL3, "Metal3MachineTemplate", "node"));
    let image =
        json!({"url": "http://images.invalid/old.raw", "checksum": "a".repeat(64), "checksumType": "sha256"});
    let config = json!({
        "files": [{"path": "/etc/keepalived/keepalived.conf", "content": KEEPALIVED}],
        "clusterConfiguration": {"apiServer": {"certSANs": ["192.0.2.1"]}},
    });
    let mut objects = vec![
        object("v1", "Namespace/metal3", json!({})),
        spec(
            CORE,
            "Cluster/prod",
            json!({
                "controlPlaneEndpoint": endpoint,
                "controlPlaneRef": reference(PLANE, "KubeadmControlPlane", "prod"),
                "infrastructureRef": reference(METAL3, "Metal3Cluster", "prod"),
            }),
        ),
        spec(METAL3, "Metal3Cluster/prod", json!({"controlPlaneEndpoint": endpoint})),
        spec(
            PLANE,
            "KubeadmControlPlane/prod",
            json!({
                "replicas": 1, "version": "v1.31.4", "kubeadmConfigSpec": config, "futureField": "kept",
                "machineTemplate": {"spec": {"infrastructureRef": node}},
            }),
        ),
        spec(METAL3, "Metal3MachineTemplate/node", json!({"template": {"spec": {"image": image}}})),
        spec(
            BOOTSTRAP,
            "KubeadmConfigTemplate/join",
            json!({"template": {"spec": {"preKubeadmCommands": ["curl 192.0.2.1:6443"]}}}),
        ),
        spec(
            "ipam.metal3.io/v1alpha1",
            "IPPool/lan",
            json!({
                "clusterName": "prod", "namePrefix": "lan", "pools": [{"start": "192.0.2.100", "end": "192.0.2.200"}],
            }),
        ),
        spec(
            CORE,
            "MachineHealthCheck/prod-nodes",
            json!({
                "clusterName": "prod", "selector": {"matchLabels": {label::CLUSTER_NAME: "prod"}},
            }),
        ),
    ];
    for (name, replicas) in pools {
        let labels = json!({label::CLUSTER_NAME: "prod", label::DEPLOYMENT_NAME: name});
        let bootstrap = json!({"configRef": reference(BOOTSTRAP, "KubeadmConfigTemplate", "join")});
        let machine = json!({"clusterName": "prod", "version": "v1.31.4", "bootstrap": bootstrap, "infrastructureRef": node});
        objects.push(spec(
            CORE,
            &format!("MachineDeployment/{name}"),
            json!({
                "clusterName": "prod", "replicas": replicas, "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": machine},
            }),
        ));
    }
    objects
}

/// Of the kind Deployment or StatefulSet, in the namespace `shop`.
pub fn workload(kind: &str, name: &str, replicas: usize) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main"}]}});
    object(
        "apps/v1",
        &format!("{kind}/shop/{name}"),
        json!({"spec": {"replicas": replicas, "template": template}}),
    )
}

pub fn pod_spec(spec: Value) -> Value {
    json!({"spec": {"template": {"spec": spec}}})
}

/// Its pods are ready only while one of `callee` is, in their own cluster.
pub fn calling(callee: &str) -> Value {
    pod_spec(json!({"containers": [{"name": "main", "env": [{"name": "CALLS", "value": callee}]}]}))
}

pub fn service(name: &str) -> Value {
    object(
        "v1",
        &format!("Service/shop/{name}"),
        json!({"spec": {"selector": {"app": name}, "clusterIP": "10.96.0.7"}}),
    )
}

pub fn claim(name: &str) -> Value {
    let claim = json!({"spec": {"volumeName": "disk"}, "status": {"phase": "Bound"}});
    object("v1", &format!("PersistentVolumeClaim/shop/{name}"), claim)
}

pub fn mounting(claim: &str) -> Value {
    pod_spec(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}))
}

pub fn definition() -> Value {
    let spec = json!({"group": "example.com", "names": {"kind": "Coupon"}});
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition/coupons.example.com", json!({"spec": spec}))
}

/// `web` is larger than any host, has an autoscaler and calls `api`. `ledger` must never run twice.
pub fn shop() -> Vec<Value> {
    let scaled = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let report = json!({"spec": {"suspend": false}, "status": {"lastScheduleTime": "2027-01-01T06:00:00Z"}});
    vec![
        with(workload("Deployment", "web", 5), calling("api")),
        workload("Deployment", "api", 1),
        service("api"),
        with(workload("StatefulSet", "ledger", 1), mode("stop-first")),
        object(
            "autoscaling/v2",
            "HorizontalPodAutoscaler/shop/web",
            json!({"spec": {"minReplicas": 5, "scaleTargetRef": scaled}}),
        ),
        object("batch/v1", "CronJob/shop/report", report),
    ]
}
