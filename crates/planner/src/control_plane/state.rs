//! What the control-plane planner is told.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use refit_api::bootstrap::KubeadmConfig;
use refit_api::control_plane::{ControlPlaneRemediation, KubeadmControlPlane, RemediationRecord};
use refit_api::keys::annotation;
use refit_api::metal3::Metal3Machine;
use refit_api::{Version, cluster};

use super::Vip;
use super::seats::Seats;
use crate::cause::Sort;
use crate::deletion::Stage;
use crate::in_place::imaged_version;
use crate::membership::{Member, Membership};
use crate::policy::Leave;
use crate::{Blocker, Cause, Code, Health, Replica, kubeadm_config};

#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub name: String,
    pub replicas: usize,
    pub max_surge: usize,
    pub version: Version,
    pub failure_domains: Vec<String>,
    /// Whether there has ever been a cluster.
    pub initialized: bool,
    pub machines: Vec<Machine>,
    pub etcd: Etcd,
    pub oldest_worker: Option<Version>,
    /// Why no machine could be created now, such as a missing template.
    pub hold: Option<Blocker>,
    pub retries: ControlPlaneRemediation,
    /// The remediation that it last recorded as begun.
    pub remediating: Option<RemediationRecord>,
    pub leave: Leave,
    pub now: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Etcd {
    Stacked(Membership),
    External,
    /// The cluster or its etcd did not answer, so nothing is known.
    Unreachable(Blocker),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    pub replica: Replica,
    pub version: Option<Version>,
    /// Why it must be replaced.
    pub outdated: Option<String>,
    pub failure_domain: Option<String>,
    /// Addresses that its etcd member may have in its peer URL.
    pub addresses: Vec<String>,
    pub progress: Progress,
    /// `None` unless it is being deleted.
    pub departure: Option<Departure>,
    /// The remediation that it was created for.
    pub replaces: Option<RemediationRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Hostless,
    /// It has a host and no Node. It may have an etcd member, even a voter.
    Joining,
    Joined(Joined),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joined {
    pub node: String,
    /// The Node is gone, or its kubelet has fallen silent.
    pub silent: bool,
    /// Its static pods, and what kubeadm puts on its Node.
    pub components: Health,
    pub vip: Vip,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// The drain, or somebody else's hook, is not done.
    Draining,
    /// Only the control plane's own hook holds it.
    AtHook,
    /// Nothing holds it any more. Its host may still be running.
    Released,
}

impl State {
    /// What the control plane and its Cluster say themselves, with no machine yet.
    pub fn of(
        own: &KubeadmControlPlane,
        cluster: &cluster::Cluster,
        now: Timestamp,
    ) -> Result<Self, Blocker> {
        let invalid = |message: &str, remedy| {
            Blocker::new(
                Code::InvalidSpec,
                format!("KubeadmControlPlane/{}", own.name_any()),
                message,
                remedy,
            )
        };
        let version = own.spec.version.parse::<Version>();
        let version = version.map_err(|error| invalid(&error.to_string(), "correct spec.version"))?;
        let max_surge = own.spec.max_surge();
        let max_surge =
            max_surge.ok_or_else(|| invalid("maxSurge is neither 0 nor 1", "set it to one of them"))?;
        let replicas = usize::try_from(own.spec.replicas.unwrap_or(1)).ok().filter(|replicas| *replicas > 0);
        let replicas = replicas.ok_or_else(|| {
            invalid("it asks for no replicas", "ask for one or more, or delete the Cluster")
        })?;
        let domains = cluster.status.iter().flat_map(|status| &status.failure_domains);
        Ok(Self {
            name: own.name_any(),
            replicas,
            max_surge: max_surge as usize,
            version,
            failure_domains: domains
                .filter(|d| d.control_plane == Some(true))
                .map(|d| d.name.clone())
                .collect(),
            initialized: own.initialized(),
            machines: Vec::new(),
            etcd: match own.spec.kubeadm_config_spec.external_etcd() {
                true => Etcd::External,
                false => Etcd::Stacked(Membership::default()),
            },
            oldest_worker: None,
            hold: None,
            retries: own.spec.remediation.clone(),
            remediating: RemediationRecord::read(own, annotation::REMEDIATION_IN_PROGRESS),
            leave: Leave::default(),
            now,
        })
    }

    pub fn title(&self) -> String {
        format!("KubeadmControlPlane/{}", self.name)
    }

    /// Each machine's etcd member, in the order of `machines`.
    pub fn members(&self) -> Vec<Option<&Member>> {
        let seats = self.seats();
        self.machines.iter().map(|machine| seats.of(machine)).collect()
    }

    /// Whether every machine has joined at the spec's version, so that add-ons may follow.
    pub fn runs_its_version(&self) -> bool {
        let there =
            |machine: &Machine| machine.joined().is_some() && machine.version.as_ref() == Some(&self.version);
        !self.machines.is_empty()
            && self.machines.iter().all(|machine| there(machine) && machine.outdated.is_none())
    }

    pub(super) fn seats(&self) -> Seats<'_> {
        match &self.etcd {
            Etcd::Stacked(membership) => Seats::assign(&self.machines, membership),
            Etcd::External | Etcd::Unreachable(_) => Seats::default(),
        }
    }
}

impl Machine {
    pub fn joined(&self) -> Option<&Joined> {
        match &self.progress {
            Progress::Joined(joined) => Some(joined),
            Progress::Hostless | Progress::Joining => None,
        }
    }

    /// Whether kubeadm may still be at work on its host. A Node does not rule that out: a kubelet that
    /// talks to the cluster's endpoint registers before its etcd member is added.
    pub(super) fn may_yet_join(&self) -> bool {
        self.joined().is_none_or(|joined| !joined.components.is_healthy())
    }
}

impl Departure {
    pub fn of(machine: &cluster::Machine) -> Option<Self> {
        machine.metadata.deletion_timestamp.as_ref()?;
        let hooks =
            machine.annotations().keys().filter(|key| key.starts_with(annotation::PRE_TERMINATE_HOOK_PREFIX));
        let drained = Stage::of(machine) == Some(Stage::WaitingForPreTerminateHook);
        Some(if !machine.annotations().contains_key(annotation::ETCD_HOOK) {
            Self::Released
        } else if drained && hooks.count() == 1 {
            Self::AtHook
        } else {
            Self::Draining
        })
    }
}

/// Why a machine must be replaced, if it must. What cannot be read counts as a match: doubt wipes no host.
pub fn outdated(
    control_plane: &KubeadmControlPlane,
    version: &Version,
    parts: (&cluster::Machine, Option<&Metal3Machine>, Option<&KubeadmConfig>),
    now: Timestamp,
) -> Option<String> {
    causes(control_plane, version, parts, now).next().map(|cause| cause.why)
}

/// Every reason why it is [`outdated`], with the fields.
pub fn causes(
    control_plane: &KubeadmControlPlane,
    version: &Version,
    (machine, infrastructure, config): (&cluster::Machine, Option<&Metal3Machine>, Option<&KubeadmConfig>),
    now: Timestamp,
) -> impl Iterator<Item = Cause> + use<> {
    let spec = &control_plane.spec;
    let by_version = || {
        let own = machine.spec.parsed_version().filter(|own| own != version)?;
        Some(Cause::new(
            format!("its version is {own}, not {version}"),
            "spec.version",
            format!("{own} to {version}"),
        ))
    };
    let by_template = || {
        let (wanted, annotations) =
            (&spec.machine_template.spec.infrastructure_ref, infrastructure?.annotations());
        let (name, kind) = (
            annotations.get(annotation::CLONED_FROM_NAME)?,
            annotations.get(annotation::CLONED_FROM_GROUP_KIND)?,
        );
        (*name != wanted.name || *kind != wanted.group_kind()).then(|| {
            let field = "spec.machineTemplate.spec.infrastructureRef";
            Cause::new(
                format!("it was made from {name}, not {wanted}"),
                field,
                format!("{name} to {}", wanted.name),
            )
        })
    };
    let by_config = || {
        // What a version alone adds to a config is no difference between the two.
        let version = imaged_version(machine).unwrap_or_else(|| version.clone());
        let field = kubeadm_config::difference(&spec.kubeadm_config_spec, &version, &config?.spec)?;
        Some(Cause::new(
            format!("kubeadmConfigSpec differs at {field}"),
            format!("spec.kubeadmConfigSpec.{field}"),
            "changed",
        ))
    };
    let by_time = || {
        let after = spec.rollout.after.as_ref()?.0;
        (machine.creation_timestamp()?.0 < after && after <= now)
            .then(|| Cause::new("it predates rollout.after", "spec.rollout.after", after))
    };
    let by_certificates = || {
        let margin =
            SignedDuration::from_hours(24 * i64::from(spec.rollout.before.certificates_expiry_days?));
        let expiry = machine.status.as_ref()?.certificates_expiry_date.as_ref()?.0;
        (expiry.duration_since(now) < margin).then(|| {
            let why = format!("its certificates expire at {expiry}");
            Cause::new(&why, "spec.rollout.before.certificatesExpiryDays", &why)
        })
    };
    let (by_version, by_template) =
        (by_version().map(|it| it.of(Sort::Version)), by_template().map(|it| it.of(Sort::Template)));
    [by_version, by_template, by_config(), by_time(), by_certificates()].into_iter().flatten()
}
