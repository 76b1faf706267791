//! The model's clusters and edits, as the objects that a forecast reads.

use k8s_openapi::jiff::Timestamp;
use refit_api::keys::{annotation, label};
use refit_api::upgrade::{Object, Stage};
use refit_planner::deployment::Strategy;
use refit_planner::forecast::Holders;
use refit_planner::inventory::Inventory;
use refit_planner::model::{ControlPlane, Owner, Pool, Template, World};
use serde_json::{Value, json};

use crate::fixtures::patch;
use crate::manifests::{edit_plane, edit_pool, limits, manifests, object, pool, reference, template};

/// Later than any of the model's own times.
pub const NOW: i64 = 1_000_000;

pub fn plane_stage(spec: &ControlPlane) -> Stage {
    let edit = edit_plane(json!({
        "replicas": spec.replicas,
        "version": spec.template.version.to_string(),
        "machineTemplate": {"spec": {"infrastructureRef": {"name": spec.template.image}}},
        "rollout": {"strategy": {"rollingUpdate": {"maxSurge": spec.max_surge}}},
    }));
    Stage { templates: vec![Object(template(&spec.template.image))], ..edit }
}

pub fn pool_stage(name: &str, spec: &Pool) -> Stage {
    let rollout = match spec.strategy {
        Strategy::RollingUpdate { max_surge, max_unavailable } => limits(max_surge, max_unavailable),
        Strategy::OnDelete => json!({"strategy": {"type": "OnDelete"}}),
    };
    let (template_spec, deletion) = (made_from(&spec.template), json!({"order": spec.order}));
    let spec_patch = json!({"replicas": spec.replicas, "rollout": rollout, "deletion": deletion, "template": template_spec});
    Stage { templates: vec![Object(template(&spec.template.image))], ..edit_pool(name, spec_patch) }
}

fn made_from(template: &Template) -> Value {
    json!({"spec": {"version": template.version.to_string(), "infrastructureRef": {"name": template.image}}})
}

/// Of a world that is at rest.
pub fn inventory(world: &World) -> (Inventory, Holders) {
    let mut objects = manifests(0, 0, 0);
    objects.retain(|object| object["kind"] != "MachineDeployment");
    let plane = &world.spec.control_plane;
    let domains: Vec<_> =
        plane.failure_domains.iter().map(|name| json!({"name": name, "controlPlane": true})).collect();
    patch(&mut objects, "Cluster/lab", json!({"status": {"failureDomains": domains}}));
    if plane.external_etcd {
        let external = json!({"endpoints": ["https://etcd"], "caFile": "a", "certFile": "b", "keyFile": "c"});
        let config = json!({"kubeadmConfigSpec": {"clusterConfiguration": {"etcd": {"external": external}}}});
        patch(&mut objects, "KubeadmControlPlane/lab", json!({"spec": config}));
    }
    objects.extend(world.spec.pools.keys().map(|name| pool(name, 0)));
    objects.extend(world.servers.values().map(|server| json!(*server.object)));
    let owned_by = |kind, name| json!([{"apiVersion": "", "kind": kind, "name": name, "uid": ""}]);
    for (name, set) in &world.sets {
        let mut made = object("MachineSet", name, pool(name, set.replicas)["spec"].take());
        json_patch::merge(&mut made["spec"]["template"], &made_from(&set.template));
        made["metadata"]["ownerReferences"] = owned_by("MachineDeployment", &set.pool);
        objects.push(made);
    }
    for (name, machine) in &world.machines {
        let node = machine.node.as_ref().unwrap();
        let spec = json!({
            "clusterName": "lab",
            "bootstrap": {},
            "infrastructureRef": reference("Metal3Machine", name),
            "version": machine.template.version.to_string(),
            "providerID": format!("metal3://model/{node}/{name}"),
            "failureDomain": machine.failure_domain,
        });
        let mut made = object("Machine", name, spec);
        made["metadata"]["creationTimestamp"] = json!(Timestamp::from_second(machine.created).unwrap());
        match &machine.owner {
            Owner::ControlPlane => made["metadata"]["labels"] = json!({label::CONTROL_PLANE: ""}),
            Owner::Set(set) => made["metadata"]["ownerReferences"] = owned_by("MachineSet", set),
        }
        let mut infrastructure = object("Metal3Machine", name, json!({}));
        infrastructure["metadata"]["annotations"] = json!({
            annotation::CLONED_FROM_NAME: machine.template.image,
            annotation::CLONED_FROM_GROUP_KIND: "Metal3MachineTemplate.infrastructure.cluster.x-k8s.io",
        });
        objects.extend([made, infrastructure]);
    }

    let mut inventory = Inventory::new("lab", &objects).unwrap();
    inventory.now = Some(Timestamp::from_second(NOW).unwrap());
    let pools = world.spec.pools.iter().map(|(name, spec)| pool_stage(name, spec));
    pools.chain([plane_stage(plane)]).for_each(|stage| inventory.edit(&stage).unwrap());
    let leading = world.etcd.leader().and_then(|id| world.etcd.member(id)?.name.as_ref());
    let etcd_leader = leading.and_then(|host| Some(world.servers[host].system.as_ref()?.machine.clone()));
    (inventory, Holders { etcd_leader, ..Holders::default() })
}
