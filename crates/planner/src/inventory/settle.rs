//! Plain manifests, taken as the cluster that they would make.

use std::cmp::Reverse;
use std::sync::Arc;

use k8s_openapi::api::core::v1::NodeSystemInfo;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use refit_api::admission::defaulted;
use refit_api::bootstrap::KubeadmConfig;
use refit_api::cluster::{Machine, MachineDeployment, MachinePhase, MachineSpec, NodeRef};
use refit_api::common::Reference;
use refit_api::conditions::{self, Condition};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::host::HostState;
use refit_api::keys::{annotation, label};
use refit_api::metal3::Metal3Machine;

use super::{Inventory, Need, title};
use crate::host::{self, Host};
use crate::{Blocker, Code, Findings, control_plane, words};

/// Like machines of one owner.
struct Group {
    /// `Kind/name` of the control plane or MachineDeployment.
    object: String,
    /// The control plane or MachineSet.
    owner: OwnerReference,
    names: Vec<String>,
    spec: MachineSpec,
    need: Need,
    created: Timestamp,
}

impl Inventory {
    /// Gives manifests that were never applied the machines that they ask for, up to date and available,
    /// on hosts. A dump of a running cluster is left as it is. In either, a host with no status is available.
    ///
    /// It is for objects that came from files: from now on, a kind that they have none of is not missed.
    pub fn settle(&mut self) -> Findings {
        self.partial = true;
        for host in self.hosts.values_mut().filter(|host| host.state() == HostState::New) {
            if !host.annotations().contains_key(annotation::HOST_STATUS) {
                Arc::make_mut(host).status.get_or_insert_default().provisioning.state = HostState::Available;
            }
        }
        let mut findings = Findings { blockers: Vec::new(), warnings: self.omissions() };
        if self.machines.is_empty() {
            findings.blockers = self.within_limits().map_or_else(|excess| vec![excess], |()| self.populate());
        }
        findings
    }

    /// Whether one of its owners has no `hostSelector`.
    pub fn takes_any_host(&self) -> bool {
        let plane = self.control_plane.iter().map(|own| self.control_plane_need(own, None));
        let pools = self.deployments.values().map(|own| self.worker_need(own, &own.spec.template.spec));
        plane.chain(pools).any(|need| need.machine.spec.host_selector == Default::default())
    }

    /// What the files lack, and a plan would have looked at.
    fn omissions(&self) -> Vec<Blocker> {
        let running = self.control_plane.as_ref().is_some_and(|own| own.initialized());
        let dumped = !self.machines.is_empty();
        let mut pools = self.deployments.values();
        let bootstrapped = pools.any(|pool| pool.spec.template.spec.bootstrap.config_ref.is_some());
        let gaps = [
            (
                running && !dumped,
                "Machine",
                "its machines are taken to be up to date, and their hosts are guessed",
            ),
            (
                dumped && self.infrastructure.is_empty(),
                "Metal3Machine",
                "a machine's image is taken to be current",
            ),
            (
                dumped && self.configs.is_empty(),
                "KubeadmConfig",
                "a change of kubeadmConfigSpec goes unnoticed",
            ),
            (
                bootstrapped && self.config_templates.is_empty(),
                "KubeadmConfigTemplate",
                "they are taken to exist",
            ),
        ];
        let warn = |(_, kind, outcome)| {
            let message = format!("the files have no {kind}s, so {outcome}");
            Blocker::new(Code::NotChecked, title(&*self.cluster), message, "add them")
        };
        gaps.into_iter().filter(|(lacks, ..)| *lacks).map(warn).collect()
    }

    /// Returns the shortages of hosts.
    fn populate(&mut self) -> Vec<Blocker> {
        self.found_cluster();
        self.sets.clear();
        let mut serial = 0;
        let mut name = |owner: &str| {
            serial += 1;
            format!("{owner}-{serial}")
        };
        let mut groups = Vec::new();
        if let Some(own) = self.control_plane.clone() {
            groups.extend(self.control_plane_groups(&own, &mut name));
        }
        for own in self.deployments.clone().values() {
            groups.push(self.worker_group(&defaulted(None, &**own), &mut name));
        }
        // Or a pool that takes any host could take the only ones that suit another.
        groups.sort_by_key(|Group { need, .. }| {
            let selector = &need.machine.spec.host_selector;
            Reverse((
                selector.match_labels.len() + selector.match_expressions.len(),
                need.failure_domain.is_some(),
            ))
        });

        // A dump without Machines still shows their hosts as taken.
        let cluster = self.cluster.name_any();
        let ours = |host: &Host| {
            host::consumer(host).is_some() && host.labels().get(label::CLUSTER_NAME) == Some(&cluster)
        };
        let (mut running, mut free): (Vec<Host>, Vec<Host>) = self.hosts.values().cloned().partition(ours);
        running.iter_mut().for_each(Need::vacate);

        let mut shortages = Vec::new();
        for group in groups {
            let mut hosts = group.need.take(&mut running, group.names.len());
            hosts.extend(group.need.take(&mut free, group.names.len() - hosts.len()));
            if hosts.len() < group.names.len() && !self.hosts.is_empty() {
                let lacking = words::count(group.names.len() - hosts.len(), "machine");
                let shortage = match group.need.candidates(&free) {
                    Err(invalid) if invalid.code == Code::InvalidSpec => {
                        Blocker { object: group.object.clone(), ..invalid }
                    }
                    _ => Blocker::new(
                        Code::NoHostAvailable,
                        &group.object,
                        format!("the files have no matching host for {lacking} that it asks for"),
                        "add every BareMetalHost, the ones in use too",
                    ),
                };
                if !shortages.contains(&shortage) {
                    shortages.push(shortage);
                }
            }
            let mut hosts = hosts.into_iter();
            for name in &group.names {
                self.add_machine(&group, name, hosts.next());
            }
        }
        shortages
    }

    fn found_cluster(&mut self) {
        let domains = self.metal3_cluster().map(|it| it.spec.failure_domains.clone());
        let status = Arc::make_mut(&mut self.cluster).status.get_or_insert_default();
        status.initialization.infrastructure_provisioned = Some(true);
        status.initialization.control_plane_initialized = Some(true);
        if let Some(domains) = domains {
            status.failure_domains = domains;
        }
        if let Some(own) = self.control_plane.as_mut().map(Arc::make_mut) {
            let status = own.status.get_or_insert_default();
            status.initialization.control_plane_initialized = Some(true);
            status.version = Some(own.spec.version.clone());
        }
    }

    /// One for each machine, as they differ in their failure domains. The forecast reports an invalid spec.
    fn control_plane_groups(
        &mut self,
        own: &KubeadmControlPlane,
        name: &mut impl FnMut(&str) -> String,
    ) -> Vec<Group> {
        let Ok(state) = control_plane::State::of(own, &self.cluster, self.time()) else { return Vec::new() };
        let mut domains = state.failure_domains.iter().cycle();
        let mut group = |index: usize| {
            let (name, domain) = (name(&state.name), domains.next().cloned());
            let config = Self::config(own, &state.version, &name, index == 0);
            self.configs.insert(name.clone(), Arc::new(config));
            let mut spec = MachineSpec {
                cluster_name: self.cluster.name_any(),
                version: Some(state.version.to_string()),
                failure_domain: domain.clone(),
                deletion: own.spec.machine_template.spec.deletion.clone(),
                ..Default::default()
            };
            spec.bootstrap.config_ref = Some(Reference::to::<KubeadmConfig>(&name));
            Group {
                object: title(own),
                owner: owner_reference(own),
                names: vec![name],
                spec,
                need: self.control_plane_need(own, domain),
                created: self.last_rollout(&own.spec.rollout.after),
            }
        };
        (0..state.replicas).map(&mut group).collect()
    }

    fn worker_group(&mut self, own: &MachineDeployment, name: &mut impl FnMut(&str) -> String) -> Group {
        let (pool, created) = (own.name_any(), self.last_rollout(&own.spec.rollout.after));
        let mut set = Self::set(own, &pool, created);
        set.owner_references_mut().push(owner_reference(own));
        set.labels_mut().extend(own.spec.template.metadata.labels.clone());
        let need = self.worker_need(own, &own.spec.template.spec);
        set.labels_mut().extend(need.machine.labels().clone());
        let owner = owner_reference(&set);
        self.sets.insert(pool.clone(), Arc::new(set));
        let names = (0..own.spec.replicas.unwrap_or(1)).map(|_| name(&pool)).collect();
        Group { object: title(own), owner, names, spec: own.spec.template.spec.clone(), need, created }
    }

    /// The earliest time at which settled machines can have been made, so that any later `after` rolls them.
    fn last_rollout(&self, after: &Option<Time>) -> Timestamp {
        let passed = |after: &Timestamp| self.now.is_none_or(|now| *after <= now);
        after.as_ref().map(|after| after.0).filter(passed).unwrap_or_default()
    }

    fn add_machine(&mut self, group: &Group, name: &str, mut host: Option<Host>) {
        let mut infrastructure = group.need.machine.clone();
        infrastructure.metadata.name = Some(name.into());
        let mut machine = Machine::new(name, group.spec.clone());
        if let Some(host) = &mut host {
            group.need.occupy(host, name);
            Arc::make_mut(host).labels_mut().insert(label::CLUSTER_NAME.into(), self.cluster.name_any());
            infrastructure.annotations_mut().insert(annotation::HOST.into(), host::key(host));
            infrastructure.spec.provider_id = Some(format!("metal3://{}/{name}", host::key(host)));
            machine.spec.provider_id.clone_from(&infrastructure.spec.provider_id);
            self.hosts.insert(host.name_any(), host.clone());
        }
        machine.spec.infrastructure_ref = Reference::to::<Metal3Machine>(name);
        if let Some(config) = &mut machine.spec.bootstrap.config_ref {
            *config = Reference::to::<KubeadmConfig>(name);
        }
        machine.metadata.namespace = self.cluster.namespace();
        machine.metadata.creation_timestamp = Some(Time(group.created));
        machine.metadata.owner_references = Some(vec![group.owner.clone()]);
        let labels = match infrastructure.labels().contains_key(label::CONTROL_PLANE) {
            true => self.control_plane.as_ref().map(|own| &own.spec.machine_template.metadata.labels),
            false => self.sets.get(&group.owner.name).map(|set| &set.spec.template.metadata.labels),
        };
        machine.labels_mut().extend(labels.cloned().unwrap_or_default());
        machine.labels_mut().extend(infrastructure.labels().clone());

        let status = machine.status.get_or_insert_default();
        status.phase = Some(MachinePhase::Running);
        status.node_ref = Some(NodeRef { name: name.into() });
        let kubelet_version = group.spec.version.clone().unwrap_or_default();
        status.node_info = Some(NodeSystemInfo { kubelet_version, ..Default::default() });
        let holds = |type_: &str| Condition {
            type_: type_.into(),
            status: "True".into(),
            reason: type_.into(),
            message: String::new(),
            last_transition_time: Time(group.created),
            observed_generation: None,
        };
        status.conditions =
            [conditions::AVAILABLE, conditions::READY, conditions::UP_TO_DATE].map(holds).into();
        self.machines.insert(name.into(), Arc::new(machine));
        self.infrastructure.insert(name.into(), Arc::new(infrastructure));
    }
}

fn owner_reference<K: Resource<DynamicType = ()>>(owner: &K) -> OwnerReference {
    OwnerReference {
        api_version: K::api_version(&()).into(),
        kind: K::kind(&()).into(),
        name: owner.name_any(),
        controller: Some(true),
        ..Default::default()
    }
}
