//! What a plan finds before anything is touched.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use refit_api::cluster::MachineDeployment;
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::keys::annotation;
use refit_controllers::survey;
use refit_e2e::bed::{Bed, CLUSTER, Manifests, NEW, OLD, Shape, WORKERS};
use refit_e2e::runner::Scenario;
use refit_e2e::{scenario, tools};
use refit_planner::Code;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::drains::start_pod;
use crate::steps::{came_and_went, create_in_workload, limits, names, rack, says};

pub const BLOCKED: i32 = 3;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(b5_b11_b17_a_plan_names_budgets_images_and_local_data_before_any_drain),
        scenario!(b16_a_plan_holds_etcd_to_its_floor_and_finds_alarms_and_removed_apis),
    ]
}

pub async fn plan(bed: &Bed, flags: &[&str], exit: i32) -> Result<Value> {
    bed.refit(&[&["plan", "--output=json"], flags].concat()).await?.json(exit)
}

/// Checks that the list has a finding with this code that says all this.
pub fn finds(findings: &Value, code: Code, phrases: &[&str]) -> Result<()> {
    let mut found = findings.as_array().into_iter().flatten().filter(|it| it["code"] == code.to_string());
    if !found.any(|finding| says(finding, phrases).is_ok()) {
        bail!("there should be a {code} that says {phrases:?}: {findings:#}");
    }
    Ok(())
}

fn file(contents: &Value) -> Result<(NamedTempFile, String)> {
    let file = NamedTempFile::new()?;
    std::fs::write(&file, contents.to_string())?;
    let path = file.path().display().to_string();
    Ok((file, path))
}

/// A template with this image, and the workers pointed at it.
async fn edited_workers(bed: &Bed, url: &str, checksum: &str) -> Result<[Value; 2]> {
    let image = json!({"url": url, "checksum": checksum, "checksumType": "sha256", "diskFormat": "raw"});
    let template = json!({
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2",
        "kind": "Metal3MachineTemplate",
        "metadata": {"name": "next"},
        "spec": {"template": {"spec": {"image": image}}},
    });
    let mut workers = json!(bed.api::<MachineDeployment>().get(WORKERS).await?);
    workers["spec"]["template"]["spec"]["infrastructureRef"]["name"] = "next".into();
    Ok([template, workers])
}

async fn plan_workers(bed: &Bed, [url, checksum]: [&str; 2], flags: &[&str], exit: i32) -> Result<Value> {
    let items = edited_workers(bed, url, checksum).await?;
    let (_file, path) = file(&json!({"apiVersion": "v1", "kind": "List", "items": items}))?;
    plan(bed, &[&["-f", &path], flags].concat(), exit).await
}

/// A kubeconfig for an account that may list what a plan needs, and read no Secret.
async fn reader(bed: &Bed) -> Result<Value> {
    let management = bed.manager.management();
    let create = async |arguments: &[&str]| {
        tools::output(management.kubectl().args(["--namespace", &bed.namespace, "create"]).args(arguments))
            .await
    };
    let kinds: Vec<_> =
        survey::kinds().iter().map(|kind| format!("{}.{}", kind.plural, kind.group)).collect();
    let account = format!("--serviceaccount={}:reader", bed.namespace);
    create(&["serviceaccount", "reader"]).await?;
    create(&["role", "reader", "--verb=list", "--resource", &kinds.join(",")]).await?;
    create(&["rolebinding", "reader", "--role=reader", &account]).await?;
    let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(management.admin_kubeconfig())?)?;
    kubeconfig["users"][0]["user"] = json!({"token": create(&["token", "reader"]).await?.trim()});
    Ok(kubeconfig)
}

/// Sets the budget `database`, and waits for its status.
async fn demand(bed: &Bed, healthy: u32) -> Result<()> {
    let budgets = Api::<PodDisruptionBudget>::namespaced(bed.workload().await?, "default");
    let patch = Patch::Merge(json!({"spec": {"minAvailable": healthy}}));
    budgets.patch("database", &PatchParams::default(), &patch).await?;
    bed.in_workload("the budget has its status", |_| async {
        ensure!(json!(budgets.get("database").await?)["status"]["desiredHealthy"] == healthy);
        Ok(())
    })
    .await
}

/// Creates a volume on a Node's disk, which the claim `default/orders` has.
pub async fn bind_local_volume(bed: &Bed, name: &str, node: &str) -> Result<()> {
    let term =
        json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    let volume = json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
        "spec": {
            "local": {"path": "/mnt/disk"}, "claimRef": {"namespace": "default", "name": "orders"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        },
        "status": {"phase": "Bound"},
    });
    create_in_workload(bed, volume).await
}

async fn b5_b11_b17_a_plan_names_budgets_images_and_local_data_before_any_drain(bed: Bed) -> Result<()> {
    let without_spare = |it: &mut Manifests| it.workers["spec"]["rollout"] = limits(0, 1);
    let view = bed.create_cluster_with(Shape::new(1, 2, 0), without_spare).await?;
    let hosts = view.workers().iter().map(|it| Ok(names(&view, it)?.1)).collect::<Result<Vec<_>>>()?;
    let (url, other) = (bed.image(&OLD, "b").await?, bed.image(&OLD, "a").await?);
    let image = [url.as_str(), &format!("{url}.sha256sum")];
    bed.observer.mark().await?;

    // B11
    let clear = plan_workers(&bed, image, &[], 0).await?;
    ensure!(clear["summary"]["reimages"] == 2 && clear["warnings"] == json!([]), "{clear:#}");
    let gone = format!("{url}.gone");
    let missing = [gone.as_str(), &format!("{other}.sha256sum")];
    let blockers = &plan_workers(&bed, missing, &[], BLOCKED).await?["blockers"];
    finds(blockers, Code::ImageUnavailable, &[&gone, "404"])?;
    finds(blockers, Code::ImageUnavailable, &[missing[1], "has no entry"])?;
    let unchecked = plan_workers(&bed, missing, &["--skip-image-checks"], 0).await?;
    finds(&unchecked["warnings"], Code::NotChecked, &["images", "switched off"])?;

    // B5 and B17
    for host in &hosts {
        start_pod(&bed, &format!("database-{host}"), host, json!({"app": "database"})).await?;
    }
    let budget = json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget",
        "metadata": {"namespace": "default", "name": "database"},
        "spec": {"selector": {"matchLabels": {"app": "database"}}},
    });
    create_in_workload(&bed, budget).await?;
    demand(&bed, 2).await?;
    bind_local_volume(&bed, "disk-1", &hosts[1]).await?;
    let writes = rack(&bed)?.writes();
    let blockers = &plan_workers(&bed, image, &[], BLOCKED).await?["blockers"];
    let pod = format!("Pod default/database-{}", hosts[0]);
    finds(blockers, Code::DisruptionBudget, &["PodDisruptionBudget/default/database", &pod])?;
    finds(
        blockers,
        Code::LocalData,
        &[&hosts[1], "disk-1", "default/orders", "automatedCleaningMode", "nodeReuse"],
    )?;

    let (_kubeconfig, path) = file(&reader(&bed).await?)?;
    let limited = plan_workers(&bed, image, &["--kubeconfig", &path], 0).await?;
    ensure!(limited["summary"]["reimages"] == 2, "{limited:#}");
    finds(
        &limited["warnings"],
        Code::NotChecked,
        &["budgets", "volumes", "may not read Secret/lab-kubeconfig"],
    )?;
    ensure!(rack(&bed)?.writes() == writes, "planning wrote to the workload cluster");

    demand(&bed, 0).await?;
    let accepted = plan_workers(&bed, image, &["--acknowledge=LocalData"], 0).await?;
    finds(&accepted["warnings"], Code::LocalData, &["disk-1"])?;
    came_and_went(&bed, (0, 0)).await?;

    // An edit that no plan has seen, with a checksum that only the host finds to be wrong.
    demand(&bed, 2).await?;
    let [template, _] = edited_workers(&bed, &url, &"0".repeat(64)).await?;
    bed.create(&template).await?;
    bed.edit_workers(json!({"template": {"spec": {"infrastructureRef": {"name": "next"}}}})).await?;
    says(bed.workers_blocked(Code::DisruptionBudget).await?, &["Pod default/database-", "budget database"])?;
    demand(&bed, 0).await?;
    says(bed.workers_blocked(Code::HostError).await?, &["checksum"])?;
    came_and_went(&bed, (1, 1)).await
}

fn etcd_tag(tag: Option<&str>) -> Value {
    json!({"kubeadmConfigSpec": {"clusterConfiguration": {"etcd": {"local": {"imageTag": tag}}}}})
}

async fn b16_a_plan_holds_etcd_to_its_floor_and_finds_alarms_and_removed_apis(bed: Bed) -> Result<()> {
    bed.create_cluster_with(Shape::new(1, 0, 1), |it| {
        json_patch::merge(&mut it.control_plane["spec"], &etcd_tag(None));
    })
    .await?;
    let arguments = bed.journey(&[NEW], "a").await?.after(&["plan", "--output=json"]);
    let blockers = &bed.refit(&arguments).await?.json(BLOCKED)?["blockers"];
    finds(blockers, Code::EtcdTooOld, &["etcd 3.6", "members run 3.5.21", "imageTag to 3.5.26-0"])?;

    let pause = async |value: Option<&str>| {
        let patch = json!({"metadata": {"annotations": {annotation::PAUSED: value}}});
        bed.edit::<KubeadmControlPlane>(CLUSTER, patch).await
    };
    pause(Some("")).await?;
    says(bed.edit_control_plane(etcd_tag(Some("3.6.5-0"))).await?.concat(), &["3.5.26"])?;
    bed.edit_control_plane(etcd_tag(Some("3.5.26-0"))).await?;
    pause(None).await?;
    let view = bed.settled().await?;

    let mut untagged = json!(view.control_plane.as_deref().context("there is no control plane")?);
    json_patch::merge(&mut untagged["spec"], &etcd_tag(None));
    untagged["spec"]["version"] = NEW.to_string().into();
    untagged["spec"]["machineTemplate"]["spec"]["infrastructureRef"]["name"] =
        bed.template(&NEW, "a").await?.into();
    let (_file, path) = file(&untagged)?;
    let clear = plan(&bed, &["-f", &path], 0).await?;
    ensure!(finds(&clear["warnings"], Code::NotChecked, &[]).is_err(), "{clear:#}");
    let steps = clear["steps"].as_array().context("the plan has no steps")?;
    let leads =
        |step: &Value| step["action"] == "move-etcd-leader" && step["machine"] == view.machines[0].name_any();
    ensure!(steps.iter().any(leads), "{clear:#}");

    rack(&bed)?.set_etcd_alarm(Some("NOSPACE"))?;
    rack(&bed)?.request_deprecated_api(["example.k8s.io", "v1beta1", "things"], "1.34")?;
    let blockers = &plan(&bed, &["-f", &path], BLOCKED).await?["blockers"];
    finds(blockers, Code::EtcdAlarm, &["NOSPACE"])?;
    finds(blockers, Code::ApiRemoved, &["things at example.k8s.io/v1beta1"])
}
