//! What the permit on the Node lets the agent do. No label counts here.

use super::program::one_line;
use super::protocol::{Kubernetes, Leave, Permit, Phase};
use super::state::Update;
use crate::kubeadm::Version;

const LONGEST_ID: usize = 63;

pub enum Verdict {
    CarryOn,
    Begin(Permit),
    Apply,
    Abandon(&'static str),
    Refuse(Refusal),
}

pub struct Refusal {
    pub permit: String,
    pub cause: String,
}

/// The Node and the boot that a permit must name.
#[derive(Clone, Copy)]
pub struct Here<'a> {
    pub node_uid: &'a str,
    pub boot_id: &'a str,
}

impl Here<'_> {
    fn voids(self, permit: &Permit) -> Option<&'static str> {
        if permit.node_uid != self.node_uid {
            Some("the permit is for another Node; issue a new one")
        } else if permit.boot_id != self.boot_id {
            Some("the permit is for another boot of the host; issue a new one")
        } else {
            None
        }
    }
}

/// `last` is the update in the state file, whether under way or ended.
pub fn judge(annotation: Option<&str>, here: Here, last: Option<&Update>) -> Verdict {
    let permit = annotation.map(read).transpose();
    match (last, permit) {
        (Some(update), permit) if update.is_under_way() => go_on(update, permit.ok().flatten(), here),
        (_, Ok(None)) => Verdict::CarryOn,
        (Some(ended), Ok(Some(permit))) if is_for(ended, &permit) => Verdict::CarryOn,
        (_, Ok(Some(permit))) => match objection(&permit, here, last) {
            Some(cause) => Verdict::Refuse(Refusal { permit: permit.id, cause: cause.into() }),
            None => Verdict::Begin(permit),
        },
        (_, Err(cause)) => Verdict::Refuse(Refusal { permit: String::new(), cause }),
    }
}

fn go_on(update: &Update, permit: Option<Permit>, here: Here) -> Verdict {
    if !matches!(update.phase, Phase::Downloading | Phase::Downloaded) {
        // Stopping would leave the host half updated.
        return Verdict::CarryOn;
    }
    match (here.voids(&update.permit), permit.filter(|permit| is_for(update, permit))) {
        (Some(cause), _) => Verdict::Abandon(cause),
        (None, None) => Verdict::Abandon("the permit was withdrawn"),
        (None, Some(Permit { leave: Leave::Apply, .. })) if update.phase == Phase::Downloaded => {
            Verdict::Apply
        }
        (None, Some(_)) => Verdict::CarryOn,
    }
}

fn is_for(update: &Update, permit: &Permit) -> bool {
    Permit { leave: update.permit.leave, ..permit.clone() } == update.permit
}

fn objection(permit: &Permit, here: Here, last: Option<&Update>) -> Option<&'static str> {
    let used = |last: &Update| last.permit.id == permit.id || last.earlier_permits.contains(&permit.id);
    if let Some(cause) = here.voids(permit) {
        Some(cause)
    } else if permit.kubernetes.as_ref().is_some_and(|order| !is_in_reach(&order.version)) {
        Some("the permit's Kubernetes version is not one that this agent upgrades to")
    } else if last.is_some_and(used) {
        Some("the permit has been used; issue one with a new id")
    } else if permit.leave == Leave::Apply {
        Some("nothing was downloaded under this permit; give leave to download first")
    } else {
        None
    }
}

fn is_in_reach(version: &str) -> bool {
    let series = version.parse::<Version>().map(|version| version.series());
    series.is_ok_and(|(major, minor)| (major.into(), minor.into()) >= Kubernetes::OLDEST)
}

fn read(annotation: &str) -> Result<Permit, String> {
    let permit: Permit = serde_json::from_str(annotation).map_err(|error| {
        format!(
            "cannot read the permit: {}; is the agent older than the manager?",
            one_line(&error.to_string())
        )
    })?;
    // It becomes part of a folder's name.
    let plain = permit.id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if plain && (1..=LONGEST_ID).contains(&permit.id.len()) {
        Ok(permit)
    } else {
        Err(format!("the permit's id must be 1 to {LONGEST_ID} letters, digits and hyphens"))
    }
}
