//! The administrator's kubeconfig, as the Secret `<cluster>-kubeconfig` holds it.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::certificates::{self, KeyPair};
use crate::yaml;

/// How long the administrator's certificate lasts.
pub const VALIDITY: Duration = Duration::from_hours(365 * 24);

/// A kubeconfig with full rights. `server` is a URL.
pub fn admin(
    cluster: &str,
    server: &str,
    ca: &KeyPair,
    now: Timestamp,
) -> Result<String, certificates::Error> {
    let client =
        certificates::client_certificate(ca, "kubernetes-admin", Some("system:masters"), now, VALIDITY)?;
    let user = format!("{cluster}-admin");
    let context = format!("{user}@{cluster}");
    Ok(yaml::write(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{
            "name": cluster,
            "cluster": { "server": server, "certificate-authority-data": BASE64_STANDARD.encode(&ca.cert) },
        }],
        "users": [{
            "name": user,
            "user": {
                "client-certificate-data": BASE64_STANDARD.encode(client.cert),
                "client-key-data": BASE64_STANDARD.encode(client.key),
            },
        }],
        "contexts": [{ "name": context, "context": { "cluster": cluster, "user": user } }],
        "current-context": context,
    })))
}

/// When the first of its client certificates expires, if it has any that can be read.
pub fn expiry(kubeconfig: &[u8]) -> Option<Timestamp> {
    let config = yaml::read(str::from_utf8(kubeconfig).ok()?).ok()?;
    let expiry = |user: &Value| {
        let pem = BASE64_STANDARD.decode(user["user"]["client-certificate-data"].as_str()?).ok()?;
        certificates::not_after(&pem).ok()
    };
    config["users"].as_array()?.iter().filter_map(expiry).min()
}

/// The URL of its first cluster.
pub fn server(kubeconfig: &str) -> Option<String> {
    yaml::read(kubeconfig).ok()?["clusters"][0]["cluster"]["server"].as_str().map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::certificates::tests::{NOW, ca};

    #[test]
    fn the_admin_kubeconfig_names_the_cluster_and_lasts_a_year() {
        let text = admin("123", "https://[fd00::1]:6443", &ca(), NOW).unwrap();
        let config = yaml::read(&text).unwrap();
        assert_eq!(config["current-context"], "123-admin@123");
        assert_eq!(config["clusters"][0]["name"], "123");
        assert_eq!(server(&text).unwrap(), "https://[fd00::1]:6443");
        assert_eq!(expiry(text.as_bytes()), Some(NOW + VALIDITY));
    }

    #[test]
    fn a_kubeconfig_without_a_certificate_has_no_expiry() {
        for text in ["users: [{name: a, user: {token: b}}]", "[", "7"] {
            assert_eq!(expiry(text.as_bytes()), None);
        }
    }
}
