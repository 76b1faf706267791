//! kubeadm's configuration documents, v1beta3 and v1beta4.

use std::ops::Deref;

use anyhow::{Context, Result, bail, ensure};
use refit_api::Version;
use serde_json::Value;

use crate::sim::store::Fields;

const V1BETA3: &str = "kubeadm.k8s.io/v1beta3";
const V1BETA4: &str = "kubeadm.k8s.io/v1beta4";
/// The first kubeadm that reads v1beta4.
const V1BETA4_SINCE: (u64, u64) = (1, 31);

/// One document.
pub struct Config(pub Value);

impl Config {
    /// The document of this kind, if a kubeadm of this version can read it.
    pub fn find(yaml: &str, kind: &str, kubeadm: &Version) -> Result<Self> {
        let documents: Vec<Value> =
            serde_saphyr::from_multiple(yaml).context("the configuration is not YAML")?;
        let document = documents.into_iter().find(|document| document["kind"] == kind);
        let document = document.with_context(|| format!("the configuration has no {kind}"))?;
        let api = document["apiVersion"].text();
        let known = api == V1BETA3 || (api == V1BETA4 && kubeadm.series() >= V1BETA4_SINCE);
        ensure!(known, "no kind {kind:?} is registered for version {api:?} in kubeadm {kubeadm}");
        Ok(Self(document))
    }

    /// Flags and their values, from a map in v1beta3 and from a list in v1beta4.
    pub fn arguments(&self, extra: &Value) -> Result<Vec<(String, String)>> {
        let pairs: Vec<(&str, &Value)> = match (self["apiVersion"].text(), extra) {
            (_, Value::Null) => Vec::new(),
            (V1BETA3, Value::Object(map)) => map.iter().map(|(name, value)| (name.as_str(), value)).collect(),
            (V1BETA4, Value::Array(list)) => {
                list.iter().map(|arg| (arg["name"].text(), &arg["value"])).collect()
            }
            (api, _) => bail!("cannot unmarshal {extra} into the extra arguments of {api}"),
        };
        let text = |(name, value): (&str, &Value)| match value {
            Value::String(_) | Value::Null => Ok((name.into(), value.text().into())),
            _ => bail!("cannot unmarshal {value} into the value of --{name}, of type string"),
        };
        pairs.into_iter().map(text).collect()
    }

    pub fn is_worker(&self) -> bool {
        self["kind"] == "JoinConfiguration" && self["controlPlane"].is_null()
    }

    /// Of a ClusterConfiguration.
    pub fn kubernetes_version(&self) -> Result<Version> {
        Ok(self["kubernetesVersion"].text().parse()?)
    }

    /// Of a ClusterConfiguration: where a component's image comes from. `own` is the component's section.
    pub fn repository<'a>(&'a self, own: &'a Value) -> &'a str {
        own["imageRepository"].as_str().or(self["imageRepository"].as_str()).unwrap_or("registry.k8s.io")
    }
}

impl Deref for Config {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

/// The simulation has no list of flags. Those that begin with `no-such-` stand for all that do not exist.
pub fn is_real_flag(name: &str) -> bool {
    !name.starts_with("no-such-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_api_version_has_its_own_form_of_arguments_and_its_own_kubeadm() {
        let read = |api, arguments, minor| {
            let yaml = format!("kind: Other\n---\napiVersion: {api}\nkind: Wanted\nextraArgs: {arguments}\n");
            let config = Config::find(&yaml, "Wanted", &Version::new(1, minor, 0))?;
            config.arguments(&config["extraArgs"])
        };
        let (map, list) = ("{v: '2'}", "[{name: v, value: '2'}]");
        assert_eq!(read(V1BETA3, map, 30).unwrap(), [("v".into(), "2".into())]);
        assert_eq!(read(V1BETA4, list, 31).unwrap(), [("v".into(), "2".into())]);
        for (api, arguments, minor) in [(V1BETA3, list, 30), (V1BETA4, map, 31), (V1BETA4, list, 30)] {
            assert!(read(api, arguments, minor).is_err(), "{api} {arguments} on 1.{minor}");
        }
    }
}
