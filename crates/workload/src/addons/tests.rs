use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use http::{Method, Request, Response};
use kube::client::Body;
use parking_lot::Mutex;
use refit_planner::Code;

use super::*;

const VERSION: Version = Version::new(1, 34, 3);

/// Objects by `plural/name`, served without a network.
#[derive(Default)]
struct Server {
    objects: BTreeMap<String, Value>,
    writes: Vec<String>,
}

impl Server {
    fn answer(&mut self, method: &Method, path: &str, body: Value) -> Option<Value> {
        let mut segments = path.rsplit('/');
        let (last, before) = (segments.next()?, segments.next()?);
        let key = match *method {
            Method::POST => format!("{last}/{}", body["metadata"]["name"].as_str()?),
            _ => format!("{before}/{last}"),
        };
        if method == Method::PATCH {
            assert_eq!(body["metadata"]["resourceVersion"], "1");
        }
        if method != Method::GET {
            json_patch::merge(self.objects.entry(key.clone()).or_default(), &body);
            self.writes.push(key.clone());
        }
        self.objects.get(&key).cloned()
    }
}

fn serve<const N: usize>(objects: [(&str, Value); N]) -> (Client, Arc<Mutex<Server>>) {
    let objects = objects.map(|(key, mut object)| {
        object["metadata"] = json!({ "resourceVersion": "1" });
        (key.into(), object)
    });
    let server = Arc::new(Mutex::new(Server { objects: objects.into(), ..Default::default() }));
    let shared = server.clone();
    let service = tower::service_fn(move |request: Request<Body>| {
        let server = shared.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
            let missing = (404, json!({ "status": "Failure", "reason": "NotFound", "code": 404 }));
            let found = server.lock().answer(&head.method, head.uri.path(), body);
            let (code, answer) = found.map_or(missing, |object| (200, object));
            let body = Body::from(answer.to_string().into_bytes());
            Ok::<_, Infallible>(Response::builder().status(code).body(body).unwrap())
        }
    });
    (Client::new(service, "default"), server)
}

fn kubeadm_config() -> (&'static str, Value) {
    let stored = "apiVersion: kubeadm.k8s.io/v1beta4\nkubernetesVersion: v1.33.4\nclusterName: a\n";
    ("configmaps/kubeadm-config", json!({ "data": { CLUSTER_CONFIGURATION: stored } }))
}

fn stored(server: &Mutex<Server>) -> Value {
    let server = server.lock();
    yaml::read(server.objects["configmaps/kubeadm-config"]["data"][CLUSTER_CONFIGURATION].as_str().unwrap())
        .unwrap()
}

fn pods(name: &str, image: &str) -> Value {
    let containers =
        json!([{ "name": "sidecar", "image": "s:1" }, { "name": name, "image": image, "novel": 1 }]);
    json!({ "spec": { "template": { "spec": { "containers": containers } } } })
}

fn dns_spec() -> KubeadmConfigSpec {
    serde_json::from_value(json!({ "clusterConfiguration": { "dns": { "imageTag": "v1.12.1" } } })).unwrap()
}

fn serve_coredns(plugin: &str) -> (Client, Arc<Mutex<Server>>) {
    serve([
        kubeadm_config(),
        ("deployments/coredns", pods("coredns", "r/coredns:v1.11.3")),
        (
            "configmaps/coredns",
            json!({ "data": { "Corefile": format!(".:53 {{\n {plugin} . 10.0.0.1\n}}") } }),
        ),
    ])
}

#[tokio::test]
async fn a_join_is_prepared_once() {
    let (client, server) =
        serve([kubeadm_config(), ("clusterrolebindings/kubeadm:cluster-admins", json!({ "roleRef": {} }))]);
    for _ in 0..2 {
        prepare_join(&client, &KubeadmConfigSpec::default(), &VERSION).await.unwrap();
    }
    let writes = ["clusterrolebindings/kubeadm:apiserver-kubelet-client", "configmaps/kubeadm-config"];
    assert_eq!(server.lock().writes, writes);
    let expected = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kubernetesVersion": "v1.34.3",
        "clusterName": "a",
        "featureGates": { "ControlPlaneKubeletLocalMode": true },
    });
    assert_eq!(stored(&server), expected);
}

#[tokio::test]
async fn kube_proxy_is_retagged_once_and_keeps_what_refit_does_not_know() {
    let (client, server) = serve([("daemonsets/kube-proxy", pods("kube-proxy", "r/kube-proxy:v1.33.4"))]);
    for _ in 0..2 {
        update_kube_proxy(&client, &KubeadmConfigSpec::default(), &VERSION).await.unwrap();
    }
    let server = server.lock();
    assert_eq!(server.writes.len(), 1);
    assert_eq!(
        server.objects["daemonsets/kube-proxy"]["spec"],
        pods("kube-proxy", "r/kube-proxy:v1.34.3")["spec"]
    );
}

#[tokio::test]
async fn coredns_follows_its_tag_once() {
    let (client, server) = serve_coredns("forward");
    for _ in 0..2 {
        update_coredns(&client, &dns_spec()).await.unwrap().unwrap();
    }
    assert_eq!(stored(&server)["dns"], json!({ "imageTag": "v1.12.1" }));
    let server = server.lock();
    assert_eq!(server.writes, ["configmaps/kubeadm-config", "deployments/coredns"]);
    assert_eq!(server.objects["deployments/coredns"]["spec"], pods("coredns", "r/coredns:v1.12.1")["spec"]);
}

#[tokio::test]
async fn a_corefile_that_needs_migrating_stops_every_write() {
    let (client, server) = serve_coredns("proxy");
    let blocker = update_coredns(&client, &dns_spec()).await.unwrap().unwrap_err();
    assert_eq!((blocker.code, server.lock().writes.len()), (Code::CorefileNeedsMigration, 0));
}

#[tokio::test]
async fn a_cluster_may_lack_the_add_ons_but_not_kubeadms_configuration() {
    let (client, server) = serve([]);
    update_kube_proxy(&client, &dns_spec(), &VERSION).await.unwrap();
    update_coredns(&client, &dns_spec()).await.unwrap().unwrap();
    assert_eq!(server.lock().writes.len(), 0);
    let error = prepare_join(&client, &dns_spec(), &VERSION).await.unwrap_err().to_string();
    assert!(error.contains("ConfigMap/kubeadm-config"), "{error}");
}
