//! Whether an outdated machine is replaced or upgraded where it stands.

use kube::ResourceExt;
use refit_api::Version;
use refit_api::bootstrap::KubeadmConfigSpec;
use refit_api::cluster::Machine;
use refit_api::keys::annotation;
use refit_api::metal3::{Metal3MachineSpec, NamespacedName};
use refit_api::node_update::Kubernetes;
use refit_api::policy::UpgradePolicySpec;
use refit_api::updater::{Binaries, Method};
use serde::{Deserialize, Serialize};

use crate::cause::Sort;
use crate::inventory::{Inventory, title};
use crate::upgrade::Owner;
use crate::{Blocker, Cause, Code, Replica, revision, words};

/// The fewest members with which etcd keeps its quorum while one is away.
const QUORATE: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Route<T = Box<Target>> {
    #[default]
    Replace,
    InPlace(T),
    /// It needs a reimage, which the policy does not allow.
    Refused(Blocker),
}

/// What a machine is once it has been upgraded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub kubernetes: Kubernetes,
    /// The Metal3MachineTemplate that it then counts as made from.
    pub template: String,
    /// A worker's MachineSet. `None` also while its MachineDeployment has yet to create that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set: Option<String>,
}

/// How a machine differs from what its owner asks for.
#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    pub causes: &'a [Cause],
    /// Its own and the one asked for, as in `hosts`.
    pub versions: [Option<&'a Version>; 2],
    pub hosts: [Option<&'a Metal3MachineSpec>; 2],
    /// What it was set up with.
    pub config: Option<&'a KubeadmConfigSpec>,
}

impl Change<'_> {
    /// `object` and `hosts` are what a refusal names.
    pub fn route(&self, spec: &UpgradePolicySpec, object: &str, hosts: &[&str]) -> Route<()> {
        let field = match (spec.method.unwrap_or_default(), self.obstacle(spec)) {
            (Method::Replace, _) | (Method::PreferInPlace, Some(_)) => return Route::Replace,
            (Method::InPlace | Method::PreferInPlace, None) => return Route::InPlace(()),
            (Method::InPlace, Some(field)) => field,
        };
        let hosts = if hosts.is_empty() { "its hosts".into() } else { words::list(hosts) };
        let message =
            format!("the policy allows only upgrades in place, but {hosts} would be reimaged for {field}");
        let remedy = "take that change back, or set the policy's method to PreferInPlace";
        Route::Refused(Blocker::new(Code::ReimageNeeded, object, message, remedy))
    }

    /// The field that only a reimage can carry.
    fn obstacle(&self, spec: &UpgradePolicySpec) -> Option<String> {
        let of = |sort| self.causes.iter().find(|cause| cause.sort == sort).map(|cause| cause.field.clone());
        if let Some(other) = of(Sort::Other) {
            return Some(other);
        }
        let Some(version) = of(Sort::Version) else { return of(Sort::Template) };
        let [Some(from), Some(to)] = self.versions else { return Some(version) };
        if to.release() <= from.release() || to.major() != from.major() || to.minor() - from.minor() > 1 {
            return Some(format!("{version} (kubeadm goes only forward, and by one minor)"));
        }
        if to.series() < Kubernetes::OLDEST {
            let (major, minor) = Kubernetes::OLDEST;
            return Some(format!("{version} (refit upgrades in place to v{major}.{minor} and later)"));
        }
        if let Some(template) = of(Sort::Template) {
            let [Some(own), Some(wanted)] = self.hosts else { return Some(template) };
            if let Some(field) = differences(own, wanted).find(|field| *field != "image") {
                return Some(format!("{template} (its {field} differs)"));
            }
        }
        let binaries = spec.updater.as_ref().map_or(&[][..], |updater| &updater.binaries);
        let is_of_it = |it: &Binaries| it.version.parse::<Version>().is_ok_and(|own| own == *to);
        if !(binaries.is_empty() || binaries.iter().any(is_of_it)) {
            return Some(format!("{version} (the policy's updater.binaries lacks {to})"));
        }
        let patches = self.config.and_then(patches_of).filter(|folder| !Kubernetes::is_lasting(folder))?;
        Some(format!("{version} (kubeadm's patches in {} may not have lasted)", words::quote(patches)))
    }
}

impl Inventory {
    /// That of the cluster's policy.
    pub fn method(&self) -> Method {
        self.policy().ok().flatten().and_then(|policy| policy.spec.method).unwrap_or_default()
    }
}

impl Route {
    /// For a machine that is outdated, or that the operator has marked for deletion.
    pub(crate) fn of(spec: &UpgradePolicySpec, owner: &Owner<'_>, machine: &Machine) -> Self {
        let (inventory, wanted) = (owner.inventory, owner.revision());
        let marked = machine.annotations().contains_key(annotation::DELETE_MACHINE);
        let mut causes = owner.causes(machine);
        causes.extend(marked.then(|| Cause::new("", "the annotation", annotation::DELETE_MACHINE)));
        let (from, to) = (machine.spec.parsed_version(), wanted.version.parse().ok());
        let template = inventory.machine_templates.get(&wanted.machine_template);
        let config =
            machine.spec.bootstrap.config_ref.as_ref().and_then(|to| inventory.configs.get(&to.name));
        let change = Change {
            causes: &causes,
            versions: [from.as_ref(), to.as_ref()],
            hosts: [
                owner.infrastructure(machine).map(|it| &it.spec),
                template.map(|it| &it.spec.template.spec),
            ],
            config: config.map(|config| &config.spec),
        };
        let host = Replica::of(machine).host;
        match change.route(spec, &title(machine), host.as_deref().as_slice()) {
            Route::Replace => Self::Replace,
            Route::Refused(why) => Self::Refused(why),
            Route::InPlace(()) => {
                let set = owner.deployment().and_then(|own| {
                    let is_own = |set: &&_| owner.owns_set(set);
                    revision::current(
                        own,
                        inventory.sets.values().map(AsRef::as_ref).filter(is_own),
                        owner.now,
                    )
                });
                Self::InPlace(Box::new(Target {
                    kubernetes: order(spec, wanted.version, change.config),
                    template: wanted.machine_template,
                    set: set.map(ResourceExt::name_any),
                }))
            }
        }
    }
}

/// kubeadm keeps none of these settings, so an upgrade must be given them again.
fn order(spec: &UpgradePolicySpec, version: String, config: Option<&KubeadmConfigSpec>) -> Kubernetes {
    let halves = || {
        config.into_iter().flat_map(|it| {
            [&it.join_configuration.node_registration, &it.init_configuration.node_registration]
        })
    };
    Kubernetes {
        version,
        first: false,
        from_packages: spec.updater.as_ref().is_none_or(|updater| updater.binaries.is_empty()),
        ignore_preflight_errors: halves().flat_map(|it| it.ignore_preflight_errors.clone()).collect(),
        image_pull_policy: halves().find_map(|it| it.image_pull_policy).map(|it| format!("{it:?}")),
        patches: config.and_then(patches_of).map(Into::into),
    }
}

fn patches_of(config: &KubeadmConfigSpec) -> Option<&str> {
    let (init, join) = (&config.init_configuration.patches, &config.join_configuration.patches);
    join.directory.as_deref().or(init.directory.as_deref())
}

/// The fields of a template that would have made another host of this one.
pub fn differences(
    own: &Metal3MachineSpec,
    template: &Metal3MachineSpec,
) -> impl Iterator<Item = &'static str> {
    let data = [own, template].map(|spec| NamespacedName::name_in(&spec.data_template));
    let fields = [
        ("image", own.image != template.image),
        ("customDeploy", own.custom_deploy != template.custom_deploy),
        ("hostSelector", own.host_selector != template.host_selector),
        ("dataTemplate", data[0] != data[1]),
    ];
    fields.into_iter().filter(|(_, differs)| *differs).map(|(field, _)| field)
}

/// What updating a machine of a control plane of this size does to the API. `Err` unless the policy allows that.
pub fn outage(spec: &UpgradePolicySpec, plane: &str, size: usize) -> Result<Option<Blocker>, Blocker> {
    if size >= QUORATE {
        return Ok(None);
    }
    let message =
        format!("it has {}, so the API is away during an update in place", words::count(size, "machine"));
    let finding = |remedy| Blocker::new(Code::ApiOutage, plane, message, remedy);
    match spec.updater.as_ref().is_some_and(|updater| updater.allow_outage == Some(true)) {
        true => Ok(Some(finding("none, as the policy allows that"))),
        false => Err(finding("set the policy's updater.allowOutage, or grow the control plane to three")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_greatest_minor_takes_a_patch_in_place() {
        let [from, to] = [0, 1].map(|patch| Version::new(1, u64::MAX, patch));
        let causes = [Cause::new("", "version", &to).of(Sort::Version)];
        let versions = [Some(&from), Some(&to)];
        let change = Change { causes: &causes, versions, hosts: [None, None], config: None };
        assert_eq!(change.obstacle(&UpgradePolicySpec::default()), None);
    }
}
