//! Real clusters under upstream's Cluster API and IPAM controllers. The infrastructure role is always refit's.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use kube::api::ListParams;
use refit_api::Version;
use refit_api::cluster::{Machine, MachineSet};
use refit_api::conditions::{self, Conditions};
use refit_api::ipam::IpAddress;
use refit_e2e::bed::{Bed, NEW, OLD, Shape, View};
use refit_e2e::management::Management;
use refit_e2e::runner::Scenario;
use refit_e2e::scenario_alone;
use refit_e2e::upstream::{Controller, ROLES as UPSTREAM, admit_all_but, cede, runs};
use refit_e2e::vip::{Gaps, Holders, Host};
use serde_json::json;

use crate::replaced::{Pool, control_plane_hosts, replaces};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario_alone!(providers_do_the_demos_upgrade_under_upstreams_core),
        scenario_alone!(switching_from_upstream_and_back_replaces_no_machine),
        scenario_alone!(apply_leads_upstreams_controllers_through_two_minors),
        scenario_alone!(the_agent_hands_the_vip_over_in_upstreams_rollout),
    ]
}

async fn providers_do_the_demos_upgrade_under_upstreams_core(
    bed: Bed,
    management: Arc<Management>,
) -> Result<()> {
    let _core = cede(&bed, &management, &["core"]).await?;
    let _agent = bed.create_cluster_with_agent(Shape::new(3, 2, 1)).await?;
    let web = bed.deploy_web().await?;

    let figures = replaces(&bed, Pool::ControlPlane, (&NEW, "b"), bed.roll_control_plane(&NEW, "b")).await?;
    ensure!(figures.fewest_voters == Some(3), "etcd had {:?} voters at one time", figures.fewest_voters);
    replaces(&bed, Pool::Workers, (&NEW, "b"), bed.roll_workers(&NEW, "b")).await?;
    web.kept_running().await
}

async fn switching_from_upstream_and_back_replaces_no_machine(
    bed: Bed,
    management: Arc<Management>,
) -> Result<()> {
    let upstream = cede(&bed, &management, &UPSTREAM).await?;
    bed.create_cluster_with_data(Shape::new(1, 1, 1), json!({}), |_| {}).await?;
    nodes_have_their_pools_addresses(&bed).await.context("under upstream's IPAM")?;

    replaces_nothing(&bed, "to-refit", take_over(&bed, upstream)).await.context("taking over")?;
    replaces(&bed, Pool::ControlPlane, (&NEW, "b"), bed.roll_control_plane(&NEW, "b")).await?;
    replaces(&bed, Pool::Workers, (&NEW, "b"), bed.roll_workers(&NEW, "b")).await?;
    nodes_have_their_pools_addresses(&bed).await.context("under refit's IPAM")?;

    let hand_back = cede(&bed, &management, &UPSTREAM);
    let _upstream = replaces_nothing(&bed, "to-upstream", hand_back).await.context("handing back")?;
    // What refit made, upstream must be able to take apart.
    replaces(&bed, Pool::Workers, (&NEW, "c"), bed.roll_workers(&NEW, "c")).await?;
    replaces(&bed, Pool::ControlPlane, (&NEW, "c"), bed.roll_control_plane(&NEW, "c")).await?;
    nodes_have_their_pools_addresses(&bed).await.context("under upstream's IPAM again")
}

async fn take_over(bed: &Bed, mut upstream: Vec<Controller>) -> Result<()> {
    // It takes no Lease, and has no pod here by which refit could know of it.
    upstream.pop().context("upstream's IPAM is not running")?.uninstall().await?;
    bed.manager.stop().await?;
    bed.manager.start(&["--leader-elect=true"]).await?;
    runs(bed, &["infrastructure", "ipam", "upgrade"]).await.context("while upstream holds its Leases")?;
    for controller in upstream {
        controller.uninstall().await?;
    }
    admit_all_but(bed, &[]).await?;
    runs(bed, &["core", "bootstrap", "control-plane", "infrastructure", "ipam", "upgrade"]).await
}

/// Makes a switch, and checks that the new controllers find every Machine and MachineSet as it should be.
async fn replaces_nothing<T>(bed: &Bed, mark: &str, switch: impl Future<Output = Result<T>>) -> Result<T> {
    let sets = async || {
        let sets = bed.api::<MachineSet>().list_metadata(&ListParams::default()).await?;
        anyhow::Ok(sets.iter().map(ResourceExt::name_any).collect::<BTreeSet<_>>())
    };
    let (machines, sets_before) = (bed.view().machine_names(), sets().await?);
    let _same = bed.always("the Machines stay, and are up to date", move |view| {
        let stays = |it: &Arc<Machine>| {
            it.metadata.deletion_timestamp.is_none() && !it.is_false(conditions::UP_TO_DATE)
        };
        view.machine_names() == machines && view.machines.iter().all(stays)
    });
    let switched = switch.await?;

    // A label reaches a Machine only through a full pass of the controller that would replace it.
    let metadata = json!({"metadata": {"labels": {"switched": mark}}});
    bed.edit_control_plane(json!({"machineTemplate": metadata})).await?;
    bed.edit_workers(json!({"template": metadata})).await?;
    bed.wait_for("the label has reached every Machine", |view| {
        view.machines.iter().all(|machine| machine.labels().get("switched").is_some_and(|it| it == mark))
    })
    .await?;
    bed.settled().await?;
    let sets_after = sets().await?;
    ensure!(sets_after == sets_before, "the MachineSets were {sets_before:?}, and are {sets_after:?}");
    Ok(switched)
}

async fn nodes_have_their_pools_addresses(bed: &Bed) -> Result<()> {
    let allocated = bed.api::<IpAddress>().list(&ListParams::default()).await?;
    let allocated: BTreeSet<_> = allocated.into_iter().map(|address| address.spec.address).collect();
    let addresses = bed.nodes().await?.into_iter().filter_map(|node| node.status?.addresses).flatten();
    let used: BTreeSet<_> = addresses.filter(|it| it.type_ == "InternalIP").map(|it| it.address).collect();
    ensure!(used == allocated, "the Nodes have {used:?}, and the pool has given out {allocated:?}");
    Ok(())
}

async fn the_agent_hands_the_vip_over_in_upstreams_rollout(
    bed: Bed,
    management: Arc<Management>,
) -> Result<()> {
    let _upstream = cede(&bed, &management, &UPSTREAM).await?;
    let _agent = bed.create_cluster_with_agent(Shape::new(1, 0, 1)).await?;
    let old = control_plane_hosts(&bed.view()).concat();
    // Without the agent, the address would stay for as long.
    bed.driver.set(&old, |knobs| knobs.power_off_delay = Duration::from_secs(20))?;
    let (holders, client) =
        (Holders::follow(&bed)?, Gaps::in_readiness(&bed, Duration::from_millis(50)).await?);

    let rollout = async {
        bed.roll_control_plane(&OLD, "b").await?;
        let going = |view: &View| view.machines.iter().any(|it| it.metadata.deletion_timestamp.is_some());
        bed.wait_for("the old Machine is being deleted", going).await?;
        holders.sole(Some(&old)).await?;
        let running = Host { bed: &bed, name: &old }.run("systemctl is-active keepalived").await;
        running.context("the VIP left only with the host's power")
    };
    replaces(&bed, Pool::ControlPlane, (&OLD, "b"), rollout).await?;
    ensure!(holders.moves() == 1 && !holders.was_shared(), "the VIP went {:?}", holders.path());
    println!("the longest gap in /readyz was {:.2?}", client.longest().0);
    Ok(())
}

async fn apply_leads_upstreams_controllers_through_two_minors(
    bed: Bed,
    management: Arc<Management>,
) -> Result<()> {
    let _upstream = cede(&bed, &management, &UPSTREAM).await?;
    bed.create_cluster(Shape::new(1, 1, 1).on(Version::new(1, 32, 3))).await?;
    let journey = bed.journey(&[OLD, NEW], "b").await?;
    let plan = bed.refit(&journey.after(&["plan", "--output=json"])).await?.json(0)?;
    ensure!(plan["summary"]["reimages"] == 3, "the plan is {plan:#}");

    bed.observer.mark().await?;
    println!("{}", bed.refit(&journey.after(&["apply", "--yes"])).await?.ended_with(0)?);

    bed.settled().await?;
    bed.did_as_planned(&plan).await?;
    let kubelets = bed.kubelet_versions().await?;
    ensure!(kubelets.values().eq(&vec![NEW.to_string(); 2]), "the Nodes run {kubelets:?}");
    Ok(())
}
