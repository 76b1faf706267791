//! The kinds that a plan is made from.

use std::sync::{LazyLock, OnceLock};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use kube::api::ApiResource;
use refit_api::admission::{self, Admit, Finding};
use refit_api::bootstrap::{KubeadmConfig, KubeadmConfigTemplate};
use refit_api::cluster::{Cluster, Machine, MachineDeployment, MachineDrainRule, MachineSet};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::conversion::{CURRENT, History};
use refit_api::host::BareMetalHost;
use refit_api::ipam::{IpAddress, IpPool};
use refit_api::metal3::{Metal3Cluster, Metal3DataTemplate, Metal3Machine, Metal3MachineTemplate};
use refit_api::policy::UpgradePolicy;
use refit_api::upgrade::ClusterUpgrade;
use refit_controllers::webhooks::additions;
use refit_planner::policy;
use refit_planner::words::closest;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Mistake;
use super::fields::Schemas;

const EARLIER: &str = "v1beta1";
const METADATA: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Gives an object its defaults and says why admission would refuse it, given the one that it replaces.
type Admission = fn(&mut Value, Option<&Value>) -> Result<Vec<Finding>, Mistake>;

pub(super) struct Kind {
    pub resource: ApiResource,
    pub parse: fn(&Value) -> Result<(), Mistake>,
    pub admit: Option<Admission>,
    crd: fn() -> CustomResourceDefinition,
    /// The current schema, and the earlier one if there is one.
    schemas: OnceLock<(Value, Option<Value>)>,
}

static KINDS: LazyLock<[Kind; 17]> = LazyLock::new(|| {
    [
        Kind::admitted::<Cluster>(),
        Kind::admitted::<KubeadmControlPlane>(),
        Kind::admitted::<MachineDeployment>(),
        Kind::admitted::<MachineSet>(),
        Kind::admitted::<Machine>(),
        Kind::admitted::<MachineDrainRule>(),
        Kind::admitted::<KubeadmConfig>(),
        Kind::admitted::<KubeadmConfigTemplate>(),
        Kind::admitted::<Metal3Cluster>(),
        Kind::admitted::<Metal3Machine>(),
        Kind::admitted::<Metal3MachineTemplate>(),
        Kind::admitted::<Metal3DataTemplate>(),
        Kind::admitted::<IpPool>(),
        Kind::of::<IpAddress>(),
        Kind::of::<BareMetalHost>(),
        Kind::of::<ClusterUpgrade>(),
        Kind { admit: Some(admit_policy), ..Kind::of::<UpgradePolicy>() },
    ]
});

impl Kind {
    fn of<K: CustomResourceExt + DeserializeOwned>() -> Self {
        let parse = |object: &Value| typed::<K>(object).map(drop);
        Self { resource: K::api_resource(), parse, admit: None, crd: K::crd, schemas: OnceLock::new() }
    }

    fn admitted<K: CustomResourceExt + DeserializeOwned + Serialize + Admit>() -> Self {
        Self { admit: Some(admit::<K>), ..Self::of::<K>() }
    }

    /// `None` for a version that refit has no schema of.
    pub fn schemas(&self, version: &str) -> Option<Schemas<'_>> {
        let ApiResource { group, kind, .. } = &self.resource;
        let (current, earlier) = self.schemas.get_or_init(|| {
            let current = json!((self.crd)().spec.versions)[0]["schema"]["openAPIV3Schema"].take();
            let earlier = History::of(group, kind).map(|history| history.schema(&current));
            (whole(current), earlier.map(whole))
        });
        let complete = kind != "BareMetalHost";
        if version == self.resource.version {
            return Some(Schemas { own: current, other: earlier.as_ref().map(|it| (EARLIER, it)), complete });
        }
        let own = earlier.as_ref().filter(|_| version == EARLIER)?;
        Some(Schemas { own, other: Some((CURRENT, current)), complete })
    }
}

/// Adds what every object has. A status is a controller's work, so its fields are not looked at.
fn whole(mut schema: Value) -> Value {
    let fields = &mut schema["properties"];
    for name in ["apiVersion", "kind", "status"] {
        fields[name] = json!({});
    }
    fields["metadata"] =
        json!({ "properties": METADATA.into_iter().map(|name| (name, json!({}))).collect::<Value>() });
    schema
}

fn admit<K: Admit + DeserializeOwned + Serialize>(
    object: &mut Value,
    old: Option<&Value>,
) -> Result<Vec<Finding>, Mistake> {
    let (written, old) = (typed::<K>(object)?, old.and_then(|old| K::deserialize(old).ok()));
    let defaulted = admission::defaulted(old.as_ref(), &written);
    let defaults = additions(object, &json!(written), &json!(defaulted));
    json_patch::patch(object, &defaults)
        .map_err(|error| Mistake::new("", error.to_string(), "correct it"))?;
    Ok(admission::review(old.as_ref(), &defaulted).refusals)
}

fn admit_policy(object: &mut Value, _old: Option<&Value>) -> Result<Vec<Finding>, Mistake> {
    Ok(policy::review(&typed(object)?).refusals)
}

/// Reads a value as a `K`, or says which field is of the wrong type, in a manifest's terms.
pub fn typed<K: DeserializeOwned>(value: &Value) -> Result<K, Mistake> {
    // Keeping track of the path costs more than the reading does.
    K::deserialize(value).or_else(|_| serde_path_to_error::deserialize(value)).map_err(|error| {
        let field = error.path().to_string().trim_start_matches('.').to_owned();
        let said = error.inner().to_string().replace("sequence", "list");
        let Some((found, wanted)) = said.rsplit_once(", expected ") else {
            let remedy = if said.starts_with("missing") { "add it" } else { "correct it" };
            return Mistake::new(field, said, remedy);
        };
        let scalar = !found.ends_with("map") && !found.ends_with("list");
        let wanted = match wanted {
            "i32" | "i64" | "u32" | "u64" | "u16" => "a whole number",
            "a boolean" => "true or false",
            "a string" if scalar => "a string, in quotes",
            "a list" => "a list, with `- ` before each item",
            _ if wanted.starts_with("struct ") || wanted == "a map" => "fields, indented below it",
            _ => wanted,
        };
        Mistake::new(field, found.replace("unknown variant", "there is no choice"), format!("write {wanted}"))
    })
}

pub(super) fn group_and_version(object: &Value) -> (&str, &str) {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    api_version.split_once('/').unwrap_or(("", api_version))
}

fn is_our_group(group: &str) -> bool {
    group.ends_with("cluster.x-k8s.io") || group.ends_with("metal3.io")
}

pub(super) fn find(object: &Value) -> Option<&'static Kind> {
    let (group, _) = group_and_version(object);
    KINDS.iter().find(|known| object["kind"] == known.resource.kind && group == known.resource.group)
}

pub fn is_known(object: &Value) -> bool {
    find(object).is_some()
}

/// Whether a document that lacks one of the two was meant as an object of these kinds.
pub(super) fn resembles_ours(api_version: Option<&str>, kind: Option<&str>) -> bool {
    api_version.and_then(|version| version.split_once('/')).is_some_and(|(group, _)| is_our_group(group))
        || KINDS.iter().any(|known| kind == Some(&known.resource.kind))
}

/// Why an object of no known kind seems meant as one. Passing over it would leave machines out of the plan.
pub(super) fn misnamed(object: &Value) -> Option<Mistake> {
    let ((group, _), kind) = (group_and_version(object), object["kind"].as_str()?);
    let Some(meant) = closest(kind, KINDS.iter().map(|known| &*known.resource.kind)) else {
        return impossible(group, kind);
    };
    let ApiResource { group: home, api_version, .. } =
        &KINDS.iter().find(|known| known.resource.kind == meant)?.resource;
    if kind != meant {
        let cause = format!("{group} has no kind {kind:?}");
        return (group == home)
            .then(|| Mistake::new("kind", cause, format!("write {meant}, if that was meant")))
            .or_else(|| impossible(group, kind));
    }
    // Other projects have a Cluster, a Machine and an IPPool too, and Cluster API has its own IPAddress.
    let astray = group.is_empty() || is_our_group(group) || closest(group, [&**home]).is_some();
    let cause = format!("{} has no kind {kind}", object["apiVersion"]);
    (astray && group != "ipam.cluster.x-k8s.io")
        .then(|| Mistake::new("apiVersion", cause, format!("write {api_version}")))
}

/// Other providers add kinds to Cluster API's groups, but none to refit's, and none that is not an ASCII word.
fn impossible(group: &str, kind: &str) -> Option<Mistake> {
    let remedy = if group == UpgradePolicy::api_resource().group {
        "write ClusterUpgrade or UpgradePolicy"
    } else if is_our_group(group) && !kind.chars().all(|it| it.is_ascii_alphanumeric() || it == '-') {
        "write it in ASCII letters and digits"
    } else {
        return None;
    };
    Some(Mistake::new("kind", format!("{group} has no kind {kind:?}"), remedy))
}
