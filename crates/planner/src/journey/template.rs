//! The templates that a stage creates.

use kube::{Resource, ResourceExt};
use refit_api::Version;
use refit_api::bootstrap::KubeadmConfigTemplate;
use refit_api::keys::fnv1a;
use refit_api::metal3::{Image, Metal3DataTemplate, Metal3MachineTemplate};
use refit_api::upgrade::{Revision, TargetImage};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{image, normal, ownership};
use crate::inventory::{Inventory, is};
use crate::{Blocker, Code};

pub(super) const MACHINE: &str = "Metal3MachineTemplate";
pub(super) const DATA: &str = "Metal3DataTemplate";
pub(super) const CONFIG: &str = "KubeadmConfigTemplate";

/// Tests for the only kinds that a stage may create.
pub(crate) const TEMPLATE_KINDS: [fn(&Value) -> bool; 3] =
    [is::<Metal3MachineTemplate>, is::<Metal3DataTemplate>, is::<KubeadmConfigTemplate>];

/// So that a name also fits in a label.
const LONGEST_NAME: usize = 63;

pub(super) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub(super) fn kind(object: &Value) -> &str {
    object["kind"].as_str().unwrap_or_default()
}

pub(super) fn title(object: &Value) -> String {
    format!("{}/{}", kind(object), name(object))
}

pub(super) fn missing(owner: &str, kind: &str, name: &str) -> Blocker {
    let message = format!("it would refer to {kind}/{name}, which does not exist");
    Blocker::new(Code::ReferenceMissing, owner, message, "create that template, or correct the reference")
}

/// The kinds and names of the templates that a revision names itself.
pub(crate) fn references(revision: &Revision) -> impl Iterator<Item = (&'static str, &str)> {
    let config = revision.config_template.as_deref().map(|name| (CONFIG, name));
    [(MACHINE, revision.machine_template.as_str())].into_iter().chain(config)
}

pub(super) fn data_template(machine_template: &Value) -> Option<&str> {
    machine_template["spec"]["template"]["spec"]["dataTemplate"]["name"]
        .as_str()
        .filter(|name| !name.is_empty())
}

/// Whether two templates of one kind make the same machines, whatever defaults either has been given.
pub fn same_template(a: &Value, b: &Value) -> bool {
    normal::template(a).is_some_and(|a| Some(a) == normal::template(b))
}

/// A template as it is to be created: without what the API server and controllers add.
pub(super) fn as_manifest(template: &Value, cluster: &Inventory) -> Value {
    let mut metadata = json!({ "name": name(template) });
    if let Some(namespace) = cluster.cluster.namespace() {
        metadata["namespace"] = namespace.into();
    }
    for map in ["labels", "annotations"] {
        let all = template["metadata"][map].as_object().into_iter().flatten();
        let own = all.filter(|(key, _)| *key != "kubectl.kubernetes.io/last-applied-configuration");
        let own: Map<_, _> = own.map(|(key, value)| (key.clone(), value.clone())).collect();
        if !own.is_empty() {
            metadata[map] = own.into();
        }
    }
    json!({ "apiVersion": template["apiVersion"], "kind": template["kind"], "metadata": metadata, "spec": template["spec"] })
}

/// A copy of a Metal3MachineTemplate with another image, or `None` if it has that image. Its name is
/// free, or belongs to its equal.
pub(super) fn with_image(
    cluster: &Inventory,
    pattern: &Value,
    version: Option<&Version>,
    wanted: &TargetImage,
) -> Option<Value> {
    let old = Image::deserialize(&pattern["spec"]["template"]["spec"]["image"]).ok();
    let new = image::replacing(old.as_ref(), wanted);
    if old.as_ref() == Some(&new) {
        return None;
    }
    let Image { url, checksum, checksum_type, disk_format } = new;
    let image =
        json!({ "url": url, "checksum": checksum, "checksumType": checksum_type, "diskFormat": disk_format });
    let mut copy = as_manifest(pattern, cluster);
    copy["apiVersion"] = json!(Metal3MachineTemplate::api_version(&()));
    json_patch::merge(&mut copy, &json!({ "spec": { "template": { "spec": { "image": image } } } }));
    ownership::disown(&mut copy);

    let mut contents = normal::template(&copy).unwrap_or_default();
    contents.sort_all_objects();
    // With the cluster's name, since a template is deleted with the cluster that uses it.
    let seed = format!("{} {contents}", cluster.cluster.name_any());
    let names = (0u32..)
        .map(|attempt| derived(name(pattern), version, fnv1a(format!("{seed} {attempt}").as_bytes())));
    let usable = |name: &String| {
        cluster.raw(MACHINE, name).is_none_or(|existing| {
            same_template(existing, &copy) && existing["metadata"]["deletionTimestamp"].is_null()
        })
    };
    let free = names.into_iter().find(usable)?;
    copy["metadata"]["name"] = free.into();
    Some(copy)
}

/// As in `workers-v1-34-3-5f1c09ab`. A version in the old name is left out.
fn derived(old: &str, version: Option<&Version>, hash: u32) -> String {
    let version = version.map(|version| format!("-{}", version.release()).replace('.', "-"));
    let suffix = format!("{}-{hash:08x}", version.unwrap_or_default());

    let mut parts: Vec<_> = old.split(['-', '.']).filter(|part| !part.is_empty()).collect();
    let is_hash = |part: &&str| part.len() == 8 && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    parts.pop_if(|last| is_hash(last));
    let is_number = |part: &str| part.parse::<u32>().is_ok();
    let is_version =
        |run: &[&str]| matches!(run, ["v1" | "1", minor, patch] if is_number(minor) && is_number(patch));
    if let Some(start) = parts.windows(3).rposition(is_version) {
        parts.drain(start..start + 3);
    }
    let stem = if parts.is_empty() { "image".into() } else { parts.join("-") };
    let stem: String = stem.chars().take(LONGEST_NAME.saturating_sub(suffix.len()).max(1)).collect();
    format!("{}{suffix}", stem.trim_end_matches('-'))
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;
    use crate::properties::config;

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn a_derived_name_is_valid_and_does_not_grow(
            old in r"[a-z0-9]{1,30}([-.]([a-z0-9]{1,30}|v1-33-4|5f1c09ab)){0,5}",
            minor in 0..200_u64,
            hash in any::<u32>(),
        ) {
            let version = Version::new(1, minor, 3);
            let name = derived(&old, Some(&version), hash);
            assert!(name.len() <= LONGEST_NAME && refit_api::admission::is_subdomain(&name), "{name}");
            assert_eq!(derived(&name, Some(&version), hash), name);
        }
    }
}
