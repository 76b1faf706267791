//! Taking data down, whoever began it: a machine, the garbage collector, or upstream's controller before a switch.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use refit_api::cluster::Cluster;
use refit_api::host::BareMetalHost;
use refit_api::keys::finalizer;
use refit_api::metal3::{
    DataIndex, Metal3Data, Metal3DataClaim, Metal3DataTemplate, Metal3Machine, NamespacedName,
};
use refit_planner::{Blocker, Code, host as planner};

use super::{addresses, let_go, of_claim};
use crate::kit::{Context, Controller, Kind, Result, Tag, objects};

pub async fn run(ctx: &Arc<Context>) {
    fn named<K: Kind>(from: &impl Kind, to: &Option<NamespacedName>) -> Option<ObjectRef<K>> {
        NamespacedName::name_in(to).map(|name| objects::beside(from, name))
    }
    let claims = Controller::<Metal3DataClaim>::new(ctx)
        .watch(|machine: &Metal3Machine, _| {
            objects::is_deleting(machine).then(|| objects::beside(machine, objects::name(machine)))
        })
        .watch(|data: &Metal3Data, _| named(data, &data.spec.claim))
        .watch_spec(|cluster: &Cluster, own| own.keys_beside(cluster));
    let data = Controller::<Metal3Data>::new(ctx)
        .watch(|claim: &Metal3DataClaim, own| own.keys_by(objects::namespace(claim), Tag::Deleting, |_| true))
        .watch(|host: &BareMetalHost, own| own.keys_by(objects::namespace(host), Tag::Deleting, |_| true))
        .watch_spec(|cluster: &Cluster, own| own.keys_beside(cluster));
    let templates = Controller::<Metal3DataTemplate>::new(ctx)
        .watch(|claim: &Metal3DataClaim, _| named(claim, &claim.spec.template))
        .watch(|data: &Metal3Data, _| named(data, &data.spec.template))
        .watch_spec(|cluster: &Cluster, own| own.keys_beside(cluster));
    tokio::join!(claims.run(reconcile_claim), data.run(reconcile_data), templates.run(reconcile_template));
}

async fn is_paused(ctx: &Context, object: &impl Kind) -> Result<bool> {
    let name = objects::cluster_name(object).unwrap_or_default();
    let cluster = ctx.cached().get::<Cluster>(objects::namespace(object), name).await?;
    Ok(objects::is_paused(cluster.as_deref(), object))
}

/// Whether the object is being deleted, and its owner, an `O`, has taken this finalizer off or is gone.
async fn is_let_go<O: Kind>(ctx: &Context, object: &impl Kind, finalizer: &str) -> Result<bool> {
    if !objects::is_deleting(object) || object.finalizers().is_empty() || is_paused(ctx, object).await? {
        return Ok(false);
    }
    if object.finalizers().iter().any(|known| known == finalizer) {
        let owner = ctx.live().owner::<O>(object).await?.and_then(|owner| owner.uid());
        if object.owner_references().iter().any(|known| Some(&known.uid) == owner.as_ref()) {
            return Ok(false);
        }
    }
    // The cache may show an object that is gone, and whose name another has taken.
    ctx.ensure_current(object).await.map(|()| true)
}

async fn reconcile_claim(own: Arc<Metal3DataClaim>, ctx: Arc<Context>) -> Result<Action> {
    if is_let_go::<Metal3Machine>(&ctx, &*own, finalizer::METAL3_MACHINE).await? {
        let remaining = of_claim(ctx.live(), &own).await?;
        for data in &remaining {
            let_go(&ctx, data, finalizer::METAL3_DATA_CLAIM).await?;
        }
        if remaining.is_empty() {
            finish(&ctx, &own, [finalizer::METAL3_MACHINE, finalizer::METAL3_DATA_CLAIM]).await?;
        }
    }
    Ok(Action::await_change())
}

async fn reconcile_data(own: Arc<Metal3Data>, ctx: Arc<Context>) -> Result<Action> {
    if is_let_go::<Metal3DataClaim>(&ctx, &*own, finalizer::METAL3_DATA_CLAIM).await? {
        let hosts = ctx.live().all::<BareMetalHost>(objects::namespace(&*own)).await?;
        if let Some(host) = hosts.iter().find(|host| may_run_with(host, &own)) {
            let message = format!("{} {STILL_RUNNING}", objects::title(&**host));
            ctx.update_status(&own, |own| own.status.get_or_insert_default().error_message = Some(message))
                .await?;
        } else {
            addresses::release(&ctx, &own).await?;
            finish(&ctx, &own, [finalizer::METAL3_DATA_CLAIM, finalizer::METAL3_DATA]).await?;
        }
    }
    Ok(Action::await_change())
}

const STILL_RUNNING: &str = "may still be running with its addresses";

/// What keeps data that has been let go from going.
pub(super) fn reported_blocker(data: &Metal3Data) -> Option<Blocker> {
    let message = data.status.as_ref()?.error_message.as_ref().filter(|it| it.ends_with(STILL_RUNNING))?;
    Some(Blocker::new(
        Code::HostLost,
        objects::title(data),
        message,
        "remove that host's image, which wipes it",
    ))
}

/// A machine lets go only once its host has stopped. This is for one that was removed by force, or lost its host.
fn may_run_with(host: &BareMetalHost, data: &Metal3Data) -> bool {
    let secrets =
        [(&host.spec.meta_data, &data.spec.meta_data), (&host.spec.network_data, &data.spec.network_data)];
    let has_secret = secrets.iter().any(|(used, rendered)| {
        used.as_ref().zip(rendered.as_ref()).is_some_and(|(used, rendered)| used.name == rendered.name)
    });
    let is_its =
        planner::consumer(host).is_some_and(|name| Some(name) == NamespacedName::name_in(&data.spec.claim));
    (has_secret || is_its) && !planner::is_stopped(host)
}

async fn finish<K: Kind>(ctx: &Context, own: &Arc<K>, finalizers: [&str; 2]) -> Result<()> {
    ctx.update(own, |own| finalizers.iter().for_each(|it| objects::remove_finalizer(own, it))).await.map(drop)
}

async fn reconcile_template(own: Arc<Metal3DataTemplate>, ctx: Arc<Context>) -> Result<Action> {
    if is_paused(&ctx, &*own).await? {
        return Ok(Action::await_change());
    }
    let own = ctx.update(&own, |own| objects::add_finalizer(own, finalizer::METAL3_DATA_TEMPLATE)).await?;
    let namespace = objects::namespace(&*own);
    let is_own =
        |template: &Option<NamespacedName>| NamespacedName::name_in(template) == Some(objects::name(&*own));
    let all = ctx.cached().all::<Metal3Data>(namespace).await?;
    let entry = |data: &Arc<Metal3Data>| {
        let name = NamespacedName::name_in(&data.spec.claim)?.into();
        is_own(&data.spec.template).then(|| DataIndex { index: data.spec.index.unwrap_or(0), name })
    };
    let mut indexes: Vec<_> = all.iter().filter_map(entry).collect();
    indexes.sort_by_key(|entry| entry.index);

    if objects::is_deleting(&*own) && indexes.is_empty() {
        let claims = ctx.live().all::<Metal3DataClaim>(namespace).await?;
        if !claims.iter().any(|claim| is_own(&claim.spec.template)) {
            ctx.update(&own, |own| objects::remove_finalizer(own, finalizer::METAL3_DATA_TEMPLATE)).await?;
        }
    } else if own.status.as_ref().map_or(&[][..], |status| &status.indexes) != indexes {
        let record = |own: &mut Metal3DataTemplate| {
            let status = own.status.get_or_insert_default();
            (status.indexes, status.last_updated) = (indexes, Some(Time(Timestamp::now())));
        };
        ctx.update_status(&own, record).await?;
    }
    Ok(Action::await_change())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn data_is_in_use_until_the_host_that_was_given_it_has_stopped() {
        let data = Metal3Data::new(
            "d",
            from_value(json!({"claim": {"name": "m"}, "networkData": {"name": "s"}})).unwrap(),
        );
        let consumer = json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2", "kind": "Metal3Machine", "name": "m"});
        for (spec, state, in_use) in [
            (json!({"consumerRef": consumer}), "deprovisioning", true),
            (json!({"networkData": {"name": "s"}, "image": {"url": "u"}}), "provisioned", true),
            (json!({"consumerRef": consumer, "networkData": {"name": "s"}}), "available", false),
            (json!({"networkData": {"name": "other"}, "image": {"url": "u"}}), "provisioned", false),
        ] {
            let host = json!({"metadata": {}, "spec": spec, "status": {"provisioning": {"state": state}}});
            assert_eq!(may_run_with(&from_value(host).unwrap(), &data), in_use, "{spec} {state}");
        }
    }
}
