//! Label and field selectors.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use super::store::Fields;

/// Whether an object's labels match a selector from a spec. A missing selector matches nothing.
pub fn selects(selector: &Value, object: &Value) -> bool {
    let selector = LabelSelector::deserialize(selector).ok().and_then(|typed| Selector::try_from(typed).ok());
    let labels = Deserialize::deserialize(&object["metadata"]["labels"]).unwrap_or_default();
    selector.is_some_and(|selector| selector.matches(&labels))
}

/// Whether an object matches the `labelSelector` of a request.
pub fn labels_match(selector: &str, object: &Value) -> bool {
    terms(selector).all(|term| holds(term, |key| object["metadata"]["labels"][key].as_str()))
}

/// Whether an object matches the `fieldSelector` of a request.
pub fn fields_match(selector: &str, object: &Value) -> bool {
    let field = |path: &str| Some(path.split('.').fold(object, |value, key| &value[key]).text());
    terms(selector).all(|term| holds(term, field))
}

/// Splits at the commas that are not within a set.
fn terms(selector: &str) -> impl Iterator<Item = &str> {
    let mut in_set = false;
    let separates = move |character| {
        in_set = character == '(' || (in_set && character != ')');
        character == ',' && !in_set
    };
    selector.split(separates).map(str::trim).filter(|term| !term.is_empty())
}

fn holds<'a>(term: &str, lookup: impl Fn(&str) -> Option<&'a str>) -> bool {
    let among = |key: &str, set: &str| {
        let mut values = set.trim_matches([' ', '(', ')', '=']).split(',');
        lookup(key.trim()).is_some_and(|actual| values.any(|value| value.trim() == actual))
    };
    if let Some((key, set)) = term.split_once("!=").or_else(|| term.split_once(" notin ")) {
        !among(key, set)
    } else if let Some((key, set)) = term.split_once('=').or_else(|| term.split_once(" in ")) {
        among(key, set)
    } else if let Some(key) = term.strip_prefix('!') {
        lookup(key).is_none()
    } else {
        lookup(term).is_some()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_operator_is_understood() {
        let pod = json!({"metadata": {"labels": {"app": "web", "role": ""}}, "spec": {"nodeName": "a"}});
        for selector in ["", "app=web", "app==web,role", "app in (db, web),!tier", "tier!=x", "role="] {
            assert!(labels_match(selector, &pod), "{selector}");
        }
        for selector in ["app=db", "app!=web", "app notin (db,web)", "tier", "!role", "app=web,tier="] {
            assert!(!labels_match(selector, &pod), "{selector}");
        }
        assert!(fields_match("spec.nodeName=a,status.phase!=Failed", &pod));
        assert!(!fields_match("spec.nodeName=", &pod));
    }
}
