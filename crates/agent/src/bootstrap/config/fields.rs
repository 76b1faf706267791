//! The fields of a KubicInitConfiguration. Each is taken out as it is read, so none can go unnoticed.

use anyhow::{Result, anyhow, bail};
use serde_json::Value;

/// kubic-init's fields that the agent does not act on, and what does their job.
const UNUSED: [(&str, &str); 9] = [
    ("auth", "set apiServer.extraArgs in a ClusterConfiguration"),
    ("bootstrap", "configure mirrors in the container runtime"),
    ("certificates.caCrt", "put the CA in certificates.directory"),
    ("features", "Kubernetes no longer has PodSecurityPolicy"),
    ("manager", "put its manifest in the --manifests folder"),
    ("metadata", "remove it"),
    ("network.cni", "put the network plugin in the --manifests folder"),
    ("network.proxy", "set the proxy in the units of the agent and of the container runtime"),
    ("services", "put their manifests in the --manifests folder"),
];

/// Where a misspelt field would make a second seeder, or drop a check, and so is an error.
const STRICT: [&str; 3] = ["", "clusterFormation", "certificates"];

pub struct Fields {
    rest: Value,
    known: Vec<&'static str>,
}

impl Fields {
    pub fn new(document: Value) -> Self {
        Self { rest: document, known: UNUSED.map(|(path, _)| path).into() }
    }

    /// `None` for a field that is absent, null or empty, as a template leaves it.
    ///
    /// A failure never quotes the value, which may be a token in the wrong place.
    pub fn take<T>(
        &mut self,
        path: &'static str,
        remedy: &str,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>> {
        self.known.push(path);
        let value = self.rest.pointer_mut(&format!("/{}", path.replace('.', "/"))).map(Value::take);
        let value = value.filter(|value| !is_empty(value));
        value.map(|value| read(&value).ok_or_else(|| anyhow!("{path} is not valid; {remedy}"))).transpose()
    }

    pub fn text<T>(
        &mut self,
        path: &'static str,
        remedy: &str,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        self.take(path, remedy, |value| read(value.as_str()?.trim()))
    }

    /// Warnings about the fields that were not taken.
    pub fn finish(self) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        self.review("", &self.rest, &mut warnings)?;
        Ok(warnings)
    }

    fn review(&self, parent: &str, value: &Value, warnings: &mut Vec<String>) -> Result<()> {
        let known = self.known_under(parent);
        let Some(fields) = value.as_object() else {
            bail!("{parent} is not valid; give it the fields {}", known.join(", "));
        };
        for (name, value) in fields.iter().filter(|(_, value)| !is_empty(value)) {
            let path = if parent.is_empty() { name.clone() } else { format!("{parent}.{name}") };
            if let Some((_, remedy)) = UNUSED.iter().find(|(unused, _)| *unused == path) {
                warnings.push(format!("{path} is not acted on; {remedy}"));
            } else if known.contains(&name.as_str()) {
                self.review(&path, value, warnings)?;
            } else if STRICT.contains(&parent) {
                bail!("{path} is unknown; the fields there are {}", known.join(", "));
            } else {
                warnings.push(format!(
                    "{path} is unknown, and not acted on; the fields there are {}",
                    known.join(", ")
                ));
            }
        }
        Ok(())
    }

    fn known_under(&self, parent: &str) -> Vec<&'static str> {
        let prefix = if parent.is_empty() { String::new() } else { format!("{parent}.") };
        let mut names: Vec<_> =
            self.known.iter().filter_map(|path| path.strip_prefix(&prefix)?.split('.').next()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_empty),
        Value::Bool(_) | Value::Number(_) => false,
    }
}
