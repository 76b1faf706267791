//! The metrics that say whether a rollout is stuck, and why. They are read from the caches at each scrape,
//! so a series goes with its object, and no reconcile pays for them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use refit_api::bootstrap::KubeadmConfig;
use refit_api::cluster::{Cluster, Machine, MachineDeployment, MachineHealthCheck, MachineSet};
use refit_api::conditions::{PAUSED, READY, WAITING};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::metal3::{Metal3Cluster, Metal3Machine};
use refit_api::policy::UpgradePolicy;
use refit_api::upgrade::{ClusterUpgrade, Phase};
use refit_planner::{Blocker, Code};
use strum::VariantArray;

use super::Role;
use crate::kit::pool::Tally;
use crate::kit::report::Report;
use crate::kit::{Context, Kind, objects};

type Labels = Vec<(&'static str, String)>;

/// A replica reports only on the kinds whose role it runs now, so that no object is counted twice.
pub(super) struct Gauges {
    pub(super) ctx: Arc<Context>,
    pub(super) leading: Family<[(&'static str, String); 1], Gauge>,
}

impl Gauges {
    fn read(&self) -> Readings {
        let leads =
            |role: Role| self.leading.get(&[("role", role.to_string())]).is_some_and(|it| it.get() == 1);
        let mut readings = Readings::default();
        for &role in Role::VARIANTS.iter().filter(|role| leads(**role)) {
            match role {
                Role::Core => {
                    let machines = self.all::<Machine>();
                    readings.machines(&machines);
                    readings.waits(&machines, WAITING, |own| own.spec.cluster_name.as_str());
                    readings.waits(&self.all::<Cluster>(), WAITING, objects::name);
                    let (pools, sets) = (self.all::<MachineDeployment>(), self.all::<MachineSet>());
                    readings.waits(&pools, WAITING, |own| own.spec.cluster_name.as_str());
                    readings.waits(&sets, WAITING, |own| own.spec.cluster_name.as_str());
                    let checks = self.all::<MachineHealthCheck>();
                    readings.waits(&checks, WAITING, |own| own.spec.cluster_name.as_str());
                }
                Role::ControlPlane => readings.waits(&self.all::<KubeadmControlPlane>(), WAITING, labelled),
                Role::Bootstrap => readings.waits(&self.all::<KubeadmConfig>(), READY, labelled),
                Role::Infrastructure => {
                    readings.waits(&self.all::<Metal3Cluster>(), READY, labelled);
                    readings.waits(&self.all::<Metal3Machine>(), READY, labelled);
                }
                Role::Ipam => {}
                Role::Upgrade => {
                    readings.upgrades(&self.all::<ClusterUpgrade>());
                    // Its own faults. Its `Waiting` only repeats that of one of its clusters.
                    readings.waits(&self.all::<UpgradePolicy>(), READY, |_| "");
                }
            }
        }
        readings
    }

    /// Only for a kind that a running role reconciles: any other would start a watch.
    fn all<K: Kind>(&self) -> Vec<Arc<K>> {
        self.ctx.cache::<K>().store().state_filter(|object| self.ctx.manages(object))
    }
}

impl Collector for Gauges {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        self.read().encode(encoder)
    }
}

impl fmt::Debug for Gauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gauges").finish_non_exhaustive()
    }
}

fn labelled<K: Kind>(object: &K) -> &str {
    objects::cluster_name(object).unwrap_or_default()
}

/// Not `namespace` and `cluster`, which Prometheus usually gives to the pod that it scrapes.
fn in_cluster(namespace: &str, cluster: &str) -> Labels {
    vec![("cluster_namespace", namespace.to_owned()), ("cluster_name", cluster.to_owned())]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
enum Metric {
    WaitingSince,
    Machines,
    MachinesAvailable,
    MachinesOutdated,
    UpgradePhase,
}

impl Metric {
    fn name_and_help(self) -> (&'static str, &'static str) {
        match self {
            Self::WaitingSince => (
                "refit_waiting_since_timestamp_seconds",
                "When an object began to wait, and for what it waits now.",
            ),
            Self::Machines => ("refit_machines", "A cluster's Machines."),
            Self::MachinesAvailable => ("refit_machines_available", "Those that are available."),
            Self::MachinesOutdated => ("refit_machines_outdated", "Those that are not up to date."),
            Self::UpgradePhase => ("refit_upgrade_phase", "1 for the phase that a ClusterUpgrade is in."),
        }
    }
}

/// One scrape's series: for each metric, at most one an object.
#[derive(Debug, Default)]
struct Readings(Vec<(Metric, Labels, i64)>);

impl Readings {
    /// `type_` is the condition that holds this kind's blocker.
    fn waits<K: Report>(&mut self, all: &[Arc<K>], type_: &str, cluster: fn(&K) -> &str) {
        for own in all {
            let own: &K = own;
            let wait = match own.condition(PAUSED).filter(|paused| paused.status == "True") {
                // Its other conditions are no longer kept up.
                Some(paused) => Some((paused, Code::Paused, objects::title(own))),
                None => own.condition(type_).and_then(|condition| {
                    Blocker::from_condition(condition).map(|it| (condition, it.code, it.object))
                }),
            };
            let Some((condition, code, object)) = wait else { continue };
            let mut labels = in_cluster(objects::namespace(own), cluster(own));
            labels.extend([
                ("kind", K::kind(&()).into_owned()),
                ("name", objects::name(own).to_owned()),
                ("code", code.to_string()),
                ("object", object),
                ("routine", code.is_routine().to_string()),
            ]);
            self.0.push((Metric::WaitingSince, labels, condition.last_transition_time.0.as_second()));
        }
    }

    fn machines(&mut self, all: &[Arc<Machine>]) {
        let mut clusters: BTreeMap<(&str, &str), Vec<&Arc<Machine>>> = BTreeMap::new();
        for machine in all {
            let key = (objects::namespace(&**machine), machine.spec.cluster_name.as_str());
            clusters.entry(key).or_default().push(machine);
        }
        for ((namespace, cluster), machines) in clusters {
            let tally = Tally::of(machines);
            for (metric, count) in [
                (Metric::Machines, tally.replicas),
                (Metric::MachinesAvailable, tally.available),
                (Metric::MachinesOutdated, tally.outdated),
            ] {
                self.0.push((metric, in_cluster(namespace, cluster), i64::from(count)));
            }
        }
    }

    fn upgrades(&mut self, all: &[Arc<ClusterUpgrade>]) {
        let mut unfinished = Vec::new();
        for own in all {
            let phase = own.status.as_ref().and_then(|status| status.phase).unwrap_or(Phase::Pending);
            let mut labels = in_cluster(objects::namespace(&**own), &own.spec.cluster_name);
            labels.extend([("name", objects::name(&**own).to_owned()), ("phase", format!("{phase:?}"))]);
            self.0.push((Metric::UpgradePhase, labels, 1));
            // One that has ended may still say why, but waits for nothing.
            if !phase.is_final() {
                unfinished.push(own.clone());
            }
        }
        self.waits(&unfinished, WAITING, |own| own.spec.cluster_name.as_str());
    }
}

impl Collector for Readings {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for &metric in Metric::VARIANTS {
            let (name, help) = metric.name_and_help();
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (_, labels, value) in self.0.iter().filter(|series| series.0 == metric) {
                family.encode_family(labels)?.encode_gauge(value)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;
    use prometheus_client::encoding::text::encode;
    use prometheus_client::registry::Registry;
    use refit_api::conditions::{AVAILABLE, UP_TO_DATE};

    use super::*;
    use crate::kit::report::Verdict;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn blocker(code: Code, object: &str) -> Blocker {
        Blocker::new(code, object, "a cause", "a remedy")
    }

    fn machine(namespace: &str, edit: impl FnOnce(&mut Machine)) -> Arc<Machine> {
        let mut machine = Machine::new("a", Default::default());
        machine.metadata.namespace = Some(namespace.into());
        machine.spec.cluster_name = "prod".into();
        edit(&mut machine);
        Arc::new(machine)
    }

    /// The series of a scrape, without its comments.
    fn scrape(read: impl FnOnce(&mut Readings)) -> Vec<String> {
        let (mut readings, mut registry, mut text) =
            (Readings::default(), Registry::default(), String::new());
        read(&mut readings);
        registry.register_collector(Box::new(readings));
        encode(&mut text, &registry).unwrap();
        text.lines().filter(|line| !line.starts_with('#')).map(String::from).collect()
    }

    fn waits(edit: impl FnOnce(&mut Machine)) -> Vec<String> {
        let machines = [machine("ns", edit)];
        scrape(|readings| readings.waits(&machines, WAITING, |own| own.spec.cluster_name.as_str()))
    }

    #[test]
    fn a_wait_has_its_present_cause_and_the_time_at_which_waiting_began() {
        let found = waits(|own| {
            own.set_waiting(Some(&blocker(Code::HostProvisioning, "BareMetalHost/h")), at(100));
            own.set_waiting(Some(&blocker(Code::HostError, "BareMetalHost/h")), at(200));
        });
        let wanted = concat!(
            r#"refit_waiting_since_timestamp_seconds{cluster_namespace="ns",cluster_name="prod","#,
            r#"kind="Machine",name="a",code="HostError",object="BareMetalHost/h",routine="false"} 100"#,
        );
        assert_eq!(found, [wanted]);
    }

    #[test]
    fn what_does_not_wait_for_a_known_code_has_no_series() {
        assert!(waits(|_| {}).is_empty());
        assert!(waits(|own| own.set_waiting(None, at(1))).is_empty());
        let foreign = Verdict::new(true, "Whatever").because("Machine/a: a cause. Remedy: a remedy.");
        assert!(waits(|own| own.set(WAITING, foreign, at(1))).is_empty());
    }

    #[test]
    fn a_pause_takes_the_place_of_the_wait_before_it() {
        let found = waits(|own| {
            own.set_waiting(Some(&blocker(Code::HostError, "BareMetalHost/h")), at(100));
            own.set_paused(true, at(200));
        });
        assert_eq!(found.len(), 1);
        assert!(found[0].ends_with(r#"code="Paused",object="Machine/a",routine="false"} 200"#), "{found:?}");
    }

    #[test]
    fn a_name_cannot_break_out_of_its_label() {
        let found = waits(|own| own.set_waiting(Some(&blocker(Code::Draining, "Pod/\"a\"\nb")), at(1)));
        assert_eq!(found.len(), 1);
        assert!(found[0].ends_with(r#"object="Pod/\"a\"\nb",routine="true"} 1"#), "{found:?}");
    }

    #[test]
    fn machines_are_counted_for_each_cluster() {
        let machines = [
            machine("one", |own| own.set(AVAILABLE, Verdict::is("Available", true), at(1))),
            machine("one", |_| {}),
            machine("two", |own| own.set(UP_TO_DATE, Verdict::up_to_date(Some("spec.version")), at(1))),
        ];
        let wanted = [
            r#"refit_machines{cluster_namespace="one",cluster_name="prod"} 2"#,
            r#"refit_machines{cluster_namespace="two",cluster_name="prod"} 1"#,
            r#"refit_machines_available{cluster_namespace="one",cluster_name="prod"} 1"#,
            r#"refit_machines_available{cluster_namespace="two",cluster_name="prod"} 0"#,
            r#"refit_machines_outdated{cluster_namespace="one",cluster_name="prod"} 0"#,
            r#"refit_machines_outdated{cluster_namespace="two",cluster_name="prod"} 1"#,
        ];
        assert_eq!(scrape(|readings| readings.machines(&machines)), wanted);
    }

    #[test]
    fn an_upgrade_that_has_ended_has_its_phase_and_waits_for_nothing() {
        let failed_in = |phase: Phase| {
            let mut own = ClusterUpgrade::new("u", Default::default());
            own.set_waiting(Some(&blocker(Code::MachineFailed, "Machine/a")), at(1));
            own.status.get_or_insert_default().phase = Some(phase);
            scrape(|readings| readings.upgrades(&[Arc::new(own)]))
        };
        let halted = failed_in(Phase::Halted);
        assert!(halted[0].contains(r#"code="MachineFailed""#), "{halted:?}");
        assert!(halted[1].ends_with(r#"name="u",phase="Halted"} 1"#), "{halted:?}");
        let wanted =
            r#"refit_upgrade_phase{cluster_namespace="",cluster_name="",name="u",phase="RolledBack"} 1"#;
        assert_eq!(failed_in(Phase::RolledBack), [wanted]);
    }
}
