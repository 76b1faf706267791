//! One of kubeadm's documents: the operator's, or a blank one, for the agent to fill in.

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use crate::kubeadm::API_VERSION;

#[derive(Clone)]
pub struct Document {
    kind: &'static str,
    pub value: Value,
}

impl Document {
    /// Takes the document of this kind out of those in the file.
    pub fn take(documents: &mut Vec<Value>, kind: &'static str) -> Result<Self> {
        let value =
            take_one(documents, kind)?.unwrap_or_else(|| json!({"apiVersion": API_VERSION, "kind": kind}));
        ensure!(
            value["apiVersion"] == API_VERSION,
            "the {kind}'s apiVersion is not {API_VERSION}; convert it with `kubeadm config migrate`"
        );
        Ok(Self { kind, value })
    }

    /// Null if the field is absent.
    pub fn get(&self, path: &str) -> &Value {
        path.split('.').fold(&self.value, |value, name| &value[name])
    }

    /// Refuses a field that the agent's steps depend on being its own.
    pub fn reserve(&self, path: &str, remedy: &str) -> Result<()> {
        ensure!(self.get(path).is_null(), "the {}'s {path} cannot be set; {remedy}", self.kind);
        Ok(())
    }

    /// Sets a field from a KubicInitConfiguration's, if that is given.
    pub fn set(&mut self, path: &str, value: Option<impl Serialize>) -> Result<()> {
        let Some(value) = value.map(|value| json!(value)) else { return Ok(()) };
        let (kind, field) = (self.kind, self.field(path)?);
        ensure!(
            field.is_null() || *field == value,
            "the {kind}'s {path} differs from what the KubicInitConfiguration says; remove one of the two"
        );
        *field = value;
        Ok(())
    }

    pub fn set_default(&mut self, path: &str, value: &str) -> Result<()> {
        let absent = self.get(path).is_null();
        self.set(path, absent.then_some(value))
    }

    pub fn extend(&mut self, path: &str, items: impl IntoIterator<Item = impl Serialize>) -> Result<()> {
        for item in items {
            match (self.kind, self.field(path)?) {
                (_, Value::Array(list)) => list.push(json!(item)),
                (_, field @ Value::Null) => *field = json!([item]),
                (kind, _) => bail!("the {kind}'s {path} is not valid; make it a list"),
            }
        }
        Ok(())
    }

    fn field(&mut self, path: &str) -> Result<&mut Value> {
        let kind = self.kind;
        path.split('.').try_fold(&mut self.value, |parent, name| {
            if parent.is_null() {
                *parent = json!({});
            }
            let fields = parent.as_object_mut();
            let fields = fields
                .with_context(|| format!("the {kind} has no place for {path}; make its parents maps"))?;
            Ok(fields.entry(name).or_insert(Value::Null))
        })
    }
}

pub fn take_one(documents: &mut Vec<Value>, kind: &str) -> Result<Option<Value>> {
    let mut found: Vec<_> = documents.extract_if(.., |document| document["kind"] == kind).collect();
    ensure!(found.len() <= 1, "there are {} documents of kind {kind}; keep one", found.len());
    Ok(found.pop())
}
