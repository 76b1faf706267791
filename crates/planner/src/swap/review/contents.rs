//! Of what the cluster that is moved from holds.

use std::collections::BTreeSet;

use refit_api::keys::annotation;

use crate::journey::manager;
use crate::swap::cargo::{Cargo, Fate, annotate};
use crate::swap::generated::SYSTEM;
use crate::swap::holdings::{Holdings, Item, each, text};
use crate::swap::portable::{API_SERVICE, differ};
use crate::swap::volumes::{self, CLAIM};
use crate::swap::workload::{CRON_JOB, available, replicas, solitude};
use crate::swap::{Site, autoscalers, endpoint};
use crate::{Blocker, Code, Findings};

/// In one finding. The outlook lists every object.
const MOST_NAMED: usize = 25;

/// Two clusters with the same BareMetalHosts would each act on them.
pub fn manages_clusters(site: &Site, holdings: &Holdings) -> Option<Blocker> {
    let kinds = [("cluster.x-k8s.io", "Cluster"), ("metal3.io", "BareMetalHost")];
    let found = kinds.into_iter().find_map(|kind| holdings.of_kind(kind).next())?;
    let message = format!(
        "it is a management cluster, as it holds {}, and a copy would manage the same hosts",
        found.key
    );
    let remedy =
        "move those objects to another management cluster with `clusterctl move`, and swap from there";
    Some(Blocker::new(Code::UnsupportedKind, site.title(), message, remedy))
}

pub fn contents(site: &Site, cargo: &Cargo<'_>, target: Option<&Holdings>, findings: &mut Findings) {
    let source = cargo.source;
    let scaled = || cargo.those(|_, fate| fate.is_scaled());
    let operated = source.of_kind(autoscalers::KIND).filter(|it| it.controller().is_some());
    let operated = BTreeSet::from_iter(operated.map(autoscalers::subject));
    // Helm writes once, and does not watch.
    let is_watched =
        |item: &&Item| operated.contains(&item.key) || manager(item).is_some_and(|(who, _)| who != "Helm");
    let blockers = [
        manages_clusters(site, source),
        traffic(site, cargo),
        custom_resources(site, cargo),
        about(
            (Code::RunsInBoth, site),
            "these add-ons are made to run alone, and would run in both clusters",
            cargo
                .those(|it, fate| *fate == Fate::InBoth && solitude(it).is_some() && !cargo.is_annotated(it)),
            &format!("for each that must not, {}", annotate("stop-first")),
        ),
        about(
            (Code::EndpointShared, site),
            "these name its endpoint, so their copies would use its API or claim its VIP",
            cargo.those(|it, fate| fate.is_copied() && endpoint::is_named_in(it, &site.inventory.cluster)),
            &format!("for each, {}, and give the other cluster one with its own endpoint", annotate("leave")),
        ),
        about(
            (Code::ScaledElsewhere, site),
            "Flux, Argo CD or an operator's autoscaler would undo the scaling of these",
            scaled().filter(is_watched),
            "suspend that for as long as the swap lasts",
        ),
    ];
    let split = || {
        let message = "a Service reaches only its own cluster's pods, and refit knows only of the calls \
                       that a workload's settings name";
        let remedy = format!("for each other workload that is called, {}", annotate("both"));
        Blocker::new(Code::ServiceSplit, site.title(), message, remedy)
    };
    let settings = ["coredns", "kube-proxy"].map(|name| source.find(("", "ConfigMap"), SYSTEM, name));
    let warnings = [
        about(
            (Code::Downtime, site),
            "these are stopped before they are started again",
            cargo.those(|it, fate| *fate == Fate::StopFirst && it.kind() != CRON_JOB && replicas(it) > 0),
            "expect that",
        ),
        about(
            (Code::WorkloadMoving, site),
            "the swap will wait for every replica of these, which lack some even now",
            scaled().filter(|item| available(source, item) < replicas(item)),
            &format!("mend each, or {}", annotate("leave")),
        ),
        about(
            (Code::WorkloadMoving, site),
            "add-ons call these, and are awaited in the other cluster before these start there",
            cargo.needed_by_addons().filter(|item| cargo.fate(&item.key) != Some(&Fate::InBoth)),
            &format!("if such an add-on cannot be ready without, {}", annotate("start-first")),
        ),
        scaled().next().map(|_| split()),
        about(
            (Code::NotChecked, site),
            "what the servers behind these store is not copied",
            source.of_kind(API_SERVICE).filter(|api| api["spec"]["service"].is_object()),
            "move that by hand, if they store anything",
        ),
        about(
            (Code::NotChecked, site),
            "kubeadm writes these anew",
            settings.into_iter().flatten().filter(|_| target.is_none()),
            "repeat any edit of yours in the new cluster",
        ),
        target.and_then(|target| differences(site, cargo, target)),
    ];
    findings.extend(Findings {
        blockers: stuck(cargo).chain(blockers.into_iter().flatten()).collect(),
        warnings: warnings.into_iter().flatten().collect(),
    });
}

pub fn stuck(cargo: &Cargo<'_>) -> impl Iterator<Item = Blocker> {
    cargo.fates().filter_map(|(_, fate)| if let Fate::Stuck(why) = fate { Some(why.clone()) } else { None })
}

fn custom_resources(site: &Site, cargo: &Cargo<'_>) -> Option<Blocker> {
    let copied = cargo.those(|item, fate| fate.is_copied() && cargo.is_custom(item));
    let kinds = Vec::from_iter(BTreeSet::from_iter(copied.map(|item| item.key.kind.as_str())));
    let message = format!(
        "both clusters' operators will act on objects of these kinds, also where that reaches outside: {}",
        kinds.join(", ")
    );
    let remedy = format!("for each that must not be acted on twice, or its CRD, {}", annotate("leave"));
    (!kinds.is_empty()).then(|| Blocker::new(Code::RunsInBoth, site.title(), message, remedy))
}

pub fn traffic(site: &Site, cargo: &Cargo<'_>) -> Option<Blocker> {
    let is_exposed = |item: &Item| match item.kind() {
        ("", "Service") => {
            matches!(text(&item["spec"]["type"]), "LoadBalancer" | "NodePort")
                || each(&item["spec"]["externalIPs"]).next().is_some()
        }
        kind => matches!(kind, ("networking.k8s.io", "Ingress") | ("gateway.networking.k8s.io", "Gateway")),
    };
    about(
        (Code::TrafficNotMoved, site),
        "refit does not lead the clients of these to their copies, which may also claim the same addresses",
        cargo.those(|item, fate| fate.is_copied() && is_exposed(item)),
        "have DNS or a load balancer follow the ready replicas over both clusters",
    )
}

pub fn differences(site: &Site, cargo: &Cargo<'_>, target: &Holdings) -> Option<Blocker> {
    let differs = |item: &Item, fate: &Fate| {
        target.get(&item.key).is_some_and(|copy| match item.kind() {
            CLAIM => volumes::is_bound(item),
            _ => fate.is_copied() && differ(item, copy, fate),
        })
    };
    // A ReplicaSet has its Deployment's annotations.
    let is_copy = |it: &Item| it.annotation(annotation::SWAP_COPY).is_some() && it.controller().is_none();
    let is_orphan = |it: &&Item| is_copy(it) && cargo.source.get(&it.key).is_none();
    about(
        (Code::CopyDiffers, site),
        "the other cluster keeps its own version or volume of these, or a copy whose original is deleted",
        cargo.those(differs).chain(target.all().filter(is_orphan)),
        "compare the two, and carry over what matters",
    )
}

/// One finding for all these objects of a cluster, if there are any.
pub fn about<'a>(
    (code, site): (Code, &Site),
    cause: &str,
    mut items: impl Iterator<Item = &'a Item>,
    remedy: &str,
) -> Option<Blocker> {
    let named = Vec::from_iter(items.by_ref().take(MOST_NAMED).map(|item| item.key.to_string())).join(", ");
    let message = match items.count() {
        0 => format!("{cause}: {named}"),
        more => format!("{cause}: {named} and {more} more"),
    };
    (!named.is_empty()).then(|| Blocker::new(code, site.title(), message, remedy))
}
