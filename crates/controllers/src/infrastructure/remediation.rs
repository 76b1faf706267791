//! Metal3Remediation: power-cycling the host of an unhealthy Machine.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use refit_api::cluster::{Cluster, Machine};
use refit_api::host::BareMetalHost;
use refit_api::keys::{annotation, finalizer, taint};
use refit_api::metal3::{Metal3Remediation, RemediationPhase};
use refit_planner::host::{self, Host};
use refit_planner::reboot::{Link, POWER_OFF_PREFIX, State, Step, plan};
use refit_workload::{Change, Session};

use crate::kit::{
    Cache, Context, Controller, Kind, Result, after_restore, in_seconds, look_again, objects, pool,
};

/// Nothing announces that a cluster has been lost for more than a moment.
const RECONNECT_SECONDS: i32 = 5;

pub(super) async fn run(ctx: &Arc<Context>) {
    // Requests are few and brief, and one that is made by hand has no label to find it by.
    fn all<K: Kind>(object: &K, own: &Cache<Metal3Remediation>) -> Vec<ObjectRef<Metal3Remediation>> {
        own.keys(objects::namespace(object), |_| true)
    }
    Controller::<Metal3Remediation>::new(ctx)
        .watch(all::<Machine>)
        .watch(all::<BareMetalHost>)
        .watch_spec(all::<Cluster>)
        .watch(all::<Metal3Remediation>)
        .watch_workloads(|cluster, change, own| {
            own.keys(cluster.namespace.as_deref().unwrap_or_default(), |_| {
                !matches!(change, Change::StaticPod | Change::Policy)
            })
        })
        .run(reconcile)
        .await;
}

/// What a request is about.
struct Seen {
    machine: Arc<Machine>,
    host: Host,
    peers: Vec<(Arc<Machine>, Option<Arc<Metal3Remediation>>)>,
    session: Option<Arc<Session>>,
    node: Option<Arc<Node>>,
    reconnecting: bool,
}

async fn reconcile(mut own: Arc<Metal3Remediation>, ctx: Arc<Context>) -> Result<Action> {
    let machine = ctx.cached().owner::<Machine>(&*own).await?;
    let cluster = match &machine {
        Some(machine) => ctx.cached().get(objects::namespace(&*own), &machine.spec.cluster_name).await?,
        None => None,
    };
    if objects::is_paused(cluster.as_deref(), &*own)
        || machine.is_some_and(|it| objects::is_paused(None, &*it))
    {
        return Ok(Action::await_change());
    }
    if let Some(cluster) = &cluster
        && ctx.cached().restoring(cluster).await?.is_some()
    {
        return Ok(after_restore());
    }
    let (now, mut vacated, mut live) = (Timestamp::now(), false, false);
    loop {
        let Some(seen) = observe(&ctx, live, cluster.as_deref(), &own).await? else {
            return rest(&ctx, &own).await.map(|()| Action::await_change());
        };
        let step = seen.plan(&own, vacated, now);
        let until = match step {
            Step::Wait { until } => until,
            // The Node's cache may not show the taint yet.
            Step::Rest { until } if live || own.finalizers().is_empty() => {
                rest(&ctx, &own).await.map(|()| until)?
            }
            Step::Vacate { until } => {
                vacated = seen.is_vacated().await?;
                if vacated {
                    continue;
                }
                Some(until)
            }
            Step::Hold(blocker) => {
                ctx.announce(&*own, &blocker.code.to_string(), blocker.to_string());
                None
            }
            _ if !live => {
                ctx.ensure_current(&*own).await?;
                live = true;
                continue;
            }
            // Every write wakes this again.
            step => return seen.act(&ctx, &mut own, step, now).await.map(|()| Action::await_change()),
        };
        return Ok(look_again(
            now,
            [until, in_seconds(now, RECONNECT_SECONDS).filter(|_| seen.reconnecting)],
        ));
    }
}

async fn rest(ctx: &Context, own: &Arc<Metal3Remediation>) -> Result<()> {
    ctx.update(own, |own| objects::remove_finalizer(own, finalizer::METAL3_REMEDIATION)).await.map(drop)
}

/// `None` if there is no host to reboot.
async fn observe(
    ctx: &Context,
    live: bool,
    cluster: Option<&Cluster>,
    own: &Metal3Remediation,
) -> Result<Option<Seen>> {
    let reader = if live { ctx.live() } else { ctx.cached() };
    let Some((cluster, machine)) = cluster.zip(reader.owner::<Machine>(own).await?) else { return Ok(None) };
    let namespace = objects::namespace(own);
    let is_own = |host: &Host| host::consumer(host) == Some(&machine.spec.infrastructure_ref.name);
    let Some(host) = reader.all(namespace).await?.into_iter().find(is_own) else { return Ok(None) };

    let mut peers = Vec::new();
    if machine.is_control_plane() {
        let requests = reader.all::<Metal3Remediation>(namespace).await?;
        for peer in reader.of_cluster::<Machine>(cluster).await? {
            if peer.is_control_plane() && peer.name_any() != machine.name_any() {
                let asked =
                    requests.iter().find(|request| objects::is_owned_by(&***request, &*peer)).cloned();
                peers.push((peer, asked));
            }
        }
    }
    let session = ctx.workload(cluster).await?.ok();
    let mut node =
        session.as_ref().zip(machine.spec.provider_id.as_deref()).and_then(|(it, id)| it.node_of(id));
    if live && let (Some(session), Some(cached)) = (&session, node.take()) {
        node = session.live_node(&cached.name_any()).await?.filter(|found| found.uid() == cached.uid());
    }
    Ok(Some(Seen { machine, host, peers, session, node, reconnecting: ctx.briefly_unreachable(cluster) }))
}

impl Seen {
    fn plan(&self, request: &Metal3Remediation, vacated: bool, now: Timestamp) -> Step {
        let node = match (&self.node, &self.session) {
            (Some(node), _) => Link::Found(node),
            (None, Some(_)) => Link::Missing,
            (None, None) if self.reconnecting => Link::Reconnecting,
            (None, None) => Link::Unreachable,
        };
        let peers: Vec<_> = self.peers.iter().map(|(peer, asked)| (&**peer, asked.as_deref())).collect();
        plan(&State { request, machine: &self.machine, host: &self.host, node, peers: &peers, vacated, now })
    }

    async fn is_vacated(&self) -> Result<bool> {
        let Some((session, node)) = self.session.as_ref().zip(self.node.as_ref()) else { return Ok(true) };
        Ok(session.is_vacated(&node.name_any()).await?)
    }

    async fn act(
        &self,
        ctx: &Context,
        own: &mut Arc<Metal3Remediation>,
        step: Step,
        now: Timestamp,
    ) -> Result<()> {
        let host = objects::title(&*self.host);
        let (reason, note) = match step {
            Step::Enter { phase, retries } => {
                let enter = |own: &mut Metal3Remediation| {
                    let status = own.status.get_or_insert_default();
                    (status.phase, status.retry_count) =
                        (Some(phase), Some(retries).filter(|count| *count > 0));
                    status.last_remediated = Some(Time(now));
                };
                return ctx.update_status(own, enter).await.map(drop);
            }
            Step::PowerOff => {
                *own =
                    ctx.update(own, |own| objects::add_finalizer(own, finalizer::METAL3_REMEDIATION)).await?;
                let key = format!("{POWER_OFF_PREFIX}{}", own.uid().unwrap_or_default());
                ctx.update(&self.host, |host| {
                    host.annotations_mut().extend([(key, r#"{"mode":"hard"}"#.into())])
                })
                .await?;
                ("PoweringOff", format!("powering off {host}"))
            }
            Step::PowerOn => {
                if let Some((session, node)) = self.session.as_ref().zip(self.machine.node_name()) {
                    session.end_drain(node);
                }
                let let_go = |host: &mut BareMetalHost| {
                    host.annotations_mut().retain(|key, _| !key.starts_with(POWER_OFF_PREFIX))
                };
                ctx.update(&self.host, let_go).await?;
                ("PoweringOn", format!("powering on {host}"))
            }
            Step::Taint => {
                let taint = Taint {
                    key: taint::OUT_OF_SERVICE.into(),
                    value: Some("nodeshutdown".into()),
                    effect: "NoExecute".into(),
                    time_added: Some(Time(now)),
                };
                self.edit_taints(|taints| taints.push(taint)).await?;
                ("OutOfService", format!("{host} is off, so its Node's pods and volumes may move"))
            }
            Step::Untaint => {
                self.edit_taints(|taints| taints.retain(|taint| taint.key != taint::OUT_OF_SERVICE)).await?;
                ("BackInService", format!("the Node of {host} may run pods again"))
            }
            Step::GiveUp => {
                // The host first, or the Machine's replacement could be given it again.
                let mark = (annotation::HOST_UNHEALTHY[0].into(), "capm3/UnhealthyNode".into());
                ctx.update(&self.host, |host| host.annotations_mut().extend([mark])).await?;
                ctx.report(&self.machine, |machine| pool::hand_to_owner(machine, now)).await?;
                let phase = Some(RemediationPhase::DeletingMachine);
                ctx.update_status(own, |own| own.status.get_or_insert_default().phase = phase).await?;
                (
                    "GaveUp",
                    format!(
                        "rebooting has not helped: {host} is marked unhealthy, and its Machine left to its owner"
                    ),
                )
            }
            Step::Vacate { .. } | Step::Hold(_) | Step::Wait { .. } | Step::Rest { .. } => return Ok(()),
        };
        ctx.announce(&**own, reason, note);
        Ok(())
    }

    async fn edit_taints(&self, edit: impl FnOnce(&mut Vec<Taint>)) -> Result<()> {
        let Some((session, node)) = self.session.as_ref().zip(self.node.as_ref()) else { return Ok(()) };
        let edit = |node: &mut Node| edit(node.spec.get_or_insert_default().taints.get_or_insert_default());
        Ok(session.update_node(node, edit).await?)
    }
}
