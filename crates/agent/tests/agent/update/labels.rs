//! Checking and labelling, and where the agent can run.

use std::process::Command;

use refit_api::keys::label::*;
use serde_json::json;

use super::machine::{Agent, Machine};
use super::repository::{Package, package};
use crate::host::{AGENT, until};

#[tokio::test]
async fn a_label_that_is_removed_as_soon_as_it_is_written_comes_back() {
    let machine = Machine::plain().await;
    let _agent = machine.start("");
    machine.another_round().await;
    machine.host.server.state.lock().late_rival = Some(|node| {
        crate::patch::merge(node, &json!({"metadata": {"labels": {AGENT_VERSION: null}}}));
    });
    machine.edit(json!({"labels": {AGENT_VERSION: null}}));
    until("the label is back", || machine.label(AGENT_VERSION).is_some()).await;
    assert!(machine.host.server.state.lock().late_rival.is_none());
}

#[tokio::test]
async fn checks_and_restarts_write_only_what_has_changed() {
    let machine = Machine::plain().await;
    for _ in 0..2 {
        let (_agent, enough) = (machine.start("--interval 1ms"), machine.calls("=any update") + 3);
        until("it has checked twice", || machine.calls("=any update") >= enough).await;
    }
    let labels = json!({
        OS_RELEASE: "debian-13",
        AGENT_VERSION: env!("CARGO_PKG_VERSION"),
        UPDATE_CHECK: "ok",
        UPDATES_AVAILABLE: "true",
    });
    assert_eq!(machine.host.server.node.borrow()["metadata"]["labels"], labels);
    assert_eq!(machine.host.server.state.lock().patches.len(), 1);

    let _agent = machine.start("--interval 1ms");
    let fix = Package { security: true, ..package("hello", 3) };
    machine.repository.publish_debs(&[fix]);
    machine.until_label(SECURITY_FIX, "true").await;
}

#[tokio::test]
async fn what_was_known_stays_while_no_repository_is_in_reach_or_the_check_fails() {
    let machine = Machine::plain().await;
    let agent = machine.start("");
    machine.until_label(UPDATE_CHECK, "ok").await;
    drop(agent);

    machine.edit(json!({"labels": {UPDATES_AVAILABLE: null}}));
    machine.repository.set_reachable(false);
    let agent = machine.start("");
    machine.until_label(UPDATE_CHECK, "offline").await;
    assert!(machine.label(UPDATES_AVAILABLE).is_some());
    machine.host.until_logged("cannot refresh every repository").await;
    drop(agent);

    machine.repository.set_reachable(true);
    let status = machine.read("var/lib/dpkg/status").replace("Description", "Depends: missing\nDescription");
    machine.write("var/lib/dpkg/status", &status);
    let _agent = machine.start("");
    machine.until_label(UPDATE_CHECK, "failed").await;
    assert!(machine.label(UPDATES_AVAILABLE).is_some());
}

#[tokio::test]
async fn an_odd_release_makes_a_valid_label_and_an_endpoint_may_be_a_name() {
    let machine = Machine::plain().await;
    machine.write("etc/os-release", &format!("ID='$(my) ös'\nVERSION_ID={}", "1.".repeat(40)));
    machine.host.write("kubelet.conf", &machine.host.read("kubelet.conf").replace("127.0.0.1", "api.test"));
    let refusal = machine.command("").output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("give --backend"), "{refusal:?}");
    let _agent = machine.start("--backend apt");
    machine.until_label(OS_RELEASE, &format!("my___s-{}1", "1.".repeat(26))).await;
}

/// The "host" is process 1 of new namespaces, and the "pod" a mount namespace in which the host's files are hidden.
#[tokio::test]
async fn from_a_pod_it_enters_the_hosts_namespaces() {
    let machine = Machine::plain().await;
    let in_a_pod = |flags: &str| {
        let agent = machine.command(flags);
        let hide = r#"mount -t tmpfs none "$0" && PATH=$0 exec "$@""#;
        let mut command = Command::new("unshare");
        command.args("--map-root-user --uts --pid --fork --mount-proc --kill-child".split(' '));
        command.args(["sh", "-c", r#""$@"; exit"#, "init", "unshare", "--mount", "--uts", "sh", "-c", hide]);
        command.arg(machine.host.root()).arg(AGENT).args(agent.get_args());
        command
    };
    let refusal = in_a_pod("").output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("give --enter-host"), "{refusal:?}");
    let _agent = Agent::spawn(in_a_pod("--enter-host").stderr(machine.log()));
    machine.until_label(UPDATES_AVAILABLE, "true").await;
}

#[tokio::test]
async fn a_second_updater_on_one_host_refuses_to_run() {
    let machine = Machine::plain().await;
    let _first = machine.start("");
    machine.until_label(UPDATE_CHECK, "ok").await;
    let second = machine.command("").output().unwrap();
    assert!(String::from_utf8_lossy(&second.stderr).contains("another updater"), "{second:?}");
}
