//! Updates that do not end as they should.

use std::fs;

use refit_api::node_update::{Leave, Phase};
use serde_json::Value;

use super::machine::{CONFIG, Kind, Machine, assert_says};
use super::repository::{Package, package, run};

#[tokio::test]
async fn a_host_that_comes_back_on_the_old_kernel_has_failed_with_both_versions() {
    let machine = Machine::new(Kind::Apt, &["kernel"], &[package("kernel", 2)]).await;
    let agent = machine.start("");
    machine.download("a").await;
    machine.give("a", Leave::Apply);
    machine.go_down(agent).await;
    machine.boot("6.1.0-test");
    let _agent = machine.start("");
    let report = machine.until_phase("a", Phase::Failed).await;
    assert_says(&report, "the kernel is 6.1.0-test, not 6.2.0-test");
    let kernel = report.kernel.unwrap();
    assert_eq!([kernel.expected.unwrap(), kernel.found.unwrap()], ["6.2.0-test", "6.1.0-test"]);
    assert_eq!((report.restored, machine.calls("systemctl reboot")), (Some(true), 1));
}

#[tokio::test]
async fn kubernetes_that_moved_is_a_failure_and_the_running_kernel_is_not_removed() {
    let offered = ["kernel", "hello", "kubelet"].map(|name| package(name, 2));
    let machine = Machine::new(Kind::Apt, &["kernel", "hello", "kubelet"], &offered).await;
    let agent = machine.start("");
    machine.download("a").await;
    machine.give("a", Leave::Apply);
    machine.go_down(agent).await;
    run(machine.program("dpkg").arg("--install").arg(machine.repository.path(&offered[2], "deb")));
    machine.boot("6.2.0-test");
    let _agent = machine.start("");
    let report = machine.until_phase("a", Phase::Failed).await;
    assert_says(&report, "from [kubelet 1-1] to [kubelet 2-1]");
    assert_eq!((report.restored, machine.versions(["hello"])), (Some(false), ["1".into()]));
    assert!(machine.path("boot/vmlinuz-6.2.0-test").exists());
}

#[tokio::test]
async fn a_host_that_does_not_reboot_has_failed() {
    let machine = Machine::new(Kind::Apt, &["systemd"], &[package("systemd", 2)]).await;
    let _agent = machine.start("--reboot-timeout 50ms");
    machine.download("a").await;
    machine.give("a", Leave::Apply);
    assert_says(&machine.until_phase("a", Phase::Failed).await, "did not reboot");
}

#[tokio::test]
async fn what_can_be_restored_is_restored_when_an_old_version_is_gone() {
    let offered = [package("gone", 2), Package { scripted: true, ..package("hello", 2) }];
    let machine = Machine::new(Kind::Apt, &["gone", "hello"], &offered).await;
    machine.repository.publish_debs(&[offered[0], offered[1], package("hello", 1)]);
    machine.write("hook", &format!("printf theirs >{CONFIG}; exit 1"));
    let _agent = machine.start("");
    machine.download("a").await;
    machine.write(CONFIG, "edited during the drain");
    machine.give("a", Leave::Apply);
    let report = machine.until_phase("a", Phase::Failed).await;
    assert_says(&report, "not fully restored");
    assert_eq!((report.restored, &report.packages[0].name), (Some(false), &"hello".into()));
    assert_eq!(machine.versions(["gone", "hello"]), ["2", "1"]);
    assert_eq!(machine.read(CONFIG), "edited during the drain");

    let folder =
        fs::read_dir(machine.path("var/lib/refit-agent/updates")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(fs::read_to_string(folder.join("displaced").join(CONFIG)).unwrap(), "theirs");
    let versions: Value = serde_json::from_slice(&fs::read(folder.join("versions.json")).unwrap()).unwrap();
    assert_eq!([&versions["os"], &versions["packages"]["hello"][0]], ["debian-13", "1-1"]);
}

#[tokio::test]
async fn a_package_that_an_administrator_has_moved_on_is_not_moved_back() {
    let machine = Machine::plain().await;
    let _agent = machine.start("");
    machine.download("a").await;
    machine.repository.publish_debs(&[package("hello", 3)]);
    run(machine.program("dpkg").arg("--install").arg(machine.repository.path(&package("hello", 3), "deb")));
    machine.give("a", Leave::Apply);
    assert_says(
        &machine.until_phase("a", Phase::Failed).await,
        "hello is 3-1, not 1-1; nothing was installed",
    );
    assert_eq!(machine.versions(["hello"]), ["3"]);
}

#[tokio::test]
async fn a_dependency_that_would_move_kubernetes_after_all_stops_the_update() {
    let machine = Machine::new(Kind::Apt, &["hello", "kubelet"], &[package("hello", 2)]).await;
    let _agent = machine.start("");
    machine.download("a").await;
    // The repository changes under the same version, and the host's own timer refreshes the lists.
    let needy = Package { needs: Some(("kubelet", 2)), ..package("hello", 2) };
    machine.repository.publish_debs(&[needy, package("kubelet", 2)]);
    let mut refresh = tokio::process::Command::from(machine.program("apt-get"));
    assert!(refresh.arg("update").output().await.unwrap().status.success());
    machine.give("a", Leave::Apply);
    assert_says(&machine.until_phase("a", Phase::Failed).await, "would also install kubelet 2-1");
    assert_eq!(machine.versions(["hello", "kubelet"]), ["1", "1"]);
}
