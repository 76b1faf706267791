//! Bringing this host to the version of its kubeadm, when its turn has come.

mod cluster;
mod decide;

use anyhow::{Context, Error, Result, anyhow, ensure};
use tokio::process::Command;
use tokio::time::sleep;

use super::{Halt, Run, warn};
use crate::kubeadm::{Intent, Upgrade, Verb, Version, program};
use crate::log::say;

/// A new kubelet may restart the static pods some seconds after it has reported them ready.
const LOOKS_AFTER_RESTART: usize = 3;

pub async fn ensure(run: &Run) -> Result<()> {
    let folder = run.store.path("upgrade");
    if let Some(upgrade) = Upgrade::unfinished(&run.host, &folder)? {
        say(format_args!("{} was left unfinished", upgrade.intent));
        resume(run, upgrade).await?;
    } else if let Some(intent) = plan(run).await? {
        carry_out(run, Upgrade::begin(&run.host, &folder, intent)?).await?;
    }
    settle(run).await
}

/// Returns when this host may upgrade, or with `None` if it is not to.
async fn plan(run: &Run) -> Result<Option<Intent>> {
    let to = run.version.clone();
    let (running, set_up_by) = if run.host.is_control_plane() {
        match run.host.versions() {
            Ok(versions) => (versions, None),
            Err(cause) => return Ok(not_upgraded(format!("{cause:#}"))),
        }
    } else {
        // A worker that has booted a new kubelet still has the configuration of the old one.
        let reported = run.until("the cluster answers", async || reported_kubelet(run).await).await;
        (vec![reported], run.store.load()?.and_then(|state| state.version))
    };
    let behind = set_up_by.filter(|version| version.release() < to.release());
    let others = running.iter().filter(|version| !version.is(&to)).cloned().chain(behind);
    let Some(from) = others.min_by_key(Version::release) else {
        say(format_args!("this host runs {to}, the version of its kubeadm"));
        return Ok(None);
    };
    if let Some(reason) = decide::obstacle(&running, &installed_kubelet().await?, &to) {
        return Ok(not_upgraded(reason));
    }
    Ok(Some(Intent { from, to, verb: turn(run).await }))
}

fn not_upgraded(reason: String) -> Option<Intent> {
    warn(format_args!("this host is not upgraded: {reason}"));
    None
}

/// Waits for this host's turn. On a control-plane host, it returns with the lock.
async fn turn(run: &Run) -> Verb {
    if !run.host.is_control_plane() {
        let upgraded = async || {
            decide::worker_may_go(cluster::published(&run.as_kubelet()).await?.as_ref(), &run.version)
        };
        run.until("the control plane is upgraded", upgraded).await;
        return Verb::Node;
    }
    let take = async || {
        let (kubectl, node) = (run.admin(), run.as_kubelet().node_name().await?);
        let verb = async || cluster::control_plane(&kubectl).await?.verb(&run.version);
        if !cluster::holds_lock(&kubectl, &node).await? {
            // Asked first, so that a host that cannot go keeps no other waiting.
            verb().await?;
            cluster::lock(&kubectl, &node).await?;
        }
        // Another host may have come and gone between that look and the lock.
        verb().await
    };
    run.until("this host may upgrade", take).await
}

async fn resume(run: &Run, upgrade: Upgrade<'_>) -> Result<()> {
    if !upgrade.intent.to.is(&run.version) {
        let Intent { to, .. } = &upgrade.intent;
        let cause = anyhow!("kubeadm is now {}, and only {to} can finish it", run.version);
        return Err(recover(run, upgrade, cause).await);
    }
    // After a boot the static pods need time. If they never come up, neither would the lock be readable.
    if let Err(cause) = healthy(run).await {
        return Err(recover(run, upgrade, cause).await);
    }
    // The verb stays: an `apply` that has recorded the new version may have steps left.
    turn(run).await;
    carry_out(run, upgrade).await
}

async fn carry_out(run: &Run, upgrade: Upgrade<'_>) -> Result<()> {
    let Intent { to, .. } = upgrade.intent.clone();
    say(format_args!("starting {}", upgrade.intent));
    let attempt = async {
        upgrade.run(&run.kubeadm, run.config.for_upgrade()).await?;
        let reached = !run.host.is_control_plane() || run.host.is_at(&to);
        ensure!(reached, "kubeadm left the static manifests at another version than {to}");
        let installed = installed_kubelet().await?;
        let restarted = async || {
            let reported = reported_kubelet(run).await?;
            ensure!(reported.is(&installed), "the Node still shows {reported}; see `journalctl -u kubelet`");
            Ok(())
        };
        run.soon(&format!("the kubelet reports {installed}"), restarted).await?;
        for _ in 0..LOOKS_AFTER_RESTART {
            sleep(run.args.interval).await;
            healthy(run).await?;
        }
        anyhow::Ok(installed)
    };
    match attempt.await {
        Ok(kubelet) => {
            run.store.update(|state| state.version = Some(to.clone()))?;
            upgrade.end()?;
            say(format_args!("this host is upgraded to {to}"));
            if kubelet.release() < to.release() {
                warn(format_args!("the kubelet is still {kubelet}; install {to} and restart it"));
            }
            Ok(())
        }
        Err(cause) => Err(recover(run, upgrade, cause).await),
    }
}

/// Leaves the host running, and returns the failure with what became of it.
async fn recover(run: &Run, upgrade: Upgrade<'_>, cause: Error) -> Error {
    let Intent { from, to, .. } = upgrade.intent.clone();
    say(format_args!("{} failed: {cause:#}", upgrade.intent));
    // An API server that has served may have stored objects in a form that the old one cannot read.
    let outcome = if run.host.is_at(&to) && healthy(run).await.is_ok() {
        format!(
            "the control plane here is healthy on {to}, and stays so; it keeps the lock until the rest is done"
        )
    } else {
        let restore = async {
            upgrade.restore().await?;
            upgrade.end()?;
            settle(run).await
        };
        match restore.await {
            Ok(()) => format!("this host carries on with {from}"),
            Err(error) => {
                format!("going back to {from} failed too, so no other host will upgrade ({error:#})")
            }
        }
    };
    cause.context(outcome).context(Halt::UpgradeFailed)
}

/// Once a control-plane host is healthy, lets the next one go, and after the last one the workers.
async fn settle(run: &Run) -> Result<()> {
    if !run.host.is_control_plane() || run.host.versions().is_err() {
        return Ok(());
    }
    healthy(run).await?;
    let tell = async || {
        let kubectl = run.admin();
        if let Some(version) = cluster::control_plane(&kubectl).await?.common_version() {
            cluster::publish(&kubectl, version).await?;
        }
        cluster::unlock(&kubectl, &run.as_kubelet().node_name().await?).await
    };
    run.soon("the other hosts are told", tell).await
}

/// Waits until the static pods, if there are any, run as their manifests say.
async fn healthy(run: &Run) -> Result<()> {
    if !run.host.is_control_plane() {
        return Ok(());
    }
    let check = async || {
        let kubectl = run.admin();
        // A pod's status is stale while its kubelet cannot report, so the API server is asked as well.
        kubectl.run(&["get", "--raw", "/readyz", "--server", &run.host.api_server()?], "").await?;
        let node = run.as_kubelet().node_name().await?;
        let member = cluster::control_plane(&kubectl).await?.members.into_iter().find(|it| it.name == node);
        let member =
            member.with_context(|| format!("the Node {node} lacks the label of the control plane"))?;
        for (running, wanted) in member.versions.map_err(Error::msg)?.iter().zip(run.host.versions()?) {
            ensure!(running.is(&wanted), "a static pod runs {running}, and its manifest says {wanted}");
        }
        Ok(())
    };
    run.soon("the control plane here is healthy", check).await
}

async fn reported_kubelet(run: &Run) -> Result<Version> {
    let kubectl = run.as_kubelet();
    cluster::kubelet_version(&kubectl, &kubectl.node_name().await?).await
}

async fn installed_kubelet() -> Result<Version> {
    let text = program::output(Command::new("kubelet").arg("--version"), "").await?;
    text.trim_start_matches("Kubernetes").parse().context("cannot tell the kubelet's version")
}
