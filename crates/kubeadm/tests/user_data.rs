//! What a host finds in its user data, and in the kubeadm configuration inside it.

#![cfg(test)]

mod properties;
mod restore;

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use refit_api::Version;
use refit_api::bootstrap::{EncryptionAlgorithm, KubeadmConfigSpec};
use refit_api::cluster::Cluster;
use refit_kubeadm::certificates::{self, ClusterCertificates};
use refit_kubeadm::user_data::cloud_init::{INIT_CONFIG, JOIN_CONFIG};
use refit_kubeadm::user_data::{self, Input, Role, SUCCESS_FILE};
use refit_kubeadm::{config, yaml};
use serde_json::{Value, json};

const V1BETA3: Version = Version::new(1, 30, 3);
const V1BETA4: Version = Version::new(1, 34, 3);

/// Does what Jinja does for one key of the metadata, with or without the filter `indent`.
fn expand(template: &str, key: &str, value: &str) -> String {
    let opening = format!("{{{{ ds.meta_data.{key} ");
    let mut pieces = template.split(&opening);
    let first = pieces.next().unwrap().to_owned();
    pieces.fold(first, |text, piece| {
        let (filters, rest) = piece.split_once("}}").unwrap();
        let width =
            filters.strip_prefix("| string | indent(").and_then(|it| it.strip_suffix(", blank=true) "));
        assert!(width.is_some() || filters.is_empty(), "{filters}");
        let line_break = format!("\n{}", " ".repeat(width.map_or(0, |width| width.parse().unwrap())));
        text + &value.replace('\n', &line_break) + rest
    })
}

fn spec(fields: Value) -> KubeadmConfigSpec {
    serde_json::from_value(fields).unwrap()
}

fn everything() -> KubeadmConfigSpec {
    spec(yaml::read(include_str!("everything.yaml")).unwrap())
}

fn cluster() -> Cluster {
    let spec = json!({
        "controlPlaneEndpoint": { "host": "api.example", "port": 443 },
        "clusterNetwork": { "apiServerPort": 7443, "pods": { "cidrBlocks": ["10.1.0.0/16", "fd00::/56"] } },
    });
    Cluster::new("test", serde_json::from_value(spec).unwrap())
}

fn keys() -> ClusterCertificates {
    let ca = || {
        certificates::generate_ca(EncryptionAlgorithm::EcdsaP256, Timestamp::UNIX_EPOCH, Duration::ZERO)
            .unwrap()
    };
    ClusterCertificates {
        ca: ca(),
        front_proxy: ca(),
        service_account: ca(),
        etcd: ca(),
        etcd_client: Some(ca()),
    }
}

/// User data as cloud-init has it once the variables are expanded.
struct Host(Value);

impl Host {
    fn boot(spec: &KubeadmConfigSpec, role: Role<'_>) -> Result<Self, user_data::Error> {
        let extra = [("text".into(), b"secret\n".to_vec()), ("binary".into(), vec![0xff, 0])];
        let secrets = [("extra".into(), extra.into())].into();
        let control_plane_version = Some("v1.35.0");
        let input = Input {
            name: "test",
            spec,
            cluster: &cluster(),
            version: &V1BETA4,
            role,
            secrets: &secrets,
            control_plane_version,
        };
        let text = user_data::render(&input)?;
        assert!(text.starts_with("## template: jinja\n#cloud-config\n"));
        let text = expand(&expand(&text, "name", "0123"), "uuid", "u");
        Ok(Self(yaml::read(&text).unwrap()))
    }

    fn file(&self, path: &str) -> &Value {
        let files = self.0["write_files"].as_array().unwrap();
        files.iter().find(|file| file["path"] == path).unwrap_or(&Value::Null)
    }

    fn documents(&self, path: &str) -> Vec<Value> {
        self.file(path)["content"]
            .as_str()
            .unwrap()
            .split("---\n")
            .map(|text| yaml::read(text).unwrap())
            .collect()
    }
}

#[test]
fn every_part_of_the_spec_reaches_its_module() {
    let mut host = Host::boot(&everything(), Role::Init(&keys())).unwrap();
    for file in [
        json!({ "path": "/plain", "content": "no line break", "owner": "a:b", "permissions": "0640", "append": true }),
        json!({ "path": "/encoded", "content": "aGk=", "encoding": "base64" }),
        json!({ "path": "/text", "content": "secret\n" }),
        json!({ "path": "/binary", "content": "/wA=", "encoding": "base64" }),
        json!({ "path": "/zipped", "content": "/wA=", "encoding": "gzip+base64" }),
        json!({ "path": "/version", "content": "v1.35.0" }),
    ] {
        assert_eq!(*host.file(file["path"].as_str().unwrap()), file);
    }
    host.0.as_object_mut().unwrap().remove("write_files");
    let kubeadm = format!(
        "sh /run/cluster-api/run-kubeadm.sh kubeadm init --config {INIT_CONFIG} --v=5 && echo success > {SUCCESS_FILE}"
    );
    let expected = json!({
        "bootcmd": ["boot"],
        "runcmd": ["before: it", kubeadm, "after"],
        "ntp": { "enabled": true, "servers": ["time.example"] },
        "mounts": [["LABEL=data", "/data"]],
        "users": [
            { "name": "a", "passwd": "secret", "lock_passwd": false, "homedir": "/a" },
            {
                "name": "b", "gecos": "B: #1", "groups": "x, y", "primary_group": "z", "shell": "/bin/sh",
                "inactive": true, "ssh_authorized_keys": ["k"],
            },
        ],
        "disk_setup": {
            "/dev/sdb": { "table_type": "gpt", "layout": true, "overwrite": false },
            "/dev/sdc": { "layout": [[40, "07"], 60] },
        },
        "fs_setup": [{
            "device": "/dev/sdb", "filesystem": "ext4", "label": "data", "partition": "1",
            "replace_fs": "ntfs", "extra_opts": ["-F"],
        }],
    });
    assert_eq!(host.0, expected);
}

#[test]
fn the_first_host_gets_the_keys_and_the_clusters_own_settings() {
    let keys = keys();
    let host = Host::boot(&everything(), Role::Init(&keys)).unwrap();
    let key = json!({ "path": "/pki/etcd/ca.key", "content": keys.etcd.key, "owner": "root:root", "permissions": "0600" });
    assert_eq!(*host.file("/pki/etcd/ca.key"), key);
    assert_eq!(*host.file("/run/cluster-api/report-join.conf"), Value::Null);
    let [shared, node] = &host.documents(INIT_CONFIG)[..] else { panic!("two documents are expected") };
    assert_eq!(shared["controlPlaneEndpoint"], "api.example:443");
    assert_eq!(shared["networking"], json!({ "podSubnet": "10.1.0.0/16,fd00::/56" }));
    assert_eq!(shared["certificateValidityPeriod"], "720h0m0s");
    assert_eq!(node["nodeRegistration"]["name"], "0123");
    assert_eq!(node["nodeRegistration"]["taints"], json!([]));
    assert_eq!(node["localAPIEndpoint"]["bindPort"], 7443);
    assert_eq!(node["bootstrapTokens"][0]["ttl"], "1m30s");
    assert_eq!(node["timeouts"]["etcdAPICall"], "5s");
}

#[test]
fn a_worker_pins_the_ca_joins_tainted_and_gets_no_key() {
    let ca = keys().ca.cert;
    let mut spec = everything();
    spec.join_configuration.control_plane = Some(Default::default());
    let host = Host::boot(&spec, Role::Worker { ca: &ca }).unwrap();
    assert!(!host.0.to_string().contains("PRIVATE KEY"));
    let join = &host.documents(JOIN_CONFIG)[0];
    let discovery = json!({
        "token": "bbbbbb.0123456789abcdef",
        "apiServerEndpoint": "api.example:443",
        "caCertHashes": certificates::ca_hashes(&ca).unwrap(),
    });
    assert_eq!(join["discovery"], json!({ "bootstrapToken": discovery }));
    assert_eq!(join["nodeRegistration"]["taints"][0]["key"], "node.cluster.x-k8s.io/uninitialized");
    assert_eq!(join["controlPlane"], Value::Null);
    assert_eq!(host.file("/run/cluster-api/report-join.conf")["permissions"], "0600");
}

#[test]
fn a_control_plane_host_can_join_by_file_and_use_an_external_etcd() {
    let external = json!({ "endpoints": ["https://etcd"], "caFile": "/e/ca", "certFile": "/e/cert", "keyFile": "/e/key" });
    let file = json!({ "kubeConfigPath": "/discovery", "kubeConfig": { "user": { "exec": { "command": "login" } } } });
    let fields = json!({
        "clusterConfiguration": { "etcd": { "external": external } },
        "joinConfiguration": { "discovery": { "file": file } },
    });
    let keys = keys();
    let host = Host::boot(&spec(fields), Role::ControlPlane(&keys)).unwrap();
    assert_eq!(host.file("/e/ca")["content"], keys.etcd.cert);
    assert_eq!(host.file("/e/key")["content"], keys.etcd_client.unwrap().key);
    assert_eq!(*host.file("/etc/kubernetes/pki/etcd/ca.key"), Value::Null);
    let join = &host.documents(JOIN_CONFIG)[0];
    assert_eq!(join["discovery"], json!({ "file": { "kubeConfigPath": "/discovery" } }));
    assert_eq!(join["controlPlane"], json!({ "localAPIEndpoint": { "bindPort": 7443 } }));
    let kubeconfig = &host.documents("/discovery")[0];
    assert_eq!(kubeconfig["clusters"][0]["cluster"]["server"], "https://api.example:443");
    assert_eq!(kubeconfig["users"][0]["user"]["exec"]["interactiveMode"], "Never");
}

#[test]
fn a_file_that_cannot_be_made_is_named() {
    let from = |key| json!({ "secret": { "name": "extra", "key": key } });
    for (file, words) in [
        (
            json!({ "path": "/a", "contentFrom": from("absent") }),
            "Secret extra does not exist, or has no key absent",
        ),
        (json!({ "path": "/a", "contentFrom": from("binary"), "encoding": "base64" }), "/a is not base64"),
        (
            json!({ "path": "/a", "content": "{{ if }}", "contentFormat": "Template" }),
            "line 1 of the template for /a",
        ),
    ] {
        let error =
            Host::boot(&spec(json!({ "files": [file] })), Role::Init(&keys())).err().unwrap().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn before_1_31_flags_are_maps_and_what_is_left_out_is_named() {
    let [shared, node] = config::init(&everything(), &cluster(), &V1BETA3);
    assert_eq!(shared["apiVersion"], "kubeadm.k8s.io/v1beta3");
    assert_eq!(shared["apiServer"]["extraArgs"], json!({ "v": "4", "runtime-config": "" }));
    assert_eq!(shared["apiServer"]["timeoutForControlPlane"], "5m0s");
    assert_eq!(
        [&shared["apiServer"]["extraEnvs"], &shared["encryptionAlgorithm"], &node["timeouts"]],
        [&Value::Null; 3]
    );
    assert_eq!(config::join(&everything(), &cluster(), &V1BETA3, true)["discovery"]["timeout"], "1m0s");
    assert!(
        config::ignored(&everything(), &V1BETA3).contains(&"clusterConfiguration.apiServer.extraEnvs".into())
    );
    assert_eq!(config::ignored(&everything(), &V1BETA4), [""; 0]);
}

#[test]
fn a_stored_configuration_crosses_api_versions_and_keeps_what_is_not_the_specs() {
    let old = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta3",
        "kubernetesVersion": "v1.30.3",
        "apiServer": { "extraArgs": { "v": "2" }, "novel": 1 },
        "etcd": { "local": { "dataDir": "/var/lib/etcd" } },
        "imageRepository": "registry.k8s.io",
        "networking": { "dnsDomain": "cluster.local" },
    });
    let flags = json!([{ "name": "v", "value": "2" }]);
    let spec = spec(json!({ "clusterConfiguration": { "apiServer": { "extraArgs": flags } } }));
    assert_eq!(config::updated(&old, &spec, &V1BETA3), old);

    let mut new = old.clone();
    new["apiVersion"] = json!("kubeadm.k8s.io/v1beta4");
    new["kubernetesVersion"] = json!("v1.34.3");
    new["apiServer"]["extraArgs"] = flags;
    let mut recorded = old.clone();
    recorded["apiServer"]["timeoutForControlPlane"] = json!("4m0s");
    assert_eq!(config::updated(&recorded, &spec, &V1BETA4), new);
    new["encryptionAlgorithm"] = json!("RSA-2048");
    assert_eq!(config::updated(&new, &spec, &V1BETA3), old);
}

#[test]
fn a_setting_that_is_taken_back_leaves_the_stored_configuration() {
    let changed = config::updated(&json!({}), &everything(), &V1BETA4);
    assert_eq!(changed["imageRepository"], "mirror.example");
    let expected = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kubernetesVersion": "v1.34.3",
        "apiServer": {},
        "controllerManager": {},
        "etcd": { "local": {} },
    });
    assert_eq!(config::updated(&changed, &KubeadmConfigSpec::default(), &V1BETA4), expected);
}
