//! A Node, as its updater describes it and as the issuer marks it.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use refit_api::Version;
use refit_api::keys::annotation::{
    CORDONED_FOR_UPDATE, CORDONED_FOR_VERSION, UPDATE_PERMIT, UPDATE_REPORT, VIP_ASKED,
};
use refit_api::keys::label;
use refit_api::node_update::Report;

use crate::node;

/// The value of a go-ahead that the controller has given.
pub const BY_POLICY: &str = "policy";

/// The values of [`CORDONED_FOR_UPDATE`].
const OURS: &str = "by-refit";
const THEIRS: &str = "already";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeFacts {
    pub uid: String,
    pub boot_id: String,
    pub ready: bool,
    pub kubelet: Option<Version>,
    /// An updater has checked its packages.
    pub checked: bool,
    pub has_updates: bool,
    pub lacks_fix: bool,
    pub needs_reboot: bool,
    /// Text from the host.
    pub report: Option<Report>,
    pub notice: Notice,
}

/// All that the issuer keeps on a Node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notice {
    /// As JSON.
    pub permit: Option<String>,
    pub cordoned: bool,
    /// The value of the label, whoever has set it.
    pub go_ahead: Option<String>,
}

impl NodeFacts {
    pub fn of(node: &Node) -> Self {
        let (labels, notes) = (node.labels(), node.annotations());
        let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
        let says = |key| labels.get(key).is_some_and(|value| value == "true");
        Self {
            uid: node.uid().unwrap_or_default(),
            boot_id: info.map(|info| info.boot_id.clone()).unwrap_or_default(),
            ready: node::readiness(node).is_healthy(),
            kubelet: info.and_then(|info| info.kubelet_version.parse().ok()),
            checked: labels.contains_key(label::UPDATE_CHECK),
            has_updates: says(label::UPDATES_AVAILABLE),
            lacks_fix: says(label::SECURITY_FIX),
            needs_reboot: says(label::REBOOT_NEEDED),
            report: notes.get(UPDATE_REPORT).and_then(|text| serde_json::from_str(text).ok()),
            notice: Notice {
                permit: notes.get(UPDATE_PERMIT).cloned(),
                cordoned: notes.contains_key(CORDONED_FOR_UPDATE),
                go_ahead: labels.get(label::UPDATE_APPROVED).cloned(),
            },
        }
    }

    /// Whether a package update would do anything.
    pub fn is_behind(&self) -> bool {
        self.has_updates || self.needs_reboot
    }

    pub fn is_approved(&self) -> bool {
        self.notice.go_ahead.as_deref().is_some_and(|value| value != "false")
    }
}

impl Notice {
    /// A Node that somebody else had cordoned stays so.
    pub fn apply(&self, Node { metadata, spec, .. }: &mut Node) {
        let (notes, spec) = (metadata.annotations.get_or_insert_default(), spec.get_or_insert_default());
        notes.remove(UPDATE_PERMIT);
        notes.extend(self.permit.clone().map(|permit| (UPDATE_PERMIT.into(), permit)));
        if self.cordoned {
            // A cordon for the kubelet's version is taken over, or it would be lifted in the midst of the update.
            let was_free = notes.remove(CORDONED_FOR_VERSION).is_some() || spec.unschedulable != Some(true);
            spec.unschedulable = Some(true);
            let whose = if was_free { OURS } else { THEIRS };
            notes.entry(CORDONED_FOR_UPDATE.into()).or_insert_with(|| whose.into());
        } else if let Some(whose) = notes.remove(CORDONED_FOR_UPDATE) {
            notes.remove(VIP_ASKED);
            spec.unschedulable.take_if(|_| whose == OURS);
        }
        let labels = metadata.labels.get_or_insert_default();
        labels.remove(label::UPDATE_APPROVED);
        labels.extend(self.go_ahead.clone().map(|value| (label::UPDATE_APPROVED.into(), value)));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_is_uncordoned_only_if_it_was_cordoned_for_the_update() {
        for before in [None, Some(true)] {
            let mut node = serde_json::from_value(json!({"spec": {"unschedulable": before}})).unwrap();
            let during = Notice { permit: Some("{}".into()), cordoned: true, go_ahead: Some("true".into()) };
            for notice in [during.clone(), during, Notice::default()] {
                notice.apply(&mut node);
                assert_eq!(NodeFacts::of(&node).notice, notice);
                let expected = if notice.cordoned { Some(true) } else { before };
                assert_eq!(node.spec.as_ref().unwrap().unschedulable, expected);
            }
        }
    }

    #[test]
    fn a_cordon_for_the_kubelets_version_ends_with_the_update() {
        let node =
            json!({"metadata": {"annotations": {CORDONED_FOR_VERSION: ""}}, "spec": {"unschedulable": true}});
        let mut node: Node = serde_json::from_value(node).unwrap();
        Notice { cordoned: true, ..Notice::default() }.apply(&mut node);
        assert!(!node.annotations().contains_key(CORDONED_FOR_VERSION));
        Notice::default().apply(&mut node);
        assert_eq!(node.spec.unwrap().unschedulable, None);
    }
}
