//! `refit-agent bootstrap`, on real hosts that no manager knows.

use anyhow::{Context, Result, anyhow, ensure};
use refit_e2e::bed::{Bed, NEW, OLD};
use refit_e2e::driver::{ConfigDrive, Hardware, Image, ImageLabel, Images};
use refit_e2e::lab::{self, KUBELET_PROGRAMS, Supplies};
use refit_e2e::runner::Scenario;
use refit_e2e::scenario;
use refit_e2e::wait::retry;
use serde_json::json;

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(self_bootstrap_forms_a_cluster_with_approval_and_upgrades_it_on_restart).only_in_lab()]
}

const UNIT: &str = "refit-agent-bootstrap";
const KUBECTL: &str = "kubectl --kubeconfig /etc/kubernetes/admin.conf --request-timeout 5s";

/// The lab's needs are those of `e2e/manifests/cluster.yaml`. Its pause image also fails kubeadm's test Job.
const SEEDER: &str = "
clusterFormation: {autoApprove: false}
network: {podSubnet: 10.244.0.0/16, bind: {interface: enp2s0}}
runtime: {engine: containerd}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration: {imagePullPolicy: Never, ignorePreflightErrors: [SystemVerification]}
skipPhases: [addon/coredns]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
etcd: {local: {imageTag: 3.5.16-0}}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
conntrack: {maxPerCore: 0}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: UpgradeConfiguration
apply: {imagePullPolicy: Never, etcdUpgrade: false, ignorePreflightErrors: [SystemVerification, CreateJob]}
";

const JOINER: &str = "
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
nodeRegistration: {ignorePreflightErrors: [SystemVerification]}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: UpgradeConfiguration
node: {ignorePreflightErrors: [SystemVerification]}
";

async fn self_bootstrap_forms_a_cluster_with_approval_and_upgrades_it_on_restart(bed: Bed) -> Result<()> {
    let names = bed.add_hosts(2).await?;
    let (seeder, joiner) = (Host { bed: &bed, name: &names[0] }, Host { bed: &bed, name: &names[1] });
    let supplies = Supplies::serve(&NEW).await?;
    let label = ImageLabel { version: OLD, variant: "a".into() };
    let path = bed.rack::<lab::Rack>()?.make_image(&label, supplies.scratch.path()).await?;
    let image = Image { path, sha256: "self-bootstrap".into() };
    tokio::try_join!(seeder.boot(&image, &supplies.files), joiner.boot(&image, &supplies.files))?;

    let story = async {
        let token = form(&seeder, &joiner).await?;
        upgrade(&seeder, &joiner, &supplies).await?;
        anyhow::Ok(token)
    };
    let outcome = story.await;
    let journals = format!("{}\n{}", seeder.journal().await?, joiner.journal().await?);
    let token = outcome.map_err(|error| anyhow!("{error:#}\n\n{journals}"))?;
    ensure!(!journals.contains(&token), "the token is in a journal");
    Ok(())
}

/// Returns the token. Each host is interrupted once.
async fn form(seeder: &Host<'_>, joiner: &Host<'_>) -> Result<String> {
    let greeting = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "greeting"}});
    seeder.run(&format!("echo '{greeting}' >/etc/kubic/manifests/greeting.json")).await?;
    seeder.start(SEEDER).await?;
    seeder.until("test -e /var/lib/etcd/member").await?;
    seeder.run(&format!("systemctl restart {UNIT}")).await?;
    seeder.until_logged("resuming").await?;
    seeder.until_done().await?;
    seeder.run(&format!("{KUBECTL} get configmap greeting")).await?;

    let token = seeder.run("cat /var/lib/refit-agent/bootstrap/token").await?;
    let hash = seeder.until_logged("and the caCrtHash ").await?;
    let address = seeder.bed.rack::<lab::Rack>()?.inspect(seeder.name).await?[0].address;
    // It does not know that it needs approval: the seeder decides that.
    let formation = format!("clusterFormation: {{seeder: {address}, token: '{token}'}}");
    joiner.start(&format!("{formation}\ncertificates: {{caCrtHash: '{hash}'}}{JOINER}")).await?;
    let first = joiner.until_logged("kubectl certificate approve ").await?;
    joiner.run(&format!("systemctl restart {UNIT}")).await?;
    let request = retry(joiner.bed.backend.deadline(), || async {
        let request = joiner.until_logged("kubectl certificate approve ").await?;
        ensure!(request != first, "the joiner has made no new request");
        Ok(request)
    })
    .await?;
    let verdicts =
        seeder.run(&format!("{KUBECTL} get csr {first} {request} -o jsonpath={{..conditions}}")).await?;
    let nodes = seeder.run(&format!("{KUBECTL} get nodes -o name")).await?;
    ensure!(verdicts.is_empty() && !nodes.contains(joiner.name), "the joiner got in unapproved: {verdicts}");

    seeder.run(&format!("{KUBECTL} certificate approve {request}")).await?;
    joiner.until_done().await?;
    seeder.until(&format!("{KUBECTL} wait --for condition=Ready --timeout 0 node/{}", joiner.name)).await?;
    Ok(token)
}

async fn upgrade(seeder: &Host<'_>, joiner: &Host<'_>, supplies: &Supplies) -> Result<()> {
    let files = &supplies.files;
    tokio::try_join!(seeder.install(&KUBELET_PROGRAMS, files), joiner.install(&KUBELET_PROGRAMS, files))?;
    joiner.run(&format!("systemctl restart {UNIT}")).await?;
    supplies.import_control_plane(seeder.bed.rack()?, seeder.name).await?;
    joiner.until_logged(&format!("waiting until the control plane is upgraded: it is at {OLD}")).await?;

    // kubeadm refuses a cluster without CoreDNS, until it is told not to.
    seeder.run(&format!("systemctl restart {UNIT}")).await?;
    seeder.until_logged(&format!("this host carries on with {OLD}")).await?;
    seeder
        .run(
            "sed -i 's/CreateJob/&, CoreDNSUnsupportedPlugins, CoreDNSMigration/' /etc/kubic/kubic-init.yaml",
        )
        .await?;
    seeder.run(&format!("systemctl restart {UNIT}")).await?;
    // The power fails with a new API server and an old scheduler.
    seeder.until(&format!("grep -q {NEW} /etc/kubernetes/manifests/kube-apiserver.yaml")).await?;
    seeder.run("journalctl --sync").await?;
    let rack = seeder.bed.rack::<lab::Rack>()?;
    rack.power_off(seeder.name).await?;
    rack.power_on(seeder.name).await?;
    seeder.until_logged("was left unfinished").await?;
    ensure!(!joiner.journal().await?.contains("starting the upgrade"), "the worker did not wait");
    seeder.until_done().await?;
    joiner.until_done().await?;
    joiner.until_logged(&format!("this host is upgraded to {NEW}")).await?;

    let kubelets = seeder.run(&format!("{KUBECTL} get nodes -o jsonpath={{..kubeletVersion}}")).await?;
    ensure!(kubelets == format!("{NEW} {NEW}"), "the kubelets are {kubelets}");
    seeder.run(&format!("{KUBECTL} get --raw /version | grep -F {NEW}")).await?;
    let left =
        seeder.run(&format!("{KUBECTL} get clusterrolebindings,configmaps -n kube-system -o name")).await?;
    for gone in ["refit-upgrade-lock", "node-autoapprove-bootstrap", "refit:join:auto-approve"] {
        ensure!(!left.contains(gone), "{gone} is there");
    }
    // This is what the cluster asks before it approves a renewal.
    let node = format!("--as system:node:{} --as-group system:nodes", joiner.name);
    seeder
        .run(&format!("{KUBECTL} auth can-i create csr --subresource selfnodeclient {node}"))
        .await
        .map(drop)
}

struct Host<'a> {
    bed: &'a Bed,
    name: &'a str,
}

impl Host<'_> {
    async fn boot(&self, image: &Image, files: &Images) -> Result<()> {
        let meta_data = ["uuid", "name", "local-hostname"].map(|key| (key.into(), self.name.into()));
        let drive = ConfigDrive { meta_data: meta_data.into_iter().collect(), ..Default::default() };
        let rack = self.bed.rack::<lab::Rack>()?;
        rack.write(self.name, image, &drive).await?;
        rack.power_on(self.name).await?;
        self.until("systemctl is-active containerd && mkdir -p /etc/kubic/manifests").await?;
        self.install(&["refit-agent"], files).await
    }

    /// As a package would: nothing is restarted.
    async fn install(&self, programs: &[&str], files: &Images) -> Result<()> {
        for name in programs {
            let url = files.url(name);
            self.run(&format!("cd /usr/local/bin; curl -fsS -o new {url}; chmod 755 new; mv new {name}"))
                .await?;
        }
        Ok(())
    }

    async fn start(&self, config: &str) -> Result<()> {
        let config = format!("apiVersion: kubic.suse.com/v1alpha2\nkind: KubicInitConfiguration\n{config}");
        self.run(&format!("umask 077; cat >/etc/kubic/kubic-init.yaml <<'END'\n{config}\nEND")).await?;
        self.run(&format!("refit-agent systemd-unit bootstrap >/etc/systemd/system/{UNIT}.service")).await?;
        self.run(&format!("systemctl enable --now {UNIT}")).await.map(drop)
    }

    async fn run(&self, script: &str) -> Result<String> {
        Ok(self.bed.rack::<lab::Rack>()?.exec(self.name, &format!("set -e\n{script}")).await?.trim().into())
    }

    async fn until(&self, script: &str) -> Result<String> {
        retry(self.bed.backend.deadline(), || self.run(script)).await
    }

    /// Returns the rest of the last line that holds `text`.
    async fn until_logged(&self, text: &str) -> Result<String> {
        retry(self.bed.backend.deadline(), || async {
            let journal = self.journal().await?;
            let rest = journal.lines().rev().find_map(|line| Some(line.split_once(text)?.1.to_owned()));
            rest.with_context(|| format!("{} has not logged {text:?}", self.name))
        })
        .await
    }

    /// Also fails if systemd had to start the agent again, which would hide a failure.
    async fn until_done(&self) -> Result<()> {
        let show = format!("systemctl show {UNIT} -p SubState -p NRestarts");
        let state = self.until(&format!("{show} | grep -E '=(exited|failed|auto-restart|[1-9])'")).await?;
        ensure!(state == "SubState=exited", "the agent on {} has {state}", self.name);
        Ok(())
    }

    async fn journal(&self) -> Result<String> {
        self.run(&format!("journalctl --no-pager --unit {UNIT}")).await
    }
}
