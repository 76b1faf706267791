//! What `refit install` and `refit uninstall` say, to people and to programs.

use std::process::ExitCode;

use anyhow::Result;
use refit_controllers::manager::Role;
use refit_planner::{Blocker, Findings};
use serde::Serialize;

use super::deployment::Manager;
use crate::output::{self, BAD, BOLD, WARNING, plain};

/// A management cluster can have thousands of objects with one fault.
const SHOWN: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// With `--dry-run`: nothing stands in the way.
    Ready,
    Blocked,
    Done,
    RolledBack,
    /// The manager that was there does not serve. It has been left as it is.
    NotServing,
}

/// The fields are stable.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The version that is installed beforehand, and afterwards.
    pub from: Option<String>,
    pub to: Option<String>,
    pub image: Option<String>,
    pub roles: Vec<String>,
    /// For people. There are none if it is blocked.
    pub steps: Vec<String>,
    #[serde(flatten)]
    pub findings: Findings,
    pub outcome: Outcome,
    #[serde(skip)]
    pub json: bool,
}

impl Report {
    /// `next` is the manager that there will be.
    pub fn new(
        from: Option<String>,
        next: Option<Manager<'_>>,
        steps: Vec<String>,
        findings: Findings,
        json: bool,
    ) -> Self {
        Self {
            from,
            to: next.and_then(Manager::version).map(|version| version.to_string()),
            image: next.map(|manager| manager.image().into()),
            roles: next.iter().flat_map(|manager| manager.roles()).map(|role| role.to_string()).collect(),
            outcome: if findings.blockers.is_empty() { Outcome::Ready } else { Outcome::Blocked },
            steps: if findings.blockers.is_empty() { steps } else { Vec::new() },
            findings,
            json,
        }
    }

    /// Says what will be done. With JSON, that goes to standard error.
    pub fn preview(&self) -> Result<()> {
        let title = match (&self.from, &self.to) {
            (Some(from), Some(to)) if from != to => format!("refit {from} → {to}"),
            (_, Some(version)) | (Some(version), _) => format!("refit {version}"),
            (None, None) => "refit".into(),
        };
        let mut text = format!("{BOLD}{}{BOLD:#}\n", plain(&title));
        if let Some(image) = &self.image {
            text += &format!("Image   {}\nRoles   {}\n", plain(image), self.roles.join(", "));
        }
        text += "\n";
        text.extend(self.steps.iter().map(|step| format!("- {}\n", plain(step))));
        text += &findings(&format!("{WARNING}Warning:{WARNING:#}"), &self.findings.warnings);
        text += &findings(&format!("{BAD}Blocked:{BAD:#}"), &self.findings.blockers);
        text += "\n";
        if self.json {
            output::remark(&text);
            return Ok(());
        }
        output::print(&text)
    }

    /// `success` is what to tell a person if all went well.
    pub fn conclude(mut self, outcome: Outcome, failures: Vec<Blocker>, success: &str) -> Result<ExitCode> {
        let ending = match outcome {
            Outcome::Ready | Outcome::Blocked => "Nothing was changed.",
            Outcome::Done => success,
            Outcome::RolledBack => "The change has been rolled back.",
            Outcome::NotServing => "The manager does not serve.",
        };
        let text = findings(&format!("{BAD}Failed:{BAD:#}"), &failures) + &plain(ending) + "\n";
        self.outcome = outcome;
        self.findings.blockers.extend(failures);
        output::print(&if self.json { output::json(&self)? } else { text })?;
        Ok(if matches!(outcome, Outcome::Ready | Outcome::Done) {
            ExitCode::SUCCESS
        } else {
            output::BLOCKED.into()
        })
    }
}

fn findings(label: &str, all: &[Blocker]) -> String {
    let lines = |Blocker { code, object, message, remedy }: &Blocker| {
        format!("{label} {code} {}\n  {}.\n  Remedy: {}.\n", plain(object), plain(message), plain(remedy))
    };
    let mut text: String = all.iter().take(SHOWN).map(lines).collect();
    if all.len() > SHOWN {
        text += &format!("{label} {} more, which -o json lists.\n", all.len() - SHOWN);
    }
    text
}

pub fn names(roles: &[Role]) -> String {
    roles.iter().map(Role::to_string).collect::<Vec<_>>().join(", ")
}
