//! A journey, its forecast and its checks, put together for whoever has to agree to it.

use std::collections::BTreeMap;

use kube::ResourceExt;
use refit_api::upgrade::{ClusterUpgradeSpec, Stage};
use strum::IntoEnumIterator;

use crate::checks::{self, Facts};
use crate::forecast::{self, Forecast, Holders};
use crate::inventory::Inventory;
use crate::journey::Journey;
use crate::policy::{self, Preview};
use crate::{Blocker, Code, Findings};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub stages: Vec<Stage>,
    pub forecast: Forecast,
    /// The journey's, the forecast's and the checks'.
    pub findings: Findings,
    pub policy: Option<Preview>,
}

pub fn make(inventory: &Inventory, spec: &ClusterUpgradeSpec, journey: Journey, facts: &Facts) -> Plan {
    let Journey { stages, mut findings } = journey;
    let holders = Holders { held: held(inventory, facts), ..facts.holders.clone() };
    let forecast = forecast::run(inventory, &stages, &holders, spec.canary.unwrap_or(true));
    findings.extend(forecast.findings.clone());

    let mut checked = checks::run(inventory, &stages, &forecast, facts);
    // The same fault, found twice, may be worded in two ways.
    let is_known =
        |new: &Blocker| findings.blockers.iter().any(|it| (it.code, &it.object) == (new.code, &new.object));
    checked.blockers.retain(|blocker| !is_known(blocker));
    findings.extend(checked);

    let policy = Preview::of(inventory, &stages, &forecast);
    findings.warnings.extend(policy.as_ref().and_then(Preview::warning));
    acknowledge(&mut findings, spec);
    Plan { stages, forecast, findings, policy }
}

fn held(inventory: &Inventory, facts: &Facts) -> BTreeMap<String, Blocker> {
    let (Ok(Some(policy)), Ok(contents)) = (inventory.policy(), &facts.contents) else {
        return BTreeMap::new();
    };
    let nodes: BTreeMap<_, _> = contents.nodes.iter().map(|node| (node.name_any(), &**node)).collect();
    let holds = inventory.machines.iter().filter_map(|(name, machine)| {
        let node = nodes.get(machine.node_name()?).copied();
        Some((name.clone(), policy::hold_of(policy, machine, node)?))
    });
    holds.collect()
}

/// Turns the blockers that the operator accepts into warnings.
fn acknowledge(findings: &mut Findings, spec: &ClusterUpgradeSpec) {
    for name in &spec.acknowledged {
        match name.parse::<Code>().ok().filter(|code| code.can_be_acknowledged()) {
            Some(code) => {
                let accepted = findings.blockers.extract_if(.., |blocker| blocker.code == code);
                let remedy = || "none, as this has been acknowledged".into();
                findings.warnings.extend(accepted.map(|blocker| Blocker { remedy: remedy(), ..blocker }));
            }
            None => {
                let codes =
                    Code::iter().filter(|code| code.can_be_acknowledged()).map(|code| code.to_string());
                findings.blockers.push(Blocker::new(
                    Code::InvalidSpec,
                    format!("Cluster/{}", spec.cluster_name),
                    format!("{name:?} cannot be acknowledged"),
                    format!("acknowledge only {}", Vec::from_iter(codes).join(", ")),
                ));
            }
        }
    }
}
