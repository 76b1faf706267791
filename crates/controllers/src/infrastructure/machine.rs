//! Metal3Machine: carries out the host planner's steps.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use refit_api::cluster::{Cluster, Machine};
use refit_api::conditions::{self, Conditions};
use refit_api::host::BareMetalHost;
use refit_api::keys::{annotation, finalizer};
use refit_api::metal3::{Metal3Machine, Metal3MachineTemplate};
use refit_api::unsupported::Unsupported;
use refit_planner::host::{Host, State, Step};
use refit_planner::{Blocker, Code, deletion, host as planner};

use super::host::{self, Data};
use super::node;
use crate::kit::pool::Usable;
use crate::kit::report::{Report, Verdict};
use crate::kit::{Context, Controller, Reader, Result, in_seconds, look_again, objects};

/// Blockers give ages in minutes.
const AGE_REFRESH_SECONDS: i32 = 30;

pub async fn run(ctx: &Arc<Context>) {
    let unlinked = |own: &Metal3Machine| own.spec.provider_id.is_none();
    Controller::<Metal3Machine>::new(ctx)
        .watch(|machine: &Machine, _| objects::referenced(machine, Some(&machine.spec.infrastructure_ref)))
        .watch_spec(|cluster: &Cluster, own| own.keys_beside(cluster))
        .watch(move |cluster: &Cluster, own| own.keys_in(&cluster.into(), unlinked))
        .watch_spec(|template: &Metal3MachineTemplate, own| {
            let name = template.metadata.name.as_ref();
            own.keys(objects::namespace(template), |own| {
                own.annotations().get(annotation::CLONED_FROM_NAME) == name
            })
        })
        .watch(|host: &BareMetalHost, own| {
            own.keys(objects::namespace(host), |own| {
                planner::consumer(host) == Some(objects::name(own))
                    || own.annotations().get(annotation::HOST) == Some(&planner::key(host))
                    || !own.is_true(conditions::HOST_ASSOCIATED)
            })
        })
        .watch_workloads(move |cluster, _, own| own.keys_in(cluster, unlinked))
        .run(reconcile)
        .await;
}

struct Pass<'a> {
    ctx: &'a Context,
    own: Arc<Metal3Machine>,
    cluster: Option<Arc<Cluster>>,
    data: Option<Data>,
    host: Option<Host>,
    now: Timestamp,
}

enum Outcome {
    Ready,
    Waiting(Blocker),
    /// There is nothing to say yet, or nothing left to say it on.
    Silent,
}

async fn reconcile(own: Arc<Metal3Machine>, ctx: Arc<Context>) -> Result<Action> {
    let cluster = match objects::cluster_name(&*own) {
        Some(name) => ctx.cached().get::<Cluster>(objects::namespace(&*own), name).await?,
        None => None,
    };
    if objects::is_paused(cluster.as_deref(), &*own) {
        return ctx.report_paused(&own).await;
    }
    let now = Timestamp::now();
    let mut pass = Pass { ctx: &ctx, own, cluster, data: None, host: None, now };
    match pass.advance().await {
        Ok(Outcome::Silent) => Ok(Action::await_change()),
        Ok(Outcome::Ready) => pass.report(None).await.map(|()| Action::await_change()),
        Ok(Outcome::Waiting(blocker)) => {
            pass.report(Some(&blocker)).await?;
            Ok(look_again(now, [in_seconds(now, AGE_REFRESH_SECONDS)]))
        }
        Err(error) => {
            // A failed request does not make a running machine any less ready.
            if let Some(blocker) =
                error.blocker(&objects::title(&*pass.own)).filter(|_| !pass.own.is_true(conditions::READY))
            {
                pass.report(Some(&blocker)).await?;
            }
            Err(error)
        }
    }
}

impl Pass<'_> {
    async fn advance(&mut self) -> Result<Outcome> {
        let ctx = self.ctx;
        self.follow_cleaning_mode().await?;
        loop {
            let mut step = self.plan(ctx.cached()).await?;
            if matches!(step, Step::Deprovision(_) | Step::Release(_) | Step::Finish) {
                step = self.plan(ctx.live()).await?;
            }
            let own = self.own.clone();
            match step {
                Step::Choose(host) => {
                    let choose = |own: &mut Metal3Machine| {
                        objects::add_finalizer(own, finalizer::METAL3_MACHINE);
                        own.annotations_mut().insert(annotation::HOST.into(), planner::key(&host));
                    };
                    self.own = ctx.update(&own, choose).await?;
                }
                Step::Unchoose => {
                    self.own =
                        ctx.update(&own, |own| drop(own.annotations_mut().remove(annotation::HOST))).await?;
                }
                Step::Claim(host) | Step::Provision(host) => {
                    let Some(data) = self.data.clone() else { return Ok(Outcome::Silent) };
                    self.own = ctx
                        .update(&own, |own| objects::add_finalizer(own, finalizer::METAL3_MACHINE))
                        .await?;
                    // The planner claims only when it could provision, so one write serves for both.
                    let take = |host: &mut BareMetalHost| {
                        host::claim(host, &own);
                        host::provision(host, &own, data);
                    };
                    ctx.update(&host, take).await?;
                    // Only now is it certain that no Node with this host's label is anyone else's.
                    self.sweep(&host).await?;
                    ctx.announce(&*own, "HostClaimed", format!("provisioning {}", objects::title(&*host)));
                }
                Step::Provisioned(host) => return self.link(&host).await,
                Step::Deprovision(host) => {
                    ctx.update(&host, |host| host::deprovision(host, &own)).await?;
                    ctx.announce(
                        &*own,
                        "HostDeprovisioning",
                        format!("deprovisioning {}", objects::title(&*host)),
                    );
                }
                Step::Release(host) => {
                    if own.spec.provider_id.is_none() {
                        self.sweep(&host).await?;
                    }
                    ctx.update(&host, |host| host::release(host, &own)).await?;
                }
                Step::Finish => {
                    ctx.update(&own, |own| objects::remove_finalizer(own, finalizer::METAL3_MACHINE)).await?;
                    return Ok(Outcome::Silent);
                }
                // The Machine says that itself.
                Step::Wait(blocker) if blocker.code == Code::BootstrapDataPending => {
                    return Ok(Outcome::Silent);
                }
                Step::Wait(blocker) => return Ok(Outcome::Waiting(blocker)),
            }
        }
    }

    /// The one edit of a template that reaches the machines made from it. It is made in order to save disks
    /// from the very rollout that a new template would start.
    async fn follow_cleaning_mode(&mut self) -> Result<()> {
        let template = self.ctx.cached().cloned_from::<Metal3MachineTemplate>(&*self.own).await?;
        if let Some(mode) = template.and_then(|template| template.spec.template.spec.automated_cleaning_mode)
        {
            self.own =
                self.ctx.update(&self.own, |own| own.spec.automated_cleaning_mode = Some(mode)).await?;
        }
        Ok(())
    }

    async fn plan(&mut self, reader: Reader<'_>) -> Result<Step> {
        let machine = reader.owner::<Machine>(&*self.own).await?;
        let hosts = reader.all::<BareMetalHost>(objects::namespace(&*self.own)).await?;
        let secret = machine.as_ref().and_then(|machine| machine.spec.bootstrap.data_secret_name.as_deref());
        self.data = Data::of(&self.own, secret);
        self.host = planner::held(&self.own, &hosts).cloned();

        let hold = self.hold(machine.as_deref());
        let domain = machine.as_ref().and_then(|machine| machine.spec.failure_domain.as_deref());
        let failure_domain = domain.or(self.own.spec.failure_domain.as_deref());
        Ok(planner::plan(&State {
            machine: &self.own,
            hosts: &hosts,
            failure_domain,
            hold: hold.as_ref(),
            now: self.now,
        }))
    }

    fn hold(&self, machine: Option<&Machine>) -> Option<Blocker> {
        if objects::is_deleting(&*self.own) {
            return deletion::still_needs_host(machine?);
        }
        let wanted = machine.is_some_and(|machine| !objects::is_deleting(machine));
        if !wanted
            || self.data.is_none()
            || !self.cluster.as_ref().is_some_and(|c| c.infrastructure_provisioned())
        {
            let message = "its Machine is not ready for a host";
            Some(Blocker::new(
                Code::BootstrapDataPending,
                objects::title(&*self.own),
                message,
                "see the Machine",
            ))
        } else {
            self.own.spec.unusable(&*self.own)
        }
    }

    async fn sweep(&self, host: &Host) -> Result<()> {
        match self.cluster.as_deref().filter(|cluster| !objects::is_deleting(*cluster)) {
            Some(cluster) => node::sweep(self.ctx, cluster, host).await,
            None => Ok(()),
        }
    }

    async fn link(&mut self, host: &Host) -> Result<Outcome> {
        self.ctx.update(host, |host| host::set_cleaning(host, &self.own)).await?;
        let id = match (&self.own.spec.provider_id, &self.cluster) {
            (Some(id), _) => id.clone(),
            (None, None) => return Ok(Outcome::Silent),
            (None, Some(cluster)) => match node::link(self.ctx, cluster, &self.own, host, self.now).await? {
                Ok(id) => id,
                Err(blocker) => return Ok(Outcome::Waiting(blocker)),
            },
        };
        let link = |own: &mut Metal3Machine| {
            objects::add_finalizer(own, finalizer::METAL3_MACHINE);
            own.spec.provider_id = Some(id);
        };
        self.own = self.ctx.update(&self.own, link).await?;
        Ok(Outcome::Ready)
    }

    async fn report(&self, blocker: Option<&Blocker>) -> Result<()> {
        let edit = |own: &mut Metal3Machine| {
            let status = own.status.get_or_insert_default();
            if let Some(host) = &self.host {
                status.addresses = host::addresses(host);
                status.user_data = host.spec.user_data.clone();
            }
            if blocker.is_none() {
                status.initialization.provisioned = Some(true);
            }
            own.set(conditions::READY, Verdict::unless("Ready", blocker), self.now);
            let reason =
                if self.host.is_some() { "AssociateBareMetalHostSuccess" } else { "WaitingForBareMetalHost" };
            own.set(conditions::HOST_ASSOCIATED, Verdict::new(self.host.is_some(), reason), self.now);
            own.set_unsupported(&own.unsupported_fields(), self.now);
            own.set_paused(false, self.now);
        };
        self.ctx.report(&self.own, edit).await.map(drop)
    }
}
