//! Stopping a rollout where it is, by means that upstream's controllers heed too.
//!
//! Neither means stops a Machine's own controller, so a host that is being written to or wiped is seen
//! through. A MachineDeployment's `spec.paused` leaves its sets to reach the sizes that they have. A
//! paused control plane changes no etcd member: a machine that is draining waits at its hook as a voter,
//! and one that is joining becomes a voter by itself.

use refit_api::keys::annotation::{HELD_BY, PAUSED};
use refit_api::upgrade::OwnerKind;
use serde_json::{Value, json};

use super::{Owner, Rules};
use crate::{Blocker, Code, Replica, words};

impl<'a> Owner<'a> {
    /// By anybody.
    pub fn is_paused(&self) -> bool {
        self.annotation(PAUSED).is_some() || self.raw["spec"]["paused"] == true
    }

    /// On whose behalf refit has paused it.
    pub fn holder(&self) -> Option<&'a str> {
        self.annotation(HELD_BY).filter(|_| self.is_paused())
    }

    /// The merge patch that holds it, or `None` if it is paused already.
    ///
    /// An error means not yet. A control plane that is a machine short is first let create it: held now,
    /// etcd would be left a voter short for as long as the hold lasts. One that its policy will not let
    /// create it would wait for good, and is held as it is.
    pub fn hold(&self, holder: &str) -> Result<Option<Value>, Blocker> {
        if self.is_paused() {
            return Ok(None);
        }
        if self.kind == OwnerKind::MachineDeployment {
            return Ok(Some(
                json!({ "metadata": { "annotations": { HELD_BY: holder } }, "spec": { "paused": true } }),
            ));
        }
        // A Machine without its Metal3Machine is only half created.
        let whole: Vec<_> = self.staying().filter(|machine| self.infrastructure(machine).is_some()).collect();
        // One that is growing adds no second machine before the first is there.
        let growing =
            whole.len() == self.machines.len() && whole.iter().any(|machine| machine.node_name().is_none());
        if whole.len() < self.replicas && !growing && self.kept_short().is_none() {
            let leaving =
                self.machines.iter().map(|machine| Replica::of(machine)).find(|replica| replica.deleting);
            let short = format!(
                "it is held once it has {} again, so that etcd is not left a member short",
                words::count(self.replicas, "machine")
            );
            return Err(match leaving.map(|replica| replica.wait()) {
                Some(Blocker { code, object, message, remedy }) => {
                    Blocker::new(code, self.title(), format!("{short} ({object}: {message})"), remedy)
                }
                None => Blocker::new(
                    Code::MachineNotAvailable,
                    self.title(),
                    short,
                    "if this lasts, read its conditions",
                ),
            });
        }
        Ok(Some(json!({ "metadata": { "annotations": { HELD_BY: holder, PAUSED: "true" } } })))
    }

    /// Why its policy leaves a control plane short of machines.
    pub(crate) fn kept_short(&self) -> Option<Blocker> {
        // One that is leaving needs no permit, and would wait at its hook if its owner were held.
        let is_short = self.machines.len() < self.replicas && self.staying().count() == self.machines.len();
        is_short.then(|| Rules::of(self.inventory)?.withholds(self))?
    }

    /// The merge patch that ends a hold of refit's. Anybody else's pause is left alone.
    pub fn release(&self) -> Option<Value> {
        self.annotation(HELD_BY)?;
        Some(match self.kind {
            OwnerKind::KubeadmControlPlane => {
                json!({ "metadata": { "annotations": { HELD_BY: null, PAUSED: null } } })
            }
            OwnerKind::MachineDeployment => {
                json!({ "metadata": { "annotations": { HELD_BY: null } }, "spec": { "paused": null } })
            }
        })
    }

    pub(crate) fn paused(&self) -> Blocker {
        let (message, remedy) = match (self.holder(), self.annotation(PAUSED)) {
            (Some(holder), _) => {
                (format!("it is held for {}", words::quote(holder)), "run refit resume".into())
            }
            (None, Some(_)) => ("it is paused".into(), format!("remove its annotation {PAUSED}")),
            (None, None) => ("it is paused".into(), "unset its spec.paused".into()),
        };
        Blocker::new(Code::Paused, self.title(), message, remedy)
    }
}
