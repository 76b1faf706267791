//! Which workloads call which. A Service reaches only its own cluster's pods, so a caller needs its callee
//! beside it. All that can be known is whose settings name whose Service.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::holdings::{Holdings, Item, Key, decoded, each, text};
use super::workload;

#[derive(Default)]
pub(super) struct Calls<'a>(BTreeMap<&'a Key, BTreeSet<&'a Key>>);

impl<'a> Calls<'a> {
    pub fn among(holdings: &'a Holdings, roots: impl Iterator<Item = &'a Item>) -> Self {
        let pods =
            Vec::from_iter(roots.filter_map(|root| Some((&root.key, workload::template(holdings, root)?))));
        let mut behind = BTreeMap::<(&str, &str), Vec<&Key>>::new();
        for service in holdings.of_kind(("", "Service")) {
            let selected = pods.iter().filter(|(key, pod)| selects(service, &key.namespace, pod));
            behind
                .insert((&service.key.name, &service.key.namespace), selected.map(|(key, _)| *key).collect());
        }
        let mut calls = Self::default();
        for (caller, pod) in &pods {
            let settings = settings(holdings, &caller.namespace, pod);
            let names = settings.iter().flat_map(|text| service_names(text, &caller.namespace));
            let callees =
                names.filter_map(|name| behind.get(&name)).flatten().filter(|callee| *callee != caller);
            calls.0.insert(caller, callees.copied().collect());
        }
        calls
    }

    /// Each caller with each of its callees.
    pub fn pairs(&self) -> impl Iterator<Item = (&'a Key, &'a Key)> {
        self.0.iter().flat_map(|(caller, callees)| callees.iter().map(|callee| (*caller, *callee)))
    }

    /// All that the callers for which `counts` holds need, directly or through others.
    pub fn needed_by(&self, counts: impl Fn(&Key) -> bool) -> BTreeSet<&'a Key> {
        let mut open = Vec::from_iter(self.0.keys().copied().filter(|caller| counts(caller)));
        let mut needed = BTreeSet::new();
        while let Some(caller) = open.pop() {
            open.extend(self.0.get(caller).into_iter().flatten().filter(|callee| needed.insert(**callee)));
        }
        needed
    }
}

pub(super) fn selects(service: &Item, namespace: &str, pod: &Value) -> bool {
    let selector = service["spec"]["selector"].as_object().filter(|selector| !selector.is_empty());
    service.key.namespace == namespace
        && selector.is_some_and(|all| all.iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value))
}

/// A pod's arguments and environment, and the ConfigMaps and Secrets that it reads.
fn settings(holdings: &Holdings, namespace: &str, pod: &Value) -> Vec<String> {
    let spec = &pod["spec"];
    let (mut texts, mut sources) = (Vec::new(), Vec::from_iter(each(&spec["volumes"])));
    sources.extend(each(&spec["volumes"]).flat_map(|volume| each(&volume["projected"]["sources"])));
    for container in each(&spec["containers"]).chain(each(&spec["initContainers"])) {
        let values = each(&container["env"]).map(|variable| &variable["value"]);
        let words = each(&container["command"]).chain(each(&container["args"])).chain(values);
        texts.extend(words.map(|word| text(word).to_owned()));
        sources.extend(each(&container["envFrom"]).chain(each(&container["env"]).map(|it| &it["valueFrom"])));
    }
    let data = |kind, fields: [&'static str; 3]| {
        let references = sources.iter().flat_map(move |source| fields.map(|field| &source[field]));
        let names = references.filter_map(|it| it["name"].as_str().or(it["secretName"].as_str()));
        let objects = BTreeSet::from_iter(names)
            .into_iter()
            .filter_map(move |name| holdings.find(("", kind), namespace, name));
        objects.filter_map(|object| object["data"].as_object()).flat_map(|data| data.values())
    };
    let plain = data("ConfigMap", ["configMap", "configMapRef", "configMapKeyRef"]);
    texts.extend(plain.map(|value| text(value).to_owned()));
    let secret = data("Secret", ["secret", "secretRef", "secretKeyRef"]);
    texts.extend(secret.filter_map(decoded));
    texts
}

/// The name and namespace of each Service that a word of the text could be an address of: `db`, `db.shop`,
/// `db-0.db` or `db-0.db.shop.svc.cluster.local`.
fn service_names<'a>(text: &'a str, own: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && !"-._".contains(letter));
    words.flat_map(move |word| {
        let mut labels = word.split('.');
        match (labels.next(), labels.next(), labels.next()) {
            (Some(first), None, _) => vec![(first, own)],
            (Some(first), Some(second), third) => vec![(first, second), (second, third.unwrap_or(own))],
            _ => Vec::new(),
        }
    })
}
