//! An API server, as far as a swap relies on one.

use std::collections::BTreeMap;

use refit_planner::patch;
use refit_planner::swap::{Holdings, Key, Verb, Write};
use serde_json::{Value, json};

#[derive(Clone, Default)]
pub struct Store {
    pub objects: BTreeMap<Key, Value>,
    /// The `apiVersion` and `kind` of what it can store.
    pub served: Vec<(String, String)>,
    revision: u64,
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn count(value: &Value) -> usize {
    value.as_u64().unwrap_or(0).try_into().unwrap()
}

pub fn deletion() -> Value {
    json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}})
}

impl Store {
    pub fn all(&self, kind: &str) -> Vec<Value> {
        self.objects.iter().filter(|(key, _)| key.kind == kind).map(|(_, it)| it.clone()).collect()
    }

    pub fn find(&self, kind: &str, name: &str) -> Option<&Value> {
        self.objects.iter().find(|(key, _)| key.kind == kind && key.name == name).map(|(_, it)| it)
    }

    pub fn get(&self, kind: &str, name: &str) -> &Value {
        self.find(kind, name).unwrap_or_else(|| panic!("there is no {kind}/{name}"))
    }

    /// A name that nothing has had.
    pub fn fresh(&self, stem: &str) -> String {
        format!("{stem}-{}", self.revision)
    }

    pub fn add(&mut self, mut object: Value) {
        self.revision += 1;
        let metadata = &mut object["metadata"];
        metadata["uid"] = format!("uid-{}", self.revision).into();
        (metadata["generation"], metadata["resourceVersion"]) = (1.into(), self.revision.to_string().into());
        self.objects.insert(Key::of(&object), object);
    }

    pub fn edit(&mut self, kind: &str, name: &str, change: Value) {
        let object = self.get(kind, name).clone();
        self.change(&object, change);
    }

    pub fn change(&mut self, object: &Value, change: Value) {
        let stored = self.objects.get_mut(&Key::of(object)).unwrap();
        let mut next = patch::applied(stored, &change);
        if next != *stored {
            self.revision += 1;
            let generation =
                count(&stored["metadata"]["generation"]) + usize::from(next["spec"] != stored["spec"]);
            next["metadata"]["generation"] = generation.into();
            next["metadata"]["resourceVersion"] = self.revision.to_string().into();
            *stored = next;
        }
    }

    pub fn remove(&mut self, object: &Value) {
        self.objects.remove(&Key::of(object));
    }

    pub fn holdings(&self) -> Holdings {
        let defined =
            self.all("CustomResourceDefinition").into_iter().filter(|crd| crd["status"].is_object());
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let defined =
            defined.map(|it| (text(&it["spec"]["group"]) + "/v1", text(&it["spec"]["names"]["kind"])));
        Holdings::new(self.objects.values().cloned(), self.served.iter().cloned().chain(defined))
    }

    /// False for a conflict.
    pub fn write(&mut self, Write { key, verb, .. }: &Write) -> bool {
        match (verb, self.objects.get(key).cloned()) {
            (Verb::Create(object), None) => {
                let has_namespace = self.find("Namespace", &key.namespace).is_some();
                assert!(has_namespace || key.namespace.is_empty(), "{key} came before its Namespace");
                assert!(object["status"].is_null() && object["metadata"]["uid"].is_null(), "{object}");
                self.add(object.clone());
            }
            (Verb::Patch(change) | Verb::PatchStatus(change), Some(stored))
                if change["metadata"]["resourceVersion"] == stored["metadata"]["resourceVersion"] =>
            {
                self.change(&stored, change.clone());
            }
            (Verb::Delete { uid }, Some(stored)) if stored["metadata"]["uid"] == *uid => {
                self.change(&stored, deletion())
            }
            _ => return false,
        }
        true
    }
}
