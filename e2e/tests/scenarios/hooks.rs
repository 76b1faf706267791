//! A rollout under approval, hooks and gates. In the lab the Jobs and the custom resource are real.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::batch::v1::Job;
use kube::api::{ListParams, Patch, PatchParams};
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, ResourceExt};
use refit_api::keys::label;
use refit_e2e::bed::{Backend, Bed, OLD, Shape};
use refit_e2e::runner::Scenario;
use refit_e2e::scenario;
use refit_e2e::sim::{JobFate, Rack};
use refit_planner::policy::job::Launch;
use refit_planner::{Blocker, Code};
use serde_json::{Value, json};

use crate::steps::{came_and_went, create_in_workload, names, nothing_rolls, says};

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(hooks_and_gates_pace_an_approved_rollout).also_in_lab()]
}

const SOAK: Duration = Duration::from_secs(6);

async fn hooks_and_gates_pace_an_approved_rollout(bed: Bed) -> Result<()> {
    let view = bed.create_cluster(Shape::new(1, 1, 1)).await?;
    let (old, old_node) = names(&view, &view.workers()[0])?;
    let ceph = json!({
        "apiVersion": "ceph.rook.io/v1", "kind": "CephCluster", "namespace": "default", "name": "rook-ceph",
        "field": {"path": "{.status.ceph.health}", "values": ["HEALTH_OK"]},
    });
    let gates = json!([
        {"name": "ceph", "soakSeconds": SOAK.as_secs(), "object": ceph},
        {"name": "probe", "periodSeconds": 10, "job": job("true")},
    ]);
    let prepare = match bed.backend {
        Backend::Lab => unschedulable(),
        _ => job("true"),
    };
    steer(&bed, "evacuate", JobFate::Fail)?;
    bed.govern(json!({"approval": "Stage", "gates": gates, "hooks": hooks(prepare, false)})).await?;

    bed.observer.mark().await?;
    bed.roll_workers(&OLD, "b").await?;
    bed.workers_blocked(Code::ApprovalPending).await?;
    nothing_rolls(&bed).await?;
    ensure!(launches(&bed).await?.is_empty(), "a Job was run before the approval");
    says(bed.refit(&["logs"]).await?.stderr, &["no Job of any hook or gate"])?;
    bed.refit_line("approve --yes", 0).await?;
    if bed.backend == Backend::Lab {
        time_runs_out(&bed).await?;
        waits(&bed, Code::GateClosed, "does not serve that kind").await?;
        create_in_workload(&bed, definition()).await?;
    }

    waits(&bed, Code::GateClosed, "it does not exist").await?;
    says(bed.refit_line("logs prepare", 0).await?, &["REFIT_CLUSTER=lab"])?;
    let mut cluster = json!({"apiVersion": "ceph.rook.io/v1", "kind": "CephCluster"});
    cluster["metadata"] = json!({"namespace": "default", "name": "rook-ceph"});
    create_in_workload(&bed, cluster).await?;
    set_health(&bed, "HEALTH_WARN").await?;
    waits(&bed, Code::GateClosed, r#"is "HEALTH_WARN", not "HEALTH_OK""#).await?;
    nothing_rolls(&bed).await?;

    let healthy = Instant::now();
    set_health(&bed, "HEALTH_OK").await?;
    bed.wait_for("the replacement is created", |view| view.workers().len() == 2).await?;
    ensure!(healthy.elapsed() >= SOAK, "the gate opened after {:?}", healthy.elapsed());

    says(waits(&bed, Code::HookFailed, "evacuate").await?, &[&old, "refit logs", "refit retry"])?;
    says(bed.refit_line("logs", 0).await?, &["evacuate failed", &format!("REFIT_NODE={old_node}")])?;
    steer(&bed, "evacuate", JobFate::Succeed)?;
    bed.edit_policy(json!({"hooks": hooks(job("true"), true)})).await?;
    came_and_went(&bed, (1, 0)).await?;
    bed.refit_line("retry --yes", 0).await?;

    let view = bed.settled().await?;
    bed.ledger_is("the run has ended", |ledger| ledger.run.is_none()).await?;
    came_and_went(&bed, (1, 1)).await?;
    let (_, new_node) = names(&view, &view.workers()[0])?;
    says(bed.refit_line("logs lab verify", 0).await?, &[&format!("REFIT_NODE={new_node}")])?;
    says(bed.refit_line("logs lab tidy", 0).await?, &["REFIT_OUTCOME=Completed"])?;

    let (gates, hooks): (Vec<_>, Vec<_>) =
        launches(&bed).await?.into_iter().partition(|(it, _)| !it.is_hook());
    ensure!((1..=2).contains(&gates.len()), "the gate has left {gates:?}");
    let left: Vec<_> = hooks.iter().map(|(it, node)| (it.stamp.name.as_str(), node.clone())).collect();
    let expected = [
        ("prepare", None),
        ("evacuate", Some(old_node)),
        ("verify", Some(new_node)),
        ("add-ons", None),
        ("tidy", None),
    ];
    ensure!(left == expected, "the hooks' Jobs are {left:?}");
    let succeeded = |it: &Launch| it.finish.as_ref().is_some_and(|end| end.failure.is_none());
    ensure!(hooks.iter().all(|(it, _)| succeeded(it)), "not all have succeeded: {hooks:?}");
    Ok(())
}

/// What only Kubernetes itself can show: why a pod never started, and that a log outlives its timeout.
async fn time_runs_out(bed: &Bed) -> Result<()> {
    waits(bed, Code::HookFailed, "did not finish within 3 seconds").await?;
    let all_finished = async || {
        bed.in_workload("the Job controller has given the Job up", |_| async {
            ensure!(launches(bed).await?.iter().all(|(it, _)| it.finish.is_some()), "it has not");
            Ok(())
        })
        .await
    };
    all_finished().await?;
    says(bed.refit(&["logs"]).await?.stderr, &["has no log", "FailedScheduling"])?;

    let mut slow = job("echo begun; sleep 999");
    slow["timeoutSeconds"] = 20.into();
    bed.edit_policy(json!({"hooks": hooks(slow, false)})).await?;
    bed.refit_line("retry --yes", 0).await?;
    waits(bed, Code::HookFailed, "did not finish within 20 seconds").await?;
    all_finished().await?;
    says(bed.refit_line("logs", 0).await?, &["begun"])?;

    bed.edit_policy(json!({"hooks": hooks(job("true"), false)})).await?;
    bed.refit_line("retry --yes", 0).await.map(drop)
}

fn hooks(prepare: Value, evacuates: bool) -> Value {
    let on_node = |script| {
        let mut job = job(script);
        job["spec"]["template"]["spec"]["nodeSelector"] = Value::Null;
        job
    };
    let evacuate = on_node(if evacuates { "true" } else { "echo evacuate failed; exit 3" });
    json!([
        {"name": "prepare", "when": "BeforeCluster", "job": prepare},
        {"name": "evacuate", "when": "BeforeNode", "onNode": true, "job": evacuate},
        {"name": "verify", "when": "AfterNode", "onNode": true, "job": on_node("true")},
        {"name": "add-ons", "when": "AfterCluster", "job": job("true")},
        {"name": "tidy", "when": "Cleanup", "job": job("true")},
    ])
}

/// No image in the lab has a shell, so it borrows its host's. It runs on the control plane, whose Node stays.
fn job(script: &str) -> Value {
    let script = format!(
        "echo REFIT_CLUSTER=$REFIT_CLUSTER REFIT_NODE=$REFIT_NODE REFIT_OUTCOME=$REFIT_OUTCOME; {script}"
    );
    json!({"spec": {"ttlSecondsAfterFinished": 0, "template": {"spec": {
        "terminationGracePeriodSeconds": 1,
        "nodeSelector": {label::NODE_CONTROL_PLANE: ""},
        "tolerations": [{"key": label::NODE_CONTROL_PLANE, "operator": "Exists"}],
        "volumes": [{"name": "shell", "hostPath": {"path": "/usr/bin/busybox"}}],
        "containers": [{
            "name": "main", "image": "registry.k8s.io/pause:3.10", "imagePullPolicy": "Never",
            "command": ["/bin/sh", "-c", script],
            "volumeMounts": [{"name": "shell", "mountPath": "/bin/sh", "readOnly": true}],
        }],
    }}}})
}

fn unschedulable() -> Value {
    let mut job = job("true");
    job["timeoutSeconds"] = 3.into();
    job["spec"]["template"]["spec"]["nodeSelector"] = json!({"rack": "none"});
    job
}

/// A simulated Job runs no script, so it is told how that would have ended.
fn steer(bed: &Bed, name: &str, fate: JobFate) -> Result<()> {
    bed.rack::<Rack>().map_or(Ok(()), |rack| rack.steer_jobs(name, fate))
}

fn definition() -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "cephclusters.ceph.rook.io"},
        "spec": {
            "group": "ceph.rook.io", "scope": "Namespaced",
            "names": {"kind": "CephCluster", "plural": "cephclusters"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

async fn set_health(bed: &Bed, health: &str) -> Result<()> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("ceph.rook.io", "v1", "CephCluster"));
    let api = Api::<DynamicObject>::namespaced_with(bed.workload().await?, "default", &kind);
    let patch = Patch::Merge(json!({"status": {"ceph": {"health": health}}}));
    Ok(api.patch("rook-ceph", &PatchParams::default(), &patch).await.map(drop)?)
}

async fn waits(bed: &Bed, code: Code, words: &str) -> Result<Blocker> {
    bed.wait_to_find(&format!("the Cluster waits for {code}, saying {words:?}"), |view| {
        Blocker::of(view.cluster.as_deref()?).filter(|it| it.code == code && it.message.contains(words))
    })
    .await
}

/// The Jobs that there are, oldest first, each with the Node that it is pinned to.
async fn launches(bed: &Bed) -> Result<Vec<(Launch, Option<String>)>> {
    let jobs = Api::<Job>::all(bed.workload().await?).list(&ListParams::default()).await?;
    let read = |job: Job| {
        let launch = Launch::of(&job).with_context(|| format!("Job/{} is not refit's", job.name_any()))?;
        Ok((launch, job.spec.and_then(|spec| spec.template.spec?.node_name)))
    };
    let mut launches = jobs.into_iter().map(read).collect::<Result<Vec<_>>>()?;
    launches.sort_by_key(|(launch, _)| launch.stamp.began);
    Ok(launches)
}
