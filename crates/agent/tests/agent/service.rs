//! `vip --mode service`, and what both modes owe systemd.

use tokio::net::{TcpListener, UnixDatagram};

use crate::host::Host;
use crate::server::Mood;

const START: &str = "start keepalived.service\n";
const STOP: &str = "stop keepalived.service\n";

#[tokio::test]
async fn keepalived_runs_only_while_the_api_is_healthy_and_only_changes_are_logged() {
    let host = Host::new().await;
    let _agent = host.vip("--mode service");
    host.until_file("actions", START).await;
    host.server.set(Mood::Failing);
    host.until_file("actions", &[START, STOP].concat()).await;
    host.server.more_probes().await;
    host.server.set(Mood::Ready);
    let log = "the API server is healthy\nstarted keepalived.service\n\
        the API server is unhealthy: it answers 500 Internal Server Error\nstopped keepalived.service\n\
        the API server is healthy\nstarted keepalived.service\n";
    host.until_file("log", log).await;
    host.server.more_probes().await;

    assert_eq!((host.read("log"), host.read("actions")), (log.into(), [START, STOP, START].concat()));
    assert_eq!(host.server.state.lock().connections, 1);
    assert!(host.server.records().is_empty() && !host.path("rank").exists());
}

#[tokio::test]
async fn a_health_url_needs_no_kubeconfig_and_a_unit_that_someone_stopped_is_started_again() {
    let host = Host::bare("127.0.0.1:0").await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/healthz", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(async || "ok")).into_future());

    let _agent = host.vip(&format!("--mode service --health-url {url} --keepalived-unit vrrp@api"));
    host.until_file("actions", "start vrrp@api\n").await;
    host.write("running", "");
    host.until_file("actions", &"start vrrp@api\n".repeat(2)).await;
}

#[tokio::test]
async fn a_hung_api_server_stops_keepalived() {
    let host = Host::new().await;
    host.write("running", "yes");
    host.server.set(Mood::Hanging);
    let _agent = host.vip("--mode service --timeout 100ms");
    host.until_file("actions", STOP).await;
}

#[tokio::test]
async fn a_failing_systemctl_is_reported_once_and_tried_again() {
    let host = Host::new().await;
    let working = host.read("systemctl");
    host.script("systemctl", "#!/bin/sh\necho 'Failed to connect to bus' >&2; exit 1");
    let _agent = host.vip("--mode service");
    host.until_logged("cannot tell whether keepalived.service runs: Failed to connect to bus").await;
    host.server.more_probes().await;
    assert_eq!(host.read("log").matches("Failed to connect").count(), 1);
    host.script("systemctl", &working);
    host.until_file("actions", START).await;
}

#[tokio::test]
async fn systemd_hears_from_the_agent_even_while_the_api_server_hangs() {
    let host = Host::new().await;
    host.server.set(Mood::Hanging);
    let systemd = UnixDatagram::bind(host.path("notify")).unwrap();
    let agent = host.command("vip", "--mode service --timeout 3600s");
    let agent = agent.as_std();
    let mut shell = tokio::process::Command::new("/bin/sh");
    shell.args(["-c", r#"WATCHDOG_PID=$$ exec "$@""#, "sh"]).arg(agent.get_program()).args(agent.get_args());
    shell.env("PATH", host.root()).env("NOTIFY_SOCKET", host.path("notify")).env("WATCHDOG_USEC", "40000");
    let _agent = shell.current_dir(host.root()).kill_on_drop(true).spawn().unwrap();

    for expected in ["READY=1\n", "WATCHDOG=1\n", "WATCHDOG=1\n"] {
        let mut message = [0; 64];
        let receipt = tokio::time::timeout(std::time::Duration::from_secs(60), systemd.recv(&mut message));
        let length = receipt.await.unwrap().unwrap();
        assert_eq!(&message[..length], expected.as_bytes());
    }
}

#[tokio::test]
async fn bad_flags_are_refused_by_name() {
    let host = Host::new().await;
    for (flags, named) in [
        ("--mode priority", "--address"),
        ("--mode priority --address 127.0.0.2/8", "no prefix length"),
        ("--mode priority --address 127.0.0.2 --track-file no/folder", "cannot write no/folder"),
        ("--mode service --fall 0", "--fall"),
        ("--mode service --interval 0s", "--interval"),
        ("--mode service --keepalived-unit=--all", "--keepalived-unit"),
        ("--mode service --keepalived-unit=*", "--keepalived-unit"),
    ] {
        let output = host.command("vip", flags).output().await.unwrap();
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && complaint.contains(named), "{flags}: {complaint}");
    }
}
