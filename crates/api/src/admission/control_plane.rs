//! KubeadmControlPlanes. Which versions may follow which depends on what runs, so the webhook adds that.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::bootstrap::CERTIFICATE_DAYS;
use super::syntax::prefix_version;
use super::{Admit, Verdict};
use crate::control_plane::{KubeadmControlPlane, KubeadmControlPlaneSpec};
use crate::metal3::Metal3MachineTemplate;

const MAX_SURGE: &str = "spec.rollout.strategy.rollingUpdate.maxSurge";

impl Admit for KubeadmControlPlane {
    fn fill_defaults(&mut self, old: Option<&Self>) {
        let spec = &mut self.spec;
        // Leaving the line out must not shrink a running control plane.
        spec.replicas.get_or_insert(old.and_then(|old| old.spec.replicas).unwrap_or(1));
        prefix_version(&mut spec.version);
        spec.rollout
            .strategy
            .get_or_insert_default()
            .rolling_update
            .max_surge
            .get_or_insert(IntOrString::Int(1));
    }

    fn check(&self, verdict: &mut Verdict) {
        let (spec, template) = (&self.spec, &self.spec.machine_template);
        verdict.version("spec.version", &spec.version);
        verdict.size(spec);
        verdict.naming(&spec.machine_naming);
        verdict.template_metadata("spec.machineTemplate.metadata", &template.metadata);
        verdict.taints("spec.machineTemplate.spec.taints", &template.spec.taints);
        let infrastructure = &template.spec.infrastructure_ref;
        verdict.reference::<Metal3MachineTemplate>(
            "spec.machineTemplate.spec.infrastructureRef",
            infrastructure,
        );
        verdict.kubeadm_spec("spec.kubeadmConfigSpec", &spec.kubeadm_config_spec);

        let validity = spec.kubeadm_config_spec.cluster_configuration.certificate_validity_period_days;
        let validity = validity.unwrap_or(CERTIFICATE_DAYS);
        if let Some(days) = spec.rollout.before.certificates_expiry_days.filter(|days| *days >= validity) {
            verdict.refuse(
                "spec.rollout.before.certificatesExpiryDays",
                format!(
                    "with {days}, and certificates that last {validity} days, the rollout would never end"
                ),
                format!("use fewer than {validity} days"),
            );
        }
    }

    fn check_change(&self, old: &Self, verdict: &mut Verdict) {
        let field = |name| format!("spec.kubeadmConfigSpec.clusterConfiguration.{name}");
        let [old, new] = [old, self].map(|plane| &plane.spec.kubeadm_config_spec.cluster_configuration);
        let why = "new machines must agree with the running ones";
        verdict.fixed(
            field("controlPlaneEndpoint"),
            &old.control_plane_endpoint,
            &new.control_plane_endpoint,
            why,
        );
        verdict.fixed(field("certificatesDir"), &old.certificates_dir, &new.certificates_dir, why);
        verdict.fixed(
            field("caCertificateValidityPeriodDays"),
            &old.ca_certificate_validity_period_days,
            &new.ca_certificate_validity_period_days,
            "a cluster's CAs are issued once",
        );
        let why = "no data moves between a local and an external etcd";
        verdict.fixed(
            field("etcd.external"),
            &old.etcd.external.is_some(),
            &new.etcd.external.is_some(),
            why,
        );
    }
}

impl Verdict {
    fn size(&mut self, spec: &KubeadmControlPlaneSpec) {
        let replicas = spec.replicas.unwrap_or(1);
        if replicas < 1 {
            let remedy = "keep at least 1; to remove the control plane, delete the Cluster";
            self.refuse("spec.replicas", format!("a cluster cannot run on {replicas} machines"), remedy);
        } else if replicas % 2 == 0 && !spec.kubeadm_config_spec.external_etcd() {
            self.refuse(
                "spec.replicas",
                format!(
                    "{replicas} is even, and such an etcd survives no more failures than one a member smaller"
                ),
                format!("use {} or {}", replicas - 1, replicas + 1),
            );
        }
        match spec.max_surge() {
            None => {
                let written =
                    spec.rollout.strategy.as_ref().map(|strategy| &strategy.rolling_update.max_surge);
                self.refuse(
                    MAX_SURGE,
                    format!(
                        "{} is neither 0 nor 1: machines are replaced one at a time",
                        serde_json::json!(written)
                    ),
                    "use 1 if there is a spare host, or else 0",
                );
            }
            Some(0) if replicas < 3 => self.refuse(
                MAX_SURGE,
                format!("0 removes a machine before adding one, which needs 3 replicas, not {replicas}"),
                "set maxSurge to 1 and provide a spare host, or run 3 replicas",
            ),
            Some(_) => {}
        }
    }
}
