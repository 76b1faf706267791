//! MachineSet: carries out the planner's steps, and passes in-place changes on to its Machines.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use refit_api::bootstrap::KubeadmConfigTemplate;
use refit_api::cluster::{Cluster, Machine, MachineDeployment, MachineSet};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::keys::{annotation, finalizer, label, label_value};
use refit_api::unsupported::Unsupported;
use refit_planner::machine_set::{Part, State, Step, asks, max_in_flight, plan, size};
use refit_planner::policy::{Ask, Asker};
use refit_planner::{Blocker, Code, Replica, revision};
use refit_workload::Change;

use super::workers;
use crate::kit::pool::{self, Blueprint, Naming, Tally};
use crate::kit::report::Report;
use crate::kit::{Context, Controller, Reader, Result, objects};

pub async fn run(ctx: &Arc<Context>) {
    Controller::<MachineSet>::new(ctx)
        .paced()
        .watch(|machine: &Machine, own| match objects::owner_key(machine) {
            Some(owner) => vec![owner],
            None if objects::controller_of(machine).is_none() => own.keys_beside(machine),
            None => Vec::new(),
        })
        .watch_spec(|cluster: &Cluster, own| {
            own.keys(objects::namespace(cluster), |set| set.spec.cluster_name == objects::name(cluster))
        })
        .watch(|control_plane: &KubeadmControlPlane, own| own.keys_beside(control_plane))
        .watch_host_templates(|own| Some(&own.spec.template.spec.infrastructure_ref))
        .watch_template::<KubeadmConfigTemplate>(|own| own.spec.template.spec.bootstrap.config_ref.as_ref())
        .watch_part(
            |it: &MachineDeployment| {
                (it.metadata.generation, it.annotations().get(annotation::ASKS).cloned())
            },
            |deployment, own| own.keys_beside(deployment),
        )
        .watch_permits()
        .watch_workloads(|key, change, own| own.keys_in(key, |_| matches!(change, Change::Connection)))
        .run(reconcile)
        .await;
}

async fn reconcile(mut set: Arc<MachineSet>, ctx: Arc<Context>) -> Result<Action> {
    let cluster = ctx.cached().get::<Cluster>(objects::namespace(&*set), &set.spec.cluster_name).await?;
    if objects::is_paused(cluster.as_deref(), &*set) {
        return ctx.report_paused(&set).await;
    }
    let outcome = match cluster.as_deref() {
        Some(cluster) if !objects::is_deleting(&*set) => {
            let mut asks = Vec::new();
            let outcome = advance(&ctx, cluster, &mut set, &mut asks).await;
            ctx.ask(cluster, &mut set, asks, outcome).await
        }
        cluster => {
            let home = (set.spec.cluster_name.as_str(), cluster);
            match workers::wind_up::<Machine, _>(&ctx, &set, home, finalizer::MACHINE_SET).await {
                Ok(None) => return Ok(Action::await_change()),
                waiting => waiting,
            }
        }
    };
    let machines = match &cluster {
        Some(cluster) => ctx.cached().owned::<Machine>(cluster, &*set).await?,
        None => Vec::new(),
    };
    let tally = Tally::of(&machines);
    ctx.conclude(&set, outcome, |set, blocker| report(set, &tally, blocker, Timestamp::now())).await?;
    Ok(Action::await_change())
}

async fn advance(
    ctx: &Context,
    cluster: &Cluster,
    set: &mut Arc<MachineSet>,
    asked: &mut Vec<Ask>,
) -> Result<Option<Blocker>> {
    let edit = |set: &mut MachineSet| {
        objects::add_finalizer(set, finalizer::MACHINE_SET);
        set.labels_mut().insert(label::CLUSTER_NAME.into(), cluster.name_any());
        if objects::controller_of(set).is_none() {
            objects::add_to_cluster(set, cluster);
        }
    };
    *set = ctx.update(set, edit).await?;
    let blueprint = blueprint(cluster, set);
    blueprint.resume(ctx, set).await?;
    for machine in ctx.cached().of_cluster::<Machine>(cluster).await? {
        if !machine.is_control_plane() && workers::claims(&**set, &set.spec.selector, &*machine) {
            blueprint.sync(ctx, &**set, &machine).await?;
        }
    }

    let (mut step, mut machines) = decide(ctx, ctx.cached(), cluster, set, asked).await?;
    if matches!(step, Step::Create { .. } | Step::Delete { .. } | Step::Remediate { .. }) {
        ctx.ensure_current(&**set).await?;
        (step, machines) = decide(ctx, ctx.live(), cluster, set, asked).await?;
    }
    if !matches!(step, Step::Create { .. }) {
        Blueprint::abandon(ctx, set).await?;
    }
    match step {
        Step::Create { count } => blueprint.create(ctx, set, count).await?,
        Step::Delete { machines: doomed } => {
            for machine in machines.iter().filter(|machine| doomed.contains(&machine.name_any())) {
                ctx.delete(&**machine).await?;
                ctx.announce(&**set, "MachineDeleted", format!("deleting {}", objects::title(&**machine)));
            }
        }
        Step::Remediate { machines: doomed } => {
            for machine in machines.iter().filter(|machine| doomed.contains(&machine.name_any())) {
                ctx.remediate(&**set, machine).await?;
            }
        }
        // A MachineDeployment reads its Machines' blockers itself, which spares this set a write for each.
        Step::Wait(blocker) => {
            ctx.defer_remediation(&machines, Some(&blocker)).await?;
            let own = objects::controller_of(&**set).is_none()
                || blocker.code == Code::RemediationHeld
                || !asked.is_empty()
                || machines.len() < size(set.spec.replicas);
            return Ok(own.then_some(blocker));
        }
        Step::Settled => {}
    }
    Ok(None)
}

async fn decide(
    ctx: &Context,
    reader: Reader<'_>,
    cluster: &Cluster,
    set: &MachineSet,
    asked: &mut Vec<Ask>,
) -> Result<(Step, Vec<Arc<Machine>>)> {
    let mut machines = reader.of_cluster::<Machine>(cluster).await?;
    machines.retain(|machine| {
        !machine.is_control_plane() && workers::claims(set, &set.spec.selector, &**machine)
    });
    let disabled =
        set.annotations().get(annotation::DISABLE_MACHINE_CREATE).is_some_and(|value| value == "true");
    let hold = if disabled || objects::is_deleting(cluster) {
        let message = "it is being phased out, and creates no Machines";
        Some(Blocker::new(
            Code::MachineDeleting,
            objects::title(set),
            message,
            "wait for its owner to scale it down",
        ))
    } else {
        workers::hold(ctx, reader, (cluster, set), &set.spec.template.spec, false).await?
    };
    let mut state = State {
        replicas: size(set.spec.replicas),
        order: set.spec.deletion.order.unwrap_or_default(),
        machines: machines.iter().map(|machine| Replica::of(machine)).collect(),
        hold,
        leave: reader.leave(cluster, Asker::of(set)).await?,
        ..Default::default()
    };
    let ailing = state.machines.iter().any(Replica::awaits_remediation);
    if ailing {
        state.unreachable = ctx.workload(cluster).await?.err();
    }
    if (ailing || state.leave.is_governed()) && objects::owner_name::<MachineDeployment>(set).is_some() {
        // Until its deployment has been read, nothing says that a Machine may go.
        state.part = Part::Old(Vec::new());
        if let Some(deployment) = reader.owner::<MachineDeployment>(set).await? {
            let sets = reader.owned::<MachineSet>(cluster, &*deployment).await?;
            let current = revision::current(&deployment, sets.iter().map(|set| &**set), Timestamp::now());
            let is_current = current.map(|current| objects::name(current) == objects::name(set));
            state.superseded = is_current == Some(false);
            state.part = match is_current {
                Some(true) => Part::Current(size(deployment.spec.replicas)),
                Some(false) | None => Part::Old(Asker::of(&*deployment).asked),
            };
            state.leave = state.leave.on_behalf_of(&*deployment);
            state.max_in_flight = Some(max_in_flight(&deployment));
        }
    }
    *asked = asks(&state);
    Ok((plan(&state), machines))
}

fn blueprint(cluster: &Cluster, set: &MachineSet) -> Blueprint {
    let mut identity = set.spec.selector.match_labels.clone().unwrap_or_default();
    identity.extend(pool::inherited_labels(objects::name(cluster), set));
    identity.insert(label::SET_NAME.into(), label_value(objects::name(set)));
    identity.extend(
        set.labels().get_key_value(label::DEPLOYMENT_NAME).map(|(key, value)| (key.clone(), value.clone())),
    );
    Blueprint {
        manager: "capi-machineset",
        naming: Naming {
            template: set.spec.machine_naming.template.clone(),
            cluster: cluster.name_any(),
            owner: (".machineSet.name", set.name_any()),
        },
        identity,
        metadata: set.spec.template.metadata.clone(),
        hooks: BTreeMap::new(),
        spec: set.spec.template.spec.clone(),
        config: None,
    }
}

fn report(set: &mut MachineSet, tally: &Tally, blocker: Option<&Blocker>, now: Timestamp) {
    let status = set.status.get_or_insert_default();
    status.selector = workers::selector_text(&set.spec.selector);
    // What upstream left here would go stale.
    status.deprecated = Default::default();
    status.observed_generation = set.metadata.generation;
    pool::copy_counts!(tally => status);
    tally.report(set, set.spec.replicas.unwrap_or(1), now);
    set.set_waiting(blocker, now);
    set.set_unsupported(&set.unsupported_fields(), now);
}
