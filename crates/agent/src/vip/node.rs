//! This host's Node: whether it is cordoned, and the record of whether it holds the address.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use http::Method;
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

use super::{Facts, Health, Shared};
use crate::api::own_node::{Event, Events, sign_in};
use crate::api::{self, Access, Url, within};
use crate::log::{Trouble, say};

/// As in refit-api, which is too large to link for one name.
const ANNOTATION: &str = "refit.cluster.x-k8s.io/vip";

const DEADLINE: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);
const WATCH: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq)]
pub enum Record {
    Held,
    Standby,
}

impl Record {
    fn text(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Standby => "standby",
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    annotations: HashMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
}

impl Node {
    fn record(&self) -> Option<Record> {
        let text = self.metadata.annotations.get(ANNOTATION)?;
        [Record::Held, Record::Standby].into_iter().find(|record| record.text() == text)
    }
}

/// Watches through the local API server, since a watch through the VIP would fall silent when it moves.
/// While that server is down the host is unhealthy, and a cordon makes no difference.
pub async fn follow(access: &Access, facts: &Shared) -> Infallible {
    let mut trouble = Trouble::default();
    loop {
        let outcome = within(WATCH + DEADLINE, watch(access, facts, &mut trouble)).await;
        trouble.note(&outcome.context("cannot watch the Node"));
        sleep(RETRY).await;
    }
}

async fn watch(access: &Access, facts: &Shared, trouble: &mut Trouble) -> Result<()> {
    let (mut connection, name) = within(DEADLINE, sign_in(access, access.local()?)).await?;
    let mut events = within(DEADLINE, Events::open(&mut connection, &name, WATCH)).await?;
    while let Some(event) = events.next().await? {
        absorb(&event, &name, facts)?;
        trouble.note(&Ok(()));
    }
    Ok(())
}

fn absorb(event: &Event<Node>, name: &str, facts: &Shared) -> Result<()> {
    let (cordoned, state) = match event.r#type.as_str() {
        "ADDED" | "MODIFIED" if event.object.spec.unschedulable => (true, "cordoned"),
        "ADDED" | "MODIFIED" => (false, "no longer cordoned"),
        "DELETED" => (true, "deleted"),
        other => bail!("the API server ended the watch with {other}"),
    };
    if facts.update(|facts| facts.cordoned = cordoned) {
        say(format_args!("Node {name} is {state}"));
    }
    facts.update(|facts| facts.recorded = event.object.record());
    Ok(())
}

pub async fn keep_record(access: &Access, vip: IpAddr, facts: &Shared) -> Infallible {
    let mut trouble = Trouble::default();
    loop {
        facts.until(|facts| facts.actual.is_some() && facts.actual != facts.recorded).await;
        let outcome = async {
            // A host often loses the address because its own API server is down, and must still say so.
            let local = access.local()?;
            let (first, second) = match facts.get() {
                Facts { health: Health::Unhealthy, .. } => (local.at(vip), local),
                _ => (local.clone(), local.at(vip)),
            };
            match within(DEADLINE, write_record(access, first, facts)).await {
                Err(error) => within(DEADLINE, write_record(access, second, facts)).await.or(Err(error)),
                done => done,
            }
        };
        let outcome = outcome.await.context("cannot record on the Node whether it holds the address");
        trouble.note(&outcome);
        if outcome.is_err() {
            sleep(RETRY).await;
        }
    }
}

async fn write_record(access: &Access, server: Url, facts: &Shared) -> Result<()> {
    let (mut connection, name) = sign_in(access, server).await?;
    let path = format!("/api/v1/nodes/{name}");
    let node = api::collect(connection.call(Method::GET, &path, None).await?).await?;
    let actual = facts.get().actual;
    if serde_json::from_slice::<Node>(&node)?.record() != actual {
        // Until the answer comes, the Node may say either.
        facts.update(|facts| facts.recorded = None);
        let patch = json!({"metadata": {"annotations": {ANNOTATION: actual.map(Record::text)}}});
        api::collect(connection.call(Method::PATCH, &path, Some(patch)).await?).await?;
    }
    facts.update(|facts| facts.recorded = actual);
    Ok(())
}
