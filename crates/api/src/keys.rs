//! Labels, annotations, finalizers and taints. Those under `refit.cluster.x-k8s.io` are refit's own;
//! the rest mean what they do upstream.

pub mod label {
    pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
    pub const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
    pub const CONTROL_PLANE_NAME: &str = "cluster.x-k8s.io/control-plane-name";
    pub const DEPLOYMENT_NAME: &str = "cluster.x-k8s.io/deployment-name";
    pub const SET_NAME: &str = "cluster.x-k8s.io/set-name";
    pub const TEMPLATE_HASH: &str = "machine-template-hash";
    pub const WATCH_FILTER: &str = "cluster.x-k8s.io/watch-filter";
    /// On a Pod: `skip` or `wait-completed`.
    pub const DRAIN: &str = "cluster.x-k8s.io/drain";
    /// On a Node: the UID of its BareMetalHost.
    pub const HOST_UID: &str = "metal3.io/uuid";
    pub const HOST_FAILURE_DOMAIN: &str = "infrastructure.cluster.x-k8s.io/failure-domain";
    pub const HOST_REUSE: &str = "infrastructure.cluster.x-k8s.io/node-reuse";
    /// On an IPClaim that is named after its host: the Metal3Data that has it now, and its pool.
    pub const DATA_NAME: &str = "infrastructure.cluster.x-k8s.io/data-name";
    pub const POOL_NAME: &str = "infrastructure.cluster.x-k8s.io/pool-name";
    pub const NODE_CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
    /// On a BareMetalHost, Machine or Node: its disks hold data, so a plan that wipes it is blocked.
    pub const HOLDS_DATA: &str = "refit.cluster.x-k8s.io/holds-data";
    /// On a Node or its Machine: under a policy, it is not replaced.
    pub const HOLD: &str = "refit.cluster.x-k8s.io/hold";
    /// On a Job that a policy runs, and its pods: `hook` or `gate`.
    pub const JOB_ROLE: &str = "refit.cluster.x-k8s.io/job-role";
    /// Beside [`JOB_ROLE`]: the name of the hook or gate.
    pub const JOB_FOR: &str = "refit.cluster.x-k8s.io/job-for";
    /// On a Pod of a cluster that manages itself: `true` if no host can be provisioned without it, or `false`.
    pub const PROVISIONER: &str = "refit.cluster.x-k8s.io/provisioner";
    /// On a Lease: the version of the manager that last held it.
    pub const MANAGER_VERSION: &str = "refit.cluster.x-k8s.io/manager-version";
    /// On every component of a provider: which one.
    pub const PROVIDER: &str = "cluster.x-k8s.io/provider";
    /// With its value. It tells refit's components from upstream's, since both carry [`PROVIDER`].
    pub const REFIT: (&str, &str) = ("app.kubernetes.io/name", "refit");

    /// On a Node, from `refit-agent update` like those below: its operating system, such as `debian-13`.
    pub const OS_RELEASE: &str = "refit.cluster.x-k8s.io/os-release";
    pub const AGENT_VERSION: &str = "refit.cluster.x-k8s.io/agent-version";
    /// How the last check for updates went: `ok`, `offline` or `failed`.
    pub const UPDATE_CHECK: &str = "refit.cluster.x-k8s.io/update-check";
    /// `true` or absent, like the next three.
    pub const UPDATES_AVAILABLE: &str = "refit.cluster.x-k8s.io/updates-available";
    pub const SECURITY_FIX: &str = "refit.cluster.x-k8s.io/security-fix";
    pub const REBOOT_NEEDED: &str = "refit.cluster.x-k8s.io/reboot-needed";
    pub const KUBERNETES_UPDATE: &str = "refit.cluster.x-k8s.io/kubernetes-update-available";
    /// While an update is under way: when it began, in seconds since 1970.
    pub const UPDATE_STARTED: &str = "refit.cluster.x-k8s.io/update-started";
    /// On a Node: the go-ahead for the package updates that wait for it, with any value but `false`.
    pub const UPDATE_APPROVED: &str = "refit.cluster.x-k8s.io/update-approved";
}

pub mod annotation {
    pub const PAUSED: &str = "cluster.x-k8s.io/paused";
    pub const CLONED_FROM_NAME: &str = "cluster.x-k8s.io/cloned-from-name";
    pub const CLONED_FROM_GROUP_KIND: &str = "cluster.x-k8s.io/cloned-from-groupkind";
    pub const DELETE_MACHINE: &str = "cluster.x-k8s.io/delete-machine";
    pub const DISABLE_MACHINE_CREATE: &str = "cluster.x-k8s.io/disable-machine-create";
    pub const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";
    pub const DESIRED_REPLICAS: &str = "machinedeployment.clusters.x-k8s.io/desired-replicas";
    pub const MAX_REPLICAS: &str = "machinedeployment.clusters.x-k8s.io/max-replicas";
    pub const AUTOSCALER_MIN_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
    pub const AUTOSCALER_MAX_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";
    pub const SKIP_PREFLIGHT: &str = "machineset.cluster.x-k8s.io/skip-preflight-checks";
    pub const SKIP_KUBE_PROXY: &str = "controlplane.cluster.x-k8s.io/skip-kube-proxy";
    pub const SKIP_COREDNS: &str = "controlplane.cluster.x-k8s.io/skip-coredns";
    pub const CERTIFICATES_EXPIRY: &str = "machine.cluster.x-k8s.io/certificates-expiry";
    pub const EXCLUDE_DRAIN: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
    pub const EXCLUDE_VOLUME_WAIT: &str = "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach";
    pub const PRE_DRAIN_HOOK_PREFIX: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io";
    pub const PRE_TERMINATE_HOOK_PREFIX: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io";
    /// Holds a control-plane Machine's host until its etcd member has been removed.
    pub const ETCD_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";

    pub const REMEDIATE_MACHINE: &str = "cluster.x-k8s.io/remediate-machine";
    pub const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";
    pub const REMEDIATION_IN_PROGRESS: &str = "controlplane.cluster.x-k8s.io/remediation-in-progress";
    pub const REMEDIATION_FOR: &str = "controlplane.cluster.x-k8s.io/remediation-for";

    /// clusterctl waits to move an object until this is gone.
    pub const BLOCK_MOVE: &str = "clusterctl.cluster.x-k8s.io/block-move";
    /// clusterctl sets it on what it is about to delete from the source of a move.
    pub const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";

    pub const NODE_CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
    pub const NODE_CLUSTER_NAMESPACE: &str = "cluster.x-k8s.io/cluster-namespace";
    pub const NODE_MACHINE: &str = "cluster.x-k8s.io/machine";
    pub const NODE_OWNER_KIND: &str = "cluster.x-k8s.io/owner-kind";
    pub const NODE_OWNER_NAME: &str = "cluster.x-k8s.io/owner-name";
    pub const NODE_LABELS_FROM_MACHINE: &str = "cluster.x-k8s.io/labels-from-machine";
    pub const NODE_ANNOTATIONS_FROM_MACHINE: &str = "cluster.x-k8s.io/annotations-from-machine";
    pub const NODE_TAINTS_FROM_MACHINE: &str = "cluster.x-k8s.io/taints-from-machine";

    /// On a Metal3Machine: its host, as `namespace/name`.
    pub const HOST: &str = "metal3.io/BareMetalHost";
    pub const HOST_PAUSED: &str = "baremetalhost.metal3.io/paused";
    pub const HOST_DETACHED: &str = "baremetalhost.metal3.io/detached";
    /// A host's status, from which baremetal-operator restores it after a move.
    pub const HOST_STATUS: &str = "baremetalhost.metal3.io/status";
    /// Alone, it reboots a host. Followed by `/` and a key, it keeps the host off until it is removed.
    pub const HOST_REBOOT: &str = "reboot.metal3.io";
    /// On a Metal3Cluster: the prefixes of the host labels to copy to Nodes, comma-separated.
    pub const LABEL_SYNC_PREFIXES: &str = "metal3.io/metal3-label-sync-prefixes";
    pub const HOST_UNHEALTHY: [&str; 2] = ["capm3.metal3.io/unhealthy", "capi.metal3.io/unhealthy"];

    /// On a control-plane Node, from `refit-agent vip`: whether the VIP is on the host.
    pub const VIP: &str = "refit.cluster.x-k8s.io/vip";
    pub const VIP_HELD: &str = "held";
    pub const VIP_STANDBY: &str = "standby";
    /// On a KubeadmControlPlane: the patch of etcd 3.5 that members must run before 3.6, such as `3.5.26`.
    pub const ETCD_FLOOR: &str = "refit.cluster.x-k8s.io/etcd-floor";

    /// On a control plane or MachineDeployment that refit has paused: on whose behalf.
    pub const HELD_BY: &str = "refit.cluster.x-k8s.io/held-by";

    /// On an owner or a Machine: the fingerprint of the change that an operator has approved.
    pub const APPROVED: &str = "refit.cluster.x-k8s.io/approved";
    /// Beside [`APPROVED`]: who that was, for the record.
    pub const APPROVED_BY: &str = "refit.cluster.x-k8s.io/approved-by";
    /// On a Machine: `LocalData`, if its host may be wiped with the data that it holds.
    pub const ACKNOWLEDGED: &str = "refit.cluster.x-k8s.io/acknowledged";
    /// On a Cluster: a [`crate::policy::Override`], as JSON.
    pub const OVERRIDE: &str = "refit.cluster.x-k8s.io/override";
    /// On a Cluster: any new value ends its policy's halt.
    pub const RETRY: &str = "refit.cluster.x-k8s.io/retry";

    /// On a KubeadmControlPlane: a version that admission lets it have whatever its machines run, for a restore.
    pub const RESTORE_VERSION: &str = "refit.cluster.x-k8s.io/restore-version";
    /// On a control-plane Machine: the operator vouches that its host is off, and stays off.
    pub const POWERED_OFF: &str = "refit.cluster.x-k8s.io/powered-off";
    /// On a KubeadmControlPlane: its last restore, as `SNAPSHOT/ID`.
    pub const RESTORED: &str = "refit.cluster.x-k8s.io/restored";

    /// On a Machine that has been upgraded in place: the version for which its host was imaged.
    pub const IMAGED_VERSION: &str = "refit.cluster.x-k8s.io/imaged-version";

    /// On an object or a Namespace of a workload cluster: what a swap does with it. One of `leave`, `both`,
    /// `start-first`, `stop-first` and `by-hand`.
    pub const SWAP: &str = "refit.cluster.x-k8s.io/swap";
    /// Internal. On a Cluster: the swap that it is the old cluster of.
    #[doc(hidden)]
    pub const SWAP_RECORD: &str = "internal.refit.cluster.x-k8s.io/swap-record";
    /// Internal. On what a swap has created: that swap, and a digest of the original.
    #[doc(hidden)]
    pub const SWAP_COPY: &str = "internal.refit.cluster.x-k8s.io/swap-copy";
    /// Internal. On a workload that a swap has begun to move: how many replicas it had.
    #[doc(hidden)]
    pub const SWAP_REPLICAS: &str = "internal.refit.cluster.x-k8s.io/swap-replicas";
    /// Internal. On the Machine that a swap is emptying, and on its Node if the swap cordoned that.
    #[doc(hidden)]
    pub const SWAP_LEAVING: &str = "internal.refit.cluster.x-k8s.io/swap-leaving";

    /// Internal. On a KubeadmControlPlane: the restore that is asked for, and how far it has come.
    #[doc(hidden)]
    pub const RESTORE: &str = "internal.refit.cluster.x-k8s.io/restore";
    /// Internal. On a Machine whose host starts from a snapshot: the Secret that says how to fetch it.
    #[doc(hidden)]
    pub const RESTORE_SOURCE: &str = "internal.refit.cluster.x-k8s.io/restore-source";
    /// Internal. On an owner or a Machine under a policy: the permits that it asks for.
    #[doc(hidden)]
    pub const ASKS: &str = "internal.refit.cluster.x-k8s.io/asks";
    /// Internal. On a Cluster under a policy: its permits, and how far its rollout has come.
    #[doc(hidden)]
    pub const LEDGER: &str = "internal.refit.cluster.x-k8s.io/ledger";
    /// Internal. On a Cluster under a policy: when the rollout began whose last hooks were aborted.
    #[doc(hidden)]
    pub const ABORTED_RUN: &str = "internal.refit.cluster.x-k8s.io/aborted-run";
    /// Internal. On an UpgradePolicy: the clusters that have their turn, and the halt for all.
    #[doc(hidden)]
    pub const TURNS: &str = "internal.refit.cluster.x-k8s.io/turns";
    /// Internal. On the Job of a hook or gate: what it was started for, and when.
    #[doc(hidden)]
    pub const LAUNCH: &str = "internal.refit.cluster.x-k8s.io/launch";

    /// Internal. On an owner: the ClusterUpgrade that last edited it, and with which stage.
    #[doc(hidden)]
    pub const STAGE: &str = "internal.refit.cluster.x-k8s.io/stage";
    /// Internal. On a MachineDeployment whose canary is out: the limits to restore, and those that stand in.
    #[doc(hidden)]
    pub const CANARY: &str = "internal.refit.cluster.x-k8s.io/canary";
    /// Internal. On a ClusterUpgrade: what has been decided about it, which must outlast a move.
    #[doc(hidden)]
    pub const RECORD: &str = "internal.refit.cluster.x-k8s.io/record";
    /// Internal. On a Node: when the control plane began to wait for it to give up the VIP.
    #[doc(hidden)]
    pub const VIP_ASKED: &str = "internal.refit.cluster.x-k8s.io/vip-asked";
    /// Internal. On an owner: the name of the Machine that it is creating.
    #[doc(hidden)]
    pub const CREATING: &str = "internal.refit.cluster.x-k8s.io/creating";
    /// Internal. On a control-plane Machine: `address:port` of its own API server, comma-separated.
    #[doc(hidden)]
    pub const API_SERVERS: &str = "internal.refit.cluster.x-k8s.io/api-servers";
    /// Internal. On a Node that refit cordoned because its kubelet is of the wrong minor.
    #[doc(hidden)]
    pub const CORDONED_FOR_VERSION: &str = "internal.refit.cluster.x-k8s.io/cordoned-for-version";
    /// Internal. On a Node, from the manager: a [`crate::node_update::Permit`], as JSON.
    #[doc(hidden)]
    pub const UPDATE_PERMIT: &str = "internal.refit.cluster.x-k8s.io/update-permit";
    /// Internal. On a Node, from its agent: a [`crate::node_update::Report`], as JSON.
    #[doc(hidden)]
    pub const UPDATE_REPORT: &str = "internal.refit.cluster.x-k8s.io/update-report";
    /// Internal. On a Node that is out of service for an update: who has cordoned it.
    #[doc(hidden)]
    pub const CORDONED_FOR_UPDATE: &str = "internal.refit.cluster.x-k8s.io/cordoned-for-update";
    /// Internal. On a Machine that is out of service for an update.
    #[doc(hidden)]
    pub const UPDATING: &str = "internal.refit.cluster.x-k8s.io/updating";
    /// Internal. Beside [`UPDATING`], from the control plane: the update for which it can do without the Machine.
    #[doc(hidden)]
    pub const SPARED: &str = "internal.refit.cluster.x-k8s.io/spared";
    /// Internal. On a worker that is upgraded in place: the MachineSet that it then belongs in.
    #[doc(hidden)]
    pub const BOUND_FOR: &str = "internal.refit.cluster.x-k8s.io/bound-for";
    /// Internal. On a Lease: the holder that wrote its version label. Upstream's controllers leave both in place.
    #[doc(hidden)]
    pub const LABELLED_BY: &str = "internal.refit.cluster.x-k8s.io/labelled-by";
    /// Internal. On the updater's DaemonSet: a digest of the spec that refit gave it.
    #[doc(hidden)]
    pub const SPEC_DIGEST: &str = "internal.refit.cluster.x-k8s.io/spec-digest";
}

pub mod finalizer {
    pub const CLUSTER: &str = "cluster.cluster.x-k8s.io";
    pub const MACHINE: &str = "machine.cluster.x-k8s.io";
    pub const MACHINE_SET: &str = "cluster.x-k8s.io/machineset";
    pub const MACHINE_DEPLOYMENT: &str = "cluster.x-k8s.io/machinedeployment";
    pub const CONTROL_PLANE: &str = "kubeadm.controlplane.cluster.x-k8s.io";
    /// refit's own. On a KubeadmConfig, from when it is given a join token until that is deleted.
    pub const JOIN_TOKEN: &str = "refit.cluster.x-k8s.io/join-token";
    /// refit's own. On a ClusterUpgrade, while a MachineDeployment's strategy may need restoring.
    pub const CLUSTER_UPGRADE: &str = "refit.cluster.x-k8s.io/cluster-upgrade";
    pub const METAL3_CLUSTER: &str = "metal3cluster.infrastructure.cluster.x-k8s.io";
    pub const METAL3_MACHINE: &str = "metal3machine.infrastructure.cluster.x-k8s.io";
    pub const METAL3_DATA_TEMPLATE: &str = "metal3datatemplate.infrastructure.cluster.x-k8s.io";
    pub const METAL3_DATA_CLAIM: &str = "metal3dataclaim.infrastructure.cluster.x-k8s.io";
    pub const METAL3_DATA: &str = "metal3data.infrastructure.cluster.x-k8s.io";
    pub const METAL3_REMEDIATION: &str = "metal3remediation.infrastructure.cluster.x-k8s.io";
    pub const IP_POOL: &str = "ippool.ipam.metal3.io";
    pub const IP_CLAIM: &str = "ipclaim.ipam.metal3.io";
    pub const IP_ADDRESS: &str = "ipaddress.ipam.metal3.io";
}

pub mod taint {
    /// Workers join with it, and lose it once their labels are in place.
    pub const UNINITIALIZED: &str = "node.cluster.x-k8s.io/uninitialized";
    /// Steers evicted pods away from Nodes that will be replaced too.
    pub const OUTDATED: &str = "node.cluster.x-k8s.io/outdated-revision";
    /// Lets Kubernetes take pods and volumes from a Node that is known to be off.
    pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
}

/// The `type` of the Secrets that Cluster API makes.
pub const SECRET_TYPE: &str = "cluster.x-k8s.io/secret";

/// An object's name as a label value: itself if it fits, else a hash that upstream's selectors agree on.
pub fn label_value(name: &str) -> String {
    use base64::Engine;

    const MAX_LABEL_LENGTH: usize = 63;
    if name.len() <= MAX_LABEL_LENGTH {
        return name.into();
    }
    let hash = fnv1a(name.as_bytes()).to_be_bytes();
    format!("hash_{}_z", base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(hash))
}

/// 32-bit FNV-1a, which upstream uses wherever a hash ends up in a label.
#[doc(hidden)]
pub fn fnv1a(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_too_long_for_a_label_is_hashed() {
        assert_eq!(fnv1a(b"foobar"), 0xbf9c_f968);
        assert_eq!(label_value(&"a".repeat(63)), "a".repeat(63));
        let hashed = label_value(&"a".repeat(64));
        assert!(hashed.starts_with("hash_") && hashed.ends_with("_z") && hashed.len() == 13, "{hashed}");
    }
}
