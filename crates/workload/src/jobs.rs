//! The Jobs of hooks and gates: watching, creating and deleting them, and reading what they have printed.

use futures::AsyncReadExt;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, ListParams, LogParams, PostParams, Preconditions};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use refit_api::keys::label;
use refit_planner::policy::job::{Chore, Jobs, Launch, Refusal};
use refit_planner::words;

use crate::gates::{RETRY, Slot, follow};
use crate::{Error, Session, call};

pub(crate) type Seen = Result<Jobs, String>;

pub(crate) async fn watch(client: Client, slot: Slot<Seen>) {
    loop {
        let config = watcher::Config::default().labels(label::JOB_ROLE);
        let why = follow(Api::<Job>::all(client.clone()), config, Launch::of, |launches| {
            slot.update(|before| {
                let before = before.and_then(|before| before.as_ref().ok());
                Some(Ok(Jobs {
                    since: before.map_or_else(Timestamp::now, |before| before.since),
                    launches: launches.values().flatten().cloned().collect(),
                    refused: before.map(|before| before.refused.clone()).unwrap_or_default(),
                }))
            });
        });
        let why = format!("Jobs cannot be read: {}", why.await);
        slot.update(|_| Some(Err(why)));
        tokio::time::sleep(RETRY).await;
    }
}

impl Session {
    /// A Job that the API server refuses is no error here. It shows in the next [`Self::watch_policy`].
    pub async fn do_chores(&self, chores: &[Chore]) -> Result<(), Error> {
        for chore in chores {
            match chore {
                Chore::Create(job) => self.create_job(job).await?,
                Chore::Delete { namespace, name, uid } => {
                    let preconditions = Some(Preconditions { uid: uid.clone(), resource_version: None });
                    // So that a Job which has gone has no pod that still runs.
                    let params = DeleteParams { preconditions, ..DeleteParams::foreground() };
                    let api = Api::<Job>::namespaced(self.client().clone(), namespace);
                    if let Err(error) = call(format!("delete Job/{name}"), api.delete(name, &params)).await
                        && !error.status().is_some_and(|status| matches!(status.code, 404 | 409))
                    {
                        return Err(error);
                    }
                }
            }
        }
        Ok(())
    }

    async fn create_job(&self, job: &Job) -> Result<(), Error> {
        let name = job.name_any();
        let api = Api::<Job>::namespaced(self.client().clone(), &job.namespace().unwrap_or_default());
        let refusal = match call(format!("create Job/{name}"), api.create(&PostParams::default(), job)).await
        {
            Ok(_) => None,
            Err(error) => match error.status() {
                Some(status) if status.reason == "AlreadyExists" => None,
                Some(status) if matches!(status.code, 400 | 403 | 404 | 413 | 422) => {
                    Some(Refusal { at: Timestamp::now(), reason: words::quote(&status.message) })
                }
                _ => return Err(error),
            },
        };
        let slot = self.policy.jobs.lock().as_ref().map(|watch| watch.slot.clone());
        if let Some(slot) = slot {
            slot.update(|before| {
                let mut seen = before.cloned();
                if let Some(Ok(Jobs { refused, .. })) = &mut seen {
                    refused.remove(&name);
                    refused.extend(refusal.map(|refusal| (name, refusal)));
                }
                seen
            });
        }
        Ok(())
    }

    /// refit's Jobs, in all namespaces.
    pub async fn launches(&self) -> Result<Vec<Launch>, Error> {
        let (api, params) =
            (Api::<Job>::all(self.client().clone()), ListParams::default().labels(label::JOB_ROLE));
        Ok(call("list Jobs", api.list(&params)).await?.iter().filter_map(Launch::of).collect())
    }

    pub async fn pods_of(&self, launch: &Launch) -> Result<Vec<Pod>, Error> {
        let api = Api::<Pod>::namespaced(self.client().clone(), &launch.namespace);
        let params = ListParams::default().labels(label::JOB_ROLE);
        let mut pods = call(format!("list the pods of Job/{}", launch.name), api.list(&params)).await?.items;
        pods.retain(|pod| pod.owner_references().iter().any(|owner| Some(&owner.uid) == launch.uid.as_ref()));
        Ok(pods)
    }

    /// The warnings about a Job and its pods, oldest first. They outlast a pod that never started.
    pub async fn warnings_of(&self, launch: &Launch) -> Result<Vec<Event>, Error> {
        let api = Api::<Event>::namespaced(self.client().clone(), &launch.namespace);
        let mut events =
            call("list Events", api.list(&ListParams::default().fields("type=Warning"))).await?.items;
        events
            .retain(|it| it.involved_object.name.as_ref().is_some_and(|name| name.starts_with(&launch.name)));
        // These come last, and say only that it has failed.
        events
            .retain(|it| !matches!(it.reason.as_deref(), Some("DeadlineExceeded" | "BackoffLimitExceeded")));
        events.sort_by_key(|event| event.creation_timestamp());
        Ok(events)
    }

    /// As bytes, since a program may print anything. A kubelet serves no more than one file of it, 10 MiB by default.
    pub async fn log(&self, pod: &Pod, container: &str) -> Result<Vec<u8>, Error> {
        let api = Api::<Pod>::namespaced(self.client().clone(), &pod.namespace().unwrap_or_default());
        let (name, params) =
            (pod.name_any(), LogParams { container: Some(container.into()), ..Default::default() });
        call(format!("read the log of Pod/{name}"), async {
            let mut log = Vec::new();
            let mut stream = std::pin::pin!(api.log_stream(&name, &params).await?);
            stream.read_to_end(&mut log).await.map_err(kube::Error::ReadEvents)?;
            Ok(log)
        })
        .await
    }
}
