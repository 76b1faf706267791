//! Asking the local API server whether it is ready.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::{Method, StatusCode};

use crate::api::{self, Access, Caller, Connection};
use crate::duration;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    pub access: Access,
    /// How long a probe may take
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = duration::parse)]
    timeout: Duration,
}

pub struct Probe<'a> {
    args: &'a Args,
    /// Anonymous for as long as that works, so that an expired kubelet certificate fails no probe.
    caller: Caller,
    kept: Option<Connection>,
}

impl<'a> Probe<'a> {
    pub fn new(args: &'a Args) -> Self {
        Self { args, caller: Caller::Anonymous, kept: None }
    }

    pub async fn ask(&mut self) -> Result<()> {
        let status = api::within(self.args.timeout, self.status_for_either_caller()).await?;
        ensure!(status.is_success(), "it answers {status}");
        Ok(())
    }

    async fn status_for_either_caller(&mut self) -> Result<StatusCode> {
        let status = self.status().await?;
        if !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Ok(status);
        }
        let other = if self.caller == Caller::Anonymous { Caller::Kubelet } else { Caller::Anonymous };
        let mut second = Self { args: self.args, caller: other, kept: None };
        self.kept = None;
        let status = second.status().await.with_context(|| format!("it answers {status}"))?;
        *self = second;
        Ok(status)
    }

    async fn status(&mut self) -> Result<StatusCode> {
        // A server may close a kept connection at any time, which says nothing about its health.
        if let Some(connection) = self.kept.take()
            && let Ok(status) = self.status_over(connection).await
        {
            return Ok(status);
        }
        let access = &self.args.access;
        self.status_over(access.connect(access.local()?, self.caller).await?).await
    }

    /// Keeps the connection only after a whole answer, so one that timed out is never used again.
    async fn status_over(&mut self, mut connection: Connection) -> Result<StatusCode> {
        let path = connection.url.path.clone();
        let (head, body) = connection.send(Method::GET, &path, None).await?.into_parts();
        api::collect(body).await?;
        self.kept = Some(connection);
        Ok(head.status)
    }
}
