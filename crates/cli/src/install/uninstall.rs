//! `refit uninstall`: removes the manager, hands back what it took over, and deletes no object of a cluster.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use refit_controllers::manager::{Role, SYSTEM_NAMESPACE};
use refit_controllers::{manifests, webhooks};
use refit_planner::{Blocker, Code, Findings, succession, upgrade, words};
use serde_json::{Value, json};
use strum::VariantArray;

use super::Common;
use super::crd::{Crd, is_set};
use super::deployment::{Manager, replicas};
use super::found::{Found, has_own_label, provider, role_of};
use super::journal::{Copy, Journal, TakenOver};
use super::proposal::managed_elsewhere;
use super::report::{Outcome, Report};
use super::server::{Id, Server};
use super::steps::{Steps, announce};
use super::verify;
use crate::version;

#[derive(clap::Args)]
pub struct Args {
    /// Go on although a rollout has not ended, or a provider that comes back would drop a field
    #[arg(long)]
    force: bool,
    /// How to print the outcome
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    output: String,
    #[command(flatten)]
    common: Common,
}

pub(super) struct Removal {
    /// What other providers get back, with their Deployments last.
    pub handed_back: Vec<Copy>,
    /// refit's CRDs that nobody else needs. Each goes only if it is empty.
    pub crds: Vec<Id>,
    pub findings: Findings,
}

pub async fn run(args: &Args) -> Result<ExitCode> {
    args.common.check()?;
    let server = Server::connect(&args.common.connect).await?;
    ensure!(
        Journal::find(&server).await?.is_none(),
        "an installation or an upgrade has been interrupted. Remedy: let `refit install` finish it or roll it back"
    );
    let (mut found, own) = (Found::on(&server).await?, manifests::objects(Role::VARIANTS));
    found.read_objects(&server, &own).await?;
    let removal = Removal::of(&found, TakenOver::find(&server).await?, &own, args.force);
    let present = present(&server, &own).await?;

    let from = found.manager().and_then(Manager::version).map(|version| version.to_string());
    let report = Report::new(
        from,
        None,
        removal.outline(&found, &present),
        removal.findings.clone(),
        args.output == "json",
    );
    if present.is_empty() && removal.handed_back.is_empty() && report.outcome != Outcome::Blocked {
        return Report { steps: Vec::new(), ..report }.conclude(
            Outcome::Done,
            Vec::new(),
            "refit is not installed.",
        );
    }
    report.preview()?;
    if args.common.dry_run || report.outcome == Outcome::Blocked {
        let outcome = report.outcome;
        return report.conclude(outcome, Vec::new(), "");
    }
    version::ensure_compatible(&server.client).await?;
    args.common.consent.ask("Uninstall refit?", false)?;
    let steps = args.common.steps(&server);
    removal.carry_out(&server, &steps, &present).await?;
    match steps.recovered(&removal.handed_back).await {
        Ok(()) => report.conclude(
            Outcome::Done,
            Vec::new(),
            &format!("refit is uninstalled. The namespace {SYSTEM_NAMESPACE} is left."),
        ),
        Err(error) => report.conclude(Outcome::NotServing, vec![error.downcast()?], ""),
    }
}

/// refit's objects that exist, less its CRDs and its namespace, where an operator may keep snapshots.
async fn present(server: &Server, own: &[Value]) -> Result<Vec<Id>> {
    let mut present = Vec::new();
    for id in
        own.iter().map(Id::of).filter(|id| !id.is::<CustomResourceDefinition>() && !id.is::<Namespace>())
    {
        present.extend(server.get(&id).await?.is_some_and(|object| has_own_label(&object)).then_some(id));
    }
    Ok(present)
}

impl Removal {
    pub fn of(found: &Found, TakenOver(mut copies): TakenOver, own: &[Value], force: bool) -> Self {
        // A provider that has been deleted since gets nothing back, and what it has put back itself stays.
        let remains = |name: &str| {
            found.components.iter().any(|it| provider(it) == name && Id::of(it).is::<Deployment>())
        };
        let own_crd = |name: &str| own.iter().map(Crd).find(|crd| crd.name() == name);
        let is_still_ours =
            |name: &str| found.crds.get(name).zip(own_crd(name)).is_none_or(|(it, own)| Crd(it).is_like(own));
        copies.retain(|Copy { id, object }| {
            let present = found.components.iter().find(|it| Id::of(it) == *id);
            object.as_ref().is_some_and(|object| match () {
                () if id.is::<CustomResourceDefinition>() => {
                    role_of(Crd(object)).is_some_and(|role| remains(role.provider()))
                        && is_still_ours(&id.name)
                }
                () if id.is::<Deployment>() => present.is_some_and(|it| replicas(it) == 0),
                () => remains(provider(object)) && present.is_none(),
            })
        });
        copies.sort_by_key(|copy| copy.id.is::<Deployment>());

        let unwanted = found.crds.values().map(Crd).filter(|crd| {
            own_crd(crd.name()).is_some_and(|own| crd.is_like(own))
                && role_of(*crd).is_some_and(|role| found.rivals(role).next().is_none())
        });
        let mut findings = Findings::default();
        findings.blockers.extend(found.manager.iter().filter_map(managed_elsewhere));
        findings.blockers.extend(found.strays.iter().map(|stray| {
            let cause = "it is another manager, which may need these rights and CRDs";
            Blocker::new(Code::InstallConflict, stray.to_string(), cause, "remove it first")
        }));
        let losses = copies.iter().filter_map(|copy| narrowing(found, copy)).chain(unfinished(found));
        if force { &mut findings.warnings } else { &mut findings.blockers }.extend(losses);
        Self { handed_back: copies, crds: unwanted.map(|crd| Id::of(crd.0)).collect(), findings }
    }

    fn outline(&self, found: &Found, present: &[Id]) -> Vec<String> {
        let mut steps =
            vec![format!("Stop the manager, and delete its {}", words::count(present.len(), "object"))];
        let (empty, held): (Vec<_>, Vec<_>) =
            self.crds.iter().partition(|id| found.objects.get(&id.name).is_some_and(Vec::is_empty));
        steps.extend(
            (!empty.is_empty())
                .then(|| format!("Delete {} with no objects", words::count(empty.len(), "CRD"))),
        );
        steps.extend((!held.is_empty()).then(|| {
            format!(
                "Keep {} and their objects, which no controller will then look after",
                words::count(held.len(), "CRD")
            )
        }));
        let deployments = self.handed_back.iter().filter(|copy| copy.id.is::<Deployment>());
        steps.extend(deployments.map(|copy| format!("Start {} again, with its webhooks and CRDs", copy.id)));
        steps
    }

    /// refit's own objects go last, so that an interrupted run is finished by the next.
    async fn carry_out(&self, server: &Server, steps: &Steps<'_>, present: &[Id]) -> Result<()> {
        announce("Stopping the manager");
        steps.pods.stop(&Vec::from_iter(present.iter().filter(|id| id.is::<Deployment>()).cloned())).await?;
        // Its webhooks now refuse everything, so no Machine can come between the look at a CRD and its deletion.
        for id in &self.crds {
            steps.delete_if_empty(id).await?;
        }
        for Copy { id, object } in &self.handed_back {
            match object {
                Some(object) if id.is::<Deployment>() => {
                    announce(&format!("Starting {id}"));
                    server.edit(id, None, |it| it["spec"]["replicas"] = replicas(object).into()).await?;
                }
                Some(object) => steps.put_back(id, object).await?,
                None => {}
            }
        }
        let name = webhooks::certificate_secret(webhooks::CONFIGURATION);
        let certificate = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": SYSTEM_NAMESPACE}});
        TakenOver::forget(server).await?;
        for id in [&Id::of(&certificate)].into_iter().chain(present) {
            server.delete(id).await?;
        }
        Ok(())
    }
}

/// A CRD that goes back to a schema which lacks a field that its objects have by now.
fn narrowing(found: &Found, copy: &Copy) -> Option<Blocker> {
    let (present, objects) = (Crd(found.crds.get(&copy.id.name)?), found.objects.get(&copy.id.name)?);
    let lacking = Crd(copy.object.as_ref()?).drops_from(present);
    let paths = lacking.iter().filter_map(|field| field.strip_prefix(present.storage())?.strip_prefix(' '));
    let is_lost = |path: &&str| path.starts_with("spec") && objects.iter().any(|object| is_set(object, path));
    let lost: Vec<_> = paths.filter(is_lost).collect();
    let cause =
        format!("its provider's version lacks {}, which objects have and would lose", words::list(&lost));
    let remedy = "remove that from the objects, or add --force";
    (!lost.is_empty()).then(|| Blocker::new(Code::CrdIncompatible, copy.id.to_string(), cause, remedy))
}

/// What the manager has begun, and nobody would finish as it meant to.
fn unfinished(found: &Found) -> Vec<Blocker> {
    const REMEDY: &str = "let it end, or add --force";
    let roles = found.manager().map(Manager::roles).unwrap_or_default();
    let mut blockers = Vec::new();
    for (namespace, inventory) in verify::inventories(found) {
        let Ok(inventory) = inventory else { continue };
        let upgrade = upgrade::active(&inventory).filter(|_| roles.contains(&Role::Upgrade)).map(|it| {
            let object = format!("ClusterUpgrade/{}", kube::ResourceExt::name_any(it));
            Blocker::new(Code::UpgradeInProgress, object, "it has not ended", REMEDY)
        });
        let machine = succession::unsettled(&inventory).filter(|_| roles.iter().any(|role| role.replaces()));
        let machine = machine.map(|(object, why)| Blocker::new(Code::UpgradeInProgress, object, why, REMEDY));
        blockers.extend(upgrade.or(machine).map(|blocker| verify::within(namespace, blocker)));
    }
    blockers
}
