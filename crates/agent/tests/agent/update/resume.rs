//! Crashes, power losses, an API server that is away, and the state file.

use std::fs;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use refit_api::node_update::{Leave, Phase};
use serde_json::Value;

use super::machine::{Agent, Kind, Machine, STATE, assert_says};
use super::repository::{Package, package};
use crate::host::until;
use crate::server::Mood;

/// As an agent with format 1 left it on asking for a reboot. Never change it: add another for a new format.
const FORMAT_1: &str = include_str!("state-1.json");

/// Counts its runs, and stays in the middle of the transaction for as long as `stall` exists.
const STALL: &str = "printf x >>runs; while [ -e stall ]; do sleep 0.02; done";

async fn in_the_middle_of_installing(hook: &str) -> (Machine, Agent) {
    let offered = [Package { scripted: true, ..package("hello", 2) }, package("other", 2)];
    let machine = Machine::new(Kind::Apt, &["hello", "other"], &offered).await;
    machine.write("hook", hook);
    machine.write("stall", "");
    let agent = machine.start("");
    machine.download("a").await;
    machine.give("a", Leave::Apply);
    until("the package's script runs", || machine.read("runs") == "x").await;
    (machine, agent)
}

fn go_on(machine: &Machine) {
    fs::remove_file(machine.path("stall")).unwrap();
}

fn cut_the_power(machine: &Machine, agent: Agent) {
    drop(agent);
    let transaction = machine.host.read("unit.pid").trim().parse().unwrap();
    killpg(Pid::from_raw(transaction), Signal::SIGKILL).unwrap();
    machine.boot("6.1.0-test");
}

async fn restart_the_pod(machine: &Machine, agent: Agent) -> Agent {
    drop(agent);
    let (looks, agent) = (machine.calls("is-active"), machine.start(""));
    until("the new agent waits for the transaction", || machine.calls("is-active") > looks + 1).await;
    agent
}

#[tokio::test]
async fn a_transaction_outlives_the_pod_and_the_permit_and_runs_once() {
    let (machine, agent) = in_the_middle_of_installing(STALL).await;
    machine.annotate(None);
    let _agent = restart_the_pod(&machine, agent).await;
    go_on(&machine);
    machine.until_phase("a", Phase::Succeeded).await;
    assert_eq!((machine.read("runs").as_str(), machine.calls("systemd-run")), ("x", 1));
}

#[tokio::test]
async fn a_transaction_that_fails_for_another_agent_is_not_tried_again() {
    let (machine, agent) = in_the_middle_of_installing(&format!("{STALL}; exit 1")).await;
    let _agent = restart_the_pod(&machine, agent).await;
    go_on(&machine);
    assert_says(&machine.until_phase("a", Phase::Failed).await, "apt-get exited with 100");
    assert_eq!(machine.calls("/install apt-get"), 1);
}

#[tokio::test]
async fn after_a_power_loss_it_goes_to_the_end_with_no_api_server_and_no_repository() {
    let (machine, agent) = in_the_middle_of_installing(&format!("{STALL}; : >run/reboot-required")).await;
    machine.host.server.set(Mood::Failing);
    machine.repository.set_reachable(false);
    cut_the_power(&machine, agent);
    go_on(&machine);
    machine.go_down(machine.start("")).await;
    machine.boot("6.1.0-test");
    let _agent = machine.start("");
    machine.host.until_logged("update a is in phase Succeeded").await;
    assert_eq!(machine.versions(["hello", "other"]), ["2", "2"]);

    machine.host.server.set(Mood::Ready);
    assert!(machine.until_phase("a", Phase::Succeeded).await.reboot);
}

#[tokio::test]
async fn a_package_that_takes_the_host_down_every_time_ends_as_a_failure() {
    let (machine, mut agent) = in_the_middle_of_installing(STALL).await;
    // Thrice in installing, and thrice in restoring.
    for runs in 1..=6 {
        until("the package's script runs again", || machine.read("runs").len() == runs).await;
        cut_the_power(&machine, agent);
        agent = machine.start("");
    }
    let report = machine.until_phase("a", Phase::Failed).await;
    assert_says(&report, "the installation was cut short 3 times; restoring was cut short 3 times");
    assert_eq!(report.packages[0].found.as_deref(), Some("2-1 (half-configured)"));
}

#[tokio::test]
async fn it_resumes_from_the_first_format_and_writes_it_still() {
    let machine = Machine::new(Kind::Apt, &["kernel", "kubelet"], &[package("kernel", 2)]).await;
    let agent = machine.start("");
    machine.download("a").await;
    machine.give("a", Leave::Apply);
    machine.go_down(agent).await;
    let [mut written, frozen] =
        [&machine.read(STATE), FORMAT_1].map(|text| serde_json::from_str::<Value>(text).unwrap());
    written["update"]["started"] = frozen["update"]["started"].clone();
    assert_eq!(written, frozen);

    // A crash before systemd has acted.
    machine.write(STATE, FORMAT_1);
    let agent = machine.start("");
    until("it asks again", || machine.calls("systemctl reboot") == 2).await;
    drop(agent);
    machine.boot("6.2.0-test");
    let _agent = machine.start("");
    machine.until_phase("a", Phase::Succeeded).await;
}

#[tokio::test]
async fn a_state_file_that_it_cannot_read_stops_it_and_is_kept() {
    let machine = Machine::plain().await;
    for (state, cause) in [
        (FORMAT_1.replace("\"format\": 1", "\"format\": 2"), "has format 2"),
        (FORMAT_1[..99].into(), "is damaged"),
        (FORMAT_1.replace("Rebooting", "Dancing"), "is damaged"),
    ] {
        machine.write(STATE, &state);
        let output = machine.command("").output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
        assert_eq!((output.status.code(), machine.read(STATE)), (Some(1), state));
    }
}
