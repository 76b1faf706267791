//! A host with a package manager, and the manager's view of its Node.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use refit_api::keys::annotation::{UPDATE_PERMIT, UPDATE_REPORT};
use refit_api::node_update::{Leave, Permit, Phase, Report};
use serde_json::{Value, json};

use super::repository::{Package, Repository, package, put, run};
use crate::host::{AGENT, Host, until};
use crate::patch;

pub const UID: &str = "uid-1";
pub const STATE: &str = "var/lib/refit-agent/update.json";
pub const CONFIG: &str = "etc/containerd/config.toml";
const BOOT_ID: &str = "proc/sys/kernel/random/boot_id";
const PROGRAMS: &str = "apt-get apt-cache apt-mark dpkg dpkg-query rpm zypper dnf curl \
                        transactional-update getent systemctl systemd-run";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Apt,
    Zypper,
    Dnf,
}

pub struct Machine {
    pub kind: Kind,
    pub host: Host,
    pub repository: Repository,
}

/// Dropping it is the end of its pod: everything that it has started itself dies with it.
pub struct Agent(Child);

impl Agent {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.process_group(0).spawn().unwrap())
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGKILL);
        let _ = self.0.wait();
    }
}

impl Machine {
    /// With apt, and one update.
    pub async fn plain() -> Self {
        Self::new(Kind::Apt, &["hello"], &[package("hello", 2)]).await
    }

    /// It has version 1 of `installed`. The repository has those too, and `offered`.
    pub async fn new(kind: Kind, installed: &[&'static str], offered: &[Package]) -> Self {
        let host = Host::new().await;
        host.server.node.send_modify(|node| node["metadata"]["uid"] = UID.into());
        host.script("programs.sh", include_str!("programs.sh"));
        host.write("real-path", &format!("{}:/usr/sbin:/sbin\n", std::env::var("PATH").unwrap()));
        fs::remove_file(host.path("systemctl")).unwrap();
        for name in PROGRAMS.split_whitespace() {
            symlink("programs.sh", host.path(name)).unwrap();
        }
        fs::create_dir(host.path("tmp")).unwrap();
        let repository = Repository::serve(host.path("repository")).await;
        let machine = Self { kind, host, repository };
        machine.write("run/systemd/system/.keep", "");
        machine.write(CONFIG, "ours");
        machine.boot("6.1.0-test");

        let installed: Vec<_> = installed.iter().map(|name| package(name, 1)).collect();
        let all = [&installed, offered].concat();
        match kind {
            Kind::Apt => machine.set_up_apt(&all),
            Kind::Zypper | Kind::Dnf => machine.set_up_rpm(&all),
        }
        machine.install(&installed);
        machine
    }

    pub fn install(&self, packages: &[Package]) {
        let (program, extension) = if self.kind == Kind::Apt { ("dpkg", "deb") } else { ("rpm", "rpm") };
        let files = packages.iter().map(|package| self.repository.path(package, extension));
        run(self.program(program).arg("--install").args(files));
    }

    fn set_up_apt(&self, packages: &[Package]) {
        self.repository.publish_debs(packages);
        self.write("etc/os-release", "PRETTY_NAME=\"Debian 13\"\nID=debian\nVERSION_ID=\"13\"\n");
        let source = |suite| format!("deb [trusted=yes arch=all] {} {suite} main\n", self.repository.url);
        self.write("etc/apt/sources.list", &["stable", "stable-security"].map(source).concat());
        self.write("var/lib/dpkg/status", "");
        let folders = "etc/apt/apt.conf.d etc/apt/preferences.d var/lib/apt/lists/partial \
                       var/cache/apt/archives/partial var/log/apt var/lib/dpkg/updates var/lib/dpkg/info";
        folders.split_whitespace().for_each(|folder| fs::create_dir_all(self.path(folder)).unwrap());
        let here = self.host.root().display();
        let conf = format!(
            r#"Dir "{here}/root/"; Dir::State::status "{here}/root/var/lib/dpkg/status"; Dir::Bin::dpkg "{here}/dpkg";
            APT::Architectures {{ "all"; }}; APT::Sandbox::User "root"; Acquire::Retries "0";
            DPkg::Use-Pty "false"; DPkg::Inhibit-Shutdown "false";
            "#
        );
        self.host.write("apt.conf", &conf);
    }

    fn set_up_rpm(&self, packages: &[Package]) {
        self.repository.publish_rpms(packages);
        let repo = format!("[test]\nname=test\nenabled=1\ngpgcheck=0\nbaseurl={}\n", self.repository.url);
        if self.kind == Kind::Zypper {
            self.write(
                "etc/os-release",
                "ID=\"opensuse-leap\"\nID_LIKE=\"suse opensuse\"\nVERSION_ID=15.6\n",
            );
            self.write("etc/zypp/repos.d/test.repo", &repo);
            let conf =
                "[main]\nmultiversion = provides:multiversion(kernel)\ndownload.max_silent_tries = 1\n";
            self.write("etc/zypp/zypp.conf", conf);
        } else {
            self.write(
                "etc/os-release",
                "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\nVERSION_ID=\"9.5\"\n",
            );
            self.write("etc/yum.repos.d/test.repo", &repo);
            self.write("etc/dnf/dnf.conf", "[main]\nbest=True\nretries=1\n");
        }
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.host.path("root").join(file)
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap_or_default()
    }

    pub fn write(&self, file: &str, contents: &str) {
        put(self.path(file), contents);
    }

    /// The version of each package's file; empty if it has none.
    pub fn versions<const N: usize>(&self, names: [&str; N]) -> [String; N] {
        names.map(|name| self.read(&format!("opt/{name}")))
    }

    /// As the package manager spells it.
    pub fn spelt(&self, version: u8) -> Option<String> {
        Some(format!("{version}-1{}", if self.kind == Kind::Apt { "" } else { ".noarch" }))
    }

    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::new(self.host.path(name));
        command.env_clear().env("PATH", self.host.root());
        command
    }

    /// What an administrator would do to keep a package as it is.
    pub fn hold(&self, name: &str) {
        match self.kind {
            Kind::Apt => drop(run(self.program("apt-mark").args(["hold", name]))),
            Kind::Zypper => drop(run(self.program("zypper").args(["addlock", name]))),
            Kind::Dnf => {
                self.write("etc/dnf/dnf.conf", &format!("{}exclude={name}\n", self.read("etc/dnf/dnf.conf")));
            }
        }
    }

    /// How many command lines so far contain `text`.
    pub fn calls(&self, text: &str) -> usize {
        self.host.read("calls").lines().filter(|line| line.contains(text)).count()
    }

    /// With only the confined programs on its PATH.
    pub fn command(&self, flags: &str) -> Command {
        let mut command = Command::new(AGENT);
        command.args(["update", "--retry", "20ms"]).args(flags.split_whitespace());
        for (flag, path) in [
            ("--root", "root"),
            ("--state-dir", "root/var/lib/refit-agent"),
            ("--ca-file", "ca.crt"),
            ("--kubeconfig", "kubelet.conf"),
        ] {
            command.arg(flag).arg(self.host.path(path));
        }
        command.env_clear().env("PATH", self.host.root());
        command
    }

    pub fn log(&self) -> File {
        File::options().create(true).append(true).open(self.host.path("log")).unwrap()
    }

    pub fn start(&self, flags: &str) -> Agent {
        Agent::spawn(self.command(flags).stderr(self.log()))
    }

    pub fn boot(&self, kernel: &str) {
        self.write(BOOT_ID, &format!("{}b", self.read(BOOT_ID)));
        self.write("proc/sys/kernel/osrelease", &format!("{kernel}\n"));
        let _ = fs::remove_file(self.path("run/reboot-required"));
    }

    /// Waits until the agent asks for a reboot, and ends it.
    pub async fn go_down(&self, agent: Agent) {
        until("a reboot is asked for", || self.calls("systemctl reboot") == 1).await;
        drop(agent);
    }

    pub fn label(&self, key: &str) -> Option<String> {
        self.host.server.node.borrow()["metadata"]["labels"][key].as_str().map(Into::into)
    }

    pub async fn until_label(&self, key: &str, value: &str) {
        until(&format!("{key} is {value}"), || self.label(key).as_deref() == Some(value)).await;
    }

    pub fn edit(&self, metadata: Value) {
        self.host.server.node.send_modify(|node| patch::merge(node, &json!({"metadata": metadata})));
    }

    pub fn permit(&self, id: &str, leave: Leave) -> Permit {
        Permit { id: id.into(), node_uid: UID.into(), boot_id: self.read(BOOT_ID), leave, kubernetes: None }
    }

    pub fn annotate(&self, permit: Option<String>) {
        self.edit(json!({"annotations": {UPDATE_PERMIT: permit}}));
    }

    pub fn give(&self, id: &str, leave: Leave) {
        self.annotate(serde_json::to_string(&self.permit(id, leave)).ok());
    }

    pub async fn download(&self, id: &str) -> Report {
        self.give(id, Leave::Download);
        self.until_phase(id, Phase::Downloaded).await
    }

    pub fn report(&self) -> Option<Report> {
        let node = self.host.server.node.borrow();
        node["metadata"]["annotations"][UPDATE_REPORT].as_str().map(|it| serde_json::from_str(it).unwrap())
    }

    /// Fails as soon as the permit has come to another end.
    pub async fn until_phase(&self, id: &str, phase: Phase) -> Report {
        let settled =
            |report: Report| report.permit == id && (report.phase == phase || report.phase.is_final());
        until(&format!("{id:?} is in phase {phase:?}"), || self.report().is_some_and(settled)).await;
        let report = self.report().unwrap();
        assert_eq!(report.phase, phase, "{report:#?}");
        report
    }

    /// Makes the agent go round its loop, by removing a label that it must put back.
    pub async fn another_round(&self) {
        let key = refit_api::keys::label::AGENT_VERSION;
        for _ in 0..2 {
            self.edit(json!({"labels": {key: null}}));
            until("the label is back", || self.label(key).is_some()).await;
        }
    }
}

#[track_caller]
pub fn assert_says(report: &Report, text: &str) {
    assert!(
        report.message.as_ref().is_some_and(|message| message.contains(text)),
        "no {text:?} in {report:#?}"
    );
}
