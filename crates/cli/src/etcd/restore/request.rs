//! The writes that ask for a restore, and that call one off.

use anyhow::{Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::keys::{annotation, label};
use refit_kubeadm::user_data::restore::Source;
use refit_planner::restore::{Phase, Restore};
use refit_planner::{Blocker, Code};
use serde_json::json;

use crate::{connect, output};

/// Each write of the control plane's status voids a patch that was made before it.
const MOST_CONFLICTS: usize = 10;

pub struct Desk {
    pub client: Client,
    /// As it was when the command began.
    pub control_plane: KubeadmControlPlane,
}

impl Desk {
    pub fn new(client: &Client, control_plane: &KubeadmControlPlane) -> Self {
        Self { client: client.clone(), control_plane: control_plane.clone() }
    }

    pub fn title(&self) -> String {
        format!("KubeadmControlPlane/{}", self.control_plane.name_any())
    }

    /// The Secret first, so that no controller finds a request without it.
    pub async fn submit(&self, restore: &Restore, source: &Source, earlier: Option<&Restore>) -> Result<()> {
        let own = &self.control_plane;
        let cluster = own.labels().get_key_value(label::CLUSTER_NAME);
        let secret = Secret {
            metadata: ObjectMeta {
                name: Some(restore.secret(own)),
                labels: Some(cluster.into_iter().map(|(key, name)| (key.clone(), name.clone())).collect()),
                owner_references: own.owner_ref(&()).map(|owner| vec![owner]),
                ..ObjectMeta::default()
            },
            string_data: Some(source.fields().map(|(key, value)| (key.into(), value)).into()),
            ..Secret::default()
        };
        let created = connect::in_time(self.secrets().create(&PostParams::default(), &secret)).await;
        created.map_err(|error| {
            anyhow!("cannot create Secret/{}: {}", secret.name_any(), connect::explain(error))
        })?;
        let replace = |stored: Option<Restore>| {
            ensure!(
                stored.as_ref() == earlier,
                "another restore has begun or moved on. Remedy: run the command again"
            );
            Ok(Some(restore.clone()))
        };
        self.rewrite(replace).await.map(drop)
    }

    pub async fn call_off(&self, restore: &Restore) -> Result<Restore> {
        let call_off = |stored: Option<Restore>| match stored.filter(|stored| stored.id == restore.id) {
            Some(stored) if stored.wiped => {
                let message = "its restore cannot be called off, as it has begun to wipe the old hosts";
                let remedy = "let it finish, or start over with `refit etcd restore --replace`";
                bail!(Blocker::new(Code::Restoring, self.title(), message, remedy))
            }
            // Perhaps no controller would ever take it off.
            Some(stored) if stored.phase == Phase::Requested => Ok(None),
            Some(stored) => Ok(Some(Restore { phase: Phase::CalledOff, ..stored })),
            None => bail!("that restore has ended, or been replaced. Remedy: run the command again"),
        };
        if self.rewrite(call_off).await?.is_none() {
            self.delete_source(restore).await;
        }
        Ok(Restore { phase: Phase::CalledOff, ..restore.clone() })
    }

    /// Takes back a request that no controller has taken up. False if one has after all.
    pub async fn withdraw(&self, restore: &Restore) -> Result<bool> {
        let is_unheard = |it: &Restore| it.id == restore.id && it.phase == Phase::Requested;
        let withdrawn = self.rewrite(|stored| Ok(stored.filter(|it| !is_unheard(it)))).await?.is_none();
        if withdrawn {
            self.delete_source(restore).await;
        }
        Ok(withdrawn)
    }

    pub async fn holds(&self, restore: &Restore) -> Result<bool> {
        Ok(Restore::of(&self.read().await?)?.is_some_and(|stored| stored.id == restore.id))
    }

    pub async fn delete_source(&self, restore: &Restore) {
        let name = restore.secret(&self.control_plane);
        let deleted = connect::in_time(self.secrets().delete(&name, &DeleteParams::default())).await;
        if let Some(error) = deleted.err().filter(|error| connect::status_of(error) != Some(404)) {
            let line = format!("Delete Secret/{name} yourself: {}", connect::explain(error));
            output::remark(&(output::plain(&line) + "\n"));
        }
    }

    /// Returns the record as it was left.
    async fn rewrite(
        &self,
        edit: impl Fn(Option<Restore>) -> Result<Option<Restore>>,
    ) -> Result<Option<Restore>> {
        let params =
            PatchParams { field_manager: Some(connect::FIELD_MANAGER.into()), ..PatchParams::default() };
        for _ in 0..MOST_CONFLICTS {
            let stored = self.read().await?;
            let next = edit(Restore::of(&stored)?)?;
            let text = next.as_ref().map(serde_json::to_string).transpose()?;
            let metadata = json!({ "resourceVersion": stored.resource_version(), "annotations": { annotation::RESTORE: text } });
            let patch = Patch::Merge(json!({ "metadata": metadata }));
            match connect::in_time(self.api().patch(&stored.name_any(), &params, &patch)).await {
                Ok(_) => return Ok(next),
                Err(error) if connect::status_of(&error) == Some(409) => {}
                Err(error) => bail!("cannot annotate {}: {}", self.title(), connect::explain(error)),
            }
        }
        bail!("others keep changing {}. Remedy: try again", self.title())
    }

    async fn read(&self) -> Result<KubeadmControlPlane> {
        let stored = connect::in_time(self.api().get(&self.control_plane.name_any())).await;
        stored.map_err(|error| anyhow!("cannot read {}: {}", self.title(), connect::explain(error)))
    }

    fn api(&self) -> Api<KubeadmControlPlane> {
        Api::default_namespaced(self.client.clone())
    }

    fn secrets(&self) -> Api<Secret> {
        Api::default_namespaced(self.client.clone())
    }
}
