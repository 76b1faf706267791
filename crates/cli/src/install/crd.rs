//! What a CustomResourceDefinition says, and whether one can take the place of another.

use kube::api::{ApiResource, GroupVersionKind};
use refit_planner::{Blocker, Code, words};
use serde_json::{Value, json};

use super::found::has_own_label;
use super::server::{Id, items, text};

/// cert-manager's injector would put upstream's authority back in the `caBundle`.
const INJECT_CA: &str = "cert-manager.io/inject-ca-from";
const KEEPS_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

#[derive(Clone, Copy)]
pub struct Crd<'a>(pub &'a Value);

impl<'a> Crd<'a> {
    pub fn name(self) -> &'a str {
        text(&self.0["metadata"]["name"])
    }

    pub fn group(self) -> &'a str {
        text(&self.0["spec"]["group"])
    }

    fn versions(self) -> impl Iterator<Item = &'a Value> {
        items(&self.0["spec"]["versions"])
    }

    fn version(self, name: &str) -> Option<&'a Value> {
        self.versions().find(|version| version["name"] == name)
    }

    pub fn serves(self, version: &str) -> bool {
        self.version(version).is_some_and(|version| version["served"] == true)
    }

    /// The version that objects are written in.
    pub fn storage(self) -> &'a str {
        self.versions()
            .find(|version| version["storage"] == true)
            .map_or("", |version| text(&version["name"]))
    }

    /// Whether some objects may still be stored in another.
    pub fn is_mixed(self) -> bool {
        items(&self.0["status"]["storedVersions"]).any(|version| version != self.storage())
    }

    pub fn resource(self) -> ApiResource {
        let names = &self.0["spec"]["names"];
        let kind = GroupVersionKind::gvk(self.group(), self.storage(), text(&names["kind"]));
        ApiResource::from_gvk_with_plural(&kind, text(&names["plural"]))
    }

    /// Whether it only stores objects, for a kind that refit has no controller of.
    pub fn is_placeholder(self) -> bool {
        self.versions().all(|version| schema(version)[KEEPS_UNKNOWN] == true)
    }

    /// Whether it is refit's, and converted by the same server as `own`.
    pub fn is_like(self, own: Crd<'_>) -> bool {
        let service =
            |crd: &Value| crd.pointer("/spec/conversion/webhook/clientConfig/service/name").cloned();
        has_own_label(self.0) && service(self.0) == service(own.0)
    }

    /// Removes from another provider's CRD what applying this one would leave in it.
    pub fn claim(self, theirs: &mut Value) {
        json_patch::merge(theirs, &json!({"metadata": {"annotations": {INJECT_CA: null}}}));
        theirs["spec"] = self.0["spec"].clone();
    }

    /// Why it may not take the place of `present`, whose objects would lose fields or become unreadable.
    pub fn objection(self, present: Crd<'_>) -> Option<Blocker> {
        let stored = items(&present.0["status"]["storedVersions"]).map(text);
        let unknown: Vec<_> = stored.filter(|version| self.version(version).is_none()).collect();
        let lost = self.drops_from(present);
        let (cause, remedy) = if !unknown.is_empty() {
            let cause =
                format!("objects are stored as {}, which this refit cannot read", words::list(unknown));
            (cause, "use a newer refit or, for an old version, let its provider migrate the objects first")
        } else if !lost.is_empty() {
            let cause =
                format!("it has {}, which this refit lacks and the API server would drop", words::list(lost));
            (cause, "use a newer refit, or leave this role out with --roles")
        } else if !present.serves(self.storage()) {
            return Some(present.too_old(self.storage()));
        } else {
            return None;
        };
        Some(Blocker::new(Code::CrdIncompatible, Id::of(present.0).to_string(), cause, remedy))
    }

    pub fn too_old(self, needed: &str) -> Blocker {
        let (cause, remedy) =
            (format!("it does not serve {needed}"), "first upgrade its provider to a release that does");
        Blocker::new(Code::CrdIncompatible, Id::of(self.0).to_string(), cause, remedy)
    }

    /// The fields of `other` that it would prune, in the versions that both have.
    pub fn drops_from(self, other: Crd<'_>) -> Vec<String> {
        let mut lost = Vec::new();
        for theirs in
            other.versions().filter(|version| version["served"] == true || version["storage"] == true)
        {
            if let Some(ours) = self.version(text(&theirs["name"])) {
                for part in ["spec", "status"] {
                    let [theirs_part, ours_part] = [theirs, ours].map(|it| &schema(it)["properties"][part]);
                    if !theirs_part.is_null() && schema(ours)[KEEPS_UNKNOWN] != true {
                        compare(
                            theirs_part,
                            ours_part,
                            &format!("{} {part}", text(&theirs["name"])),
                            &mut lost,
                        );
                    }
                }
            }
        }
        lost
    }
}

/// Whether an object has anything at a path such as those of [`Crd::drops_from`], less the version.
pub fn is_set(object: &Value, path: &str) -> bool {
    let found = path.replace("[]", ".*").split('.').fold(vec![object], |values, step| {
        let within = values.into_iter().flat_map(|value| match (step, value) {
            ("*", Value::Array(elements)) => elements.iter().collect(),
            ("*", Value::Object(fields)) => fields.values().collect(),
            _ => Vec::from_iter(value.get(step)),
        });
        within.collect()
    });
    !found.is_empty()
}

fn schema(version: &Value) -> &Value {
    &version["schema"]["openAPIV3Schema"]
}

fn compare(theirs: &Value, ours: &Value, path: &str, lost: &mut Vec<String>) {
    let retyped = !theirs["type"].is_null() && !ours["type"].is_null() && theirs["type"] != ours["type"];
    if ours.is_null() || retyped {
        return lost.push(path.into());
    }
    let keeps_all = ours[KEEPS_UNKNOWN] == true || ours["additionalProperties"] == true;
    if theirs[KEEPS_UNKNOWN] == true && !keeps_all {
        lost.push(format!("{path}.*"));
    }
    let fields = theirs["properties"].as_object().into_iter().flatten();
    let fields = fields.map(|(name, theirs)| (format!(".{name}"), theirs, &ours["properties"][name]));
    let elements = [("items", "[]"), ("additionalProperties", ".*")]
        .map(|(key, mark)| (mark.into(), &theirs[key], &ours[key]));
    for (step, theirs, ours) in fields.chain(elements) {
        if theirs.is_object() && (ours.is_object() || !keeps_all) {
            compare(theirs, ours, &format!("{path}{step}"), lost);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crd(version: &str, spec: Value) -> Value {
        let schema = json!({"openAPIV3Schema": {"properties": {"spec": spec}}});
        let version = json!({"name": version, "served": true, "storage": true, "schema": schema});
        json!({"spec": {"versions": [version]}, "status": {"storedVersions": [version["name"]]}})
    }

    #[test]
    fn a_field_is_lost_if_it_is_missing_or_of_another_type_and_nothing_keeps_it() {
        let fields = |fields| json!({"type": "object", "properties": fields});
        let list = |item| json!({"type": "array", "items": item});
        let (word, open) = (json!({"type": "string"}), json!({KEEPS_UNKNOWN: true}));
        let map = json!({"type": "object", "additionalProperties": word});
        let theirs = json!({"a": list(fields(json!({"b": word, "c": word}))), "d": word, "e": map, "f": open, "g": map});
        let ours = json!({"a": list(fields(json!({"b": word}))), "d": {"type": "integer"}, "e": open, "f": fields(json!({})), "g": fields(json!({})), "h": word});
        let (theirs, ours) = (crd("v1", fields(theirs)), crd("v1", fields(ours)));
        assert_eq!(
            Crd(&ours).drops_from(Crd(&theirs)),
            ["v1 spec.a[].c", "v1 spec.d", "v1 spec.f.*", "v1 spec.g.*"]
        );
        assert_eq!(Crd(&ours).objection(Crd(&ours)), None);

        let object = json!({"spec": {"a": [{"b": ""}, {"c": ""}], "f": {}, "g": {"h": ""}}});
        let paths = ["spec.a[].c", "spec.d", "spec.f.*", "spec.g.*"];
        assert_eq!(paths.map(|path| is_set(&object, path)), [true, false, false, true]);
    }

    #[test]
    fn a_stored_version_must_be_known_and_ours_must_be_served() {
        let (old, mut new) = (crd("v1", json!({})), crd("v2", json!({})));
        assert!(Crd(&new).objection(Crd(&old)).unwrap().message.contains("stored as v1"));
        new["spec"]["versions"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "v1", "served": true, "schema": old["spec"]["versions"][0]["schema"]}));
        assert_eq!(Crd(&new).objection(Crd(&old)).unwrap().message, "it does not serve v2");
    }
}
