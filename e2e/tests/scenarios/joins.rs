//! Hosts that join slowly, in part or not at all.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use refit_api::host::HostState;
use refit_e2e::bed::{Bed, OLD, Shape, View};
use refit_e2e::driver::{Hardware, Outcome};
use refit_e2e::runner::Scenario;
use refit_e2e::scenario;
use refit_e2e::sim::Step;
use refit_e2e::wait::retry;
use refit_planner::Code;

use crate::replaced::{Pool, etcd_is_whole, replaces};
use crate::steps::{came_and_went, delete_machine, machine_on, nothing_rolls, rack, says};

pub fn scenarios() -> Vec<Scenario> {
    let reverts = [
        ("it_boots", Step::Boot),
        ("it_finds_the_cluster", Step::Discover),
        ("it_checks_etcd", Step::CheckEtcd),
        ("it_adds_its_learner", Step::AddLearner),
        ("its_etcd_starts", Step::StartEtcd),
        ("its_learner_is_promoted", Step::Promote),
        ("its_node_registers", Step::Register),
        ("its_node_is_marked", Step::MarkControlPlane),
    ];
    let reverts = reverts.map(|(point, step)| {
        Scenario::new(format!("b3_quorum_survives_a_revert_of_the_second_just_before_{point}"), move |bed| {
            revert_before(bed, step)
        })
    });
    let deaths = [
        ("nameless_learner", Step::StartEtcd, Code::EtcdLearnerPending, "learner that has not started"),
        ("learner", Step::Promote, Code::EtcdLearnerPending, "learner but no Node"),
        ("voter", Step::Register, Code::NodeNotJoined, "voter but no Node"),
    ];
    let deaths = deaths.map(|(left, step, code, member)| {
        let name = format!("b1_a_dead_joiners_{left}_is_reported_and_goes_with_its_machine");
        Scenario::new(name, move |bed| die_before(bed, step, code, member))
    });
    let others = [
        scenario!(a17_a_node_without_a_network_plugin_is_named_as_such),
        scenario!(a17_a_new_control_plane_reaches_its_size_before_it_has_a_network_plugin),
        scenario!(b2_a_nameless_learner_is_kept_for_a_joiner_that_is_two_minutes_late),
        scenario!(b7_a_host_that_outlasts_its_token_and_the_manager_still_joins),
        scenario!(etcd_alarms_hold_a_rollout_until_they_are_disarmed),
    ];
    reverts.into_iter().chain(deaths).chain(others).collect()
}

async fn a17_a_node_without_a_network_plugin_is_named_as_such(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(1, 1, 1)).await?;
    for pool in [Pool::Workers, Pool::ControlPlane] {
        rack(&bed)?.withhold_network_plugin();
        let change = async {
            let blocker = match pool {
                Pool::Workers => {
                    bed.roll_workers(&OLD, "b").await?;
                    bed.workers_blocked(Code::NetworkPluginMissing).await?
                }
                Pool::ControlPlane => {
                    bed.roll_control_plane(&OLD, "b").await?;
                    bed.control_plane_blocked(Code::NetworkPluginMissing).await?
                }
            };
            says(blocker, &["Node/host-", "network plugin", "cni plugin not initialized"])?;
            came_and_went(&bed, (1, 0)).await?;
            rack(&bed)?.install_network_plugin()
        };
        replaces(&bed, pool, (&OLD, "b"), change).await?;
    }
    Ok(())
}

async fn a17_a_new_control_plane_reaches_its_size_before_it_has_a_network_plugin(bed: Bed) -> Result<()> {
    rack(&bed)?.withhold_network_plugin();
    bed.add_hosts(4).await?;
    bed.apply(&bed.manifests(&Shape::new(3, 1, 0)).await?).await?;
    let nodes = |view: &View| view.machines.iter().filter_map(|machine| machine.node_name()).count();
    bed.wait_for("every host has joined", |view| nodes(view) == 4).await?;
    bed.control_plane_blocked(Code::NetworkPluginMissing).await?;
    rack(&bed)?.install_network_plugin()?;
    bed.settled().await.map(drop)
}

/// Cuts a joining control-plane host's power when it is about to take `step`.
async fn die_before(bed: Bed, step: Step, code: Code, member: &'static str) -> Result<()> {
    bed.create_cluster(Shape::new(3, 0, 1)).await?;
    bed.observer.mark().await?;
    let mut hold = rack(&bed)?.hold(step);
    bed.roll_control_plane(&OLD, "b").await?;
    let host = hold.reached().await?;
    let machine = machine_on(&bed, &host).await?;
    bed.driver.cut_power(&host).await?;

    let blocker = retry(bed.backend.deadline(), || async {
        let blocker = bed.control_plane_blocked(code).await?;
        says(&blocker, &[member]).map(|()| blocker)
    });
    says(blocker.await?, &[&machine, "joining for less than a minute", "deleting the Machine is safe"])?;
    ensure!(rack(&bed)?.etcd()?.members().len() == 4, "the member went before its Machine");

    delete_machine(&bed, &machine).await?;
    etcd_is_whole(&bed, &bed.settled().await?).await?;
    came_and_went(&bed, (4, 4)).await
}

async fn b2_a_nameless_learner_is_kept_for_a_joiner_that_is_two_minutes_late(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(1, 0, 1)).await?;
    let change = async {
        let mut hold = rack(&bed)?.hold(Step::StartEtcd);
        bed.roll_control_plane(&OLD, "b").await?;
        hold.reached().await?;
        let before = rack(&bed)?.etcd()?;
        ensure!(before.members().iter().any(|member| member.learner && member.name.is_none()));

        let waited = |view: &View| {
            Some(View::blocker(view.control_plane.as_deref()?)?.message.contains("for 2 minutes"))
        };
        bed.wait_for("the blocker counts two minutes", |view| waited(view) == Some(true)).await?;
        ensure!(rack(&bed)?.etcd()? == before, "etcd's members changed");
        Ok(())
    };
    replaces(&bed, Pool::ControlPlane, (&OLD, "b"), change).await.map(drop)
}

/// Reverts a lone control plane's change while the second host is about to take `step`.
async fn revert_before(bed: Bed, step: Step) -> Result<()> {
    #[derive(Debug, PartialEq)]
    enum Joiner {
        StaysPut,
        GoesOnUntilPoweredOff,
        RacesTheRevert,
    }

    let before = bed.create_cluster(Shape::new(1, 0, 1)).await?;
    let rack = rack(&bed)?;
    for joiner in [Joiner::StaysPut, Joiner::GoesOnUntilPoweredOff, Joiner::RacesTheRevert] {
        let mut hold = rack.hold(step);
        bed.roll_control_plane(&OLD, "b").await?;
        let host = hold.reached().await?;
        if joiner == Joiner::GoesOnUntilPoweredOff {
            bed.driver.set(&host, |knobs| knobs.power_off_delay = Duration::MAX)?;
        }
        bed.roll_control_plane(&OLD, "a").await?;
        if joiner != Joiner::RacesTheRevert {
            let leaving =
                |view: &View| view.host(&host).is_some_and(|host| host.state() != HostState::Provisioned);
            bed.wait_for("the joiner is released", leaving).await.with_context(|| format!("{joiner:?}"))?;
        }
        if joiner == Joiner::StaysPut {
            bed.settled().await?;
        }
        drop(hold);
        if joiner == Joiner::GoesOnUntilPoweredOff {
            retry(bed.backend.deadline(), || async {
                let console = rack.console(&host);
                let last = console.lines().last().unwrap_or_default();
                ensure!(
                    ["kubeadm f", "trying again", "waiting"].iter().any(|end| last.contains(end)),
                    "{console}"
                );
                Ok(())
            })
            .await?;
            bed.driver.set(&host, |knobs| knobs.power_off_delay = Duration::ZERO)?;
        }

        let view = bed.settled().await.with_context(|| format!("{joiner:?}"))?;
        // Only a joiner that wins the race can cost the first machine its place.
        ensure!(joiner == Joiner::RacesTheRevert || view.machine_names() == before.machine_names());
        retry(bed.backend.deadline(), || etcd_is_whole(&bed, &view)).await?;
        let nodes: Vec<_> = bed.nodes().await?.iter().map(|node| node.name_any()).collect();
        ensure!(nodes.len() == 1, "when the joiner {joiner:?}, these Nodes were left: {nodes:?}");
    }
    ensure!(rack.etcd_history().iter().all(|(_, etcd)| etcd.has_quorum()), "etcd lost its quorum");
    Ok(())
}

/// Time runs 150 times faster here: a token lasts 6 seconds instead of 15 minutes.
async fn b7_a_host_that_outlasts_its_token_and_the_manager_still_joins(bed: Bed) -> Result<()> {
    const FLAGS: [&str; 1] = ["--bootstrap-token-ttl=6"];
    const PROVISIONING: Duration = Duration::from_secs(18);
    bed.create_cluster(Shape::new(1, 0, 1)).await?;
    bed.manager.stop().await?;
    bed.manager.start(&FLAGS).await?;
    let tokens_are = |count: usize| {
        bed.in_workload("there are that many tokens", move |client| async move {
            let tokens = ListParams::default().fields("type=bootstrap.kubernetes.io/token");
            let found = Api::<Secret>::all(client).list(&tokens).await?.items.len();
            ensure!(found == count, "there are {found}, not {count}");
            Ok(())
        })
    };

    bed.driver.set_all(|knobs| knobs.provisioning = Outcome::Hold);
    bed.edit_workers(serde_json::json!({"replicas": 1})).await?;
    bed.workers_blocked(Code::HostProvisioning).await?;
    let provisioned = tokio::time::sleep(PROVISIONING);
    tokens_are(1).await?;
    bed.manager.kill().await?;
    tokens_are(0).await?;
    bed.manager.start(&FLAGS).await?;
    provisioned.await;
    bed.driver.set_all(|knobs| knobs.provisioning = Outcome::Succeed);

    bed.settled().await?;
    ensure!(bed.driver.written().len() == 2, "a host was written again");
    tokens_are(0).await
}

async fn etcd_alarms_hold_a_rollout_until_they_are_disarmed(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(1, 0, 1)).await?;
    let change = async {
        rack(&bed)?.set_etcd_alarm(Some("NOSPACE"))?;
        bed.roll_control_plane(&OLD, "b").await?;
        says(bed.control_plane_blocked(Code::EtcdMemberUnhealthy).await?, &["NOSPACE"])?;
        nothing_rolls(&bed).await?;
        rack(&bed)?.set_etcd_alarm(None)
    };
    replaces(&bed, Pool::ControlPlane, (&OLD, "b"), change).await.map(drop)
}
