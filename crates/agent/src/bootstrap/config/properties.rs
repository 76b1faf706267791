//! What holds for the file as a whole, whatever its fields say.

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use super::*;
use crate::properties::{HOSTILE, config};

const SECRET: &str = "0123456789abcdef";
const FIELDS: [&str; 13] = [
    "apiVersion",
    "certificates",
    "certificates/caCrtHash",
    "certificates/directory",
    "clusterFormation/autoApprove",
    "clusterFormation/seeder",
    "clusterFormation/token",
    "etcd/local/peerCertSANs",
    "network/bind/address",
    "network/dns/externalFqdn",
    "network/podSubnet",
    "paths/kubeadm",
    "runtime/engine",
];

fn joiner_with(field: &str, text: &str) -> Result<Config> {
    let formation = json!({"seeder": "seeder.example", "token": format!("abcdef.{SECRET}")});
    let mut document = json!({"apiVersion": API_VERSIONS[0], "kind": KIND, "clusterFormation": formation});
    *field.split('/').fold(&mut document, |parent, name| &mut parent[name]) = text.into();
    Config::parse(&document.to_string(), false)
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_token_in_the_wrong_field_is_never_quoted(field in select(&FIELDS), tail in HOSTILE) {
        let said = match joiner_with(field, &format!("abcdef.{SECRET}{tail}")) {
            Ok(config) => config.warnings.join("\n"),
            Err(error) => format!("{error:#}"),
        };
        assert!(!said.contains(SECRET), "{said}");
    }

    #[test]
    fn a_folder_reaches_kubeadm_as_it_is_written(middle in HOSTILE) {
        let folder = format!("/a{middle}b");
        let documents = joiner_with("certificates/directory", &folder).unwrap().for_join().unwrap();
        assert_eq!(documents[0]["caCertPath"], format!("{folder}/ca.crt"));
    }
}
