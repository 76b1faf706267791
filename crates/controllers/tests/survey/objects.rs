use std::collections::HashMap;
use std::net::SocketAddr;

use axum::extract::Query;
use axum::http::{StatusCode, Uri};
use axum::routing::get;
use axum::{Json, Router};
use kube::{Client, Config};
use refit_controllers::survey;
use serde_json::json;

use crate::{closed_port, serve};

fn client(server: SocketAddr) -> Client {
    Client::try_from(Config::new(format!("http://{server}").parse().unwrap())).unwrap()
}

/// Lists three pages of Machines in the namespace `metal`, and refuses these plurals with these codes.
async fn listed(refusals: &'static [(&str, u16)]) -> Result<survey::Listing, String> {
    let answer = async move |uri: Uri, Query(query): Query<HashMap<String, String>>| {
        let plural = uri.path().split_once("/namespaces/metal/").unwrap().1;
        if let Some((_, code)) = refusals.iter().find(|(refused, _)| *refused == plural) {
            let status =
                json!({"kind": "Status", "status": "Failure", "code": code, "message": "it says no"});
            return (StatusCode::from_u16(*code).unwrap(), Json(status));
        }
        let page: usize = query.get("continue").map_or(0, |token| token.parse().unwrap());
        let next = if page < 2 { (page + 1).to_string() } else { String::new() };
        let list = match plural {
            "machines" => json!({"metadata": {"continue": next}, "items": [{"metadata": {"name": page}}]}),
            _ => json!({"metadata": {}, "items": []}),
        };
        (if query.contains_key("limit") { StatusCode::OK } else { StatusCode::BAD_REQUEST }, Json(list))
    };
    let server = serve(Router::new().fallback(get(answer))).await;
    survey::listing(&client(server), Some("metal")).await.map_err(|error| error.to_string())
}

#[tokio::test]
async fn every_page_is_read_and_optional_kinds_may_be_missing_or_forbidden() {
    let refusals =
        &[("clusterupgrades", 404), ("ippools", 404), ("ipaddresses", 403), ("machinedrainrules", 403)];
    let machine = |name| json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "metadata": {"name": name}});
    let listing = listed(refusals).await.unwrap();
    assert_eq!(listing.objects, [0, 1, 2].map(machine));
    assert_eq!(listing.refused, ["IPAddress", "MachineDrainRule"]);
}

#[tokio::test]
async fn any_other_refusal_is_an_error_that_names_the_kinds() {
    let cases: [(&[_], _); 4] = [
        (
            &[("machines", 403), ("baremetalhosts", 403)],
            "machines.cluster.x-k8s.io, baremetalhosts.metal3.io in the namespace metal",
        ),
        (&[("clusters", 404)], "does not serve clusters.cluster.x-k8s.io/v1beta2"),
        (&[("clusters", 401)], "credentials"),
        (
            &[("ippools", 500)],
            "cannot list ippools.ipam.metal3.io in the namespace metal: the API server answers 500: it says no",
        ),
    ];
    for (refusals, phrase) in cases {
        let error = listed(refusals).await.unwrap_err();
        assert!(error.contains(phrase), "{error}");
    }
}

#[tokio::test]
async fn a_server_that_is_not_there_is_said_to_be_so() {
    let (_socket, closed) = closed_port();
    let error = survey::objects(&client(closed), None).await.unwrap_err().to_string();
    assert!(error.contains("all namespaces") && error.contains("refused"), "{error}");
}

/// Spawned, since the `upgrade` role needs the future to be `Send`.
#[tokio::test]
async fn nothing_is_asked_of_a_cluster_in_which_nothing_rolls() {
    let (_socket, closed) = closed_port();
    let ask =
        async move { survey::facts(&client(closed), &Default::default(), &[], &Default::default()).await };
    let facts = tokio::spawn(ask).await.unwrap();
    assert!(facts.contents.unwrap_err().cause.contains("no machine"));
}
