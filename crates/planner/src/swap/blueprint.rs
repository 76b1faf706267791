//! The new cluster's objects: the old one's, under new names and with another version, image and endpoint.
//!
//! IPPools and Metal3DataTemplates are shared and not copied, so that no address or index is given out twice.

use kube::Resource;
use refit_api::bootstrap::KubeadmConfigTemplate;
use refit_api::cluster::{Cluster, MachineDeployment, MachineHealthCheck};
use refit_api::common::Reference;
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::keys::{annotation, label, label_value};
use refit_api::metal3::{Image, Metal3Cluster, Metal3MachineTemplate};
use serde::Deserialize;
use serde_json::{Value, json};

use super::holdings::{Item, Key, text};
use super::write::{Place, Write, annotate};
use super::{Direction, Due, State, Step, act, endpoint, portable};
use crate::inventory::{is, title};
use crate::{Blocker, Code, journey, patch, reference};

/// The beginnings of annotations that tell of the old object's history.
const HISTORY: &[&str] = &[
    "cluster.x-k8s.io/conversion-data",
    "controlplane.cluster.x-k8s.io/remediation",
    "internal.refit.cluster.x-k8s.io/",
    "kubectl.kubernetes.io/",
    "machinedeployment.clusters.x-k8s.io/",
    annotation::PAUSED,
    annotation::APPROVED,
    annotation::HELD_BY,
    annotation::OVERRIDE,
    annotation::RETRY,
    annotation::RESTORED,
    annotation::RESTORE_VERSION,
];

/// In the order of creation: the Cluster first, which owns the rest, and last what takes a host.
pub(super) fn objects(state: &State) -> Result<Vec<Value>, Blocker> {
    let (draft, record, old) = (Draft(state), &state.record, &state.old.inventory);
    let (name, cluster) = (record.name.as_str(), title(&*old.cluster));
    let unset = Reference::default();
    let spec = &old.cluster.spec;
    let infrastructure =
        draft.follow::<Metal3Cluster>(&cluster, spec.infrastructure_ref.as_ref().unwrap_or(&unset))?;
    let plane =
        draft.follow::<KubeadmControlPlane>(&cluster, spec.control_plane_ref.as_ref().unwrap_or(&unset))?;
    let own = draft.follow::<Cluster>(&cluster, &Reference::to::<Cluster>(state.old.name()))?;

    let references = json!({"name": name});
    let spec = json!({
        "paused": null,
        "controlPlaneEndpoint": record.endpoint,
        "controlPlaneRef": references,
        "infrastructureRef": references,
    });
    let mut objects = vec![
        draft.copy(own, name, spec),
        draft.copy(infrastructure, name, json!({"controlPlaneEndpoint": record.endpoint})),
    ];
    for pool in &record.pools {
        let Some((item, known)) =
            state.object::<MachineDeployment>(&pool.old).zip(old.deployments.get(&pool.old))
        else {
            continue;
        };
        let (owner, machine) = (title(&**known), &known.spec.template.spec);
        let config = machine.bootstrap.config_ref.as_ref().unwrap_or(&unset);
        let mut config =
            draft.copy(draft.follow::<KubeadmConfigTemplate>(&owner, config)?, &pool.new, json!({}));
        endpoint::rewrite(record, &old.cluster, &mut config["spec"]);
        let references = json!({"name": pool.new});
        let template = json!({"spec": {
            "version": record.version, "infrastructureRef": references, "bootstrap": {"configRef": references},
        }});
        let spec = json!({"replicas": 0, "paused": null, "template": template});
        objects.extend([
            config,
            draft.hosts(&owner, &machine.infrastructure_ref, &pool.new)?,
            draft.copy(item, &pool.new, spec),
        ]);
    }
    let template = format!("{name}-control-plane");
    let reference =
        old.control_plane.as_ref().map_or(&unset, |it| &it.spec.machine_template.spec.infrastructure_ref);
    objects.push(draft.hosts(&format!("KubeadmControlPlane/{}", plane.key.name), reference, &template)?);
    let spec = json!({"version": record.version, "machineTemplate": {"spec": {"infrastructureRef": {"name": template}}}});
    let mut plane = draft.copy(plane, name, spec);
    if let Some(config) = plane["spec"].get_mut("kubeadmConfigSpec") {
        endpoint::rewrite(record, &old.cluster, config);
    }
    objects.push(plane);
    Ok(objects)
}

/// Copies of the old cluster's MachineHealthChecks.
pub(super) fn health_checks(state: &State) -> Vec<Value> {
    let checks = state
        .management
        .all()
        .filter(|it| is::<MachineHealthCheck>(it) && it["spec"]["clusterName"] == state.old.name());
    let name =
        |check: &Item| super::record::counterpart(&check.key.name, &state.old.name(), &state.record.name);
    checks.map(|check| Draft(state).copy(check, &name(check), json!({}))).collect()
}

/// An object of that name which this swap did not make.
pub(super) fn collision(state: &State, object: &Value) -> Option<Blocker> {
    let other = state.management.get(&Key::of(object))?;
    state.record.read_mark(other.annotation(annotation::SWAP_COPY)).is_none().then(|| {
        let object = format!("{}/{}", other.key.kind, other.key.name);
        Blocker::new(
            Code::InvalidSpec,
            object,
            "it exists, and the new cluster needs that name",
            "choose another --name",
        )
    })
}

/// Creates the first object that is missing.
pub(super) fn create(state: &State) -> Due {
    if state.record.direction() == Direction::Back {
        return Ok(());
    }
    create_first(state, objects(state)?)
}

/// For when the control plane works: while it has no network plugin, a check would replace its machines.
pub(super) fn guard(state: &State) -> Due {
    if state.record.direction() == Direction::Back {
        return Ok(());
    }
    create_first(state, health_checks(state))
}

fn create_first(state: &State, objects: Vec<Value>) -> Due {
    for mut object in objects {
        if let Some(collision) = collision(state, &object) {
            return Err(Step::Stuck(vec![collision]));
        }
        let key = Key::of(&object);
        if state.management.get(&key).is_none() {
            // From the start, so that nothing outlives a cluster that is deleted half made.
            if let Some(cluster) = state.object::<Cluster>(&state.record.name) {
                object["metadata"]["ownerReferences"] = json!([owner_reference(cluster)]);
            }
            act([Write::create(Place::Management, &object, format!("Created {}/{}", key.kind, key.name))])?;
        }
    }
    Ok(())
}

pub(super) fn owner_reference(cluster: &Item) -> Value {
    json!({"apiVersion": cluster["apiVersion"], "kind": "Cluster", "name": cluster.key.name, "uid": cluster["metadata"]["uid"]})
}

struct Draft<'a>(&'a State);

impl<'a> Draft<'a> {
    fn follow<K: Resource<DynamicType = ()>>(&self, from: &str, to: &Reference) -> Result<&'a Item, Blocker> {
        if to.name.is_empty() {
            let message = format!("it refers to no {}", K::kind(&()));
            return Err(Blocker::new(Code::UnsupportedKind, from, message, "build the new cluster by hand"));
        }
        reference::served::<K>(from, to)?;
        self.0.object::<K>(&to.name).ok_or_else(|| reference::missing(from, to))
    }

    /// With `spec` merged into its own.
    fn copy(&self, item: &Item, name: &str, spec: Value) -> Value {
        let record = &self.0.record;
        let mut copy = portable::bare(item, HISTORY);
        journey::disown(&mut copy);
        self.rename(&mut copy);
        let metadata = json!({"name": name, "labels": {label::CLUSTER_NAME: record.name}});
        let stamp = annotate(annotation::SWAP_COPY, Some(&record.mark("")));
        patch::applied(&copy, &patch::merged([json!({"metadata": metadata, "spec": spec}), stamp]))
    }

    /// Has every field and selector that names the old cluster or one of its owners name the new one.
    fn rename(&self, value: &mut Value) {
        let (record, old) = (&self.0.record, self.0.old.name());
        let Value::Object(fields) = value else { return };
        for (key, field) in fields {
            let pool = || record.pools.iter().find(|pool| label_value(&pool.old) == text(field));
            match key.as_str() {
                "clusterName" | label::CLUSTER_NAME if *field == old => *field = record.name.as_str().into(),
                label::CONTROL_PLANE_NAME => *field = label_value(&record.name).into(),
                label::DEPLOYMENT_NAME if let Some(pool) = pool() => *field = label_value(&pool.new).into(),
                _ => self.rename(field),
            }
        }
    }

    /// A Metal3MachineTemplate, with the new image.
    fn hosts(&self, owner: &str, reference: &Reference, name: &str) -> Result<Value, Blocker> {
        let pattern = self.follow::<Metal3MachineTemplate>(owner, reference)?;
        let spec = self.0.record.image.as_ref().map(|wanted| {
            let old = Image::deserialize(&pattern["spec"]["template"]["spec"]["image"]).ok();
            let Image { url, checksum, checksum_type, disk_format } = journey::replacing(old.as_ref(), wanted);
            let image = json!({"url": url, "checksum": checksum, "checksumType": checksum_type, "diskFormat": disk_format});
            json!({"template": {"spec": {"image": image}}})
        });
        Ok(self.copy(pattern, name, spec.unwrap_or_else(|| json!({}))))
    }
}
