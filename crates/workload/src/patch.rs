//! Edits as JSON merge patches, which leave alone the fields that refit's types do not know.

use kube::Resource;
use refit_planner::patch::difference;
use serde::Serialize;
use serde_json::Value;

/// The patch that does what `edit` does, bound to the object's resourceVersion; `None` if nothing changes.
pub fn merge_patch<K: Resource + Clone + PartialEq + Serialize>(
    object: &K,
    edit: impl FnOnce(&mut K),
) -> serde_json::Result<Option<Value>> {
    let mut edited = object.clone();
    edit(&mut edited);
    // Asking for a map or list in order to edit it creates an empty one, which is no change.
    let meta = edited.meta_mut();
    meta.labels.take_if(|labels| labels.is_empty());
    meta.annotations.take_if(|annotations| annotations.is_empty());
    meta.finalizers.take_if(|finalizers| finalizers.is_empty());
    meta.owner_references.take_if(|owners| owners.is_empty());
    // Most edits change nothing, and comparing is far cheaper than serializing.
    if edited == *object {
        return Ok(None);
    }

    let mut patch = difference(&serde_json::to_value(object)?, serde_json::to_value(edited)?);
    if let Some(patch) = &mut patch {
        patch["metadata"]["resourceVersion"] = object.meta().resource_version.clone().into();
    }
    Ok(patch)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use kube::ResourceExt;
    use serde_json::json;

    use super::*;

    fn node() -> Node {
        serde_json::from_value(json!({"metadata": {"resourceVersion": "7", "labels": {"a": "1", "b": "2"}}}))
            .unwrap()
    }

    #[test]
    fn a_patch_holds_the_change_and_the_precondition_only() {
        let patch = merge_patch(&node(), |node| {
            node.labels_mut().remove("a");
            node.spec.get_or_insert_default().unschedulable = Some(true);
        });
        let expected = json!({"metadata": {"resourceVersion": "7", "labels": {"a": null}}, "spec": {"unschedulable": true}});
        assert_eq!(patch.unwrap(), Some(expected));
    }

    #[test]
    fn removing_what_is_not_there_is_no_patch() {
        assert_eq!(merge_patch(&node(), |node| drop(node.annotations_mut().remove("a"))).unwrap(), None);
    }
}
