//! `refit apply`

mod follow;
mod journal;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use refit_api::keys::label;
use refit_api::upgrade::{ClusterUpgrade, Phase};
use refit_planner::forecast::Action;
use refit_planner::progress::{self, Upgrade};
use refit_planner::{Code, journey, words};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use self::follow::Follower;
use crate::confirm::Consent;
use crate::hints::Hints;
use crate::output::{self, Format};
use crate::plan::{Planned, Request};
use crate::{connect, status, version};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    consent: Consent,
    /// Return once the ClusterUpgrade has been created
    #[arg(long)]
    no_wait: bool,
    /// Withdraw the ClusterUpgrade if no manager has picked it up by then
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..))]
    start_timeout: u64,
    /// How to print the plan and the outcome. With json or yaml, progress goes to standard error
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    request: Request,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let mut planned = args.request.plan(&args.request.connect.client().await?).await?;
    // The files may have named another namespace than the context's.
    let flags =
        connect::Flags { namespace: planned.inventory.cluster.namespace(), ..args.request.connect.clone() };
    let client = flags.client().await?;
    status::ensure_upgrades_are_visible(&planned.inventory.refused)?;
    let hints = Hints::new(&flags, client.default_namespace(), &planned.spec.cluster_name);
    let target = (!args.request.has_edits()).then_some(&planned.spec.target);
    let running = progress::under_way(&planned.inventory, &planned.plan, target).cloned();
    if running.is_some() {
        planned.plan.findings.blockers.retain(|blocker| blocker.code != Code::UpgradeInProgress);
    } else if let Some(code) = args.show(&mut planned)? {
        return args.conclude(&planned, None, code);
    }

    let upgrade = running.clone().unwrap_or_else(|| new_upgrade(&planned));
    let name = upgrade.name_any();
    if running.is_none() {
        version::ensure_compatible(&client).await?;
        // A missing CRD or right is better heard of before the question than after it.
        create(&client, &upgrade, true).await?;
        let wipes = planned.plan.forecast.steps.iter().filter(|step| step.action == Action::Delete);
        let wiped = words::count(wipes.count(), "host");
        let question = format!("Upgrade {} as shown, and wipe {wiped}?", planned.spec.cluster_name);
        args.consent.ask(&question, args.request.reads_stdin())?;
    }
    // From before the request, so that no Ctrl-C leaves an upgrade running without a word.
    let mut interrupts = signal(SignalKind::interrupt())?;
    match running {
        Some(_) => args.say(&format!("ClusterUpgrade/{name} is already on its way there.\n"))?,
        None => {
            create(&client, &upgrade, false).await?;
            args.say(&format!("\nCreated ClusterUpgrade/{name}. Closing this terminal does not stop it.\n"))?;
        }
    }
    if let Ok(Some(policy)) = planned.inventory.policy()
        && let Some(approval) = policy.spec.approval
    {
        let (policy, what) = (output::plain(&policy.name_any()), format!("{approval:?}").to_lowercase());
        let advice = format!("UpgradePolicy/{policy} has each {what} wait for `refit approve`.\n");
        args.say(&hints.spell(&advice))?;
    }
    if args.no_wait {
        args.say(&hints.spell("Follow it with `refit status --watch`.\n"))?;
        return args.conclude(&planned, Some(Upgrade::of(&upgrade)), ExitCode::SUCCESS);
    }

    let patience = Duration::from_secs(args.start_timeout);
    let (withdraws, refused) = (running.is_none(), &planned.inventory.refused);
    let follower = Follower { client: &client, upgrade: &upgrade, refused, withdraws, patience };
    tokio::select! {
        end = follower.run(&hints, |text| args.say(text)) => {
            let end = end?;
            let code = if end.phase == Phase::Succeeded { ExitCode::SUCCESS } else { output::BLOCKED.into() };
            args.conclude(&planned, Some(end), code)
        }
        _ = interrupts.recv() => {
            let advice = "Follow it with `refit status --watch`, or hold it with `refit pause`";
            output::remark(&hints.spell(&format!("\nClusterUpgrade/{name} goes on without you. {advice}.\n")));
            Ok(output::INTERRUPTED.into())
        }
    }
}

impl Args {
    /// Prints the plan, and returns an exit code if that is the end.
    fn show(&self, planned: &mut Planned) -> Result<Option<ExitCode>> {
        // They only warn whoever plans, who may be about to commit the edits.
        let managed = journey::managed_elsewhere(&planned.inventory, &planned.spec.stages);
        let findings = &mut planned.plan.findings;
        let to_commit = findings.blockers.is_empty() && !managed.is_empty();
        findings.warnings.retain(|warning| warning.code != Code::ManagedElsewhere);
        findings.blockers.extend(managed);

        self.say(&planned.text())?;
        if to_commit {
            self.say(&format!(
                "\nCommit these edits instead, a stage at a time:\n\n{}",
                planned.manifests()?
            ))?;
        }
        Ok(match (planned.plan.findings.blockers.is_empty(), planned.spec.stages.is_empty()) {
            (false, _) => Some(output::BLOCKED.into()),
            (true, true) => Some(ExitCode::SUCCESS),
            (true, false) => None,
        })
    }

    /// What is meant for people leaves standard output to the data, if that was asked for.
    fn say(&self, text: &str) -> Result<()> {
        if self.output == Format::Text {
            return output::print(text);
        }
        output::remark(text);
        Ok(())
    }

    fn conclude(&self, planned: &Planned, upgrade: Option<Upgrade>, code: ExitCode) -> Result<ExitCode> {
        let mut report = planned.report();
        report["upgrade"] = json!(upgrade);
        let text = || if upgrade.is_some() { String::new() } else { "\nNothing was changed.\n".into() };
        output::print(&self.output.render(&report, text)?).map(|()| code)
    }
}

/// The name is chosen here, so that a request that is sent twice makes one upgrade.
fn new_upgrade(Planned { spec, inventory, .. }: &Planned) -> ClusterUpgrade {
    const LONGEST_STEM: usize = 57;
    let version = spec.stages.last().map(|stage| stage.to.version.to_lowercase()).unwrap_or_default();
    let stem = format!("{}-{version}", spec.cluster_name)
        .replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
    let name = format!("{stem:.LONGEST_STEM$}-{:05x}", fastrand::u32(..1 << 20));
    let mut upgrade = ClusterUpgrade::new(&name, spec.clone());
    upgrade.labels_mut().insert(label::CLUSTER_NAME.into(), spec.cluster_name.clone());
    // A manager that is limited to the Cluster's filter would not see it otherwise.
    let filter = inventory.cluster.labels().get(label::WATCH_FILTER).cloned();
    upgrade.labels_mut().extend(filter.map(|filter| (label::WATCH_FILTER.into(), filter)));
    upgrade
}

async fn create(client: &Client, upgrade: &ClusterUpgrade, dry_run: bool) -> Result<()> {
    let params = PostParams { dry_run, field_manager: Some(connect::FIELD_MANAGER.into()) };
    let api = Api::<ClusterUpgrade>::default_namespaced(client.clone());
    let Err(error) = connect::in_time(api.create(&params, upgrade)).await else { return Ok(()) };
    let name = upgrade.name_any();
    match connect::status_of(&error) {
        // The dry run found the name free, so this is the client's own repeat.
        Some(409) if !dry_run => Ok(()),
        Some(404) => Err(anyhow!(progress::role_missing(&name, "the API server does not know this kind"))),
        None | Some(500..) if !dry_run => bail!(
            "ClusterUpgrade/{name} may or may not have been created: {}. Remedy: run the command again, \
             which follows it if it was",
            connect::explain(error)
        ),
        _ => bail!("cannot create ClusterUpgrade/{name}: {}", connect::explain(error)),
    }
}
