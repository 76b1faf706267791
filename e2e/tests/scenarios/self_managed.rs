//! A cluster that runs its own manager, from the image that `make image` builds.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::config::Kubeconfig;
use kube::{Api, Client, Config, ResourceExt};
use refit_api::cluster::Machine;
use refit_e2e::bed::{Bed, NEW, Ran, Shape};
use refit_e2e::clusterctl::{Census, move_cluster, settled_at};
use refit_e2e::driver::{Images, Outcome};
use refit_e2e::management::host_crd;
use refit_e2e::observer::Observer;
use refit_e2e::runner::Scenario;
use refit_e2e::vip::Agent;
use refit_e2e::wait::retry;
use refit_e2e::{lab, scenario, tools};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::steps::says;

/// Names a folder that has the archives of both releases already.
const BUILT: &str = "REFIT_IMAGES";
const RELEASES: [&str; 2] = ["v0.1.0", "v0.2.0"];

/// Gives each host a pod subnet of its own, after the last byte of its address, and routes to the others'.
const POD_NETWORK: &str = r#"
own=$(ip -4 -o address show enp2s0 | sed -n '1s|.* 192\.168\.111\.\([0-9]*\)/.*|\1|p')
sed -i "s|10.244.0.0/24|10.244.$own.0/24|" /etc/cni/net.d/10-lab.conflist
for other in $(seq 20 40); do
  [ "$other" = "$own" ] || ip route add "10.244.$other.0/24" via "192.168.111.$other"
done
"#;

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(b19_a_cluster_that_manages_itself_is_upgraded_and_so_is_its_manager).only_in_lab()]
}

async fn b19_a_cluster_that_manages_itself_is_upgraded_and_so_is_its_manager(bed: Bed) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let (files, agent) =
        (Images::serve((lab::BRIDGE, 0).into(), scratch.path()).await?, Agent::serve(&bed).await?);
    let mut commands = vec![POD_NETWORK.to_owned()];
    for release in RELEASES {
        let url = files.publish(release, &image(release, scratch.path()).await?).await?;
        commands.push(format!("curl -fsS {url} | ctr --namespace k8s.io images import -"));
    }
    let shape = Shape::new(1, 1, 1);
    bed.add_hosts(3).await?;
    let mut manifests = bed.manifests(&shape).await?;
    agent.install(&mut manifests, "")?;
    let own = manifests.control_plane["spec"]["kubeadmConfigSpec"]["preKubeadmCommands"].as_array_mut();
    own.context("the control plane has no commands")?.extend(commands.iter().map(|command| json!(command)));
    manifests.worker_config["spec"]["template"]["spec"]["preKubeadmCommands"] = json!(commands);
    bed.apply(&manifests).await?;
    bed.settled().await?;
    let journey = bed.journey(&[NEW], "b").await?;

    let home = Home::of(&bed, scratch.path()).await?;
    let [first, second] = RELEASES;
    println!("{}", home.refit(first, &["install"]).await?.ended_with(0)?);
    let observer = home.move_in().await?;
    home.a_stranded_provisioner_blocks(&journey.after(&["plan", "-o=json", "-n", &bed.namespace])).await?;

    // The first new host is held, so that the manager is replaced while a Machine is on its way.
    bed.driver.set_all(|knobs| knobs.provisioning = Outcome::Hold);
    let apply = journey.after(&["apply", "--yes", "-n", &bed.namespace]);
    let renew = async {
        retry(bed.backend.deadline(), || async {
            ensure!(home.machines().await?.len() == 3, "none has come");
            Ok(())
        })
        .await?;
        let broken = ["install", "--upgrade", "--yes", "--image", &format!("localhost/refit:{first}")];
        says(
            home.refit(second, &broken).await?.ended_with(3)?,
            &[&format!("this image is {first}"), "rolled back"],
        )?;
        println!("{}", home.refit(second, &["install", "--upgrade", "--yes"]).await?.ended_with(0)?);
        bed.driver.set_all(|knobs| knobs.provisioning = Outcome::Succeed);
        home.managers().await
    };
    let (applied, managers) = tokio::try_join!(home.refit(first, &apply), renew)?;
    println!("{}", applied.ended_with(0)?);

    settled_at(&bed, &home.client).await?;
    observer.check().await?;
    let figures = observer.figures().await?;
    let counts =
        [figures.control_plane, figures.workers].map(|pool| (pool.created.len(), pool.deleted.len()));
    ensure!(counts == [(1, 1); 2] && bed.driver.written().len() == 4, "Machines came and went: {counts:?}");
    let kubelets: Vec<_> = home.machines().await?.iter().map(Machine::kubelet_version).collect();
    ensure!(kubelets == [Some(NEW), Some(NEW)], "the Nodes run {kubelets:?}");
    ensure!(home.managers().await?.is_disjoint(&managers), "a manager was not drained with its host");
    retry(bed.backend.deadline(), || async {
        let seen = home.refit(first, &["version", "-o=json"]).await?.json(0)?;
        let roles = seen["managers"][0]["roles"].as_array().map(Vec::len);
        ensure!(
            seen["client"] == first && seen["managers"][0]["version"] == second && roles == Some(6),
            "there is {seen}"
        );
        Ok(())
    })
    .await
}

/// Builds a release's image, and unpacks its program into a folder of that name in `scratch`.
async fn image(release: &str, scratch: &Path) -> Result<PathBuf> {
    let built = std::env::var_os(BUILT).map(PathBuf::from);
    if built.is_none() {
        let mut make = Command::new("make");
        make.args(["image", "IMAGE_PROFILE=dev", &format!("RELEASE_TAG={release}")])
            .env("RELEASE_DIR", scratch);
        // In the usual folder it would take the place of the program under test.
        make.env("CARGO", env!("CARGO")).env("CARGO_TARGET_DIR", tools::in_checkout("target/image"));
        tools::output(make.current_dir(tools::in_checkout("")).stderr(Stdio::piped())).await?;
    }
    let archive = built.as_deref().unwrap_or(scratch).join(format!("refit-{release}.oci.tar"));
    let unpack = r#"mkdir "$2" && cd "$2" && tar -xf "$1" && tar -xzf "$(ls -S blobs/sha256/* | head -1)""#;
    let (from, to) = (archive.to_string_lossy(), scratch.join(release));
    tools::quietly("sh", &["-c", unpack, "sh", &from, &to.to_string_lossy()]).await?;
    Ok(archive)
}

/// The workload cluster, as a management cluster.
struct Home<'a> {
    bed: &'a Bed,
    scratch: &'a Path,
    client: Client,
}

impl<'a> Home<'a> {
    async fn of(bed: &'a Bed, scratch: &'a Path) -> Result<Self> {
        let kubeconfig = bed.workload_kubeconfig().await?;
        std::fs::write(scratch.join("kubeconfig"), &kubeconfig)?;
        let mut config =
            Config::from_custom_kubeconfig(Kubeconfig::from_yaml(&kubeconfig)?, &Default::default()).await?;
        // A watch through the VIP falls silent when that moves.
        (config.proxy_url, config.read_timeout) = (None, Some(Duration::from_secs(10)));
        let client = Client::try_from(config)?;
        let crd = serde_json::from_value(host_crd()?)?;
        Api::<CustomResourceDefinition>::all(client.clone()).create(&Default::default(), &crd).await?;
        let namespace = serde_json::from_value(json!({"metadata": {"name": bed.namespace}}))?;
        Api::<Namespace>::all(client.clone()).create(&Default::default(), &namespace).await?;
        Ok(Self { bed, scratch, client })
    }

    async fn refit(&self, release: &str, arguments: &[impl AsRef<str>]) -> Result<Ran> {
        let mut command =
            Ran::command(&self.scratch.join(release).join("refit"), &self.scratch.join("kubeconfig"));
        command.args(arguments.iter().map(AsRef::as_ref));
        Ran::of(command, self.bed.backend.deadline() * 2).await
    }

    /// Moves the cluster's objects into it, and returns an observer of them there.
    async fn move_in(&self) -> Result<Observer> {
        let bed = self.bed;
        Census::at_rest(bed, &bed.client).await?;
        let observer = bed.hand_over(self.client.clone()).await?;
        move_cluster(&bed.client, &self.client, &bed.namespace).await?;
        bed.driver.move_to(self.client.clone(), &bed.namespace);
        bed.manager.stop().await?;
        settled_at(bed, &self.client).await?;
        observer.mark().await.map(|()| observer)
    }

    async fn machines(&self) -> Result<Vec<Machine>> {
        Ok(Api::namespaced(self.client.clone(), &self.bed.namespace).list(&Default::default()).await?.items)
    }

    async fn managers(&self) -> Result<BTreeSet<String>> {
        let pods =
            Api::<Pod>::namespaced(self.client.clone(), "refit-system").list(&Default::default()).await?;
        ensure!(!pods.items.is_empty(), "there is no manager");
        Ok(pods.iter().map(ResourceExt::name_any).collect())
    }

    async fn a_stranded_provisioner_blocks(&self, plan: &[String]) -> Result<()> {
        let worker = self.machines().await?.into_iter().find(|machine| !machine.is_control_plane());
        let node = worker.as_ref().and_then(Machine::node_name).context("there is no worker")?;
        let labels = json!({"app": "ironic"});
        let pod = json!({"nodeSelector": {"kubernetes.io/hostname": node}, "containers": [{"name": "a", "image": "localhost/ironic"}]});
        let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
        let metadata = json!({"name": "ironic", "namespace": "default"});
        let deployment =
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec});
        let deployments = Api::<Deployment>::namespaced(self.client.clone(), "default");
        deployments.create(&Default::default(), &serde_json::from_value(deployment)?).await?;
        let blockers = async |wanted: Value, code| {
            retry(self.bed.backend.deadline(), || async {
                let plan = self.refit(RELEASES[0], plan).await?.json(code)?;
                let codes: Value =
                    plan["blockers"].as_array().into_iter().flatten().map(|it| it["code"].clone()).collect();
                ensure!(codes == wanted, "the plan is {plan:#}");
                Ok(())
            })
            .await
        };
        blockers(json!(["ProvisionerStranded"]), 3).await?;
        deployments.delete("ironic", &Default::default()).await?;
        blockers(json!([]), 0).await
    }
}
