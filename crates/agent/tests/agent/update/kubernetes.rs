//! Upgrades of Kubernetes. The package managers and curl are real, and kubeadm and the kubelet stand-ins.

use std::fs;

use aws_lc_rs::digest::{SHA256, digest};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use refit_api::node_update::{Kubernetes, Leave, Permit, Phase, Report};
use serde_json::{Value, json};

use super::machine::{Kind, Machine, assert_says};
use super::repository::{package, put, run};
use crate::host::until;

const PROGRAMS: [&str; 2] = ["kubeadm", "kubelet"];
const COMPONENTS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];
const KUBELET_CONFIG: &str = "var/lib/kubelet/config.yaml";

fn order() -> Kubernetes {
    Kubernetes { version: "v1.34.0".into(), first: true, ..Kubernetes::default() }
}

impl Machine {
    fn stand_in(&self, minor: &str) -> String {
        format!("{}main {} {minor}\n", include_str!("kubernetes.sh"), self.host.root().display())
    }

    /// At 1.33, with 1.34 on its repository's server. Returns the flags that name those programs.
    fn with_binaries(&self) -> String {
        let new = self.stand_in("34");
        let flag = |name| {
            self.host.script(name, &self.stand_in("33"));
            put(self.host.path("repository").join(name), &new);
            let sum = hex::encode(digest(&SHA256, new.as_bytes()));
            format!("--binary v1.34.0,{name},{sum},{}/{name} ", self.repository.url)
        };
        self.write(KUBELET_CONFIG, "v1.33.0\n");
        PROGRAMS.map(flag).concat()
    }

    fn with_static_pods(&self) {
        for name in COMPONENTS {
            let pod = format!("spec: {{containers: [{{image: 'registry.example/{name}:v1.33.0'}}]}}");
            self.write(&format!("etc/kubernetes/manifests/{name}.yaml"), &pod);
        }
    }

    /// The minors of kubeadm, the kubelet, the API server and the kubelet's configuration.
    fn minors(&self) -> [u8; 4] {
        let minor = |text: String| text.split_once("v1.").map_or(0, |(_, rest)| rest[..2].parse().unwrap());
        let [kubeadm, kubelet] = PROGRAMS.map(|name| run(self.program(name).arg("--version")));
        let files =
            ["etc/kubernetes/manifests/kube-apiserver.yaml", KUBELET_CONFIG].map(|file| self.read(file));
        let [pod, config] = files;
        [kubeadm, kubelet, pod, config].map(minor)
    }

    fn order(&self, order: &Kubernetes, leave: Leave) {
        let permit = Permit { kubernetes: Some(order.clone()), ..self.permit("a", leave) };
        self.annotate(serde_json::to_string(&permit).ok());
    }

    async fn upgrade(&self, order: &Kubernetes, end: Phase) -> Report {
        self.order(order, Leave::Download);
        self.until_phase("a", Phase::Downloaded).await;
        assert_eq!(self.minors()[..2], [33, 33]);
        self.order(order, Leave::Apply);
        self.until_phase("a", end).await
    }
}

#[tokio::test]
async fn kubeadm_goes_first_and_the_kubelet_last() {
    let machine = Machine::plain().await;
    machine.with_static_pods();
    machine.write("etc/patches/kube-apiserver.yaml", "");
    let _agent = machine.start(&machine.with_binaries());
    let order = Kubernetes {
        ignore_preflight_errors: vec!["a\"b".into()],
        patches: Some("/etc/patches".into()),
        ..order()
    };
    let report = machine.upgrade(&order, Phase::Succeeded).await;
    assert_eq!(machine.minors(), [34; 4]);
    assert_eq!(machine.calls("kubeadm v1.34.0 beside Kubernetes v1.33.0: upgrade apply v1.34.0 --yes"), 1);
    assert_eq!(
        machine.calls("images pull --kubernetes-version=v1.34.0 --image-repository=registry.example"),
        1
    );
    assert_eq!((machine.calls("restart kubelet"), machine.calls("reboot")), (1, 0));
    assert_eq!(machine.versions(["hello"]), ["1"]);
    let given: Value = serde_json::from_str(&machine.host.read("given")).unwrap();
    assert_eq!(given["apply"]["ignorePreflightErrors"][0], "a\"b");
    assert_eq!(given["apply"]["patches"], json!({"directory": "/etc/patches"}));
    let kubelet = json!({"name": "kubelet", "before": "v1.33.0", "expected": "v1.34.0", "found": "v1.34.0"});
    assert_eq!(json!(report.packages), json!([kubelet]));
}

#[tokio::test]
async fn ignoring_all_checks_names_no_other() {
    let machine = Machine::plain().await;
    machine.with_static_pods();
    let _agent = machine.start(&machine.with_binaries());
    let order = Kubernetes { ignore_preflight_errors: vec!["Swap".into(), "All".into()], ..order() };
    machine.upgrade(&order, Phase::Succeeded).await;
    let given: Value = serde_json::from_str(&machine.host.read("given")).unwrap();
    assert_eq!(given["apply"]["ignorePreflightErrors"], json!(["all"]));
}

#[tokio::test]
async fn a_program_with_another_checksum_is_never_run() {
    let machine = Machine::plain().await;
    let flags = machine.with_binaries();
    put(machine.host.path("repository/kubelet"), &format!("#!/bin/sh\n: >{}", machine.path("ran").display()));
    let _agent = machine.start(&flags);
    machine.order(&order(), Leave::Download);
    until("it says why", || machine.report().is_some_and(|report| report.message.is_some())).await;
    let report = machine.report().unwrap();
    assert_says(&report, "has the checksum");
    assert_eq!(report.phase, Phase::Downloading);
    assert!(!machine.path("ran").exists());
}

#[tokio::test]
async fn a_failure_of_kubeadm_puts_all_back() {
    let machine = Machine::plain().await;
    machine.with_static_pods();
    machine.host.write("midway", "echo the scheduler did not come up >&2; exit 1");
    let _agent = machine.start(&machine.with_binaries());
    let report = machine.upgrade(&order(), Phase::Failed).await;
    assert_says(&report, "the scheduler did not come up");
    assert_eq!((machine.minors(), report.restored), ([33; 4], Some(true)));
}

#[tokio::test]
async fn a_kubelet_that_does_not_stay_up_is_put_back_and_an_upgraded_control_plane_is_not() {
    for (control_plane, minors) in [(false, [33, 33, 0, 33]), (true, [34, 33, 34, 34])] {
        let machine = Machine::plain().await;
        if control_plane {
            machine.with_static_pods();
        }
        machine.host.write("kubelet-crashes", "");
        let _agent = machine.start(&machine.with_binaries());
        let report = machine.upgrade(&Kubernetes { first: false, ..order() }, Phase::Failed).await;
        assert_says(&report, "the kubelet does not stay up");
        assert_eq!((machine.minors(), report.restored), (minors, Some(!control_plane)));
        assert_eq!(machine.calls("v1.33.0: upgrade node"), 1);
    }
}

#[tokio::test]
async fn after_a_power_loss_inside_kubeadm_the_upgrade_ends_with_no_permit() {
    let machine = Machine::plain().await;
    machine.with_static_pods();
    // kubeadm moves a manifest away before it moves the new one in.
    machine
        .host
        .write("midway", r#"rm "$manifests/kube-scheduler.yaml" "$here/midway"; : >"$here/held"; sleep 600"#);
    let flags = machine.with_binaries();
    let agent = machine.start(&flags);
    machine.upgrade(&order(), Phase::Installing).await;
    until("kubeadm is half way", || machine.host.path("held").exists()).await;
    drop(agent);
    killpg(Pid::from_raw(machine.host.read("unit.pid").trim().parse().unwrap()), Signal::SIGKILL).unwrap();
    machine.boot("6.1.0-test");
    machine.annotate(None);

    let _agent = machine.start(&flags);
    machine.until_phase("a", Phase::Succeeded).await;
    assert_eq!(machine.minors(), [34; 4]);
    assert!(machine.read("etc/kubernetes/manifests/kube-scheduler.yaml").contains("v1.34.0"));
}

async fn held_packages_go_to_the_version_asked_for_and_stay_held(kind: Kind) -> Machine {
    let offered = [33, 34, 35].map(|minor| PROGRAMS.map(|name| package(name, minor))).concat();
    let machine =
        Machine::new(kind, &["hello"], &[offered.as_slice(), &[package("hello", 2)]].concat()).await;
    machine.install(&offered[..2]);
    for name in PROGRAMS {
        machine.host.script(name, &machine.stand_in(""));
    }
    match kind {
        Kind::Dnf => machine.hold("kube*"),
        _ => PROGRAMS.iter().for_each(|name| machine.hold(name)),
    }
    fs::create_dir_all(machine.path("var/lib/kubelet")).unwrap();
    let _agent = machine.start("");
    let order = Kubernetes { from_packages: true, first: false, ..order() };
    machine.order(&order, Leave::Download);
    machine.until_phase("a", Phase::Downloaded).await;
    machine.repository.set_reachable(false);
    machine.upgrade(&order, Phase::Succeeded).await;
    assert_eq!(machine.versions(["kubeadm", "kubelet", "hello"]), ["34", "34", "1"]);
    assert_eq!(machine.calls("kubeadm v1.34.0 beside Kubernetes v1.33.0: upgrade node"), 1);
    machine
}

#[tokio::test]
async fn from_apt() {
    let machine = held_packages_go_to_the_version_asked_for_and_stay_held(Kind::Apt).await;
    assert_eq!(run(machine.program("apt-mark").arg("showhold")), "kubeadm\nkubelet\n");
}

#[tokio::test]
async fn from_zypper() {
    let machine = held_packages_go_to_the_version_asked_for_and_stay_held(Kind::Zypper).await;
    assert!(PROGRAMS.iter().all(|name| machine.read("etc/zypp/locks").contains(name)));
}

#[tokio::test]
async fn from_dnf() {
    held_packages_go_to_the_version_asked_for_and_stay_held(Kind::Dnf).await;
}
