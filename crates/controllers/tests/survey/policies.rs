//! What the manager takes for a namespace's policies, when the API server does not simply list them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Query;
use axum::http::{StatusCode, Uri};
use axum::routing::get;
use axum::{Json, Router};
use futures::StreamExt;
use kube::{Client, Config, ResourceExt};
use parking_lot::Mutex;
use refit_api::policy::UpgradePolicy;
use refit_controllers::kit::{Context, Metrics, Settings};
use refit_planner::Code;
use serde_json::{Value, json};

use crate::serve;

#[derive(Clone, Default)]
struct Api {
    has_crd: bool,
    forbids: bool,
    policies: Vec<Value>,
}

fn policy(namespace: &str, spec: Value) -> Value {
    let metadata = json!({"name": "rules", "namespace": namespace, "resourceVersion": "1"});
    json!({"apiVersion": "refit.cluster.x-k8s.io/v1alpha1", "kind": "UpgradePolicy", "metadata": metadata, "spec": spec})
}

async fn manager(api: Arc<Mutex<Api>>) -> Arc<Context> {
    let answer = async move |uri: Uri, Query(query): Query<HashMap<String, String>>| {
        if query.contains_key("watch") {
            std::future::pending::<()>().await;
        }
        let Api { has_crd, forbids, mut policies } = api.lock().clone();
        let refusal = |code: StatusCode| (code, Json(json!({"kind": "Status", "code": code.as_u16()})));
        let (listing, path) = (uri.path().ends_with("/upgradepolicies"), uri.path());
        policies.retain(|it| {
            !path.contains("/namespaces/") || path.contains(it["metadata"]["namespace"].as_str().unwrap())
        });
        let kind = json!({"name": "upgradepolicies", "singularName": "", "kind": "", "namespaced": true, "verbs": []});
        match (listing, has_crd) {
            (true, _) if forbids => refusal(StatusCode::FORBIDDEN),
            (_, false) => refusal(StatusCode::NOT_FOUND),
            (true, true) => {
                (StatusCode::OK, Json(json!({"metadata": {"resourceVersion": "1"}, "items": policies})))
            }
            (false, true) => (StatusCode::OK, Json(json!({"groupVersion": "", "resources": [kind]}))),
        }
    };
    let server = serve(Router::new().fallback(get(answer))).await;
    let client = Client::try_from(Config::new(format!("http://{server}").parse().unwrap())).unwrap();
    let settings = Settings {
        namespace: None,
        watch_filter: None,
        bootstrap_token_ttl: Duration::ZERO,
        claims_by_host_name: false,
        instance: "test".into(),
    };
    Context::new(client, settings, Metrics::register(&mut Default::default()), Default::default())
}

/// The names, or the blocker's code, on which the cache and a live read must agree.
async fn read(ctx: &Context, namespace: &str) -> Result<Vec<String>, Code> {
    let (cached, live) =
        (ctx.cached().policies(namespace).await.unwrap(), ctx.live().policies(namespace).await.unwrap());
    let [cached, live] = [cached, live]
        .map(|it| it.map(|all| all.iter().map(|policy| policy.name_any()).collect()).map_err(|why| why.code));
    assert_eq!(cached, live);
    live
}

#[tokio::test]
async fn without_the_crd_there_are_no_policies_until_it_comes() {
    let api = Arc::new(Mutex::new(Api::default()));
    let ctx = manager(api.clone()).await;
    assert_eq!(read(&ctx, "metal").await, Ok(vec![]));
    let mut changes = ctx.cache::<UpgradePolicy>().changes();
    *api.lock() = Api { has_crd: true, forbids: false, policies: vec![policy("metal", json!({}))] };
    tokio::time::timeout(Duration::from_secs(60), changes.next()).await.unwrap();
    assert_eq!(read(&ctx, "metal").await, Ok(vec!["rules".into()]));
}

#[tokio::test]
async fn a_refused_list_holds_rollouts_unless_there_is_no_such_kind() {
    for (has_crd, wanted) in [(true, Err(Code::RequestRefused)), (false, Ok(vec![]))] {
        let ctx = manager(Arc::new(Api { has_crd, forbids: true, policies: Vec::new() }.into())).await;
        assert_eq!(read(&ctx, "metal").await, wanted);
    }
}

#[tokio::test]
async fn a_policy_that_cannot_be_read_holds_its_own_namespace_only() {
    let policies = vec![policy("metal", json!({"approval": "Sometimes"})), policy("other", json!({}))];
    let ctx = manager(Arc::new(Api { has_crd: true, forbids: false, policies }.into())).await;
    assert_eq!(read(&ctx, "metal").await, Err(Code::PolicyInvalid));
    assert_eq!(read(&ctx, "other").await, Ok(vec!["rules".into()]));
}
