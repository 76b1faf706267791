//! From objects to plans.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use kube::{Client, ResourceExt};
use refit_api::conditions::{Conditions, WAITING};
use refit_api::upgrade::ClusterUpgradeSpec;
use refit_controllers::survey;
use refit_planner::checks::Facts;
use refit_planner::inventory::Inventory;
use refit_planner::journey::{self, Journey};
use refit_planner::{Blocker, Code, Findings, plan, words};
use serde_json::Value;

use super::source::{Namespace, Source, title};
use super::{Planned, Request};

/// How many workload clusters are asked at a time.
const AT_ONCE: usize = 8;

/// A plan that still needs its facts.
struct Draft {
    inventory: Inventory,
    spec: ClusterUpgradeSpec,
    journey: Journey,
    written: Vec<Value>,
    predicted: bool,
}

impl Request {
    /// Plans for the one cluster that is meant.
    pub async fn plan(&self, client: &Client) -> Result<Planned> {
        let (spec, options) = (self.spec()?, self.survey()?);
        let mut drafts = self.drafts(&spec, Source::live(self, client, false).await?, false)?;
        match drafts.pop() {
            Some(only) if drafts.is_empty() => Ok(only.ask(client, &options).await),
            last => {
                let names = words::list(drafts.iter().chain(&last).map(|draft| &draft.spec.cluster_name));
                bail!("the namespace has several Clusters: {names}. Remedy: name one.")
            }
        }
    }

    pub(super) async fn plan_all(&self, everywhere: bool) -> Result<Vec<Planned>> {
        let (spec, options) = (self.spec()?, self.survey()?);
        let client = self.connect.client().await?;
        let drafts =
            self.drafts(&spec, Source::live(self, &client, everywhere).await?.with_policies(), false)?;
        Ok(stream::iter(drafts).map(|draft| draft.ask(&client, &options)).buffered(AT_ONCE).collect().await)
    }

    pub(super) fn plan_offline(
        &self,
        from: &[PathBuf],
        everywhere: bool,
        at: Option<Timestamp>,
    ) -> Result<Vec<Planned>> {
        let source = Source { at, ..Source::offline(self, from, everywhere)?.with_policies() };
        let drafts = self.drafts(&self.spec()?, source, true)?;
        Ok(drafts.into_iter().map(|draft| draft.finish(&Facts::default())).collect())
    }

    fn drafts(&self, spec: &ClusterUpgradeSpec, mut source: Source, offline: bool) -> Result<Vec<Draft>> {
        source.check(self.cluster.as_deref())?;
        let mut drafts = Vec::new();
        for (place, namespace) in &mut source.namespaces {
            let first = drafts.len();
            let found = inventories(namespace, self.cluster.as_deref(), offline, source.at);
            for (mut inventory, predicted, findings) in
                found.with_context(|| format!("in the namespace {place}"))?
            {
                inventory.refused.clone_from(&source.refused);
                let mut journey = journey::stages(&inventory, &spec.target, &namespace.edited);
                journey.findings.extend(findings);
                journey.findings.warnings.extend(journey::managed_elsewhere(&inventory, &journey.stages));
                let stages = journey.stages.clone();
                let spec =
                    ClusterUpgradeSpec { cluster_name: inventory.cluster.name_any(), stages, ..spec.clone() };
                let edits = |owner: &&Value| spec.stages.iter().any(|stage| stage.title() == title(owner));
                let written = namespace.written.iter().filter(edits).cloned().collect();
                drafts.push(Draft { inventory, spec, journey, written, predicted });
            }
            share_templates(&mut drafts[first..]);
            if self.cluster.is_none() {
                namespace.find_newcomers();
            }
            for warning in namespace.warnings.drain(..) {
                let homeless = Blocker {
                    message: format!("in the namespace {place}, {}", warning.message),
                    ..warning.clone()
                };
                if !hand_out(warning, &mut drafts[first..]) && self.cluster.is_none() {
                    source.warnings.push(homeless);
                }
            }
        }
        for warning in source.warnings {
            hand_out(warning, &mut drafts);
        }
        Ok(drafts)
    }
}

/// Each wanted cluster, whether its hosts are only predicted, and what was assumed about it.
fn inventories(
    namespace: &Namespace,
    wanted: Option<&str>,
    offline: bool,
    at: Option<Timestamp>,
) -> Result<Vec<(Inventory, bool, Findings)>> {
    let is_wanted = |name: &str| wanted.is_none_or(|wanted| wanted == name);
    let mut names = namespace.clusters();
    if !offline || !names.iter().any(|name| is_wanted(name)) {
        names.retain(|name| is_wanted(name));
    }
    let mut all: Vec<(Inventory, bool, Findings)> = Vec::new();
    let read = names.into_iter().map(|name| Inventory::new(name, &namespace.objects));
    let mut read = read.collect::<Result<Vec<_>, _>>()?;
    // Or a cluster that takes any host could take the only ones that suit another.
    read.sort_by_key(Inventory::takes_any_host);
    for mut inventory in read {
        inventory.now = Some(at.unwrap_or_else(Timestamp::now));
        let predicted = !is_run_by_refit(&inventory);
        // Clusters of plain manifests take their hosts in turn, so that no host serves two of them.
        if let Some((previous, ..)) = all.last() {
            inventory.hosts = previous.hosts.clone();
        }
        let findings = if offline { inventory.settle() } else { Findings::default() };
        all.push((inventory, predicted, findings));
    }
    let hosts = all.last().map(|(last, ..)| last.hosts.clone()).unwrap_or_default();
    all.retain(|(inventory, ..)| is_wanted(&inventory.cluster.name_any()));
    all.sort_by_key(|(inventory, ..)| inventory.cluster.name_any());
    all.iter_mut().for_each(|(inventory, ..)| inventory.hosts = hosts.clone());
    Ok(all)
}

/// Only refit's controllers set `Waiting`. Upstream's leave one that they find, which then falls behind.
fn is_run_by_refit(inventory: &Inventory) -> bool {
    fn reports(owner: &(impl Conditions + ResourceExt)) -> bool {
        owner.condition(WAITING).is_some_and(|waiting| waiting.observed_generation == owner.meta().generation)
    }
    inventory.control_plane.as_deref().is_some_and(reports)
        && inventory.deployments.values().all(|deployment| reports(&**deployment))
}

/// A new template that one cluster of a namespace uses is no stray in the plans of the others.
fn share_templates(drafts: &mut [Draft]) {
    let templates = drafts.iter().flat_map(|draft| &draft.spec.stages).flat_map(|stage| &stage.templates);
    let created: Vec<_> = templates.map(|template| title(&template.0)).collect();
    for draft in drafts {
        draft
            .journey
            .findings
            .warnings
            .retain(|it| it.code != Code::EditNotCarried || !created.contains(&it.object));
    }
}

/// Gives a warning to the plan that has its object, else to the first, and says whether there was one.
fn hand_out(warning: Blocker, drafts: &mut [Draft]) -> bool {
    let (kind, name) = warning.object.split_once('/').unwrap_or_default();
    let holder = drafts.iter().position(|draft| draft.inventory.raw(kind, name).is_some());
    let Some(draft) = drafts.get_mut(holder.unwrap_or(0)) else { return false };
    let warnings = &mut draft.journey.findings.warnings;
    // A pool that is left out is seen by the journey too, which cannot know that it will be pruned.
    warnings.retain(|it| {
        (warning.code, it.code, &it.object) != (Code::UnplannedWipe, Code::EditNotCarried, &warning.object)
    });
    warnings.push(warning);
    true
}

impl Draft {
    async fn ask(self, client: &Client, options: &survey::Options) -> Planned {
        let facts = survey::facts(client, &self.inventory, &self.journey.stages, options).await;
        self.finish(&facts)
    }

    fn finish(self, facts: &Facts) -> Planned {
        let Self { inventory, spec, journey, written, predicted } = self;
        let plan = plan::make(&inventory, &spec, journey, facts);
        Planned { inventory, spec, plan, written, predicted }
    }
}
