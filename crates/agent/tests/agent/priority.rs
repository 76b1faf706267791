//! `vip --mode priority`. Every machine has the address 127.0.0.1, and reaches 127.0.0.2 without having it.

use refit_api::keys::annotation::{VIP_HELD, VIP_STANDBY};
use serde_json::json;

use crate::host::{Host, until};
use crate::server::{Mood, Server};

const HOLDER: &str = "--mode priority --address 127.0.0.1";
const STANDBY: &str = "--mode priority --address 127.0.0.2";

const UNHEALTHY: &str = "0\n";
const CORDONED: &str = "149\n";
const HEALTHY: &str = "199\n";

#[tokio::test]
async fn the_priority_follows_health_and_cordons_and_keepalived_keeps_running() {
    let host = Host::new().await;
    let _agent = host.vip(HOLDER);
    host.until_file("rank", HEALTHY).await;
    host.server.cordon(true);
    host.until_file("rank", CORDONED).await;
    host.server.set(Mood::Failing);
    host.until_file("rank", UNHEALTHY).await;
    host.server.set(Mood::Ready);
    host.until_file("rank", CORDONED).await;
    host.server.cordon(false);
    host.until_file("rank", HEALTHY).await;
    host.until_file("actions", "start keepalived.service\n").await;
}

#[tokio::test]
async fn a_host_boots_unhealthy_with_keepalived_running_until_kubeadm_writes_its_files() {
    let host = Host::bare("127.0.0.1:0").await;
    let _agent = host.vip(HOLDER);
    host.until_logged("unhealthy: cannot read kubelet.conf").await;
    host.until_file("actions", "start keepalived.service\n").await;
    assert_eq!(host.read("rank"), UNHEALTHY);

    host.write_credentials();
    host.until_file("rank", HEALTHY).await;
    until("the record is written", || host.server.records() == [VIP_HELD]).await;
}

#[tokio::test]
async fn the_record_is_written_only_when_it_is_wrong() {
    let host = Host::new().await;
    for (flags, records) in
        [(HOLDER, &[VIP_HELD][..]), (HOLDER, &[VIP_HELD]), (STANDBY, &[VIP_HELD, VIP_STANDBY])]
    {
        let mut agent = host.vip(flags);
        until("the record is right", || host.server.records() == records).await;
        host.server.cordon(false);
        host.server.more_probes().await;
        assert_eq!(host.server.records(), records);
        agent.kill().await.unwrap();
    }
}

#[tokio::test]
async fn a_record_that_someone_removes_comes_back() {
    let host = Host::new().await;
    let _agent = host.vip(STANDBY);
    until("the record is written", || host.server.records() == [VIP_STANDBY]).await;
    host.server.more_probes().await;
    host.server.node.send_modify(|node| node["metadata"]["annotations"] = json!({}));
    until("it is written again", || host.server.records() == [VIP_STANDBY; 2]).await;
}

#[tokio::test]
async fn a_host_whose_api_server_is_down_writes_its_record_through_the_vip() {
    let host = Host::new().await;
    host.server.set(Mood::Failing);
    let peer =
        Server::start(&format!("127.0.0.2:{}", host.server.address.port()), &host.ca, "kubernetes").await;
    let _agent = host.vip(STANDBY);
    until("the peer has the record", || peer.records() == [VIP_STANDBY]).await;
    assert_eq!(peer.state.lock().probes, 0);
}

#[tokio::test]
async fn a_restart_leaves_the_priority_as_it_was() {
    let host = Host::new().await;
    host.server.cordon(true);
    let mut first = host.vip(HOLDER);
    host.until_file("rank", CORDONED).await;
    first.kill().await.unwrap();
    host.write("log", "");

    let _second = host.vip(HOLDER);
    host.server.more_probes().await;
    let log = host.read("log");
    let priorities: Vec<_> = log.lines().filter(|line| line.contains("priority")).collect();
    assert_eq!(priorities, ["the priority is 150"]);
}
