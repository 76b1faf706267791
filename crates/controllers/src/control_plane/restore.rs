//! Carries out the restore planner's steps, in place of all that a control plane otherwise does.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, Secret};
use kube::ResourceExt;
use refit_api::cluster::{Cluster, Machine};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::host::BareMetalHost;
use refit_api::keys::annotation;
use refit_planner::control_plane::Etcd;
use refit_planner::restore::{self, Restore, State, Step};
use refit_planner::{Blocker, Code, Health};

use super::Pass;
use super::observe::Seen;
use crate::kit::pool::Blueprint;
use crate::kit::{Reader, Result, objects};

/// A hold of refit's stops a rollout, which is often what came before a restore. Any other pause stands.
pub(super) fn outranks_hold(cluster: Option<&Cluster>, own: &KubeadmControlPlane) -> bool {
    objects::is_annotated(own, annotation::RESTORE)
        && objects::is_annotated(own, annotation::HELD_BY)
        && cluster.is_some_and(|cluster| cluster.spec.paused != Some(true))
}

pub(super) fn keeps_off(host: &BareMetalHost) -> bool {
    host.annotations().keys().any(|key| key.starts_with(restore::POWER_OFF_PREFIX))
}

impl Pass<'_> {
    /// `None` if there is no restore. The pass in which one ends does nothing else.
    pub(super) async fn restore(&mut self, last: &mut Option<Seen>) -> Result<Option<Blocker>> {
        let (ctx, mut done) = (self.ctx, None);
        while let Some(restore) = Restore::of(self.own)? {
            if restore.phase != restore::Phase::Requested {
                self.blueprint(true, None).resume(ctx, self.own).await?;
            }
            let mut seen = last.insert(self.observe(ctx.cached()).await?);
            self.report_machines(seen).await?;
            let mut step = self.plan_restore(ctx.cached(), &restore, seen).await?;
            if !matches!(step, Step::Wait(_)) {
                ctx.ensure_current(&**self.own).await?;
                seen = last.insert(self.observe(ctx.live()).await?);
                step = self.plan_restore(ctx.live(), &restore, seen).await?;
            }
            match step {
                Step::Wait(blocker) => return Ok(Some(blocker)),
                // The workload cluster's cache has yet to show the last write.
                _ if done.as_ref() == Some(&step) => return Ok(restore::under_way(self.own)),
                _ => self.carry_out(done.insert(step), &restore, seen).await?,
            }
        }
        let ended = || {
            Blocker::new(
                Code::MachineNotAvailable,
                objects::title(&**self.own),
                "its restore has ended",
                "wait",
            )
        };
        Ok(done.map(|_| ended()))
    }

    async fn plan_restore(&self, reader: Reader<'_>, restore: &Restore, seen: &Seen) -> Result<Step> {
        let namespace = objects::namespace(self.cluster);
        let machines = reader.of_cluster::<Machine>(self.cluster).await?;
        let hosts = reader.all::<BareMetalHost>(namespace).await?;
        let source = reader.get::<Secret>(namespace, &restore.secret(self.own)).await?;
        let nodes = seen.session.as_ref().ok().map(|session| session.nodes().state());
        let state = State {
            control_plane: self.own,
            restore,
            machines: &machines,
            hosts: &hosts,
            source: source.filter(|secret| !objects::is_deleting(&**secret)).map(|it| objects::created(&*it)),
            nodes: nodes.as_deref(),
            health: &Health::Healthy,
            hold: seen.state.hold.as_ref(),
            now: self.now,
        };
        let health = state.new_machine().and_then(|machine| health_of(machine, seen));
        let health = health.unwrap_or_else(|| Health::Unknown("it has no Node".into()));
        Ok(restore::plan(&State { health: &health, ..state }))
    }

    async fn carry_out(&mut self, step: &Step, restore: &Restore, seen: &Seen) -> Result<()> {
        let (ctx, key) = (self.ctx, restore::power_off_key(self.own));
        let (reason, note) = match step {
            Step::Record(next) => return self.record(next).await,
            Step::PowerOff(host) => {
                let hold = (key, r#"{"mode":"hard"}"#.into());
                ctx.update(host, |host| host.annotations_mut().extend([hold])).await?;
                ("PoweringOff", format!("powering off {} for a restore", objects::title(&**host)))
            }
            Step::LetGo(host) => {
                return ctx.update(host, |host| drop(host.annotations_mut().remove(&key))).await.map(drop);
            }
            Step::Discard(machine) => {
                ctx.delete(&*ctx.update(machine, restore::excuse).await?).await?;
                ("MachineDeleted", format!("deleting {} for a restore", objects::title(&**machine)))
            }
            Step::Create => return self.restorer(restore).create(ctx, self.own, 1).await,
            Step::DeleteNode(node) => {
                seen.session.clone()?.delete_node(node).await?;
                ("NodeDeleted", format!("deleted Node/{}, whose machine has gone", node.name_any()))
            }
            Step::Reboot(host, next) => {
                // Before the record, so that a crash costs a second reboot and never the first.
                let reboot = (annotation::HOST_REBOOT.into(), String::new());
                ctx.update(host, |host| host.annotations_mut().extend([reboot])).await?;
                self.record(next).await?;
                ("Rebooting", format!("rebooting {}, whose Node the snapshot lacks", objects::title(&**host)))
            }
            Step::Identify(node, id) => {
                let identify =
                    |node: &mut Node| node.spec.get_or_insert_default().provider_id = Some(id.clone());
                seen.session.clone()?.update_node(node, identify).await?;
                ("NodeRegistered", format!("Node/{} has registered again", node.name_any()))
            }
            Step::DeleteSource => {
                let name = restore.secret(self.own);
                let secret: Option<Arc<Secret>> =
                    ctx.live().get(objects::namespace(self.cluster), &name).await?;
                return match secret {
                    Some(secret) => ctx.delete(&*secret).await,
                    None => Ok(()),
                };
            }
            Step::End { restored } => {
                // The operator's word was for this restore, and the hosts may be switched on again now.
                for machine in seen.machines.iter().map(|it| &it.parts.machine).filter(|_| !restored) {
                    ctx.update(machine, |it| drop(it.annotations_mut().remove(annotation::POWERED_OFF)))
                        .await?;
                }
                *self.own = ctx.update(self.own, |own| restore.end(own, *restored)).await?;
                let (reason, how) =
                    if *restored { ("Restored", "is done") } else { ("RestoreDropped", "was not made") };
                let (snapshot, copy) = (&restore.snapshot.name, &restore.copy);
                (
                    reason,
                    format!("the restore of {snapshot} {how}; its sealed copy, {copy}, is needed no more"),
                )
            }
            Step::Wait(_) => return Ok(()),
        };
        ctx.announce(&**self.own, reason, note);
        Ok(())
    }

    fn restorer(&self, restore: &Restore) -> Blueprint {
        let mut blueprint = self.blueprint(true, None);
        blueprint.hooks.insert(annotation::RESTORE_SOURCE.into(), restore.secret(self.own));
        blueprint
    }

    async fn record(&mut self, restore: &Restore) -> Result<()> {
        let note = (annotation::RESTORE.into(), serde_json::to_string(restore)?);
        *self.own = self.ctx.update(self.own, |own| own.annotations_mut().extend([note])).await?;
        Ok(())
    }
}

/// Its static pods, and that its member is all of etcd.
fn health_of(machine: &Machine, Seen { state, .. }: &Seen) -> Option<Health> {
    let joined = state.machines.iter().find(|it| it.replica.name == machine.name_any())?.joined()?;
    Some(match &state.etcd {
        _ if !joined.components.is_healthy() => joined.components.clone(),
        Etcd::Stacked(membership) => match membership.members.as_slice() {
            [only] => only.health.clone(),
            _ => Health::Failing("its etcd has other members".into()),
        },
        Etcd::Unreachable(_) | Etcd::External => Health::Unknown("its etcd cannot be reached".into()),
    })
}
