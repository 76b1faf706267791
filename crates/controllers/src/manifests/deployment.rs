//! The manager's Deployment, and what keeps its webhooks reachable.

use serde_json::{Value, json};
use strum::VariantArray;

use super::installation::Installation;
use super::{Manifest, VERSION_LABEL};
use crate::manager::{HEALTH_PORT, METRICS_PORT, Role, WEBHOOK_PORT};

pub(super) fn manifests(installation: Installation) -> Vec<Manifest> {
    let pods = match installation {
        // Any pod can carry on where the last one was.
        _ if !installation.has_webhooks() => {
            return vec![("manager/deployment.yaml".into(), vec![deployment(installation, 1)])];
        }
        // On different Nodes, since refit may be draining the Node that it runs on.
        Installation::Own(_) => vec![deployment(installation, 2), disruption_budget(installation)],
        // As many as upstream's provider has.
        Installation::Provider(..) => vec![deployment(installation, 1)],
    };
    vec![
        ("manager/deployment.yaml".into(), pods),
        ("manager/service.yaml".into(), vec![service(installation)]),
    ]
}

fn deployment(installation: Installation, replicas: u32) -> Value {
    let mut deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": installation.local_metadata(installation.deployment()),
        "spec": {
            "replicas": replicas,
            "selector": { "matchLabels": installation.labels() },
            "template": {
                "metadata": { "labels": installation.labels() },
                "spec": {
                    "serviceAccountName": installation.account(),
                    "containers": [container(installation)],
                    "securityContext": {
                        "runAsNonRoot": true,
                        "runAsUser": 65532,
                        "seccompProfile": { "type": "RuntimeDefault" },
                    },
                    "tolerations": [{ "key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule" }],
                    "topologySpreadConstraints": [{
                        "labelSelector": { "matchLabels": installation.labels() },
                        "maxSkew": 1,
                        "topologyKey": "kubernetes.io/hostname",
                        "whenUnsatisfiable": "ScheduleAnyway",
                    }],
                },
            },
        },
    });
    if let Installation::Own(_) = installation {
        deployment["metadata"]["labels"][VERSION_LABEL] = concat!("v", env!("CARGO_PKG_VERSION")).into();
    }
    if installation.roles().contains(&Role::Upgrade) {
        // A snapshot passes through files, since etcd's database would not fit in memory.
        let pod = &mut deployment["spec"]["template"]["spec"];
        pod["volumes"] = json!([{ "name": "scratch", "emptyDir": {} }]);
        // Not at /tmp, which a policy could name as its store, and which would die with the pod.
        let (container, scratch) = (&mut pod["containers"][0], "/run/refit-scratch");
        container["volumeMounts"] = json!([{ "name": "scratch", "mountPath": scratch }]);
        let variables = container["env"].as_array_mut().into_iter();
        variables.for_each(|all| all.push(json!({ "name": "TMPDIR", "value": scratch })));
    }
    deployment
}

fn container(installation: Installation) -> Value {
    let variable = |name, path| json!({ "name": name, "valueFrom": { "fieldRef": { "fieldPath": path } } });
    let probe = |path| json!({ "httpGet": { "path": path, "port": "health" }, "periodSeconds": 5 });
    json!({
        "name": "manager",
        "image": concat!("refit:v", env!("CARGO_PKG_VERSION")),
        "args": arguments(installation),
        "env": [variable("POD_NAME", "metadata.name"), variable("POD_NAMESPACE", "metadata.namespace")],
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

fn arguments(installation: Installation) -> Vec<String> {
    let mut arguments =
        ["manager", "--log-format=json", "--system-namespace=$(POD_NAMESPACE)"].map(String::from).to_vec();
    if installation.roles() != Role::VARIANTS {
        let roles: Vec<_> = installation.roles().iter().map(Role::to_string).collect();
        arguments.push(format!("--roles={}", roles.join(",")));
    }
    if let Installation::Provider(role, _) = installation {
        arguments.push(format!("--webhook-configuration={}", installation.configuration()));
        if role == Role::Infrastructure {
            // clusterctl fills in the variable, as it does in upstream's components.
            let flag = "--enable-bmh-name-based-preallocation=${ENABLE_BMH_NAME_BASED_PREALLOCATION:=false}";
            arguments.push(flag.into());
        }
    }
    arguments
}

fn disruption_budget(installation: Installation) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": installation.local_metadata(installation.deployment()),
        "spec": {
            "maxUnavailable": 1,
            "selector": { "matchLabels": installation.labels() },
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        },
    })
}

fn service(installation: Installation) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": installation.local_metadata(&installation.service()),
        "spec": { "selector": installation.labels(), "ports": [{ "name": "https", "port": 443, "targetPort": "webhook" }] },
    })
}
