//! The kinds that admission has rules for, and what those rules say of an object that is stored already.

use refit_api::admission::{self, Admit, Finding};
use refit_api::control_plane::KubeadmControlPlaneTemplate;
use refit_api::metal3::Metal3ClusterTemplate;
use refit_api::policy::UpgradePolicy;
use refit_api::upgrade::ClusterUpgrade;
use refit_planner::inventory::is;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Evaluates `$then` with `$K` standing for the type of this group and kind, or else `$otherwise`.
macro_rules! with_kind {
    (($group:expr, $kind:expr), $K:ident => $then:expr, $otherwise:expr) => {
        with_kind!(@among ($group, $kind), $K => $then, $otherwise;
            bootstrap::KubeadmConfig, bootstrap::KubeadmConfigTemplate,
            cluster::Cluster, cluster::Machine, cluster::MachineDeployment, cluster::MachineDrainRule,
            cluster::MachineHealthCheck, cluster::MachineSet,
            control_plane::KubeadmControlPlane,
            ipam::IpAddress, ipam::IpClaim, ipam::IpPool, ipam::contract::IpAddress, ipam::contract::IpAddressClaim,
            metal3::Metal3Cluster, metal3::Metal3Data, metal3::Metal3DataClaim, metal3::Metal3DataTemplate,
            metal3::Metal3Machine, metal3::Metal3MachineTemplate, metal3::Metal3Remediation,
            metal3::Metal3RemediationTemplate,
            policy::UpgradePolicy)
    };
    (@among ($group:expr, $kind:expr), $K:ident => $then:expr, $otherwise:expr; $($($path:ident)::+),+) => {
        match ($group, $kind) {
            $((group, kind) if kind == <refit_api::$($path)::+ as kube::Resource>::kind(&())
                && group == <refit_api::$($path)::+ as kube::Resource>::group(&()) =>
            {
                type $K = refit_api::$($path)::+;
                $then
            })+
            _ => $otherwise,
        }
    };
}
pub(super) use with_kind;

#[derive(Default)]
pub struct Judgement {
    /// Why it could not be created today.
    pub refusals: Vec<Finding>,
    /// The fields that it sets, and that refit does not act on.
    pub unsupported: Vec<&'static str>,
}

/// Judges an object on its own. It fails if a controller could not read it.
pub fn judge(object: &Value) -> serde_json::Result<Judgement> {
    fn by_rules<K: Admit + DeserializeOwned>(object: &Value) -> serde_json::Result<Judgement> {
        let object = admission::defaulted(None, &K::deserialize(object)?);
        Ok(Judgement {
            refusals: admission::review(None, &object).refusals,
            unsupported: object.unsupported_fields(),
        })
    }
    fn readable<K: DeserializeOwned>(object: &Value) -> serde_json::Result<Judgement> {
        K::deserialize(object).map(|_| Judgement::default())
    }
    let group = object["apiVersion"].as_str().and_then(|it| it.split('/').next()).unwrap_or_default();
    match () {
        () if is::<UpgradePolicy>(object) => {
            let verdict = refit_planner::policy::review(&serde::Deserialize::deserialize(object)?);
            Ok(Judgement { refusals: verdict.refusals, ..Judgement::default() })
        }
        () if is::<ClusterUpgrade>(object) => readable::<ClusterUpgrade>(object),
        () if is::<KubeadmControlPlaneTemplate>(object) => readable::<KubeadmControlPlaneTemplate>(object),
        () if is::<Metal3ClusterTemplate>(object) => readable::<Metal3ClusterTemplate>(object),
        () => with_kind!(
            (group, object["kind"].as_str().unwrap_or_default()),
            K => by_rules::<K>(object),
            Ok(Judgement::default())
        ),
    }
}
