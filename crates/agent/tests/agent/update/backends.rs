//! The same stories for each package manager.

use refit_api::keys::label::*;
use refit_api::node_update::{Leave, Phase, Report, Versions};

use super::machine::{Kind, Machine, assert_says};
use super::repository::{Package, package, run};

/// Long enough to wrap dnf's table.
const LIBRARY: &str = "lib-with-a-name-so-long-that-it-has-a-line-of-its-own-in-a-table";

fn entry<'a>(report: &'a Report, name: &str) -> &'a Versions {
    report.packages.iter().find(|package| package.name == name).unwrap()
}

async fn updates_all_but_kubernetes_and_holds(kind: Kind, os: &str) -> Machine {
    let offered = [
        Package { needs: Some((LIBRARY, 1)), security: true, ..package("hello", 2) },
        Package { obsoletes: Some("former"), ..package(LIBRARY, 1) },
        package("kernel", 2),
        package("kubelet", 2),
        Package { needs: Some(("kubelet", 2)), ..package("needy", 2) },
        package("kubernetes1.34-client", 1),
        Package { needs: Some(("kubernetes1.34-client", 1)), ..package("greedy", 2) },
        package("held", 2),
    ];
    let machine =
        Machine::new(kind, &["hello", "kernel", "kubelet", "needy", "greedy", "held", "former"], &offered)
            .await;
    machine.hold("held");
    let locks = machine.read("etc/zypp/locks");
    let agent = machine.start("");
    machine.until_label(UPDATE_CHECK, "ok").await;
    assert_eq!(machine.label(OS_RELEASE).unwrap(), os);
    for key in [UPDATES_AVAILABLE, SECURITY_FIX, REBOOT_NEEDED, KUBERNETES_UPDATE] {
        assert_eq!(machine.label(key).as_deref(), Some("true"), "{key}");
    }

    let report = machine.download("a").await;
    let mut names: Vec<_> = report.packages.iter().map(|package| package.name.as_str()).collect();
    names.sort();
    let expected = ["former", "hello", "kernel", LIBRARY];
    assert_eq!((&names[..], report.reboot), (&expected[usize::from(kind == Kind::Apt)..], true));
    assert_eq!(machine.versions(["hello"]), ["1"]);
    assert!(machine.label(UPDATE_STARTED).is_some());

    // The drain may have taken the mirror's pod away.
    machine.repository.set_reachable(false);
    machine.give("a", Leave::Apply);
    machine.go_down(agent).await;
    machine.boot("6.2.0-test");
    let agent = machine.start("");
    let report = machine.until_phase("a", Phase::Succeeded).await;
    let (before, new) = (machine.spelt(1), machine.spelt(2));
    assert_eq!(
        *entry(&report, "hello"),
        Versions { name: "hello".into(), before, expected: new.clone(), found: new }
    );
    assert_eq!(report.kernel.unwrap().found.unwrap(), "6.2.0-test");
    assert_eq!(machine.versions(["hello", LIBRARY]), ["2", "1"]);
    assert_eq!(machine.versions(["kubelet", "needy", "greedy", "held"]), ["1"; 4]);
    assert_eq!(machine.read("etc/zypp/locks"), locks);

    machine.until_label(UPDATE_CHECK, "offline").await;
    let labels = [UPDATES_AVAILABLE, SECURITY_FIX, REBOOT_NEEDED, UPDATE_STARTED, KUBERNETES_UPDATE];
    assert_eq!(labels.map(|key| machine.label(key).is_some()), [false, false, false, false, true]);
    assert_eq!(machine.calls("systemctl reboot"), 1);
    assert!(!machine.host.read("log").contains("cannot tell"));
    drop(agent);
    machine
}

async fn restores_after_a_failure(kind: Kind) {
    let offered = [
        Package { needs: Some(("new", 1)), ..package("hello", 2) },
        package("new", 1),
        Package { needs: Some(("hello", 2)), scripted: true, ..package("broken", 2) },
    ];
    let machine = Machine::new(kind, &["hello", "broken"], &offered).await;
    machine.write("hook", "echo no luck; exit 1");
    let _agent = machine.start("");
    machine.download("a").await;
    assert_eq!(
        [SECURITY_FIX, REBOOT_NEEDED, KUBERNETES_UPDATE].map(|key| machine.label(key)),
        [const { None }; 3]
    );
    machine.give("a", Leave::Apply);
    let report = machine.until_phase("a", Phase::Failed).await;
    assert_says(&report, "install.log");
    assert_says(&report, "the host was restored");
    let broken = entry(&report, "broken");
    assert_eq!((&broken.expected, &broken.found), (&machine.spelt(2), &machine.spelt(1)));
    assert_eq!(machine.versions(["hello", "broken", "new"]), ["1", "1", ""]);
    assert_eq!(report.restored, Some(true));
    assert!(machine.calls("/restore ") > 0);
    assert_eq!([UPDATES_AVAILABLE, UPDATE_STARTED].map(|key| machine.label(key).is_some()), [true, false]);
}

async fn respects_a_hold_made_during_the_drain(kind: Kind) {
    let machine = Machine::new(kind, &["hello"], &[package("hello", 2)]).await;
    let _agent = machine.start("");
    machine.download("a").await;
    machine.hold("hello");
    machine.give("a", Leave::Apply);
    assert_says(&machine.until_phase("a", Phase::Failed).await, "nothing was installed");
    assert_eq!(machine.versions(["hello"]), ["1"]);
}

#[tokio::test]
async fn apt_updates_all_but_kubernetes_and_holds() {
    let machine = updates_all_but_kubernetes_and_holds(Kind::Apt, "debian-13").await;
    assert_eq!(run(machine.program("apt-mark").arg("showhold")).trim(), "held");
    assert_eq!(run(machine.program("apt-mark").arg("showauto")).trim(), LIBRARY);
}

#[tokio::test]
async fn zypper_updates_all_but_kubernetes_and_holds() {
    updates_all_but_kubernetes_and_holds(Kind::Zypper, "opensuse-leap-15.6").await;
}

#[tokio::test]
async fn dnf_updates_all_but_kubernetes_and_holds() {
    updates_all_but_kubernetes_and_holds(Kind::Dnf, "rocky-9.5").await;
}

#[tokio::test]
async fn apt_restores_after_a_failure() {
    restores_after_a_failure(Kind::Apt).await;
}

#[tokio::test]
async fn zypper_restores_after_a_failure() {
    restores_after_a_failure(Kind::Zypper).await;
}

#[tokio::test]
async fn dnf_restores_after_a_failure() {
    restores_after_a_failure(Kind::Dnf).await;
}

#[tokio::test]
async fn apt_respects_a_hold_made_during_the_drain() {
    respects_a_hold_made_during_the_drain(Kind::Apt).await;
}

#[tokio::test]
async fn zypper_respects_a_hold_made_during_the_drain() {
    respects_a_hold_made_during_the_drain(Kind::Zypper).await;
}

#[tokio::test]
async fn dnf_respects_a_hold_made_during_the_drain() {
    respects_a_hold_made_during_the_drain(Kind::Dnf).await;
}

#[tokio::test]
async fn apts_pins_count_and_cannot_bring_kubernetes_in() {
    let offered = ["hello", "pinned", "kubelet"].map(|name| package(name, 2));
    let machine = Machine::new(Kind::Apt, &["hello", "pinned", "kubelet"], &offered).await;
    machine.write("etc/apt/preferences", "Package: pinned\nPin: version 1-1\nPin-Priority: 1001\n");
    machine
        .write("etc/apt/preferences.d/kubelet", "Package: kubelet\nPin: version 2-1\nPin-Priority: 1001\n");
    let _agent = machine.start("");
    let report = machine.download("a").await;
    assert_eq!((report.package_count, report.packages[0].name.as_str()), (1, "hello"));
}
