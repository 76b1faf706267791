//! What is left of a swap, for whoever has to agree to it. It is worked out by the functions that take the steps.

use kube::ResourceExt;
use refit_api::metal3::{Metal3MachineTemplate, NamespacedName, PoolSource};
use serde::Serialize;
use serde_json::Value;

use super::cargo::{Cargo, Fate};
use super::copy::Rank;
use super::fleet::{self, Fleet, Move};
use super::holdings::Key;
use super::record::acknowledge;
use super::{Direction, Place, Record, Site, State, blueprint, review, workload};
use crate::address::{self, Taken};
use crate::checks::{self, Apis, Fact, Images, Wanted};
use crate::inventory::{Inventory, title};
use crate::{Blocker, Code, Findings, machine_set, words};

/// What only the image servers and the old cluster's API servers know.
pub struct Answers {
    pub images: Fact<Images>,
    pub apis: Fact<Apis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    Planned,
    Moving,
    Moved,
    /// The cluster that was emptied is gone.
    Finished,
}

/// What `refit swap -o json` prints, so its fields are stable.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outlook {
    pub namespace: String,
    pub phase: Phase,
    pub direction: Direction,
    pub old: Party,
    pub new: Party,
    /// The moves that are still to come.
    pub hosts: Vec<Move>,
    /// Of the cluster that is moved from, but for what it generates, in the order of copying.
    pub objects: Vec<Entry>,
    #[serde(flatten)]
    pub findings: Findings,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Party {
    pub name: String,
    pub version: Option<String>,
    pub endpoint: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Entry {
    #[serde(flatten)]
    pub key: Key,
    pub fate: &'static str,
    /// `None` unless it is copied.
    pub stage: Option<Rank>,
    /// Over both clusters. `None` unless it is moved by scaling.
    pub replicas: Option<usize>,
}

/// What [`Outlook::of`] will ask about images.
pub fn wanted(state: &State) -> Wanted {
    let site = blueprint::objects(state).and_then(|objects| foreseen(state, &objects));
    site.map(|site| checks::wanted_by(&templates(&site.inventory))).unwrap_or_default()
}

impl Outlook {
    /// With `answers` it is of a swap that has yet to begin, and only such a one can be blocked. Going back
    /// and going on are always allowed: they stop where they must.
    pub fn of(state: &State, answers: Option<&Answers>) -> Self {
        let (record, old) = (&state.record, &state.old.inventory);
        let mut outlook = Self {
            namespace: old.cluster.namespace().unwrap_or_default(),
            phase: match answers {
                Some(_) => Phase::Planned,
                None if record.moved => Phase::Moved,
                None => Phase::Moving,
            },
            direction: record.direction(),
            old: Party {
                name: state.old.name(),
                version: old.control_plane.as_ref().map(|it| it.spec.version.clone()),
                endpoint: old.cluster.spec.control_plane_endpoint.authority(),
            },
            new: Party {
                name: record.name.clone(),
                version: Some(record.version.clone()),
                endpoint: record.endpoint.authority(),
            },
            hosts: Vec::new(),
            objects: Vec::new(),
            findings: Findings::default(),
        };
        let unseen = outlook.fill(state, answers).err();
        let findings = &mut outlook.findings;
        acknowledge(findings, &record.acknowledged);
        // No acknowledgement makes up for a preview that could not be made.
        findings.blockers.extend(unseen);
        if answers.is_none() {
            let Findings { blockers, warnings } = std::mem::take(findings);
            findings.warnings = [blockers, warnings].concat();
        }
        outlook
    }

    fn fill(&mut self, state: &State, answers: Option<&Answers>) -> Result<(), Blocker> {
        let Some(from) = state.from().filter(|from| !state.is_written_off(from)) else { return Ok(()) };
        let (record, findings) = (&state.record, &mut self.findings);
        let to = match state.to().filter(|to| to.inventory.control_plane.is_some()) {
            Some(to) => to,
            None => &{
                let objects = blueprint::objects(state)?;
                if let Some(answers) = answers {
                    review::clusters(
                        state,
                        &[&objects[..], &blueprint::health_checks(state)].concat(),
                        findings,
                    );
                    review::clients(state, &answers.apis, findings);
                }
                foreseen(state, &objects)?
            },
        };
        if let Some(answers) = answers {
            findings.extend(checks::images_of(&to.title(), &templates(&to.inventory), &answers.images));
            findings.warnings.extend(addresses(record, &to.inventory));
        }
        let target = to.seen.as_ref().ok();
        let cargo = Cargo::new(record, from.holdings()?, target);
        self.objects = Vec::from_iter(cargo.fates().map(|(item, fate)| {
            Entry {
                key: item.key.clone(),
                fate: name(fate),
                stage: fate.is_copied().then(|| Rank::of(&cargo, item, fate)),
                replicas: fate
                    .is_scaled()
                    .then(|| workload::count(record, item, target.and_then(|it| it.get(&item.key)))),
            }
        }));
        self.objects.sort_by_key(|entry| (entry.stage.is_none(), entry.stage));
        if record.moved {
            return Ok(());
        }
        review::contents(from, &cargo, target, findings);
        let fleet = Fleet::new(state, from, to, Some(&cargo));
        let (hosts, stop) = fleet.route();
        self.hosts = hosts;
        let blockers = stop.into_iter().chain(fleet::data_loss(from)).chain(fleet.kept(&cargo));
        // A hold may be lifted while the other hosts move.
        let (warnings, blockers) = blockers.partition(|blocker| blocker.code == Code::NodeHeld);
        findings.extend(Findings { blockers, warnings });
        Ok(())
    }
}

fn name(fate: &Fate) -> &'static str {
    match fate {
        Fate::Copied => "copied",
        Fate::InBoth => "both",
        Fate::StartFirst => "start-first",
        Fate::StopFirst => "stop-first",
        Fate::RunsOut => "awaited",
        Fate::Left => "left",
        Fate::Stuck(_) => "stuck",
    }
}

/// The new cluster, as it will be once its objects exist.
fn foreseen(state: &State, objects: &[Value]) -> Result<Site, Blocker> {
    let all = state.management.all().map(|item| &**item).chain(objects);
    Ok(Site::new(Place::New, Inventory::new(&state.record.name, all)?))
}

fn templates(cluster: &Inventory) -> Vec<&Metal3MachineTemplate> {
    let plane = cluster.control_plane.iter().map(|it| &it.spec.machine_template.spec.infrastructure_ref);
    let references =
        plane.chain(cluster.deployments.values().map(|it| &it.spec.template.spec.infrastructure_ref));
    references
        .filter_map(|reference| cluster.machine_templates.get(&reference.name))
        .map(AsRef::as_ref)
        .collect()
}

/// Warns of each IPPool that may not last through a second control plane and one more worker.
fn addresses(record: &Record, new: &Inventory) -> Vec<Blocker> {
    let plane = new.control_plane.as_ref().map_or(0, |it| machine_set::size(it.spec.replicas));
    let needed = plane + usize::from(!record.pools.is_empty());
    let names = templates(new)
        .into_iter()
        .filter_map(|it| NamespacedName::name_in(&it.spec.template.spec.data_template));
    let sources =
        Vec::from_iter(names.filter_map(|name| new.data_templates.get(name)).flat_map(|it| it.spec.pools()));
    let is_drawn =
        |name: &str| sources.iter().any(|it| matches!(it, PoolSource::Named(pool) if pool.name == name));
    let short = new.address_pools.iter().filter(|(name, _)| is_drawn(name)).filter_map(|(name, pool)| {
        let mut taken = Taken::in_pool(new, name);
        let next = || {
            let lease = address::allocate(&pool.spec, "", None, &taken).ok()?;
            Some(taken.addresses.insert(lease.address, String::new()))
        };
        let free = std::iter::from_fn(next).take(needed).count();
        (free < needed).then(|| {
            let message = format!(
                "it may have to serve {} than now, and has {free} free",
                words::count(needed, "more machine")
            );
            Blocker::new(
                Code::AddressUnavailable,
                title(&**pool),
                message,
                "add addresses, unless preAllocations cover those machines",
            )
        })
    });
    short.collect()
}
