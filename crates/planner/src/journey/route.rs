//! The versions that the control plane stops at, and the order of the pools.

use kube::ResourceExt;
use refit_api::Version;
use refit_api::upgrade::Target;

use crate::inventory::Inventory;
use crate::{Blocker, Code, Findings, policy, skew, words};

/// Four years of releases. More is a slip of the finger.
const MOST_MINORS: u64 = 12;
/// A year of releases. From here on, a swap writes far fewer hosts than the upgrades do.
const MANY_MINORS: u64 = 3;

pub(super) fn version(object: &str, what: &str, text: &str) -> Result<Version, Blocker> {
    text.trim().parse().map_err(|_| {
        let message = format!("{what} is {text:?}, which is not a Kubernetes version");
        Blocker::new(Code::InvalidSpec, object, message, "write major, minor and patch, as in v1.34.3")
    })
}

/// Every version on the way, the last being `to`.
pub(super) fn hops(
    object: &str,
    (from, to): (&Version, &Version),
    target: &Target,
    findings: &mut Findings,
) -> Result<Vec<Version>, Blocker> {
    if to.series() < from.series() {
        skew::control_plane_target(to, std::slice::from_ref(from)).map_err(|broken| broken.blocks(object))?;
    }
    if to.major() != from.major() || to.minor() - from.minor() > MOST_MINORS {
        let message = format!("{to} is more than {MOST_MINORS} minors ahead of its {from}");
        let remedy = format!(
            "check the target; then go in several parts, or at once with `refit swap CLUSTER --to {to} --endpoint HOST`"
        );
        return Err(Blocker::new(Code::VersionSkew, object, message, remedy));
    }
    let minors = to.minor() - from.minor();
    if minors >= MANY_MINORS {
        let message =
            format!("{to} is {minors} minors ahead of its {from}, so it is upgraded {minors} times");
        let remedy = format!(
            "go on, or see what one move to a new cluster takes with `refit swap CLUSTER --to {to} --endpoint HOST --dry-run`"
        );
        findings.warnings.push(Blocker::new(Code::SwapAdvised, object, message, remedy));
    }
    let via = waypoints(object, (from, to), &target.via)?;
    let listed: Vec<Version> =
        target.images.iter().filter_map(|image| image.version.trim().parse().ok()).collect();
    let latest = |versions: &[Version], minor| {
        versions.iter().filter(|version| version.series() == (to.major(), minor)).max().cloned()
    };
    // A later patch of the present minor is a stop only if it is asked for.
    let mut hops = Vec::from_iter(latest(&via, from.minor()));
    for minor in (from.minor()..to.minor()).skip(1) {
        hops.push(latest(&via, minor).or_else(|| latest(&listed, minor)).unwrap_or_else(|| {
            let assumed = Version::new(to.major(), minor, 0);
            let series = format!("v{}.{minor}", to.major());
            let message =
                format!("it must pass through {series}, and no patch is given, so {assumed} is assumed");
            let remedy = format!("name the latest patch that you have an image of, as in --via {series}.4");
            findings.warnings.push(Blocker::new(Code::VersionAssumed, object, message, remedy));
            assumed
        }));
    }
    hops.push(to.clone());
    Ok(hops)
}

/// Those that lie ahead. The ones behind are no mistake: the same command carries a journey on.
fn waypoints(
    object: &str,
    (from, to): (&Version, &Version),
    via: &[String],
) -> Result<Vec<Version>, Blocker> {
    let mut ahead = Vec::<Version>::new();
    for text in via {
        let stop = version(object, "a version to go by", text)?;
        if stop <= *from || stop == *to {
            continue;
        }
        let message = match ahead.iter().find(|other| other.series() == stop.series() && **other != stop) {
            Some(other) => format!("it is to go by both {other} and {stop}"),
            None if stop.series() >= to.series() => format!("{stop} is not of a minor on the way to {to}"),
            None => {
                ahead.push(stop);
                continue;
            }
        };
        let remedy = "give --via one patch for each minor before the target's";
        return Err(Blocker::new(Code::InvalidSpec, object, message, remedy));
    }
    Ok(ahead)
}

/// The names of the MachineDeployments: those in `order`, and then the others as the policy has them, or by name.
pub(crate) fn pools(inventory: &Inventory, order: &[String]) -> Result<Vec<String>, Blocker> {
    let all = &inventory.deployments;
    if let Some(unknown) = order.iter().find(|name| !all.contains_key(*name)) {
        let message =
            format!("it is in the order, but is not a pool of Cluster/{}", inventory.cluster.name_any());
        let remedy = match all.is_empty() {
            true => "leave the order out, as the cluster has no pools".into(),
            false => format!("choose among {}", words::list(all.keys())),
        };
        return Err(Blocker::new(
            Code::ReferenceMissing,
            format!("MachineDeployment/{unknown}"),
            message,
            remedy,
        ));
    }
    let staying = all.iter().filter(|(_, pool)| pool.metadata.deletion_timestamp.is_none());
    let mut pools: Vec<_> = staying.map(|(name, _)| name.clone()).collect();
    if let Ok(Some(policy)) = inventory.policy() {
        pools.sort_by_key(|name| policy::pool_rank(&policy.spec, name).0);
    }
    pools.sort_by_key(|name| order.iter().position(|listed| listed == name).unwrap_or(usize::MAX));
    Ok(pools)
}
