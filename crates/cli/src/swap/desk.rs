//! Reading and writing the three API servers.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions};
use kube::core::{ApiResource, Request};
use kube::{Api, Client, Resource};
use refit_api::cluster::Cluster;
use refit_controllers::survey::{self, Stock};
use refit_planner::checks::{Apis, Fact, Gap};
use refit_planner::inventory::is;
use refit_planner::swap::{Holdings, Place, Record, Site, State, Verb, Write};
use refit_planner::{Blocker, Code, words};
use refit_workload::Visit;
use serde::Deserialize;

use crate::connect;

/// Each write of the Cluster's status voids a patch that was made before it.
const MOST_CONFLICTS: usize = 10;

pub struct Desk<'a> {
    pub client: Client,
    /// The name of the old Cluster.
    pub cluster: &'a str,
    visits: BTreeMap<Place, Visit>,
    /// As each server last listed them.
    kinds: BTreeMap<Place, Vec<ApiResource>>,
}

impl<'a> Desk<'a> {
    pub fn new(client: Client, cluster: &'a str) -> Self {
        Self { client, cluster, visits: BTreeMap::new(), kinds: BTreeMap::new() }
    }

    pub async fn management(&mut self) -> Result<Holdings, survey::Error> {
        let Stock { holdings, kinds } = survey::management_stock(&self.client).await?;
        self.kinds.insert(Place::Management, kinds);
        Ok(holdings)
    }

    /// The swap's record. `None` if there is none, or no such Cluster.
    pub fn record(&self, management: &Holdings) -> Result<Option<Record>> {
        let mut clusters = management.all().filter(|it| is::<Cluster>(it) && it.key.name == self.cluster);
        let cluster = clusters.next().map(|it| Cluster::deserialize(&**it)).transpose()?;
        Ok(cluster.as_ref().map(Record::of).transpose()?.flatten())
    }

    /// Asks both workload clusters, as far as they exist.
    pub async fn look_into(&mut self, state: &mut State) {
        for site in [&mut state.old].into_iter().chain(&mut state.new).filter(|site| site.is_born()) {
            site.seen = self.holdings(site).await.map_err(|cause| {
                // The connection may lead to a host that is gone.
                self.visits.remove(&site.place);
                let remedy = match site.place {
                    Place::New => {
                        "run this where its API can be reached; if it is lost, go on without it by adding \
                         --acknowledge WorkloadUnreachable to --back or --finish"
                    }
                    _ => "run this where its API can be reached, under an account that may read its kubeconfig Secret",
                };
                Blocker::new(Code::WorkloadUnreachable, format!("Cluster/{}", site.name()), cause, remedy)
            });
        }
    }

    async fn holdings(&mut self, site: &Site) -> Result<Holdings, String> {
        if !self.visits.contains_key(&site.place) {
            let visit = survey::visit(&self.client, &site.inventory).await.map_err(|gap| gap.cause)?;
            self.visits.insert(site.place, visit);
        }
        let client = self.client_of(site.place).ok_or("refit has no connection to it")?;
        let Stock { holdings, kinds } =
            survey::workload_stock(client).await.map_err(|why| format!("refit {why}"))?;
        self.kinds.insert(site.place, kinds);
        Ok(holdings)
    }

    pub async fn deprecated_apis(&self) -> Fact<Apis> {
        let unasked = |cause: String| Gap::new(cause, "run this again when the cluster answers");
        let visit =
            self.visits.get(&Place::Old).ok_or_else(|| unasked("the cluster cannot be reached".into()))?;
        visit
            .deprecated_apis()
            .await
            .map_err(|error| unasked(format!("refit {}", words::quote(&error.to_string()))))
    }

    fn client_of(&self, place: Place) -> Option<&Client> {
        match place {
            Place::Management => Some(&self.client),
            _ => Some(self.visits.get(&place)?.session().client()),
        }
    }

    /// Replaces the record, unless another command has changed it since it was `before`.
    pub async fn store(&mut self, before: Option<&Record>, next: &Record) -> Result<()> {
        for _ in 0..MOST_CONFLICTS {
            let management = self.management().await?;
            ensure!(
                self.record(&management)?.as_ref() == before,
                "nothing was changed, since the swap has changed since that was shown. Remedy: run the command again"
            );
            let state = State::new(self.cluster, next.clone(), management)?;
            state.being_deleted().map_or(Ok(()), Err)?;
            if self.write(&state.store(Some(next), "")).await? {
                return Ok(());
            }
        }
        bail!("others keep changing Cluster/{}. Remedy: try again", self.cluster)
    }

    /// Whether the stored swap is this one, and still goes the same way.
    pub async fn is_on_course(&self, record: &Record) -> bool {
        let clusters = Api::<Cluster>::default_namespaced(self.client.clone());
        let stored =
            connect::in_time(clusters.get(self.cluster)).await.ok().and_then(|it| Record::of(&it).ok()?);
        stored.is_some_and(|it| (&it.id, it.turns) == (&record.id, record.turns))
    }

    /// False if the object is no longer as it was seen, which calls for nothing but another look.
    pub async fn write(&self, write: &Write) -> Result<bool, Blocker> {
        let sent = async {
            let client = self.client_of(write.place).context("there is no connection")?;
            match connect::in_time(client.request_text(self.request(write)?)).await {
                Ok(_) => Ok(true),
                Err(error) if connect::status_of(&error) == Some(409) => Ok(false),
                Err(error)
                    if connect::status_of(&error) == Some(404) && !matches!(write.verb, Verb::Create(_)) =>
                {
                    Ok(false)
                }
                Err(error) => Err(anyhow!(connect::explain(error))),
            }
        };
        sent.await.map_err(|error| {
            let remedy = match (write.place, &write.verb) {
                (Place::Old | Place::New, Verb::Create(_)) => {
                    "mend the original, create the copy by hand, or annotate the original refit.cluster.x-k8s.io/swap=leave"
                }
                _ => "mend what the message names",
            };
            let message = format!("it cannot be written: {}", words::quote(&error.to_string()));
            Blocker::new(Code::RequestRefused, write.key.to_string(), message, remedy)
        })
    }

    /// Strict, since an older API server would otherwise drop the fields that it does not know, without a word.
    fn request(&self, Write { place, api_version, key, verb, .. }: &Write) -> Result<http::Request<Vec<u8>>> {
        let mut kinds = self.kinds.get(place).into_iter().flatten();
        let kind = kinds
            .find(|it| it.api_version == *api_version && it.kind == key.kind)
            .context("its kind is not served")?;
        let namespace = Some(key.namespace.as_str()).filter(|name| !name.is_empty());
        let to = Request::new(DynamicObject::url_path(kind, namespace));
        let field_manager = Some(connect::FIELD_MANAGER.to_owned());
        let patch =
            PatchParams { field_manager: field_manager.clone(), ..Default::default() }.validation_strict();
        Ok(match verb {
            Verb::Create(object) => {
                let mut request =
                    to.create(&PostParams { field_manager, dry_run: false }, serde_json::to_vec(object)?)?;
                *request.uri_mut() = format!("{}&fieldValidation=Strict", request.uri()).parse()?;
                request
            }
            Verb::Patch(change) => to.patch(&key.name, &patch, &Patch::Merge(change))?,
            Verb::PatchStatus(change) => {
                to.patch_subresource("status", &key.name, &patch, &Patch::Merge(change))?
            }
            Verb::Delete { uid } => {
                let preconditions = Some(Preconditions { uid: Some(uid.clone()), resource_version: None });
                to.delete(&key.name, &DeleteParams { preconditions, ..DeleteParams::background() })?
            }
        })
    }
}
