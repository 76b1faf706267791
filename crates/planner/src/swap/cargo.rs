//! What becomes of each object of the cluster that is moved from.

use std::collections::BTreeMap;

use refit_api::keys::annotation;

use super::addons::Addons;
use super::calls::Calls;
use super::generated::Generated;
use super::holdings::{Holdings, Item, Key, each, text};
use super::portable::CRD;
use super::volumes::{self, CLAIM};
use super::workload::{self, CRON_JOB, DAEMON_SET, JOB, POD, Pin};
use super::{Record, apis};
use crate::{Blocker, Code, words};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Copied,
    /// Copied as it is, and never stopped.
    InBoth,
    /// Each replica is stopped once another is available in its place.
    StartFirst,
    /// It never runs in both.
    StopFirst,
    /// A Job, which is waited for. A copy would do its work again.
    RunsOut,
    /// It goes with its cluster, and keeps no host from leaving.
    Left,
    Stuck(Blocker),
}

impl Fate {
    pub fn is_scaled(&self) -> bool {
        matches!(self, Self::StartFirst | Self::StopFirst)
    }

    pub fn is_copied(&self) -> bool {
        self.is_scaled() || matches!(self, Self::Copied | Self::InBoth)
    }
}

/// The values of [`annotation::SWAP`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum Mode {
    Leave,
    Both,
    StartFirst,
    StopFirst,
    ByHand,
}

pub(super) struct Cargo<'a> {
    pub source: &'a Holdings,
    pub calls: Calls<'a>,
    /// What the cluster generates has none.
    fates: BTreeMap<&'a Key, Fate>,
    /// The group and kind that each CRD defines.
    custom: BTreeMap<(&'a str, &'a str), &'a Item>,
}

impl<'a> Cargo<'a> {
    /// Without `target`, it goes by what the new version is known to serve.
    pub fn new(record: &Record, source: &'a Holdings, target: Option<&Holdings>) -> Self {
        let defined =
            |crd: &'a Item| ((text(&crd["spec"]["group"]), text(&crd["spec"]["names"]["kind"])), crd);
        let custom = source.of_kind(CRD).map(defined).collect();
        let mut cargo = Self { source, calls: Calls::default(), fates: BTreeMap::new(), custom };
        let (generated, addons) = (Generated::in_(source), Addons::in_(source));
        let judge = Judge { cargo: &cargo, record, target, addons };
        // A claim counts whoever made it, unless that is a pod: its data is what matters.
        let is_own = |item: &&Item| match item.kind() {
            CLAIM if volumes::is_bound(item) => !is_ephemeral(item),
            _ => !item.is_deleting() && !generated.includes(item),
        };
        let fate = |item: &'a Item| (&item.key, judge.fate(item).unwrap_or_else(Fate::Stuck));
        cargo.fates = source.all().filter(is_own).map(fate).collect();
        cargo.calls = Calls::among(source, cargo.those(|_, fate| !matches!(fate, Fate::Left | Fate::Copied)));
        while cargo.hold_back_a_caller().is_some() {}
        cargo.double_what_addons_call(record, target);
        cargo
    }

    pub fn fates(&self) -> impl Iterator<Item = (&'a Item, &Fate)> {
        let source = self.source;
        self.fates.iter().filter_map(move |(key, fate)| Some((source.get(key)?, fate)))
    }

    pub fn fate(&self, key: &Key) -> Option<&Fate> {
        self.fates.get(key)
    }

    pub fn is_custom(&self, item: &Item) -> bool {
        self.custom.contains_key(&item.kind())
    }

    pub fn those(&self, test: impl Fn(&Item, &Fate) -> bool) -> impl Iterator<Item = &'a Item> {
        self.fates().filter(move |(item, fate)| test(item, fate)).map(|(item, _)| item)
    }

    /// What the operator has said of an object, of its Namespace or of its CRD.
    fn mode(&self, item: &Item) -> Result<Option<Mode>, Blocker> {
        let namespace = self.source.find(("", "Namespace"), "", &item.key.namespace);
        let bearers = [Some(item), namespace, self.custom.get(&item.kind()).copied()];
        let mut modes = Vec::new();
        for bearer in bearers.into_iter().flatten() {
            let Some(value) = bearer.annotation(annotation::SWAP) else { continue };
            modes.push(value.parse().map_err(|_| {
                let message = format!("its annotation {} is {:?}", annotation::SWAP, words::quote(value));
                let remedy = format!("write one of {}", <Mode as strum::VariantNames>::VARIANTS.join(", "));
                Blocker::new(Code::InvalidSpec, bearer.key.to_string(), message, remedy)
            })?);
        }
        // Nothing can be created without its Namespace or its CRD.
        Ok(if modes.contains(&Mode::Leave) { Some(Mode::Leave) } else { modes.first().copied() })
    }

    pub fn is_annotated(&self, item: &Item) -> bool {
        self.mode(item) != Ok(None)
    }

    /// All that add-ons call, directly or through others.
    pub fn needed_by_addons(&self) -> impl Iterator<Item = &'a Item> + use<'a> {
        let (source, needed) = (self.source, self.calls.needed_by(|it| self.fate(it) == Some(&Fate::InBoth)));
        needed.into_iter().filter_map(move |key| source.get(key))
    }

    /// Add-ons are awaited before any replica moves, so what they call cannot wait for its turn.
    fn double_what_addons_call(&mut self, record: &Record, target: Option<&Holdings>) {
        for item in self.needed_by_addons() {
            // One that has begun to move has only a part of its replicas to be copied with.
            let both = [Some(item), target.and_then(|target| target.get(&item.key))];
            let has_begun = both.into_iter().flatten().any(|it| Pin::of(record, it).is_some());
            if self.fate(&item.key) == Some(&Fate::StartFirst) && !self.is_annotated(item) && !has_begun {
                self.fates.insert(&item.key, Fate::InBoth);
            }
        }
    }

    /// One that would be cut off from what it calls stays with it. `None` once there is no other.
    fn hold_back_a_caller(&mut self) -> Option<()> {
        let (caller, callee, code) = self.calls.pairs().find_map(|(caller, callee)| {
            let Fate::Stuck(why) = self.fate(callee)? else { return None };
            let is_free = !self.is_annotated(self.source.get(caller)?) && self.fate(caller)?.is_scaled();
            is_free.then_some((caller, callee, why.code))
        })?;
        let message = format!("its settings name a Service of {callee}, which stays");
        let remedy = format!("see to that one; if this can do without it, {}", annotate("start-first"));
        self.fates.insert(caller, Fate::Stuck(Blocker::new(code, caller.to_string(), message, remedy)));
        Some(())
    }
}

fn is_ephemeral(claim: &Item) -> bool {
    each(&claim["metadata"]["ownerReferences"]).any(|it| it["kind"] == "Pod" && it["controller"] == true)
}

pub(super) fn annotate(mode: &str) -> String {
    format!("annotate it {}={mode}", annotation::SWAP)
}

fn cannot_move(item: &Item, message: impl Into<String>, remedy: &str) -> Blocker {
    Blocker::new(
        Code::CannotMove,
        item.key.to_string(),
        message,
        format!("{remedy}, or {}", annotate("leave")),
    )
}

struct Judge<'a> {
    cargo: &'a Cargo<'a>,
    record: &'a Record,
    target: Option<&'a Holdings>,
    addons: Addons<'a>,
}

impl Judge<'_> {
    fn fate(&self, item: &Item) -> Result<Fate, Blocker> {
        let (source, mode) = (self.cargo.source, self.cargo.mode(item)?);
        let runs = source.pods(&item.key).next().is_some();
        match item.kind() {
            _ if mode == Some(Mode::Leave) => return Ok(Fate::Left),
            ("", "PersistentVolume") => return Ok(Fate::Left),
            JOB if runs => return Ok(Fate::RunsOut),
            POD if runs => {
                let message = "it has no controller that could start it in another cluster";
                return Err(cannot_move(item, message, "replace it with a Deployment"));
            }
            JOB | POD => return Ok(Fate::Left),
            CLAIM if volumes::is_bound(item) => return self.claim(item, mode).map(|()| Fate::Left),
            _ => {}
        }
        // A CRD is copied before its objects are.
        if !self.cargo.is_custom(item) && !self.is_served(item) {
            let message = format!(
                "the other cluster does not serve {} at {}",
                item.key.kind,
                text(&item["apiVersion"])
            );
            return Err(cannot_move(item, message, "create its equal there by hand, under the same name"));
        }
        let has_data = self.data(item)?;
        if !workload::is_scalable(item) {
            return Ok(if runs || item.kind() == DAEMON_SET { Fate::InBoth } else { Fate::Copied });
        }
        let alone = has_data.then_some("it mounts a volume").or(workload::solitude(item));
        match (mode, alone) {
            (Some(Mode::Both), _) => Ok(Fate::InBoth),
            _ if item.kind() == CRON_JOB => Ok(Fate::StopFirst),
            (Some(Mode::StopFirst), _) => Ok(Fate::StopFirst),
            (Some(Mode::StartFirst), _) => Ok(Fate::StartFirst),
            _ if !has_data && self.addons.includes(item) => Ok(Fate::InBoth),
            (_, None) => Ok(Fate::StartFirst),
            _ if self.record.accepts(Code::Downtime) || workload::replicas(item) == 0 => Ok(Fate::StopFirst),
            (_, Some(why)) => Err(Blocker::new(
                Code::Downtime,
                item.key.to_string(),
                format!("{why}, so it is stopped in one cluster before it is started in the other"),
                format!("pass --acknowledge Downtime; if it may run twice, {}", annotate("start-first")),
            )),
        }
    }

    fn namesake(&self, item: &Item) -> Option<&Item> {
        self.target?.get(&item.key)
    }

    fn is_served(&self, item: &Item) -> bool {
        match self.target {
            Some(target) => target.serves(item) || self.namesake(item).is_some(),
            None => apis::is_served(item, &self.record.version),
        }
    }

    /// A namesake alone proves nothing: a copied operator may have made an empty one.
    fn claim(&self, claim: &Item, mode: Option<Mode>) -> Result<(), Blocker> {
        if mode == Some(Mode::ByHand) && self.namesake(claim).is_some() {
            return Ok(());
        }
        let message = format!(
            "it is bound to the volume {}, and refit moves no data",
            text(&claim["spec"]["volumeName"])
        );
        let remedy = format!(
            "give the other cluster a claim of this name with the data and then {}",
            annotate("by-hand")
        );
        Err(cannot_move(claim, message, &remedy))
    }

    /// Whether it mounts a bound claim. `Err` unless it would find every one in the other cluster.
    fn data(&self, item: &Item) -> Result<bool, Blocker> {
        let claims = volumes::claims_of(self.cargo.source, item);
        let is_provided = |claim: &Item| match self.cargo.mode(claim) {
            Ok(Some(Mode::Leave)) => volumes::is_made_by(item, claim) || self.namesake(claim).is_some(),
            mode => self.claim(claim, mode.ok().flatten()).is_ok(),
        };
        let names = |claims: &[&Item]| words::list(claims.iter().map(|claim| &claim.key.name));
        let lacking = Vec::from_iter(claims.iter().copied().filter(|claim| !is_provided(claim)));
        if claims.is_empty() {
            Ok(false)
        } else if !workload::is_scalable(item) {
            let message = format!("its pods mount {}, and refit cannot stop them", names(&claims));
            Err(cannot_move(item, message, "move it by hand and delete it here"))
        } else if !lacking.is_empty() {
            Err(cannot_move(
                item,
                format!("it mounts the bound claim {}", names(&lacking)),
                "see to that claim",
            ))
        } else if volumes::go_when_stopped(item) {
            let remedy = "set its persistentVolumeClaimRetentionPolicy.whenScaled to Retain";
            Err(cannot_move(item, format!("stopping it would delete {}", names(&claims)), remedy))
        } else {
            Ok(true)
        }
    }
}
