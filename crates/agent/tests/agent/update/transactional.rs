//! transactional-update needs btrfs and root, so it is not run: its command lines are held to its manual, and
//! the real zypper looks, downloads, and plays the new snapshot.

use refit_api::node_update::{Leave, Phase};

use super::machine::{Kind, Machine, assert_says};
use super::repository::{package, run};

const PROGRAM: &str = "transactional-update --non-interactive --no-selfupdate";
const INSTALL: &str = "install --auto-agree-with-licenses --no-recommends --oldpackage hello.noarch=2-1";

async fn about_to_boot() -> Machine {
    let offered = [package("hello", 2), package("kubelet", 2)];
    let machine = Machine::new(Kind::Zypper, &["hello", "kubelet"], &offered).await;
    machine
        .write("etc/os-release", "ID=\"opensuse-microos\"\nID_LIKE=\"suse opensuse opensuse-tumbleweed\"\n");
    machine.write("usr/sbin/transactional-update", "");
    machine.write(
        "proc/self/mountinfo",
        "61 1 0:35 /@/.snapshots/7/snapshot / ro,relatime - btrfs /dev/vda3 rw\n",
    );
    let agent = machine.start("");
    assert!(machine.download("a").await.reboot);
    machine.give("a", Leave::Apply);
    machine.go_down(agent).await;
    assert!(machine.calls("dist-upgrade --no-allow-vendor-change --dry-run") > 0);
    assert!(machine.host.read("calls").contains(&format!("\n{PROGRAM} pkg {INSTALL}\n")));
    assert_eq!(machine.versions(["hello"]), ["1"], "the running system is not touched");
    machine.boot("6.1.0-test");
    machine
}

#[tokio::test]
async fn the_update_is_verified_in_the_new_snapshot() {
    let machine = about_to_boot().await;
    machine.repository.set_reachable(false);
    run(machine.program("zypper").args(["--non-interactive", "--no-refresh"]).args(INSTALL.split(' ')));
    let _agent = machine.start("");
    machine.until_phase("a", Phase::Succeeded).await;
    assert_eq!(machine.calls("rollback"), 0);
}

#[tokio::test]
async fn a_host_that_falls_back_to_the_old_snapshot_has_failed_and_stays_there() {
    let machine = about_to_boot().await;
    let _agent = machine.start("");
    let report = machine.until_phase("a", Phase::Failed).await;
    assert_says(&report, "hello is 1-1.noarch, not 2-1.noarch");
    assert!(machine.host.read("calls").contains(&format!("\n{PROGRAM} rollback 7\n")));
    assert_eq!(report.restored, Some(true));
}
