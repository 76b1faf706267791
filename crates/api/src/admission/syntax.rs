//! Checks of small values that several kinds hold.

use kube::Resource;

use super::Verdict;
use crate::Version;
use crate::cluster::MachineTaint;
use crate::common::{MachineNaming, Reference, TemplateMeta};
use crate::keys::taint;

const LABEL_RULE: &str =
    "use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";

fn is_label_value(text: &str) -> bool {
    text.len() <= 63
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        && text.trim_matches(|c: char| !c.is_ascii_alphanumeric()) == text
}

#[doc(hidden)]
pub fn is_subdomain(text: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && part.trim_matches('-') == part
            && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
    };
    text.len() <= 253 && text.split('.').all(is_part)
}

fn is_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_subdomain) && !name.is_empty() && is_label_value(name)
}

/// Adds the `v` that upstream stores. Anything but a version is left as typed, to be quoted in the refusal.
pub(super) fn prefix_version(text: &mut String) {
    if let Ok(version) = text.parse::<Version>() {
        *text = version.to_string();
    }
}

impl Verdict {
    pub(super) fn version(&mut self, field: &str, text: &str) {
        if text.parse::<Version>().is_err() {
            let remedy = "write major, minor and patch, as in v1.34.3";
            self.refuse(field, format!("{text:?} is not a Kubernetes version"), remedy);
        }
    }

    pub(super) fn label_value(&mut self, field: &str, text: &str) {
        if !is_label_value(text) {
            self.refuse(field, format!("{text:?} goes into a label, which cannot hold it"), LABEL_RULE);
        }
    }

    pub(super) fn key(&mut self, field: &str, text: &str) {
        if !is_key(text) {
            let remedy = format!("after an optional DNS name and '/', {LABEL_RULE}");
            self.refuse(field, format!("{text:?} is not a valid key"), remedy);
        }
    }

    pub(super) fn name(&mut self, field: &str, text: &str) {
        if !is_subdomain(text) {
            let remedy = "give the name alone, of an object in the same namespace";
            self.refuse(field, format!("{text:?} is not an object's name"), remedy);
        }
    }

    pub(super) fn port(&mut self, field: &str, port: Option<i32>) {
        if let Some(port) = port.filter(|port| !(1..=65535).contains(port)) {
            self.refuse(field, format!("{port} is not a port"), "use 1 to 65535");
        }
    }

    /// A reference that refit follows if it is to a `K`. Other providers' kinds are only warned of.
    pub(super) fn reference<K: Resource<DynamicType = ()>>(&mut self, field: &str, reference: &Reference) {
        self.name(&format!("{field}.name"), &reference.name);
        let (group, kind) = (K::group(&()), K::kind(&()));
        // A template where its clone belongs, or the reverse.
        let twin = reference.kind.trim_end_matches("Template") == kind.trim_end_matches("Template");
        if reference.kind.is_empty() || !is_subdomain(&reference.api_group) || (twin && !reference.is::<K>())
        {
            let cause =
                format!("kind {:?} of group {:?} cannot be used here", reference.kind, reference.api_group);
            self.refuse(field, cause, format!("write apiGroup: {group} and kind: {kind}"));
        }
    }

    pub(super) fn template_metadata(&mut self, path: &str, metadata: &TemplateMeta) {
        for (key, value) in &metadata.labels {
            self.key(&format!("{path}.labels"), key);
            self.label_value(&format!("{path}.labels[{key}]"), value);
        }
        for key in metadata.annotations.keys() {
            self.key(&format!("{path}.annotations"), &key.to_lowercase());
        }
    }

    pub(super) fn taints(&mut self, field: &str, taints: &[MachineTaint]) {
        for MachineTaint { key, value, .. } in taints {
            self.key(field, key);
            self.label_value(&format!("{field}[{key}].value"), value.as_deref().unwrap_or_default());
            if key == taint::UNINITIALIZED || key == taint::OUTDATED {
                self.refuse(field, format!("refit sets and lifts the taint {key} itself"), "use another key");
            }
        }
    }

    pub(super) fn naming(&mut self, naming: &MachineNaming) {
        let is_random = |template: &str| template.replace(' ', "").contains("{{.random}}");
        if let Some(template) = naming.template.as_ref().filter(|template| !is_random(template)) {
            let cause = format!("{template:?} would give every Machine the same name");
            self.refuse("spec.machineNaming.template", cause, "put {{ .random }} in it");
        }
    }
}
