use anyhow::{Result, ensure};
use refit_api::bootstrap::KubeadmConfigTemplate;
use refit_api::common::Reference;
use refit_api::keys::label;
use refit_api::metal3::{Metal3Machine, Metal3MachineTemplate};
use serde_json::{Value, json};

use crate::fixture::{Fixture, eventually, metric, object, refused, says};

/// No role that would act on these half-built clusters.
const IDLE: &[&str] = &["--roles=bootstrap"];

fn control_plane(replicas: u32) -> Value {
    let template = json!({ "spec": { "infrastructureRef": Reference::to::<Metal3MachineTemplate>("t") } });
    let spec = json!({ "replicas": replicas, "version": "1.33.4", "machineTemplate": template });
    object("controlplane.", "KubeadmControlPlane", "plane", spec)
}

fn deployment() -> Value {
    let machine = json!({
        "clusterName": "c",
        "version": "1.33.4",
        "bootstrap": { "configRef": Reference::to::<KubeadmConfigTemplate>("t") },
        "infrastructureRef": Reference::to::<Metal3MachineTemplate>("t"),
    });
    let spec = json!({ "clusterName": "c", "selector": {}, "template": { "spec": machine } });
    object("", "MachineDeployment", "pool", spec)
}

/// A Machine of the control plane, without a Node.
async fn add_machine(f: &Fixture, name: &str, version: &str) -> Result<String> {
    let owner = f.get("kcp/plane").await?;
    let spec = json!({
        "clusterName": "c",
        "version": version,
        "bootstrap": { "dataSecretName": name },
        "infrastructureRef": Reference::to::<Metal3Machine>(name),
    });
    let mut machine = object("", "Machine", name, spec);
    machine["metadata"]["labels"] = json!({ label::CONTROL_PLANE: "" });
    machine["metadata"]["ownerReferences"] = json!([{
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": "plane",
        "uid": owner["metadata"]["uid"],
        "controller": true,
    }]);
    f.create(&machine).await
}

pub async fn defaults_are_added_and_nothing_else_is_touched(f: &Fixture) -> Result<()> {
    f.manager.start(IDLE).await?;
    let mut plane = control_plane(3);
    // refit's types leave out the empty list when they write, as they would an unknown field.
    let config = json!({ "files": [], "joinConfiguration": { "controlPlane": {}, "nodeRegistration": { "taints": [] } } });
    plane["spec"]["kubeadmConfigSpec"] = config;
    f.create(&plane).await?;
    let mut expected = plane["spec"].take();
    expected["version"] = json!("v1.33.4");
    expected["rollout"] =
        json!({ "strategy": { "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 1 } } });
    assert_eq!(f.get("kcp/plane").await?["spec"], expected);

    f.create(&deployment()).await?;
    f.kubectl(&["scale", "md/pool", "--replicas=4"]).await?;
    f.patch("md/pool", json!({ "spec": { "replicas": null } })).await?;
    let pool = f.get("md/pool").await?;
    assert_eq!(pool["spec"]["replicas"], 4);
    assert_eq!(pool["spec"]["selector"]["matchLabels"][label::DEPLOYMENT_NAME], "pool");
    assert_eq!(pool["metadata"]["labels"][label::CLUSTER_NAME], "c");

    f.create(&object("bootstrap.", "KubeadmConfig", "bare", Value::Null)).await?;
    assert_eq!(f.get("kubeadmconfig/bare").await?["spec"], json!({}));
    Ok(())
}

pub async fn a_control_plane_version_is_judged_against_what_runs(f: &Fixture) -> Result<()> {
    f.manager.start(IDLE).await?;
    let set = |version| f.patch("kcp/plane", json!({ "spec": { "version": version } }));
    f.create(&control_plane(1)).await?;
    add_machine(f, "old", "v1.33.4").await?;
    let node = json!({ "status": { "nodeRef": { "name": "old" } } }).to_string();
    f.kubectl(&["patch", "machine/old", "--subresource=status", "--type=merge", "--patch", &node]).await?;

    refused(set("v1.32.9").await, "minor downgrade from v1.33.4")?;
    refused(set("v1.35.0").await, "v1.34 first")?;
    set("v1.33.0").await?;
    set("v1.34.3").await?;
    refused(set("v1.35.0").await, "v1.34 first")?;

    add_machine(f, "new", "v1.34.3").await?;
    set("v1.33.4").await?;
    set("v1.34.3").await?;
    f.patch("machine/new", json!({ "spec": { "providerID": "metal3://ns/host/new" } })).await?;
    refused(set("v1.33.4").await, "minor downgrade from v1.34.3")?;

    f.kubectl(&["delete", "machine/old"]).await?;
    set("v1.35.0").await?;
    let series = r#"refit_admission_reviews_total{kind="KubeadmControlPlane",result="refused"}"#;
    assert_eq!(metric(&f.manager, series).await?, 4);
    Ok(())
}

pub async fn a_control_plane_size_is_judged_on_scale_too(f: &Fixture) -> Result<()> {
    f.manager.start(IDLE).await?;
    let scale = async |replicas| f.kubectl(&["scale", "kcp/plane", "--replicas", replicas]).await;
    let no_surge = json!({ "spec": { "rollout": { "strategy": { "rollingUpdate": { "maxSurge": 0 } } } } });
    refused(f.create(&control_plane(2)).await, "KubeadmControlPlane/plane: spec.replicas: 2 is even")?;
    f.create(&control_plane(1)).await?;
    refused(f.patch("kcp/plane", no_surge.clone()).await, "provide a spare host, or run 3 replicas")?;
    refused(scale("4").await, "use 3 or 5")?;
    refused(scale("0").await, "delete the Cluster")?;
    scale("3").await?;
    f.patch("kcp/plane", no_surge).await?;
    refused(scale("1").await, "set maxSurge to 1")
}

pub async fn edits_that_roll_nothing_are_warned_of_or_refused(f: &Fixture) -> Result<()> {
    f.manager.start(IDLE).await?;
    let image =
        |name| json!({ "image": { "url": format!("http://images.invalid/{name}"), "checksum": name } });
    let template = |spec| json!({ "template": { "spec": spec } });

    f.create(&object("infrastructure.", "Metal3Machine", "m", image("a"))).await?;
    f.patch("m3m/m", json!({ "spec": { "providerID": "metal3://ns/host/m" } })).await?;
    says(&f.patch("m3m/m", json!({ "spec": image("b") })).await?, "Warning: Metal3Machine/m: spec.image")?;
    let foreign = json!({ "spec": { "userData": { "name": "s", "namespace": "default" } } });
    refused(f.patch("m3m/m", foreign).await, "another namespace")?;

    f.create(&object("infrastructure.", "Metal3MachineTemplate", "t", template(image("a")))).await?;
    says(&f.patch("m3mt/t", json!({ "spec": template(image("b")) })).await?, "new Metal3MachineTemplate")?;

    f.create(&object("bootstrap.", "KubeadmConfigTemplate", "t", template(json!({})))).await?;
    let edit = json!({ "spec": template(json!({ "bootCommands": ["true"] })) });
    says(&f.patch("kubeadmconfigtemplate/t", edit).await?, "new KubeadmConfigTemplate")?;

    f.create(&control_plane(1)).await?;
    add_machine(f, "m", "v1.33.4").await?;
    let raise = json!({ "spec": { "version": "v1.34.3" } });
    refused(f.patch("machine/m", raise).await, "edit spec.version of KubeadmControlPlane/plane")?;

    f.create(&deployment()).await?;
    f.patch("md/pool", json!({ "spec": template(json!({ "version": "v3.3.3" })) })).await.map(drop)
}

pub async fn an_object_stored_with_a_fault_can_be_labelled_and_deleted(f: &Fixture) -> Result<()> {
    let namespace = format!("namespace/{}", f.namespace);
    let kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations";
    let exempt =
        json!([{ "op": "add", "path": "/webhooks/0/namespaceSelector/matchLabels/checked", "value": "yes" }]);
    f.kubectl(&["patch", kinds, &f.namespace, "--type=json", "--patch", &exempt.to_string()]).await?;
    f.manager.start(IDLE).await?;
    let mut even = control_plane(2);
    even["metadata"]["finalizers"] = json!(["example.com/hold"]);
    eventually(|| f.create(&even)).await?;

    f.kubectl(&["label", &namespace, "checked=yes"]).await?;
    let grow = ["scale", "kcp/plane", "--replicas=4", "--dry-run=server"];
    eventually(|| async { refused(f.kubectl(&grow).await, "4 is even") }).await?;
    f.kubectl(&["label", "kcp/plane", "team=a"]).await?;
    f.kubectl(&["delete", "kcp/plane", "--wait=false"]).await?;
    f.patch("kcp/plane", json!({ "metadata": { "finalizers": null } })).await?;
    ensure!(f.get("kcp").await?["items"] == json!([]), "the control plane is still there");
    Ok(())
}

pub async fn an_invalid_policy_is_refused_and_an_overlap_warned_of(f: &Fixture) -> Result<()> {
    f.manager.start(IDLE).await?;
    let policy = |name, spec| {
        let mut policy = object("", "UpgradePolicy", name, spec);
        policy["apiVersion"] = "refit.cluster.x-k8s.io/v1alpha1".into();
        policy
    };
    let windows = json!({ "windows": [{ "start": "22:00", "end": "04:00", "timeZone": "Berlin" }] });
    refused(f.create(&policy("first", windows)).await, "UpgradePolicy/first: spec.windows[0].timeZone")?;
    let mistyped = json!({ "directory": "/snapshots", "recipients": [format!("age1{}", "q".repeat(58))] });
    refused(f.create(&policy("first", json!({ "snapshots": mistyped }))).await, "age cannot encrypt")?;

    f.create(&object("", "Cluster", "c", json!({ "paused": true }))).await?;
    f.create(&policy("first", Value::Null)).await?;
    let edited = f.patch("upgradepolicy/first", json!({ "spec": { "budget": 2 } })).await?;
    ensure!(!edited.contains("Warning"), "{edited}");
    refused(f.patch("upgradepolicy/first", json!({ "spec": { "budget": "0%" } })).await, "spec.budget")?;
    says(&f.create(&policy("second", json!({}))).await?, "no machine of Cluster/c will be replaced")
}
