//! `refit approve` and `refit override`.

use std::process::ExitCode;

use anyhow::Result;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::jiff::SignedDuration;
use kube::api::PostParams;
use kube::{Api, Client};
use refit_api::policy::Override;
use refit_planner::steer::{self, Assent, GoAhead, Lift, Scope};

use super::{Args, Order, obey};
use crate::connect;

/// The reason is repeated in an Event, and in the policy's status.
const LONGEST_REASON: usize = 400;

#[derive(clap::Args)]
pub struct ApproveArgs {
    /// This control plane or MachineDeployment, in place of the one whose turn it is
    #[arg(long, value_name = "OWNER", conflicts_with_all = ["machines", "all"])]
    stage: Option<String>,
    /// This Machine, or the one of this Node or host. May be repeated
    #[arg(long = "machine", value_name = "NAME", value_delimiter = ',', conflicts_with = "all")]
    machines: Vec<String>,
    /// Every stage that has a machine to replace
    #[arg(long)]
    all: bool,
    /// Refuse a stage that has another fingerprint. May be repeated
    #[arg(long = "fingerprint", value_name = "HEX", value_delimiter = ',', conflicts_with = "revoke")]
    fingerprints: Vec<String>,
    /// Let the named machines be wiped with the data that they hold
    #[arg(long, value_name = "CODE", value_parser = ["LocalData"], requires = "machines", conflicts_with_all = ["stage", "all"])]
    acknowledge: Option<String>,
    /// Give the go-ahead for package updates instead: on every Node that has such, or on the named machines
    #[arg(long, value_name = "WHICH", conflicts_with_all = ["stage", "all", "fingerprints", "acknowledge"])]
    packages: Option<Packages>,
    /// Take approvals back: all, unless a stage or machines are named
    #[arg(long)]
    revoke: bool,
    #[command(flatten)]
    common: Args,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Packages {
    /// Any updates
    All,
    /// Updates that include a security fix
    Security,
}

#[derive(clap::Args)]
pub struct OverrideArgs {
    /// For how long machines may start outside the windows, as in 2h or 90m. A day at most
    #[arg(long = "for", value_name = "DURATION", value_parser = duration, required_unless_present = "end")]
    lasts: Option<SignedDuration>,
    /// Why, for the record
    #[arg(long, value_name = "TEXT", value_parser = reason, required_unless_present = "end")]
    reason: Option<String>,
    /// End the override now
    #[arg(long, conflicts_with_all = ["lasts", "reason"])]
    end: bool,
    #[command(flatten)]
    common: Args,
}

pub async fn approve(args: &ApproveArgs) -> Result<ExitCode> {
    let client = args.common.connect.client().await?;
    if let Some(packages) = args.packages {
        let which = GoAhead {
            machines: args.machines.clone(),
            security: packages == Packages::Security,
            revoke: args.revoke,
        };
        let order = Order {
            name: "approve",
            question: "This lets hosts be drained and rebooted. Approve it?",
            needs_policy: true,
            decide: &|inventory, now| steer::go_ahead(inventory, &which, now),
        };
        return obey(client, order, &args.common).await;
    }
    let assent = Assent {
        scope: match &args.stage {
            Some(owner) => Scope::Stage(owner.clone()),
            None if args.all => Scope::All,
            None if args.machines.is_empty() => Scope::Next,
            None => Scope::Machines(args.machines.clone()),
        },
        fingerprints: args.fingerprints.clone(),
        accepts_data: args.acknowledge.is_some(),
        by: if args.revoke || args.common.dry_run { None } else { user(&client).await },
    };
    let decide = if args.revoke { steer::revoke } else { steer::approve };
    let order = Order {
        name: "approve",
        question: "This lets hosts be wiped. Approve it?",
        needs_policy: !args.revoke,
        decide: &|inventory, now| decide(inventory, &assent, now),
    };
    obey(client, order, &args.common).await
}

pub async fn lift(args: &OverrideArgs) -> Result<ExitCode> {
    let client = args.common.connect.client().await?;
    let by = if args.end || args.common.dry_run { None } else { user(&client).await };
    let lift = args.lasts.zip(args.reason.clone()).map(|(lasts, reason)| Lift { lasts, reason, by });
    let order = Order {
        name: "override",
        question: "This lets hosts be wiped outside the windows. Go on?",
        needs_policy: !args.end,
        decide: &|inventory, now| match &lift {
            Some(lift) => steer::lift(inventory, lift, now),
            None => Ok(steer::end_lift(inventory)),
        },
    };
    obey(client, order, &args.common).await
}

/// Whom the API server takes this client for. It is only for the record, and older servers do not say.
async fn user(client: &Client) -> Option<String> {
    let (api, question) = (Api::all(client.clone()), SelfSubjectReview::default());
    connect::in_time(api.create(&PostParams::default(), &question)).await.ok()?.status?.user_info?.username
}

fn duration(text: &str) -> Result<SignedDuration, String> {
    let allowed = SignedDuration::from_secs(1)..=SignedDuration::from_hours(Override::MAX_HOURS);
    let lasts = text.parse::<SignedDuration>().ok().filter(|lasts| allowed.contains(lasts));
    lasts.ok_or_else(|| format!("give a time such as 2h or 90m, of at most {}h", Override::MAX_HOURS))
}

fn reason(text: &str) -> Result<String, String> {
    let valid = (1..=LONGEST_REASON).contains(&text.trim().chars().count());
    valid
        .then(|| text.trim().into())
        .ok_or_else(|| format!("say why, in at most {LONGEST_REASON} characters"))
}
