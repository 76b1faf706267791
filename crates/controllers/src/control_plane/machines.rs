//! What the control plane writes on its Machines between steps.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use refit_api::bootstrap::KubeadmConfig;
use refit_api::cluster::{Machine, MachineSpec};
use refit_api::common::{Endpoint, Gate};
use refit_api::conditions;
use refit_api::keys::{annotation, label, label_value};
use refit_planner::control_plane::Etcd;
use refit_planner::in_place::Mark;
use refit_planner::{Health, kubeadm_config};

use super::observe::{Observed, Seen, internal_ips};
use super::{Pass, components};
use crate::kit::pool::{self, Blueprint, Naming};
use crate::kit::report::{Report, Verdict};
use crate::kit::{Result, objects};

impl Pass<'_> {
    pub(super) fn blueprint(&self, first: bool, failure_domain: Option<String>) -> Blueprint {
        let (own, template) = (&**self.own, &self.own.spec.machine_template);
        let mut identity = pool::inherited_labels(objects::name(self.cluster), own);
        identity.insert(label::CONTROL_PLANE.into(), String::new());
        identity.insert(label::CONTROL_PLANE_NAME.into(), label_value(objects::name(own)));

        let mut gates: Vec<_> = components::gates(self.stacked())
            .map(|type_| Gate { condition_type: type_.into(), polarity: None })
            .collect();
        let built_in =
            |gate: &&Gate| components::gates(self.stacked()).any(|type_| type_ == gate.condition_type);
        gates.extend(template.spec.readiness_gates.iter().filter(|gate| !built_in(gate)).cloned());
        Blueprint {
            manager: "capi-kubeadmcontrolplane",
            naming: Naming {
                template: own.spec.machine_naming.template.clone(),
                cluster: self.cluster.name_any(),
                owner: (".kubeadmControlPlane.name", own.name_any()),
            },
            identity,
            metadata: template.metadata.clone(),
            hooks: [(annotation::ETCD_HOOK.into(), String::new())].into(),
            spec: MachineSpec {
                cluster_name: self.cluster.name_any(),
                version: Some(self.version.to_string()),
                infrastructure_ref: template.spec.infrastructure_ref.clone(),
                failure_domain,
                readiness_gates: gates,
                deletion: template.spec.deletion.clone(),
                taints: template.spec.taints.clone(),
                ..Default::default()
            },
            config: Some(kubeadm_config::desired(&own.spec.kubeadm_config_spec, &self.version, first)),
        }
    }

    pub(super) async fn sync_machines(&self) -> Result<()> {
        let mut machines = self.ctx.cached().of_cluster::<Machine>(self.cluster).await?;
        machines.retain(|machine| machine.is_control_plane() && objects::is_for(&**machine, &**self.own));
        for machine in machines {
            let mut blueprint = self.blueprint(false, None);
            let replaces = machine.annotations().get_key_value(annotation::REMEDIATION_FOR);
            blueprint.hooks.extend(replaces.map(|(key, record)| (key.clone(), record.clone())));
            blueprint.sync(self.ctx, &**self.own, &machine).await?;
        }
        Ok(())
    }

    /// Records each API server's own address, and sets the conditions that are the Machines' readiness gates.
    pub(super) async fn report_machines(&self, seen: &Seen) -> Result<()> {
        for ((observed, summary), member) in
            seen.machines.iter().zip(&seen.state.machines).zip(seen.state.members())
        {
            let addresses = observed
                .node
                .as_deref()
                .map(|node| self.api_servers(observed, node))
                .filter(|all| !all.is_empty());
            let record = |machine: &mut Machine| {
                machine.annotations_mut().extend(addresses.map(|all| (annotation::API_SERVERS.into(), all)))
            };
            let machine = self.ctx.update(&observed.parts.machine, record).await?;
            // Its components are about to stop, which is no news.
            if summary.departure.is_some() {
                continue;
            }
            let member = match (&seen.state.etcd, member) {
                (Etcd::External, _) => None,
                _ if summary.joined().is_none() => Some(Health::Unknown("it has no Node".into())),
                (Etcd::Unreachable(_), _) => Some(Health::Unknown("etcd cannot be reached".into())),
                (Etcd::Stacked(_), None) => Some(Health::Failing("it has no etcd member".into())),
                (Etcd::Stacked(_), Some(member)) if member.learner => {
                    Some(Health::Failing("its member is a learner".into()))
                }
                (Etcd::Stacked(_), Some(member)) => Some(member.health.clone()),
            };
            let edit = |machine: &mut Machine| {
                machine.set(
                    conditions::UP_TO_DATE,
                    Verdict::up_to_date(summary.outdated.as_deref()),
                    self.now,
                );
                let member = member.iter().map(|health| (conditions::ETCD_MEMBER_HEALTHY, health));
                for (type_, health) in
                    observed.components.0.iter().map(|(type_, health)| (*type_, health)).chain(member)
                {
                    machine.set(type_, Verdict::of_health("Healthy", health), self.now);
                }
            };
            self.ctx.report(&machine, edit).await?;
        }
        Ok(())
    }

    /// Reads each host's certificate once, and again after `kubeadm upgrade` has renewed it. It goes on the
    /// config, from which core copies it to the Machine.
    pub(super) async fn record_certificate_expiry(&self, seen: &Seen) -> Result<()> {
        let Ok(session) = &seen.session else { return Ok(()) };
        for observed in &seen.machines {
            let (Some(config), Some(node)) = (&observed.parts.config, &observed.node) else { continue };
            if Mark::of(&observed.parts.machine).is_some_and(|mark| mark.drained && mark.version.is_some()) {
                let forget = |config: &mut KubeadmConfig| {
                    config.annotations_mut().remove(annotation::CERTIFICATES_EXPIRY);
                };
                self.ctx.update(config, forget).await?;
                continue;
            }
            if objects::is_annotated(&**config, annotation::CERTIFICATES_EXPIRY)
                || !observed.components.overall().is_healthy()
                || objects::is_deleting(&*observed.parts.machine)
            {
                continue;
            }
            match session
                .certificate_expiry(&node.name_any(), self.port(observed), &self.certificates.ca.cert)
                .await
            {
                Ok(expiry) => {
                    let note = (annotation::CERTIFICATES_EXPIRY.into(), expiry.to_string());
                    self.ctx
                        .update(config, |config: &mut KubeadmConfig| config.annotations_mut().extend([note]))
                        .await?;
                }
                // No step waits for it, and the next reconcile asks again.
                Err(error) => {
                    tracing::warn!(%error, "the expiry of a machine's certificates is not known yet")
                }
            }
        }
        Ok(())
    }

    fn api_servers(&self, observed: &Observed, node: &Node) -> String {
        let addresses = internal_ips(node).map(|ip| SocketAddr::new(ip, self.port(observed)).to_string());
        addresses.collect::<Vec<_>>().join(",")
    }

    /// The port that this machine's API server listens on, which a load balancer's need not be.
    fn port(&self, observed: &Observed) -> u16 {
        let own = observed.parts.config.as_ref().and_then(|config| {
            match &config.spec.join_configuration.control_plane {
                Some(join) => join.local_api_endpoint.bind_port,
                None => config.spec.init_configuration.local_api_endpoint.bind_port,
            }
        });
        let port =
            own.or(self.cluster.spec.cluster_network.api_server_port).unwrap_or(Endpoint::DEFAULT_PORT);
        u16::try_from(port).unwrap_or_default()
    }
}
