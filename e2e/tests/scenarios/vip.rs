//! The VIP under keepalived and `refit-agent`, which only real hosts run.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use refit_api::cluster::Machine;
use refit_api::host::BareMetalHost;
use refit_api::keys::annotation;
use refit_e2e::bed::{Bed, OLD, Shape};
use refit_e2e::runner::Scenario;
use refit_e2e::vip::{self, Agent, Fault, Gaps, Holders, Host, Writer};
use refit_e2e::{scenario, tools};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::replaced::{Pool, control_plane_hosts, replaces};

const ASK_EVERY: Duration = Duration::from_millis(50);

/// To show that something does not happen: longer than keepalived's own check, the slowest timer, takes to fail.
const WATCH_FOR: Duration = Duration::from_secs(15);

pub fn scenarios() -> Vec<Scenario> {
    let all = [
        scenario!(c1_c6_a_lone_holder_keeps_the_vip_when_cordoned_and_hands_it_over_before_its_member_goes),
        scenario!(c2_c3_c4_c5_the_vip_finds_one_healthy_host_after_every_fault),
        scenario!(vip_a_rollout_from_metal3_dev_env_to_the_v2_form_never_has_two_holders),
        scenario!(vip_a_whole_rollout_moves_it_once_and_loses_no_write),
    ];
    all.map(Scenario::only_in_lab).into()
}

async fn c1_c6_a_lone_holder_keeps_the_vip_when_cordoned_and_hands_it_over_before_its_member_goes(
    bed: Bed,
) -> Result<()> {
    // The pool gives the first machine the higher address, for which VRRP breaks a tie.
    let (new, old) = ("host-0", "host-1");
    bed.add_hosts(1).await?;
    let shun = |value: Value| {
        let annotations = json!({annotation::HOST_UNHEALTHY[0]: value});
        bed.edit::<BareMetalHost>(new, json!({"metadata": {"annotations": annotations}}))
    };
    shun(json!("")).await?;
    let _agent = bed.create_cluster_with_agent(Shape::new(1, 0, 1)).await?;
    shun(Value::Null).await?;
    let (holders, host) = (Holders::follow(&bed)?, Host { bed: &bed, name: old });

    host.cordon(true).await?;
    host.until("grep -qx 149 /run/refit-agent/vip-priority").await?;
    sleep(Duration::from_secs(3)).await;
    ensure!(holders.never_changed() && bed.recorded_holder().await? == old, "a cordon took the VIP away");
    host.cordon(false).await?;

    // With no drain to cordon the Node, the handoff is the control plane's alone to ask for.
    let undrained = json!({"metadata": {"annotations": {annotation::EXCLUDE_DRAIN: ""}}});
    bed.edit::<Machine>(&bed.view().machine_names().concat(), undrained).await?;
    bed.driver.set(old, |knobs| knobs.power_off_delay = Duration::from_secs(5))?;
    let rollout = async {
        bed.roll_control_plane(&OLD, "b").await?;
        let alone =
            async || bed.etcd_members(new).await.is_ok_and(|it| matches!(&it[..], [one] if one.name == new));
        let removal = async {
            while !alone().await {
                sleep(ASK_EVERY).await;
            }
        };
        timeout(bed.backend.deadline(), removal).await.context("the old member was never removed")?;
        let holder = bed.vip_holder().await?;
        ensure!(holder == new, "{holder} still had the VIP when its member was removed");
        Ok(())
    };
    replaces(&bed, Pool::ControlPlane, (&OLD, "b"), rollout).await?;
    ensure!(holders.path() == [old, new], "the VIP went {:?}", holders.path());
    let log = std::fs::read_to_string(&bed.manager.log)?;
    let steps = ["VipRequested", "EtcdMemberRemoved"].map(|reason| log.find(reason));
    ensure!(
        steps[0].is_some() && steps.is_sorted(),
        "refit did not ask for the VIP before removing the member"
    );
    Ok(())
}

async fn c2_c3_c4_c5_the_vip_finds_one_healthy_host_after_every_fault(bed: Bed) -> Result<()> {
    let _agent = bed.create_cluster_with_agent(Shape::new(3, 0, 0)).await?;
    let cluster = Cluster {
        hosts: control_plane_hosts(&bed.view()),
        holders: Holders::follow(&bed)?,
        client: Gaps::in_readiness(&bed, ASK_EVERY).await?,
        bed,
    };
    cluster.every_generated_form_works().await.context("keepalived-conf")?;
    cluster.it_leaves_a_failing_holder().await.context("C2")?;
    cluster.a_healed_partition_leaves_one_holder().await.context("C4")?;
    cluster.keepalived_and_the_agent_come_back().await.context("C5")?;
    cluster.a_dead_agent_neither_drops_nor_pins_it().await.context("C5")?;
    cluster.it_comes_to_rest_when_all_fail().await.context("C3")?;
    cluster.it_survives_a_reboot_and_a_power_cut().await.context("C2 and C5")
}

struct Cluster {
    bed: Bed,
    hosts: Vec<String>,
    holders: Holders,
    client: Gaps,
}

impl Cluster {
    fn host<'a>(&'a self, name: &'a str) -> Host<'a> {
        Host { bed: &self.bed, name }
    }

    async fn is_served(&self) -> Result<()> {
        timeout(Duration::from_secs(60), self.client.steady()).await.context("the VIP does not answer")
    }

    /// Waits until all is well, with no help, and returns the holder.
    async fn recovered(&self) -> Result<String> {
        for name in &self.hosts {
            self.host(name).fit().await?;
        }
        self.holders.sole(None).await?;
        self.is_served().await?;
        self.bed.recorded_holder().await
    }

    async fn serves_without(&self, host: &str) -> Result<()> {
        self.holders.sole(Some(host)).await?;
        self.is_served().await
    }

    async fn every_generated_form_works(&self) -> Result<()> {
        let first = self.host(&self.hosts[0]);
        for example in std::fs::read_dir(tools::in_checkout("templates/vip/keepalived"))? {
            let conf = std::fs::read_to_string(example?.path())?;
            let test = "keepalived --config-test --use-file /run/example.conf";
            first.run(&format!("cat >/run/example.conf <<'END'\n{conf}END\n{test}")).await?;
        }

        first.start_keepalived("form-late", "--address 10.9.0.2 --interface late0 --router-id 9").await?;
        first.until("grep -q FAULT /run/form-late.log").await?;
        first.run("ip link add late0 up type veth peer name late1; ip link set late1 up").await?;
        first.run("ip address add 10.9.0.1/24 dev late0").await?;
        first.until("ip address show to 10.9.0.2 | grep -q .").await?;

        let peers = "--peers 192.168.111.20,192.168.111.21,192.168.111.22";
        let unicast =
            format!("--router-id 10 {peers} --source $(hostname -I | grep -o '192.168.111.2[012]\\b')");
        for (name, address, flags) in [
            ("form-unicast", "192.168.111.248", unicast.as_str()),
            ("form-ipv6", "fd00:111::249", "--router-id 11"),
        ] {
            let flags = format!("--address {address} --interface enp2s0 {flags}");
            for host in &self.hosts {
                self.host(host).start_keepalived(name, &flags).await?;
                self.host(host).until(&format!("grep -q 'Entering BACKUP' /run/{name}.log")).await?;
            }
            // Long enough for a host that hears nobody to take the address too.
            sleep(Duration::from_secs(2)).await;
            let mut holders = 0;
            for host in &self.hosts {
                holders +=
                    self.host(host).run(&format!("ip -o address show to {address}")).await?.lines().count();
            }
            ensure!(holders == 1, "{holders} hosts have {address}");
        }
        for host in &self.hosts {
            self.host(host).run("systemctl stop 'form-*'").await?;
        }
        Ok(())
    }

    async fn it_leaves_a_failing_holder(&self) -> Result<()> {
        for fault in [Fault::Refuses, Fault::Hangs, Fault::Answers500] {
            let holder = self.recovered().await?;
            // The record too must follow, though the old holder's own API server is of no use to it.
            let moved = async { self.serves_without(&holder).await.and(self.bed.recorded_holder().await) };
            self.host(&holder).suffering(fault, moved).await.with_context(|| format!("{fault:?}"))?;
        }
        Ok(())
    }

    async fn a_healed_partition_leaves_one_holder(&self) -> Result<()> {
        let holder = self.recovered().await?;
        let split = self.holders.until("each side has a holder", |hosts| hosts.len() == 2);
        self.host(&holder).suffering(Fault::Partitioned, split).await?;
        self.recovered().await.map(drop)
    }

    async fn keepalived_and_the_agent_come_back(&self) -> Result<()> {
        self.host(&self.recovered().await?).run("systemctl stop keepalived").await?;

        let holder = self.recovered().await?;
        let (host, holders) = (self.host(&holder), Holders::follow(&self.bed)?);
        // Only the watchdog notices the second.
        for (restarts, signal) in [(1, "KILL"), (2, "STOP")] {
            host.run(&format!("systemctl kill --kill-whom=main --signal={signal} refit-agent-vip")).await?;
            let count = format!("systemctl show -P NRestarts refit-agent-vip | grep -qx {restarts}");
            host.until(&format!("{count}; systemctl is-active refit-agent-vip")).await?;
        }
        ensure!(holders.never_changed(), "restarting the agent sent the VIP {:?}", holders.path());
        Ok(())
    }

    async fn a_dead_agent_neither_drops_nor_pins_it(&self) -> Result<()> {
        let holder = self.recovered().await?;
        let (host, holders) = (self.host(&holder), Holders::follow(&self.bed)?);
        host.run("systemctl stop refit-agent-vip").await?;
        sleep(WATCH_FOR).await;
        ensure!(holders.never_changed(), "without its agent, the holder lost the VIP");
        host.suffering(Fault::Refuses, self.serves_without(&holder)).await?;
        host.run("systemctl start refit-agent-vip").await.map(drop)
    }

    async fn it_comes_to_rest_when_all_fail(&self) -> Result<()> {
        let holder = self.recovered().await?;
        let holders = Holders::follow(&self.bed)?;
        holders.sole(None).await?;
        let at_rest = async {
            for name in &self.hosts {
                self.host(name).until("grep -qx 0 /run/refit-agent/vip-priority").await?;
            }
            // The last to fail may still be taking the address.
            sleep(Duration::from_secs(1)).await;
            let afterwards = Holders::follow(&self.bed)?;
            sleep(WATCH_FOR).await;
            ensure!(afterwards.never_changed(), "the VIP did not rest on one host: {:?}", afterwards.path());
            ensure!(holders.moves() < self.hosts.len(), "the VIP went {:?}", holders.path());
            Ok(())
        };
        // The worst order: the holder fails first, and its peers are slow.
        let peers: Vec<_> = self.hosts.iter().filter(|name| **name != holder).collect();
        let last = self.host(peers[0]).suffering(Fault::Hangs, at_rest);
        let second = self.host(peers[1]).suffering(Fault::Hangs, last);
        self.host(&holder).suffering(Fault::Answers500, second).await
    }

    async fn it_survives_a_reboot_and_a_power_cut(&self) -> Result<()> {
        let holder = self.recovered().await?;
        let host = self.host(&holder);
        host.run("touch /run/before-reboot; systemctl --no-block reboot").await?;
        self.serves_without(&holder).await?;
        host.until("! test -e /run/before-reboot").await?;

        let holder = self.recovered().await?;
        self.bed.driver.cut_power(&holder).await?;
        self.serves_without(&holder).await?;
        self.bed.driver.set(&holder, |knobs| knobs.power_lost = false)?;
        self.recovered().await.map(drop)
    }
}

async fn vip_a_rollout_from_metal3_dev_env_to_the_v2_form_never_has_two_holders(bed: Bed) -> Result<()> {
    let agent = Agent::serve(&bed).await?;
    bed.add_hosts(2).await?;
    let mut manifests = bed.manifests(&Shape::new(1, 0, 1)).await?;
    vip::set_conf(&mut manifests, &vip::dev_env_conf(&bed, true))?;
    bed.apply(&manifests).await?;
    bed.settled().await?;
    let (holders, client) = (Holders::follow(&bed)?, Gaps::in_readiness(&bed, ASK_EVERY).await?);

    agent.install(&mut manifests, "--vrrp-version 2")?;
    let edit = json!({"kubeadmConfigSpec": manifests.control_plane["spec"]["kubeadmConfigSpec"]});
    replaces(&bed, Pool::ControlPlane, (&OLD, "a"), bed.edit_control_plane(edit)).await?;

    bed.recorded_holder().await?;
    ensure!(
        !holders.was_shared() && holders.moves() == 1,
        "the VIP was shared, or went {:?}",
        holders.path()
    );
    println!("the longest gap in /readyz was {:.2?}", client.longest().0);
    Ok(())
}

async fn vip_a_whole_rollout_moves_it_once_and_loses_no_write(bed: Bed) -> Result<()> {
    let _agent = bed.create_cluster_with_agent(Shape::new(3, 0, 1)).await?;
    bed.driver.set_all(|knobs| knobs.power_off_delay = Duration::from_secs(20));
    let holders = Holders::follow(&bed)?;
    let writer = Writer::start(&bed).await?;

    replaces(&bed, Pool::ControlPlane, (&OLD, "b"), bed.roll_control_plane(&OLD, "b")).await?;

    writer.lost_nothing(&bed).await?;
    ensure!(holders.moves() == 1 && !holders.was_shared(), "the VIP went {:?}", holders.path());
    Ok(())
}
