//! What would stop a journey half-way, found before it begins.
//!
//! The forecast says which machines come and go. The checks hold those against [`Facts`], which
//! [`wanted`] tells a surveyor how to gather.

mod addresses;
mod apis;
mod budgets;
mod checksum;
mod etcd;
mod etcd_version;
mod facts;
mod images;
mod interfaces;
mod itinerary;
mod local_data;
mod policy;
mod provisioner;
mod snapshots;
mod versions;
pub(crate) mod volumes;

use kube::ResourceExt;
use refit_api::metal3::Metal3MachineTemplate;
use refit_api::upgrade::Stage;

pub use self::apis::DeprecatedApi;
pub use self::etcd_version::etcd_edit;
pub(crate) use self::etcd_version::etcd_for_restore;
pub use self::facts::{Apis, Contents, Etcd, Fact, Facts, Gap, Images, Wanted};
use self::itinerary::Itinerary;
pub use self::local_data::{Disks, accepts_loss};
pub use self::provisioner::is_provisioner;
use crate::forecast::{self, Forecast, Holders};
pub use crate::host::holds_data;
use crate::inventory::Inventory;
use crate::{Blocker, Code, Findings, swap, upgrade};

/// What the checks of this journey will ask for, or `None` if no machine would come or go.
pub fn wanted(inventory: &Inventory, stages: &[Stage]) -> Option<Wanted> {
    let forecast = forecast::run(inventory, stages, &Holders::default(), true);
    let itinerary = Itinerary::new(inventory, stages, &forecast);
    let written = itinerary.creating().filter_map(|leg| leg.blueprint()?.image.as_ref());
    let (images, checksums) = images::urls(&Vec::from_iter(written));
    let apis = apis::raised_to(&itinerary).is_some();
    itinerary.rolls().then_some(Wanted { images, checksums, apis })
}

pub fn run(inventory: &Inventory, stages: &[Stage], forecast: &Forecast, facts: &Facts) -> Findings {
    let itinerary = Itinerary::new(inventory, stages, forecast);
    let mut report = Report::default();
    if !stages.is_empty() {
        other_upgrades(inventory, facts, &mut report);
    }
    policy::check(&itinerary, stages, facts, &mut report);
    if itinerary.rolls() {
        let checks = [
            versions::check,
            interfaces::check,
            addresses::check,
            images::check,
            budgets::check,
            local_data::check,
            provisioner::check,
            snapshots::check,
            etcd::check,
            etcd_version::check,
            apis::check_removals,
            apis::check_outage,
        ];
        for check in checks {
            check(&itinerary, facts, &mut report);
        }
    }
    report.finish(&format!("Cluster/{}", inventory.cluster.name_any()))
}

/// What [`images_of`] will ask for.
pub(crate) fn wanted_by(templates: &[&Metal3MachineTemplate]) -> Wanted {
    let written = templates.iter().filter_map(|template| template.spec.template.spec.image.as_ref());
    let (images, checksums) = images::urls(&Vec::from_iter(written));
    Wanted { images, checksums, apis: true }
}

/// The check of images alone, for a cluster that has yet to be created.
pub(crate) fn images_of(
    cluster: &str,
    templates: &[&Metal3MachineTemplate],
    answers: &Fact<Images>,
) -> Findings {
    let mut report = Report::default();
    images::judge(templates.iter().copied(), answers, &mut report);
    report.finish(cluster)
}

fn other_upgrades(inventory: &Inventory, facts: &Facts, report: &mut Report) {
    if let Some(swap) = swap::under_way(&inventory.cluster) {
        report.block(swap);
    }
    if let Some(gap) = facts.refusal("ClusterUpgrade") {
        report.skip("other upgrades", &gap);
    }
    if let Some(other) = upgrade::active(inventory) {
        let phase = other.status.as_ref().and_then(|status| status.phase);
        let state = phase.map_or("has not begun".into(), |phase| format!("is {phase:?}"));
        report.block(Blocker::new(
            Code::UpgradeInProgress,
            format!("ClusterUpgrade/{}", other.name_any()),
            format!("it {state}, and a cluster has one upgrade at a time"),
            "let it end, or end it with `refit abort`",
        ));
    }
}

#[derive(Default)]
struct Report {
    findings: Findings,
    /// The checks that were not made, gathered by cause so that each cause takes one line.
    skipped: Vec<(Gap, Vec<&'static str>)>,
}

impl Report {
    fn block(&mut self, finding: Blocker) {
        add(&mut self.findings.blockers, finding);
    }

    fn warn(&mut self, finding: Blocker) {
        add(&mut self.findings.warnings, finding);
    }

    fn block_if(&mut self, grave: bool, finding: Blocker) {
        if grave { self.block(finding) } else { self.warn(finding) }
    }

    /// `what` completes "... could not be checked".
    fn skip(&mut self, what: &'static str, gap: &Gap) {
        match self.skipped.iter_mut().find(|(known, _)| known == gap) {
            Some((_, checks)) => add(checks, what),
            None => self.skipped.push((gap.clone(), vec![what])),
        }
    }

    /// The fact, or else `None` and a note that `what` was not checked.
    fn need<'a, T>(&mut self, what: &'static str, fact: &'a Fact<T>) -> Option<&'a T> {
        fact.as_ref().inspect_err(|gap| self.skip(what, gap)).ok()
    }

    fn finish(mut self, cluster: &str) -> Findings {
        for (Gap { cause, remedy }, checks) in self.skipped {
            let checks = match checks.split_last() {
                Some((last, rest @ [_, ..])) => format!("{} and {last}", rest.join(", ")),
                _ => checks.concat(),
            };
            let message = format!("{checks} could not be checked, as {cause}");
            self.findings.warnings.push(Blocker::new(Code::NotChecked, cluster, message, remedy));
        }
        self.findings
    }
}

fn add<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}
