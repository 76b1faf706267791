//! A KubeadmControlPlane's status.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use refit_api::cluster::Machine;
use refit_api::conditions;
use refit_api::control_plane::{KubeadmControlPlane, LastRemediation};
use refit_api::unsupported::Unsupported;
use refit_planner::control_plane::{Etcd, State};
use refit_planner::membership::Count;
use refit_planner::{Blocker, Code, Health};

use super::observe::Seen;
use crate::kit::objects;
use crate::kit::pool::{Tally, copy_counts};
use crate::kit::report::{Report, Verdict};

/// `seen` is absent if the reconcile ended before it could look at the cluster.
pub fn report(
    own: &mut KubeadmControlPlane,
    machines: &[Arc<Machine>],
    seen: Option<&Seen>,
    blocker: Option<&Blocker>,
    now: Timestamp,
) {
    let mut tally = Tally::of(machines);
    let selector = objects::cluster_name(own).map(objects::control_plane_selector);
    let status = own.status.get_or_insert_default();
    status.selector = selector;
    // What upstream left here would go stale.
    status.deprecated = Default::default();
    status.observed_generation = own.metadata.generation;
    let joined = machines.iter().filter(|machine| machine.spec.provider_id.is_some());
    status.version =
        joined.filter_map(|machine| machine.spec.parsed_version()).min().map(|oldest| oldest.to_string());
    if seen.is_some_and(|seen| seen.founded) {
        status.initialization.control_plane_initialized = Some(true);
    }
    let records = seen.iter().flat_map(|Seen { state, .. }| {
        state
            .machines
            .iter()
            .filter_map(|machine| machine.replaces.as_ref())
            .chain(state.awaits_replacement())
    });
    if let Some(last) = records.max_by_key(|record| &record.timestamp).cloned() {
        status.last_remediation = Some(LastRemediation {
            machine: last.machine,
            time: Some(last.timestamp),
            retry_count: last.retry_count,
        });
    }
    copy_counts!(tally => status);

    if let Some(Seen { state, .. }) = seen {
        tally.outdated += i32::from(state.machines.iter().any(|machine| machine.outdated.is_some()));
        let components = state.machines.iter().filter_map(|machine| Some(&machine.joined()?.components));
        let healthy = components.clone().all(Health::is_healthy) && components.count() > 0;
        own.set(conditions::CERTIFICATES_AVAILABLE, Verdict::new(true, "Available"), now);
        own.set(conditions::CONTROL_PLANE_COMPONENTS_HEALTHY, Verdict::is("Healthy", healthy), now);
        if let Some(health) = etcd_health(&state.etcd) {
            own.set(conditions::ETCD_CLUSTER_HEALTHY, Verdict::of_health("Healthy", &health), now);
        }
        own.set(conditions::AVAILABLE, Verdict::is("Available", is_available(state)), now);
    } else if objects::is_deleting(own) {
        own.set(conditions::AVAILABLE, Verdict::is("Available", false), now);
    } else if blocker.is_some_and(|blocker| blocker.code == Code::CertificatesMissing) {
        own.set(conditions::CERTIFICATES_AVAILABLE, Verdict::unless("Available", blocker), now);
    }
    tally.report(own, own.spec.replicas.unwrap_or(1), now);
    own.set(conditions::INITIALIZED, Verdict::is("Initialized", own.initialized()), now);
    own.set(conditions::ROLLING_OUT, Verdict::is("RollingOut", tally.outdated > 0), now);
    own.set_waiting(blocker, now);
    own.set_unsupported(&own.unsupported_fields(), now);
}

fn etcd_health(etcd: &Etcd) -> Option<Health> {
    match etcd {
        Etcd::External => None,
        Etcd::Unreachable(blocker) => Some(Health::Unknown(blocker.message.clone())),
        Etcd::Stacked(membership) => {
            let mut voters = membership.voters();
            let problem =
                voters.find_map(|voter| Some(format!("member {:x} {}", voter.id, voter.health.problem()?)));
            Some(problem.map_or(Health::Healthy, Health::Failing))
        }
    }
}

/// Some machine serves the API, and etcd has a healthy quorum.
fn is_available(state: &State) -> bool {
    let serving =
        state.machines.iter().any(|machine| machine.joined().is_some_and(|own| own.components.is_healthy()));
    serving
        && match &state.etcd {
            Etcd::External => true,
            Etcd::Unreachable(_) => false,
            Etcd::Stacked(membership) => Count::of(membership.voters()).is_quorate(),
        }
}
