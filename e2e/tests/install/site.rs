//! A blank management cluster, as its administrator sees it.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use refit_e2e::bed::Ran;
use refit_e2e::management::Blank;
use refit_e2e::sandbox::free_address;
use refit_e2e::wait::retry;
use refit_e2e::{dump, tools};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

pub const VERSION: &str = concat!("v", env!("CARGO_PKG_VERSION"));
pub const MANAGER: &str = "deployment/refit-manager --namespace=refit-system";
pub const DEADLINE: Duration = Duration::from_secs(180);
/// All that an installation consists of, or touches.
const KINDS: &str = "crd,deployments,pdb,services,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,\
                     mutatingwebhookconfigurations,validatingwebhookconfigurations,configmaps";

pub struct Site(pub Blank);

impl Site {
    pub async fn run(test: impl AsyncFnOnce(&Self) -> Result<()>) -> Result<()> {
        let site = Self(Blank::start().await?);
        let outcome = test(&site).await;
        outcome.with_context(|| format!("the managers' last words were:\n{}\n", tools::tail(&site.0.log, 8)))
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.0.management.refit();
        command.args(line.split(' '));
        command
    }

    /// Runs refit, and returns all that it printed if it ended with this code.
    pub async fn refit(&self, line: &str, code: i32) -> Result<String> {
        let ran = Ran::of(self.command(line), DEADLINE).await?;
        let remarks = ran.stderr.clone();
        Ok(ran.ended_with(code).with_context(|| format!("refit {line}"))? + &remarks)
    }

    pub async fn report(&self, line: &str, code: i32) -> Result<Value> {
        Ran::of(self.command(&format!("{line} -o json")), DEADLINE)
            .await?
            .json(code)
            .with_context(|| format!("refit {line}"))
    }

    /// Kills refit as soon as it announces a step.
    pub async fn interrupt(&self, line: &str, step: &str) -> Result<()> {
        let mut child = self.command(line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        let (mut lines, mut said) =
            (BufReader::new(child.stderr.take().context("no output")?).lines(), String::new());
        while let Some(line) = lines.next_line().await? {
            if line.starts_with(step) {
                return Ok(child.kill().await?);
            }
            said += &format!("{line}\n");
        }
        bail!("refit {line} ended without saying {step:?}:\n{said}")
    }

    /// Runs kubectl with words that spaces part, and then these.
    pub async fn kubectl(&self, line: &str, more: &[&str]) -> Result<String> {
        tools::output(self.0.management.kubectl().args(line.split(' ')).args(more)).await
    }

    pub async fn get(&self, what: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl(&format!("get {what} -o json"), &[]).await?)?)
    }

    pub async fn patch(&self, what: &str, kind: &str, patch: Value) -> Result<()> {
        self.kubectl(&format!("patch {what} --type={kind} --patch"), &[&patch.to_string()]).await.map(drop)
    }

    pub async fn apply(&self, manifests: &str) -> Result<()> {
        let path = self.0.management.sandbox.path().join("manifests.yaml");
        std::fs::write(&path, manifests)?;
        self.kubectl("apply --server-side --validate=false --filename", &[&path.to_string_lossy()])
            .await
            .map(drop)
    }

    /// Loads the newest frozen dump into the namespace `metal3`. Its hosts and its API server do not exist.
    pub async fn load_cluster(&self) -> Result<()> {
        self.kubectl("create namespace metal3", &[]).await?;
        let mut objects =
            dump::read(dump::frozen()?.last().context("there is no dump")?, "metal3", free_address()?)?;
        // As in a move, or a manager would make up for the Machines that have yet to be loaded.
        let clusters =
            objects.iter_mut().filter(|it| it.types.as_ref().is_some_and(|types| types.kind == "Cluster"));
        clusters.for_each(|cluster| cluster.data["spec"]["paused"] = true.into());
        dump::load(&self.0.management.client, "metal3", &objects).await?;
        self.patch("cluster/lab --namespace=metal3", "merge", json!({"spec": {"paused": null}})).await
    }

    pub async fn uids(&self, kinds: &str) -> Result<Vec<Value>> {
        let list = self.get(&format!("{kinds} --all-namespaces")).await?;
        Ok(items(&list["items"]).map(|object| object["metadata"]["uid"].clone()).collect())
    }

    pub async fn remove_stuck_pods(&self) -> Result<()> {
        let pods = self.get("pods --namespace=refit-system").await?;
        let is_stuck = |pod: &&Value| text(&pod["spec"]["containers"][0]["image"]).ends_with(Blank::STUCK);
        let names: Vec<_> =
            items(&pods["items"]).filter(is_stuck).map(|pod| text(&pod["metadata"]["name"])).collect();
        self.kubectl("delete pods --namespace=refit-system --force", &names).await.map(drop)
    }

    /// What is installed, less what Kubernetes and a running manager write by themselves.
    pub async fn installed(&self) -> Result<BTreeMap<String, Value>> {
        fn without_bundles(value: &mut Value) {
            match value {
                Value::Object(fields) => {
                    fields.remove("caBundle");
                    fields.values_mut().for_each(without_bundles);
                }
                Value::Array(items) => items.iter_mut().for_each(without_bundles),
                _ => {}
            }
        }
        let mut all = BTreeMap::new();
        for mut object in items(&self.get(&format!("{KINDS} --all-namespaces")).await?["items"]).cloned() {
            let metadata = object["metadata"].take();
            let title = format!("{}/{}", text(&object["kind"]), text(&metadata["name"]));
            let mut marks = json!({"labels": metadata["labels"], "annotations": metadata["annotations"]});
            json_patch::merge(
                &mut marks,
                &json!({"annotations": {"deployment.kubernetes.io/revision": null}}),
            );
            json_patch::merge(&mut object, &json!({"status": null, "metadata": marks}));
            without_bundles(&mut object);
            all.insert(title, object);
        }
        Ok(all)
    }

    pub async fn is_as(&self, earlier: &BTreeMap<String, Value>) -> Result<()> {
        let changes = json_patch::diff(&json!(earlier), &json!(self.installed().await?));
        ensure!(changes.is_empty(), "the installation differs: {:.2000}", changes.to_string());
        Ok(())
    }

    /// Waits until managers of this program hold the Leases of just these roles.
    pub async fn runs(&self, roles: &[&str]) -> Result<()> {
        retry(DEADLINE, || async {
            let managers = &self.report("version", 0).await?["managers"];
            ensure!(
                *managers == json!([{"version": VERSION, "roles": roles, "compatible": true}]),
                "there are {managers}"
            );
            Ok(())
        })
        .await
    }
}

pub const ALL: &[&str] = &["core", "bootstrap", "control-plane", "infrastructure", "ipam", "upgrade"];

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn says(said: &str, phrases: &[&str]) -> Result<()> {
    for phrase in phrases {
        ensure!(said.contains(phrase), "this should say {phrase:?}:\n{said}");
    }
    Ok(())
}
