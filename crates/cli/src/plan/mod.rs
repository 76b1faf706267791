//! `refit plan`
//!
//! ```text
//! request ─▶ source ─▶ make ─▶ Planned ─┬─ page (with fates and timeline) ─▶ text, markdown
//!                                       ├─ report ─▶ JSON, YAML
//!                                       └─ gitops ─▶ manifests
//! ```

mod checkout;
mod digest;
mod fates;
mod gitops;
mod make;
mod markdown;
pub mod page;
mod report;
mod request;
mod rules;
mod source;
pub mod text;
mod timeline;

use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use refit_api::upgrade::ClusterUpgradeSpec;
use refit_planner::inventory::Inventory;
use refit_planner::plan::Plan;
use refit_planner::{Code, words};
use serde_json::Value;

use self::page::Detail;
pub use self::request::{Request, filled, image_checks, images};
use crate::output::{self, BLOCKED, plain};

#[derive(clap::Args)]
pub struct Args {
    /// Plan offline, from a dump or from plain manifests: files, directories, or - for standard input
    #[arg(long, value_name = "FILE", num_args = 1..)]
    from: Vec<PathBuf>,
    /// With --from, plan as if it were this time, as in 2026-03-28T22:00Z
    #[arg(long, value_name = "TIME", requires = "from")]
    at: Option<Timestamp>,
    /// Plan for the clusters of all namespaces
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// The form of the plan
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// With -o manifests, print only this stage
    #[arg(long, value_name = "NUMBER")]
    stage: Option<NonZero<usize>>,
    /// Exit with 3, as for a blocked plan, if this would happen
    #[arg(long, value_name = "EVENT")]
    fail_on: Option<Event>,
    #[command(flatten)]
    request: Request,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// For a terminal
    Text,
    /// The same, with every host and finding of a large cluster
    Wide,
    Json,
    Yaml,
    /// For a comment on a pull request
    Markdown,
    /// The edited objects, stage by stage, to be committed
    Manifests,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Event {
    /// A host that serves is wiped, as its machine is replaced or removed
    Reimage,
}

/// One cluster's plan, and what it was made from.
pub struct Planned {
    pub inventory: Inventory,
    /// The ClusterUpgrade that would carry it out, with its stages.
    pub spec: ClusterUpgradeSpec,
    pub plan: Plan,
    /// The owners that the stages edit, as their files have them. Empty unless offline.
    written: Vec<Value>,
    /// Whether other controllers than refit's may choose the hosts and their order.
    predicted: bool,
}

impl Planned {
    /// For people.
    pub fn text(&self) -> String {
        text::render(&page::of(std::slice::from_ref(self), Detail::Brief))
    }

    /// For programs: what `-o json` and `-o yaml` print.
    pub fn report(&self) -> Value {
        report::of(std::slice::from_ref(self))
    }

    /// The edited manifests, stage by stage, to be committed.
    pub fn manifests(&self) -> Result<String> {
        gitops::stages(self, None)
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    args.check()?;
    let plans = match &args.from[..] {
        [] => args.request.plan_all(args.all_namespaces).await?,
        from => args.request.plan_offline(from, args.all_namespaces, args.at)?,
    };
    output::print(&match args.output {
        Format::Text => text::render(&page::of(&plans, Detail::Brief)),
        Format::Wide => text::render(&page::of(&plans, Detail::Full)),
        Format::Json => output::json(&report::of(&plans))?,
        Format::Yaml => output::yaml(&report::of(&plans))?,
        Format::Markdown => markdown::render(&page::of(&plans, Detail::Brief)),
        Format::Manifests => manifests(&plans, args.stage)?,
    })?;

    let refusal = args.fail_on.and_then(|Event::Reimage| wiping(&plans));
    if let Some(what) = &refusal {
        output::remark(&format!("refused: {what}, and --fail-on reimage is set\n"));
    }
    let stopped = refusal.is_some() || plans.iter().any(Planned::is_blocked);
    Ok(if stopped { BLOCKED.into() } else { ExitCode::SUCCESS })
}

/// What would be wiped. A host that is not written to again has lost just as much.
fn wiping(plans: &[Planned]) -> Option<String> {
    // A hold only puts it off.
    let wipes: usize = plans.iter().map(|planned| planned.wipes() + planned.plan.forecast.held.len()).sum();
    let mut warnings = plans.iter().flat_map(|planned| &planned.plan.findings.warnings);
    let unplanned = warnings.find(|warning| warning.code == Code::UnplannedWipe);
    let planned =
        (wipes > 0).then(|| format!("the plan replaces or removes {}", words::count(wipes, "machine")));
    planned.or_else(|| Some(format!("the change to {} may wipe hosts", plain(&unplanned?.object))))
}

impl Args {
    fn check(&self) -> Result<()> {
        ensure!(
            self.stage.is_none() || self.output == Format::Manifests,
            "--stage chooses among manifests. Remedy: add -o manifests."
        );
        let from_stdin = self.from.iter().chain(self.request.files()).filter(|path| *path == "-");
        ensure!(
            from_stdin.count() < 2,
            "standard input can be read only once. Remedy: give the other as a file."
        );
        if let [_, .., last] = &self.from[..]
            && self.request.cluster.is_none()
            && last != "-"
            && last.file_stem() == Some(last.as_os_str())
            && !last.exists()
        {
            bail!(
                "{}: there is no such file. Remedy: if it is the Cluster, name it before --from.",
                last.display()
            );
        }
        Ok(())
    }
}

/// The findings go to standard error. A blocked plan gives no manifests, lest a script commit them.
fn manifests(plans: &[Planned], stage: Option<NonZero<usize>>) -> Result<String> {
    let blocked = plans.iter().any(Planned::is_blocked);
    let most = plans.iter().map(|planned| planned.plan.stages.len()).max().unwrap_or_default();
    if let Some(stage) = stage.filter(|stage| !blocked && most > 0 && stage.get() > most) {
        bail!("there is no stage {stage}. Remedy: choose one of the plan's {}.", words::count(most, "stage"));
    }
    for findings in plans.iter().map(|planned| &planned.plan.findings) {
        let warnings = findings.warnings.iter().filter(|warning| warning.code != Code::ManagedElsewhere);
        let all =
            warnings.map(|it| ("warning", it)).chain(findings.blockers.iter().map(|it| ("blocked", it)));
        for (label, finding) in all {
            output::remark(&format!("{label}: {}: {}\n", finding.code, plain(&finding.to_string())));
        }
    }
    if blocked {
        return Ok(String::new());
    }
    plans.iter().map(|planned| gitops::stages(planned, stage)).collect()
}
