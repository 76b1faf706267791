//! What a version serves, for as long as there is no cluster of it to ask.

use refit_api::Version;

use super::holdings::{Item, text};

const STILL: u64 = u64::MAX;

/// An API, the kind in it (or all), the minor that first served it and the one that no longer does.
const LIVES: &[(&str, Option<&str>, u64, u64)] = &[
    ("admissionregistration.k8s.io/v1", Some("MutatingAdmissionPolicy"), 36, STILL),
    ("admissionregistration.k8s.io/v1", Some("MutatingAdmissionPolicyBinding"), 36, STILL),
    ("admissionregistration.k8s.io/v1", Some("ValidatingAdmissionPolicy"), 30, STILL),
    ("admissionregistration.k8s.io/v1", Some("ValidatingAdmissionPolicyBinding"), 30, STILL),
    ("autoscaling/v2", None, 23, STILL),
    ("flowcontrol.apiserver.k8s.io/v1", None, 29, STILL),
    ("flowcontrol.apiserver.k8s.io/v1beta1", None, 20, 26),
    ("flowcontrol.apiserver.k8s.io/v1beta2", None, 23, 29),
    ("flowcontrol.apiserver.k8s.io/v1beta3", None, 26, 32),
    ("networking.k8s.io/v1", Some("ServiceCIDR"), 33, STILL),
    ("policy/v1beta1", None, 5, 25),
    ("resource.k8s.io/v1", None, 34, STILL),
    ("storage.k8s.io/v1", Some("VolumeAttributesClass"), 34, STILL),
];

/// Of a built-in kind. An alpha or beta API that is not listed counts as lacking, since none is promised.
pub(super) fn is_served(item: &Item, version: &str) -> bool {
    let api = text(&item["apiVersion"]);
    let known =
        LIVES.iter().find(|(own, kind, ..)| *own == api && kind.is_none_or(|kind| kind == item.key.kind));
    match known.zip(version.parse::<Version>().ok()) {
        Some(((.., since, until), version)) => (*since..*until).contains(&version.minor()),
        None => !api.contains("alpha") && !api.contains("beta"),
    }
}
