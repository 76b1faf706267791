//! The two ways in which refit is installed, and what its objects are called in each.

use kube::api::ApiResource;
use refit_api::keys::label;
use serde_json::{Value, json};

use super::{DEPLOYMENT, WEBHOOK_SERVICE, labels, served_kinds};
use crate::manager::{Role, SYSTEM_NAMESPACE, Upstream};
use crate::webhooks::CONFIGURATION;

#[derive(Clone, Copy)]
pub(super) enum Installation<'a> {
    /// These roles in one Deployment. The names are the same for any, so that more roles can be added.
    Own(&'a [Role]),
    /// One role, where clusterctl would put the upstream controller that it replaces.
    Provider(Role, Upstream),
}

impl Installation<'_> {
    pub(super) fn roles(self) -> Vec<Role> {
        match self {
            Self::Own(roles) => roles.into(),
            Self::Provider(Role::Core, _) => vec![Role::Core, Role::Upgrade],
            Self::Provider(role, _) => vec![role],
        }
    }

    /// Beside upstream, the kinds that have webhooks are upstream's to admit.
    pub(super) fn has_webhooks(self) -> bool {
        self.roles().into_iter().any(Role::replaces)
    }

    /// The kinds whose webhooks come with it. ClusterUpgrade has none, so that it works beside upstream.
    pub(super) fn kinds(self) -> Vec<ApiResource> {
        let own =
            |kind: &ApiResource| self.roles().iter().any(|role| role.replaces() && role.defines(&kind.group));
        served_kinds().into_iter().filter(own).collect()
    }

    pub(super) fn namespace(self) -> &'static str {
        match self {
            Self::Own(_) => SYSTEM_NAMESPACE,
            Self::Provider(_, upstream) => upstream.namespace,
        }
    }

    pub(super) fn deployment(self) -> &'static str {
        match self {
            Self::Own(_) => DEPLOYMENT,
            Self::Provider(_, upstream) => upstream.deployment,
        }
    }

    /// Never upstream's name, since `clusterctl delete` leaves upstream's bindings behind.
    pub(super) fn account(self) -> String {
        match self {
            Self::Own(_) => self.deployment().into(),
            Self::Provider(role, _) => format!("refit-{role}"),
        }
    }

    /// The name of both webhook configurations.
    pub(super) fn configuration(self) -> String {
        match self {
            Self::Own(_) => CONFIGURATION.into(),
            Self::Provider(role, _) => format!("{CONFIGURATION}-{role}"),
        }
    }

    /// `hack/release-manifests.sh` puts a provider's in its CRDs.
    pub(super) fn service(self) -> String {
        match self {
            Self::Own(_) => WEBHOOK_SERVICE.into(),
            Self::Provider(role, _) => format!("refit-{role}-webhook"),
        }
    }

    /// The name of a set of rights. clusterctl deletes those only whose names begin with the namespace's.
    pub(super) fn rights(self, job: &str) -> String {
        match self {
            Self::Own(_) => format!("refit-{job}"),
            Self::Provider(..) => format!("{}-refit-{job}", self.namespace()),
        }
    }

    /// clusterctl would add the provider's label everywhere but on the pods, where metal3-dev-env looks.
    pub(super) fn labels(self) -> Value {
        let mut labels = labels();
        if let Self::Provider(_, upstream) = self {
            labels[label::PROVIDER] = upstream.provider.into();
        }
        labels
    }

    pub(super) fn metadata(self, name: &str) -> Value {
        json!({ "name": name, "labels": self.labels() })
    }

    pub(super) fn local_metadata(self, name: &str) -> Value {
        json!({ "name": name, "namespace": self.namespace(), "labels": self.labels() })
    }
}
