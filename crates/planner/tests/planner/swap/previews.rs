//! The new cluster's objects, and what is refused before any is made.

use refit_api::common::Endpoint;
use refit_api::keys::{annotation, label};
use refit_api::upgrade::Target;
use refit_planner::checks::{self, Facts};
use refit_planner::forecast::Forecast;
use refit_planner::inventory::Inventory;
use refit_planner::journey;
use refit_planner::swap::{Rewrite, Wish};
use serde_json::{Value, json};

use super::named;
use super::objects::{CORE, KEEPALIVED, definition, object, pod_spec, service, with, workload};
use super::world::{NEW, OLD, World, wish};

const PLANE: &str = "KubeadmControlPlane";

fn world(contents: Vec<Value>) -> World {
    World::new(&[("prod", 2)], contents)
}

fn blockers(world: &World, wish: Wish) -> Vec<String> {
    named(&world.preview(wish).findings.blockers)
}

fn edited(kind: &str, name: &str, change: Value) -> World {
    let mut world = world(vec![]);
    world.management.edit(kind, name, change);
    world
}

fn config(config: Value) -> World {
    edited(PLANE, OLD, json!({"spec": {"kubeadmConfigSpec": config}}))
}

fn at(host: &str) -> Wish {
    Wish { endpoint: Endpoint { host: Some(host.into()), port: None }, ..wish() }
}

#[test]
fn the_new_cluster_has_its_own_vip_router_names_and_image_and_all_else_of_the_old() {
    let history =
        json!({"metadata": {"annotations": {annotation::RESTORED: "x", annotation::SKIP_COREDNS: ""}}});
    let mut world = edited(PLANE, OLD, history).begin(&[]);
    world.run_until("Created MachineHealthCheck");
    let get = |kind, name| world.management.get(kind, name);
    let (plane, pool) = (get(PLANE, NEW), &get("MachineDeployment", NEW)["spec"]);
    let config = &plane["spec"]["kubeadmConfigSpec"];
    assert_eq!(
        config["files"][0]["content"],
        "virtual_router_id 3\nvirtual_ipaddress { 192.0.2.2 }\n# gateway 192.0.2.10"
    );
    assert_eq!(config["clusterConfiguration"]["apiServer"]["certSANs"], json!(["192.0.2.2"]));
    assert_eq!(
        (&plane["spec"]["version"], &plane["spec"]["futureField"]),
        (&json!("v1.34.3"), &json!("kept"))
    );
    let annotations = plane["metadata"]["annotations"].as_object().unwrap();
    assert_eq!(Vec::from_iter(annotations.keys()), [annotation::SKIP_COREDNS, annotation::SWAP_COPY]);
    assert_eq!(
        pool["selector"]["matchLabels"],
        json!({label::CLUSTER_NAME: NEW, label::DEPLOYMENT_NAME: NEW})
    );
    assert_eq!(
        get("KubeadmConfigTemplate", NEW)["spec"]["template"]["spec"]["preKubeadmCommands"][0],
        "curl 192.0.2.2:6443"
    );
    assert_eq!(
        get("Metal3MachineTemplate", NEW)["spec"]["template"]["spec"]["image"]["url"],
        "http://images.invalid/v1.34.3.raw"
    );
    assert_eq!(
        get("Metal3Cluster", NEW)["spec"]["controlPlaneEndpoint"],
        json!({"host": "192.0.2.2", "port": 6443})
    );
    assert_eq!(get("MachineHealthCheck", "prod-v1-34-nodes")["spec"]["clusterName"], NEW);
    assert_eq!(get(PLANE, OLD)["spec"]["kubeadmConfigSpec"]["files"][0]["content"], KEEPALIVED);
}

#[test]
fn no_rewrite_is_applied_to_what_another_has_written() {
    let rewrite = |old: &str, new: &str| Rewrite { old: old.into(), new: new.into() };
    let wish = Wish { rewrites: vec![rewrite("a", "b"), rewrite("b", "192.0.2.1")], ..wish() };
    let mut world = config(json!({"postKubeadmCommands": ["a b 192.0.2.1:6443"]})).begin_with(wish);
    world.run_until("Created KubeadmControlPlane");
    let config = &world.management.get(PLANE, NEW)["spec"]["kubeadmConfigSpec"];
    assert_eq!(config["postKubeadmCommands"][0], "b 192.0.2.1 192.0.2.2:6443");
}

#[test]
fn a_host_whose_name_only_contains_the_endpoints_is_left_alone() {
    let others = "other-api.example:6443 a.api.example api.example.org";
    let mut world =
        config(json!({"postKubeadmCommands": [format!("api.example:6443 {others} api.example.")]}));
    world.management.edit("Cluster", OLD, json!({"spec": {"controlPlaneEndpoint": {"host": "api.example"}}}));
    let rewrites = vec![Rewrite { old: "192.0.2.1".into(), new: "192.0.2.2".into() }];
    let mut world = world.begin_with(Wish { rewrites, ..at("new.example") });
    world.run_until("Created KubeadmControlPlane");
    let config = &world.management.get(PLANE, NEW)["spec"]["kubeadmConfigSpec"];
    assert_eq!(config["postKubeadmCommands"][0], format!("new.example:6443 {others} new.example."));
}

#[test]
fn the_two_clusters_never_share_an_address_or_a_router_id() {
    let (plain, shared) = (world(vec![]), ["EndpointShared KubeadmControlPlane/prod"]);
    for router_id in [None, Some(2)] {
        assert_eq!(blockers(&plain, Wish { router_id, ..wish() }), ["InvalidSpec KubeadmControlPlane/prod"]);
    }
    assert_eq!(blockers(&plain, at("192.0.2.1")), ["InvalidSpec Cluster/prod", shared[0]]);
    assert_eq!(blockers(&plain, at("192.0.2.150")), ["InvalidSpec IPPool/lan"]);

    let by_name = edited("Cluster", OLD, json!({"spec": {"controlPlaneEndpoint": {"host": "old.example"}}}));
    assert_eq!(blockers(&by_name, at("new.example")), shared);
    let rewrites = vec![Rewrite { old: "192.0.2.1".into(), new: "192.0.2.2".into() }];
    assert_eq!(blockers(&by_name, Wish { rewrites, ..at("new.example") }), [""; 0]);

    let agent = "refit-agent keepalived-conf --address 192.0.2.1 --router-id=2";
    let encoded =
        json!([{"path": "/etc/keepalived/keepalived.conf", "encoding": "base64", "content": "eA=="}]);
    assert_eq!(blockers(&config(json!({"files": null, "preKubeadmCommands": [agent]})), wish()), [""; 0]);
    for unsafe_ in [
        json!({"files": null, "preKubeadmCommands": ["systemctl enable --now refit-agent-vip"]}),
        json!({"files": encoded, "preKubeadmCommands": [agent]}),
        json!({"files": null, "preKubeadmCommands": [format!("{agent} --peers 192.0.2.20")]}),
    ] {
        assert_eq!(blockers(&config(unsafe_.clone()), wish()), shared, "{unsafe_}");
    }
}

#[test]
fn a_cluster_that_cannot_be_swapped_safely_is_refused() {
    let flux = json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "clusters"}}});
    let autoscaled = json!({"metadata": {"annotations": {annotation::AUTOSCALER_MIN_SIZE: "1"}}});
    let etcd =
        json!({"endpoints": ["https://192.0.2.9:2379"], "caFile": "a", "certFile": "b", "keyFile": "c"});
    let taken = json!({"metadata": {"labels": {label::HOLDS_DATA: "true"}}});
    let exposed = with(service("web"), json!({"spec": {"type": "LoadBalancer"}}));
    for (world, expected) in [
        (edited("Cluster", OLD, flux.clone()), "ManagedElsewhere Cluster/prod"),
        (edited("MachineDeployment", OLD, autoscaled), "ManagedElsewhere MachineDeployment/prod"),
        (
            edited("MachineDeployment", OLD, json!({"spec": {"paused": true}})),
            "Paused MachineDeployment/prod",
        ),
        (
            config(json!({"clusterConfiguration": {"etcd": {"external": etcd}}})),
            "UnsupportedKind KubeadmControlPlane/prod",
        ),
        (world(vec![object(CORE, "Cluster/shop/prod", json!({}))]), "UnsupportedKind Cluster/prod"),
        (
            edited("BareMetalHost", "host-4", json!({"status": null})),
            "NoHostAvailable MachineDeployment/prod-v1-34",
        ),
        (edited("BareMetalHost", "host-4", taken.clone()), "LocalData BareMetalHost/host-4"),
        (edited("BareMetalHost", "host-0", taken), "LocalData BareMetalHost/host-0"),
        (world(vec![with(workload("Deployment", "web", 1), flux)]), "ScaledElsewhere Cluster/prod"),
        (world(vec![exposed]), "TrafficNotMoved Cluster/prod"),
        (
            world(vec![object("v1", "Secret/shop/cni", json!({"data": {"api": "MTkyLjAuMi4xOjY0NDM="}}))]),
            "EndpointShared Cluster/prod",
        ),
        (
            world(vec![object("v1", "ConfigMap/shop/cni", json!({"data": {"api": "192.0.2.1:6443"}}))]),
            "EndpointShared Cluster/prod",
        ),
        (
            world(vec![with(
                workload("StatefulSet", "dns", 1),
                pod_spec(json!({"priorityClassName": "system-a"})),
            )]),
            "RunsInBoth Cluster/prod",
        ),
        (
            world(vec![definition(), object("example.com/v1", "Coupon/shop/a", json!({}))]),
            "RunsInBoth Cluster/prod",
        ),
    ] {
        assert!(
            blockers(&world, wish()).contains(&expected.into()),
            "{expected}: {:?}",
            blockers(&world, wish())
        );
    }
    let named = |name: &str| blockers(&world(vec![]), Wish { name: Some(name.into()), ..wish() });
    assert!(named(OLD).contains(&"InvalidSpec Cluster/prod".into()));
    assert!(named("No/Name").contains(&"InvalidSpec Cluster/No/Name".into()));
}

#[test]
fn an_api_that_an_earlier_minor_lacks_is_named() {
    let world = world(vec![object("resource.k8s.io/v1", "DeviceClass/gpu", json!({}))]);
    assert_eq!(blockers(&world, wish()), [""; 0]);
    let earlier = Wish { version: "v1.33.4".parse().unwrap(), ..wish() };
    assert_eq!(blockers(&world, earlier), ["CannotMove DeviceClass/gpu"]);
}

#[test]
fn a_plan_points_to_a_swap_and_keeps_out_of_one() {
    let inventory = |world: World| Inventory::new(OLD, world.management.objects.values()).unwrap();
    let journey = |cluster: &Inventory, to: &str| {
        journey::stages(cluster, &Target { version: Some(to.into()), ..Target::default() }, &[])
    };
    let idle = inventory(world(vec![]));
    let points = |to| {
        let findings = journey(&idle, to).findings;
        findings
            .blockers
            .iter()
            .chain(&findings.warnings)
            .any(|it| it.remedy.contains(&format!("`refit swap CLUSTER --to {to}")))
    };
    assert_eq!(
        ["v1.30.9", "v1.31.1", "v1.33.4", "v1.34.3", "v1.50.0"].map(points),
        [true, false, false, true, true]
    );

    let swapped = inventory(world(vec![]).begin(&[]));
    let findings =
        checks::run(&swapped, &journey(&swapped, "v1.32.3").stages, &Forecast::default(), &Facts::default());
    assert_eq!(named(&findings.blockers), ["SwapUnfinished Cluster/prod"]);
}
