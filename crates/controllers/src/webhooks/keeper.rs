//! Keeps one certificate in a Secret, in every `caBundle` and in the server.
//!
//! Every replica does this, with no leader: each write carries a resourceVersion, and all want the same.
//! A new certificate is trusted first and served later, so that no request meets an unknown one.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::Duration;

use axum::http::Uri;
use axum_server::tls_rustls::RustlsConfig;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject, ObjectMeta, Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use prometheus_client::metrics::gauge::Gauge;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use time::OffsetDateTime;
use tokio::time::{Instant, sleep, timeout};

use super::certificate::{Certificate, issue};
use super::definitions::Definitions;
use crate::kit::{self, call};

/// How long API servers are given to take up a `caBundle` before a replica changes certificates.
const SETTLE: Duration = Duration::from_secs(5);
const SOON: Duration = Duration::from_secs(1);
/// For what no watch announces: a certificate's age.
const IDLE: Duration = Duration::from_secs(60);
const KEYS: [&str; 2] = ["tls.crt", "tls.key"];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} does not exist. Remedy: apply config/webhook, or run with --webhook-addr off")]
    NotConfigured(String),
    #[error(
        "cannot issue a certificate for {0:?}. Remedy: correct the clientConfig of the webhook configurations"
    )]
    Hosts(BTreeSet<String>),
    #[error(transparent)]
    Api(#[from] kit::Error),
}

impl Error {
    fn is_race(&self) -> bool {
        matches!(self, Self::Api(error) if error.is_conflict())
    }
}

/// The name of the Secret that holds the certificate of these webhook configurations.
pub fn certificate_secret(configuration: &str) -> String {
    format!("{configuration}-webhook-certificate")
}

pub(super) struct Keeper {
    secrets: Api<Secret>,
    secret: String,
    /// As raw JSON, since their webhooks are written back whole.
    configurations: [(String, Api<DynamicObject>); 2],
    configuration: String,
    definitions: Definitions,
    serving: Option<String>,
    expiry: Gauge,
}

impl Keeper {
    pub(super) fn new(client: &Client, namespace: &str, configuration: &str, expiry: Gauge) -> Self {
        let kinds = [
            ApiResource::erase::<MutatingWebhookConfiguration>(&()),
            ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
        ];
        Self {
            secrets: Api::namespaced(client.clone(), namespace),
            secret: certificate_secret(configuration),
            configurations: kinds
                .map(|kind| (format!("{}/{configuration}", kind.kind), Api::all_with(client.clone(), &kind))),
            configuration: configuration.into(),
            definitions: Definitions::new(client),
            serving: None,
            expiry,
        }
    }

    /// The certificate to start with, once the configurations trust it.
    pub(super) async fn first(&mut self) -> Result<RustlsConfig, Error> {
        loop {
            match self.converge().await {
                Ok(Some(certificate)) => {
                    self.now_serving(&certificate);
                    return Ok(RustlsConfig::from_config(certificate.tls));
                }
                Err(error) if !error.is_race() => return Err(error),
                Ok(None) | Err(_) => sleep(SOON).await,
            }
        }
    }

    /// Renews the certificate and repairs the configurations, for ever.
    pub(super) async fn keep(mut self, tls: RustlsConfig) {
        let configurations = self.configurations.iter().map(|(_, api)| changes(api, &self.configuration));
        let mut changes = stream::select_all(configurations.chain([changes(&self.secrets, &self.secret)]));
        let mut next: Option<(String, Instant)> = None;
        loop {
            let waiting = next.take();
            match self.converge().await {
                Ok(Some(certificate)) if self.serving.as_ref() == Some(&certificate.pem) => {
                    tokio::select! {
                        _ = timeout(IDLE, changes.next()) => {}
                        () = self.definitions.changed() => {}
                    }
                    continue;
                }
                Ok(Some(certificate)) => match waiting.filter(|(pem, _)| *pem == certificate.pem) {
                    Some((_, trusted_since)) if trusted_since.elapsed() >= SETTLE => {
                        self.now_serving(&certificate);
                        tls.reload_from_config(certificate.tls);
                    }
                    waiting => next = waiting.or(Some((certificate.pem, Instant::now()))),
                },
                Err(error) if !error.is_race() => {
                    tracing::warn!(%error, "the webhook certificate cannot be kept up; will retry");
                    let _ = timeout(IDLE / 4, changes.next()).await;
                }
                Ok(None) | Err(_) => {}
            }
            sleep(SOON).await;
        }
    }

    fn now_serving(&mut self, certificate: &Certificate) {
        tracing::info!(expires = %certificate.expires.date(), "serving a webhook certificate");
        self.expiry.set(certificate.expires.unix_timestamp());
        self.serving = Some(certificate.pem.clone());
    }

    /// Mends what is amiss. Gives the shared certificate if no `caBundle` needed mending.
    async fn converge(&mut self) -> Result<Option<Certificate>, Error> {
        let mut found = Vec::new();
        for (title, api) in &self.configurations {
            let object = call(format!("read {title}"), api.get_opt(&self.configuration)).await?;
            found.push(object.ok_or_else(|| Error::NotConfigured(title.clone()))?);
        }
        let now = OffsetDateTime::now_utc();
        let lists = found.iter().filter_map(|object| object.data["webhooks"].as_array());
        let webhooks: Vec<_> = lists.flatten().collect();
        let hosts = webhooks.iter().filter_map(|webhook| Some(server(&webhook["clientConfig"])?.0));
        let certificate = self.shared(hosts.collect(), now).await?;
        let trust = |target: &mut Value| {
            let old = BASE64_STANDARD.decode(target["caBundle"].as_str().unwrap_or_default());
            let old = String::from_utf8_lossy(&old.unwrap_or_default()).into_owned();
            target["caBundle"] =
                BASE64_STANDARD.encode(certificate.bundle(&old, self.serving.as_deref(), now)).into();
        };

        let mut mended = self.definitions.mend(&webhooks, trust).await?;
        for ((title, api), object) in self.configurations.iter().zip(found) {
            let mut webhooks = object.data["webhooks"].clone();
            for webhook in webhooks.as_array_mut().into_iter().flatten() {
                trust(&mut webhook["clientConfig"]);
            }
            if webhooks != object.data["webhooks"] {
                let patch = json!({ "metadata": { "resourceVersion": object.resource_version() }, "webhooks": webhooks });
                let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
                call(format!("update {title}"), api.patch(&self.configuration, &params, &patch)).await?;
                tracing::info!(object = title, "wrote the caBundle");
                mended = true;
            }
        }
        Ok((!mended).then_some(certificate))
    }

    /// The certificate in the Secret, replaced first if it will not do.
    async fn shared(&mut self, hosts: BTreeSet<String>, now: OffsetDateTime) -> Result<Certificate, Error> {
        let name = &self.secret;
        let usable = |secret: &Secret| {
            let [pem, key] = KEYS.map(|key| secret.data.as_ref()?.get(key));
            Certificate::usable(&pem?.0, &key?.0, &hosts, now)
        };
        let stored = call(format!("read Secret/{name}"), self.secrets.get_opt(name)).await?;
        if let Some(certificate) = stored.as_ref().and_then(usable) {
            return Ok(certificate);
        }
        let mut secret = stored.clone().unwrap_or_else(|| Secret {
            metadata: ObjectMeta { name: Some(name.clone()), ..Default::default() },
            type_: Some("kubernetes.io/tls".into()),
            ..Default::default()
        });
        let pair = issue(&hosts, now).map_err(|_| Error::Hosts(hosts.clone()))?;
        secret.data =
            Some(KEYS.map(String::from).into_iter().zip(pair.map(|pem| ByteString(pem.into()))).collect());
        let certificate = usable(&secret).ok_or_else(|| Error::Hosts(hosts.clone()))?;
        let (action, params) = (format!("write Secret/{name}"), PostParams::default());
        match stored {
            Some(_) => call(action, self.secrets.replace(name, &params, &secret)).await?,
            None => call(action, self.secrets.create(&params, &secret)).await?,
        };
        tracing::info!(secret = name, ?hosts, "issued a webhook certificate");
        Ok(certificate)
    }
}

/// What a `clientConfig` names: the host that the API server expects in the certificate, and a URL's port.
pub(super) fn server(target: &Value) -> Option<(String, Option<u16>)> {
    if let Some(url) = target["url"].as_str() {
        let url = url.parse::<Uri>().ok()?;
        return Some((url.host()?.trim_matches(['[', ']']).into(), url.port_u16()));
    }
    let service = &target["service"];
    Some((format!("{}.{}.svc", service["name"].as_str()?, service["namespace"].as_str()?), None))
}

/// An item whenever the object may have changed. A failing watch only delays that until the next look.
fn changes<K>(api: &Api<K>, name: &str) -> BoxStream<'static, ()>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
    watcher(api.clone(), config)
        .default_backoff()
        .filter_map(|event| future::ready(event.ok().map(drop)))
        .boxed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_comes_from_a_service_or_a_url() {
        let of = |target: Value| server(&target).unwrap().0;
        assert_eq!(of(json!({ "service": { "name": "hook", "namespace": "ns" } })), "hook.ns.svc");
        assert_eq!(of(json!({ "url": "https://[::1]:9443/mutate" })), "::1");
    }
}
