//! Whether the hosts that may be chosen have the NICs that a data template names.

use std::collections::BTreeSet;
use std::slice;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::metal3::{Metal3DataTemplateSpec, Metal3Machine, NamespacedName};

use super::itinerary::Leg;
use super::{Facts, Gap, Itinerary, Report};
use crate::{Blocker, Code, host};

const WHAT: &str = "hosts' NICs";

pub fn check(itinerary: &Itinerary<'_>, facts: &Facts, report: &mut Report) {
    for leg in itinerary.creating() {
        let Some(name) = leg.blueprint().and_then(|it| NamespacedName::name_in(&it.data_template)) else {
            continue;
        };
        let template = format!("Metal3DataTemplate/{name}");
        let Some(data) = &leg.data_template else {
            match facts.doubt("Metal3DataTemplate") {
                Some(gap) => report.skip(WHAT, &gap),
                None => {
                    let message = format!("it does not exist, and the machines of {} need it", leg.owner);
                    report.block(Blocker::new(Code::ReferenceMissing, template, message, "create it"));
                }
            }
            continue;
        };
        let named = named(&data.spec);
        if named.is_empty() {
            continue;
        }
        for host in candidates(itinerary, leg).into_iter().filter_map(|it| itinerary.inventory.hosts.get(it))
        {
            let Some(hardware) = host.status.as_ref().and_then(|status| status.hardware.as_ref()) else {
                let uninspected = || Gap::new("a host has no status.hardware", "have it inspected");
                report.skip(WHAT, &facts.doubt("BareMetalHost").unwrap_or_else(uninspected));
                continue;
            };
            let found: BTreeSet<_> = hardware.nics.iter().filter_map(|nic| nic.name.as_deref()).collect();
            let missing: Vec<_> = named.difference(&found).copied().collect();
            if !missing.is_empty() {
                let message = format!(
                    "{} may choose it, but it has no interface {}, which {template} names (inspection found [{}])",
                    leg.owner,
                    missing.join(" or "),
                    Vec::from_iter(found).join(", ")
                );
                let remedy =
                    "correct the name in a new data template, or keep the host out with a hostSelector";
                report.block(Blocker::new(
                    Code::NicMissing,
                    format!("BareMetalHost/{}", host.name_any()),
                    message,
                    remedy,
                ));
            }
        }
    }
}

fn named(template: &Metal3DataTemplateSpec) -> BTreeSet<&str> {
    let entries = template.meta_data.iter().flat_map(|meta| &meta.from_host_interfaces);
    let in_meta = entries.filter(|it| it.from_boot_mac != Some(true)).map(|it| &it.interface);
    let links = template.network_data.iter().flat_map(|network| {
        let links = &network.links;
        let ethernets = links.ethernets.iter().map(|it| &it.link);
        ethernets.chain(links.bonds.iter().map(|it| &it.link)).chain(links.vlans.iter().map(|it| &it.link))
    });
    let in_links = links.map(|link| &link.mac_address.from_host_interface);
    in_meta.chain(in_links).flatten().map(String::as_str).filter(|name| !name.is_empty()).collect()
}

/// The hosts in the forecast, and the spares: under upstream's controllers a machine takes any of those.
fn candidates<'a>(itinerary: &Itinerary<'a>, leg: &Leg<'a>) -> BTreeSet<&'a str> {
    let mut hosts: BTreeSet<_> = leg.creations.iter().filter_map(|step| step.host.as_deref()).collect();
    let Some(template) = &leg.template else { return hosts };
    let takes_a_spare = itinerary.forecast.spares.iter().any(|spare| hosts.contains(spare.as_str()));
    if host::is_reused(template) && !takes_a_spare {
        return hosts;
    }
    let machine = Metal3Machine::new("", template.spec.template.spec.clone());
    for (name, host) in &itinerary.inventory.hosts {
        let state = host::State {
            machine: &machine,
            hosts: slice::from_ref(host),
            peers: &[],
            failure_domain: None,
            hold: None,
            now: Timestamp::UNIX_EPOCH,
        };
        if !host::has_image(host) && matches!(host::plan(&state), host::Step::Choose(_)) {
            hosts.insert(name);
        }
    }
    hosts
}
