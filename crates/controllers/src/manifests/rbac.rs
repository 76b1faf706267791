//! What the manager may do: a ClusterRole for each role, so that one that is not run can be left unbound.

use std::collections::BTreeMap;

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod, Secret};
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::api::rbac::v1::PolicyRule;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Resource;
use kube::api::ApiResource;
use refit_api::bootstrap::{KubeadmConfig, KubeadmConfigTemplate};
use refit_api::cluster::{
    Cluster, Machine, MachineDeployment, MachineDrainRule, MachineHealthCheck, MachineSet,
};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::host::BareMetalHost;
use refit_api::ipam::{IpAddress, IpClaim, IpPool, contract};
use refit_api::metal3::{
    Metal3Cluster, Metal3Data, Metal3DataClaim, Metal3DataTemplate, Metal3Machine, Metal3MachineTemplate,
    Metal3Remediation, Metal3RemediationTemplate,
};
use refit_api::policy::UpgradePolicy;
use refit_api::upgrade::ClusterUpgrade;
use serde_json::{Value, json};

use super::installation::Installation;
use super::{Manifest, served_kinds};
use crate::manager::Role;
use crate::{snapshot, webhooks};

const READ: &[&str] = &["get", "list", "watch"];
const ADD: &[&str] = &["get", "list", "watch", "create"];
const EDIT: &[&str] = &["get", "list", "watch", "patch"];
const MAKE: &[&str] = &["get", "list", "watch", "patch", "create"];
const ADOPT: &[&str] = &["get", "list", "watch", "patch", "delete"];
const OWN: &[&str] = &["get", "list", "watch", "patch", "create", "delete"];

pub(super) fn manifests(installation: Installation) -> Vec<Manifest> {
    let account = vec![
        json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": installation.metadata(installation.namespace()) }),
        json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": installation.local_metadata(&installation.account()) }),
    ];
    let job = match installation {
        Installation::Own(_) => installation.has_webhooks().then(|| "webhooks".into()),
        Installation::Provider(role, _) => Some(format!("{role}-webhooks")),
    };
    let mut manifests = vec![("rbac/account.yaml".into(), account)];
    manifests.extend(job.map(|job| {
        let webhooks = [
            grant(installation, Scope::Cluster, &job, &webhook_rules(installation)),
            grant(installation, Scope::Local, &job, &certificate_rules(installation)),
        ];
        ("rbac/webhooks.yaml".into(), webhooks.concat())
    }));
    manifests.extend(installation.roles().into_iter().map(|role| {
        let rules = [role_rules(role), snapshot_rules(role), runtime_rules(role)].concat();
        (format!("rbac/{role}.yaml"), grant(installation, Scope::Cluster, &role.to_string(), &rules))
    }));
    manifests
}

/// The custom kinds that a role cannot work without: those that it has a right to. But without the
/// CRD of policies there are just none.
pub fn kinds_used_by(role: Role) -> Vec<ApiResource> {
    let rules = role_rules(role);
    let has =
        |list: &Option<Vec<String>>, item: &String| list.as_ref().is_some_and(|list| list.contains(item));
    let kinds = served_kinds().into_iter().chain([ApiResource::erase::<BareMetalHost>(&())]);
    kinds
        .filter(|kind| kind.kind != UpgradePolicy::kind(&()))
        .filter(|kind| {
            rules.iter().any(|rule| has(&rule.api_groups, &kind.group) && has(&rule.resources, &kind.plural))
        })
        .collect()
}

fn role_rules(role: Role) -> Vec<PolicyRule> {
    match role {
        Role::Core => vec![
            may::<Cluster>(EDIT),
            reports::<Cluster>(),
            may::<MachineDeployment>(ADOPT),
            reports::<MachineDeployment>(),
            may::<MachineSet>(OWN),
            reports::<MachineSet>(),
            may::<Machine>(OWN),
            reports::<Machine>(),
            may::<MachineHealthCheck>(EDIT),
            reports::<MachineHealthCheck>(),
            may::<MachineDrainRule>(READ),
            may::<UpgradePolicy>(READ),
            may::<Metal3RemediationTemplate>(READ),
            may::<Metal3Remediation>(OWN),
            may::<KubeadmControlPlane>(ADOPT),
            may::<KubeadmConfig>(OWN),
            may::<KubeadmConfigTemplate>(EDIT),
            may::<Metal3Cluster>(ADOPT),
            may::<Metal3Machine>(OWN),
            may::<Metal3MachineTemplate>(EDIT),
            may::<Metal3DataTemplate>(READ),
            may::<IpPool>(READ),
            may::<Secret>(READ),
        ],
        Role::Bootstrap => vec![
            may::<KubeadmConfig>(EDIT),
            reports::<KubeadmConfig>(),
            may::<Cluster>(READ),
            may::<Machine>(READ),
            may::<Secret>(MAKE),
            may::<ConfigMap>(&["get", "list", "watch", "create", "delete"]),
            may::<KubeadmControlPlane>(&["get"]),
        ],
        Role::ControlPlane => vec![
            may::<KubeadmControlPlane>(EDIT),
            reports::<KubeadmControlPlane>(),
            may::<Cluster>(READ),
            may::<Machine>(OWN),
            reports::<Machine>(),
            may::<UpgradePolicy>(READ),
            may::<KubeadmConfig>(MAKE),
            may::<Metal3Machine>(MAKE),
            may::<Metal3MachineTemplate>(EDIT),
            may::<Metal3DataTemplate>(READ),
            may::<IpPool>(READ),
            // For a restore, which switches hosts off and deletes the Secret with its key.
            may::<BareMetalHost>(EDIT),
            may::<Secret>(OWN),
        ],
        Role::Infrastructure => vec![
            may::<Metal3Cluster>(EDIT),
            reports::<Metal3Cluster>(),
            may::<Metal3Machine>(EDIT),
            reports::<Metal3Machine>(),
            may::<Metal3MachineTemplate>(READ),
            may::<Metal3DataTemplate>(EDIT),
            reports::<Metal3DataTemplate>(),
            may::<Metal3DataClaim>(OWN),
            reports::<Metal3DataClaim>(),
            may::<Metal3Data>(OWN),
            reports::<Metal3Data>(),
            may::<Metal3Remediation>(EDIT),
            reports::<Metal3Remediation>(),
            may::<IpClaim>(OWN),
            may::<IpAddress>(READ),
            may::<contract::IpAddressClaim>(OWN),
            may::<contract::IpAddress>(READ),
            may::<BareMetalHost>(EDIT),
            may::<Cluster>(READ),
            may::<Machine>(READ),
            reports::<Machine>(),
            may::<MachineDeployment>(READ),
            may::<KubeadmControlPlane>(READ),
            may::<Secret>(MAKE),
        ],
        Role::Ipam => vec![
            may::<IpPool>(EDIT),
            reports::<IpPool>(),
            may::<IpClaim>(EDIT),
            reports::<IpClaim>(),
            may::<IpAddress>(OWN),
            may::<contract::IpAddressClaim>(EDIT),
            reports::<contract::IpAddressClaim>(),
            may::<contract::IpAddress>(OWN),
            may::<Cluster>(READ),
        ],
        Role::Upgrade => vec![
            may::<ClusterUpgrade>(EDIT),
            reports::<ClusterUpgrade>(),
            may::<KubeadmControlPlane>(EDIT),
            may::<MachineDeployment>(EDIT),
            may::<Metal3MachineTemplate>(ADD),
            may::<Metal3DataTemplate>(ADD),
            may::<KubeadmConfigTemplate>(ADD),
            // For the ledger of permits, and the clusters' turns.
            may::<Cluster>(EDIT),
            may::<UpgradePolicy>(EDIT),
            reports::<UpgradePolicy>(),
            may::<Metal3Remediation>(READ),
            // For updates in place.
            may::<Machine>(EDIT),
            may::<Metal3Machine>(EDIT),
            may::<MachineDrainRule>(READ),
            may::<MachineSet>(READ),
            may::<KubeadmConfig>(READ),
            may::<BareMetalHost>(READ),
            may::<IpPool>(READ),
            // For the checks of an upgrade that comes without stages.
            may::<IpAddress>(&["list"]),
            // The clusters' kubeconfigs. They are watched only once a cluster has a policy.
            may::<Secret>(READ),
        ],
    }
}

/// Apart from the role's own, since it must start whether or not these kinds are served.
fn snapshot_rules(role: Role) -> Vec<PolicyRule> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for kind in snapshot::kinds().into_iter().filter(|_| role == Role::Upgrade) {
        groups.entry(kind.group).or_default().push(kind.plural);
    }
    let list = |(group, plurals)| PolicyRule {
        api_groups: Some(vec![group]),
        resources: Some(plurals),
        verbs: vec!["list".into()],
        ..Default::default()
    };
    groups.into_iter().map(list).collect()
}

/// `create` can be limited to names only because the manager creates these by PUT and by server-side
/// apply, which carry the name in the URL.
fn runtime_rules(role: Role) -> Vec<PolicyRule> {
    let (namespace, lease) = role.lease();
    let mut rules = vec![
        may::<Event>(&["create", "patch"]),
        named(may::<Lease>(&["get", "create", "update"]), [lease]),
        named(may::<Namespace>(&["create", "patch"]), [namespace]),
    ];
    // To see whether upstream's controller runs.
    rules.extend(role.upstream().map(|_| may::<Pod>(&["list", "watch"])));
    rules
}

fn webhook_rules(installation: Installation) -> Vec<PolicyRule> {
    let crds = installation.kinds().into_iter().map(|kind| format!("{}.{}", kind.plural, kind.group));
    let mut rules = vec![
        named(may::<MutatingWebhookConfiguration>(EDIT), [installation.configuration()]),
        named(may::<ValidatingWebhookConfiguration>(EDIT), [installation.configuration()]),
        // For the caBundle of the conversion webhook.
        named(may::<CustomResourceDefinition>(EDIT), crds),
    ];
    if installation.roles().contains(&Role::ControlPlane) {
        rules.extend([may::<KubeadmControlPlane>(&["get"]), may::<Machine>(&["list"])]);
    }
    if installation.roles().contains(&Role::Upgrade) {
        rules.extend([may::<UpgradePolicy>(&["list"]), may::<Cluster>(&["list"])]);
    }
    rules
}

fn certificate_rules(installation: Installation) -> Vec<PolicyRule> {
    let keep = may::<Secret>(&["get", "list", "watch", "update"]);
    let keep = match installation {
        // The namespace is refit's own, and each --webhook-configuration has a Secret there.
        Installation::Own(_) => keep,
        Installation::Provider(..) => {
            named(keep, [webhooks::certificate_secret(&installation.configuration())])
        }
    };
    vec![may::<Secret>(&["create"]), keep]
}

fn may<K: Resource<DynamicType = ()>>(verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![K::group(&()).into()]),
        resources: Some(vec![K::plural(&()).into()]),
        verbs: verbs.iter().map(|verb| verb.to_string()).collect(),
        ..Default::default()
    }
}

fn reports<K: Resource<DynamicType = ()>>() -> PolicyRule {
    PolicyRule { resources: Some(vec![format!("{}/status", K::plural(&()))]), ..may::<K>(&["patch"]) }
}

fn named(rule: PolicyRule, names: impl IntoIterator<Item = impl Into<String>>) -> PolicyRule {
    PolicyRule { resource_names: Some(names.into_iter().map(Into::into).collect()), ..rule }
}

enum Scope {
    Cluster,
    Local,
}

/// A role, and its binding to the manager's ServiceAccount.
fn grant(installation: Installation, scope: Scope, job: &str, rules: &[PolicyRule]) -> Vec<Value> {
    const GROUP: &str = "rbac.authorization.k8s.io";
    let name = installation.rights(job);
    let (kind, metadata) = match scope {
        Scope::Cluster => ("ClusterRole", installation.metadata(&name)),
        Scope::Local => ("Role", installation.local_metadata(&name)),
    };
    vec![
        json!({ "apiVersion": format!("{GROUP}/v1"), "kind": kind, "metadata": metadata, "rules": rules }),
        json!({
            "apiVersion": format!("{GROUP}/v1"),
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": { "apiGroup": GROUP, "kind": kind, "name": name },
            "subjects": [{ "kind": "ServiceAccount", "namespace": installation.namespace(), "name": installation.account() }],
        }),
    ]
}
