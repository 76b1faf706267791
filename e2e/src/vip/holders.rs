//! Which hosts have the VIP, over time, read from their interfaces.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nix::ifaddrs::getifaddrs;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::namespace;
use crate::bed::Bed;
use crate::lab;
use crate::wait::retry;

const SAMPLE_EVERY: Duration = Duration::from_millis(20);

/// In any move the heir takes the address before the holder hears of it, and two equal heirs may both try.
/// That is settled within milliseconds, or a few samples on a busy machine.
const SETTLED: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
struct Spell {
    hosts: Vec<String>,
    from: Instant,
    /// The last sample that found these holders.
    to: Instant,
}

impl Spell {
    fn length(&self) -> Duration {
        self.to - self.from
    }
}

pub struct Holders {
    spells: Arc<Mutex<Vec<Spell>>>,
    _sampler: AbortOnDropHandle<()>,
}

impl Holders {
    /// Follows the hosts that are enrolled now, also through reboots.
    pub fn follow(bed: &Bed) -> Result<Self> {
        let (rack, vip) = (bed.rack::<lab::Rack>()?, bed.endpoint().ip());
        let hosts = bed.driver.host_names().into_iter().map(|host| Ok((rack.port(&host)?.namespace(), host)));
        let hosts: Vec<_> = hosts.collect::<Result<_>>()?;
        let spells = Arc::new(Mutex::new(Vec::<Spell>::new()));
        let shared = spells.clone();
        let sample = move || {
            let holders = hosts.iter().filter(|(namespace, _)| has(namespace, vip));
            let (hosts, now): (Vec<_>, _) = (holders.map(|(_, host)| host.clone()).collect(), Instant::now());
            let mut spells = shared.lock();
            match spells.last_mut() {
                Some(spell) if spell.hosts == hosts => spell.to = now,
                _ => spells.push(Spell { hosts, from: now, to: now }),
            }
        };
        let sampler = tokio::spawn(async move {
            loop {
                sample();
                tokio::time::sleep(SAMPLE_EVERY).await;
            }
        });
        Ok(Self { spells, _sampler: AbortOnDropHandle::new(sampler) })
    }

    /// Waits until the holders have been the same for a moment, and are as wanted. `what` completes "until ...".
    pub async fn until(&self, what: &str, wanted: impl Fn(&[String]) -> bool) -> Result<Vec<String>> {
        retry(Duration::from_secs(90), || async {
            match self.spells.lock().last() {
                Some(spell) if spell.length() >= SETTLED && wanted(&spell.hosts) => Ok(spell.hosts.clone()),
                spell => bail!("waited in vain until {what}: the VIP is on {:?}", spell.map(|it| &it.hosts)),
            }
        })
        .await
    }

    /// Waits until one host alone has the VIP, and not the one given.
    pub async fn sole(&self, except: Option<&str>) -> Result<String> {
        let what = except.map_or("one host has the VIP".into(), |host| format!("the VIP has left {host}"));
        let wanted = |hosts: &[String]| matches!(hosts, [host] if Some(host.as_str()) != except);
        Ok(self.until(&what, wanted).await?.concat())
    }

    /// The hosts that the VIP has settled on, in order.
    pub fn path(&self) -> Vec<String> {
        let spells = self.spells.lock();
        let settled = spells.iter().filter(|spell| spell.hosts.len() == 1 && spell.length() >= SETTLED);
        let mut path: Vec<_> = settled.map(|spell| spell.hosts.concat()).collect();
        path.dedup();
        path
    }

    pub fn moves(&self) -> usize {
        self.path().len().saturating_sub(1)
    }

    /// Whether two hosts have had the VIP for longer than a move takes.
    pub fn was_shared(&self) -> bool {
        self.spells.lock().iter().any(|spell| spell.hosts.len() > 1 && spell.length() >= SETTLED)
    }

    /// Whether one host alone has had the VIP in every sample.
    pub fn never_changed(&self) -> bool {
        matches!(&self.spells.lock()[..], [spell] if spell.hosts.len() == 1)
    }
}

/// A host that is off has no namespace, and so no address.
fn has(namespace: &Path, vip: IpAddr) -> bool {
    let interfaces = namespace::inside(namespace, getifaddrs).into_iter().flatten().flatten();
    interfaces.filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip())).any(|ip| ip == vip)
}
