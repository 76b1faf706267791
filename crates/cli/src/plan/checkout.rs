//! What files do that is no edit of an owner: the hosts that they bring, and the objects that they lose.

use std::collections::BTreeSet;

use refit_api::cluster::{Cluster, MachineDeployment};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::host::BareMetalHost;
use refit_api::ipam::IpPool;
use refit_api::policy::UpgradePolicy;
use refit_planner::inventory::is;
use refit_planner::{Blocker, Code};
use serde::Deserialize;
use serde_json::{Value, json};

use super::source::{Namespace, is_owner, name, title};
use crate::manifests;

const TEMPLATE_REFERENCES: [&str; 3] = [
    "/spec/machineTemplate/spec/infrastructureRef",
    "/spec/template/spec/infrastructureRef",
    "/spec/template/spec/bootstrap/configRef",
];

impl Namespace {
    /// One commit may bring an upgrade along with the hosts and addresses that it needs.
    pub(super) fn take_resources(&mut self) {
        let is_resource = |object: &mut Value| is::<BareMetalHost>(object) || is::<IpPool>(object);
        for resource in self.edited.extract_if(.., is_resource) {
            let is_same = |it: &&mut Value| it["kind"] == resource["kind"] && name(it) == name(&resource);
            match self.objects.iter_mut().find(is_same) {
                None => self.objects.push(resource),
                Some(known) if known.get("status").is_none() => *known = resource,
                // A dump also has what controllers wrote, such as a host's consumer.
                Some(known) => {
                    let edit = json!({ "metadata": resource["metadata"], "spec": resource["spec"] });
                    json_patch::merge(known, &edit);
                }
            }
        }
    }

    pub(super) fn take_policies(&mut self) {
        for mut policy in self.edited.extract_if(.., |object| is::<UpgradePolicy>(object)) {
            let read = |object: &Value| UpgradePolicy::deserialize(object).ok().map(|it| it.spec);
            let place =
                self.objects.iter().position(|it| is::<UpgradePolicy>(it) && name(it) == name(&policy));
            let known = place.map(|place| &self.objects[place]);
            if known.is_some_and(|known| read(known) == read(&policy)) {
                continue;
            }
            let state = if known.is_some() { "edited" } else { "new" };
            let cause = format!("it is {state}, and the plan takes it to be in force");
            let remedy = "apply it, or commit it, before the changes that it is to govern";
            self.warnings.push(Blocker::new(Code::EditNotCarried, title(&policy), cause, remedy));
            // Its turns and its halt outlast an edit. Its UID would say that its clusters heed it already.
            if let Some(known) = place.map(|place| self.objects.remove(place)) {
                policy["metadata"]["annotations"] = known["metadata"]["annotations"].clone();
            }
            policy["metadata"]["uid"] = Value::Null;
            self.objects.push(policy);
        }
    }

    /// Warns of what a tool that prunes would delete. `kept` has the `Kind/name` of all in the edited files.
    pub(super) fn prune(&mut self, kept: &BTreeSet<String>) {
        let is_lost = |object: &Value| !kept.contains(&title(object));
        // The loss of its Cluster says it all.
        let has_cluster =
            |owner| self.cluster_of(owner).is_some_and(|cluster| kept.contains(&title(cluster)));
        let is_free = |host: &Value| host.get("status").is_some() && host["spec"]["consumerRef"].is_null();
        let wiped = |object| match object {
            _ if is::<Cluster>(object) => Some("all its hosts"),
            _ if is_owner(object) && has_cluster(object) => Some("its hosts"),
            _ if is::<BareMetalHost>(object) && !is_free(object) => Some("it, even if it serves"),
            _ => None,
        };
        let mut warnings = Vec::new();
        for object in self.objects.iter().filter(|object| is_lost(object)) {
            let user = self.edited.iter().find(|owner| is_owner(owner) && refers(owner, object));
            warnings.extend(user.map(|owner| {
                let cause = format!("the edited files lack it, and {} still refers to it", title(owner));
                let remedy =
                    "put it back, or point that at another; once it is pruned, no machine can be made";
                Blocker::new(Code::ReferenceMissing, title(object), cause, remedy)
            }));
            warnings.extend(wiped(object).map(|what| {
                let remedy = format!("put it back, unless you mean it to be pruned, which wipes {what}");
                Blocker::new(Code::UnplannedWipe, title(object), "the edited files lack it", remedy)
            }));
        }
        self.warnings.extend(warnings);
        for policy in self.objects.extract_if(.., |object| is::<UpgradePolicy>(object) && is_lost(object)) {
            let cause = "the edited files lack it, so the plan is made without it";
            let remedy = "put it back, unless you mean its clusters to roll without its rules";
            self.warnings.push(Blocker::new(Code::EditNotCarried, title(&policy), cause, remedy));
        }

        // With no host at all, a plan would take every new machine to find one.
        if self.objects.iter().any(|object| is::<BareMetalHost>(object) && !is_lost(object)) {
            let serves = |host: &Value| !host["spec"]["consumerRef"].is_null();
            self.objects.retain(|object| !(is::<BareMetalHost>(object) && is_lost(object)) || serves(object));
        }
    }

    /// Warns of owners that are in no plan, as after a slip in a name.
    pub(super) fn find_strays(&mut self) {
        let clusters = self.clusters();
        let warn = |owner: &Value| {
            let remedy = match owner["spec"]["clusterName"].as_str() {
                Some(named) => match manifests::closest(named, clusters.iter().copied()) {
                    Some(meant) => format!("write {meant} in spec.clusterName"),
                    None => "check spec.clusterName, or add its Cluster".into(),
                },
                None => "check the Cluster's spec.controlPlaneRef, or add its Cluster".into(),
            };
            let cause = "it belongs to no Cluster of the files, so no plan counts it or its hosts";
            Blocker::new(Code::NotChecked, title(owner), cause, remedy)
        };
        let strays = self.objects.iter().filter(|it| is_owner(it) && self.cluster_of(it).is_none());
        let warnings: Vec<_> = strays.map(warn).collect();
        self.warnings.extend(warnings);
    }

    pub(super) fn find_newcomers(&mut self) {
        let known = self.clusters();
        let clusters = self.edited.iter().filter(|object| is::<Cluster>(object));
        let warn = |cluster| {
            let cause = "it is new, so it has no plan, and the hosts that it will take count as free";
            Blocker::new(Code::NotChecked, title(cluster), cause, "see that there are hosts for it too")
        };
        let warnings: Vec<_> = clusters.filter(|cluster| !known.contains(name(cluster))).map(warn).collect();
        self.warnings.extend(warnings);
    }

    fn cluster_of(&self, owner: &Value) -> Option<&Value> {
        self.objects.iter().filter(|object| is::<Cluster>(object)).find(|cluster| {
            (is::<MachineDeployment>(owner) && owner["spec"]["clusterName"] == name(cluster))
                || (is::<KubeadmControlPlane>(owner)
                    && cluster["spec"]["controlPlaneRef"]["name"] == name(owner))
        })
    }
}

fn refers(owner: &Value, template: &Value) -> bool {
    let mut references = TEMPLATE_REFERENCES.iter().filter_map(|at| owner.pointer(at));
    references.any(|to| to["kind"] == template["kind"] && to["name"] == name(template))
}
