//! Finding and watching the Node whose kubelet lends the agent its credentials.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::Method;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::kubeconfig::Kubeconfig;
use super::{Access, Caller, Connection, LARGEST_OBJECT, Url, collect};

/// The URL at which the kubelet reaches the API.
pub fn endpoint(access: &Access) -> Result<String> {
    Kubeconfig::read(&access.kubeconfig)?.server().map(Into::into)
}

/// Connects as the kubelet, and asks which Node that is: it need not be named after the host.
pub async fn sign_in(access: &Access, server: Url) -> Result<(Connection, String)> {
    let mut connection = access.connect(server, Caller::Kubelet).await?;
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
    let answer = collect(connection.call(Method::POST, path, Some(review)).await?).await?;
    let answer: Value = serde_json::from_slice(&answer)?;
    let user = answer["status"]["userInfo"]["username"].as_str().unwrap_or_default();
    let is_name = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
    let name = user.strip_prefix("system:node:").filter(is_name).with_context(|| {
        format!("{} signs in as {user:?}; give --kubeconfig the kubelet's", access.kubeconfig.display())
    })?;
    Ok((connection, name.into()))
}

#[derive(Deserialize)]
pub struct Event<T> {
    pub r#type: String,
    pub object: T,
}

/// A watch of one Node.
pub struct Events {
    body: Incoming,
    unread: Vec<u8>,
}

impl Events {
    pub async fn open(connection: &mut Connection, name: &str, length: Duration) -> Result<Self> {
        // With no resource version, a watch begins with the Node as it is now.
        let seconds = length.as_secs();
        let path =
            format!("/api/v1/nodes?watch=true&fieldSelector=metadata.name%3D{name}&timeoutSeconds={seconds}");
        Ok(Self { body: connection.call(Method::GET, &path, None).await?, unread: Vec::new() })
    }

    /// `None` once the API server has ended the watch.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<Event<T>>> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                return Ok(Some(serde_json::from_slice(self.unread.drain(..=end).as_slice())?));
            }
            ensure!(self.unread.len() <= LARGEST_OBJECT, "an event is too large to be a Node");
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            self.unread.extend(frame?.into_data().unwrap_or_default());
        }
    }
}
