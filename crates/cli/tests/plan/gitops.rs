//! Checking a pull request, and committing a plan.

use serde_json::{Value, json};

use crate::{CLUSTER, Desk, HOSTS, UPGRADE, assert_transcript, column, dump, edit, objects};

fn renamed(text: &str, name: &str) -> String {
    text.replace(": prod\n", &format!(": {name}\n")).replace(": workers\n", &format!(": {name}-workers\n"))
}

/// Two clusters that share a namespace and a template, and one elsewhere.
fn repository(mut desk: Desk, directory: &str) -> Desk {
    let more_hosts = HOSTS.replace("host-", "more-");
    let elsewhere = format!("{CLUSTER}---\n{HOSTS}").replace("metal3\n", "edge\n");
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: bmc}}".into();
    for (name, text) in [
        ("prod", CLUSTER.into()),
        ("test", renamed(CLUSTER, "test")),
        ("hosts", format!("{HOSTS}---\n{more_hosts}")),
        ("edge", elsewhere),
        ("secret", secret),
    ] {
        desk = desk.with(&format!("{directory}/{name}.yaml"), text);
    }
    desk
}

fn warned<'a>(report: &'a Value, code: &str) -> Vec<&'a str> {
    let warnings = report["warnings"].as_array().unwrap().iter().filter(|it| it["code"] == code);
    warnings.map(|it| it["object"].as_str().unwrap()).collect()
}

fn without(text: &str, kind: &str) -> String {
    json!(Vec::from_iter(objects(text).into_iter().filter(|object| object["kind"] != kind))).to_string()
}

/// The example on both sides.
fn pull_request() -> Desk {
    ["base", "head"].iter().fold(Desk::new(), |desk, side| {
        desk.with(&format!("{side}/prod.yaml"), CLUSTER).with(&format!("{side}/hosts.yaml"), HOSTS)
    })
}

fn checkouts() -> Desk {
    repository(repository(Desk::new(), "base"), "head")
}

#[test]
fn a_pull_request_fails_only_if_it_wipes_a_host() {
    const CHECK: &str = "--from base -f head --fail-on reimage";
    let report = checkouts().plan(&format!("{CHECK} -o json")).json(0);
    assert_eq!(column(&report["clusters"], "cluster"), ["prod", "prod", "test"]);
    assert_eq!([&report["stages"], &report["warnings"]], [&json!([]); 2]);
    let mut hosts = column(&report["hosts"], "host").split_off(5);
    hosts.sort_unstable();
    hosts.dedup();
    assert_eq!(hosts.len(), 10, "two clusters share no host");

    let grown = checkouts().with("head/prod.yaml", edit(CLUSTER, "replicas: 2", "replicas: 3"));
    assert_eq!(column(&grown.plan(&format!("{CHECK} -o json")).json(0)["steps"], "action"), ["create"]);

    let shrunk = checkouts().with("head/prod.yaml", edit(CLUSTER, "replicas: 2", "replicas: 1"));
    let summary = &shrunk.plan(&format!("{CHECK} -o json")).json(3)["summary"];
    assert_eq!([&summary["reimages"], &summary["wipes"]], [0, 1]);

    let patched = checkouts().with("head/prod.yaml", CLUSTER.replace("v1.32.3", "v1.32.4"));
    assert_eq!(patched.plan("--from base -f head -o json").json(0)["summary"]["reimages"], 5);
    assert_transcript("pull-request", patched.plan(CHECK).transcript());
}

#[test]
fn a_pull_request_may_bring_its_own_spare_and_is_told_what_it_removes() {
    let (five, _) = HOSTS.rsplit_once("---\n").unwrap();
    let desk = Desk::new().with("base/prod.yaml", CLUSTER).with("base/hosts.yaml", five);
    let desk = desk.with("head/prod.yaml", CLUSTER.replace("v1.32.3", "v1.32.4"));
    desk.plan("--from base -f head").ended_with(3);
    desk.with("head/hosts.yaml", HOSTS).plan("--from base -f head").ended_with(0);

    let swapped = checkouts().with("head/test.yaml", renamed(CLUSTER, "next"));
    let report = swapped.plan("--from base -f head -o json").json(0);
    assert_eq!(warned(&report, "NotChecked"), ["Cluster/next"]);
    assert_eq!(warned(&report, "UnplannedWipe"), ["Cluster/test"]);
}

#[test]
fn a_pull_request_that_wipes_hosts_by_other_means_fails_too() {
    let tonight =
        edit(CLUSTER, "  replicas: 3\n", "  replicas: 3\n  rollout: {after: '2999-01-01T02:00:00Z'}\n");
    for (file, text, object) in [
        ("prod", without(CLUSTER, "Cluster"), "Cluster/prod"),
        ("prod", without(CLUSTER, "KubeadmControlPlane"), "KubeadmControlPlane/prod"),
        ("prod", without(CLUSTER, "MachineDeployment"), "MachineDeployment/workers"),
        ("hosts", HOSTS.rsplit_once("---\n").unwrap().0.into(), "BareMetalHost/host-6"),
        ("prod", tonight.clone(), "KubeadmControlPlane/prod"),
    ] {
        let desk = pull_request().with(&format!("head/{file}.yaml"), text);
        let report = desk.plan("--from base -f head --fail-on reimage -o json").json(3);
        assert_eq!((warned(&report, "UnplannedWipe"), &report["blockers"]), (vec![object], &json!([])));
    }
    let already = pull_request().with("base/prod.yaml", &tonight).with("head/prod.yaml", &tonight);
    let report = already.plan("--from base -f head --fail-on reimage -o json").json(0);
    assert_eq!(warned(&report, "NotChecked"), ["KubeadmControlPlane/prod"]);
}

#[test]
fn a_pull_request_is_planned_with_the_hosts_and_templates_that_it_leaves() {
    let patched = || pull_request().with("head/prod.yaml", CLUSTER.replace("v1.32.3", "v1.32.4"));
    let unhealthy = "  name: host-6\n  annotations: {capm3.metal3.io/unhealthy: ''}\n";
    for hosts in [HOSTS.rsplit_once("---\n").unwrap().0, &edit(HOSTS, "  name: host-6\n", unhealthy)] {
        let report = patched().with("head/hosts.yaml", hosts).plan("--from base -f head -o json").json(3);
        assert_eq!(column(&report["blockers"], "code"), ["NoHostAvailable"]);
    }

    let desk = pull_request().with("head/prod.yaml", without(CLUSTER, "KubeadmConfigTemplate"));
    let report = desk.plan("--from base -f head -o json").json(0);
    assert_eq!(warned(&report, "ReferenceMissing"), ["KubeadmConfigTemplate/workers"]);

    let mut in_place = objects(CLUSTER);
    for object in &mut in_place {
        for (at, value) in [("/spec/version", "v1.32.4"), ("/spec/template/spec/image/url", "http://a/b.raw")]
        {
            object.pointer_mut(at).into_iter().for_each(|field| *field = value.into());
        }
    }
    let desk = pull_request().with("head/prod.yaml", json!(in_place).to_string());
    assert!(desk.plan("--from base -f head").ended_with(3).contains("other contents"));
}

#[test]
fn a_removal_is_told_to_the_cluster_of_its_own_namespace() {
    let desk = checkouts().with("head/prod.yaml", without(CLUSTER, "Cluster"));
    let text = desk.plan("--from base -f head").ended_with(0);
    let (edge, metal3) = text.split_once("Cluster metal3/prod").unwrap();
    assert!(!edge.contains("UnplannedWipe") && metal3.contains("UnplannedWipe"), "{text}");
}

#[test]
fn a_cluster_that_takes_any_host_leaves_the_labelled_ones_to_another() {
    let mut choosy = objects(&renamed(CLUSTER, "test"));
    for object in &mut choosy {
        if object["kind"] == "Metal3MachineTemplate" {
            object["spec"]["template"]["spec"]["hostSelector"] = json!({ "matchLabels": { "rack": "a" } });
        }
    }
    let choosy = json!(choosy).to_string().replace("node-v1.32.3", "rack-a");
    let labelled = HOSTS.replace("  namespace: metal3\n", "  namespace: metal3\n  labels: {rack: a}\n");
    let desk = Desk::new().with("test.json", choosy).with("hosts.yaml", labelled);
    let desk = desk.with("more.yaml", HOSTS.replace("host-", "more-"));
    desk.plan("--from cluster.yaml test.json hosts.yaml more.yaml").ended_with(0);
}

#[test]
fn what_a_slip_leaves_out_of_the_plan_is_named() {
    let desk = Desk::new().with("cluster.yaml", CLUSTER.replace("clusterName: prod", "clusterName: prd"));
    let report = desk.plan("--from cluster.yaml hosts.yaml -o json").json(0);
    assert_eq!(warned(&report, "NotChecked"), ["MachineDeployment/workers"]);
    assert_eq!(report["warnings"][0]["remedy"], "write prod in spec.clusterName");

    let report = Desk::new().plan("--from cluster.yaml hosts.yaml --images images.yaml -o json").json(0);
    assert_eq!(warned(&report, "EditNotCarried"), ["Cluster/prod"]);
    let report = Desk::new().plan("--from cluster.yaml hosts.yaml --via v1.33.4 -o json").json(0);
    assert_eq!(warned(&report, "EditNotCarried"), ["Cluster/prod"]);
}

#[test]
fn committing_the_first_stage_again_and_again_makes_the_whole_journey() {
    let (mut state, mut commits) = (objects(&CLUSTER.replace("  namespace: metal3\n", "")), Vec::new());
    for _ in 0..4 {
        let desk = Desk::new().with("state.json", json!(state).to_string());
        let stage = desk
            .plan(&format!("--from state.json hosts.yaml {UPGRADE} -o manifests --stage 1"))
            .ended_with(0);
        let mut commit = Vec::new();
        for object in objects(&stage) {
            assert_eq!(object["metadata"].get("namespace"), None);
            state.retain(|old| {
                (&old["kind"], &old["metadata"]["name"]) != (&object["kind"], &object["metadata"]["name"])
            });
            let version =
                ["/spec/version", "/spec/template/spec/version"].iter().find_map(|at| object.pointer(at));
            commit.extend(version.map(|version| format!("{} {version}", object["metadata"]["name"])));
            state.push(object);
        }
        commits.push(commit.concat().replace('"', ""));
    }
    assert_eq!(commits, ["prod v1.33.4", "prod v1.34.3", "workers v1.34.3", ""]);
}

#[test]
fn manifests_from_a_dump_hold_only_what_a_repository_should() {
    let mut items = dump::objects(5);
    for item in &mut items {
        item["metadata"]["labels"]["kustomize.toolkit.fluxcd.io/name"] = "clusters".into();
        item["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] = "{}".into();
        item["metadata"]["managedFields"] = json!([{ "manager": "kustomize-controller" }]);
    }
    let desk = Desk::new().with("dump.json", Value::from(items).to_string());
    let report = desk.plan(&format!("--from dump.json {UPGRADE} -o json")).json(0);
    assert!(column(&report["warnings"], "code").contains(&"ManagedElsewhere"));
    assert_transcript(
        "manifests",
        desk.plan(&format!("--from dump.json {UPGRADE} -o manifests")).transcript(),
    );
}

#[test]
fn a_blocked_plan_gives_nothing_to_commit() {
    let desk = Desk::new().with("hosts.yaml", HOSTS.rsplit_once("---\n").unwrap().0);
    let ran = desk.plan(&format!("--from cluster.yaml hosts.yaml {UPGRADE} -o manifests"));
    assert!(ran.stderr.contains("blocked: NoHostAvailable: "), "{}", ran.stderr);
    assert_eq!(ran.ended_with(3), "");
}
