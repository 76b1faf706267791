//! What a swap sees in one look.

use kube::{Resource, ResourceExt};
use refit_api::cluster::Cluster;
use refit_api::keys::annotation;
use serde_json::json;

use super::holdings::{Holdings, Item};
use super::write::{Place, Write, annotate};
use super::{Direction, Record};
use crate::inventory::{Inventory, title};
use crate::{Blocker, Code};

/// One of the two clusters.
#[derive(Clone, Debug)]
pub struct Site {
    pub place: Place,
    pub inventory: Inventory,
    /// What its API server holds, or why that is not known.
    pub seen: Result<Holdings, Blocker>,
}

impl Site {
    pub(super) fn new(place: Place, inventory: Inventory) -> Self {
        let plane = inventory.control_plane.as_deref().and_then(Blocker::of);
        let unborn = plane.unwrap_or_else(|| {
            let remedy = "see what its KubeadmControlPlane waits for";
            let object = title(&*inventory.cluster);
            Blocker::new(Code::ControlPlaneNotInitialized, object, "it has no API server yet", remedy)
        });
        Self { place, inventory, seen: Err(unborn) }
    }

    pub fn name(&self) -> String {
        self.inventory.cluster.name_any()
    }

    pub(super) fn title(&self) -> String {
        title(&*self.inventory.cluster)
    }

    /// Whether there is an API server to ask. A `clusterctl move` drops the status, but not the provider IDs.
    pub fn is_born(&self) -> bool {
        let Inventory { cluster, machines, .. } = &self.inventory;
        cluster.control_plane_initialized() || machines.values().any(|it| it.spec.provider_id.is_some())
    }

    pub fn is_deleting(&self) -> bool {
        self.inventory.cluster.metadata.deletion_timestamp.is_some()
    }

    pub(super) fn holdings(&self) -> Result<&Holdings, Blocker> {
        self.seen.as_ref().map_err(Blocker::clone)
    }
}

#[derive(Clone, Debug)]
pub struct State {
    /// As it is stored, or as it is about to be.
    pub record: Record,
    pub old: Site,
    /// `None` until this swap has created its Cluster.
    pub new: Option<Site>,
    pub(super) management: Holdings,
    /// The old Cluster.
    keeper: Item,
}

impl State {
    /// `management` is the namespace's objects. Both sites are left for the caller to look into.
    pub fn new(cluster: &str, record: Record, management: Holdings) -> Result<Self, Blocker> {
        let inventory = |name| Inventory::new(name, management.all().map(|item| &**item));
        let old = Site::new(Place::Old, inventory(cluster)?);
        let keeper = find::<Cluster>(&management, &old, cluster).cloned().ok_or_else(|| {
            Blocker::new(Code::ReferenceMissing, old.title(), "it does not exist", "check the namespace")
        })?;
        // A stranger of that name is never scaled, written to or deleted.
        let ours = find::<Cluster>(&management, &old, &record.name)
            .filter(|new| record.read_mark(new.annotation(annotation::SWAP_COPY)).is_some());
        let new = ours.map(|_| inventory(&record.name)).transpose()?.map(|it| Site::new(Place::New, it));
        Ok(Self { record, old, new, management, keeper })
    }

    /// The cluster that is being emptied.
    pub fn from(&self) -> Option<&Site> {
        self.site(self.places().0)
    }

    pub fn to(&self) -> Option<&Site> {
        self.site(self.places().1)
    }

    pub(super) fn places(&self) -> (Place, Place) {
        match self.record.direction() {
            Direction::Forward => (Place::Old, Place::New),
            Direction::Back => (Place::New, Place::Old),
        }
    }

    fn site(&self, place: Place) -> Option<&Site> {
        if place == Place::Old { Some(&self.old) } else { self.new.as_ref() }
    }

    /// The names of the clusters that are moved from and to, whether or not they exist.
    pub fn names(&self) -> (String, String) {
        let name = |place| if place == Place::Old { self.old.name() } else { self.record.name.clone() };
        let (from, to) = self.places();
        (name(from), name(to))
    }

    /// An object of the management cluster.
    pub(super) fn object<K: Resource<DynamicType = ()>>(&self, name: &str) -> Option<&Item> {
        find::<K>(&self.management, &self.old, name)
    }

    /// Whether nothing is taken to run in the new cluster, for going back without it.
    pub(super) fn is_written_off(&self, site: &Site) -> bool {
        let given_up = !site.is_born() || self.record.accepts(Code::WorkloadUnreachable);
        site.place == Place::New && site.seen.is_err() && given_up
    }

    /// From then on the swap can neither go on nor turn round.
    pub fn being_deleted(&self) -> Option<Blocker> {
        let going = [&self.old].into_iter().chain(&self.new).find(|site| site.is_deleting())?;
        let remedy = "let that end; `refit swap --finish` follows it";
        Some(Blocker::new(Code::SwapUnfinished, going.title(), "it is being deleted", remedy))
    }

    /// The write that stores a record, or removes it.
    pub fn store(&self, record: Option<&Record>, summary: &str) -> Write {
        let text = record.map(|record| json!(record).to_string());
        Write::patch(
            Place::Management,
            &self.keeper,
            annotate(annotation::SWAP_RECORD, text.as_deref()),
            summary,
        )
    }
}

fn find<'a, K: Resource<DynamicType = ()>>(all: &'a Holdings, beside: &Site, name: &str) -> Option<&'a Item> {
    let namespace = beside.inventory.cluster.namespace().unwrap_or_default();
    all.find((&K::group(&()), &K::kind(&())), &namespace, name)
}
