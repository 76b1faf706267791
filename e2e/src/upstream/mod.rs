//! Upstream's own controllers, as plain processes beside the management cluster, for `make interop` and `make bench`.
//!
//! Their webhook servers listen on every interface, so they run only inside the lab's network namespace.

mod components;
mod roles;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use self::components::Components;
pub use self::roles::{admit_all_but, cede, runs};
use crate::management::Management;
use crate::sandbox::free_address;
use crate::wait::retry;
use crate::{lab, tools};

/// The roles that have a controller of upstream's here.
pub const ROLES: [&str; 4] = ["core", "bootstrap", "control-plane", "ipam"];

const FOLDER_VARIABLE: &str = "UPSTREAM_BIN";
const START_DEADLINE: Duration = Duration::from_secs(180);
const RIGHTS: [&str; 5] = ["ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"];
const WEBHOOKS: [&str; 2] = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];

/// A controller looks here, as in a pod, for the namespace of its Lease.
const AS_IN_A_POD: &str = r#"set -e; folder=/run/secrets/kubernetes.io/serviceaccount
mkdir -p $folder; mount -t tmpfs tmpfs $folder; printf %s "$0" >$folder/namespace; exec "$@""#;

pub fn is_at_hand() -> bool {
    std::env::var_os(FOLDER_VARIABLE).is_some_and(|folder| !folder.is_empty())
}

/// A file of the folder that holds upstream's programs and their components.
pub fn file(name: &str) -> Result<PathBuf> {
    let folder = std::env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty());
    let path = Path::new(&folder.with_context(|| format!("{FOLDER_VARIABLE} is not set"))?).join(name);
    ensure!(path.exists(), "{} does not exist: docs/lab.md says what that folder holds", path.display());
    Ok(std::path::absolute(path)?)
}

/// One controller, with its CRDs, rights and webhooks in place.
pub struct Controller {
    management: Arc<Management>,
    folder: PathBuf,
    process: Child,
    /// refit's CRDs, as they were before this controller's took their place.
    displaced: Vec<CustomResourceDefinition>,
}

impl Controller {
    /// Installs and starts `core`, `bootstrap`, `control-plane`, `ipam` or `baremetal-operator`.
    pub async fn start(management: &Arc<Management>, name: &str) -> Result<Self> {
        lab::entry_script().context("upstream's controllers may not listen outside the lab")?;
        let folder = tempfile::tempdir_in(management.sandbox.path())?.keep();
        let (webhook, health) = (free_address()?, free_address()?);
        let serving = rcgen::generate_simple_self_signed([webhook.ip().to_string()])?;
        std::fs::write(folder.join("tls.crt"), serving.cert.pem())?;
        std::fs::write(folder.join("tls.key"), serving.signing_key.serialize_pem())?;

        let mut components = Components::read(&file(&format!("{name}.yaml"))?)?;
        components.serve_webhooks_at(webhook, &serving.cert.pem());
        let (namespace, account) = components.account()?;
        let home = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
        apply(
            management,
            &folder.join("rights.json"),
            [&home].into_iter().chain(components.of_kinds(&RIGHTS)),
        )
        .await?;
        let displaced = install_crds(management, &components).await?;
        write_kubeconfig(management, &folder.join("kubeconfig"), namespace, account).await?;

        // The file's name becomes the field manager's, and upstream's images call it this.
        std::os::unix::fs::symlink(file(name)?, folder.join("manager"))?;
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", AS_IN_A_POD, namespace, "./manager"]).current_dir(&folder);
        command
            .args(components.flags()?)
            .args(["--kubeconfig=kubeconfig", &format!("--health-addr={health}")]);
        let has_webhooks = name != "baremetal-operator";
        if has_webhooks {
            command.args(["--diagnostics-address=0", "--webhook-cert-dir=."]);
            command.arg(format!("--webhook-port={}", webhook.port()));
        } else {
            command.args(["--provisioner=fixture", "--metrics-addr=0", "--webhook-port=0"]);
        }
        let log = tools::in_checkout("target/scenarios/lab").join(format!("upstream-{name}.log"));
        std::fs::write(&log, "")?;
        let process = management.sandbox.spawn_logged(&mut command, &log)?;

        let http = reqwest::Client::builder().no_proxy().build()?;
        let ready =
            || async { Ok(http.get(format!("http://{health}/readyz")).send().await?.error_for_status()?) };
        let started = retry(START_DEADLINE, ready).await;
        started.with_context(|| format!("upstream's {name} did not start:\n{}", tools::tail(&log, 10)))?;
        if has_webhooks {
            apply(management, &folder.join("webhooks.json"), components.of_kinds(&WEBHOOKS)).await?;
        }
        Ok(Self { management: management.clone(), folder, process, displaced })
    }

    /// Of its process.
    pub fn id(&self) -> Result<u32> {
        self.process.id().context("the controller had ended by itself")
    }

    /// Removes its webhooks, puts refit's CRDs back, and ends it as a Deployment's deletion would.
    pub async fn uninstall(mut self) -> Result<()> {
        let webhooks = self.folder.join("webhooks.json");
        tools::output(self.management.kubectl().args(["delete", "--filename"]).arg(webhooks)).await?;
        for crd in std::mem::take(&mut self.displaced) {
            put(&self.management, crd).await?;
        }
        kill(Pid::from_raw(self.id()?.try_into()?), Signal::SIGTERM)?;
        self.process.wait().await?;
        Ok(())
    }
}

async fn apply<'a>(
    management: &Management,
    file: &Path,
    objects: impl Iterator<Item = &'a Value>,
) -> Result<()> {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects.collect::<Vec<_>>()});
    std::fs::write(file, list.to_string())?;
    let apply = ["apply", "--server-side", "--force-conflicts", "--validate=false", "--filename"];
    tools::output(management.kubectl().args(apply).arg(file)).await.map(drop)
}

/// Returns the CRDs that were there before.
async fn install_crds(
    management: &Management,
    components: &Components,
) -> Result<Vec<CustomResourceDefinition>> {
    let mut displaced = Vec::new();
    for crd in components.of_kinds(&["CustomResourceDefinition"]) {
        displaced.extend(put(management, serde_json::from_value(crd.clone())?).await?);
    }
    tools::output(management.kubectl().args(["wait", "crd", "--all", "--for=condition=Established"])).await?;
    Ok(displaced)
}

/// Creates a CRD, or replaces and returns the one of its name.
async fn put(
    management: &Management,
    crd: CustomResourceDefinition,
) -> Result<Option<CustomResourceDefinition>> {
    let (crds, name) = (Api::<CustomResourceDefinition>::all(management.client.clone()), crd.name_any());
    // The API server and the controllers write to CRDs too.
    retry(START_DEADLINE, || async {
        let (before, mut crd) = (crds.get_opt(&name).await?, crd.clone());
        crd.metadata.resource_version = before.as_ref().and_then(ResourceExt::resource_version);
        match before {
            Some(_) => crds.replace(&name, &PostParams::default(), &crd).await?,
            None => crds.create(&PostParams::default(), &crd).await?,
        };
        Ok(before)
    })
    .await
}

async fn write_kubeconfig(
    management: &Management,
    file: &Path,
    namespace: &str,
    account: &str,
) -> Result<()> {
    let request = ["--namespace", namespace, "create", "token", account, "--duration=24h"];
    let token = tools::output(management.kubectl().args(request)).await?;
    let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(management.admin_kubeconfig())?)?;
    kubeconfig["users"][0]["user"] = json!({"token": token.trim()});
    Ok(std::fs::write(file, kubeconfig.to_string())?)
}
