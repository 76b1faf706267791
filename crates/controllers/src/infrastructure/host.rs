//! What each step writes on a BareMetalHost.

use k8s_openapi::api::core::v1::{ObjectReference, SecretReference};
use kube::{Resource, ResourceExt};
use refit_api::common::{Address, AddressType};
use refit_api::host::{BareMetalHost, HostImage};
use refit_api::keys::{annotation, label};
use refit_api::metal3::{Metal3Data, Metal3Machine};
use refit_planner::reboot::POWER_OFF_PREFIX;
use refit_planner::restore;

use super::{data, moving};
use crate::kit::{Kind, objects};

/// The Secrets that go on a host's config drive.
#[derive(Clone, Default)]
pub struct Data {
    pub user: Option<SecretReference>,
    pub meta: Option<SecretReference>,
    pub network: Option<SecretReference>,
}

impl Data {
    /// `None` until there is user data. Secrets are always taken from the machine's own namespace.
    pub fn of(machine: &Metal3Machine, bootstrap_secret: Option<&str>) -> Option<Self> {
        let local = |name: &str| SecretReference { name: Some(name.into()), namespace: machine.namespace() };
        let own = |reference: &Option<SecretReference>| Some(local(reference.as_ref()?.name.as_deref()?));
        let user = own(&machine.spec.user_data).or_else(|| bootstrap_secret.map(local))?;
        Some(Self {
            user: Some(user),
            meta: own(&machine.spec.meta_data),
            network: own(&machine.spec.network_data),
        })
    }

    /// Takes the rendered Secrets where the machine names none itself.
    pub fn or_rendered(self, rendered: Option<&Metal3Data>) -> Self {
        let Some(data) = rendered else { return self };
        let local = |secret: &Option<SecretReference>| {
            Some(SecretReference { namespace: data.namespace(), ..secret.clone()? })
        };
        let meta = self.meta.or_else(|| local(&data.spec.meta_data));
        Self { meta, network: self.network.or_else(|| local(&data.spec.network_data)), ..self }
    }

    fn attach(self, host: &mut BareMetalHost) {
        (host.spec.user_data, host.spec.meta_data, host.spec.network_data) =
            (self.user, self.meta, self.network);
    }
}

pub fn consumer_reference<K: Kind>(consumer: &K) -> ObjectReference {
    ObjectReference {
        api_version: Some(K::api_version(&()).into()),
        kind: Some(K::kind(&()).into()),
        name: consumer.meta().name.clone(),
        namespace: consumer.namespace(),
        ..Default::default()
    }
}

pub fn claim(host: &mut BareMetalHost, machine: &Metal3Machine) {
    host.spec.consumer_ref = Some(consumer_reference(machine));
    host.labels_mut().remove(label::HOST_REUSE);
    if let Some(cluster) = objects::cluster_name(machine) {
        host.labels_mut().insert(label::CLUSTER_NAME.into(), cluster.into());
    }
    keep(host);
}

/// What holds for every host that a machine has, while its cluster is not paused.
pub fn keep(host: &mut BareMetalHost) {
    moving::resume(host);
    // Older releases of Metal3's provider own the host, and garbage collection would delete it with its owner.
    host.owner_references_mut().retain(|owner| owner.kind != Metal3Machine::kind(&()));
}

/// Image and data go in one write, so that the host cannot boot unconfigured.
pub fn provision(host: &mut BareMetalHost, machine: &Metal3Machine, mut data: Data) {
    host.spec.image = machine.spec.image.clone().map(|image| HostImage {
        url: image.url,
        checksum: image.checksum,
        checksum_type: image.checksum_type,
        format: image.disk_format,
    });
    host.spec.custom_deploy = machine.spec.custom_deploy.clone();
    // What the operator put on the host itself, such as its static addresses, stands unless replaced.
    data.meta = data.meta.or(host.spec.meta_data.take());
    data.network = data.network.or(host.spec.network_data.take());
    data.attach(host);
    host.spec.online = true;
    set_cleaning(host, machine);
}

pub fn forget(host: &mut BareMetalHost, secrets: &[String]) {
    for reference in [&mut host.spec.meta_data, &mut host.spec.network_data] {
        reference.take_if(|secret| secret.name.as_ref().is_some_and(|name| secrets.contains(name)));
    }
}

pub fn set_cleaning(host: &mut BareMetalHost, machine: &Metal3Machine) {
    host.spec.automated_cleaning_mode =
        machine.spec.automated_cleaning_mode.or(host.spec.automated_cleaning_mode);
}

pub fn deprovision(host: &mut BareMetalHost, machine: &Metal3Machine) {
    set_cleaning(host, machine);
    (host.spec.image, host.spec.custom_deploy) = (None, None);
    let rendered = data::secret_names(machine).map(Some);
    let hosts_own = |secret: &SecretReference, given: &Option<_>| {
        given.is_none() && !(machine.spec.data_template.is_some() && rendered.contains(&secret.name))
    };
    let meta = host.spec.meta_data.take().filter(|secret| hosts_own(secret, &machine.spec.meta_data));
    let network =
        host.spec.network_data.take().filter(|secret| hosts_own(secret, &machine.spec.network_data));
    Data { user: None, meta, network }.attach(host);
    host.spec.online = host.spec.disable_power_off == Some(true);
}

pub fn release(host: &mut BareMetalHost) {
    host.spec.consumer_ref = None;
    host.labels_mut().remove(label::CLUSTER_NAME);
    // A remediation or a restore that was cut short would keep the host off under its next machine.
    let keeps_off =
        |key: &str| [POWER_OFF_PREFIX, restore::POWER_OFF_PREFIX].iter().any(|it| key.starts_with(it));
    host.annotations_mut().retain(|key, _| key != annotation::BLOCK_MOVE && !keeps_off(key));
}

/// From inspection, so the host may run with others.
pub fn addresses(host: &BareMetalHost) -> Vec<Address> {
    let Some(hardware) = host.status.as_ref().and_then(|status| status.hardware.as_ref()) else {
        return Vec::new();
    };
    let ips = hardware.nics.iter().map(|nic| (AddressType::InternalIP, &nic.ip));
    let names = [AddressType::Hostname, AddressType::InternalDNS].map(|type_| (type_, &hardware.hostname));
    ips.chain(names)
        .filter_map(|(type_, address)| {
            Some(Address { type_, address: address.clone().filter(|a| !a.is_empty())? })
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hosts_own_network_data_outlasts_the_machines_on_it() {
        let secret = |name: &str| Some(SecretReference { name: Some(name.into()), namespace: None });
        let (mut host, mut machine) = (BareMetalHost::default(), Metal3Machine::default());
        host.spec.network_data = secret("static");
        machine.spec.meta_data = secret("names");

        provision(&mut host, &machine, Data::of(&machine, Some("boot")).unwrap());
        let drive = |host: &BareMetalHost| {
            [host.spec.user_data.clone(), host.spec.meta_data.clone(), host.spec.network_data.clone()]
        };
        assert_eq!(drive(&host), [secret("boot"), secret("names"), secret("static")]);
        deprovision(&mut host, &machine);
        assert_eq!(drive(&host), [None, None, secret("static")]);
    }

    #[test]
    fn a_machines_own_secret_wins_over_the_rendered_one_and_neither_stays_on_the_host() {
        let secret = |name: &str| Some(SecretReference { name: Some(name.into()), namespace: None });
        let (mut host, mut machine) = (BareMetalHost::default(), Metal3Machine::new("m", Default::default()));
        (machine.spec.data_template, machine.spec.meta_data) = (Some(Default::default()), secret("names"));
        let mut rendered = Metal3Data::default();
        (rendered.spec.meta_data, rendered.spec.network_data) =
            (secret("m-metadata"), secret("m-networkdata"));

        provision(
            &mut host,
            &machine,
            Data::of(&machine, Some("boot")).unwrap().or_rendered(Some(&rendered)),
        );
        assert_eq!(
            [&host.spec.meta_data, &host.spec.network_data],
            [&secret("names"), &secret("m-networkdata")]
        );
        deprovision(&mut host, &machine);
        assert_eq!([host.spec.meta_data, host.spec.network_data], [None, None]);
    }

    #[test]
    fn a_released_host_is_kept_off_only_by_others() {
        let mut host = BareMetalHost::default();
        let keys = [format!("{POWER_OFF_PREFIX}1"), "reboot.metal3.io/repairs".into()];
        host.annotations_mut().extend(keys.clone().map(|key| (key, String::new())));
        release(&mut host);
        assert!(host.annotations().keys().eq(&keys[1..]));
    }

    #[test]
    fn a_held_host_is_not_left_for_the_garbage_collector_to_delete_with_its_machine() {
        let mut host = BareMetalHost::default();
        objects::add_owner(&mut host, &Metal3Machine::new("m", Default::default()), true);
        keep(&mut host);
        assert_eq!(host.owner_references(), []);
    }
}
