//! `refit manager`

use std::net::{AddrParseError, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, value_parser};
use refit_api::Version;
use refit_controllers::kit::Settings;
use refit_controllers::manager::{self, Options, Role};
use refit_controllers::webhooks;
use strum::{VariantArray, VariantNames};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{kubeconfig, logging, version};

#[derive(clap::Args)]
pub struct Args {
    /// The roles to run, comma-separated [default: all]
    #[arg(long, value_delimiter = ',', default_values_t = <Role as VariantArray>::VARIANTS, hide_default_value = true)]
    #[arg(value_parser = role())]
    roles: Vec<Role>,

    /// The management cluster [default: $KUBECONFIG, ~/.kube/config, or the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Work on this namespace only
    #[arg(long, value_parser = name)]
    namespace: Option<String>,

    /// Work only on objects whose cluster.x-k8s.io/watch-filter label has this value
    #[arg(long, value_name = "VALUE")]
    watch_filter: Option<String>,

    /// Run each role only while holding its Lease. Turn off only if no other manager can be running
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1)]
    #[arg(default_value_t = true, default_missing_value = "true")]
    leader_elect: bool,

    /// Keep the Leases here. They then no longer keep upstream's controllers out [default: upstream's namespaces]
    #[arg(long, value_name = "NAMESPACE", value_parser = name)]
    leader_election_namespace: Option<String>,

    /// Where the webhook certificate is kept
    #[arg(long, value_name = "NAMESPACE", value_parser = name, default_value = manager::SYSTEM_NAMESPACE)]
    system_namespace: String,

    /// The mutating and the validating webhook configuration to serve
    #[arg(long, value_name = "NAME", value_parser = name, default_value = webhooks::CONFIGURATION)]
    webhook_configuration: String,

    /// Serves /healthz and /readyz
    #[arg(long, value_name = "IP:PORT", default_value_t = anywhere(manager::HEALTH_PORT))]
    health_addr: SocketAddr,

    /// Serves /metrics
    #[arg(long, value_name = "IP:PORT", default_value_t = anywhere(manager::METRICS_PORT))]
    metrics_addr: SocketAddr,

    /// Serves the admission webhooks
    #[arg(long, value_name = "IP:PORT|off", default_value_t = Switchable(Some(anywhere(manager::WEBHOOK_PORT))))]
    webhook_addr: Switchable,

    /// How logs are written. RUST_LOG sets their level
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: logging::Format,

    /// How long a join token lasts. It is extended until its host has joined
    #[arg(long, value_name = "SECONDS", default_value_t = 3600, value_parser = value_parser!(u32).range(1..))]
    bootstrap_token_ttl: u32,

    /// Name IPClaims HOST-POOL, so that an IPPool's preAllocations can give each host one address for good
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1)]
    #[arg(default_value_t = false, default_missing_value = "true")]
    enable_bmh_name_based_preallocation: bool,

    /// Refuse to start unless this program is of that version. `refit install` sets it
    #[arg(long, value_name = "VERSION")]
    require_version: Option<Version>,

    /// Internal. Serve the roles' webhooks, and run none of the roles
    #[arg(long, hide = true)]
    webhooks_only: bool,
}

pub fn role() -> impl TypedValueParser<Value = Role> {
    PossibleValuesParser::new(<Role as VariantNames>::VARIANTS).try_map(|name| name.parse::<Role>())
}

pub async fn run(args: Args) -> Result<()> {
    logging::init(args.log_format);
    let own = version::own()?;
    if let Some(required) = args.require_version.filter(|required| *required != own) {
        bail!(
            "this image is {own}, and the CRDs, rights and checks of the installation are those of {required}. \
             Remedy: use the image of {required}, or run `refit install --upgrade` of {own}"
        );
    }
    let shutdown = on_signal()?;
    let config = kubeconfig::load(args.kubeconfig.as_deref(), None).await?;
    let options = Options {
        version: version::NUMBER,
        roles: args.roles.into_iter().collect(),
        webhooks_only: args.webhooks_only,
        settings: Settings {
            namespace: args.namespace,
            watch_filter: args.watch_filter.filter(|value| !value.is_empty()),
            bootstrap_token_ttl: Duration::from_secs(args.bootstrap_token_ttl.into()),
            claims_by_host_name: args.enable_bmh_name_based_preallocation,
            instance: instance(),
        },
        leader_elect: args.leader_elect,
        leader_election_namespace: args.leader_election_namespace,
        system_namespace: args.system_namespace,
        webhook_configuration: args.webhook_configuration,
        health_address: args.health_addr,
        metrics_address: args.metrics_addr,
        webhook_address: args.webhook_addr.0,
    };
    Ok(manager::run(config, options, shutdown).await?)
}

fn on_signal() -> Result<CancellationToken> {
    let shutdown = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, shutdown) = (signal(kind)?, shutdown.clone());
        tokio::spawn(async move {
            signals.recv().await;
            shutdown.cancel();
        });
    }
    Ok(shutdown)
}

/// The pod's name, and a suffix that tells this process from an earlier one in the same pod.
fn instance() -> String {
    // On the host's network, HOSTNAME is the Node's.
    let name =
        std::env::var("POD_NAME").or_else(|_| std::env::var("HOSTNAME")).unwrap_or_else(|_| "refit".into());
    format!("{name}_{:016x}", fastrand::u64(..))
}

fn anywhere(port: u16) -> SocketAddr {
    (Ipv4Addr::UNSPECIFIED, port).into()
}

/// Refuses what no object can be called, such as a list or an unset variable.
fn name(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    let valid = !text.is_empty() && text.chars().all(allowed);
    valid.then(|| text.into()).ok_or("give one name, of lower-case letters, digits and '-'")
}

/// An address, or `off`.
#[derive(Clone)]
struct Switchable(Option<SocketAddr>);

impl std::str::FromStr for Switchable {
    type Err = AddrParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        (text != "off").then(|| text.parse()).transpose().map(Self)
    }
}

impl std::fmt::Display for Switchable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0 {
            Some(address) => address.fmt(f),
            None => f.write_str("off"),
        }
    }
}
