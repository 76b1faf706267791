//! The demo's upgrade on real hosts, under refit and, with `UPSTREAM_BIN`, under upstream's controllers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use refit_e2e::bed::{Backend, Bed, NEW, Ran, Shape};
use refit_e2e::management::{Management, Programs};
use refit_e2e::observer::Lags;
use refit_e2e::upstream::{self, Controller};
use refit_e2e::vip;

use crate::timeline::Timeline;
use crate::usage::Usage;

const CONTROL_PLANES: usize = 3;
const WORKERS: usize = 2;
const MACHINES: usize = CONTROL_PLANES + WORKERS;

struct Figures {
    timeline: Timeline,
    lags: Lags,
    usage: Usage,
}

/// A measure's name, its target as a share of upstream's figure, and how it is read.
type Row = (&'static str, Option<f64>, fn(&Figures) -> f64);

const ROWS: [Row; 9] = [
    ("The upgrade, s", Some(1.0 / 2.0), |it| it.timeline.whole.as_secs_f64()),
    ("Of that, with no host booting, joining or being wiped, s", Some(1.0 / 5.0), |it| {
        it.timeline.idle.as_secs_f64()
    }),
    ("Longest from a worker's last pod gone to its host being wiped, s", None, |it| {
        seconds(it.lags.pods_gone)
    }),
    ("Longest from a host being free to the next being written, s", None, |it| seconds(it.lags.host_free)),
    ("Longest from a new machine being healthy to an old one being deleted, s", None, |it| {
        seconds(it.lags.healthy)
    }),
    ("Peak resident memory, MiB", Some(1.0 / 8.0), |it| it.usage.peak_mebibytes()),
    ("Resident at the end, less what is mapped from files, MiB", None, |it| it.usage.own_mebibytes()),
    ("CPU time, s", Some(1.0 / 5.0), |it| it.usage.cpu.as_secs_f64()),
    ("Writes to Cluster API's kinds, for each machine", Some(1.0 / 3.0), |it| {
        it.usage.writes as f64 / MACHINES as f64
    }),
];

/// What was never seen must not read as no time at all.
fn seconds(lag: Option<Duration>) -> f64 {
    lag.map_or(f64::NAN, |lag| lag.as_secs_f64())
}

pub async fn compare() -> Result<()> {
    vip::binary().await?;
    let ours = run("refit", &[]).await?;
    let theirs = if upstream::is_at_hand() { Some(run("upstream", &upstream::ROLES).await?) } else { None };

    println!("| Measure | refit | Upstream | Share | Target |\n|---|---|---|---|---|");
    let cell = |number: Option<f64>, digits| number.map(|it| format!("{it:.digits$}")).unwrap_or_default();
    for (name, target, read) in ROWS {
        let (own, other) = (read(&ours), theirs.as_ref().map(read));
        let share = other.map(|other| own / other);
        println!("| {name} | {own:.2} | {} | {} | {} |", cell(other, 2), cell(share, 3), cell(target, 3));
    }
    Ok(())
}

/// On a management cluster of its own, with these roles in upstream's hands.
async fn run(side: &str, ceded: &[&str]) -> Result<Figures> {
    let management = Arc::new(Management::start(Programs::for_benchmarks().await?).await?);
    let mut figures = None;
    let outcome = Bed::run(management.clone(), Backend::Lab, &format!("bench-{side}"), async |bed| {
        let controllers =
            if ceded.is_empty() { Vec::new() } else { upstream::cede(&bed, &management, ceded).await? };
        let processes = match &controllers[..] {
            [] => vec![bed.manager.id()?],
            theirs => theirs.iter().map(Controller::id).collect::<Result<_>>()?,
        };
        eprintln!("Creating a cluster under {side}");
        let _agent = bed.create_cluster_with_agent(Shape::new(CONTROL_PLANES, WORKERS, 1)).await?;
        eprintln!("Upgrading it");
        figures = Some(upgrade(&bed, &processes).await?);
        Ok(())
    })
    .await;
    match (outcome, figures) {
        // The invariants are refit's promises, and upstream has made none of them.
        (Err(error), Some(figures)) if !ceded.is_empty() => {
            eprintln!("Under {side}, the observer found: {error:#}");
            Ok(figures)
        }
        (outcome, figures) => {
            outcome.and(figures.with_context(|| format!("nothing was measured under {side}")))
        }
    }
}

async fn upgrade(bed: &Bed, processes: &[u32]) -> Result<Figures> {
    let web = bed.deploy_web().await?;
    let arguments = bed.journey(&[NEW], "b").await?.after(&["apply", "--yes"]);
    bed.observer.mark().await?;
    let before = Usage::of(processes, &bed.client).await?;
    let timeline = Timeline::of(bed, async {
        let applied = Ran::of(bed.refit_command(&arguments), Duration::from_mins(30)).await?;
        eprintln!("{}", applied.ended_with(0)?);
        bed.settled().await.map(drop)
    });
    let timeline = timeline.await?;
    let usage = Usage::of(processes, &bed.client).await?.since(&before);

    web.kept_running().await?;
    let kubelets = Vec::from_iter(bed.kubelet_versions().await?.into_values());
    ensure!(kubelets == vec![NEW.to_string(); MACHINES], "the Nodes run {kubelets:?}");
    Ok(Figures { timeline, lags: bed.observer.lags().await?, usage })
}
