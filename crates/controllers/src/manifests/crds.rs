//! The CustomResourceDefinitions. BareMetalHost's belongs to baremetal-operator, and is not among them.

use std::iter;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, JSON};
use kube::api::ApiResource;
use kube::core::object::HasSpec;
use kube::{CustomResourceExt, ResourceExt};
use refit_api::bootstrap::{KubeadmConfig, KubeadmConfigTemplate};
use refit_api::cluster::{
    Cluster, Machine, MachineDeployment, MachineDrainRule, MachineHealthCheck, MachineSet,
};
use refit_api::control_plane::{KubeadmControlPlane, KubeadmControlPlaneTemplate};
use refit_api::conversion::{History, child_schemas};
use refit_api::ipam::{IpAddress, IpClaim, IpPool, contract};
use refit_api::metal3::{
    Metal3Cluster, Metal3ClusterTemplate, Metal3Data, Metal3DataClaim, Metal3DataTemplate, Metal3Machine,
    Metal3MachineTemplate, Metal3Remediation, Metal3RemediationTemplate,
};
use refit_api::policy::UpgradePolicy;
use refit_api::upgrade::ClusterUpgrade;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Manifest, WEBHOOK_SERVICE, labels};
use crate::manager::SYSTEM_NAMESPACE;
use crate::webhooks::CONVERT_PATH;

/// A kind, and the way to its CRD, which takes too long to make at every start.
type Served = (ApiResource, fn() -> CustomResourceDefinition);

fn all() -> [Served; 26] {
    [
        plain::<Cluster>(),
        plain::<Machine>(),
        plain::<MachineSet>(),
        plain::<MachineDeployment>(),
        plain::<MachineHealthCheck>(),
        plain::<MachineDrainRule>(),
        plain::<contract::IpAddressClaim>(),
        plain::<contract::IpAddress>(),
        plain::<KubeadmControlPlane>(),
        with_optional_spec::<KubeadmControlPlaneTemplate>(),
        with_optional_spec::<KubeadmConfig>(),
        with_optional_spec::<KubeadmConfigTemplate>(),
        with_optional_spec::<Metal3Cluster>(),
        with_optional_spec::<Metal3Machine>(),
        plain::<Metal3MachineTemplate>(),
        with_optional_spec::<Metal3ClusterTemplate>(),
        with_optional_spec::<Metal3DataTemplate>(),
        with_optional_spec::<Metal3DataClaim>(),
        with_optional_spec::<Metal3Data>(),
        with_optional_spec::<Metal3Remediation>(),
        with_optional_spec::<Metal3RemediationTemplate>(),
        with_optional_spec::<IpPool>(),
        with_optional_spec::<IpClaim>(),
        with_optional_spec::<IpAddress>(),
        plain::<ClusterUpgrade>(),
        with_optional_spec::<UpgradePolicy>(),
    ]
}

fn plain<K: CustomResourceExt>() -> Served {
    (K::api_resource(), K::crd)
}

/// Upstream lets these kinds go without a spec. The API server fills in an empty one, so that they parse.
fn with_optional_spec<K: CustomResourceExt + HasSpec<Spec: Default + Serialize>>() -> Served {
    (K::api_resource(), || {
        let mut crd = K::crd();
        let schemas =
            crd.spec.versions.iter_mut().filter_map(|v| v.schema.as_mut()?.open_api_v3_schema.as_mut());
        for spec in schemas.filter_map(|schema| schema.properties.as_mut()?.get_mut("spec")) {
            spec.default = Some(JSON(json!(K::Spec::default())));
        }
        crd
    })
}

pub(crate) fn served_kinds() -> [ApiResource; 26] {
    all().map(|(kind, _)| kind)
}

pub(super) fn manifests() -> Vec<Manifest> {
    let manifest = |crd: CustomResourceDefinition| {
        let mut object = json!(crd);
        let stored = &mut object["spec"]["versions"][0];
        follow_conventions(&mut stored["schema"]["openAPIV3Schema"]);
        let stored = stored.clone();
        let history = History::of(&crd.spec.group, &crd.spec.names.kind);

        // These tell a core which of a provider's API versions meet each contract.
        let mut labels = labels();
        labels["cluster.x-k8s.io/v1beta2"] = stored["name"].clone();
        labels["cluster.x-k8s.io/v1beta1"] = history.map_or(stored["name"].clone(), |_| json!("v1beta1"));
        object["metadata"]["labels"] = labels;

        if let Some(history) = history {
            let earlier = history.served.iter().rev().map(|name| earlier_version(name, history, &stored));
            object["spec"]["versions"] = iter::once(stored.clone()).chain(earlier).collect();
            let service =
                json!({ "namespace": SYSTEM_NAMESPACE, "name": WEBHOOK_SERVICE, "path": CONVERT_PATH });
            object["spec"]["conversion"] = json!({
                "strategy": "Webhook",
                "webhook": { "clientConfig": { "service": service }, "conversionReviewVersions": ["v1"] },
            });
        }
        (format!("crd/{}.yaml", crd.name_any()), vec![object])
    };
    all().map(|(_, crd)| manifest(crd())).into()
}

fn earlier_version(name: &str, history: History, stored: &Value) -> Value {
    let mut version = stored.clone();
    version["name"] = json!(name);
    version["storage"] = json!(false);
    version["deprecated"] = json!(true);
    version["schema"]["openAPIV3Schema"] = history.schema(&stored["schema"]["openAPIV3Schema"]);
    // The others read fields that have moved. kubectl shows the stored version unless it is told otherwise.
    if let Some(Value::Array(columns)) = version.get_mut("additionalPrinterColumns") {
        columns.retain(|column| {
            let path = column["jsonPath"].as_str().unwrap_or_default();
            path.starts_with(".metadata.") || path == ".status.phase"
        });
    }
    version
}

/// Turns a schema derived from Rust types into one that behaves as upstream's do.
fn follow_conventions(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    // The API server drops a null where the field is not nullable, and Go clients expect that.
    keywords.remove("nullable");
    if let Some(Value::Array(choices)) = keywords.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    child_schemas(schema).for_each(follow_conventions);
}
