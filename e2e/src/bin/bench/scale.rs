//! Many simulated hosts under one manager. The invariants are checked as in any scenario.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use refit_e2e::bed::{Backend, Bed, NEW, Shape};
use refit_e2e::management::{Management, Programs};
use refit_e2e::sim::Rack;
use serde_json::json;

use crate::usage::Usage;

/// How many clusters are created at once, which is not measured.
const FOUNDED_AT_ONCE: usize = 10;
/// For the last statuses to be written.
const QUIETING: Duration = Duration::from_secs(15);
/// Twice the longest of the manager's periods.
const AT_REST: Duration = Duration::from_secs(120);

pub async fn run<F: Future<Output = Result<()>>>(name: &str, part: impl FnOnce(Bed) -> F) -> Result<()> {
    let management = Arc::new(Management::start(Programs::for_benchmarks().await?).await?);
    Bed::run(management, Backend::Simulated, &format!("bench-{name}"), part).await
}

pub async fn bound(bed: Bed) -> Result<()> {
    const WORKERS: u32 = 12;
    const SURGE: u32 = 4;
    const WRITING: Duration = Duration::from_secs(20);
    const WIPING: Duration = Duration::from_secs(10);
    create_pool(&bed, WORKERS as usize, SURGE as usize).await?;
    bed.driver.set_all(|knobs| (knobs.write_delay, knobs.power_off_delay) = (WRITING, WIPING));
    let (taken, _) = measure(&bed, roll_workers(&bed)).await?;
    // A Machine counts against the surge until its host has been wiped.
    let bound = (WRITING + WIPING) * WORKERS.div_ceil(SURGE);
    let excess = (taken.div_duration_f64(bound) - 1.0) * 100.0;
    println!(
        "{WORKERS} workers, {SURGE} at a time: {taken:.1?} against a bound of {bound:?}, {excess:.1}% more"
    );
    Ok(())
}

pub async fn pool(bed: Bed, workers: usize) -> Result<()> {
    create_pool(&bed, workers, workers.div_ceil(10)).await?;
    bed.manager.restart().await?;
    report(&format!("{workers} workers"), workers, measure(&bed, roll_workers(&bed)).await?);
    Ok(())
}

pub async fn fleet(bed: Bed, clusters: usize) -> Result<()> {
    let found = async |number| {
        let site = bed.add_site(&format!("site-{number}")).await?;
        site.create_cluster(Shape::new(3, 7, 1)).await?;
        site.template(&NEW, "a").await.map(|_| site)
    };
    let sites: Vec<Bed> =
        stream::iter(0..clusters).map(found).buffer_unordered(FOUNDED_AT_ONCE).try_collect().await?;
    bed.manager.restart().await?;
    let upgrade = async |site: &Bed| {
        upgrade_control_plane(site).await?;
        roll_workers(site).await
    };
    let all = async { try_join_all(sites.iter().map(upgrade)).await.map(drop) };
    report(&format!("{clusters} clusters"), clusters * 10, measure(&bed, all).await?);

    tokio::time::sleep(QUIETING).await;
    let inside = || sites.iter().map(|site| Ok(site.rack::<Rack>()?.writes())).sum::<Result<u64>>();
    let before = inside()?;
    let (taken, usage) = measure(&bed, tokio::time::sleep(AT_REST).map(Ok)).await?;
    let (share, writes) = (usage.cpu.div_duration_f64(taken) * 100.0, usage.all_writes + inside()? - before);
    let own = usage.own_mebibytes();
    println!(
        "The same, settled, for {taken:.0?}: {share:.2}% of a core, {writes} writes, {own:.0} MiB not mapped from files"
    );
    Ok(())
}

/// Under a control plane that has the new version already.
async fn create_pool(bed: &Bed, workers: usize, surge: usize) -> Result<()> {
    let strategy =
        json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": 0}});
    let shape = Shape::new(1, workers, surge);
    bed.create_cluster_with(shape, |it| it.workers["spec"]["rollout"] = json!({"strategy": strategy}))
        .await?;
    upgrade_control_plane(bed).await
}

async fn upgrade_control_plane(bed: &Bed) -> Result<()> {
    bed.roll_control_plane(&NEW, "a").await?;
    bed.settled().await.map(drop)
}

async fn roll_workers(bed: &Bed) -> Result<()> {
    bed.roll_workers(&NEW, "a").await?;
    let (machines, kubelets) = (bed.settled().await?.machines.len(), bed.kubelet_versions().await?);
    let upgraded = kubelets.values().filter(|version| **version == NEW.to_string()).count();
    ensure!(upgraded == machines, "{upgraded} Nodes of {machines} machines run {NEW}");
    Ok(())
}

async fn measure(bed: &Bed, work: impl Future<Output = Result<()>>) -> Result<(Duration, Usage)> {
    eprintln!("Measuring");
    let manager = [bed.manager.id()?];
    let (before, began) = (Usage::of(&manager, &bed.client).await?, Instant::now());
    work.await?;
    Ok((began.elapsed(), Usage::of(&manager, &bed.client).await?.since(&before)))
}

fn report(what: &str, machines: usize, (taken, usage): (Duration, Usage)) {
    let (cpu, peak, writes) = (usage.cpu, usage.peak_mebibytes(), usage.writes as f64 / machines as f64);
    println!(
        "{what}: {taken:.0?}, {cpu:.1?} of CPU time, {peak:.0} MiB at most, {writes:.1} writes to Cluster API's kinds a machine"
    );
}
