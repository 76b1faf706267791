//! `refit-agent vip`: keepalived moves the address, and this tells it when.
//!
//! Each job is a loop of its own that reads and writes the shared [`Facts`], so a slow `systemctl` or API
//! server delays no other.

mod address;
mod decide;
mod node;
mod systemd;
mod track_file;

use std::convert::Infallible;
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval};

pub use self::decide::Rank;
use self::decide::{Health, Judge, Mode};
use self::node::Record;
pub use self::track_file::DEFAULT_TRACK_FILE;
use crate::log::say;
use crate::probe::{self, Probe};
use crate::{duration, keepalived};

#[derive(clap::Args)]
pub struct Args {
    /// How to tell keepalived
    #[arg(long)]
    mode: Mode,
    /// The virtual IP; required in priority mode
    #[arg(long, value_name = "IP", required_if_eq("mode", "priority"), value_parser = keepalived::host_address)]
    address: Option<IpAddr>,
    #[command(flatten)]
    probe: probe::Args,
    /// From the start of one probe to the start of the next
    #[arg(long, value_name = "TIME", default_value = "300ms", value_parser = duration::parse)]
    interval: Duration,
    /// Passed probes in a row that make the API server healthy; twice that on a standby in priority mode
    #[arg(long, value_name = "COUNT", default_value = "3")]
    rise: NonZeroU16,
    /// Failed probes in a row that make it unhealthy
    #[arg(long, value_name = "COUNT", default_value = "2")]
    fall: NonZeroU16,
    /// keepalived's systemd unit
    #[arg(long, value_name = "UNIT", default_value = "keepalived.service", value_parser = systemd::unit_name)]
    keepalived_unit: String,
    /// The file that keepalived.conf tracks, in priority mode
    #[arg(long, value_name = "FILE", default_value = DEFAULT_TRACK_FILE)]
    track_file: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
struct Facts {
    health: Health,
    cordoned: bool,
    /// Whether the address is on this host. Service mode does not look.
    actual: Option<Record>,
    /// What the Node is known to say of that.
    recorded: Option<Record>,
}

struct Shared(watch::Sender<Facts>);

impl Shared {
    fn get(&self) -> Facts {
        *self.0.borrow()
    }

    /// Returns whether that changed anything. Only then do the other loops wake.
    fn update(&self, change: impl FnOnce(&mut Facts)) -> bool {
        self.0.send_if_modified(|facts| {
            let before = *facts;
            change(facts);
            *facts != before
        })
    }

    async fn until(&self, holds: impl FnMut(&Facts) -> bool) {
        // Fails only once the sender is gone, and that is `self`.
        let _ = self.0.subscribe().wait_for(holds).await;
    }
}

/// Returns only to fail. A signal ends the process and leaves keepalived and its file as they are.
pub async fn run(args: Args) -> Result<Infallible> {
    let mut start = Facts { health: Health::Unknown, cordoned: false, actual: None, recorded: None };
    if args.mode == Mode::Priority {
        // A restarted agent goes on from its last verdict, or each restart would move the address.
        let rank = track_file::resume(&args.track_file)?;
        start.cordoned = rank == Rank::Cordoned;
        start.health = if rank == Rank::Unhealthy { Health::Unknown } else { Health::Healthy };
    }
    let facts = Shared(watch::Sender::new(start));
    tokio::select! {
        never = systemd::reassure() => Ok(never),
        never = judge(&args, &facts) => Ok(never),
        never = systemd::steer(&args, &facts) => Ok(never),
        failure = prioritise(&args, &facts), if args.mode == Mode::Priority => failure,
    }
}

async fn prioritise(args: &Args, facts: &Shared) -> Result<Infallible> {
    let vip = args.address.context("priority mode needs --address")?;
    tokio::select! {
        failure = address::follow(vip, facts) => failure.context("cannot follow this host's addresses"),
        failure = track_file::keep(&args.track_file, facts) => failure,
        never = node::follow(&args.probe.access, facts) => Ok(never),
        never = node::keep_record(&args.probe.access, vip, facts) => Ok(never),
    }
}

async fn judge(args: &Args, facts: &Shared) -> Infallible {
    let mut judge = Judge::new(args.rise, args.fall, facts.get().health);
    let mut probe = Probe::new(&args.probe);
    let mut ticks = interval(args.interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let outcome = probe.ask().await;
        let health = judge.weigh(outcome.is_ok(), facts.get().actual == Some(Record::Standby));
        if facts.update(|facts| facts.health = health) {
            match outcome {
                Ok(()) => say("the API server is healthy"),
                Err(error) => say(format_args!("the API server is unhealthy: {error:#}")),
            }
        }
    }
}
