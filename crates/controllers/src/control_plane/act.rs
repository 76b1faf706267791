//! Carries out the control-plane planner's steps.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::keys::annotation;
use refit_planner::Blocker;
use refit_planner::control_plane::Step;
use refit_planner::in_place::Mark;
use refit_workload::addons;
use refit_workload::etcd::Etcd;

use super::Pass;
use super::observe::Seen;
use crate::kit::{Error, Result, objects};

impl Pass<'_> {
    pub(super) async fn act(&mut self, step: &Step, seen: &Seen) -> Result<()> {
        let ctx = self.ctx;
        let named = |name: &str| {
            let found = seen
                .machines
                .iter()
                .map(|observed| &observed.parts.machine)
                .find(|machine| machine.name_any() == name);
            found.ok_or_else(|| Error::Stale(format!("Machine/{name}")))
        };
        let (reason, note) = match step {
            Step::Create { first, failure_domain } => {
                if !first {
                    // A joining host takes its version and its components' flags from the cluster.
                    let session = seen.session.clone()?;
                    addons::prepare_join(session.client(), &self.own.spec.kubeadm_config_spec, &self.version)
                        .await?;
                }
                let mut blueprint = self.blueprint(*first, failure_domain.clone());
                if let Some(record) = seen.state.awaits_replacement() {
                    blueprint
                        .hooks
                        .insert(annotation::REMEDIATION_FOR.into(), serde_json::to_string(record)?);
                }
                return blueprint.create(ctx, self.own, 1).await;
            }
            Step::Remediate { record } => {
                // The record first, or a crash could reset the count of retries.
                let note = (annotation::REMEDIATION_IN_PROGRESS.into(), serde_json::to_string(record)?);
                *self.own = ctx.update(self.own, |own| own.annotations_mut().extend([note])).await?;
                return ctx.remediate(&**self.own, named(&record.machine)?).await;
            }
            Step::Delete { machine, why } => {
                ctx.delete(&**named(machine)?).await?;
                ("MachineDeleted", format!("deleting Machine/{machine}, because {why}"))
            }
            Step::Cordon { node } => {
                let session = seen.session.clone()?;
                let found = session.node(node).ok_or_else(|| Error::Stale(format!("Node/{node}")))?;
                let ask = |node: &mut Node| {
                    node.spec.get_or_insert_default().unschedulable = Some(true);
                    node.annotations_mut().insert(annotation::VIP_ASKED.into(), Timestamp::now().to_string());
                };
                session.update_node(&found, ask).await?;
                ("VipRequested", format!("waiting for Node/{node} to give up the VIP"))
            }
            Step::MoveLeader { from, to } => {
                self.etcd(seen)?.move_leader(from, *to).await?;
                ("EtcdLeaderMoved", format!("moved etcd's leadership from Node/{from} to member {to:x}"))
            }
            Step::RemoveMember { id, via } => {
                self.etcd(seen)?.remove_member(via, *id).await?;
                ("EtcdMemberRemoved", format!("removed etcd member {id:x}"))
            }
            Step::Fence { via } => {
                self.etcd(seen)?.add_fence(via).await?;
                (
                    "EtcdJoinsBarred",
                    "added a placeholder learner to etcd, until the deleted machine's host is off".into(),
                )
            }
            Step::Release { machine } => {
                let release =
                    |machine: &mut Machine| drop(machine.annotations_mut().remove(annotation::ETCD_HOOK));
                ctx.update(named(machine)?, release).await?;
                (
                    "MachineReleased",
                    format!("the control plane no longer needs the host of Machine/{machine}"),
                )
            }
            Step::Spare { machine, id } => {
                let found = named(machine)?;
                if Mark::of(found).is_some_and(|mark| mark.version.is_some()) {
                    // kubeadm upgrades from the cluster's configuration, as it joins from that.
                    let (session, spec) = (seen.session.clone()?, &self.own.spec.kubeadm_config_spec);
                    addons::prepare_join(session.client(), spec, &self.version).await?;
                }
                let answer = (annotation::SPARED.into(), id.clone());
                ctx.update(found, |machine| machine.annotations_mut().extend([answer])).await?;
                (
                    "MachineSpared",
                    format!("the control plane can do without Machine/{machine} during its update"),
                )
            }
            Step::Wait(_) | Step::Settled => return Ok(()),
        };
        ctx.announce(&**self.own, reason, note);
        Ok(())
    }

    /// Once every API server runs the spec's version, and not before: kube-proxy may not be newer than any.
    pub(super) async fn update_addons(&self, seen: &Seen) -> Result<Option<Blocker>> {
        let ready = seen.state.runs_its_version()
            && seen.machines.iter().all(|m| m.components.overall().is_healthy());
        let Some(session) = seen.session.as_ref().ok().filter(|_| ready) else { return Ok(None) };
        let (client, spec, own) = (session.client(), &self.own.spec.kubeadm_config_spec, &**self.own);
        // A change that was taken back may have got as far as kubeadm-config.
        addons::prepare_join(client, spec, &self.version).await?;
        if !objects::is_annotated(own, annotation::SKIP_KUBE_PROXY) {
            addons::update_kube_proxy(client, spec, &self.version).await?;
        }
        if objects::is_annotated(own, annotation::SKIP_COREDNS) {
            return Ok(None);
        }
        Ok(addons::update_coredns(client, spec).await?.err())
    }

    fn etcd<'s>(&self, seen: &'s Seen) -> Result<Etcd<'s>> {
        Ok(seen.session.as_ref().map_err(Blocker::clone)?.etcd(&self.certificates.etcd)?)
    }
}
