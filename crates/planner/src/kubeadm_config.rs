//! Which KubeadmConfig a machine should have, and whether the one that it has is as good.
//!
//! A difference found here wipes a host. So the comparison ignores all that controllers fill in,
//! upstream's included, all that is changed in place, and all that only spells out a default.

use std::mem::take;

use refit_api::Version;
use refit_api::bootstrap::{
    Discovery, Format, Image, InitConfiguration, JoinConfiguration, JoinControlPlane, KubeadmConfigSpec,
    PullPolicy,
};
use serde_json::{Value, json};

/// Points a control-plane kubelet at its own API server, so that it never talks to an older one.
const LOCAL_KUBELET_GATE: &str = "ControlPlaneKubeletLocalMode";

/// The config of a new control-plane machine. The `first` one of a cluster runs `kubeadm init`.
pub fn desired(spec: &KubeadmConfigSpec, version: &Version, first: bool) -> KubeadmConfigSpec {
    let mut config = spec.clone();
    if first {
        config.join_configuration = JoinConfiguration::default();
    } else {
        config.init_configuration = InitConfiguration::default();
        config.join_configuration.control_plane.get_or_insert_default();
    }
    // kubeadm refuses a gate that it does not know, as it does this one before and after.
    if ((1, 31)..=(1, 35)).contains(&version.series()) {
        config.cluster_configuration.feature_gates.entry(LOCAL_KUBELET_GATE.into()).or_insert(true);
    }
    config
}

/// The path of the first field that makes a control-plane machine with the config `actual` out of date.
pub fn difference(spec: &KubeadmConfigSpec, version: &Version, actual: &KubeadmConfigSpec) -> Option<String> {
    let joining = desired(spec, version, false);
    if actual.join_configuration.control_plane.is_some() {
        return compare(joining, actual.clone());
    }
    // The machine that ran `kubeadm init` is current if a replacement would be just like it, or if
    // nothing that it was made from has changed.
    compare(joining.clone(), as_joined(actual.clone(), &joining))?;
    compare(desired(spec, version, true), actual.clone())
}

/// The path of the first field in which a worker's config differs from the template that it came from.
pub fn worker_difference(template: &KubeadmConfigSpec, actual: &KubeadmConfigSpec) -> Option<String> {
    compare(template.clone(), actual.clone())
}

/// The config with which a machine would have joined, to end up as this one did by `kubeadm init`.
fn as_joined(mut config: KubeadmConfigSpec, joining: &KubeadmConfigSpec) -> KubeadmConfigSpec {
    let init = take(&mut config.init_configuration);
    config.join_configuration = JoinConfiguration {
        node_registration: init.node_registration,
        control_plane: Some(JoinControlPlane { local_api_endpoint: init.local_api_endpoint }),
        skip_phases: init.skip_phases,
        patches: init.patches,
        timeouts: init.timeouts,
        ..joining.join_configuration.clone()
    };
    config
}

fn compare(wanted: KubeadmConfigSpec, actual: KubeadmConfigSpec) -> Option<String> {
    if wanted == actual {
        return None;
    }
    let path = first_difference(&essence(wanted), &essence(actual))?;
    Some(path.trim_start_matches('.').into())
}

/// What a config makes of its host.
fn essence(mut config: KubeadmConfigSpec) -> Value {
    config.format.get_or_insert(Format::CloudConfig);
    config.cluster_configuration.control_plane_endpoint = None;
    config.cluster_configuration.dns = Image::default();
    let (init, join) = (&mut config.init_configuration, &mut config.join_configuration);
    join.discovery = Discovery::default();
    for (node, timeouts) in
        [(&mut init.node_registration, &mut init.timeouts), (&mut join.node_registration, &mut join.timeouts)]
    {
        node.image_pull_policy.get_or_insert(PullPolicy::IfNotPresent);
        // Conversion from v1beta1 copies this one to both init and join.
        timeouts.control_plane_component_health_check_seconds = None;
    }
    json!(config)
}

fn first_difference(a: &Value, b: &Value) -> Option<String> {
    if a == b {
        return None;
    }
    let inner = match (a, b) {
        (Value::Array(x), Value::Array(y)) => (0..x.len().max(y.len()))
            .find_map(|index| Some(format!("[{index}]{}", first_difference(&a[index], &b[index])?))),
        // An absent section is searched too, for the field that was set in it.
        (Value::Object(_), _) | (_, Value::Object(_)) => [a, b]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(|fields| fields.keys())
            .find_map(|key| Some(format!(".{key}{}", first_difference(&a[key], &b[key])?))),
        _ => None,
    };
    Some(inner.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION: Version = Version::new(1, 33, 4);

    fn spec(value: Value) -> KubeadmConfigSpec {
        serde_json::from_value(value).unwrap()
    }

    fn named(init: &str, join: &str) -> KubeadmConfigSpec {
        spec(json!({
            "initConfiguration": { "nodeRegistration": { "name": init } },
            "joinConfiguration": { "nodeRegistration": { "name": join }, "caCertPath": "/ca.crt" },
        }))
    }

    #[test]
    fn a_machine_gets_either_the_init_or_the_join_half() {
        let old = Version::new(1, 30, 0);
        let first = json!({ "initConfiguration": { "nodeRegistration": { "name": "a" } } });
        assert_eq!(json!(desired(&named("a", "b"), &old, true)), first);
        let later =
            json!({ "nodeRegistration": { "name": "b" }, "caCertPath": "/ca.crt", "controlPlane": {} });
        assert_eq!(json!(desired(&named("a", "b"), &old, false)), json!({ "joinConfiguration": later }));
    }

    #[test]
    fn the_local_kubelet_gate_is_on_where_kubeadm_has_it_unless_turned_off() {
        let gate = |spec: &KubeadmConfigSpec, minor| {
            let config = desired(spec, &Version::new(1, minor, 0), false);
            config.cluster_configuration.feature_gates.get(LOCAL_KUBELET_GATE).copied()
        };
        let unset = KubeadmConfigSpec::default();
        assert_eq!([30, 31, 35, 36].map(|minor| gate(&unset, minor)), [None, Some(true), Some(true), None]);
        let off = spec(json!({ "clusterConfiguration": { "featureGates": { LOCAL_KUBELET_GATE: false } } }));
        assert_eq!(gate(&off, 33), Some(false));
    }

    #[test]
    fn what_controllers_fill_in_or_change_in_place_is_no_difference() {
        let wanted = spec(json!({ "clusterConfiguration": { "dns": { "imageTag": "v1.12.1" } } }));
        let actual = spec(json!({
            "format": "cloud-config",
            "files": [],
            "clusterConfiguration": {
                "controlPlaneEndpoint": "api.example:6443",
                "featureGates": { LOCAL_KUBELET_GATE: true },
            },
            "initConfiguration": { "timeouts": { "controlPlaneComponentHealthCheckSeconds": 300 } },
            "joinConfiguration": {
                "controlPlane": {},
                "discovery": { "bootstrapToken": { "token": "abcdef.0123456789abcdef" } },
                "nodeRegistration": { "imagePullPolicy": "IfNotPresent" },
            },
        }));
        assert_eq!(difference(&wanted, &VERSION, &actual), None);
    }

    #[test]
    fn the_first_machine_is_current_if_either_half_describes_it() {
        let first = desired(&named("a", "a"), &VERSION, true);
        assert_eq!(difference(&named("a", "b"), &VERSION, &first), None);
        assert_eq!(difference(&named("b", "a"), &VERSION, &first), None);
        let path = difference(&named("b", "b"), &VERSION, &first);
        assert_eq!(path.as_deref(), Some("initConfiguration.nodeRegistration.name"));
    }

    #[test]
    fn a_joined_machine_answers_only_to_the_join_half() {
        let joined = desired(&named("a", "a"), &VERSION, false);
        assert_eq!(difference(&named("b", "a"), &VERSION, &joined), None);
        let path = difference(&named("a", "b"), &VERSION, &joined);
        assert_eq!(path.as_deref(), Some("joinConfiguration.nodeRegistration.name"));
    }

    #[test]
    fn a_difference_is_named_by_its_path() {
        let actual = spec(json!({ "preKubeadmCommands": ["a"] }));
        for (mut wanted, path) in [
            (json!({ "preKubeadmCommands": ["a", "b"] }), "preKubeadmCommands[1]"),
            (json!({ "ntp": { "enabled": true } }), "ntp.enabled"),
            (
                json!({ "joinConfiguration": { "nodeRegistration": { "taints": [] } } }),
                "joinConfiguration.nodeRegistration.taints",
            ),
        ] {
            wanted.as_object_mut().unwrap().entry("preKubeadmCommands").or_insert(json!(["a"]));
            let wanted = spec(wanted);
            assert_eq!(worker_difference(&wanted, &actual).as_deref(), Some(path));
            assert_eq!(
                difference(&wanted, &VERSION, &desired(&actual, &VERSION, false)).as_deref(),
                Some(path)
            );
        }
    }
}
