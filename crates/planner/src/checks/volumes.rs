//! Which PersistentVolumes are on which Node's own disks.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, NodeSelectorRequirement, NodeSelectorTerm, PersistentVolume};
use kube::ResourceExt;

use super::Contents;
use crate::drain;

const HOSTNAME: &str = "kubernetes.io/hostname";

/// The bound volumes on each Node's disks, each with its claim.
pub fn by_node(contents: &Contents) -> BTreeMap<String, Vec<String>> {
    let mut volumes = BTreeMap::<_, Vec<_>>::new();
    for Local { node, volume, claim: (namespace, claim) } in local(contents) {
        volumes
            .entry(node)
            .or_default()
            .push(format!("{volume} (claim {}/{claim})", namespace.unwrap_or_default()));
    }
    volumes
}

/// A bound volume on a Node's disks.
pub struct Local {
    pub node: String,
    pub volume: String,
    /// Its namespace and name.
    pub claim: (Option<String>, String),
}

pub fn local(contents: &Contents) -> Vec<Local> {
    let mut mounted = BTreeMap::<_, Vec<_>>::new();
    for pod in &contents.pods {
        for claim in drain::claims(pod) {
            mounted
                .entry(claim)
                .or_default()
                .extend(pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()));
        }
    }
    let mut volumes = Vec::new();
    for volume in contents.volumes.iter().filter(|volume| is_bound(volume)) {
        let Some((spec, claim)) = volume.spec.as_ref().and_then(|it| Some((it, it.claim_ref.clone()?)))
        else {
            continue;
        };
        let claim = (claim.namespace, claim.name.unwrap_or_default());
        let on_disk = spec.local.is_some() || spec.host_path.is_some();
        let terms =
            spec.node_affinity.as_ref().and_then(|it| it.required.as_ref()).map(|it| &it.node_selector_terms);
        let holds = |node: &Node| match terms {
            Some(terms) => {
                terms.iter().any(|term| selects(term, node) && (on_disk || singles_out(term, node)))
            }
            // A hostPath volume's data is wherever its pod happens to run.
            None => on_disk && mounted.get(&claim).is_some_and(|on| on.contains(&&node.name_any())),
        };
        for node in contents.nodes.iter().filter(|node| holds(node)) {
            volumes.push(Local { node: node.name_any(), volume: volume.name_any(), claim: claim.clone() });
        }
    }
    volumes
}

fn is_bound(volume: &PersistentVolume) -> bool {
    let phase = volume.status.as_ref().and_then(|status| status.phase.as_deref());
    !matches!(phase, Some("Available" | "Released" | "Failed"))
}

/// Each requirement of a term, and the Node's value for it. The only field that can be named is its name.
fn requirements<'a>(
    term: &'a NodeSelectorTerm,
    node: &'a Node,
) -> impl Iterator<Item = (&'a NodeSelectorRequirement, Option<&'a String>)> {
    let labels = term.match_expressions.iter().flatten().map(|it| (it, node.labels().get(&it.key)));
    labels.chain(term.match_fields.iter().flatten().map(|it| (it, node.metadata.name.as_ref())))
}

pub fn selects(term: &NodeSelectorTerm, node: &Node) -> bool {
    let met = |(wanted, value): (&NodeSelectorRequirement, Option<&String>)| {
        let listed = wanted.values.iter().flatten().any(|listed| Some(listed) == value);
        match wanted.operator.as_str() {
            "In" => listed,
            "NotIn" => !listed,
            "DoesNotExist" => value.is_none(),
            // Also for Gt and Lt: naming a volume too many does no harm.
            _ => value.is_some(),
        }
    };
    requirements(term, node).next().is_some() && requirements(term, node).all(met)
}

/// Whether the term names this very Node, as CSI drivers for local disks do. A zone's volume outlives it.
fn singles_out(term: &NodeSelectorTerm, node: &Node) -> bool {
    let names = [node.metadata.name.as_ref(), node.labels().get(HOSTNAME)];
    requirements(term, node)
        .any(|(it, value)| it.operator == "In" && value.is_some() && names.contains(&value))
}
