//! What wakes a Metal3Machine.

use std::sync::Arc;

use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use refit_api::cluster::{Cluster, Machine};
use refit_api::conditions::{self, Conditions};
use refit_api::host::BareMetalHost;
use refit_api::ipam::{IpClaim, contract};
use refit_api::keys::annotation;
use refit_api::metal3::{
    Metal3Cluster, Metal3Data, Metal3DataClaim, Metal3DataTemplate, Metal3Machine, Metal3MachineTemplate,
};
use refit_planner::host as planner;
use refit_planner::node::provider_id;
use refit_workload::Change;

use crate::infrastructure::node;
use crate::kit::{Cache, Context, Controller, Kind, Tag, objects};

type Keys = Vec<ObjectRef<Metal3Machine>>;

pub fn controller(ctx: &Arc<Context>) -> Controller<Metal3Machine> {
    let hosts = ctx.cache::<BareMetalHost>();
    Controller::<Metal3Machine>::new(ctx)
        .watch(|machine: &Machine, _| objects::referenced(machine, Some(&machine.spec.infrastructure_ref)))
        .watch_cluster_milestones()
        // For the end of a restore.
        .watch(|cluster: &Cluster, own| {
            let is_its = |own: &Metal3Machine| objects::cluster_name(own) == Some(objects::name(cluster));
            own.keys_by(objects::namespace(cluster), Tag::Pending, |own| is_its(own) && seeks_host(own))
        })
        .watch(|cluster: &Metal3Cluster, own| own.keys_beside(cluster))
        .watch_spec(|template: &Metal3MachineTemplate, own| {
            let name = template.metadata.name.as_ref();
            own.keys(objects::namespace(template), |own| {
                own.annotations().get(annotation::CLONED_FROM_NAME) == name
            })
        })
        .watch(|host: &BareMetalHost, own| {
            let namespace = objects::namespace(host);
            let suits = |own: &Metal3Machine| own.spec.host_selector.matches(host.labels()).unwrap_or(false);
            let mut keys = own.keys_by(namespace, Tag::Pending, |own| seeks_host(own) && suits(own));
            keys.extend(own.keys_by(namespace, Tag::Chose(&planner::key(host)), |_| true));
            keys.extend(consumer(host));
            keys
        })
        .watch_spec(|template: &Metal3DataTemplate, own| own.keys(objects::namespace(template), awaits_data))
        .watch(|claim: &Metal3DataClaim, _| Some(objects::beside(claim, objects::name(claim))))
        .watch(|data: &Metal3Data, _| objects::owner_key(data))
        .watch(claimant::<IpClaim>(ctx))
        .watch(claimant::<contract::IpAddressClaim>(ctx))
        .watch_workloads(move |cluster, change, own| match change {
            Change::Connection => own.keys_in(cluster, |_| true),
            Change::Node(node) => {
                let namespace = cluster.namespace.as_deref().unwrap_or_default();
                let named = node::host_uids(node).flat_map(|uid| hosts.find(namespace, Tag::Uid(uid)));
                let mut keys = Vec::from_iter(named.filter_map(|host| consumer(&host)));
                if let Some(id) = provider_id(node) {
                    // A machine that has its Node is woken for that Node's labels.
                    keys.extend(own.keys_in_by(cluster, Tag::ProviderId(id)));
                    // A kubelet or a cloud provider may have given it the ID, which ends in the machine's name.
                    keys.extend(id.rsplit('/').next().map(|name| ObjectRef::new(name).within(namespace)));
                }
                keys
            }
            Change::StaticPod | Change::Drain(_) | Change::Policy => Vec::new(),
        })
}

fn consumer(host: &BareMetalHost) -> Option<ObjectRef<Metal3Machine>> {
    planner::consumer(host).map(|name| objects::beside(host, name))
}

fn seeks_host(own: &Metal3Machine) -> bool {
    !own.is_true(conditions::HOST_ASSOCIATED)
}

fn awaits_data(own: &Metal3Machine) -> bool {
    own.spec.data_template.is_some() && !own.is_true(conditions::METAL3_DATA_READY)
}

/// The machine that a claim on an address is for. One that is going may have a name that any other waits for.
fn claimant<K: Kind>(ctx: &Context) -> impl Fn(&K, &Cache<Metal3Machine>) -> Keys + use<K> {
    let all_data = ctx.cache::<Metal3Data>();
    move |claim, own| {
        let namespace = objects::namespace(claim);
        if objects::is_deleting(claim) {
            return own.keys(namespace, awaits_data);
        }
        let data = objects::owner_name::<Metal3Data>(claim).and_then(|name| all_data.get(namespace, name));
        data.and_then(|data| objects::owner_key(&*data)).into_iter().collect()
    }
}
