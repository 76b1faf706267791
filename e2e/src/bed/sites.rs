//! Several clusters in one namespace, each on a rack of its own.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use refit_api::keys::label::CLUSTER_NAME;
use serde_json::json;

use super::{Backend, Bed, CLUSTER, Manifests, SUCCESSOR};
use crate::observer::Observer;

/// On the objects of a further site: its name.
const SITE: &str = "example.com/site";

/// Which of a namespace's objects are a bed's. A scenario's first bed has no name.
#[derive(Default)]
pub(super) struct Site(Option<String>);

impl Site {
    /// What an object is called here.
    pub fn name(&self, plain: &str) -> String {
        self.0.as_ref().map_or(plain.into(), |site| format!("{site}-{plain}"))
    }

    pub fn labels(&self) -> Option<BTreeMap<String, String>> {
        self.0.clone().map(|site| [(SITE.into(), site)].into())
    }

    /// The label selector of the bed's view.
    pub fn in_view(&self) -> String {
        self.0.as_ref().map(|site| format!("{SITE}={site}")).unwrap_or_default()
    }

    /// The label selector of its observer, which judges all that it sees as one cluster.
    pub fn observed(&self) -> String {
        if self.0.is_some() { self.in_view() } else { format!("!{SITE},{CLUSTER_NAME}!={SUCCESSOR}") }
    }

    /// Labels the Cluster, its pools and the Machines that they make.
    pub fn label(&self, manifests: &mut Manifests) {
        let Some(labels) = self.labels() else { return };
        let labelled = json!({"metadata": {"labels": labels}});
        let Manifests { cluster, control_plane, workers, .. } = manifests;
        json_patch::merge(&mut control_plane["spec"]["machineTemplate"], &labelled);
        json_patch::merge(&mut workers["spec"]["template"], &labelled);
        for object in [cluster, control_plane, workers] {
            json_patch::merge(object, &labelled);
        }
    }
}

impl Bed {
    /// A bed for one more cluster, of this name, under the same manager and with hosts of its own.
    ///
    /// The first bed's view has the Machines and hosts of every site, so it can have no cluster itself.
    pub async fn add_site(&self, name: &str) -> Result<Self> {
        ensure!(self.backend == Backend::Simulated, "only simulated hosts come in several racks");
        let (site, images) = (Site(Some(name.into())), (Ipv4Addr::LOCALHOST, 0).into());
        let bed =
            Self::equip(self.manager.clone(), self.backend, self.namespace.clone(), site, images).await?;
        self.others.lock().push(bed.clone());
        Ok(bed)
    }

    /// An observer of the [`SUCCESSOR`], on the same rack. The scenario must ask it for its verdict.
    pub fn observe_successor(&self) -> Observer {
        Observer::start(
            self.client.clone(),
            &self.namespace,
            &format!("{CLUSTER_NAME}={SUCCESSOR}"),
            self.rack.clone(),
        )
    }

    /// The name of the bed's Cluster and its KubeadmControlPlane.
    pub fn cluster_name(&self) -> &str {
        self.site.0.as_deref().unwrap_or(CLUSTER)
    }

    /// This bed, and those that were added to it.
    pub(super) fn sites(&self) -> Vec<Self> {
        [std::slice::from_ref(self), &self.others.lock()].concat()
    }
}
