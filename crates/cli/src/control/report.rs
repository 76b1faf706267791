//! What a steering command says, to people and to programs.

use refit_planner::Blocker;
use refit_planner::steer::{Change, Decision, Effect, Review};
use refit_planner::upgrade::stage;
use serde::Serialize;

use crate::hints::Hints;
use crate::output::{BOLD, plain};
use crate::status::text;

/// The fields are stable.
#[derive(Serialize)]
pub struct Report {
    command: String,
    namespace: String,
    cluster: String,
    upgrade: Option<String>,
    /// Whether `changes` were made, and not only decided.
    pub changed: bool,
    pub changes: Vec<Change>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    stages: Vec<Review>,
    hosts: Vec<Effect>,
    notes: Vec<String>,
    blockers: Vec<Blocker>,
}

impl Report {
    pub fn new(command: &str, namespace: &str, cluster: &str, decided: &Result<Decision, Blocker>) -> Self {
        let Decision { upgrade, changes, stages, hosts, notes, .. } = decided.clone().unwrap_or_default();
        Self {
            command: command.into(),
            namespace: namespace.into(),
            cluster: cluster.into(),
            upgrade,
            changed: false,
            changes,
            stages,
            hosts,
            notes,
            blockers: decided.clone().err().into_iter().collect(),
        }
    }

    pub fn text(&self, hints: &Hints) -> String {
        let mut text =
            format!("{BOLD}Cluster {} in {}{BOLD:#}\n", plain(&self.cluster), plain(&self.namespace));
        text.extend(self.blockers.iter().map(|blocker| text::blocker("Refused:", blocker, hints)));
        let changes = self.changes.iter().map(|change| format!("{}: {}.", change.object, change.message));
        text.extend(changes.chain(self.notes.iter().cloned()).map(|line| plain(&hints.spell(&line)) + "\n"));
        text.extend(self.stages.iter().map(review));
        let hosts = self.hosts.iter().map(|it| {
            vec![
                text::or_none(it.host.clone()),
                it.machine.clone(),
                it.activity.to_string(),
                it.effect.into(),
            ]
        });
        text + &text::hosts(&["HOST", "MACHINE", "STATE", "WHAT HAPPENS TO IT"], hosts.collect())
    }
}

fn review(Review { owner, fingerprint, causes, to, image, .. }: &Review) -> String {
    let mut lines = vec![("Stage:", format!("{owner}, with the fingerprint {fingerprint}"))];
    lines.extend(causes.iter().map(|cause| ("Change:", cause.clone())));
    lines.push(("Target:", stage::describe(to)));
    lines.extend(image.clone().map(|url| ("Image:", url)));
    lines.iter().fold("\n".into(), |text, (label, line)| text + &text::labelled(label, line))
}
