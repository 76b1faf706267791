//! The DaemonSet that runs the updater.

use refit_api::Version;
use refit_api::keys::{annotation, fnv1a};
use refit_api::updater::Updater;
use serde_json::{Value, json};

/// Its namespace and its name.
pub const DAEMON_SET: (&str, &str) = ("kube-system", "refit-updater");

/// The programs' URLs are here and not in a permit, which whoever may patch a Node can write.
pub fn daemon_set(updater: &Updater) -> Value {
    let (namespace, name) = DAEMON_SET;
    let interval = updater.check_seconds.map(|seconds| format!("--interval={seconds}s"));
    let binaries = updater.binaries.iter().flat_map(|release| {
        let version = release.version.parse::<Version>().map(|it| it.to_string()).unwrap_or_default();
        let flag = move |(name, it): (_, &refit_api::updater::Binary)| {
            format!("--binary={version},{name},{},{}", it.sha256, it.url)
        };
        release.programs().map(flag)
    });
    // A kubelet would take a single one for the start of a variable.
    let args: Vec<_> = interval.into_iter().chain(binaries).map(|arg| arg.replace('$', "$$")).collect();
    let labels = json!({"app.kubernetes.io/name": name, "app.kubernetes.io/managed-by": "refit"});
    let spec = json!({
        "selector": {"matchLabels": labels},
        // An agent takes up where its predecessor stopped, and a Node that is down must hold up no other.
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "100%"}},
        "template": {
            "metadata": {"labels": labels},
            "spec": {
                "hostPID": true,
                "hostNetwork": true,
                "automountServiceAccountToken": false,
                "priorityClassName": "system-node-critical",
                "nodeSelector": {"kubernetes.io/os": "linux"},
                "tolerations": [{"operator": "Exists"}],
                "containers": [{
                    "name": "update",
                    "image": updater.image,
                    "command": ["/refit-agent", "update", "--enter-host"],
                    "args": args,
                    "securityContext": {"privileged": true, "runAsUser": 0},
                    "resources": {"requests": {"cpu": "5m", "memory": "16Mi"}},
                }],
            },
        },
    });
    let digest = format!("{:08x}", fnv1a(spec.to_string().as_bytes()));
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {
            "namespace": namespace,
            "name": name,
            "labels": labels,
            "annotations": {annotation::SPEC_DIGEST: digest},
        },
        "spec": spec,
    })
}
