//! kubeadm's own configuration documents, in the API version that a Kubernetes version reads.
//!
//! Cluster API's types are v1beta4's but for their durations, so a document starts as the JSON of the
//! spec. For v1beta3 it is then converted, and loses what kubeadm could not do before 1.31.

use k8s_openapi::api::core::v1::Taint;
use refit_api::Version;
use refit_api::bootstrap::{ApiEndpoint, KubeadmConfigSpec, Timeouts};
use refit_api::cluster::{Cluster, NetworkRanges};
use refit_api::keys::taint;
use serde_json::{Map, Value, json};

const V1BETA3: &str = "kubeadm.k8s.io/v1beta3";
const V1BETA4: &str = "kubeadm.k8s.io/v1beta4";

/// The sections that describe a static pod, as JSON pointers.
const COMPONENTS: [&str; 4] = ["/apiServer", "/controllerManager", "/scheduler", "/etcd/local"];

/// The fields of a ClusterConfiguration, and of a node's configuration, that v1beta3 lacks.
const SINCE_V1BETA4: [&str; 7] = [
    "/caCertificateValidityPeriod",
    "/certificateValidityPeriod",
    "/dns/disabled",
    "/encryptionAlgorithm",
    "/nodeRegistration/imagePullSerial",
    "/proxy",
    "/timeouts",
];

/// What a running cluster takes from its spec, besides the fields that all [`COMPONENTS`] have.
const FOLLOWED: [&str; 14] = [
    "/apiServer/certSANs",
    "/apiServer/timeoutForControlPlane",
    "/apiVersion",
    "/certificateValidityPeriod",
    "/encryptionAlgorithm",
    "/etcd/external",
    "/etcd/local/dataDir",
    "/etcd/local/imageRepository",
    "/etcd/local/imageTag",
    "/etcd/local/peerCertSANs",
    "/etcd/local/serverCertSANs",
    "/featureGates",
    "/imageRepository",
    "/kubernetesVersion",
];

/// What kubeadm records for a field that the spec leaves unset.
const RECORDED_DEFAULTS: [(&str, &str); 5] = [
    ("/apiServer/timeoutForControlPlane", "4m0s"),
    ("/certificateValidityPeriod", "8760h0m0s"),
    ("/encryptionAlgorithm", "RSA-2048"),
    ("/etcd/local/dataDir", "/var/lib/etcd"),
    ("/imageRepository", "registry.k8s.io"),
];

/// The ClusterConfiguration and the InitConfiguration for a cluster's first host.
pub fn init(spec: &KubeadmConfigSpec, cluster: &Cluster, version: &Version) -> [Value; 2] {
    let network = &cluster.spec.cluster_network;
    let blocks = |ranges: &Option<NetworkRanges>| {
        ranges.as_ref().map(|ranges| ranges.cidr_blocks.join(",")).filter(|blocks| !blocks.is_empty())
    };
    let endpoint = spec.cluster_configuration.control_plane_endpoint.clone();
    let mut shared = cluster_configuration(spec, version);
    for (pointer, value) in [
        ("/clusterName", cluster.metadata.name.clone()),
        ("/controlPlaneEndpoint", endpoint.or_else(|| cluster.spec.control_plane_endpoint.authority())),
        ("/networking/dnsDomain", network.service_domain.clone()),
        ("/networking/podSubnet", blocks(&network.pods)),
        ("/networking/serviceSubnet", blocks(&network.services)),
    ] {
        set(&mut shared, pointer, json!(value));
    }

    let mut init = spec.init_configuration.clone();
    default_port(&mut init.local_api_endpoint, cluster);
    let mut node = json!(init);
    for token in node.get_mut("bootstrapTokens").and_then(Value::as_array_mut).into_iter().flatten() {
        let ttl = take(token, "/ttlSeconds").as_i64().map(duration);
        set(token, "/ttl", json!(ttl));
    }
    set_timeouts(&mut node, &init.timeouts);
    [shared, document("InitConfiguration", node, version)]
}

/// The JoinConfiguration for a further control-plane host, or a worker.
pub fn join(spec: &KubeadmConfigSpec, cluster: &Cluster, version: &Version, control_plane: bool) -> Value {
    let mut join = spec.join_configuration.clone();
    if control_plane {
        default_port(&mut join.control_plane.get_or_insert_default().local_api_endpoint, cluster);
    } else {
        join.control_plane = None;
        let taints = join.node_registration.taints.get_or_insert_default();
        if !taints.iter().any(|taint| taint.key == taint::UNINITIALIZED) {
            taints.push(Taint {
                key: taint::UNINITIALIZED.into(),
                effect: "NoSchedule".into(),
                ..Taint::default()
            });
        }
    }
    let mut node = json!(join);
    take(&mut node, "/discovery/file/kubeConfig");
    set_timeouts(&mut node, &join.timeouts);
    if is_v1beta3(version) {
        // One timeout served for both, and conversion from Cluster API v1beta1 files it under the first.
        let timeout = join.timeouts.tls_bootstrap_seconds.or(join.timeouts.discovery_seconds);
        set(&mut node, "/discovery/timeout", json!(timeout.map(duration)));
    }
    document("JoinConfiguration", node, version)
}

/// The ClusterConfiguration that a running cluster must hold for a host to join it with this spec and
/// version. What cannot change in a running cluster, and what refit does not know, stays as `stored`.
pub fn updated(stored: &Value, spec: &KubeadmConfigSpec, version: &Version) -> Value {
    let wanted = cluster_configuration(spec, version);
    let mut updated = stored.clone();
    let of_components = COMPONENTS.iter().flat_map(|component| {
        ["extraArgs", "extraEnvs", "extraVolumes"].map(|field| format!("{component}/{field}"))
    });
    for pointer in FOLLOWED.into_iter().map(String::from).chain(of_components) {
        let value = wanted.pointer(&pointer).cloned().unwrap_or_default();
        let old = stored.pointer(&pointer).and_then(Value::as_str);
        let is_default = old.is_some_and(|old| RECORDED_DEFAULTS.contains(&(&pointer, old)));
        if !(value.is_null() && is_default) {
            set(&mut updated, &pointer, value);
        }
    }
    if is_v1beta3(version) {
        drop_v1beta4_fields(&mut updated);
    } else {
        take(&mut updated, "/apiServer/timeoutForControlPlane");
    }
    updated
}

/// A stored ClusterConfiguration with the spec's CoreDNS image.
pub fn with_dns(stored: &Value, spec: &KubeadmConfigSpec) -> Value {
    let dns = &spec.cluster_configuration.dns;
    let mut updated = stored.clone();
    set(&mut updated, "/dns/imageRepository", json!(dns.image_repository));
    set(&mut updated, "/dns/imageTag", json!(dns.image_tag));
    updated
}

/// The fields of the spec that are set, but that this version's kubeadm has no place for.
pub fn ignored(spec: &KubeadmConfigSpec, version: &Version) -> Vec<String> {
    if !is_v1beta3(version) {
        return Vec::new();
    }
    let of_cluster = COMPONENTS
        .map(|component| format!("{component}/extraEnvs"))
        .into_iter()
        .chain(["/certificateValidityPeriodDays", "/encryptionAlgorithm"].map(String::from))
        .map(|field| format!("/clusterConfiguration{field}"));
    let of_nodes = ["init", "join"].into_iter().flat_map(|verb| {
        [
            "nodeRegistration/imagePullSerial",
            "timeouts/etcdAPICallSeconds",
            "timeouts/kubeletHealthCheckSeconds",
            "timeouts/kubernetesAPICallSeconds",
        ]
        .map(|field| format!("/{verb}Configuration/{field}"))
    });
    let spec = json!(spec);
    let set = of_cluster.chain(of_nodes).filter(|pointer| spec.pointer(pointer).is_some());
    set.map(|pointer| pointer[1..].replace('/', ".")).collect()
}

fn cluster_configuration(spec: &KubeadmConfigSpec, version: &Version) -> Value {
    const DAY: i64 = 24 * 60 * 60;
    let mut config = json!(spec.cluster_configuration);
    config["kubernetesVersion"] = json!(version.to_string());
    for period in ["/certificateValidityPeriod", "/caCertificateValidityPeriod"] {
        let days = take(&mut config, &format!("{period}Days")).as_i64();
        set(&mut config, period, json!(days.map(|days| duration(days * DAY))));
    }
    if is_v1beta3(version) {
        let timeout = spec.init_configuration.timeouts.control_plane_component_health_check_seconds;
        let timeout =
            timeout.or(spec.join_configuration.timeouts.control_plane_component_health_check_seconds);
        set(&mut config, "/apiServer/timeoutForControlPlane", json!(timeout.map(duration)));
    }
    document("ClusterConfiguration", config, version)
}

fn document(kind: &str, mut fields: Value, version: &Version) -> Value {
    fields["kind"] = json!(kind);
    fields["apiVersion"] = json!(if is_v1beta3(version) { V1BETA3 } else { V1BETA4 });
    if is_v1beta3(version) {
        drop_v1beta4_fields(&mut fields);
        flags_to_map(&mut fields, "/nodeRegistration/kubeletExtraArgs");
        for component in COMPONENTS {
            flags_to_map(&mut fields, &format!("{component}/extraArgs"));
            take(&mut fields, &format!("{component}/extraEnvs"));
        }
    }
    fields
}

fn is_v1beta3(version: &Version) -> bool {
    version.series() < (1, 31)
}

fn drop_v1beta4_fields(document: &mut Value) {
    for pointer in SINCE_V1BETA4 {
        take(document, pointer);
    }
}

/// v1beta3 cannot repeat a flag, so the last value wins.
fn flags_to_map(document: &mut Value, pointer: &str) {
    if let Value::Array(flags) = take(document, pointer) {
        let pairs =
            flags.iter().filter_map(|flag| Some((flag["name"].as_str()?.into(), flag["value"].clone())));
        set(document, pointer, Value::Object(pairs.collect()));
    }
}

fn default_port(endpoint: &mut ApiEndpoint, cluster: &Cluster) {
    endpoint.bind_port = endpoint.bind_port.or(cluster.spec.cluster_network.api_server_port);
}

fn set_timeouts(document: &mut Value, timeouts: &Timeouts) {
    take(document, "/timeouts");
    for (name, seconds) in json!(timeouts).as_object().into_iter().flatten() {
        let pointer = format!("/timeouts/{}", name.trim_end_matches("Seconds"));
        set(document, &pointer, json!(seconds.as_i64().map(duration)));
    }
}

/// As Go prints it, so that a value which kubeadm recorded compares equal.
fn duration(seconds: impl Into<i64>) -> String {
    let seconds = seconds.into();
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{hours}h{minutes}m{seconds}s"),
    }
}

/// Sets a field, making the sections that lead to it. Null removes it.
fn set(document: &mut Value, pointer: &str, value: Value) {
    if value.is_null() {
        take(document, pointer);
        return;
    }
    let slot = pointer.split('/').skip(1).fold(document, |section, key| {
        if !section.is_object() {
            *section = Value::Object(Map::new());
        }
        &mut section[key]
    });
    *slot = value;
}

/// Removes a field and gives its value, or null.
fn take(document: &mut Value, pointer: &str) -> Value {
    let removed = pointer
        .rsplit_once('/')
        .and_then(|(section, key)| document.pointer_mut(section)?.as_object_mut()?.remove(key));
    removed.unwrap_or_default()
}
