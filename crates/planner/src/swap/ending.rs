//! Deleting the cluster that has been emptied. Nothing can go back from here.

use refit_api::cluster::Cluster;
use refit_api::ipam::IpPool;
use refit_api::keys::label;
use refit_api::metal3::Metal3DataTemplate;
use serde_json::{Value, json};

use super::blueprint::owner_reference;
use super::cargo::{Cargo, Fate};
use super::holdings::{Item, each};
use super::record::acknowledge;
use super::review::{self, about};
use super::workload::Pin;
use super::write::{Place, Write};
use super::{Due, Site, State, Step, act, addons, fleet, wait, workload};
use crate::inventory::is;
use crate::{Blocker, Code, Findings, journey};

/// What speaks against it. What was `acknowledged` when the swap began does not count: that lost nothing yet.
pub fn losses(state: &State, acknowledged: &[Code]) -> Findings {
    let mut findings = Findings::default();
    let unfit = weigh(state, &mut findings).err();
    acknowledge(&mut findings, acknowledged);
    findings.blockers.extend(unfit);
    findings
}

/// `Err` is what no acknowledgement lifts.
fn weigh(state: &State, findings: &mut Findings) -> Result<(), Blocker> {
    let to = survivor(state)?;
    let Some(from) = state.from() else { return Ok(()) };
    let Findings { blockers, warnings } = findings;
    blockers.extend(fleet::data_loss(from));
    if let Some((who, _)) = state.object::<Cluster>(&from.name()).and_then(|it| journey::manager(it)) {
        let message = format!("{who} manages it, and would create it again");
        return Err(Blocker::new(
            Code::ManagedElsewhere,
            from.title(),
            message,
            "take it out of its care first",
        ));
    }
    super::otherwise_engaged(from).or_else(|| fleet::control_plane_lacks(to)).map_or(Ok(()), Err)?;
    let target = to.holdings()?;
    let source = match &from.seen {
        Ok(source) => source,
        Err(unseen) => {
            blockers.extend(from.is_born().then(|| unseen.clone()));
            return Ok(());
        }
    };
    review::manages_clusters(from, source).map_or(Ok(()), Err)?;
    let cargo = Cargo::new(&state.record, source, Some(target));
    let started = about(
        (Code::CannotMove, from),
        "these have been started in it since the move",
        cargo.those(|it, fate| *fate == Fate::RunsOut || (fate.is_scaled() && workload::replicas(it) > 0)),
        "move them by hand",
    );
    let has_moved =
        |item: &Item| Pin::current(&state.record, item).is_some() && workload::replicas(item) == 0;
    let is_stopped = |item: &Item| target.get(&item.key).is_none_or(|copy| workload::replicas(copy) == 0);
    let stopped = about(
        (Code::Downtime, from),
        "these ran before the move, and now run in neither cluster",
        cargo.those(|item, fate| fate.is_scaled() && has_moved(item) && is_stopped(item)),
        "start them, or pass --acknowledge Downtime",
    );
    blockers.extend(review::stuck(&cargo).chain(started).chain(stopped));
    let left = cargo.those(|_, fate| *fate == Fate::Left);
    let unique = cargo.those(|item, fate| fate.is_copied() && target.get(&item.key).is_none());
    let notes = [
        about((Code::CannotMove, from), "these go with it", left, "save what you need of them"),
        about((Code::CopyDiffers, from), "only it has these", unique, "copy what you need of them"),
        review::differences(from, &cargo, target),
        review::traffic(from, &cargo),
    ];
    warnings.extend(notes.into_iter().flatten().chain(addons::awaited(&cargo, target, &to.name())));

    // While a workload is down in the new cluster, the way back may still be needed.
    let mut copies = cargo.those(|_, fate| fate.is_scaled()).filter_map(|item| target.get(&item.key));
    match copies.find(|copy| workload::replicas(copy) > 0 && workload::available(target, copy) == 0) {
        Some(down) if to.place == Place::New => {
            Err(workload::shortfall(target, down, &to.name(), "no replica is available"))
        }
        _ => Ok(()),
    }
}

fn survivor(state: &State) -> Result<&Site, Blocker> {
    let stays = state.to().filter(|to| state.record.moved && !to.is_deleting());
    stays.ok_or_else(|| {
        let (from, to) = state.names();
        let message = format!("not all of it has moved to Cluster/{to}, or that is gone");
        Blocker::new(
            Code::SwapUnfinished,
            format!("Cluster/{from}"),
            message,
            "let `refit swap` run to its end",
        )
    })
}

/// The next step of the deletion. It is for after [`losses`] have been shown and confirmed.
pub fn ending(state: &State) -> Step {
    end(state).err().unwrap_or(Step::Done)
}

fn end(state: &State) -> Due {
    let to = survivor(state).map_err(|why| Step::Stuck(vec![why]))?;
    let Some(from) = state.from() else {
        return act([state.store(None, "Removed the record of the swap")]);
    };
    let clusters = state.object::<Cluster>(&from.name()).zip(state.object::<Cluster>(&to.name()));
    let Some((doomed, heir)) = clusters else { return Ok(()) };
    act(state.management.all().filter_map(|item| bequeath(item, doomed, heir)))?;
    if !from.is_deleting() {
        act([Write::delete(Place::Management, doomed, format!("Deleted {}", from.title()))])?;
    }
    wait([fleet::going(&*from.inventory.cluster)])
}

/// Hands over what both clusters use, which the garbage collector would take with the one that owns it.
fn bequeath(item: &Item, doomed: &Item, heir: &Item) -> Option<Write> {
    let is_doomed = |owner: &&Value| owner["uid"] == doomed["metadata"]["uid"];
    let owners = || each(&item["metadata"]["ownerReferences"]);
    let names_it = item["spec"]["clusterName"] == doomed.key.name;
    let is_shared = is::<IpPool>(item) || is::<Metal3DataTemplate>(item);
    if !is_shared || !(names_it || owners().any(|owner| is_doomed(&owner))) {
        return None;
    }
    let others = owners().filter(|owner| !is_doomed(owner) && owner["uid"] != heir["metadata"]["uid"]);
    let owners = Vec::from_iter(others.cloned().chain([owner_reference(heir)]));
    let mut change =
        json!({"metadata": {"ownerReferences": owners, "labels": {label::CLUSTER_NAME: heir.key.name}}});
    if names_it {
        change["spec"] = json!({"clusterName": heir.key.name});
    }
    let summary = format!("Handed {}/{} to Cluster/{}", item.key.kind, item.key.name, heir.key.name);
    Some(Write::patch(Place::Management, item, change, summary))
}
