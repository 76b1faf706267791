//! The check that every completed rollout must pass.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use refit_api::Version;
use refit_e2e::bed::{Bed, View};
use refit_e2e::observer::Figures;

#[derive(Clone, Copy, PartialEq)]
pub enum Pool {
    ControlPlane,
    Workers,
}

/// Runs `change` on a settled cluster, and checks that it replaces each machine of the pool exactly once,
/// and no other, with one that runs this version and image variant.
pub async fn replaces<T>(
    bed: &Bed,
    pool: Pool,
    (version, variant): (&Version, &str),
    change: impl Future<Output = Result<T>>,
) -> Result<Figures> {
    bed.observer.mark().await?;
    let written_before = bed.driver.written().len();
    change.await?;
    let view = bed.settled().await?;

    let figures = bed.observer.figures().await?;
    let (machines, rolled, other) = match pool {
        Pool::ControlPlane => (view.control_plane_machines(), &figures.control_plane, &figures.workers),
        Pool::Workers => (view.workers(), &figures.workers, &figures.control_plane),
    };
    let (created, deleted) = (rolled.created.len(), rolled.deleted.len());
    let count = machines.len();
    ensure!(
        [created, deleted] == [count; 2],
        "to replace {count} Machines, {created} came and {deleted} went"
    );
    ensure!(other.created.is_empty() && other.deleted.is_empty(), "the other pool was touched");

    let url = bed.image(version, variant).await?;
    let written = &bed.driver.written()[written_before..];
    ensure!(
        written.len() == count && written.iter().all(|disk| disk.url == url),
        "the disks got {written:?}"
    );

    let kubelets = bed.kubelet_versions().await?;
    ensure!(kubelets.len() == view.machines.len(), "the Nodes are {kubelets:?}");
    for machine in machines {
        let kubelet = machine.node_name().and_then(|node| kubelets.get(node));
        ensure!(kubelet == Some(&version.to_string()), "{} runs {kubelet:?}", machine.name_any());
    }
    etcd_is_whole(bed, &view).await?;
    Ok(figures)
}

/// The names of the hosts that control-plane Machines hold, sorted.
pub fn control_plane_hosts(view: &View) -> Vec<String> {
    let hosts = view
        .hosts
        .iter()
        .filter(|host| view.machine_on(host).is_some_and(|machine| machine.is_control_plane()));
    hosts.map(|host| host.name_any()).collect()
}

/// Checks that etcd has one voter on each control-plane host, and no other member.
pub async fn etcd_is_whole(bed: &Bed, view: &View) -> Result<()> {
    let hosts = control_plane_hosts(view);
    let mut members = bed.etcd_members(hosts.first().context("there is no control plane")?).await?;
    members.sort_by(|a, b| a.name.cmp(&b.name));
    let whole =
        members.iter().map(|member| &member.name).eq(&hosts) && members.iter().all(|member| !member.learner);
    ensure!(whole, "the control plane is on {hosts:?}, but etcd has {members:?}");
    Ok(())
}
