//! Making this host a member of a cluster, unless it is one.

use std::path::PathBuf;

use anyhow::Result;

use super::config::Role;
use super::state::{self, Stage, State};
use super::{Run, joiner, refuse, seeder, warn};
use crate::disk;
use crate::log::say;

pub async fn ensure(run: &Run) -> Result<()> {
    let file = run.args.config.display();
    let forming = match run.config.role {
        Role::Seeder { .. } => Stage::Seeding,
        Role::Joiner { .. } => Stage::Joining,
    };
    let state_file = run.store.path(state::FILE);
    let credentials = run.host.kubernetes("kubelet.conf");
    let state = run.store.load()?;
    match (state.as_ref().map(|state| state.stage), remains(run)?) {
        (Some(Stage::Member), _) if !credentials.exists() => refuse(format!(
            "this host was in a cluster, and {} is gone; restore it, or remove {} to start anew",
            credentials.display(),
            state_file.display()
        )),
        (Some(Stage::Member), _) => {
            if state.and_then(|state| state.formed_with).is_some_and(|it| it != run.config.digest()) {
                warn(format_args!(
                    "{file} has changed since this host was formed; of the changes, only autoApprove, \
                     paths.kubeadm and the UpgradeConfiguration are acted on"
                ));
            }
            check_role(run)
        }
        (_, None) => {
            run.store.save(&State::new(forming, Some(run.version.clone())))?;
            form(run).await
        }
        (Some(stage), Some(_)) if stage == forming => {
            say("resuming what an earlier start left unfinished");
            form(run).await
        }
        (Some(_), Some(_)) => refuse(format!(
            "{file}: clusterFormation.seeder was added or removed while the host was being formed; \
             put it back, or run `kubeadm reset` to give up what is here"
        )),
        (None, Some(_)) if credentials.exists() => {
            check_role(run)?;
            warn(format_args!(
                "this host is in a cluster already, so the settings of {file} for forming one are not used"
            ));
            run.store.save(&State::new(Stage::Member, None))
        }
        (None, Some(path)) => refuse(format!(
            "{} is from an earlier cluster; restore {} to stay in it, or save what you need and run `kubeadm reset`",
            path.display(),
            credentials.display()
        )),
    }
}

async fn form(run: &Run) -> Result<()> {
    match &run.config.role {
        Role::Seeder { token } => seeder::init(run, token.as_deref()).await?,
        Role::Joiner { seeder } => joiner::join(run, seeder).await?,
    }
    run.host.flush()?;
    run.store.update(|state| {
        state.stage = Stage::Member;
        state.formed_with = Some(run.config.digest());
    })
}

/// The first sign that kubeadm has been at work here. A seeder may have been given a CA beforehand.
fn remains(run: &Run) -> Result<Option<PathBuf>> {
    let host = &run.host;
    let mut signs = disk::list(&host.path(run.config.etcd_data()))?;
    signs.retain(|path| path.ends_with("member"));
    signs.extend(host.manifests());
    signs.extend(["kubelet.conf", "bootstrap-kubelet.conf"].map(|name| host.kubernetes(name)));
    signs.push(host.kubelet(joiner::CERTIFICATE));
    if matches!(run.config.role, Role::Joiner { .. }) {
        signs.push(host.path(run.config.ca_file()));
    }
    Ok(signs.into_iter().find(|path| path.exists()))
}

fn check_role(run: &Run) -> Result<()> {
    if matches!(run.config.role, Role::Seeder { .. }) && !run.host.is_control_plane() {
        let file = run.args.config.display();
        return refuse(format!(
            "{file} names no seeder, but this host is a worker; set clusterFormation.seeder"
        ));
    }
    Ok(())
}
