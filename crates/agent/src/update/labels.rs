//! The Node's labels.
//!
//! The keys are as in refit-api, which is too large to link for a few names. NodeRestriction keeps a kubelet
//! from labels under `kubernetes.io` and `k8s.io`, and `x-k8s.io` is under neither.

use std::collections::BTreeMap;

use anyhow::Result;

use super::host::Host;
use super::packages::Findings;
use super::state::Update;

const OS_RELEASE: &str = "refit.cluster.x-k8s.io/os-release";
const AGENT_VERSION: &str = "refit.cluster.x-k8s.io/agent-version";
const UPDATE_CHECK: &str = "refit.cluster.x-k8s.io/update-check";
const UPDATES_AVAILABLE: &str = "refit.cluster.x-k8s.io/updates-available";
const SECURITY_FIX: &str = "refit.cluster.x-k8s.io/security-fix";
const REBOOT_NEEDED: &str = "refit.cluster.x-k8s.io/reboot-needed";
const KUBERNETES_UPDATE: &str = "refit.cluster.x-k8s.io/kubernetes-update-available";
const UPDATE_STARTED: &str = "refit.cluster.x-k8s.io/update-started";

const LONGEST_VALUE: usize = 63;

/// A key with `None` is to be removed. One that is left out is not known, and stays as the Node has it.
pub type Labels = BTreeMap<&'static str, Option<String>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Check {
    Ok,
    /// A repository could not be refreshed, so the findings may be old.
    Offline,
    Failed,
}

pub fn of_check(check: Check) -> Labels {
    let text = match check {
        Check::Ok => "ok",
        Check::Offline => "offline",
        Check::Failed => "failed",
    };
    [(UPDATE_CHECK, Some(text.into()))].into()
}

pub fn of_findings(findings: &Findings) -> Labels {
    let flags = [
        (UPDATES_AVAILABLE, !findings.changes.is_empty()),
        (SECURITY_FIX, findings.security),
        (REBOOT_NEEDED, findings.reboot),
        (KUBERNETES_UPDATE, findings.kubernetes),
    ];
    flags.map(|(key, set)| (key, set.then(|| "true".into()))).into()
}

pub fn of_host(host: &Host, update: Option<&Update>) -> Result<Labels> {
    let started = update.filter(|update| update.is_under_way()).map(|update| update.started.to_string());
    Ok(Labels::from([
        (OS_RELEASE, Some(value(&host.os_release()?))),
        (AGENT_VERSION, Some(value(env!("CARGO_PKG_VERSION")))),
        (UPDATE_STARTED, started),
    ]))
}

/// The nearest that the API server accepts.
fn value(text: &str) -> String {
    let allowed = |c: char| if c.is_ascii_alphanumeric() || ".-".contains(c) { c } else { '_' };
    let short: String = text.chars().take(LONGEST_VALUE).map(allowed).collect();
    short.trim_matches(['.', '-', '_']).into()
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;
    use crate::properties::{HOSTILE, config};

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn any_release_makes_a_valid_label(start in HOSTILE, length in 55..66_usize, end in HOSTILE) {
            let label = value(&format!("{start}{}{end}", "a".repeat(length)));
            let is_edge = |c: char| c.is_ascii_alphanumeric();
            assert!(label.len() <= 63 && label.starts_with(is_edge) && label.ends_with(is_edge), "{label:?}");
            assert!(label.chars().all(|c| is_edge(c) || "._-".contains(c)), "{label:?}");
        }
    }
}
