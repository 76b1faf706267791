//! The process that runs the roles: leader election, probes, metrics and shutdown.

mod endpoints;
mod error;
mod gauges;
mod lease;
mod preflight;
mod role;
mod upstream;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::OptionFuture;
use futures::{FutureExt, TryFutureExt};
use kube::Client;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use self::error::Error;
use self::gauges::Gauges;
use self::lease::Candidate;
pub use self::lease::Holder;
pub use self::role::Role;
use self::upstream::Lookout;
pub(crate) use self::upstream::Upstream;
use crate::kit::{Context, Metrics, Settings};
use crate::webhooks::Webhooks;

/// Where the manager is installed, unless it is told otherwise.
pub const SYSTEM_NAMESPACE: &str = "refit-system";
pub const HEALTH_PORT: u16 = 9440;
pub const METRICS_PORT: u16 = 8080;
pub const WEBHOOK_PORT: u16 = 9443;

/// Fits in a pod's 30 seconds of grace, after its preStop sleep.
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(20);

pub struct Options {
    pub version: &'static str,
    pub roles: BTreeSet<Role>,
    /// Serve the roles' webhooks, and run none of the roles.
    pub webhooks_only: bool,
    pub settings: Settings,
    pub leader_elect: bool,
    /// One namespace for all Leases, in place of upstream's.
    pub leader_election_namespace: Option<String>,
    pub system_namespace: String,
    pub webhook_configuration: String,
    pub health_address: SocketAddr,
    pub metrics_address: SocketAddr,
    pub webhook_address: Option<SocketAddr>,
}

type Tasks = JoinSet<Result<(), Error>>;

/// Runs until `shutdown` is cancelled. After an error the process must exit at once: it may have lost a
/// Lease, and another manager be about to act.
pub async fn run(
    mut config: kube::Config,
    options: Options,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    // Hidden retries would outlast a Lease, and send a write long after the look that it rests on.
    config.default_retry = false;
    let server = match config.proxy_url.as_ref().and_then(|proxy| proxy.host()) {
        Some(proxy) => format!("{} through the proxy {proxy}", config.cluster_url),
        None => config.cluster_url.to_string(),
    };
    let client = Client::try_from(config).map_err(|error| Error::Client(error.into()))?;

    let mut registry = Registry::default();
    let build = Info::new([("version", options.version)]);
    registry.register("refit_build", "The version of refit", build);
    let leading = Family::<[(&str, String); 1], Gauge>::default();
    registry.register("refit_leader", "1 for each role that this replica runs now", leading.clone());
    let metrics = Metrics::register(&mut registry);
    let ctx = Context::new(client.clone(), options.settings.clone(), metrics, shutdown.clone());
    registry.register_collector(Box::new(Gauges { ctx: ctx.clone(), leading: leading.clone() }));
    // Beside upstream, the kinds that have webhooks are upstream's to admit.
    let replaces = options.roles.iter().any(|role| role.replaces());
    let webhooks = options.webhook_address.filter(|_| replaces).map(|address| {
        let (namespace, name) = (&options.system_namespace, &options.webhook_configuration);
        (address, Webhooks::new(&client, namespace, name, &mut registry))
    });

    // The servers outlive the roles, whose last writes pass through the webhooks.
    let (mut servers, closing, ready) =
        (Tasks::new(), CancellationToken::new(), Arc::new(AtomicBool::new(false)));
    let health = endpoints::health(ready.clone(), shutdown.clone());
    servers.spawn(endpoints::serve("health", options.health_address, health, closing.clone())?);
    servers.spawn(endpoints::serve(
        "metrics",
        options.metrics_address,
        endpoints::metrics(registry),
        closing.clone(),
    )?);
    let start = async {
        preflight::check(&client, &server, &options.roles).await?;
        if let Some((address, webhooks)) = webhooks {
            let listener = endpoints::bind("webhook", address)?;
            let serving = webhooks.gain_trust().await?.serve(listener, closing.clone());
            servers.spawn(serving.map_err(move |source| Error::Serve { name: "webhook", address, source }));
        }
        Ok::<_, Error>(())
    };
    let Some(started) = shutdown.run_until_cancelled(start).await else { return Ok(()) };
    started?;

    let mut roles = Tasks::new();
    for &role in options.roles.iter().filter(|_| !options.webhooks_only) {
        let namespace = options.leader_election_namespace.as_deref();
        let candidate = options.leader_elect.then(|| Candidate::new(&ctx, role, namespace, options.version));
        let gauge = leading.get_or_create_owned(&[("role", role.to_string())]);
        roles.spawn(lead(ctx.clone(), role, candidate, gauge));
    }
    if options.webhooks_only {
        roles.spawn(shutdown.clone().cancelled_owned().map(Ok));
    }
    ready.store(true, Ordering::Relaxed);
    tracing::info!(version = options.version, instance = options.settings.instance, server, "ready");

    let overdue = async {
        shutdown.cancelled().await;
        tracing::info!("shutting down");
        tokio::time::sleep(SHUTDOWN_DEADLINE).await;
    };
    tokio::select! {
        ended = join(&mut roles) => ended?,
        Err(error) = join(&mut servers) => return Err(error),
        () = overdue => return Err(Error::ShutdownOverdue(SHUTDOWN_DEADLINE)),
    }
    closing.cancel();
    join(&mut servers).await
}

/// Waits for all tasks, or for the first failure.
async fn join(tasks: &mut Tasks) -> Result<(), Error> {
    while let Some(ended) = tasks.join_next().await {
        ended??;
    }
    Ok(())
}

/// Waits for the role's turn, then runs it until shutdown.
async fn lead(
    ctx: Arc<Context>,
    role: Role,
    candidate: Option<Candidate>,
    leading: Gauge,
) -> Result<(), Error> {
    let run = run_unopposed(&ctx, role, &leading);
    let Some(candidate) = candidate else { return run.await };
    let Some(mut term) = candidate.campaign(&ctx.shutdown).await? else { return Ok(()) };
    tokio::select! {
        biased;
        lost = term.hold() => return Err(lost),
        ended = run => ended?,
    }
    term.release().await;
    Ok(())
}

/// Runs the role until shutdown, except while upstream's controller could act too.
async fn run_unopposed(ctx: &Arc<Context>, role: Role, leading: &Gauge) -> Result<(), Error> {
    let mut lookout = Lookout::new(&ctx.client, role);
    loop {
        let all_clear = async {
            preflight::others_installed(&ctx.client, role).await;
            if let Some(lookout) = &mut lookout {
                lookout.clear().await;
            }
        };
        if ctx.shutdown.run_until_cancelled(all_clear).await.is_none() {
            return Ok(());
        }
        tracing::info!(%role, "running");
        leading.set(1);
        // A task of its own, so that a busy role cannot delay the renewal of its Lease.
        let running = AbortOnDropHandle::new(tokio::spawn(role.run(ctx.clone())));
        let ended = tokio::select! {
            ended = running => Some(ended),
            // The role is cut short as by a crash, which it must survive at any point anyway.
            Some(obstacle) = OptionFuture::from(lookout.as_mut().map(Lookout::alarm)) => {
                tracing::warn!(%role, "stopped: {obstacle}");
                None
            }
        };
        leading.set(0);
        if let Some(ended) = ended {
            return Ok(ended?);
        }
    }
}
