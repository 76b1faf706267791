//! `make demo` and `make lab`: creates a cluster with refit, and upgrades it or hands it over.

mod progress;

use std::os::unix::fs::PermissionsExt;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use refit_e2e::bed::{Backend, Bed, NEW, OLD, Shape};
use refit_e2e::lab;
use refit_e2e::management::{Management, Programs};
use refit_e2e::vip::{self, Gaps, Holders};

use self::progress::{Progress, minutes};

const ASK_EVERY: Duration = Duration::from_millis(50);

/// Creates a cluster on bare-metal hosts that run on this machine, and upgrades it.
#[derive(Parser)]
struct Options {
    /// Do not upgrade: keep the cluster up for kubectl, until Ctrl-C.
    #[arg(long)]
    keep: bool,
    /// Use simulated hosts even as root.
    #[arg(long)]
    simulated: bool,
    /// Make one control-plane machine and one worker, in place of three and two.
    #[arg(long)]
    small: bool,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let backend = if options.simulated || !nix::unistd::geteuid().is_root() {
        let why = if options.simulated { "As asked" } else { "Real hosts need root, so" };
        println!("{why} this run uses SIMULATED hosts. refit and the management cluster are real.");
        Backend::Simulated
    } else if let Some(outcome) = lab::enter(&[OLD, NEW]).await? {
        return Ok(outcome);
    } else {
        println!("The hosts are real: containers that boot systemd, cloud-init, containerd and kubeadm.");
        Backend::Lab
    };

    let (control_planes, workers) = if options.small { (1, 1) } else { (3, 2) };
    let programs = Programs::provide().await?;
    if backend == Backend::Lab {
        println!("Building refit-agent as a static file, which takes a few minutes the first time.");
        vip::binary().await?;
    }
    let progress = Progress::start();
    progress.heading("Starting the management cluster and refit");
    let management = Arc::new(Management::start(programs).await?);
    let mut summary = String::new();
    Bed::run(management.clone(), backend, "demo", |bed| async {
        let bed = bed;
        let following = progress.follow(&bed);
        progress.heading(&format!("Creating a control plane of {control_planes} and a pool of {workers} on {OLD}, with one spare host"));
        let shape = Shape::new(control_planes, workers, 1);
        let _agent = match backend {
            Backend::Lab => Some(bed.create_cluster_with_agent(shape).await?),
            Backend::Simulated | Backend::DevEnv => bed.create_cluster(shape).await.map(|_| None)?,
        };
        progress.heading("Starting an application: 10 replicas, of which a budget keeps 8 ready");
        let web = bed.deploy_web().await?;
        if options.keep {
            drop(web);
            return hand_over(&bed, &management).await;
        }

        // From here on refit reports for itself.
        drop(following);
        let journey = bed.journey(&[NEW], "b").await?;
        show(&bed, progress, &journey.after(&["plan"])).await?;
        let plan = bed.refit(&journey.after(&["plan", "--output=json"])).await?.json(0)?;

        bed.observer.mark().await?;
        let vip = match backend {
            Backend::Lab => Some((Gaps::in_readiness(&bed, ASK_EVERY).await?, Holders::follow(&bed)?)),
            Backend::Simulated | Backend::DevEnv => None,
        };
        let started = Instant::now();
        show(&bed, progress, &journey.after(&["apply", "--yes"])).await?;
        bed.settled().await?;
        let took = minutes(started.elapsed());

        let (gap, moves) = vip_figures(vip);
        web.kept_running().await?;
        bed.did_as_planned(&plan).await?;
        let figures = bed.observer.figures().await?;
        let replaced = figures.control_plane.created.len() + figures.workers.created.len();
        ensure!(replaced == control_planes + workers, "{replaced} machines were created for the upgrade");
        let least = |count: Option<usize>| count.map_or("unknown".into(), |count| count.to_string());
        let hosts = if backend == Backend::Lab { "real" } else { "simulated" };
        summary = format!(
            "{}\nUpgraded {OLD} to {NEW} on {hosts} hosts in {took}.\n  \
             Machines replaced, as planned    {replaced}\n  \
             Fewest etcd voters               {}\n  \
             Fewest ready replicas, of 10     {}\n  \
             Longest API gap through the VIP  {gap}\n  \
             Moves of the VIP                 {moves}",
            upgraded_nodes(&bed, replaced).await?,
            least(figures.fewest_voters),
            least(figures.fewest_ready_pods),
        );
        Ok(())
    })
    .await?;
    // Only now, when the invariants have been checked.
    progress.heading("Done");
    println!("{summary}");
    Ok(ExitCode::SUCCESS)
}

/// Runs refit on this terminal, as its user would.
async fn show(bed: &Bed, progress: Progress, arguments: &[String]) -> Result<()> {
    let line = format!("refit {}", arguments.join(" "));
    progress.heading(&line);
    let ended = tokio::time::timeout(bed.backend.deadline(), bed.refit_command(arguments).status()).await;
    let status = ended.with_context(|| format!("`{line}` did not end"))??;
    ensure!(status.success(), "`{line}` ended with {status}");
    Ok(())
}

fn vip_figures(vip: Option<(Gaps, Holders)>) -> (String, String) {
    let Some((gaps, holders)) = vip else {
        return ("not measured: simulated hosts have no real VIP".into(), "not measured".into());
    };
    let gap = format!("{:.2} s, asking for /readyz every {ASK_EVERY:?}", gaps.longest().0.as_secs_f32());
    (gap, format!("{} ({})", holders.moves(), holders.path().join(" to ")))
}

/// A table of the Nodes, or an error if they are not all on the new version.
async fn upgraded_nodes(bed: &Bed, count: usize) -> Result<String> {
    let (kubelets, view) = (bed.kubelet_versions().await?, bed.view());
    let upgraded = kubelets.values().filter(|version| **version == NEW.to_string()).count();
    ensure!([upgraded, kubelets.len()] == [count; 2], "the Nodes run {kubelets:?}");
    let mut table = format!("{:<8} {:<14} VERSION\n", "NODE", "ROLE");
    for (node, version) in &kubelets {
        let leads = view.control_plane_machines().iter().any(|machine| machine.node_name() == Some(node));
        table += &format!("{node:<8} {:<14} {version}\n", if leads { "control-plane" } else { "worker" });
    }
    Ok(table)
}

/// Says how to reach both clusters, and never returns unless that fails.
async fn hand_over(bed: &Bed, management: &Management) -> Result<()> {
    let template = bed.template(&NEW, "b").await?;
    let folder = management.sandbox.path();
    let workload = folder.join("workload.kubeconfig");
    std::fs::write(&workload, bed.workload_kubeconfig().await?)?;

    let enter = if bed.backend == Backend::Lab { quoted(&lab::entry_script()?) } else { String::new() };
    let kubectl = format!(
        "{enter} {} --cache-dir {}",
        quoted(&management.programs.kubectl()),
        quoted(&folder.join("kubectl"))
    );
    let commands = folder.join("bin");
    std::fs::create_dir(&commands)?;
    for (name, kubeconfig, namespace) in [
        ("management", management.admin_kubeconfig(), bed.namespace.as_str()),
        ("workload", workload, "default"),
    ] {
        let script = commands.join(format!("kubectl-{name}"));
        let line =
            format!("exec {kubectl} --kubeconfig {} --namespace {namespace} \"$@\"", quoted(&kubeconfig));
        std::fs::write(&script, format!("#!/bin/sh\nunset HTTPS_PROXY https_proxy\n{line}\n"))?;
        std::fs::set_permissions(&script, std::fs::Permissions::from_mode(0o700))?;
    }

    // Simulated API servers have no discovery, which kubectl needs to resolve a kind.
    let nodes = if bed.backend == Backend::Lab { "nodes,pods" } else { "--raw /api/v1/nodes" };
    let reference = format!(r#"{{"spec": {{"infrastructureRef": {{"name": "{template}"}}}}}}"#);
    println!(
        "\nThe cluster is up, until you press Ctrl-C here. In another terminal, as the same user:\n\n  \
         export PATH={}:\"$PATH\"\n  \
         kubectl-workload get {nodes}\n  \
         kubectl-management get clusters,kubeadmcontrolplanes,machinedeployments,machines,baremetalhosts\n\n\
         To upgrade the control plane, and watch it here:\n\n  \
         kubectl-management patch kubeadmcontrolplane lab --type merge \\\n    \
         --patch '{{\"spec\": {{\"version\": \"{NEW}\", \"machineTemplate\": {reference}}}}}'\n\n\
         refit's log is {}\n",
        quoted(&commands),
        bed.manager.log.display(),
    );
    std::future::pending().await
}

/// A path as one word of a shell command.
fn quoted(path: &std::path::Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}
