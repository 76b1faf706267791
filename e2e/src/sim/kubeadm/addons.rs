//! kube-proxy and CoreDNS, as `kubeadm init` installs them.

use anyhow::Result;
use refit_api::keys::label::NODE_CONTROL_PLANE;
use serde_json::{Value, json};

use super::config::Config;
use crate::sim::store::{CONFIG_MAP, DAEMON_SET, DEPLOYMENT, SYSTEM, Store};

const DEFAULT_COREDNS_TAG: &str = "v1.12.0";
const COREFILE: &str = "\
.:53 {
    errors
    health {
       lameduck 5s
    }
    ready
    kubernetes cluster.local in-addr.arpa ip6.arpa {
       pods insecure
       fallthrough in-addr.arpa ip6.arpa
       ttl 30
    }
    prometheus :9153
    forward . /etc/resolv.conf {
       max_concurrent 1000
    }
    cache 30 {
       disable success cluster.local
       disable denial cluster.local
    }
    loop
    reload
    loadbalance
}
";

pub fn install(store: &mut Store, settings: &Config, skipped_phases: &[Value]) -> Result<()> {
    let wanted = |phase: &str, section: &str| {
        settings[section]["disabled"] != true
            && !skipped_phases.iter().any(|skipped| skipped == "addon" || skipped == phase)
    };
    if wanted("addon/kube-proxy", "proxy") {
        let tag = settings.kubernetes_version()?.image_tag();
        let image = format!("{}/kube-proxy:{tag}", settings.repository(&Value::Null));
        let pod = json!({
            "hostNetwork": true,
            "tolerations": [{"operator": "Exists"}],
            "containers": [{"name": "kube-proxy", "image": image}],
        });
        store.put(DAEMON_SET, workload("kube-proxy", "kube-proxy", pod));
    }
    if wanted("addon/coredns", "dns") {
        let repository = match settings.repository(&settings["dns"]) {
            "registry.k8s.io" => "registry.k8s.io/coredns",
            other => other,
        };
        let tag = settings["dns"]["imageTag"].as_str().unwrap_or(DEFAULT_COREDNS_TAG);
        let pod = json!({
            "tolerations": [{"key": NODE_CONTROL_PLANE, "effect": "NoSchedule"}],
            "containers": [{"name": "coredns", "image": format!("{repository}/coredns:{tag}")}],
            "volumes": [{
                "name": "config-volume",
                "configMap": {"name": "coredns", "items": [{"key": "Corefile", "path": "Corefile"}]},
            }],
        });
        let mut deployment = workload("coredns", "kube-dns", pod);
        deployment["spec"]["replicas"] = 2.into();
        store.put(DEPLOYMENT, deployment);
        store.put(
            CONFIG_MAP,
            json!({"metadata": {"namespace": SYSTEM, "name": "coredns"}, "data": {"Corefile": COREFILE}}),
        );
    }
    Ok(())
}

fn workload(name: &str, app: &str, pod: Value) -> Value {
    let labels = json!({"k8s-app": app});
    json!({
        "metadata": {"namespace": SYSTEM, "name": name, "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}
