use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::bootstrap::{KubeadmConfig, KubeadmConfigTemplate};
use crate::cluster::{Cluster, Machine, MachineDeployment, MachineDrainRule, MachineHealthCheck, MachineSet};
use crate::common::Reference;
use crate::control_plane::KubeadmControlPlane;
use crate::keys::{annotation, label};
use crate::metal3::{
    Metal3Cluster, Metal3Machine, Metal3MachineTemplate, Metal3Remediation, Metal3RemediationTemplate,
};

trait Kind: Admit + Serialize + DeserializeOwned {}
impl<K: Admit + Serialize + DeserializeOwned> Kind for K {}

fn object<K: Kind>(spec: Value) -> K {
    serde_json::from_value(json!({ "metadata": { "name": "a", "namespace": "ns" }, "spec": spec })).unwrap()
}

/// A copy with a value at a dotted path.
fn with<K: Kind>(object: &K, path: &str, value: impl Serialize) -> K {
    let mut json = json!(object);
    *path.split('.').fold(&mut json, |node, key| &mut node[key]) = json!(value);
    serde_json::from_value(json).unwrap()
}

fn admit<K: Kind>(old: Option<&K>, new: &K) -> Verdict {
    review(old, &defaulted(old, new))
}

fn text(findings: &[Finding]) -> String {
    findings.iter().map(Finding::to_string).collect()
}

/// Each edit of a sound object must get one refusal, with the given words in it.
#[track_caller]
fn refuses<K: Kind>(sound: &K, edits: &[(&str, Value, &str)]) {
    let verdict = admit(None, sound);
    assert_eq!((verdict.refusals, verdict.warnings), (vec![], vec![]));
    for (path, value, words) in edits {
        let refusals = admit(Some(sound), &with(sound, path, value)).refusals;
        assert!(refusals.len() == 1 && text(&refusals).contains(words), "{path} = {value}: {refusals:#?}");
    }
}

/// The warnings for an edit that must be admitted.
#[track_caller]
fn warnings<K: Kind>(old: &K, path: &str, value: impl Serialize) -> String {
    let verdict = admit(Some(old), &with(old, path, value));
    assert_eq!(verdict.refusals, []);
    text(&verdict.warnings)
}

fn control_plane() -> KubeadmControlPlane {
    let template = json!({ "spec": { "infrastructureRef": Reference::to::<Metal3MachineTemplate>("t") } });
    object(json!({ "replicas": 3, "version": "1.33.4", "machineTemplate": template }))
}

fn machine_spec(config: Reference, infrastructure: Reference) -> Value {
    json!({
        "clusterName": "c",
        "version": "1.33.4",
        "bootstrap": { "configRef": config },
        "infrastructureRef": infrastructure,
    })
}

fn machine() -> Machine {
    object(machine_spec(Reference::to::<KubeadmConfig>("a"), Reference::to::<Metal3Machine>("a")))
}

fn pool<K: Kind>() -> K {
    let spec = machine_spec(
        Reference::to::<KubeadmConfigTemplate>("t"),
        Reference::to::<Metal3MachineTemplate>("t"),
    );
    object(json!({ "clusterName": "c", "selector": {}, "template": { "spec": spec } }))
}

fn host_spec() -> Value {
    json!({ "image": { "url": "http://images.example/a.raw", "checksum": "abc" } })
}

fn owned_by(kind: &str) -> Machine {
    let owner = json!({ "apiVersion": "x/v1", "kind": kind, "name": "o", "uid": "1", "controller": true });
    with(&machine(), "metadata.ownerReferences", [owner])
}

#[test]
fn a_control_plane_gets_upstreams_defaults() {
    let spec = json!(defaulted(None, &with(&control_plane(), "spec.replicas", ())).spec);
    assert_eq!((&spec["replicas"], &spec["version"]), (&json!(1), &json!("v1.33.4")));
    assert_eq!(
        spec["rollout"]["strategy"],
        json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 1 } })
    );
}

#[test]
fn a_control_plane_that_could_not_work_is_refused_with_the_way_that_does() {
    let external = json!({ "endpoints": ["https://etcd"], "caFile": "a", "certFile": "b", "keyFile": "c" });
    let etcd = "spec.kubeadmConfigSpec.clusterConfiguration.etcd.external";
    let surge = "spec.rollout.strategy.rollingUpdate.maxSurge";
    refuses(
        &control_plane(),
        &[
            ("spec.replicas", json!(4), "use 3 or 5"),
            ("spec.replicas", json!(0), "delete the Cluster"),
            ("spec.version", json!("1.34"), "\"1.34\" is not a Kubernetes version"),
            (surge, json!(2), "2 is neither 0 nor 1"),
            ("spec.rollout.before.certificatesExpiryDays", json!(365), "fewer than 365"),
            ("spec.machineNaming.template", json!("cp"), "{{ .random }}"),
            ("spec.machineTemplate.metadata.labels.rack", json!("row 1"), "labels[rack]"),
            (
                "spec.machineTemplate.spec.infrastructureRef.kind",
                json!("Metal3Machine"),
                "kind: Metal3MachineTemplate",
            ),
            ("spec.machineTemplate.spec.infrastructureRef.name", json!("other/t"), "same namespace"),
            (
                "spec.kubeadmConfigSpec.clusterConfiguration.certificatesDir",
                json!("/pki"),
                "cannot be changed",
            ),
            (etcd, external.clone(), "no data moves"),
        ],
    );
    refuses(&with(&control_plane(), surge, 0), &[("spec.replicas", json!(1), "set maxSurge to 1")]);
    assert_eq!(warnings(&with(&control_plane(), etcd, external), "spec.replicas", 2), "");
}

#[test]
fn an_old_fault_blocks_no_other_edit_but_a_new_one_is_refused() {
    let even = with(&control_plane(), "spec.replicas", 2);
    assert_eq!(warnings(&even, "metadata.finalizers", ["x"]), "");
    assert_eq!(warnings(&even, "spec.version", "v1.33.5"), "");
    assert_eq!(admit(Some(&even), &with(&even, "spec.replicas", 4)).refusals.len(), 1);
}

#[test]
fn leaving_replicas_out_of_an_update_keeps_the_count() {
    let plane = control_plane();
    assert_eq!(defaulted(Some(&plane), &with(&plane, "spec.replicas", ())).spec.replicas, Some(3));

    let unsized_pool: MachineDeployment = pool();
    let old = with(&unsized_pool, "spec.replicas", 7);
    assert_eq!(defaulted(Some(&old), &unsized_pool).spec.replicas, Some(7));
    let bounds = json!({ annotation::AUTOSCALER_MIN_SIZE: "2", annotation::AUTOSCALER_MAX_SIZE: "5" });
    let autoscaled = with(&unsized_pool, "metadata.annotations", bounds);
    assert_eq!(defaulted(None, &autoscaled).spec.replicas, Some(2));
    assert_eq!(defaulted(Some(&old), &autoscaled).spec.replicas, Some(5));
}

#[test]
fn a_pool_without_a_selector_selects_its_own_machines() {
    let spec = defaulted(None, &pool::<MachineDeployment>()).spec;
    let labels = json!({ label::CLUSTER_NAME: "c", label::DEPLOYMENT_NAME: "a" });
    assert_eq!(
        [json!(spec.selector.match_labels), json!(spec.template.metadata.labels)],
        [labels.clone(), labels]
    );
    assert_eq!(
        json!(spec.rollout)["strategy"]["rollingUpdate"],
        json!({ "maxSurge": 1, "maxUnavailable": 0 })
    );
    let set = defaulted(None, &pool::<MachineSet>());
    assert_eq!(json!(set.spec.selector.match_labels), json!({ label::SET_NAME: "a" }));
}

#[test]
fn a_pool_that_could_not_work_is_refused() {
    let limits = |surge: Value| json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": surge } });
    let taint = |key| json!([{ "key": key, "effect": "NoSchedule", "propagation": "Always" }]);
    refuses(
        &pool::<MachineDeployment>(),
        &[
            ("spec.rollout.strategy", limits(json!(0)), "maxUnavailable to 1"),
            ("spec.rollout.strategy", limits(json!("many")), "\"many\" is not a number"),
            ("spec.selector.matchLabels.pool", json!("x"), "add the labels"),
            ("spec.selector.matchExpressions", json!([{ "key": "a", "operator": "Like" }]), "In or NotIn"),
            ("spec.template.spec.clusterName", json!("d"), "write \"c\" in both"),
            ("spec.template.spec.bootstrap", json!({}), "KubeadmConfigTemplate"),
            ("spec.template.spec.version", json!("latest"), "as in v1.34.3"),
            ("spec.template.spec.taints", taint(label::NODE_CONTROL_PLANE), "not for workers"),
            ("spec.template.spec.taints", taint(crate::keys::taint::OUTDATED), "itself"),
            ("spec.template.spec.taints", taint("a/b/c"), "not a valid key"),
        ],
    );
}

#[test]
fn a_skewed_worker_version_is_left_for_the_controller_to_block() {
    assert_eq!(warnings(&pool::<MachineDeployment>(), "spec.template.spec.version", "v3.3.3"), "");
}

#[test]
fn an_owned_machines_version_is_edited_on_its_owner() {
    let edit = |words| [("spec.version", json!("v1.34.3"), words)];
    refuses(&owned_by("KubeadmControlPlane"), &edit("spec.version of KubeadmControlPlane/o"));
    refuses(&owned_by("MachineSet"), &edit("MachineSet/o, then delete this Machine"));
    let worker = with(&owned_by("MachineSet"), "metadata.labels", json!({ label::DEPLOYMENT_NAME: "pool" }));
    refuses(&worker, &edit("spec.template.spec.version of MachineDeployment/pool"));
    assert_eq!(warnings(&machine(), "spec.version", "v1.34.3"), "");
}

#[test]
fn only_the_write_that_ends_an_update_may_change_an_owned_machines_version() {
    let marked = with(&owned_by("MachineSet"), "metadata.annotations", json!({ annotation::UPDATING: "{}" }));
    refuses(&marked, &[("spec.version", json!("v1.34.3"), "editing it upgrades nothing")]);
    let arrived = with(&with(&marked, "spec.version", "v1.34.3"), "metadata.annotations", json!({}));
    assert_eq!(admit(Some(&marked), &arrived).refusals, []);
}

#[test]
fn controllers_may_fill_in_an_owned_machine_but_nobody_may_move_it() {
    let machine = owned_by("MachineSet");
    assert_eq!(warnings(&machine, "spec.providerID", "metal3://ns/host/a"), "");
    assert_eq!(warnings(&machine, "spec.bootstrap.dataSecretName", "a"), "");
    assert_eq!(warnings(&machine, "spec.deletion.nodeDrainTimeoutSeconds", 60), "");
    refuses(
        &with(&machine, "spec.providerID", "metal3://ns/host/a"),
        &[
            ("spec.clusterName", json!("d"), "between clusters"),
            ("spec.infrastructureRef.name", json!("b"), "holds the Machine's host"),
        ],
    );
}

#[test]
fn edits_that_roll_nothing_get_a_warning_that_names_the_edit_that_does() {
    let url = "http://images.example/b.raw";
    let unclaimed: Metal3Machine = object(host_spec());
    assert_eq!(warnings(&unclaimed, "spec.image.url", url), "");
    let provisioned = with(&unclaimed, "spec.providerID", "metal3://ns/host/a");
    assert!(warnings(&provisioned, "spec.image.url", url).contains("new Metal3MachineTemplate"));

    let template: Metal3MachineTemplate = object(json!({ "template": { "spec": host_spec() } }));
    assert!(warnings(&template, "spec.template.spec.image.url", url).contains("new Metal3MachineTemplate"));
    assert_eq!(warnings(&template, "spec.template.spec.automatedCleaningMode", "disabled"), "");

    let config: KubeadmConfigTemplate = object(json!({ "template": {} }));
    assert!(warnings(&config, "spec.template.spec.bootCommands", ["true"]).contains("bootstrap.configRef"));
    assert_eq!(warnings(&config, "metadata.labels.team", "a"), "");
}

#[test]
fn a_claim_that_could_not_provision_or_that_reaches_into_another_namespace_is_refused() {
    let claim: Metal3Machine = object(host_spec());
    let secret = |namespace| json!({ "name": "s", "namespace": namespace });
    refuses(
        &claim,
        &[
            ("spec.image", json!(null), "image or customDeploy"),
            ("spec.image.url", json!("a.raw"), "not a URL"),
            ("spec.image.checksum", json!(""), "give the checksum"),
            ("spec.hostSelector.matchExpressions", json!([{ "key": "a", "operator": "like" }]), "\"like\""),
            ("spec.userData", secret("other"), "another namespace"),
            ("spec.metaData", secret("other"), "another namespace"),
            ("spec.networkData", secret("other"), "another namespace"),
            ("spec.dataTemplate", secret("other"), "another namespace"),
        ],
    );
    assert_eq!(warnings(&claim, "spec.userData", secret("ns")), "");
    assert_eq!(warnings(&claim, "spec.image", json!({ "url": "oci://registry.example/node" })), "");
}

#[test]
fn a_kubeadm_config_that_contradicts_itself_is_refused() {
    let from = json!({ "secret": { "name": "s", "key": "k" } });
    let layout =
        json!([{ "device": "/dev/sdb", "diskLayout": [{ "percentage": 60 }, { "percentage": 60 }] }]);
    refuses(
        &object::<KubeadmConfig>(json!({})),
        &[
            ("spec.files", json!([{ "path": "/a" }, { "path": "/a" }]), "listed twice"),
            ("spec.files", json!([{ "path": "/a", "content": "x", "contentFrom": from }]), "contentFrom"),
            ("spec.files", json!([{ "path": "/a", "permissions": "rw" }]), "octal"),
            ("spec.users", json!([{ "name": "u", "passwd": "x", "passwdFrom": from }]), "passwdFrom"),
            ("spec.diskSetup.partitions", layout, "120%"),
            ("spec.ignition.containerLinuxConfig.strict", json!(true), "cloud-init"),
            ("spec.clusterConfiguration.dns.imageTag", json!("1+2"), "tag"),
            ("spec.clusterConfiguration.certificateValidityPeriodDays", json!(4000), "lasts 3650"),
        ],
    );
}

#[test]
fn a_clusters_addresses_must_parse_and_a_running_one_keeps_its_control_plane() {
    let new: Cluster = object(json!({ "controlPlaneRef": Reference::to::<KubeadmControlPlane>("a") }));
    assert_eq!(warnings(&new, "spec.controlPlaneRef.name", "b"), "");
    let running = with(&new, "status.initialization.controlPlaneInitialized", true);
    refuses(
        &running,
        &[
            ("spec.controlPlaneRef.name", json!("b"), "cannot be changed"),
            ("spec.clusterNetwork.pods.cidrBlocks", json!(["fd00::/64", "10.0.0.0/33"]), "10.0.0.0/33"),
            ("spec.clusterNetwork.apiServerPort", json!(70000), "not a port"),
        ],
    );
    assert!(warnings(&running, "spec.clusterNetwork.serviceDomain", "k8s").contains("by hand"));

    let metal: Metal3Cluster = object(json!({ "controlPlaneEndpoint": { "host": "fd00::1" } }));
    assert_eq!(defaulted(None, &metal).spec.control_plane_endpoint.port, Some(6443));
    refuses(&metal, &[("spec.controlPlaneEndpoint.host", json!("api.example:6443"), "its own field")]);
}

#[test]
fn a_setting_that_refit_does_not_act_on_is_stored_with_a_warning() {
    #[track_caller]
    fn warns<K: Kind>(object: K, field: &str, value: Value) {
        assert!(warnings(&object, field, value).contains(&format!("{field}: refit stores")), "{field}");
    }
    let foreign = json!({ "apiGroup": "example.com", "kind": "Box", "name": "b" });
    warns(object::<Cluster>(json!({})), "spec.topology", json!({ "version": "v1.34.3" }));
    warns(machine(), "spec.infrastructureRef", foreign.clone());
    warns(pool::<MachineSet>(), "spec.template.spec.bootstrap.configRef", foreign);
}

#[test]
fn a_health_check_needs_a_selector_of_its_own_cluster_and_limits_that_can_be_met() {
    let check: MachineHealthCheck =
        object(json!({ "clusterName": "c", "selector": { "matchLabels": { "a": "b" } } }));
    assert_eq!(defaulted(None, &check).spec.checks.node_startup_timeout_seconds, Some(600));
    let derived = json!([{ "type": "Ready", "status": "False", "timeoutSeconds": 1 }]);
    refuses(
        &check,
        &[
            ("spec.selector", json!({}), "it is empty"),
            ("spec.selector.matchLabels", json!({ label::CLUSTER_NAME: "other" }), "selects the cluster"),
            ("spec.clusterName", json!("other"), "cannot be changed"),
            ("spec.checks.nodeStartupTimeoutSeconds", json!(29), "at least 30"),
            ("spec.checks.unhealthyMachineConditions", derived, "follows from the health check"),
            ("spec.remediation.triggerIf.unhealthyInRange", json!("[3-1]"), "rising range"),
            ("spec.remediation.triggerIf.unhealthyLessThanOrEqualTo", json!("some"), "a percentage"),
        ],
    );
    let foreign = json!({ "apiVersion": "example.com/v1", "kind": "Box", "name": "b" });
    assert!(warnings(&check, "spec.remediation.templateRef", foreign).contains("nothing is remediated"));
    refuses(&pool::<MachineDeployment>(), &[("spec.remediation.maxInFlight", json!("few"), "not a number")]);
}

#[test]
fn drain_rules_and_reboots_are_checked() {
    let rule: MachineDrainRule = object(json!({ "drain": { "behavior": "Skip" } }));
    let odd = json!([{ "namespaceSelector": { "matchExpressions": [{ "key": "a", "operator": "Near" }] } }]);
    refuses(&rule, &[("spec.drain.order", json!(1), "orders nothing"), ("spec.pods", odd, "In or NotIn")]);

    let template =
        defaulted(None, &object::<Metal3RemediationTemplate>(json!({ "template": { "spec": {} } })));
    let spec = json!(template.spec.template.spec);
    assert_eq!(spec, json!({ "strategy": { "type": "Reboot", "retryLimit": 1, "timeoutSeconds": 600 } }));
    refuses(
        &object::<Metal3Remediation>(spec),
        &[
            ("spec.strategy.timeoutSeconds", json!(99), "at least 100"),
            ("spec.strategy.retryLimit", json!(0), "at least 1"),
            ("spec.strategy.type", Value::Null, "write Reboot"),
        ],
    );
}
