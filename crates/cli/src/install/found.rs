//! What a management cluster has of refit, and of the providers that refit replaces.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::jiff::Timestamp;
use refit_api::keys::label;
use refit_controllers::manager::{Role, SYSTEM_NAMESPACE};
use refit_controllers::manifests::DEPLOYMENT;
use serde_json::Value;
use strum::VariantArray;

use super::crd::Crd;
use super::deployment::{Manager, replicas};
use super::server::{Id, Server, kind, text};

#[derive(Default)]
pub struct Found {
    pub now: Option<Timestamp>,
    /// Those of Cluster API's and Metal3's groups, by name.
    pub crds: BTreeMap<String, Value>,
    /// The manager's Deployment.
    pub manager: Option<Value>,
    /// Managers that someone has installed under other names.
    pub strays: Vec<Id>,
    /// The Deployments and webhook configurations of every provider.
    pub components: Vec<Value>,
    /// The objects of each CRD, by its name, once they have been [read](Self::read_objects).
    pub objects: BTreeMap<String, Vec<Value>>,
}

impl Found {
    pub async fn on(server: &Server) -> Result<Self> {
        let mut found = Self { now: Some(Timestamp::now()), ..Self::default() };
        for crd in server.list(&kind::<CustomResourceDefinition>(), "").await? {
            if ["cluster.x-k8s.io", "metal3.io"].iter().any(|domain| Crd(&crd).group().ends_with(domain)) {
                found.crds.insert(Crd(&crd).name().into(), crd);
            }
        }
        let own = format!("{}={},!{}", label::REFIT.0, label::REFIT.1, label::PROVIDER);
        for deployment in server.list(&kind::<Deployment>(), &own).await? {
            match Id::of(&deployment) {
                id if id.name == DEPLOYMENT && id.namespace.as_deref() == Some(SYSTEM_NAMESPACE) => {
                    found.manager = Some(deployment);
                }
                id => found.strays.push(id),
            }
        }
        for kind in [
            kind::<Deployment>(),
            kind::<MutatingWebhookConfiguration>(),
            kind::<ValidatingWebhookConfiguration>(),
        ] {
            found.components.extend(server.list(&kind, label::PROVIDER).await?);
        }
        Ok(found)
    }

    /// Reads the objects of the groups that a role defines: at the version that refit stores, if that is served.
    pub async fn read_objects(&mut self, server: &Server, own: &[Value]) -> Result<()> {
        for (name, crd) in self.crds.iter().filter(|(_, crd)| role_of(Crd(crd)).is_some()) {
            let readable =
                own.iter().map(Crd).find(|own| own.name() == name && Crd(crd).serves(own.storage()));
            self.objects
                .insert(name.clone(), server.list(&readable.unwrap_or(Crd(crd)).resource(), "").await?);
        }
        Ok(())
    }

    pub fn manager(&self) -> Option<Manager<'_>> {
        self.manager.as_ref().map(Manager)
    }

    pub fn all_objects(&self) -> impl Iterator<Item = &Value> {
        self.objects.values().flatten()
    }

    /// The components of the provider that does a role's work. Of the core providers, only refit's own
    /// does that of `upgrade`.
    pub fn rivals(&self, role: Role) -> impl Iterator<Item = &Value> {
        let competes =
            move |it: &&Value| provider(it) == role.provider() && (role.replaces() || has_own_label(it));
        self.components.iter().filter(competes)
    }

    /// Those that have not been stopped.
    pub fn active_rivals(&self, role: Role) -> impl Iterator<Item = &Value> {
        self.rivals(role).filter(|it| !Id::of(it).is::<Deployment>() || replicas(it) > 0)
    }
}

pub fn provider(object: &Value) -> &str {
    text(&object["metadata"]["labels"][label::PROVIDER])
}

pub fn has_own_label(object: &Value) -> bool {
    object["metadata"]["labels"][label::REFIT.0] == label::REFIT.1
}

/// The role whose group a CRD is of, unless another provider has put it there. A group that refit lacks, such as
/// that of ClusterResourceSets, goes with the provider that brought it.
pub fn role_of(crd: Crd<'_>) -> Option<Role> {
    match Role::defining(crd.group()) {
        Some(role) => ["", role.provider()].contains(&provider(crd.0)).then_some(role),
        None => Role::VARIANTS.iter().copied().find(|it| it.replaces() && it.provider() == provider(crd.0)),
    }
}
