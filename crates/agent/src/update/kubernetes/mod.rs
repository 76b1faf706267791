//! The steps of a Kubernetes upgrade, in kubeadm's order: kubeadm itself, `kubeadm upgrade`, and the kubelet last.

mod binaries;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::process::Command;
use tokio::time::sleep;

pub use self::binaries::Binary;
use super::backup;
use super::program::Program;
use super::protocol::{Kubernetes, Phase};
use super::state::Update;
use super::steps::{MOST_ATTEMPTS, Steps, fail};
use super::transaction::{self, Transaction};
use crate::disk;
use crate::kubeadm::{self, Intent, Upgrade, Verb, Version};
use crate::log::say;

const PROGRAMS: [&str; 3] = ["kubeadm", "kubelet", "kubectl"];
/// The manager judges the cluster's health itself, and keeps the add-ons.
const IGNORED_CHECKS: [&str; 3] = ["CreateJob", "CoreDNSUnsupportedPlugins", "CoreDNSMigration"];

/// How far an upgrade has come. It is there from the moment that the host may have been changed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// The kubelet's version before, and at the end.
    pub from: String,
    pub found: Option<String>,
    /// The Kubernetes packages that an administrator has on hold.
    holds: Vec<String>,
    /// kubeadm has succeeded.
    upgraded: bool,
}

pub struct Upgrading<'a> {
    steps: &'a Steps<'a>,
    order: Kubernetes,
    version: Version,
    host: kubeadm::Host,
    /// For kubeadm's files as they were, and for the programs that come and go.
    saved: PathBuf,
    new: PathBuf,
    old: PathBuf,
}

impl<'a> Upgrading<'a> {
    pub fn new(steps: &'a Steps<'a>, order: Kubernetes) -> Result<Self> {
        let [saved, new, old] = ["kubeadm", "new", "old"].map(|name| steps.folder.join(name));
        let (host, version) = (kubeadm::Host { root: steps.host.path("/") }, order.version.parse()?);
        Ok(Self { steps, order, version, host, saved, new, old })
    }

    /// As [`Steps::take`].
    pub async fn take(&self, mut update: Update) -> Result<Update> {
        let (outcome, next) = match update.phase {
            Phase::Downloading => {
                self.download(&update).await.context("cannot download the upgrade")?;
                return Ok(update.enter(Phase::Downloaded));
            }
            Phase::Restoring => return self.restore(update).await.context("cannot restore the host"),
            Phase::Installing => {
                transaction::until_idle().await?;
                (self.install(&mut update).await, Phase::Verifying)
            }
            _ => (self.verify(&mut update).await, Phase::Succeeded),
        };
        Ok(match outcome {
            Ok(()) => update.enter(next),
            Err(cause) => fail(update, cause),
        })
    }

    async fn download(&self, update: &Update) -> Result<()> {
        let Steps { store, packages, host, folder, .. } = self.steps;
        store.prune(update);
        backup::save(host, &packages.installed().await?, folder)?;
        if let Some(patches) = &self.order.patches {
            ensure!(
                Kubernetes::is_lasting(patches) && host.has(patches),
                "kubeadm's patches are not in {patches:?}"
            );
        }
        if self.order.from_packages {
            // With old lists it may still be found.
            let refreshed = packages.refresh().await;
            let fetched = packages.download_kubernetes(&self.packaged(&PROGRAMS).await?, &self.version).await;
            fetched.or_else(|error| refreshed.and(Err(error)))?;
        } else {
            for name in PROGRAMS {
                match self.binary(name) {
                    Some(binary) => binary.download(&self.new).await?,
                    None => ensure!(name == "kubectl", "this agent has no URL for {name} {}", self.version),
                }
            }
            for name in ["kubeadm", "kubelet"] {
                ensure!(binaries::place_of(name).is_some(), "{name} is not on the agent's PATH");
                self.has_version(&self.new.join(name)).await?;
            }
        }
        self.pull_images().await;
        Ok(())
    }

    /// kubeadm would pull them itself, but only after the drain.
    async fn pull_images(&self) {
        let Some(repository) = self.host.image_repository() else { return };
        if self.order.image_pull_policy.as_deref() != Some("Never") {
            let flags = [
                format!("--kubernetes-version={}", self.version),
                format!("--image-repository={repository}"),
            ];
            if let Err(error) = Program::new("kubeadm").words("config images pull").args(flags).run().await {
                say(format_args!("the images are left for the upgrade to pull: {error:#}"));
            }
        }
    }

    async fn install(&self, update: &mut Update) -> Result<()> {
        ensure!(update.attempts < MOST_ATTEMPTS, "the upgrade was cut short {MOST_ATTEMPTS} times");
        let mut progress = match update.upgrade.clone() {
            Some(progress) => progress,
            None => self.begin().await?,
        };
        update.upgrade = Some(progress.clone());
        self.steps.count_attempt(update)?;
        if !progress.upgraded {
            let intent = Intent { from: progress.from.parse()?, to: self.version.clone(), verb: self.verb() };
            let upgrade = match Upgrade::unfinished(&self.host, &self.saved)? {
                Some(upgrade) => upgrade,
                None => Upgrade::begin(&self.host, &self.saved, intent)?,
            };
            self.put(&["kubeadm"], &self.version, &self.new, &progress).await?;
            self.run_kubeadm(&upgrade).await?;
            progress.upgraded = true;
            update.upgrade = Some(progress.clone());
            self.steps.store.save(update)?;
        }
        self.put(&["kubelet", "kubectl"], &self.version, &self.new, &progress).await?;
        kubeadm::restart_kubelet().await
    }

    async fn begin(&self) -> Result<Progress> {
        for name in PROGRAMS.into_iter().filter(|name| self.binary(name).is_some()) {
            binaries::place_of(name).map_or(Ok(()), |place| disk::copy(&place, &self.old.join(name)))?;
        }
        let from = version_of(Path::new("kubelet")).await?.to_string();
        let mut holds = self.steps.packages.holds().await?;
        holds.retain(|name| self.order.from_packages && PROGRAMS.contains(&name.as_str()));
        Ok(Progress { from, found: None, holds, upgraded: false })
    }

    /// As a transaction, since it restarts what the agent's own pod depends on.
    async fn run_kubeadm(&self, upgrade: &Upgrade<'_>) -> Result<()> {
        let Kubernetes { ignore_preflight_errors, image_pull_policy, patches, .. } = &self.order;
        let mut ignored: Vec<_> =
            ignore_preflight_errors.iter().map(String::as_str).chain(IGNORED_CHECKS).collect();
        // kubeadm refuses any other beside this one.
        if ignored.iter().any(|check| check.eq_ignore_ascii_case("all")) {
            ignored = vec!["all"];
        }
        let settings = json!({
            "ignorePreflightErrors": ignored,
            "imagePullPolicy": image_pull_policy.as_deref().unwrap_or("IfNotPresent"),
            "patches": patches.as_ref().map(|directory| json!({"directory": directory})),
            "skipPhases": ["addon"],
        });
        let section = if self.order.first { "apply" } else { "node" };
        let config =
            json!({"apiVersion": kubeadm::API_VERSION, "kind": "UpgradeConfiguration", section: settings});
        let file = self.steps.folder.join("kubeadm.json");
        disk::write(&file, format!("{config:#}\n").as_bytes())?;
        let program =
            Program::new("kubeadm").args(upgrade.arguments()).args(["--config", &file.to_string_lossy()]);
        Transaction::new(&self.steps.folder, "kubeadm").complete(&program).await?;
        self.host.flush()
    }

    async fn verify(&self, update: &mut Update) -> Result<()> {
        // A kubelet that cannot use its configuration exits only after it has started.
        sleep(self.steps.args.retry).await;
        let state = Program::new("systemctl").words("is-active kubelet.service").run().await;
        state.context("the kubelet does not stay up; see journalctl -u kubelet")?;
        self.has_version(Path::new("kubelet")).await?;
        let manifests = !self.host.is_control_plane() || self.host.is_at(&self.version);
        ensure!(manifests, "kubeadm has left the static pods at another version than {}", self.version);
        update.upgrade.iter_mut().for_each(|it| it.found = Some(self.version.to_string()));
        if let Err(error) = self.tidy() {
            say(format_args!("cannot clean up after the upgrade: {error:#}"));
        }
        Ok(())
    }

    async fn restore(&self, mut update: Update) -> Result<Update> {
        transaction::until_idle().await?;
        let Some(mut progress) = update.upgrade.clone() else {
            update.restored = Some(true);
            return Ok(update.saying("nothing was installed").enter(Phase::Failed));
        };
        // An API server that has run may have stored what an older one cannot read.
        let stays = progress.upgraded && self.host.is_control_plane();
        let attempt = async {
            let names = if stays { &PROGRAMS[1..] } else { &PROGRAMS };
            let programs = self.put(names, &progress.from.parse()?, &self.old, &progress).await;
            if let Some(upgrade) = Upgrade::unfinished(&self.host, &self.saved)?.filter(|_| !stays) {
                upgrade.restore().await?;
            }
            programs?;
            if progress.upgraded {
                kubeadm::restart_kubelet().await?;
            }
            self.tidy()
        };
        let problem = attempt.await.err();
        update.restored = Some(problem.is_none() && !stays);
        progress.found = version_of(Path::new("kubelet")).await.ok().map(|version| version.to_string());
        update.upgrade = Some(progress);
        let outlook = match problem {
            Some(problem) => format!("{problem:#}; the host was not fully restored, so mend or replace it"),
            None if stays => {
                format!("the kubelet was restored, and the static pods stay at {}", self.version)
            }
            None => "the host was restored".into(),
        };
        Ok(update.saying(outlook).enter(Phase::Failed))
    }

    /// Installs these programs at a version: as packages, or from a folder.
    async fn put(
        &self,
        names: &[&'static str],
        version: &Version,
        folder: &Path,
        progress: &Progress,
    ) -> Result<()> {
        if !self.order.from_packages {
            let files = names.iter().filter_map(|name| Some((folder.join(name), binaries::place_of(name)?)));
            return files.filter(|(from, _)| from.exists()).try_for_each(|(from, to)| disk::copy(&from, &to));
        }
        let packages = &self.steps.packages;
        self.steps.repair().await;
        let installer = packages.kubernetes_installer(&self.packaged(names).await?, version)?;
        let outcome = Transaction::new(&self.steps.folder, "install").complete(&installer).await;
        outcome.and(packages.hold(&progress.holds).await)
    }

    /// Those of `names` that the host has as packages. It may lack only kubectl.
    async fn packaged(&self, names: &[&'static str]) -> Result<Vec<&'static str>> {
        let installed = self.steps.packages.installed().await?;
        let (has, lacks): (Vec<_>, Vec<_>) =
            names.iter().partition(|name| installed.describe(name).is_some());
        match lacks.into_iter().find(|name| *name != "kubectl") {
            Some(name) => anyhow::bail!("no package {name} is installed; set the policy's updater.binaries"),
            None => Ok(has),
        }
    }

    async fn has_version(&self, program: &Path) -> Result<()> {
        let found = version_of(program).await?;
        ensure!(found.is(&self.version), "{} is {found}, not {}", program.display(), self.version);
        Ok(())
    }

    fn binary(&self, name: &str) -> Option<&Binary> {
        self.steps.args.binaries.iter().find(|binary| binary.name == name && binary.version.is(&self.version))
    }

    fn verb(&self) -> Verb {
        if self.order.first { Verb::Apply } else { Verb::Node }
    }

    fn tidy(&self) -> Result<()> {
        Upgrade::unfinished(&self.host, &self.saved)?.map_or(Ok(()), Upgrade::end)?;
        [&self.new, &self.old].into_iter().try_for_each(|folder| disk::remove(folder))
    }
}

async fn version_of(program: &Path) -> Result<Version> {
    let arguments =
        if program.ends_with("kubeadm") { &["version", "-o", "short"][..] } else { &["--version"] };
    let text = kubeadm::program::output(Command::new(program).args(arguments), "").await?;
    text.trim_start_matches("Kubernetes ").parse()
}
