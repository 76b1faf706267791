//! Which image each add-on should run.

use std::fmt;

use refit_api::Version;
use refit_api::bootstrap::KubeadmConfigSpec;

const DEFAULT_REPOSITORY: &str = "registry.k8s.io";

/// `repository/name:tag@digest`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    repository: Option<String>,
    name: String,
    pub tag: Option<String>,
    digest: Option<String>,
}

impl Image {
    pub fn parse(text: &str) -> Self {
        let suffix = |text: &str, mark| match text.split_once(mark) {
            Some((rest, suffix)) => (rest.to_owned(), Some(suffix.to_owned())),
            None => (text.to_owned(), None),
        };
        let (repository, last) =
            text.rsplit_once('/').map_or((None, text), |(all, last)| (Some(all.into()), last));
        let (last, digest) = suffix(last, '@');
        let (name, tag) = suffix(&last, ':');
        Self { repository, name, tag, digest }
    }

    pub fn of_kube_proxy(&self, spec: &KubeadmConfigSpec, version: &Version) -> Self {
        self.with(spec.cluster_configuration.image_repository.clone(), Some(version.image_tag()))
    }

    pub fn of_coredns(&self, spec: &KubeadmConfigSpec) -> Self {
        let config = &spec.cluster_configuration;
        // kubeadm's own registry has CoreDNS in a folder, and a mirror may or may not.
        let general = config.image_repository.as_ref().and_then(|repository| {
            let nested = format!("{repository}/coredns");
            let in_use = self.repository.as_ref().is_some_and(|used| *used == nested);
            (!in_use).then(|| if repository == DEFAULT_REPOSITORY { nested } else { repository.clone() })
        });
        self.with(config.dns.image_repository.clone().or(general), config.dns.image_tag.clone())
    }

    fn with(&self, repository: Option<String>, tag: Option<String>) -> Self {
        let tag = tag.or_else(|| self.tag.clone());
        Self {
            repository: repository.or_else(|| self.repository.clone()),
            name: self.name.clone(),
            // A digest would win over the new tag.
            digest: self.digest.clone().filter(|_| tag == self.tag),
            tag,
        }
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.repository.iter().try_for_each(|repository| write!(f, "{repository}/"))?;
        f.write_str(&self.name)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn spec(cluster: Value) -> KubeadmConfigSpec {
        serde_json::from_value(json!({ "clusterConfiguration": cluster })).unwrap()
    }

    #[test]
    fn kube_proxy_follows_the_version_and_the_repository() {
        let version = "v1.34.3+a".parse().unwrap();
        for (running, cluster, wanted) in [
            ("r:5000/kube-proxy", json!({}), "r:5000/kube-proxy:v1.34.3_a"),
            ("r/kube-proxy:v1.33.4@sha256:00", json!({}), "r/kube-proxy:v1.34.3_a"),
            ("r/kube-proxy:v1.34.3_a@sha256:00", json!({}), "r/kube-proxy:v1.34.3_a@sha256:00"),
            ("kube-proxy:v1.33.4", json!({ "imageRepository": "m/k8s" }), "m/k8s/kube-proxy:v1.34.3_a"),
        ] {
            assert_eq!(Image::parse(running).of_kube_proxy(&spec(cluster), &version).to_string(), wanted);
        }
    }

    #[test]
    fn coredns_changes_only_as_far_as_the_spec_says() {
        for (running, cluster, wanted) in [
            ("r/coredns:1", json!({}), "r/coredns:1"),
            ("r/coredns:1", json!({ "dns": { "imageTag": "2" } }), "r/coredns:2"),
            ("r/coredns:1", json!({ "imageRepository": "m" }), "m/coredns:1"),
            ("m/coredns/coredns:1", json!({ "imageRepository": "m" }), "m/coredns/coredns:1"),
            (
                "r/coredns:1",
                json!({ "imageRepository": "registry.k8s.io" }),
                "registry.k8s.io/coredns/coredns:1",
            ),
            (
                "r/coredns:1",
                json!({ "imageRepository": "m", "dns": { "imageRepository": "d" } }),
                "d/coredns:1",
            ),
        ] {
            assert_eq!(Image::parse(running).of_coredns(&spec(cluster)).to_string(), wanted);
        }
    }
}
