//! `refit version`, and which managers the CLI writes for.

use refit_api::Version;
use refit_api::keys::{annotation, label};
use serde_json::{Value, json};

use crate::assert_says;
use crate::server::Server;
use crate::site::{PATCH, PLANE, Site, ago};

fn minors_ahead(minors: u64) -> String {
    let own: Version = env!("CARGO_PKG_VERSION").parse().unwrap();
    Version::new(own.major(), own.minor() + minors, 7).to_string()
}

/// A rollout under a manager of this version, with this merged into its Lease's spec.
fn managed_by(version: &str, spec: Value) -> Server {
    let metadata =
        json!({"labels": {label::MANAGER_VERSION: version}, "annotations": {annotation::LABELLED_BY: "pod"}});
    let renewed = ago(0).replace('Z', "");
    let renewed = format!("{}.000000Z", renewed.split('.').next().unwrap());
    let mut lease = json!({"metadata": metadata, "spec": {"holderIdentity": "pod", "renewTime": renewed}});
    json_patch::merge(&mut lease["spec"], &spec);
    (lease["apiVersion"], lease["kind"]) = (json!("coordination.k8s.io/v1"), json!("Lease"));
    lease["metadata"]["name"] = json!("refit-upgrade");
    let mut site = Site::settled();
    site.roll(PLANE, PATCH).create("cp-d", 5).put(lease);
    Server::start(site)
}

#[test]
fn a_manager_two_minors_away_can_be_read_and_gets_no_write() {
    let far = minors_ahead(2);
    let server = managed_by(&far, json!({}));
    assert_eq!(
        server.json("version -o json")["managers"],
        json!([{"version": far, "roles": ["upgrade"], "compatible": false}])
    );
    assert_says(
        &server.run("version"),
        &[concat!("CLI       v", env!("CARGO_PKG_VERSION")), &far, "too far"],
    );
    for line in ["pause", "abort", "rollback --yes", "etcd restore prod --cancel"] {
        assert_says(&server.run(line), &["nothing was changed", &format!("use refit {far}"), "[exit 1]"]);
    }
    for line in ["status", "pause --dry-run"] {
        assert!(!server.run(line).contains("[exit"), "{line} failed");
    }
    assert_eq!(server.writes(), []);
}

#[test]
fn a_near_manager_or_one_that_no_longer_holds_its_lease_is_no_obstacle() {
    let dead = json!({"renewTime": "2020-01-01T00:00:00.000000Z"});
    for (minors, spec) in [(1, json!({})), (2, dead), (2, json!({"holderIdentity": "upstream"}))] {
        let server = managed_by(&minors_ahead(minors), spec);
        assert_says(&server.run("pause"), &["Done."]);
        assert_ne!(server.writes(), []);
    }
}

#[test]
fn an_account_that_may_not_list_leases_can_steer_and_is_told_why_it_sees_no_version() {
    let server = managed_by(&minors_ahead(2), json!({}));
    server.with(|state| state.refusals.push(("leases", 403)));
    assert_says(&server.run("version"), &["CLI ", "cannot list the Leases", "[exit 1]"]);
    assert_eq!(server.json("version --client -o json")["managers"], Value::Null);
    assert_says(&server.run("pause"), &["Done."]);
}
