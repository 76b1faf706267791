//! The manager's Deployment, and what keeps its webhooks reachable.

use serde_json::{Value, json};

use super::{MANAGER, Manifest, WEBHOOK_SERVICE, labels, system_metadata};
use crate::manager::{HEALTH_PORT, METRICS_PORT, WEBHOOK_PORT};

pub(super) fn manifests() -> Vec<Manifest> {
    vec![
        ("manager/deployment.yaml".into(), vec![deployment(), disruption_budget()]),
        ("manager/service.yaml".into(), vec![service()]),
    ]
}

/// Two replicas on different Nodes, since refit may be draining the Node that it runs on.
fn deployment() -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": system_metadata(MANAGER),
        "spec": {
            "replicas": 2,
            "selector": { "matchLabels": labels() },
            "template": {
                "metadata": { "labels": labels() },
                "spec": {
                    "serviceAccountName": MANAGER,
                    "containers": [container()],
                    "securityContext": {
                        "runAsNonRoot": true,
                        "runAsUser": 65532,
                        "seccompProfile": { "type": "RuntimeDefault" },
                    },
                    "tolerations": [{ "key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule" }],
                    "topologySpreadConstraints": [{
                        "labelSelector": { "matchLabels": labels() },
                        "maxSkew": 1,
                        "topologyKey": "kubernetes.io/hostname",
                        "whenUnsatisfiable": "ScheduleAnyway",
                    }],
                },
            },
        },
    })
}

fn container() -> Value {
    let probe = |path| json!({ "httpGet": { "path": path, "port": "health" }, "periodSeconds": 5 });
    json!({
        "name": "manager",
        "image": concat!("refit:v", env!("CARGO_PKG_VERSION")),
        "args": ["manager", "--log-format=json", "--system-namespace=$(POD_NAMESPACE)"],
        "env": [{ "name": "POD_NAMESPACE", "valueFrom": { "fieldRef": { "fieldPath": "metadata.namespace" } } }],
        "ports": [
            { "name": "health", "containerPort": HEALTH_PORT },
            { "name": "metrics", "containerPort": METRICS_PORT },
            { "name": "webhook", "containerPort": WEBHOOK_PORT },
        ],
        "livenessProbe": probe("/healthz"),
        "readinessProbe": probe("/readyz"),
        // The API server keeps calling a pod until it hears that the pod has left the Service.
        "lifecycle": { "preStop": { "sleep": { "seconds": 5 } } },
        "resources": { "requests": { "cpu": "50m", "memory": "64Mi" } },
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": { "drop": ["ALL"] },
            "readOnlyRootFilesystem": true,
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}

fn disruption_budget() -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": system_metadata(MANAGER),
        "spec": {
            "maxUnavailable": 1,
            "selector": { "matchLabels": labels() },
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        },
    })
}

fn service() -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": system_metadata(WEBHOOK_SERVICE),
        "spec": { "selector": labels(), "ports": [{ "name": "https", "port": 443, "targetPort": "webhook" }] },
    })
}
