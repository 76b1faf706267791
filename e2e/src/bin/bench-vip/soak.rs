//! How short an advertisement interval can be before a busy host loses the VIP for no reason.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use refit_e2e::vip::Host;
use tokio::time::sleep;

const INTERVALS_MS: [u32; 5] = [10, 20, 50, 100, 200];
const BUSY_LOOPS: usize = 6;

/// Runs one more keepalived for each interval, with an address of its own, so all meet the same load.
pub async fn run(hosts: &[Host<'_>], length: Duration) -> Result<()> {
    let everywhere = async |script: &str| try_join_all(hosts.iter().map(|host| host.run(script))).await;
    for (number, interval) in (230..).zip(INTERVALS_MS) {
        let flags =
            format!("--address 192.168.111.{number} --router-id {number} --advert-interval {interval}ms");
        let (name, flags) = (format!("soak-{interval}"), format!("--interface enp2s0 {flags}"));
        try_join_all(hosts.iter().map(|host| host.start_keepalived(&name, &flags))).await?;
    }
    let takeovers = async |interval: u32| -> Result<usize> {
        let logs = everywhere(&format!("cat /run/soak-{interval}.log")).await?;
        Ok(logs.concat().matches("Entering MASTER STATE").count())
    };
    // The first election takes under a second.
    sleep(Duration::from_secs(3)).await;
    let before = try_join_all(INTERVALS_MS.map(takeovers)).await?;
    ensure!(!before.contains(&0), "some addresses found no holder: {before:?}");

    let load = format!("for _ in $(seq {BUSY_LOOPS}); do sh -c \"while :; do :; done\" & done; wait");
    everywhere(&format!("echo '{load}' >/run/load; systemd-run --collect --unit soak-load sh /run/load"))
        .await?;
    sleep(length).await;
    let load = std::fs::read_to_string("/proc/loadavg")?;
    let load = load.split(' ').next().context("no load average")?;
    let after = try_join_all(INTERVALS_MS.map(takeovers)).await?;
    everywhere("systemctl stop 'soak-*'").await?;

    println!(
        "\nFalse takeovers in {length:?}, with {BUSY_LOOPS} busy loops on each host (load average {load})"
    );
    for ((interval, before), after) in INTERVALS_MS.into_iter().zip(before).zip(after) {
        println!("Advertising every {interval:>3} ms  {:>4}", after - before);
    }
    Ok(())
}
