//! What a command does to a host, by what the host is doing.

use serde::Serialize;

use crate::progress::{Activity, Seat};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Effect {
    pub host: Option<String>,
    pub machine: String,
    pub activity: Activity,
    /// A clause whose subject is the host.
    pub effect: &'static str,
}

impl Effect {
    pub(super) fn on(seat: &Seat, effect: &'static str) -> Self {
        Self { host: seat.host.clone(), machine: seat.machine.clone(), activity: seat.activity, effect }
    }

    /// A held MachineDeployment sees its machines through. A held control plane does not, if it still
    /// has its hook on one.
    pub(super) fn of_held_control_plane(seat: &Seat, hooked: bool) -> Option<Self> {
        use Activity::*;
        let effect = match seat.activity {
            Draining if hooked => "is drained, then waits cordoned: it stays in etcd and is not wiped",
            Leaving if hooked => "waits cordoned, and is not wiped; it may have left etcd already",
            AwaitingHost | Provisioning | Joining => "goes on and joins, and is available once the hold ends",
            _ => return Self::of_going_on(seat),
        };
        Some(Self::on(seat, effect))
    }

    pub(super) fn of_going_on(seat: &Seat) -> Option<Self> {
        let effect = match seat.activity {
            Activity::Ready => return None,
            Activity::AwaitingHost => "takes a host when one is free, and joins",
            Activity::Provisioning | Activity::Joining => "goes on and joins",
            Activity::NotReady => "stays in the cluster",
            Activity::Updating => "sees its update through, if it has begun to install that",
            Activity::Draining => "is drained and then wiped: a deletion cannot be called back",
            Activity::Leaving => "is wiped when its hooks are done: a deletion cannot be called back",
            Activity::Wiping => "is wiped to the end, and then free",
        };
        Some(Self::on(seat, effect))
    }

    /// With `kept`, the policy holds it, or spares its data.
    pub(super) fn of_approval(seat: &Seat, kept: bool) -> Option<Self> {
        match kept && !seat.activity.is_going() {
            true => Some(Self::on(seat, "stays while it is held, or has data whose loss is not accepted")),
            false => Self::of_rollback(seat),
        }
    }

    /// `seat` is as it would be after the rollback's edit.
    pub(super) fn of_rollback(seat: &Seat) -> Option<Self> {
        let effect = match seat.activity {
            _ if seat.up_to_date || seat.activity.is_going() => return Self::of_going_on(seat),
            Activity::AwaitingHost => "is deleted",
            Activity::Provisioning | Activity::Joining => "is wiped, after a drain if it has joined by then",
            _ => "is drained and wiped in its turn",
        };
        Some(Self::on(seat, effect))
    }
}
