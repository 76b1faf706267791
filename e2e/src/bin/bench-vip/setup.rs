//! The ways of running keepalived that are compared.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use refit_e2e::vip::{self, Host};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Setup {
    /// refit-agent in priority mode, with the keepalived.conf that it generates
    Priority,
    /// refit-agent in service mode, with the keepalived.conf of `watch`
    Service,
    /// A shell loop that starts and stops keepalived every 5 seconds, by whether curl gets any answer
    Watch,
    /// metal3-dev-env's keepalived.conf for Ubuntu
    DevEnv,
}

impl Setup {
    pub fn title(self) -> &'static str {
        match self {
            Self::Priority => "refit-agent vip --mode priority",
            Self::Service => "refit-agent vip --mode service",
            Self::Watch => "The 5-second shell watch",
            Self::DevEnv => "metal3-dev-env's keepalived.conf",
        }
    }

    pub fn has_agent(self) -> bool {
        matches!(self, Self::Priority | Self::Service)
    }

    /// How often it checks the API server. Trials begin at random points of this period.
    pub fn period(self) -> Duration {
        Duration::from_millis(if self.has_agent() { 300 } else { 5000 })
    }

    pub async fn apply(self, hosts: &[Host<'_>]) -> Result<()> {
        // On all hosts first, since VRRP's versions do not hear each other.
        let stop =
            "systemctl stop shell-watch 2>/dev/null || true; systemctl stop refit-agent-vip keepalived";
        try_join_all(hosts.iter().map(|host| host.run(stop))).await?;

        let bed = hosts.first().context("there are no hosts")?.bed;
        let (vip, port) = (bed.endpoint().ip(), bed.endpoint().port());
        let conf = match self {
            Self::Priority => format!("refit-agent keepalived-conf --address {vip} {}", vip::NETWORK),
            _ => format!("echo '{}'", vip::dev_env_conf(bed, self == Self::DevEnv)),
        };
        let agent = |flags| {
            format!("echo VIP_ARGS={flags} >/etc/default/refit-agent; systemctl start refit-agent-vip")
        };
        let start = match self {
            Self::Priority => agent(format!("--mode priority --address {vip}")),
            Self::Service => agent("--mode service".into()),
            Self::Watch => format!(
                "systemd-run --collect --unit shell-watch sh -c 'while :; do \
                 if curl -sko /dev/null https://127.0.0.1:{port}/healthz; \
                 then systemctl start keepalived; else systemctl stop keepalived; fi; sleep 5; done'"
            ),
            Self::DevEnv => "systemctl start keepalived".into(),
        };
        let script = format!("{conf} >/etc/keepalived/keepalived.conf\n{start}");
        try_join_all(hosts.iter().map(|host| host.run(&script))).await.map(drop)
    }

    /// Waits until the host could take the VIP.
    pub async fn ready(self, host: Host<'_>) -> Result<()> {
        match self {
            Self::Priority => host.fit().await,
            _ => host.until("refit-agent probe; systemctl is-active keepalived").await,
        }
    }
}
