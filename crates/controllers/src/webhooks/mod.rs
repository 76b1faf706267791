//! Admission and conversion, served over a certificate that the manager issues.

mod certificate;
mod control_plane;
mod convert;
mod definitions;
mod keeper;
mod kinds;
mod patch;
mod policy;
mod review;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use axum_server::Handle;
use axum_server::tls_rustls::RustlsConfig;
use kube::Client;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use self::keeper::Keeper;
pub use self::keeper::{Error, certificate_secret};
pub use self::kinds::{Judgement, judge};
pub use self::patch::additions;
use self::review::Reviewer;

/// The name of both webhook configurations, unless the manager is told otherwise.
pub const CONFIGURATION: &str = "refit";
pub(crate) const CONVERT_PATH: &str = "/convert";
pub(crate) const MUTATE_PATH: &str = "/mutate";
pub(crate) const VALIDATE_PATH: &str = "/validate";

/// How long reviews under way may go on at shutdown.
const GRACE: Duration = Duration::from_secs(2);

pub(crate) struct Webhooks {
    keeper: Keeper,
    reviewer: Reviewer,
}

/// Webhooks with a certificate that the API server trusts.
pub(crate) struct Trusted(Webhooks, RustlsConfig);

impl Webhooks {
    pub(crate) fn new(
        client: &Client,
        namespace: &str,
        configuration: &str,
        registry: &mut Registry,
    ) -> Self {
        let (reviews, expiry) = (Family::<_, Counter>::default(), Gauge::default());
        registry.register("refit_admission_reviews", "Validations, by kind and result", reviews.clone());
        registry.register(
            "refit_webhook_certificate_expiry_timestamp_seconds",
            "When the certificate that this replica serves expires",
            expiry.clone(),
        );
        Self {
            keeper: Keeper::new(client, namespace, configuration, expiry),
            reviewer: Reviewer { client: client.clone(), reviews },
        }
    }

    pub(crate) async fn gain_trust(mut self) -> Result<Trusted, Error> {
        let tls = self.keeper.first().await?;
        Ok(Trusted(self, tls))
    }
}

impl Trusted {
    pub(crate) async fn serve(self, listener: TcpListener, stop: CancellationToken) -> io::Result<()> {
        let Self(Webhooks { keeper, reviewer }, tls) = self;
        let handle = Handle::new();
        let server = axum_server::from_tcp_rustls(listener, tls.clone())?.handle(handle.clone());
        let upkeep = async {
            stop.run_until_cancelled(keeper.keep(tls)).await;
            handle.graceful_shutdown(Some(GRACE));
            Ok(())
        };
        let routes = Arc::new(reviewer).routes().merge(convert::routes());
        tokio::try_join!(server.serve(routes.into_make_service()), upkeep).map(drop)
    }
}
