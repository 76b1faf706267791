//! `refit etcd restore`, on real etcd and kubeadm.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod, Secret};
use kube::api::{ListParams, PostParams};
use kube::{Api, ResourceExt};
use refit_api::keys::annotation;
use refit_e2e::bed::{Bed, CLUSTER, Ran, Shape, View, is_ready};
use refit_e2e::driver::{Images, Outcome};
use refit_e2e::runner::Scenario;
use refit_e2e::{lab, scenario};
use refit_planner::node;
use serde_json::json;
use tempfile::TempDir;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(restore_brings_back_a_destroyed_control_plane_with_no_spare).only_in_lab(),
        scenario!(restore_takes_a_spare_and_mends_a_worker_that_joined_after_the_snapshot).only_in_lab(),
    ]
}

/// Gives the lab's image of etcd the etcdctl that Kubernetes' own has.
const ETCDCTL_IN_IMAGE: &str = "for bin in /var/lib/containerd/*.overlayfs/snapshots/*/fs/usr/local/bin; \
    do [ ! -e $bin/etcd ] || cp /usr/bin/etcdctl $bin; done";

async fn restore_brings_back_a_destroyed_control_plane_with_no_spare(bed: Bed) -> Result<()> {
    let before = bed
        .create_cluster_with(Shape::new(3, 1, 0), |manifests| {
            let commands = &mut manifests.control_plane["spec"]["kubeadmConfigSpec"]["preKubeadmCommands"];
            commands.as_array_mut().into_iter().for_each(|commands| commands.push(ETCDCTL_IN_IMAGE.into()));
            // So the wiped host's Machine would still be after its Node when the new one runs kubeadm.
            manifests.control_plane["spec"]["machineTemplate"]["spec"]["deletion"]["nodeDeletionTimeoutSeconds"] =
                0.into();
        })
        .await?;
    let (site, hosts) = (Site::new(&bed).await?, control_plane_hosts(&before));
    let worker = before.workers().first().and_then(|it| it.node_name()).context("no worker")?.to_owned();
    start_pod(&bed, &worker).await?;
    let container = running_container(&bed).await?;
    write(&bed, "early").await?;
    site.snapshot().await?;
    let last_revision = write(&bed, "late").await?;

    // One loses its power. The others run on, with no etcd.
    let rack = bed.rack::<lab::Rack>()?;
    for host in &hosts {
        let destroy = "rm -rf /etc/kubernetes/manifests/etcd.yaml /var/lib/etcd/*; kill -9 $(pidof etcd)";
        rack.exec(host, destroy).await?;
    }
    bed.driver.cut_power(&hosts[2]).await?;

    let kept = hosts[1..].to_vec();
    let old = before.machine_names();
    let _disks = bed.always("two old disks are kept until a new machine has a Node", move |view| {
        view.machines.iter().any(|it| !old.contains(&it.name_any()) && it.spec.provider_id.is_some())
            || kept.iter().all(|name| view.host(name).is_some_and(|host| host.spec.image.is_some()))
    });
    let said = site.restore(&["--confirm", CLUSTER]).await?.ended_with(0)?;
    ensure!(said.lines().any(|line| line.starts_with(&hosts[0]) && line.contains("WIPED FIRST")), "{said}");
    let after = site.came_back(&before, last_revision).await?;

    let log = rack.exec(&hosts[0], "cat /var/log/cloud-init-output.log").await?;
    ensure!(log.contains("restoring with etcdctl (in_image)") && log.contains("registering anew"), "{log}");
    let members = bed.etcd_members(&hosts[0]).await?;
    let voters: BTreeSet<_> = members.iter().filter(|it| !it.learner).map(|it| &it.name).collect();
    ensure!(members.len() == 3 && voters.into_iter().eq(&control_plane_hosts(&after)), "{members:?}");
    ensure!(running_container(&bed).await? == container, "the worker's pod was started again");
    // The worker also takes new work from the restored cluster.
    bed.deploy_web().await.map(drop)
}

async fn restore_takes_a_spare_and_mends_a_worker_that_joined_after_the_snapshot(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(1, 0, 2)).await?;
    let site = Site::new(&bed).await?;
    write(&bed, "early").await?;
    site.snapshot().await?;
    bed.edit_workers(json!({"replicas": 1})).await?;
    bed.wait_for("a worker has been made", |view| view.workers().len() == 1).await?;
    let before = bed.settled().await?;
    let last_revision = write(&bed, "late").await?;

    let said = site.restore(&["--dry-run"]).await?.ended_with(0)?;
    for expected in ["STILL ANSWERS", "gets the snapshot", "is rebooted", "Nothing was changed"] {
        ensure!(said.contains(expected), "{said}");
    }
    let wrong_url = format!("{}/elsewhere", site.url);
    for (flags, why) in [
        (&["--yes"][..], "--yes is not enough"),
        (&["--confirm", "other"], "not the cluster's name"),
        (&["--confirm", CLUSTER, "--url", &wrong_url], "answers 404"),
    ] {
        let ran = site.restore(flags).await?;
        ensure!(ran.code == 1 && ran.stderr.contains(why), "{ran:?}");
    }
    site.is_tidy().await?;

    // The first attempt is called off while its host is being written, and the old cluster comes back.
    let spare = before.spares().pop().context("no spare")?;
    bed.driver.set(&spare, |knobs| knobs.provisioning = Outcome::Hold)?;
    let cancel = async {
        bed.wait_for("the spare is claimed", |view| {
            view.host(&spare).is_some_and(|it| it.spec.image.is_some())
        })
        .await?;
        site.restore(&["--cancel"]).await?.ended_with(0)
    };
    let (first, _) = tokio::try_join!(site.restore(&["--confirm", CLUSTER]), cancel)?;
    ensure!(first.code == 1 && first.stderr.contains("called off"), "{first:?}");
    bed.driver.set(&spare, |knobs| knobs.provisioning = Outcome::Succeed)?;
    ensure!(written(&bed).await? == ["early", "late"], "the old cluster lost an object");
    site.is_tidy().await?;

    // The second survives a crash of the manager.
    let crash = async {
        bed.wait_for("the spare is claimed", |view| {
            view.host(&spare).is_some_and(|it| it.spec.image.is_some())
        })
        .await?;
        bed.manager.restart().await
    };
    bed.wait_for("the spare is free again", |view| view.spares().contains(&spare)).await?;
    tokio::try_join!(site.restore(&["--confirm", CLUSTER]), crash)?.0.ended_with(0)?;
    let after = site.came_back(&before, last_revision).await?;
    ensure!(control_plane_hosts(&after) == [spare], "the spare was not used");
    Ok(())
}

/// A store, and a web server that hosts reach.
struct Site {
    bed: Bed,
    folder: TempDir,
    url: String,
    _server: Images,
}

impl Site {
    async fn new(bed: &Bed) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let server = Images::serve((lab::BRIDGE, 0).into(), folder.path()).await?;
        Ok(Self { bed: bed.clone(), url: server.url(""), folder, _server: server })
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    async fn snapshot(&self) -> Result<()> {
        self.bed
            .refit(&["etcd", "snapshot", CLUSTER, "--store", &self.path("store")])
            .await?
            .ended_with(0)
            .map(drop)
    }

    async fn restore(&self, flags: &[&str]) -> Result<Ran> {
        let (store, served) = (self.path("store"), self.path("served"));
        let command =
            ["etcd", "restore", CLUSTER, "--store", &store, "--publish", &served, "--url", &self.url];
        let ran = self.bed.refit(&[&command[..], flags].concat()).await?;
        println!("{}{}", ran.stdout, ran.stderr);
        Ok(ran)
    }

    async fn is_tidy(&self) -> Result<()> {
        ensure!(std::fs::read_dir(self.path("served"))?.next().is_none(), "the copy was left behind");
        let secrets = self.bed.api::<Secret>().list(&ListParams::default()).await?;
        ensure!(secrets.iter().all(|it| !it.name_any().contains("-restore-")), "the key was left behind");
        let is_free = |view: &View| {
            view.control_plane.as_ref().is_some_and(|it| !it.annotations().contains_key(annotation::RESTORE))
                && view
                    .hosts
                    .iter()
                    .all(|it| it.annotations().keys().all(|key| !key.starts_with(annotation::HOST_REBOOT)))
        };
        self.bed.wait_for("no record and no hold is left", is_free).await.map(drop)
    }

    async fn came_back(&self, before: &View, last_revision: u64) -> Result<View> {
        let (bed, after) = (&self.bed, self.bed.settled().await?);
        self.is_tidy().await?;
        ensure!(written(bed).await? == ["early"], "the objects are not the snapshot's");
        ensure!(write(bed, "later").await? > last_revision + 1_000_000_000, "the revision was not raised");
        let old = before.machine_names();
        ensure!(
            after.control_plane_machines().iter().all(|it| !old.contains(&it.name_any())),
            "an old machine is left"
        );
        ensure!(
            after.workers().iter().map(|it| it.uid()).eq(before.workers().iter().map(|it| it.uid())),
            "a worker was replaced"
        );
        let expected: BTreeSet<_> = after.machines.iter().map(|it| it.spec.provider_id.clone()).collect();
        bed.in_workload("each Machine has a ready Node, and there is no other", |client| async {
            let nodes = Api::<Node>::all(client).list(&ListParams::default()).await?;
            let found: BTreeMap<_, _> = nodes
                .iter()
                .map(|it| (node::provider_id(it).map(String::from), node::readiness(it)))
                .collect();
            ensure!(nodes.items.len() == expected.len() && found.keys().eq(&expected), "{found:?}");
            ensure!(found.values().all(|it| it.is_healthy()), "{found:?}");
            Ok(())
        })
        .await?;
        Ok(after)
    }
}

fn control_plane_hosts(view: &View) -> Vec<String> {
    let machines = view.control_plane_machines();
    let hosts: BTreeSet<_> = machines.iter().filter_map(|it| Some(view.host_of(it)?.name_any())).collect();
    hosts.into_iter().collect()
}

/// Creates a ConfigMap, and returns the revision at which it was stored.
async fn write(bed: &Bed, name: &str) -> Result<u64> {
    let map: ConfigMap =
        serde_json::from_value(json!({"metadata": {"name": name, "labels": {"test": "restore"}}}))?;
    bed.in_workload("an object is written", |client| async {
        let api = Api::<ConfigMap>::namespaced(client, "default");
        let stored = match api.get_opt(name).await? {
            Some(stored) => stored,
            None => api.create(&PostParams::default(), &map).await?,
        };
        Ok(stored.resource_version().unwrap_or_default().parse()?)
    })
    .await
}

async fn written(bed: &Bed) -> Result<Vec<String>> {
    bed.in_workload("the objects can be listed", |client| async {
        let maps = Api::<ConfigMap>::namespaced(client, "default")
            .list(&ListParams::default().labels("test=restore"))
            .await?;
        Ok(maps.iter().map(|map| map.name_any()).collect())
    })
    .await
}

async fn start_pod(bed: &Bed, node: &str) -> Result<()> {
    let container =
        json!({"name": "pause", "image": "registry.k8s.io/pause:3.10", "imagePullPolicy": "Never"});
    let pod: Pod = serde_json::from_value(
        json!({"metadata": {"name": "survivor"}, "spec": {"nodeName": node, "containers": [container]}}),
    )?;
    bed.in_workload("a pod is created", |client| async {
        let api = Api::<Pod>::namespaced(client, "default");
        if api.get_opt("survivor").await?.is_none() {
            api.create(&PostParams::default(), &pod).await?;
        }
        Ok(())
    })
    .await
}

async fn running_container(bed: &Bed) -> Result<String> {
    bed.in_workload("the pod is ready", |client| async {
        let pod = Api::<Pod>::namespaced(client, "default").get("survivor").await?;
        ensure!(is_ready(&pod), "it is not");
        pod.status.and_then(|it| it.container_statuses?.pop()?.container_id).context("it has no container")
    })
    .await
}
