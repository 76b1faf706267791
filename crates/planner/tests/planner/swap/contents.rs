//! What becomes of each kind of object.

use refit_planner::Code;
use refit_planner::swap::{self, Step};
use serde_json::{Value, json};

use super::named;
use super::objects::{calling, claim, definition, mode, mounting, object, pod_spec, service, with, workload};
use super::world::{NEW, OLD, World, wish};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

fn world(contents: Vec<Value>) -> World {
    World::new(&[("big", 2)], contents)
}

/// Each as `fate Kind/namespace/name`, but for the Namespace that all have.
fn fates(contents: Vec<Value>) -> Vec<String> {
    let listed = world(contents).preview(wish()).objects.into_iter().filter(|it| it.key.name != "shop");
    listed.map(|it| format!("{} {}", it.fate, it.key)).collect()
}

fn stuck(world: &mut World) -> Vec<String> {
    let Step::Stuck(kept) = world.run() else { panic!("it is not stuck:\n{}", world.log.join("\n")) };
    named(&kept)
}

fn webhook(service: &str) -> Value {
    let hook = json!({"clientConfig": {"service": {"namespace": "shop", "name": service}}});
    object(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration/guard",
        json!({"webhooks": [hook]}),
    )
}

#[test]
fn objects_are_copied_in_the_order_of_their_dependencies_and_webhooks_once_they_are_served() {
    let contents = vec![
        webhook("guard"),
        workload("Deployment", "web", 1),
        object("example.com/v1", "Coupon/shop/spring", json!({})),
        workload("Deployment", "guard", 1),
        service("guard"),
        object("v1", "ServiceAccount/shop/web", json!({})),
        definition(),
    ];
    let mut world = world(contents).begin(&[Code::RunsInBoth]);
    world.run_until("Copied Validating");
    assert_eq!(world.clusters[NEW].get("Deployment", "guard")["status"]["availableReplicas"], 1);
    let copied = world.log.iter().filter_map(|line| line.strip_prefix("Copied ")?.split(' ').next());
    assert_eq!(
        Vec::from_iter(copied),
        [
            "CustomResourceDefinition/coupons.example.com",
            "Namespace/shop",
            "ServiceAccount/shop/web",
            "Service/shop/guard",
            "Deployment/shop/guard",
            "Coupon/shop/spring",
            "Deployment/shop/web",
            "ValidatingWebhookConfiguration/guard",
        ]
    );
}

#[test]
fn what_a_cluster_generates_is_left_out_and_its_lookalikes_are_not() {
    let plain = |api, title| object(api, title, json!({}));
    let defaults = json!({
        "metadata": {"labels": {"kubernetes.io/bootstrapping": "rbac-defaults"}},
        "subjects": [{"kind": "ServiceAccount", "namespace": "kube-system", "name": "job-controller"}],
    });
    let contents = vec![
        object(RBAC, "ClusterRoleBinding/system:controller:job-controller", defaults),
        plain("v1", "ServiceAccount/kube-system/job-controller"),
        plain("v1", "ServiceAccount/kube-system/csi-controller"),
        plain("v1", "ServiceAccount/shop/default"),
        object("v1", "ServiceAccount/blog/default", json!({"imagePullSecrets": [{"name": "registry"}]})),
        plain(RBAC, "ClusterRole/kubeadm:get-nodes"),
        plain(RBAC, "ClusterRole/system:metrics-server"),
        plain("v1", "ConfigMap/shop/kube-root-ca.crt"),
        plain("v1", "ConfigMap/kube-system/kubeadm-config"),
        plain("v1", "ConfigMap/kube-public/cluster-info"),
        plain("v1", "ConfigMap/shop/kubeadm-config"),
        object(
            "v1",
            "Secret/kube-system/bootstrap-token-abcdef",
            json!({"type": "bootstrap.kubernetes.io/token"}),
        ),
        object(
            "v1",
            "Secret/shop/made",
            json!({"metadata": {"ownerReferences": [{"uid": "x", "controller": true}]}}),
        ),
        plain("v1", "Service/default/kubernetes"),
        plain("v1", "Endpoints/default/kubernetes"),
        service("web"),
        plain("v1", "Endpoints/shop/web"),
        plain("v1", "Service/shop/outside"),
        plain("v1", "Endpoints/shop/outside"),
        plain("apps/v1", "DaemonSet/kube-system/kube-proxy"),
        plain("apps/v1", "DaemonSet/kube-system/calico-node"),
        plain("crd.projectcalico.org/v1", "IPAMBlock/block"),
    ];
    assert_eq!(
        fates(contents),
        [
            "copied ServiceAccount/blog/default",
            "copied ServiceAccount/kube-system/csi-controller",
            "copied ClusterRole/system:metrics-server",
            "copied ConfigMap/shop/kubeadm-config",
            "copied Endpoints/shop/outside",
            "copied Service/shop/outside",
            "copied Service/shop/web",
            "both DaemonSet/kube-system/calico-node",
        ]
    );
}

#[test]
fn each_workload_moves_in_the_way_that_is_safe_for_it() {
    let subjects = json!({"subjects": [{"kind": "ServiceAccount", "namespace": "shop", "name": "operator"}]});
    let contents = vec![
        with(workload("Deployment", "operator", 1), pod_spec(json!({"serviceAccountName": "operator"}))),
        object(RBAC, "ClusterRoleBinding/operator", subjects),
        with(workload("Deployment", "alone", 1), json!({"spec": {"strategy": {"type": "Recreate"}}})),
        with(workload("Deployment", "dropped", 1), mode("leave")),
        with(workload("Deployment", "slip", 1), mode("leaf")),
        with(workload("StatefulSet", "cache", 1), mode("start-first")),
        workload("StatefulSet", "queue", 1),
        object("v1", "Pod/shop/bare", json!({"spec": {}})),
        object("batch/v1", "Job/shop/done", json!({})),
        object("policy/v1beta1", "PodSecurityPolicy/old", json!({})),
    ];
    assert_eq!(
        fates(contents.clone()),
        [
            "copied ClusterRoleBinding/operator",
            "both Deployment/shop/operator",
            "start-first StatefulSet/shop/cache",
            "stuck Pod/shop/bare",
            "stuck Deployment/shop/alone",
            "left Deployment/shop/dropped",
            "stuck Deployment/shop/slip",
            "stuck StatefulSet/shop/queue",
            "left Job/shop/done",
            "stuck PodSecurityPolicy/old",
        ]
    );
    let acknowledged = vec![Code::Downtime, Code::CannotMove];
    let findings = world(contents).preview(swap::Wish { acknowledged, ..wish() }).findings;
    assert_eq!(named(&findings.blockers), ["InvalidSpec Deployment/shop/slip"]);
    for expected in ["CannotMove Pod/shop/bare", "CannotMove PodSecurityPolicy/old", "Downtime Cluster/prod"]
    {
        assert!(named(&findings.warnings).contains(&expected.into()), "{expected}");
    }
}

#[test]
fn a_token_is_signed_anew_and_a_changed_original_is_followed() {
    let token = json!({"type": "kubernetes.io/service-account-token", "data": {"token": "b2xk"}});
    let settings = object("v1", "ConfigMap/shop/settings", json!({"data": {"a": "1", "b": "2"}}));
    let mut world = world(vec![object("v1", "Secret/shop/token", token), settings]).begin(&[]);
    world.run_until("Chose");
    world.cluster(OLD).edit("ConfigMap", "settings", json!({"data": {"a": null, "b": "3"}}));
    world.complete();
    assert_eq!(world.clusters[NEW].get("ConfigMap", "settings")["data"], json!({"b": "3"}));
    assert_eq!(world.clusters[NEW].get("Secret", "token")["data"], Value::Null);

    world.cluster(OLD).edit("ConfigMap", "settings", json!({"data": {"c": "4"}}));
    world.complete();
    assert_eq!(
        world.clusters[NEW].get("ConfigMap", "settings")["data"],
        json!({"b": "3"}),
        "the move had ended"
    );
    assert_eq!(named(&swap::losses(&world.state(), &[]).warnings), ["CopyDiffers Cluster/prod"]);
}

#[test]
fn a_volume_keeps_its_workload_its_callers_and_their_hosts_until_it_is_moved_by_hand() {
    let contents = vec![
        claim("data"),
        with(workload("StatefulSet", "db", 1), mounting("data")),
        service("db"),
        with(workload("Deployment", "web", 1), calling("db")),
    ];
    let expected = ["PersistentVolumeClaim/shop/data", "Deployment/shop/web", "StatefulSet/shop/db"];
    let expected = expected.map(|object| format!("CannotMove {object}"));
    assert_eq!(named(&world(contents.clone()).preview(wish()).findings.blockers), expected);
    let mut world = world(contents).begin(&[Code::CannotMove, Code::Downtime]);
    assert_eq!(stuck(&mut world), expected);
    world.cluster(NEW).add(claim("data"));
    assert_eq!(stuck(&mut world), expected, "a namesake may be empty");
    assert_eq!(world.summary(OLD)["machines"], 3);

    world.cluster(OLD).edit("PersistentVolumeClaim", "data", mode("by-hand"));
    let retention =
        |policy| json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": policy}}});
    world.cluster(OLD).edit("StatefulSet", "db", retention("Delete"));
    assert_eq!(stuck(&mut world), expected[1..], "stopping it would delete the claim");
    world.cluster(OLD).edit("StatefulSet", "db", retention("Retain"));
    world.promised.clear();
    world.complete();
    assert_eq!(world.summary(NEW)["ready"], 2);
}

#[test]
fn a_callee_is_found_by_any_form_of_its_address_also_in_a_secret() {
    let is_held = |reading: Value| {
        // "postgres://db.shop.svc:5432/orders"
        let data = json!({"data": {"url": "cG9zdGdyZXM6Ly9kYi5zaG9wLnN2Yzo1NDMyL29yZGVycw=="}});
        let web = with(workload("Deployment", "web", 1), pod_spec(json!({"containers": [reading]})));
        let db = with(workload("StatefulSet", "db", 1), mounting("data"));
        fates(vec![claim("data"), db, service("db"), object("v1", "Secret/shop/dsn", data), web])
            .contains(&"stuck Deployment/shop/web".into())
    };
    for address in ["db", "--host=db:5432", "db.shop", "db-0.db", "db-0.db.shop.svc.cluster.local"] {
        assert!(is_held(json!({"args": [address]})), "{address}");
    }
    for address in ["dbx", "my-db", "db.example.com", "db.other.svc"] {
        assert!(!is_held(json!({"args": [address]})), "{address}");
    }
    assert!(is_held(json!({"envFrom": [{"secretRef": {"name": "dsn"}}]})));
}

#[test]
fn a_running_job_is_waited_for_and_never_copied() {
    let mut world = world(vec![object("batch/v1", "Job/shop/import", json!({}))]);
    let owner =
        json!([{"uid": world.clusters[OLD].get("Job", "import")["metadata"]["uid"], "controller": true}]);
    world.cluster(OLD).add(object(
        "v1",
        "Pod/shop/import-1",
        json!({"metadata": {"ownerReferences": owner}, "spec": {}}),
    ));
    world.tick();
    let mut world = world.begin(&[]);
    let Step::Wait(blocker) = world.run() else { panic!("it did not wait") };
    assert_eq!(named(&[blocker]), ["WorkloadMoving Job/shop/import"]);
    world.cluster(OLD).edit("Pod", "import-1", json!({"status": {"phase": "Succeeded"}}));
    world.complete();
    assert_eq!(world.clusters[NEW].find("Job", "import"), None);
}

#[test]
fn deleting_the_old_cluster_asks_again_about_all_that_would_be_lost() {
    let world = world(vec![claim("archive"), workload("Deployment", "web", 2)]).holding_data();
    let mut world = world.begin(&[Code::CannotMove, Code::LocalData]);
    assert_eq!(stuck(&mut world), ["CannotMove PersistentVolumeClaim/shop/archive"]);
    world.cluster(OLD).edit("PersistentVolumeClaim", "archive", mode("leave"));
    world.complete();
    world.cluster(OLD).add(claim("later"));
    world.cluster(OLD).edit("Deployment", "web", json!({"spec": {"replicas": 1}}));
    let codes = |world: &World, accepted| {
        Vec::from_iter(swap::losses(&world.state(), accepted).blockers.iter().map(|it| it.code))
    };
    assert_eq!(codes(&world, &[]), [Code::LocalData, Code::LocalData, Code::CannotMove, Code::CannotMove]);
    assert_eq!(codes(&world, &[Code::LocalData, Code::CannotMove]), []);

    world.cluster(NEW).objects.retain(|key, _| key.kind != "Pod");
    assert_eq!(codes(&world, &[Code::LocalData, Code::CannotMove]), [Code::WorkloadMoving]);
}

#[test]
fn a_host_stays_while_a_volume_on_it_has_not_moved_although_nothing_mounts_that() {
    let on_disk = |host: &str| {
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [host]}]});
        let spec = json!({
            "local": {"path": "/mnt"}, "claimRef": {"namespace": "shop", "name": "data"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        });
        object("v1", &format!("PersistentVolume/{host}"), json!({"spec": spec}))
    };
    let mut world = world(vec![claim("data")]);
    for node in world.clusters[OLD].all("Node") {
        world.cluster(OLD).add(on_disk(super::store::name(&node)));
    }
    let mut world = world.begin(&[Code::CannotMove, Code::LocalData]);
    assert_eq!(stuck(&mut world), ["CannotMove PersistentVolumeClaim/shop/data"]);
    assert_eq!(world.summary(OLD)["machines"], 3);
}

#[test]
fn every_host_stays_while_a_volume_that_may_be_on_any_has_not_moved() {
    let spec = json!({"hostPath": {"path": "/mnt"}, "claimRef": {"namespace": "shop", "name": "data"}});
    let volume = object("v1", "PersistentVolume/disk", json!({"spec": spec}));
    let mut world = world(vec![claim("data"), volume]).begin(&[Code::CannotMove]);
    assert_eq!(stuck(&mut world), ["CannotMove PersistentVolumeClaim/shop/data"]);
    assert_eq!(world.summary(OLD)["machines"], 3);
    world.cluster(OLD).edit("PersistentVolumeClaim", "data", mode("leave"));
    world.complete();
    assert_eq!(world.summary(OLD)["machines"], 2);
}

fn operator() -> Value {
    with(with(workload("Deployment", "operator", 1), mode("both")), calling("cache"))
}

#[test]
fn what_an_addon_calls_runs_in_both_clusters() {
    let contents = vec![operator(), workload("Deployment", "cache", 1), service("cache")];
    let mut world = World::new(&[("big", 1)], contents).begin(&[]);
    world.complete();
    assert_eq!(world.summary(NEW)["ready"], 2);
}

#[test]
fn what_an_addon_calls_stays_with_its_own_callee() {
    let cache = with(workload("Deployment", "cache", 1), calling("db"));
    let db = with(workload("StatefulSet", "db", 1), mounting("data"));
    let fates = fates(vec![operator(), cache, service("cache"), db, service("db"), claim("data")]);
    assert!(fates.contains(&"stuck Deployment/shop/cache".into()), "{fates:?}");
}

#[test]
fn what_has_begun_to_move_moves_on_when_an_addon_comes_to_call_it() {
    let mut world = world(vec![workload("Deployment", "cache", 4), service("cache")]).begin(&[]);
    world.run_until("Scaled MachineDeployment/big to 1");
    world.cluster(OLD).add(operator());
    world.complete();
    let replicas =
        |cluster: &str| world.clusters[cluster].get("Deployment", "cache")["spec"]["replicas"].clone();
    assert_eq!([replicas(OLD), replicas(NEW)], [0, 4]);
}

#[test]
fn a_copy_that_outlives_its_original_is_named_before_the_end() {
    let mut world = world(vec![object(RBAC, "RoleBinding/shop/guest", json!({}))]).begin(&[]);
    world.run_until("Chose");
    world.cluster(OLD).objects.retain(|key, _| key.kind != "RoleBinding");
    world.complete();
    let warnings = swap::losses(&world.state(), &[]).warnings;
    assert!(warnings.iter().any(|it| it.message.ends_with("RoleBinding/shop/guest")), "{warnings:?}");
}
