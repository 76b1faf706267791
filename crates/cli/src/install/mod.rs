//! `refit install` and `refit uninstall`
//!
//! [`found`] reads the cluster, [`proposal`] decides, and [`steps`] writes. Before the first write that could
//! do harm, the [`journal`] holds the whole change and a copy of all that it touches.

mod crd;
mod deployment;
mod found;
mod journal;
mod migrations;
mod pods;
mod proposal;
mod report;
mod server;
mod steps;
#[cfg(test)]
mod tests;
pub mod uninstall;
mod verify;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use refit_controllers::manager::{Role, SYSTEM_NAMESPACE};
use refit_controllers::manifests as own;
use refit_planner::{Blocker, Code, Findings, words};
use strum::VariantArray;

use self::found::Found;
use self::journal::Journal;
use self::proposal::{Proposal, Request};
use self::report::{Outcome, Report};
use self::server::{Id, Server};
use self::steps::{Steps, announce};
use crate::confirm::Consent;
use crate::{connect, logging, manager, manifests, output, version};

#[derive(clap::Args)]
pub struct Args {
    /// The manager's image [default: localhost/refit, or else the repository in use, at this version]
    #[arg(long, value_parser = image)]
    image: Option<String>,
    /// The roles to run, comma-separated [default: those that no other provider has]
    #[arg(long, value_delimiter = ',', value_parser = manager::role())]
    roles: Vec<Role>,
    /// Stop the providers that have these roles, and take over their webhooks and CRDs until `refit uninstall`
    #[arg(long)]
    take_over: bool,
    /// Replace a manager of another version
    #[arg(long)]
    upgrade: bool,
    /// With yaml, print the manifests and ask no cluster. With json, print the outcome as data
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: output::Format,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// Check and show, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for a manager to stop, and for one to serve
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    timeout: u32,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    connect: connect::Flags,
}

impl Common {
    fn check(&self) -> Result<()> {
        ensure!(
            self.connect.namespace.as_ref().is_none_or(|given| given == SYSTEM_NAMESPACE),
            "the manager's namespace is always {SYSTEM_NAMESPACE}. Remedy: leave out -n"
        );
        Ok(())
    }

    fn steps<'a>(&self, server: &'a Server) -> Steps<'a> {
        Steps::new(server, Duration::from_secs(self.timeout.into()))
    }
}

/// Refuses what no image can be called, such as an unset variable.
fn image(text: &str) -> Result<String, &'static str> {
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_./:@[]".contains(letter);
    let valid =
        !text.is_empty() && text.chars().all(allowed) && !text.ends_with([':', '/']) && !text.contains("://");
    valid.then(|| text.into()).ok_or("give an image's name, such as registry.example/refit:v0.1.0")
}

pub async fn run(args: &Args) -> Result<ExitCode> {
    args.common.check()?;
    let roles = Role::VARIANTS.iter().copied().filter(|role| args.roles.contains(role)).collect();
    let Args { take_over, upgrade, common: Common { dry_run, .. }, .. } = *args;
    let request =
        Request { version: version::own()?, image: args.image.clone(), roles, take_over, upgrade, dry_run };
    if args.output == output::Format::Yaml {
        return print_manifests(&request).map(|()| ExitCode::SUCCESS);
    }

    let (server, json) = (Server::connect(&args.common.connect).await?, args.output == output::Format::Json);
    let steps = args.common.steps(&server);
    if let Some(journal) = Journal::find(&server).await? {
        let is_wanted = request.is_met_by(&journal.change);
        let report = resumption(&journal, is_wanted, json);
        report.preview()?;
        if dry_run {
            return report.conclude(Outcome::Ready, Vec::new(), "");
        }
        let (outcome, failures) = carry_out(&server, &steps, journal.adopt(&server).await?).await?;
        if is_wanted {
            return report.conclude(outcome, failures, SERVES);
        }
        failures.iter().for_each(|failure| announce(&format!("Rolled back: {failure}")));
        announce("Going on to what is asked for now");
    }

    let (found, mut proposal) = propose(&server, &request).await?;
    if proposal.switches {
        proposal.findings.blockers.extend(steps.pods.unstoppable(&proposal.change.stopped()).await?);
    }
    let change = &proposal.change;
    let report = Report::new(
        change.from.clone(),
        Some(change.manager()),
        outline(&proposal, &found),
        proposal.findings.clone(),
        json,
    );
    report.preview()?;
    if dry_run || report.outcome == Outcome::Blocked {
        let outcome = report.outcome;
        return report.conclude(outcome, Vec::new(), "");
    }
    if !proposal.switches {
        return match steps.mend(change).await {
            Ok(()) => report.conclude(Outcome::Done, Vec::new(), SERVES),
            Err(error) => report.conclude(Outcome::NotServing, vec![error.downcast()?], ""),
        };
    }
    if proposal.needs_consent {
        args.common.consent.ask("Go on?", false)?;
    }
    let journal = steps.prepare(proposal.change, &proposal.migrations, &found).await?;
    let (outcome, failures) = carry_out(&server, &steps, journal).await?;
    report.conclude(outcome, failures, SERVES)
}

const SERVES: &str = "The manager serves.";

fn print_manifests(request: &Request) -> Result<()> {
    ensure!(
        !request.upgrade && !request.take_over,
        "-o yaml asks no cluster, so it cannot check an upgrade or a takeover. Remedy: use --dry-run for that"
    );
    let roles = if request.roles.is_empty() { Role::VARIANTS } else { &request.roles };
    let mut objects = deployment::manifests(roles, &request.image_or_default(), &request.version, None, &[]);
    objects.iter_mut().for_each(serde_json::Value::sort_all_objects);
    output::verbatim(&objects.iter().map(manifests::to_yaml).collect::<Result<Vec<_>>>()?.join("---\n"))
}

async fn propose(server: &Server, request: &Request) -> Result<(Found, Proposal<'static>)> {
    let own = own::objects(Role::VARIANTS);
    // The running manager marks a machine as outdated a moment after its owner is edited, as by the next stage.
    let mut looks_left = 3;
    loop {
        let mut found = Found::on(server).await?;
        found.read_objects(server, &own).await?;
        let proposal = proposal::make(request, &mut found, migrations::ALL);
        looks_left -= 1;
        if looks_left == 0 || proposal.findings.blockers.iter().all(|it| it.code != Code::UnplannedWipe) {
            return Ok((found, proposal));
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn outline(Proposal { change, migrations, switches, left, .. }: &Proposal<'_>, found: &Found) -> Vec<String> {
    let mut steps = Vec::from_iter(
        (!left.is_empty()).then(|| format!("Leave to other providers: {}", report::names(left))),
    );
    if !switches {
        steps.push("Put back what is missing or altered. The manager goes on running".into());
        return steps;
    }
    steps.extend(migrations.iter().map(|migration| format!("Migrate {}", migration.what)));
    let stopped = change.stopped().into_iter().skip(usize::from(found.manager.is_none()));
    steps.extend(stopped.map(|id| format!("Stop {id}, once it has ended the step that it is taking")));
    let removed =
        change.taken.iter().filter(|id| !id.is::<Deployment>() && !id.is::<CustomResourceDefinition>());
    steps.extend(removed.map(|id| format!("Remove {id}, and keep a copy for `refit uninstall`")));
    let crds = change.crds();
    let replaced = crds.iter().filter(|crd| found.crds.contains_key(crd.name()));
    let stored: usize = replaced.clone().filter_map(|crd| found.objects.get(crd.name())).map(Vec::len).sum();
    steps.push(match replaced.count() {
        0 => format!("Create {}, and the manager's rights", words::count(crds.len(), "CRD")),
        _ => format!(
            "Apply {} and the manager's rights. {} passed the checks",
            words::count(crds.len(), "CRD"),
            words::count(stored, "stored object")
        ),
    });
    steps.push("Start the manager, and roll back if it does not come to serve".into());
    steps
}

fn resumption(Journal { change, failure, .. }: &Journal, is_wanted: bool, json: bool) -> Report {
    let step = if failure.is_some() {
        "Finish a rollback that was interrupted"
    } else {
        "Finish a change that was interrupted"
    };
    let unchecked = (!is_wanted).then(|| {
        let message = "what is asked for now is another change, which can be checked only after this one";
        let remedy = "to see it first, run `refit install` with no flags, and then this with --dry-run";
        Blocker::new(Code::NotChecked, Id::of(change.manager().0).to_string(), message, remedy)
    });
    let findings = Findings { warnings: Vec::from_iter(unchecked), ..Findings::default() };
    Report::new(change.from.clone(), Some(change.manager()), vec![step.into()], findings, json)
}

/// Returns with the journal ended, and with what has failed.
async fn carry_out(
    server: &Server,
    steps: &Steps<'_>,
    mut journal: Journal,
) -> Result<(Outcome, Vec<Blocker>)> {
    let failure = match journal.failure.clone() {
        Some(failure) => failure,
        None => match steps.switch(&journal).await {
            Ok(()) => {
                journal.end(server).await?;
                return Ok((Outcome::Done, Vec::new()));
            }
            Err(error) => {
                let failure = as_blocker(error, &journal);
                journal.fail(server, failure.clone()).await.with_context(|| failure.to_string())?;
                failure
            }
        },
    };
    let unfinished = || format!("{failure} The rollback is unfinished, and `refit install` goes on with it");
    steps.roll_back(&journal).await.with_context(unfinished)?;
    journal.end(server).await?;
    let still_down = steps.recovered(&journal.previous).await.err().map(|error| as_blocker(error, &journal));
    Ok((Outcome::RolledBack, [failure].into_iter().chain(still_down).collect()))
}

fn as_blocker(error: anyhow::Error, journal: &Journal) -> Blocker {
    error.downcast().unwrap_or_else(|error| {
        let said = logging::describe(&error);
        let (cause, remedy) = said.rsplit_once(". Remedy: ").unwrap_or((&said, "run the command again"));
        Blocker::new(Code::RequestRefused, Id::of(journal.change.manager().0).to_string(), cause, remedy)
    })
}
