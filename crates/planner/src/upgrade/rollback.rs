//! Whether an edit can be taken back. An image, a configuration and a patch can. A minor seldom can.

use kube::ResourceExt;
use refit_api::Version;
use refit_api::cluster::Machine;
use refit_api::host::{BareMetalHost, HostState};
use refit_api::keys::{annotation, label, label_value};
use refit_api::upgrade::{OwnerKind, Revision, Stage};
use serde_json::{Value, json};

use super::{Owner, stage};
use crate::in_place::Mark;
use crate::journey::references;
use crate::{Blocker, Code, kubeadm_config, skew};

impl Owner<'_> {
    pub fn may_return(&self, to: &Revision) -> Result<(), Blocker> {
        if let Some((kind, name)) =
            references(to).find(|(kind, name)| self.inventory.raw(kind, name).is_none())
        {
            return Err(
                self.refuse(format!("{kind}/{name}, which it would go back to, is gone"), "create it again")
            );
        }
        let Ok(old) = to.version.parse::<Version>() else { return Ok(()) };
        if self.kind == OwnerKind::KubeadmControlPlane {
            let newer = |machine: &&&Machine| {
                machine.spec.parsed_version().is_some_and(|own| own.series() > old.series())
            };
            let Some(machine) = self.machines.iter().filter(newer).find(|machine| self.may_have_run(machine))
            else {
                return Ok(());
            };
            let (name, version) = (machine.name_any(), machine.spec.version.as_deref().unwrap_or_default());
            let message = format!(
                "it cannot go back to {old}, as Machine/{name} may have run {version} and rewritten stored data"
            );
            return Err(self.refuse(message, forward(version)));
        }
        let plane = self.inventory.control_plane.as_ref().and_then(|own| own.spec.version.parse().ok());
        match plane
            .filter(|_| to.config_template.is_some())
            .map(|plane| (skew::kubeadm_join(&old, &plane), plane))
        {
            Some((Err(broken), plane)) => {
                Err(self
                    .refuse(format!("it cannot go back, as {}", broken.reason), forward(&plane.to_string())))
            }
            _ => Ok(()),
        }
    }

    /// As [`Self::may_return`], for all that a stage has changed. With `booted`, one of its hosts is known to have run.
    pub(super) fn may_undo(&self, stage: &Stage, booted: bool) -> Result<(), Blocker> {
        if !stage::replaces_machines(stage) {
            return Ok(());
        }
        self.may_return(&stage.from)?;
        let ran = |machine: &&Machine| !self.is_outdated(machine) && self.may_have_run(machine);
        if self.kind == OwnerKind::MachineDeployment || !(booted || self.machines.iter().any(ran)) {
            return Ok(());
        }
        let [old, new] =
            [&stage.from, &stage.to].map(|own| own.version.parse().ok().as_ref().map(Version::series));
        let message = if old != new {
            format!("it cannot go back to {}, as a host has run {}", stage.from.version, stage.to.version)
        } else if etcd_series(&stage.undo.0) != etcd_series(&stage.patch.0) {
            // Without a tag etcd is kubeadm's choice, which may be of any minor.
            "the stage may have changed etcd's minor, which a new image cannot take back".into()
        } else {
            return Ok(());
        };
        Err(self.refuse(message, forward(&stage.to.version)))
    }

    /// Whether a host has booted a control plane's present spec, even one that is being wiped again.
    pub(super) fn has_booted(&self) -> bool {
        let booted = |machine: &&Machine| {
            let in_place = Mark::of(machine).is_some_and(|mark| mark.drained && mark.version.is_some());
            in_place || (!self.is_outdated(machine) && self.has_run(machine))
        };
        self.kind == OwnerKind::KubeadmControlPlane && self.machines.iter().any(booted)
    }

    /// What its oldest machines were made from, for a rollout that no ClusterUpgrade began.
    pub fn previous(&self) -> Result<Revision, Blocker> {
        let by_hand = "restore the old values in its spec";
        let found = match self.kind {
            OwnerKind::MachineDeployment => {
                let pool = label_value(self.name);
                let sets = self.inventory.sets.values();
                let own = sets.filter(|set| {
                    set.spec.template.metadata.labels.get(label::DEPLOYMENT_NAME) == Some(&pool)
                        || set
                            .owner_references()
                            .iter()
                            .any(|owner| owner.kind == "MachineDeployment" && owner.name == self.name)
                });
                own.min_by_key(|set| set.creation_timestamp())
                    .map(|set| stage::revision(self.kind, &json!(**set)))
            }
            OwnerKind::KubeadmControlPlane => {
                let joined = self.staying().filter(|machine| machine.node_name().is_some());
                let oldest = joined.min_by_key(|machine| machine.creation_timestamp());
                if let Some(field) = oldest.and_then(|machine| self.config_difference(machine)) {
                    let message =
                        format!("its kubeadmConfigSpec has changed at {field}, and the old one is not kept");
                    return Err(self.refuse(message, by_hand));
                }
                oldest.and_then(|machine| {
                    let template =
                        self.infrastructure(machine)?.annotations().get(annotation::CLONED_FROM_NAME)?;
                    let version = machine.spec.parsed_version()?.to_string();
                    Some(Revision { version, machine_template: template.clone(), config_template: None })
                })
            }
        };
        let none = || self.refuse("no machine of an earlier version or template is left to go by", by_hand);
        found.filter(|revision| *revision != self.revision()).ok_or_else(none)
    }

    fn config_difference(&self, machine: &Machine) -> Option<String> {
        let config = self.inventory.configs.get(&machine.spec.bootstrap.config_ref.as_ref()?.name)?;
        let wanted = &self.inventory.control_plane.as_ref()?.spec.kubeadm_config_spec;
        kubeadm_config::difference(wanted, &machine.spec.parsed_version()?, &config.spec)
    }

    fn has_run(&self, machine: &Machine) -> bool {
        let written = self.host(machine).is_some_and(|host| host.state() == HostState::Provisioned);
        written || machine.node_name().is_some() || machine.spec.provider_id.is_some()
    }

    /// A host that is being written to counts, since it boots without anybody's leave. One where that has failed does not.
    fn may_have_run(&self, machine: &Machine) -> bool {
        let failed = |host: &BareMetalHost| {
            host.status.as_ref().and_then(|status| status.error_type.as_deref()) == Some("provisioning error")
        };
        self.has_run(machine) || self.host(machine).is_some_and(|host| !failed(host))
    }

    fn refuse(&self, message: impl Into<String>, remedy: impl Into<String>) -> Blocker {
        Blocker::new(Code::RollbackUnsafe, self.title(), message, remedy)
    }
}

fn forward(version: &str) -> String {
    format!(
        "go forward: mend the cause and run refit retry, or run refit abort and apply another image of {version} or a later patch"
    )
}

/// Major and minor of the etcd that a patch pins.
fn etcd_series(patch: &Value) -> Option<Vec<&str>> {
    let tag = patch.pointer("/spec/kubeadmConfigSpec/clusterConfiguration/etcd/local/imageTag")?.as_str()?;
    Some(tag.trim_start_matches('v').split('.').take(2).collect())
}
