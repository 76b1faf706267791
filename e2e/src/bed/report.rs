//! What a failed scenario shows.

use std::fmt::{self, Display, Formatter};

use kube::{Resource, ResourceExt};
use refit_api::conditions::{self, Conditions};
use refit_api::host::{BareMetalHost, HostState};
use refit_api::keys::annotation;

use super::{Bed, View};
use crate::tools;

const LOG_LINES: usize = 25;

/// The conditions that are False when all is well.
const NEGATIVE: [&str; 9] = [
    conditions::WAITING,
    conditions::PAUSED,
    conditions::DELETING,
    conditions::ROLLING_OUT,
    conditions::SCALING_UP,
    conditions::SCALING_DOWN,
    conditions::TEMPLATE_DRIFT,
    conditions::VERSION_MISMATCH,
    conditions::UNSUPPORTED_FIELDS,
];

impl Bed {
    /// The cluster's conditions, the consoles of hosts that have not joined, and the end of the manager's log.
    pub fn report(&self) -> String {
        let view = self.view();
        let mut text = match &self.others.lock()[..] {
            [] => view.to_string(),
            others => others.iter().map(|site| site.view().to_string()).collect(),
        };
        let joined = |host: &BareMetalHost| {
            view.machine_on(host).is_some_and(|machine| machine.is_true(conditions::READY))
        };
        for host in view.hosts.iter().filter(|host| host.state() == HostState::Provisioned && !joined(host)) {
            let console = self.rack.console(&host.name_any());
            if !console.is_empty() {
                text += &format!("\nThe console of {}:\n{console}\n", host.name_any());
            }
        }
        let log = &self.manager.log;
        text + &format!("\nThe end of {}:\n{}\n", log.display(), tools::tail(log, LOG_LINES))
    }
}

impl Display for View {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.cluster.iter().try_for_each(|cluster| describe(f, cluster.as_ref(), ""))?;
        if let Some(ledger) = self.cluster.as_ref().and_then(|it| it.annotations().get(annotation::LEDGER)) {
            writeln!(f, "    {ledger}")?;
        }
        self.control_plane.iter().try_for_each(|pool| describe(f, pool.as_ref(), &pool.spec.version))?;
        for pool in &self.deployments {
            describe(f, pool.as_ref(), pool.spec.template.spec.version.as_deref().unwrap_or_default())?;
        }
        for machine in &self.machines {
            describe(f, machine.as_ref(), machine.spec.version.as_deref().unwrap_or_default())?;
        }
        for host in &self.hosts {
            let machine = self.machine_on(host).map(|machine| machine.name_any()).unwrap_or_default();
            let error = host.status.as_ref().map_or("", |status| &status.error_message);
            writeln!(f, "BareMetalHost/{} {} {machine} {error}", host.name_any(), host.state())?;
        }
        Ok(())
    }
}

/// An object and those of its conditions that are not as on a settled cluster.
fn describe<K: Resource<DynamicType = ()> + Conditions>(
    f: &mut Formatter<'_>,
    object: &K,
    note: &str,
) -> fmt::Result {
    writeln!(f, "{}/{} {note}", K::kind(&()), object.name_any())?;
    if let Some(asks) = object.annotations().get(annotation::ASKS) {
        writeln!(f, "    {asks}")?;
    }
    for condition in object.conditions() {
        let well = if NEGATIVE.contains(&condition.type_.as_str()) { "False" } else { "True" };
        if condition.status != well {
            writeln!(
                f,
                "    {}={} {} {}",
                condition.type_, condition.status, condition.reason, condition.message
            )?;
        }
    }
    Ok(())
}
