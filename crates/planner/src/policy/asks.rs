//! What an owner would do at once, if it were let.

use kube::ResourceExt;
use refit_api::keys::annotation;
use serde::{Deserialize, Serialize};

/// A governed owner always has these, if only empty. That shows that its controller heeds permits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Asks {
    /// That of the owner, when it asked.
    pub generation: i64,
    /// The most wanted first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub asks: Vec<Ask>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    pub need: Need,
    pub reason: Reason,
    /// The one that would go. `None` only with [`Need::Grow`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Need {
    /// To create the machine's replacement as a surge, while it still serves.
    Add,
    /// To delete it.
    Remove,
    /// To switch its host off and on.
    Reboot,
    /// For a control plane that is short of machines, to create one of a spec that others do not have.
    Grow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// It is outdated.
    Rollout,
    /// A health check has given it up, whether or not it is outdated too.
    Remediation,
    /// `replicas` has been lowered.
    Surplus,
    /// Its Node has package updates and the go-ahead for them. The issuer itself asks for that.
    Packages,
}

impl Asks {
    /// Those of the object's present generation.
    pub fn of(asker: &impl ResourceExt) -> Option<Self> {
        let asks: Self = serde_json::from_str(asker.annotations().get(annotation::ASKS)?).ok()?;
        (asks.generation == asker.meta().generation.unwrap_or_default()).then_some(asks)
    }
}
