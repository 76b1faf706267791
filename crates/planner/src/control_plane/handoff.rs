//! Moving the VIP off a host before its API server stops, where `refit-agent vip` runs.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use refit_api::keys::annotation;

use super::{Machine, Step, View};
use crate::{Blocker, Code};

/// VRRPv2, the slowest, moves an address in under four seconds. A holder that takes this long has lost
/// its agent, and waiting longer would not move it.
const PATIENCE: SignedDuration = SignedDuration::from_secs(15);

/// A Node's part in the VIP. The default is a Node without the agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Vip {
    pub held: bool,
    /// Its agent would take the address from a cordoned holder.
    pub willing: bool,
    /// When refit cordoned it in order to move the address.
    pub asked: Option<Timestamp>,
}

impl Vip {
    pub fn of(node: &Node) -> Self {
        let record = node.annotations().get(annotation::VIP);
        let cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
        Self {
            held: record.is_some_and(|record| record == annotation::VIP_HELD),
            willing: record.is_some() && !cordoned,
            asked: node.annotations().get(annotation::VIP_ASKED).and_then(|time| time.parse().ok()),
        }
    }
}

impl Machine {
    pub(super) fn holds_vip(&self) -> bool {
        self.joined().is_some_and(|joined| joined.vip.held && !joined.silent)
    }
}

impl View<'_> {
    /// `None` once the machine can go without taking the VIP down, or waiting cannot help.
    pub(super) fn hand_over(&self, machine: &Machine) -> Result<Option<Step>, Blocker> {
        let heir =
            |other: &Machine| self.serves(other) && other.joined().is_some_and(|joined| joined.vip.willing);
        let Some(joined) = machine.joined().filter(|_| machine.holds_vip() && self.staying().any(heir))
        else {
            return Ok(None);
        };
        match joined.vip.asked {
            None => Ok(Some(Step::Cordon { node: joined.node.clone() })),
            // A time in the future, from another clock, must not stretch the wait.
            Some(asked) if self.state.now.duration_since(asked).abs() < PATIENCE => {
                let remedy = format!("refit goes on after {} s in any case", PATIENCE.as_secs());
                Err(Blocker::new(
                    Code::VipHandoff,
                    format!("Node/{}", joined.node),
                    "it still holds the VIP",
                    remedy,
                ))
            }
            Some(_) => Ok(None),
        }
    }
}
