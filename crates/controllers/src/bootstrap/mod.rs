//! The bootstrap role: each KubeadmConfig gets a Secret with its host's user data, once, and a join
//! token that works from then until the host has joined. If the host reports that it cannot, the config
//! says why.

mod data;
mod lock;
mod reports;
mod restore;
mod rights;
mod token;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::jiff::Timestamp;

use kube::runtime::controller::Action;
use refit_api::bootstrap::KubeadmConfig;
use refit_api::cluster::{Cluster, Machine};
use refit_api::conditions::{self, Conditions};
use refit_planner::{Blocker, Code, join};
use refit_workload::Change;

use self::reports::Reports;
use crate::kit::report::{Report, Verdict};
use crate::kit::{Context, Controller, Error, Kind, Result, Tag, objects};

/// How often to look again at bad input. It may be in a Secret without the cluster's label, and those
/// are not watched.
const SECRET_POLL: Duration = Duration::from_secs(10);

pub async fn run(ctx: Arc<Context>) {
    let (wake, news) = futures::channel::mpsc::unbounded();
    let reports = Arc::new(Reports::new(wake));
    let listening = reports.clone();
    Controller::<KubeadmConfig>::new(&ctx)
        .wake_on(news)
        // One without the finalizer goes without being reconciled again.
        .watch(move |config: &KubeadmConfig, own| {
            if own.get(objects::namespace(config), objects::name(config)).is_none() {
                listening.forget(config);
            }
            None
        })
        .watch_cluster_milestones()
        .watch(|lock: &ConfigMap, own| own.keys_beside(lock))
        // One without data is a host's user data, which no other config reads.
        .watch(|secret: &Secret, own| match secret.data {
            Some(_) => own.keys_by(objects::namespace(secret), Tag::Pending, |_| true),
            None => Vec::from_iter(objects::owner_key(secret)),
        })
        .watch(|machine: &Machine, own| {
            // Those that are pending may be waiting for this one to give up the init lock.
            let cluster = objects::cluster_key(machine).filter(|_| machine.is_control_plane());
            let mut keys = cluster.map(|it| own.keys_in_by(&it, Tag::Pending)).unwrap_or_default();
            keys.extend(objects::referenced(machine, machine.spec.bootstrap.config_ref.as_ref()));
            keys
        })
        .watch_workloads(|cluster, change, own| match change {
            Change::Connection => own.keys_in(cluster, |_| true),
            _ => Vec::new(),
        })
        .run(|config, ctx| reconcile(config, ctx, reports.clone()))
        .await;
}

async fn reconcile(config: Arc<KubeadmConfig>, ctx: Arc<Context>, reports: Arc<Reports>) -> Result<Action> {
    let machine = ctx.cached().owner::<Machine>(&*config).await?;
    let cluster_name = machine.as_ref().map(|machine| machine.spec.cluster_name.as_str());
    let cluster = match cluster_name.or(objects::cluster_name(&*config)) {
        Some(name) => ctx.cached().get::<Cluster>(objects::namespace(&*config), name).await?,
        None => None,
    };
    if objects::is_paused(cluster.as_deref(), &*config) {
        reports.forget(&config);
        return ctx.report_paused(&config).await;
    }
    if objects::is_deleting(&*config) || machine.as_deref().is_some_and(objects::is_deleting) {
        reports.forget(&config);
        return token::revoke(&ctx, &config, cluster.as_deref()).await;
    }
    let (Some(machine), Some(cluster)) = (machine, cluster) else {
        reports.forget(&config);
        return Ok(Action::await_change());
    };
    if is_initialized(&cluster) {
        lock::release(&ctx, &cluster).await?;
    }

    let mut config = config;
    let outcome = data::ensure(&ctx, &mut config, &machine, &cluster).await;
    let secret = match outcome {
        Ok(secret) => secret,
        Err(error) => return fail(&ctx, &config, error).await,
    };
    let failure = reports.failure(&ctx, &config, &machine, &cluster).await?;
    let config = report(&ctx, &config, secret, &machine, failure).await?;
    if join::is_complete(&machine) {
        token::revoke(&ctx, &config, Some(&cluster)).await
    } else if machine.node_name().is_some() {
        // kubeadm may yet fail, and what is left of the token's life is enough to say so.
        Ok(Action::await_change())
    } else {
        token::keep_alive(&ctx, &config, &cluster).await
    }
}

async fn fail(ctx: &Context, config: &Arc<KubeadmConfig>, error: Error) -> Result<Action> {
    if let Some(blocker) =
        error.blocker(&objects::title(&**config)).filter(|_| config.tags().contains(&Tag::Pending))
    {
        ctx.report(config, |config| set_conditions(config, Some(&blocker), None)).await?;
    }
    match error {
        Error::Blocked(blocker) if blocker.code.is_routine() => Ok(Action::await_change()),
        Error::Blocked(_) => Ok(Action::requeue(SECRET_POLL)),
        error => Err(error),
    }
}

async fn report(
    ctx: &Context,
    config: &Arc<KubeadmConfig>,
    secret: String,
    machine: &Machine,
    failure: Option<Blocker>,
) -> Result<Arc<KubeadmConfig>> {
    let ignored =
        machine.spec.parsed_version().map(|version| refit_kubeadm::config::ignored(&config.spec, &version));
    ctx.report(config, |config| {
        let status = config.status.get_or_insert_default();
        status.data_secret_name = Some(secret);
        status.initialization.data_secret_created = Some(true);
        set_conditions(config, None, failure.as_ref());
        let ignored = ignored.filter(|fields| !fields.is_empty());
        let warning =
            ignored.map(|fields| format!("kubeadm before 1.31 has no place for {}", fields.join(", ")));
        config.set_warning(conditions::UNSUPPORTED_FIELDS, warning, Timestamp::now());
    })
    .await
}

/// `blocker` is why there is no data, and `failure` why the host has not joined with it.
fn set_conditions(config: &mut KubeadmConfig, blocker: Option<&Blocker>, failure: Option<&Blocker>) {
    let now = Timestamp::now();
    config.status.get_or_insert_default().observed_generation = config.metadata.generation;
    config.set(conditions::READY, Verdict::unless("Ready", blocker.or(failure)), now);
    config.set(conditions::DATA_SECRET_AVAILABLE, Verdict::unless("Available", blocker), now);
    let certificates = match blocker {
        Some(blocker) if blocker.code != Code::CertificatesMissing => Verdict::new(None, "NotChecked"),
        _ => Verdict::unless("Available", blocker),
    };
    config.set(conditions::CERTIFICATES_AVAILABLE, certificates, now);
    config.set_paused(false, now);
}

fn is_initialized(cluster: &Cluster) -> bool {
    cluster.control_plane_initialized() || cluster.is_true(conditions::CONTROL_PLANE_INITIALIZED)
}
