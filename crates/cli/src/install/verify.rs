//! Whether this version can be trusted with the objects that are stored.

use std::collections::BTreeMap;

use refit_api::cluster::Cluster;
use refit_controllers::manager::Role;
use refit_controllers::webhooks;
use refit_planner::inventory::{Inventory, is};
use refit_planner::{Blocker, Code, Findings, succession, words};
use serde_json::Value;

use super::crd::Crd;
use super::found::{Found, role_of};
use super::server::{Id, text};

/// `roles` are those that the manager will have, `gained` those of them that it has not had, and `own` its CRDs.
pub fn objects(found: &Found, roles: &[Role], gained: &[Role], own: &[Crd<'_>]) -> Findings {
    let mut findings = Findings::default();
    for (name, objects) in &found.objects {
        let Some(crd) = found.crds.get(name).map(Crd) else { continue };
        let Some(role) = role_of(crd).filter(|role| roles.contains(role)) else { continue };
        if own.iter().any(|own| own.name() == name && !own.is_placeholder()) {
            let staying = objects.iter().filter(|object| object["metadata"]["deletionTimestamp"].is_null());
            findings.blockers.extend(staying.flat_map(|object| faults(crd, object, gained.contains(&role))));
        } else if gained.contains(&role) && !objects.is_empty() {
            findings.warnings.push(Blocker::new(
                Code::UnsupportedKind,
                Id::of(crd.0).to_string(),
                format!(
                    "refit has no controller for its {}, which will be left as they are",
                    words::count(objects.len(), "object")
                ),
                format!("leave the role {role} to upstream if they matter"),
            ));
        }
    }
    let replaces_machines = roles.contains(&Role::Core) || roles.contains(&Role::ControlPlane);
    for (namespace, inventory) in inventories(found).into_iter().filter(|_| replaces_machines) {
        let mut inventory = match inventory {
            Ok(inventory) => inventory,
            Err(unread) => {
                let unread = within(namespace, unread);
                let is_news = findings.blockers.iter().all(|known| known.object != unread.object);
                findings.blockers.extend(is_news.then_some(unread));
                continue;
            }
        };
        inventory.machines.retain(|_, it| {
            roles.contains(if it.is_control_plane() { &Role::ControlPlane } else { &Role::Core })
        });
        findings
            .blockers
            .extend(succession::disagreements(&inventory).into_iter().map(|it| within(namespace, it)));
    }
    findings
}

fn faults(crd: Crd<'_>, object: &Value, is_new_to_refit: bool) -> Vec<Blocker> {
    let blocker = |code, cause: String, remedy: &str| {
        Blocker::new(code, Id::among(&crd.resource(), object).to_string(), cause, remedy)
    };
    let judgement = match webhooks::judge(object) {
        Ok(judgement) => judgement,
        Err(error) => {
            return vec![blocker(
                Code::InvalidSpec,
                format!("this refit cannot read it: {error}"),
                "correct it",
            )];
        }
    };
    let invalid = judgement
        .refusals
        .iter()
        .map(|it| blocker(Code::InvalidSpec, format!("{}: {}", it.field, it.cause), &it.remedy));
    let neglected = judgement.unsupported.iter().filter(|_| is_new_to_refit).map(|field| {
        let cause = format!("refit would not act on its {field}");
        blocker(Code::UnsupportedKind, cause, "leave this role to upstream, with --roles")
    });
    invalid.chain(neglected).collect()
}

/// Every cluster, with its namespace.
pub fn inventories(found: &Found) -> Vec<(&str, Result<Inventory, Blocker>)> {
    let mut namespaces = BTreeMap::<_, Vec<_>>::new();
    for object in found.all_objects() {
        namespaces.entry(text(&object["metadata"]["namespace"])).or_default().push(object);
    }
    let mut all = Vec::new();
    for (namespace, objects) in namespaces {
        for cluster in objects.iter().filter(|object| is::<Cluster>(object)) {
            let mut inventory = Inventory::new(text(&cluster["metadata"]["name"]), objects.iter().copied());
            inventory.iter_mut().for_each(|inventory| inventory.now = found.now);
            all.push((namespace, inventory));
        }
    }
    all
}

/// Adds the namespace to a blocker's object, since these commands look at all namespaces.
pub fn within(namespace: &str, blocker: Blocker) -> Blocker {
    Blocker { object: blocker.object.replacen('/', &format!("/{namespace}/"), 1), ..blocker }
}
