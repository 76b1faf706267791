//! Which of a namespace's objects are one cluster's.

use std::collections::HashSet;

use kube::ResourceExt;
use refit_api::cluster::Cluster;
use refit_api::keys::label;
use refit_api::policy::UpgradePolicy;
use refit_planner::policy;
use serde::Deserialize;
use serde_json::Value;

/// Those that name the cluster, what they own and use, and the hosts that are free.
pub fn of(cluster: &Cluster, mut left: Vec<Value>) -> Vec<Value> {
    let (mut own, mut known) = (Vec::new(), Known::default());
    loop {
        let found: Vec<_> = left.extract_if(.., |it| is_own(cluster, it) || known.claims(it)).collect();
        if found.is_empty() {
            return own;
        }
        found.iter().for_each(|object| known.add(object));
        own.extend(found);
    }
}

fn is_own(cluster: &Cluster, object: &Value) -> bool {
    let name = cluster.name_any();
    match text(&object["kind"]) {
        "Cluster" => object["metadata"]["name"] == name,
        "BareMetalHost" => text(&object["spec"]["consumerRef"]["name"]).is_empty(),
        "MachineDrainRule" => true,
        "UpgradePolicy" => UpgradePolicy::deserialize(object).is_ok_and(|it| policy::selects(&it, cluster)),
        _ => {
            object["metadata"]["labels"][label::CLUSTER_NAME] == name || object["spec"]["clusterName"] == name
        }
    }
}

/// What the objects found so far point to.
#[derive(Default)]
struct Known {
    owners: HashSet<String>,
    consumers: HashSet<String>,
    mentioned: HashSet<String>,
}

impl Known {
    fn add(&mut self, object: &Value) {
        // What a shared object owns may be another cluster's.
        if !is_shared(object) {
            self.owners.insert(text(&object["metadata"]["uid"]).into());
        }
        if object["kind"] == "Metal3Machine" {
            self.consumers.insert(text(&object["metadata"]["name"]).into());
        }
        self.mention(&object["spec"]);
    }

    /// References have many shapes. To take any text for one costs at worst a template too many.
    fn mention(&mut self, value: &Value) {
        match value {
            Value::String(text) => drop(self.mentioned.insert(text.clone())),
            Value::Array(items) => items.iter().for_each(|item| self.mention(item)),
            Value::Object(fields) => fields.values().for_each(|field| self.mention(field)),
            _ => {}
        }
    }

    fn claims(&self, object: &Value) -> bool {
        let mut owners = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        owners.any(|owner| self.owners.contains(text(&owner["uid"])))
            || self.consumers.contains(text(&object["spec"]["consumerRef"]["name"]))
            || is_shared(object) && self.mentioned.contains(text(&object["metadata"]["name"]))
    }
}

fn is_shared(object: &Value) -> bool {
    object["kind"] == "IPPool" || text(&object["kind"]).ends_with("Template")
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
