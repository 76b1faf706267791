//! Staying connected while the API servers themselves are replaced.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use k8s_openapi::api::core::v1::Node;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{Error, Session};

const PROBE_DEADLINE: Duration = Duration::from_secs(3);
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// Between probes while an API server is about to go, and between attempts to reconnect.
const ALERT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a route has to answer before the next one is tried beside it.
const HEAD_START: Duration = Duration::from_millis(500);

/// Something that controllers may be waiting for.
#[derive(Clone, Debug)]
pub enum Change {
    /// The cluster was reached or lost, so anything may differ.
    Connection,
    Node(Arc<Node>),
    StaticPod,
    /// A pod, budget or volume attachment that the drain of this Node depends on.
    Drain(String),
    /// What a gate reads, or the Job of a hook or gate.
    Policy,
}

pub(crate) type Notify = Arc<dyn Fn(Change) + Send + Sync>;

/// The API servers' own addresses, as `address:port`, for when the cluster's endpoint does not answer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routes {
    pub staying: Vec<String>,
    /// Those of Machines being deleted. The endpoint may lead to one of them, too.
    pub leaving: Vec<String>,
}

/// An API server's own address, or `None` for the cluster's endpoint.
type Route = Option<String>;

impl Routes {
    pub(crate) fn by_preference(&self) -> Vec<Route> {
        let direct = |addresses: &[String]| addresses.iter().cloned().map(Some).collect::<Vec<_>>();
        if self.leaving.is_empty() {
            [vec![None], direct(&self.staying)].concat()
        } else {
            [direct(&self.staying), vec![None], direct(&self.leaving)].concat()
        }
    }

    fn will_last(&self, route: &Route) -> bool {
        route.as_ref().map_or(self.leaving.is_empty(), |address| self.staying.contains(address))
    }
}

#[derive(Clone, Debug)]
pub struct Unreachable {
    pub reason: String,
    pub since: Instant,
}

type Link = Result<Arc<Session>, Unreachable>;

/// A connection that mends itself, until it is dropped.
pub struct Workload {
    link: watch::Receiver<Link>,
    routes: watch::Sender<Routes>,
    _supervisor: AbortOnDropHandle<()>,
}

impl Workload {
    pub async fn open(
        kubeconfig: &str,
        routes: Routes,
        notify: impl Fn(Change) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let config = load(kubeconfig).await?;
        let connecting = Unreachable { reason: "connecting".into(), since: Instant::now() };
        let (publish, link) = watch::channel(Err(connecting));
        let routes = watch::Sender::new(routes);
        let supervisor = tokio::spawn(supervise(config, routes.subscribe(), publish, Arc::new(notify)));
        Ok(Self { link, routes, _supervisor: AbortOnDropHandle::new(supervisor) })
    }

    /// Never waits, so that an unreachable cluster delays nothing else.
    pub fn session(&self) -> Result<Arc<Session>, Unreachable> {
        self.link.borrow().clone()
    }

    pub fn set_routes(&self, routes: Routes) {
        self.routes.send_if_modified(|current| std::mem::replace(current, routes.clone()) != routes);
    }
}

/// Whoever can write the Secret must not be able to run programs or read files as the manager.
pub(crate) async fn load(text: &str) -> Result<Config, Error> {
    let refuse = |reason: &str| Error::failed("use the kubeconfig", reason);
    // The parser's own error would quote the text, keys and all.
    let kubeconfig = Kubeconfig::from_yaml(text).map_err(|_| refuse("it is not a kubeconfig in YAML"))?;
    let users = || kubeconfig.auth_infos.iter().filter_map(|user| user.auth_info.as_ref());
    let mut clusters = kubeconfig.clusters.iter().filter_map(|cluster| cluster.cluster.as_ref());
    if users().any(|user| user.exec.is_some() || user.auth_provider.is_some()) {
        return Err(refuse("it runs a plugin, where only embedded credentials are allowed"));
    }
    if users().any(|user| {
        user.token_file.is_some() || user.client_certificate.is_some() || user.client_key.is_some()
    }) || clusters.any(|cluster| cluster.certificate_authority.is_some())
    {
        return Err(refuse("it names a local file, where only embedded credentials are allowed"));
    }
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
        .await
        .map_err(|error| refuse(&error.to_string()))?;
    // Retries would sit on a disruption budget's 429 for minutes, and on a dead API server.
    config.default_retry = false;
    // The manager's own HTTPS_PROXY is not a way to hosts on the machine network.
    config.proxy_url = None;
    Ok(config)
}

async fn supervise(
    config: Config,
    mut routes: watch::Receiver<Routes>,
    link: watch::Sender<Link>,
    notify: Notify,
) {
    loop {
        let candidates = routes.borrow_and_update().by_preference();
        match connect(&config, candidates, &notify).await {
            Ok((route, session)) => {
                tracing::debug!(endpoint = %config.cluster_url, ?route, "connected to a workload cluster");
                let _ = link.send_replace(Ok(session.clone()));
                notify(Change::Connection);
                while_usable(&session, &route, &mut routes).await;
            }
            Err(reason) => {
                let before = link.borrow().as_ref().err().cloned();
                let changed = before.as_ref().is_none_or(|before| before.reason != reason);
                let since = before.map_or_else(Instant::now, |before| before.since);
                let _ = link.send_replace(Err(Unreachable { reason, since }));
                if changed {
                    notify(Change::Connection);
                }
                tokio::time::sleep(ALERT_INTERVAL).await;
            }
        }
    }
}

/// Returns when the API server stops answering, or learns that it is about to.
async fn while_usable(session: &Session, route: &Route, routes: &mut watch::Receiver<Routes>) {
    loop {
        let interval = if routes.borrow().will_last(route) { PROBE_INTERVAL } else { ALERT_INTERVAL };
        tokio::select! {
            Ok(()) = routes.changed() => if !routes.borrow().will_last(route) { return },
            () = tokio::time::sleep(interval) => if probe(session.client()).await.is_err() { return },
        }
    }
}

/// The first route that answers, or why the cluster's endpoint does not.
pub(crate) async fn connect(
    config: &Config,
    routes: Vec<Route>,
    notify: &Notify,
) -> Result<(Route, Arc<Session>), String> {
    let mut attempts: FuturesUnordered<_> = (0..)
        .zip(routes)
        .map(|(place, route)| async move {
            tokio::time::sleep(HEAD_START * place).await;
            let outcome = async {
                let client = client_for(config, &route)?;
                probe(&client).await?;
                Session::start(client, notify.clone()).await.map_err(|error| error.to_string())
            };
            (outcome.await, route)
        })
        .collect();
    let mut reason = String::new();
    while let Some(attempt) = attempts.next().await {
        match attempt {
            (Ok(session), route) => return Ok((route, Arc::new(session))),
            (Err(why), None) => reason = format!("{} {why}", config.cluster_url),
            (Err(_), Some(_)) => {}
        }
    }
    Err(reason)
}

pub(crate) fn client_for(config: &Config, route: &Route) -> Result<Client, String> {
    let mut config = config.clone();
    if let Some(address) = route {
        config.cluster_url = format!("https://{address}").parse().map_err(|_| "is not an address")?;
        // kubeadm puts this name in every API server's certificate, but only one of the host's addresses.
        config.tls_server_name = Some("kubernetes".into());
    }
    Client::try_from(config).map_err(|error| format!("cannot be used: {error}"))
}

pub(crate) async fn probe(client: &Client) -> Result<(), String> {
    let request = http::Request::get("/readyz").body(Vec::new()).map_err(|error| error.to_string())?;
    // `send`, because the client's other methods log every body that is not a Status.
    match tokio::time::timeout(PROBE_DEADLINE, client.send(request.map(Into::into))).await {
        Ok(Ok(answer)) if answer.status().is_success() => Ok(()),
        Ok(Ok(answer)) => Err(format!("answers {}", answer.status())),
        Ok(Err(error)) => Err(format!("does not answer ({})", root_cause(&error))),
        Err(_) => Err("does not answer (timed out)".into()),
    }
}

pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_endpoint_is_avoided_while_a_machine_behind_it_is_leaving() {
        let at = |address: &str| Some(address.to_owned());
        let mut routes = Routes { staying: vec!["a".into()], leaving: vec![] };
        assert_eq!(routes.by_preference(), [None, at("a")]);
        routes.leaving.push("b".into());
        assert_eq!(routes.by_preference(), [at("a"), None, at("b")]);
        assert_eq!([at("a"), None, at("b")].map(|route| routes.will_last(&route)), [true, false, false]);
    }

    #[tokio::test]
    async fn a_kubeconfig_may_not_run_programs_or_read_files() {
        for (user, expected) in
            [("exec: {command: id}", "plugin"), ("tokenFile: /etc/hostname", "local file")]
        {
            let text = format!("users:\n- name: a\n  user:\n    {user}\n");
            let error = load(&text).await.unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
