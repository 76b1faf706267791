//! Stands between a manager and its API server, to fail its requests or to stop it at a write.

use std::collections::{BTreeMap, BTreeSet};
use std::future::{pending, ready};
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use http::{Method, StatusCode, header};
use kube::Client;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Mishap {
    /// 429, and the request is not carried out.
    Throttled,
    /// 500, and it is not.
    Failed,
    /// 500, although the write has been made.
    AnswerLost,
}

pub struct Relay {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

struct Shared {
    upstream: Client,
    /// One request in so many meets with a mishap.
    odds: Mutex<Option<u32>>,
    mishaps: Mutex<BTreeMap<Mishap, usize>>,
    watches: Mutex<CancellationToken>,
    /// Held for each write, so that none is under way when another becomes the last. Once there is a trap,
    /// it has the writes that have sprung it.
    trap: tokio::sync::Mutex<Option<BTreeSet<String>>>,
    /// The write after which the manager hears nothing more.
    sprung: watch::Sender<Option<String>>,
    /// Writes to paths with this in them are carried out, and their answers kept back.
    withheld: watch::Sender<Option<&'static str>>,
}

impl Relay {
    pub(super) async fn to(upstream: Client) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let shared = Arc::new(Shared {
            upstream,
            odds: Mutex::default(),
            mishaps: Mutex::default(),
            watches: Mutex::default(),
            trap: Default::default(),
            sprung: watch::Sender::new(None),
            withheld: watch::Sender::new(None),
        });
        let (address, routes) = (listener.local_addr()?, axum::Router::new().fallback(answer));
        let server = tokio::spawn(axum::serve(listener, routes.with_state(shared.clone())).into_future());
        Ok(Self { address, shared, _server: AbortOnDropHandle::new(server) })
    }

    pub fn fail_one_in(&self, requests: Option<u32>) {
        *self.shared.odds.lock() = requests;
    }

    pub fn mishaps(&self) -> BTreeMap<Mishap, usize> {
        self.shared.mishaps.lock().clone()
    }

    /// Keeps back the answers to writes with this in their paths, until it is told `None`.
    pub fn withhold_answers(&self, to: Option<&'static str>) {
        self.shared.withheld.send_replace(to);
    }

    /// Ends every watch as the API server does when etcd has been compacted.
    pub fn expire_watches(&self) {
        std::mem::take(&mut *self.shared.watches.lock()).cancel();
    }

    /// Holds the manager's writes while `edits` are made. From then on, each is the last that it makes.
    ///
    /// Events are let by, and so is a write that only repeats an earlier one with other numbers. Each new
    /// process reports that it is connecting, and none would ever get further.
    pub async fn set_trap(&self, edits: impl Future<Output = Result<()>>) -> Result<()> {
        let mut trap = self.shared.trap.lock().await;
        *trap = Some(BTreeSet::new());
        edits.await
    }

    /// Waits for a write to spring the trap, and names it.
    pub async fn sprung(&self) -> Result<String> {
        let last = self.shared.sprung.subscribe().wait_for(Option::is_some).await?.clone();
        last.context("no write was made")
    }

    /// For the next process.
    pub fn reset_trap(&self) {
        self.shared.sprung.send_replace(None);
    }

    pub async fn remove_trap(&self) {
        *self.shared.trap.lock().await = None;
    }
}

async fn answer(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (is_write, path) = (request.method() != Method::GET, request.uri().path().to_owned());
    let outcome = match shared.draw(is_write) {
        Some(Mishap::Throttled) => return refusal(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests"),
        Some(Mishap::Failed) => Ok(None),
        Some(Mishap::AnswerLost) => shared.pass(request).await.map(|_| None),
        None => shared.pass(request).await,
    };
    let may_answer =
        |withheld: &Option<&str>| !(is_write && withheld.is_some_and(|part| path.contains(part)));
    // The only error is a dropped sender, and `shared` holds it.
    drop(shared.withheld.subscribe().wait_for(may_answer).await);
    if shared.sprung.borrow().is_some() {
        pending::<()>().await;
    }
    outcome.ok().flatten().unwrap_or_else(|| refusal(StatusCode::INTERNAL_SERVER_ERROR, "InternalError"))
}

impl Shared {
    fn draw(&self, is_write: bool) -> Option<Mishap> {
        self.odds.lock().filter(|odds| fastrand::u32(..*odds) == 0)?;
        let all = <Mishap as strum::VariantArray>::VARIANTS.iter().copied();
        let mishap =
            fastrand::choice(Vec::from_iter(all.filter(|it| is_write || *it != Mishap::AnswerLost)))?;
        *self.mishaps.lock().entry(mishap).or_default() += 1;
        Some(mishap)
    }

    /// `None` if it is a write that came too late.
    async fn pass(&self, request: Request) -> Result<Option<Response>> {
        let (mut head, body) = request.into_parts();
        head.headers.remove(header::HOST);
        head.headers.remove(header::ACCEPT_ENCODING);
        let body = axum::body::to_bytes(body, usize::MAX).await?;
        let (method, uri) = (head.method.clone(), head.uri.clone());
        let send = self.upstream.send(http::Request::from_parts(head, body.to_vec().into()));
        if method == Method::GET {
            let response = send.await?.map(Body::new);
            let is_watch = uri.query().is_some_and(|query| query.contains("watch=true"));
            return Ok(Some(if is_watch { response.map(|events| self.expiring(events)) } else { response }));
        }
        let mut trap = self.trap.lock().await;
        if self.sprung.borrow().is_some() {
            return Ok(None);
        }
        let (response, write) = (send.await?, format!("{method} {}", uri.path()));
        let gist = String::from_utf8_lossy(&body).replace(|letter: char| letter.is_ascii_digit(), "");
        if response.status().is_success()
            && !write.contains("/events")
            && trap.as_mut().is_some_and(|known| known.insert(format!("{write} {gist}")))
        {
            self.sprung.send_replace(Some(write));
        }
        Ok(Some(response.map(Body::new)))
    }

    fn expiring(&self, events: Body) -> Body {
        let expiry = self.watches.lock().clone();
        let events = events.into_data_stream().take_until(expiry.clone().cancelled_owned());
        let gone = json!({"type": "ERROR", "object": status(StatusCode::GONE, "Expired")});
        let last = stream::once(ready(Ok(Bytes::from(format!("{gone}\n")))));
        Body::from_stream(events.chain(last.filter(move |_| ready(expiry.is_cancelled()))))
    }
}

fn status(code: StatusCode, reason: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
        "code": code.as_u16(), "reason": reason, "message": "the relay says so",
    })
}

fn refusal(code: StatusCode, reason: &str) -> Response {
    (code, [(header::RETRY_AFTER, "1")], axum::Json(status(code, reason))).into_response()
}
