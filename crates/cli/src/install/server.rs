//! Objects of any kind on the management cluster, as JSON.
//!
//! Every request is safe to repeat, and is repeated while the API server is away: the cluster may be in the
//! middle of replacing its own control plane.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, anyhow};
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams,
};
use kube::core::Request;
use kube::core::request::Error as Unsendable;
use kube::{Client, Resource};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::connect;

const FIELD_MANAGER: &str = "refit-install";
const PATIENCE: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_secs(1);
/// Small, since a page of CRDs or Secrets can run to megabytes.
const PAGE: u32 = 100;

/// Names one object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Id {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespace: Option<String>,
    pub name: String,
}

impl Id {
    /// Of an object of one of Kubernetes' own kinds, whose plurals follow a rule.
    pub fn of(object: &Value) -> Self {
        let api_version = text(&object["apiVersion"]);
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        Self::among(
            &ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, text(&object["kind"]))),
            object,
        )
    }

    pub fn among(kind: &ApiResource, object: &Value) -> Self {
        let metadata = &object["metadata"];
        let ApiResource { api_version, kind, plural, .. } = kind.clone();
        let namespace = metadata["namespace"].as_str().map(Into::into);
        Self { api_version, kind, plural, namespace, name: text(&metadata["name"]).into() }
    }

    pub fn is<K: Resource<DynamicType = ()>>(&self) -> bool {
        self.kind == K::kind(&())
    }

    fn requests(&self) -> Request {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let within = self.namespace.as_ref().map(|name| format!("namespaces/{name}/")).unwrap_or_default();
        Request::new(format!("/{root}/{}/{within}{}", self.api_version, self.plural))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = self.namespace.as_ref().map(|name| format!("{name}/")).unwrap_or_default();
        write!(f, "{}/{namespace}{}", self.kind, self.name)
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> + Clone {
    value.as_array().into_iter().flatten()
}

pub fn kind<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

type Built = Result<http::Request<Vec<u8>>, Unsendable>;

/// What the API server has said. Any other refusal is an error.
#[derive(PartialEq)]
enum Answer {
    Done(Value),
    Absent,
    Conflict,
}

impl Answer {
    fn object(self) -> Option<Value> {
        if let Self::Done(object) = self { Some(object) } else { None }
    }
}

pub struct Server {
    pub client: Client,
}

impl Server {
    /// Fails at once, where later requests would wait for a server that was never there.
    pub async fn connect(flags: &connect::Flags) -> Result<Self> {
        let client = flags.client().await?;
        connect::in_time(client.apiserver_version()).await.map_err(|error| {
            anyhow!(
                "cannot reach the API server: {}. Remedy: check the kubeconfig and the network",
                connect::explain(error)
            )
        })?;
        Ok(Self { client })
    }

    pub async fn get(&self, id: &Id) -> Result<Option<Value>> {
        Ok(self
            .send(&format!("read {id}"), || id.requests().get(&id.name, &Default::default()))
            .await?
            .object())
    }

    /// In every namespace. A kind that is not served has no objects.
    pub async fn list(&self, kind: &ApiResource, labels: &str) -> Result<Vec<Value>> {
        let (requests, action) =
            (Request::new(DynamicObject::url_path(kind, None)), format!("list {}", kind.plural));
        let (mut all, mut params) = (Vec::new(), ListParams::default().labels(labels).limit(PAGE));
        while let Answer::Done(mut page) = self.send(&action, || requests.list(&params)).await? {
            for item in page["items"].as_array_mut().into_iter().flatten() {
                json_patch::merge(item, &json!({"apiVersion": kind.api_version, "kind": kind.kind}));
                all.push(item.take());
            }
            match text(&page["metadata"]["continue"]) {
                "" => break,
                token => params.continue_token = Some(token.into()),
            }
        }
        Ok(all)
    }

    /// True only if the API server says so. A kind that it does not serve may still have objects in etcd.
    pub async fn is_empty(&self, kind: &ApiResource) -> Result<bool> {
        let (requests, params) =
            (Request::new(DynamicObject::url_path(kind, None)), ListParams::default().limit(1));
        let page = self.send(&format!("list {}", kind.plural), || requests.list(&params)).await?.object();
        Ok(page.is_some_and(|page| page["items"] == json!([])))
    }

    /// Server-side apply. Fields that only others have set stay.
    pub async fn apply(&self, object: &Value) -> Result<()> {
        let (id, params) = (Id::of(object), PatchParams::apply(FIELD_MANAGER).force());
        let action = format!("apply {id}");
        let answer =
            self.send(&action, || id.requests().patch(&id.name, &params, &Patch::Apply(object))).await?;
        answer
            .object()
            .map(drop)
            .ok_or_else(|| anyhow!("cannot {action}. Remedy: see that its namespace exists"))
    }

    /// Has `edit` change an object, afresh if another writes first. It is written even if nothing changes,
    /// which stores it in the CRD's present version. An object that is gone is left so.
    pub async fn edit(&self, id: &Id, subresource: Option<&str>, edit: impl Fn(&mut Value)) -> Result<()> {
        while let Some(mut object) = self.get(id).await? {
            edit(&mut object);
            let put = || match subresource {
                Some(part) => id.requests().replace_subresource(part, &id.name, &post(), body(&object)),
                None => id.requests().replace(&id.name, &post(), body(&object)),
            };
            if self.send(&format!("update {id}"), put).await? != Answer::Conflict {
                break;
            }
        }
        Ok(())
    }

    /// False if it exists.
    pub async fn create(&self, object: &Value) -> Result<bool> {
        let id = Id::of(object);
        let answer =
            self.send(&format!("create {id}"), || id.requests().create(&post(), body(object))).await?;
        Ok(answer.object().is_some())
    }

    pub async fn delete(&self, id: &Id) -> Result<()> {
        let params = DeleteParams::background();
        self.send(&format!("delete {id}"), || id.requests().delete(&id.name, &params)).await.map(drop)
    }

    /// Why the API server cannot put an object of this kind before the webhooks, if it cannot. Nothing is stored.
    pub async fn try_webhooks(&self, kind: &ApiResource, namespace: &str) -> Option<String> {
        let object =
            json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": "refit-probe"}});
        let request = Request::new(DynamicObject::url_path(kind, Some(namespace)));
        let request = request.create(&PostParams { dry_run: true, ..post() }, body(&object)).ok()?;
        let error = connect::in_time(self.client.request::<Value>(request)).await.err()?;
        // The object is empty, so being told that it is invalid means that the webhooks have answered.
        (!matches!(connect::status_of(&error), Some(400 | 403 | 422))).then(|| connect::explain(error))
    }

    async fn send(&self, action: &str, build: impl Fn() -> Built) -> Result<Answer> {
        let end = Instant::now() + PATIENCE;
        loop {
            let request = build().map_err(|error| anyhow!("cannot {action}: {error}"))?;
            let error = match connect::in_time(self.client.request(request)).await {
                Ok(object) => return Ok(Answer::Done(object)),
                Err(error) => error,
            };
            let remedy = match connect::status_of(&error) {
                Some(404) => return Ok(Answer::Absent),
                Some(409) => return Ok(Answer::Conflict),
                None | Some(429 | 500..) if Instant::now() < end => {
                    sleep(PAUSE).await;
                    continue;
                }
                Some(401 | 403) => "run this as an administrator of the cluster",
                _ => "mend that, and run the command again, which is safe",
            };
            return Err(anyhow!(
                "cannot {action}: {}. Remedy: {remedy}",
                connect::explain(error).trim_end_matches('.')
            ));
        }
    }
}

fn post() -> PostParams {
    PostParams { dry_run: false, field_manager: Some(FIELD_MANAGER.into()) }
}

fn body(object: &Value) -> Vec<u8> {
    object.to_string().into_bytes()
}
