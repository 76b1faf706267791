//! Of the old cluster's Cluster API objects, and of the new ones that are made from them.

use kube::ResourceExt;
use refit_api::Version;
use refit_api::bootstrap::KubeadmConfigTemplate;
use refit_api::cluster::{Cluster, Machine, MachineDeployment, MachineHealthCheck};
use refit_api::conditions::{Conditions, UP_TO_DATE};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::ipam::IpPool;
use refit_api::keys::{annotation, label};
use refit_api::metal3::{Metal3Cluster, Metal3MachineTemplate};
use serde_json::Value;

use crate::checks::{Apis, DeprecatedApi, Fact};
use crate::inventory::{is, title};
use crate::journey::{admit, manager};
use crate::swap::{Item, State, blueprint, endpoint, otherwise_engaged};
use crate::{Blocker, Code, Findings};

pub fn clusters(state: &State, new: &[Value], findings: &mut Findings) {
    let (site, inventory) = (&state.old, &state.old.inventory);
    let plane = inventory.control_plane.as_deref();
    let plane = plane.and_then(|own| Some((own, state.object::<KubeadmControlPlane>(&own.name_any())?)));
    let pools = state.record.pools.iter().filter_map(|pool| state.object::<MachineDeployment>(&pool.old));
    let is_own_pool = |it: &&Item| is::<IpPool>(it) && it["spec"]["clusterName"] == site.name();
    let edited = (state.object::<Cluster>(&site.name()).into_iter())
        .chain(plane.map(|(_, item)| item))
        .chain(pools)
        .chain(state.management.all().filter(is_own_pool));

    let blockers = &mut findings.blockers;
    blockers.extend(otherwise_engaged(site));
    blockers.extend(edited.filter_map(unwilling));
    blockers.extend(inventory.machines.values().find_map(|machine| misfit(machine)));
    blockers.extend(new.iter().filter_map(|it| blueprint::collision(state, it).or_else(|| refusal(it))));
    match inventory.policy() {
        Ok(policy) => findings.warnings.extend(policy.map(|policy| {
            let message = "it paces the hosts that leave, but neither the workloads nor --finish";
            Blocker::new(Code::NotChecked, title(policy), message, "run the swap when those are allowed")
        })),
        Err(unclear) => blockers.push(unclear),
    }
    if let Some((own, item)) = plane {
        configuration(state, own, &item["spec"]["kubeadmConfigSpec"], findings);
    }
}

/// Why an object would not stay as the swap leaves it.
fn unwilling(item: &Item) -> Option<Blocker> {
    let object = format!("{}/{}", item.key.kind, item.key.name);
    let autoscaled = item.annotation(annotation::AUTOSCALER_MIN_SIZE).map(|_| "the cluster autoscaler");
    if let Some(who) = manager(item).map(|(who, _)| who).or(autoscaled) {
        let message = format!("{who} manages it, and would undo the swap's edits or create it again");
        let remedy =
            "take it out of that care without deleting it, and remove the marks that were left on it";
        return Some(Blocker::new(Code::ManagedElsewhere, object, message, remedy));
    }
    let is_paused = item["spec"]["paused"] == true || item.annotation(annotation::PAUSED).is_some();
    is_paused.then(|| Blocker::new(Code::Paused, object, "it is paused", "resume it"))
}

/// Why a worker could not leave by a scale-down of its pool.
fn misfit(machine: &Machine) -> Option<Blocker> {
    let (code, message, remedy) = if machine.is_control_plane() {
        return None;
    } else if !machine.labels().contains_key(label::DEPLOYMENT_NAME) {
        let message = "it is in no MachineDeployment, so the new cluster would lack it";
        (Code::UnsupportedKind, message, "replace it with a MachineDeployment")
    } else if machine.is_false(UP_TO_DATE) {
        let message = "it is outdated, and a pool that rolls may give up another machine than the empty one";
        (Code::UpgradeInProgress, message, "let that rollout end, or revert it")
    } else {
        return None;
    };
    Some(Blocker::new(code, title(machine), message, remedy))
}

fn configuration(state: &State, own: &KubeadmControlPlane, config: &Value, findings: &mut Findings) {
    let (record, cluster) = (&state.record, state.old.title());
    if own.spec.kubeadm_config_spec.external_etcd() {
        let (message, remedy) = (
            "its etcd is external, and the new cluster would write to it too",
            "build the new cluster by hand",
        );
        findings.blockers.push(Blocker::new(Code::UnsupportedKind, title(own), message, remedy));
    }
    if record.image.is_none() && own.spec.version != record.version {
        let message = format!("the new cluster is to run {}, from the old one's images", record.version);
        let remedy = "give --image and --checksum, unless the image installs Kubernetes when it boots";
        findings.warnings.push(Blocker::new(Code::ImageUnchanged, &cluster, message, remedy));
    }
    endpoint::check(state, &title(own), config, findings);
    let pools = state.old.inventory.deployments.values();
    let references = pools.filter_map(|pool| pool.spec.template.spec.bootstrap.config_ref.as_ref());
    let workers = references.filter_map(|it| state.object::<KubeadmConfigTemplate>(&it.name));
    let configs = Value::from_iter(workers.map(|it| &it["spec"]).chain([config]).cloned());
    findings.warnings.extend(endpoint::check_rewrites(record, &cluster, &configs, &own.spec.version));
}

/// What admission would say.
fn refusal(object: &Value) -> Option<Blocker> {
    fn of<K>(object: &Value) -> Option<Blocker>
    where
        K: refit_api::admission::Admit + serde::de::DeserializeOwned + kube::Resource<DynamicType = ()>,
    {
        is::<K>(object).then(|| admit::<K>(None, object).err())?
    }
    let kinds = [
        of::<Cluster>,
        of::<Metal3Cluster>,
        of::<KubeadmControlPlane>,
        of::<MachineDeployment>,
        of::<KubeadmConfigTemplate>,
        of::<Metal3MachineTemplate>,
        of::<MachineHealthCheck>,
    ];
    kinds.into_iter().find_map(|of| of(object))
}

/// Of the APIs that the old cluster's clients have asked for.
pub fn clients(state: &State, apis: &Fact<Apis>, findings: &mut Findings) {
    let (object, version) = (state.old.title(), state.record.version.parse::<Version>().ok());
    let apis = match apis {
        Ok(apis) => apis,
        Err(gap) => {
            let message = format!("removed APIs could not be checked, as {}", gap.cause);
            return findings.warnings.push(Blocker::new(Code::NotChecked, object, message, &gap.remedy));
        }
    };
    let running =
        state.old.inventory.control_plane.as_ref().and_then(|it| it.spec.version.parse::<Version>().ok());
    let (running, target) = (running.map(|it| it.series()), version.map(|it| it.series()));
    let goes = |api: &&DeprecatedApi| running < Some(api.removed_in) && Some(api.removed_in) <= target;
    findings.blockers.extend(apis.requested.iter().filter(goes).map(|api| api.blocks(&object)));
}
