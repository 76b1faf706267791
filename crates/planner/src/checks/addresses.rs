//! Whether each IP pool lasts through the moment at which the most machines hold an address.

use std::collections::BTreeSet;

use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::ipam::{IpPool, IpPoolSpec};
use refit_api::keys::annotation;
use refit_api::metal3::{Metal3DataTemplate, NamespacedName, PoolSource};

use super::{Facts, Gap, Itinerary, Report};
use crate::address::{self, Refusal, Taken};
use crate::forecast::{Action, Step};
use crate::inventory::Inventory;
use crate::{Blocker, Code, words};

const WHAT: &str = "free addresses";

pub fn check(itinerary: &Itinerary<'_>, facts: &Facts, report: &mut Report) {
    let mut pools = BTreeSet::new();
    for source in itinerary.creating().flat_map(|leg| &leg.data_template).flat_map(|it| it.spec.pools()) {
        match source {
            PoolSource::Named(pool) if pool.is::<IpPool>() => drop(pools.insert(pool.name)),
            PoolSource::Named(pool) => {
                report.skip(WHAT, &Gap::new(format!("{pool} is another provider's"), "ask that provider"));
            }
            PoolSource::Annotated(from) => {
                let cause = format!("the annotation {} chooses the pool", from.annotation);
                report.skip(WHAT, &Gap::new(cause, "see that each such pool has an address to spare"));
            }
        }
    }
    for name in pools {
        let object = format!("IPPool/{name}");
        match (
            itinerary.inventory.address_pools.get(&name),
            facts.doubt("IPPool"),
            facts.refusal("IPAddress"),
        ) {
            (None, Some(gap), _) | (Some(_), _, Some(gap)) => report.skip(WHAT, &gap),
            (None, None, _) => {
                let message = "it does not exist, and new machines need its addresses";
                report.block(Blocker::new(Code::ReferenceMissing, object, message, "create it"));
            }
            (Some(pool), _, None) => {
                if let Some(message) = shortfall(itinerary, &name, &pool.spec) {
                    let remedy = "add addresses to it, or roll with maxSurge 0, which frees an address first";
                    report.block(Blocker::new(Code::AddressUnavailable, object, message, remedy));
                }
            }
        }
    }
}

impl Taken {
    pub(crate) fn in_pool(inventory: &Inventory, name: &str) -> Self {
        let mut taken = Self { names: inventory.addresses.keys().cloned().collect(), ..Self::default() };
        for held in inventory.addresses.values().filter(|it| it.spec.pool.name.as_deref() == Some(name)) {
            let claim = held.spec.claim.name.clone().unwrap_or_default();
            taken.addresses.extend(held.spec.address.parse().ok().map(|address| (address, claim)));
        }
        taken
    }
}

fn shortfall(itinerary: &Itinerary<'_>, name: &str, pool: &IpPoolSpec) -> Option<String> {
    let inventory = itinerary.inventory;
    let mut taken = Taken::in_pool(inventory, name);
    let needed = peak(itinerary, name, pool);

    // Plain manifests have machines, but none of their addresses.
    let kept_by_host = inventory.hosts.values().filter(|host| host.spec.consumer_ref.is_some());
    let kept_by_host = kept_by_host.filter(|host| is_kept_for(&host.name_any(), name, pool)).count();
    let holders = inventory.machines.values().filter(|machine| holds(inventory, machine, name)).count();
    let unlisted = if taken.addresses.is_empty() { holders.saturating_sub(kept_by_host) } else { 0 };

    // A claim is named after its data template and an index, and the lowest free index is taken.
    let templates = itinerary.creating().flat_map(|leg| &leg.data_template);
    let prefixes: BTreeSet<_> = templates.map(|template| format!("{}-", template.name_any())).collect();
    let by_index = |claim: &&String| {
        let index =
            |prefix: &String| claim.strip_prefix(prefix)?.strip_suffix(name)?.strip_suffix('-')?.parse().ok();
        prefixes.iter().filter_map(index).any(|index: usize| index < holders + needed)
    };
    let idle = |claim: &&String| !taken.addresses.values().any(|holder| holder == *claim);
    let mut found = pool.pre_allocations.keys().filter(by_index).filter(idle).count();

    while needed > 0 && found < needed + unlisted {
        match address::allocate(pool, "", None, &taken) {
            Ok(lease) => drop(taken.addresses.insert(lease.address, String::new())),
            Err(Refusal::Exhausted) => {
                let (needed, free) = (words::count(needed, "more machine"), found.saturating_sub(unlisted));
                return Some(format!("at the peak it must serve {needed} than now, and it has {free} free"));
            }
            Err(refusal) => return Some(refusal.to_string()),
        }
        found += 1;
    }
    None
}

/// The most addresses that are held at once, beyond those that are held now.
fn peak(itinerary: &Itinerary<'_>, name: &str, pool: &IpPoolSpec) -> usize {
    let shares = |step: &&Step| !step.host.as_ref().is_some_and(|host| is_kept_for(host, name, pool));
    let drawing =
        itinerary.legs.iter().filter(|leg| leg.data_template.as_ref().is_some_and(|it| draws(it, name)));
    let coming: BTreeSet<_> = drawing.flat_map(|leg| &leg.creations).map(|step| &step.machine).collect();

    let mut changes = Vec::<(u64, isize)>::new();
    for step in itinerary.forecast.steps.iter().filter(shares) {
        let existing = itinerary.inventory.machines.get(&step.machine);
        let has_one = existing.is_some_and(|machine| holds(itinerary.inventory, machine, name));
        let gets_one = !has_one && coming.contains(&step.machine);
        match step.action {
            Action::Create if gets_one => changes.push((step.start_seconds, 1)),
            Action::Delete if has_one || gets_one => changes.push((step.end_seconds, -1)),
            _ => {}
        }
    }
    changes.sort_unstable();
    let levels = changes.into_iter().scan(0, |level, (_, change)| {
        *level += change;
        Some(*level)
    });
    levels.max().and_then(|peak| peak.try_into().ok()).unwrap_or(0)
}

/// Whether the host has an address of its own, for claims that are named after it.
fn is_kept_for(host: &str, name: &str, pool: &IpPoolSpec) -> bool {
    pool.pre_allocations.contains_key(&format!("{host}-{name}"))
}

fn draws(template: &Metal3DataTemplate, pool: &str) -> bool {
    let is_it = |source: &PoolSource<'_>| matches!(source, PoolSource::Named(it) if it.is::<IpPool>() && it.name == pool);
    template.spec.pools().iter().any(is_it)
}

fn holds(inventory: &Inventory, machine: &Machine, pool: &str) -> bool {
    let claim = inventory.infrastructure.get(&machine.spec.infrastructure_ref.name);
    let placed = claim.filter(|it| it.annotations().contains_key(annotation::HOST));
    let template =
        placed.and_then(|it| inventory.data_templates.get(NamespacedName::name_in(&it.spec.data_template)?));
    template.is_some_and(|template| draws(template, pool))
}
