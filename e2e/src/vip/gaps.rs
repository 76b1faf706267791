//! How long a client of the VIP goes without a good answer.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use rustls::client::Resumption;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use crate::bed::Bed;

/// A client is served steadily once it has had this many answers with no long gap between them.
const STEADY_ANSWERS: usize = 15;
const LONG_GAP: Duration = Duration::from_millis(300);

pub struct Gaps {
    /// When the count began, and then each good answer.
    times: Arc<Mutex<Vec<Instant>>>,
    _client: AbortOnDropHandle<()>,
}

impl Gaps {
    /// Begins an attempt at every tick, whether or not earlier ones have ended.
    pub fn of<F>(every: Duration, deadline: Duration, mut attempt: impl FnMut() -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let times = Arc::new(Mutex::new(vec![Instant::now()]));
        let shared = times.clone();
        let client = tokio::spawn(async move {
            let (mut ticks, mut attempts) = (interval(every), JoinSet::new());
            ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
            loop {
                ticks.tick().await;
                while attempts.try_join_next().is_some() {}
                let (attempt, times) = (timeout(deadline, attempt()), shared.clone());
                attempts.spawn(async move {
                    if let Ok(Ok(())) = attempt.await {
                        times.lock().push(Instant::now());
                    }
                });
            }
        });
        Self { times, _client: AbortOnDropHandle::new(client) }
    }

    /// Asks for `/readyz` through the VIP, each time on a new connection.
    pub async fn in_readiness(bed: &Bed, every: Duration) -> Result<Self> {
        let kubeconfig = Kubeconfig::from_yaml(&bed.workload_kubeconfig().await?)?;
        let cluster = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(cluster.root_cert.into_iter().flatten().map(Into::into));
        let mut tls =
            ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots)
                .with_no_client_auth();
        tls.resumption = Resumption::disabled();
        let (tls, vip) = (TlsConnector::from(Arc::new(tls)), bed.endpoint());
        Ok(Self::of(every, Duration::from_secs(1), move || ask(tls.clone(), vip)))
    }

    /// Forgets all but the last answer.
    pub fn restart(&self) {
        let mut times = self.times.lock();
        let last = times.len() - 1;
        times.drain(..last);
    }

    /// The longest gap, which may still be open, and when it began.
    pub fn longest(&self) -> (Duration, Instant) {
        let (times, now) = (self.times.lock(), Instant::now());
        let ends = times.iter().skip(1).chain([&now]);
        times.iter().zip(ends).map(|(from, to)| (*to - *from, *from)).max().unwrap_or((Duration::ZERO, now))
    }

    /// Waits for a run of answers that all come after this call.
    pub async fn steady(&self) {
        let since = Instant::now();
        let is_steady = || {
            self.times.lock().last_chunk::<STEADY_ANSWERS>().is_some_and(|run| {
                run[0] > since && run.array_windows().all(|[from, to]| *to - *from < LONG_GAP)
            })
        };
        while !is_steady() {
            sleep(Duration::from_millis(20)).await;
        }
    }
}

async fn ask(tls: TlsConnector, vip: SocketAddr) -> Result<()> {
    let stream = TcpStream::connect(vip).await?;
    stream.set_nodelay(true)?;
    let mut stream = tls.connect(vip.ip().into(), stream).await?;
    stream.write_all(b"GET /readyz HTTP/1.1\r\nHost: kubernetes\r\nConnection: close\r\n\r\n").await?;
    let mut status = [0; 12];
    stream.read_exact(&mut status).await?;
    ensure!(status == *b"HTTP/1.1 200", "not ready");
    Ok(())
}
