//! Metal3Machine: carries out the host planner's steps.

mod status;
mod triggers;

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use refit_api::cluster::{Cluster, Machine};
use refit_api::conditions::{self, Conditions};
use refit_api::host::{BareMetalHost, HostState};
use refit_api::keys::{annotation, finalizer, label};
use refit_api::metal3::{Metal3Data, Metal3Machine, Metal3MachineTemplate};
use refit_planner::host::{Host, State, Step};
use refit_planner::{Blocker, Code, deletion, host as planner};

use super::host::{self, Data};
use super::node::Remains;
use super::{credentials, data, moving, node, reuse};
use crate::kit::pool::Usable;
use crate::kit::{Context, Error, Reader, Result, Tag, in_seconds, look_again, objects};

/// Blockers give ages in minutes.
const AGE_REFRESH_SECONDS: i32 = 30;

pub async fn run(ctx: &Arc<Context>) {
    triggers::controller(ctx).run(reconcile).await;
}

struct Pass<'a> {
    ctx: &'a Context,
    own: Arc<Metal3Machine>,
    cluster: Option<Arc<Cluster>>,
    machine: Option<Arc<Machine>>,
    data: Option<Data>,
    rendered: Option<Arc<Metal3Data>>,
    host: Option<Host>,
    /// Whether this pass took a host that was reserved for the machine's pool.
    reused: bool,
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
    let host = held(&ctx, &own).await.into_iter().next();
    if objects::is_paused(cluster.as_deref(), &*own) {
        if let Some(host) = host.filter(|_| cluster.is_some_and(|cluster| cluster.spec.paused == Some(true)))
        {
            moving::pause(&ctx, &host).await?;
        }
        return ctx.report_paused(&own).await;
    }
    let now = Timestamp::now();
    let mut pass =
        Pass { ctx: &ctx, own, cluster, machine: None, data: None, rendered: None, host, reused: false, now };
    match pass.advance().await {
        Ok(Outcome::Silent) => Ok(Action::await_change()),
        Ok(Outcome::Ready) => pass.report(None).await.map(|()| Action::await_change()),
        Ok(Outcome::Waiting(blocker)) | Err(Error::Blocked(blocker)) => {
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

async fn held(ctx: &Context, own: &Metal3Machine) -> Vec<Host> {
    ctx.find(objects::namespace(own), Tag::Consumer(objects::name(own))).await
}

impl Pass<'_> {
    async fn advance(&mut self) -> Result<Outcome> {
        let ctx = self.ctx;
        self.tend_host().await?;
        self.follow_cleaning_mode().await?;
        loop {
            let mut step = self.plan(ctx.cached(), self.cached_hosts().await).await?;
            if matches!(step, Step::Deprovision(_) | Step::Release(_) | Step::Finish) {
                step = self.plan(ctx.live(), self.live_hosts().await?).await?;
            }
            self.confirm(&step).await?;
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
                Step::Claim(host) | Step::Provision(host) => self.take(&host).await?,
                Step::Provisioned(host) => return self.link(&host).await,
                Step::Deprovision(host) => {
                    ctx.update(&host, |host| host::deprovision(host, &own)).await?;
                    ctx.announce(
                        &*own,
                        "HostDeprovisioning",
                        format!("deprovisioning {}", objects::title(&*host)),
                    );
                }
                Step::Release(host) => self.release(&host).await?,
                Step::Finish => {
                    if let Some(blocker) = data::give_up(ctx, &own).await? {
                        return Ok(Outcome::Waiting(blocker));
                    }
                    ctx.update(&own, |own| objects::remove_finalizer(own, finalizer::METAL3_MACHINE)).await?;
                    return Ok(Outcome::Silent);
                }
                // The Machine says that itself.
                Step::Wait(blocker) if blocker.code == Code::BootstrapDataPending => {
                    return Ok(Outcome::Silent);
                }
                Step::Wait(blocker) => {
                    self.sweep_again().await?;
                    return Ok(Outcome::Waiting(blocker));
                }
            }
        }
    }

    /// Reads live what the step rests on and its write is not bound to.
    async fn confirm(&self, step: &Step) -> Result<()> {
        match step {
            Step::Claim(_) | Step::Finish => self.ctx.ensure_current(&*self.own).await,
            // The answer to a claim may have been lost.
            Step::Choose(_) | Step::Unchoose
                if self.host.is_none() && planner::named(&self.own).is_some() =>
            {
                let hosts = self.live_hosts().await?;
                planner::held(&self.own, &hosts).map_or(Ok(()), |it| Err(Error::Stale(objects::title(&**it))))
            }
            _ => Ok(()),
        }
    }

    /// Looks after a host that the machine has, whichever controller claimed it.
    async fn tend_host(&mut self) -> Result<()> {
        let deleting = objects::is_deleting(&*self.own);
        // A Cluster that has yet to be seen may be paused.
        let Some(held) = self.host.as_ref().filter(|_| self.cluster.is_some() || deleting) else {
            return Ok(());
        };
        let held = self.ctx.update(held, host::keep).await?;
        if !deleting && planner::has_image(&held) {
            credentials::label(self.ctx, &held).await?;
            self.rendered = data::recall(self.ctx, &self.own).await?;
        }
        Ok(())
    }

    /// Claims the host and provisions it: in one write, unless data has to be rendered for it in between.
    async fn take(&mut self, free: &Host) -> Result<()> {
        let ctx = self.ctx;
        let (Some(machine), Some(given)) = (self.machine.clone(), self.data.clone()) else {
            return Err(Error::Stale(objects::title(&*self.own)));
        };
        let template = data::template(ctx.cached(), &self.own).await?;
        self.own =
            ctx.update(&self.own, |own| objects::add_finalizer(own, finalizer::METAL3_MACHINE)).await?;
        let (own, mut taken) = (self.own.clone(), free.clone());
        if let Some(template) = template {
            if planner::consumer(free).is_none() {
                data::ensure_unrendered(ctx, &own).await?;
            }
            taken = ctx.update(free, |host| host::claim(host, &own)).await?;
            self.claimed(free, &taken);
            self.rendered = Some(data::obtain(ctx, &template, (&machine, &own, &taken)).await?);
        }
        let leftovers = data::leftovers(ctx, &taken).await?;
        // Before the write, since its answer may take longer than the host takes to register anew.
        let remains = self.remains(&taken, Timestamp::MAX).await?;
        let provision = |host: &mut BareMetalHost| {
            host::forget(host, &leftovers);
            host::claim(host, &own);
            host::provision(host, &own, given.or_rendered(self.rendered.as_deref()));
        };
        let taken = ctx.update(&taken, provision).await?;
        self.claimed(free, &taken);
        // Only now is it certain that none of them is anyone else's.
        remains.sweep().await?;
        ctx.announce(&*own, "HostClaimed", format!("provisioning {}", objects::title(&*taken)));
        Ok(())
    }

    fn claimed(&mut self, before: &Host, after: &Host) {
        self.reused |= before.labels().contains_key(label::HOST_REUSE);
        self.host = Some(after.clone());
    }

    async fn release(&self, stopped: &Host) -> Result<()> {
        if self.own.spec.provider_id.is_none() {
            self.remains(stopped, Timestamp::MAX).await?.sweep().await?;
        }
        credentials::unlabel(self.ctx, stopped).await?;
        let keeper = match self.living_cluster() {
            Some(cluster) => reuse::is_wanted(self.ctx, &self.own).await?.then_some(cluster),
            None => None,
        };
        let release = |host: &mut BareMetalHost| {
            host::release(host);
            if let Some(cluster) = keeper {
                reuse::reserve(host, &self.own, cluster);
            }
        };
        self.ctx.update(stopped, release).await.map(drop)
    }

    fn living_cluster(&self) -> Option<&Cluster> {
        self.cluster.as_deref().filter(|cluster| !objects::is_deleting(*cluster))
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

    /// The one that the machine has, or else all that it could choose from.
    async fn cached_hosts(&self) -> Vec<Host> {
        let held = held(self.ctx, &self.own).await;
        let chooses = held.is_empty() && !objects::is_deleting(&*self.own);
        if chooses { self.ctx.find(objects::namespace(&*self.own), Tag::Any).await } else { held }
    }

    /// Any that the machine may have. A host is named on it before it is claimed, so no other can be newly its own.
    async fn live_hosts(&self) -> Result<Vec<Host>> {
        let (live, namespace) = (self.ctx.live(), objects::namespace(&*self.own));
        let Some(chosen) = planner::named(&self.own) else { return live.all(namespace).await };
        let held = held(self.ctx, &self.own).await;
        let mut hosts = Vec::new();
        for name in BTreeSet::from_iter(held.iter().map(|host| objects::name(&**host)).chain([chosen])) {
            hosts.extend(live.get(namespace, name).await?);
        }
        Ok(hosts)
    }

    async fn plan(&mut self, reader: Reader<'_>, hosts: Vec<Host>) -> Result<Step> {
        let machine = reader.owner::<Machine>(&*self.own).await?;
        let secret = machine.as_ref().and_then(|machine| machine.spec.bootstrap.data_secret_name.as_deref());
        self.data = Data::of(&self.own, secret);
        self.host = planner::held(&self.own, &hosts).cloned();
        self.machine.clone_from(&machine);

        let peers = match self.host {
            Some(_) => Vec::new(),
            None => self.ctx.find(objects::namespace(&*self.own), Tag::Pending).await,
        };
        let mut hold = self.hold(machine.as_deref());
        // A restore may have wiped an old disk to free a host, and a waiting worker would take that.
        if let Some(cluster) = self.cluster.as_ref().filter(|_| hold.is_none() && self.host.is_none())
            && machine.as_ref().is_some_and(|it| !it.is_control_plane() && !objects::is_deleting(&**it))
        {
            hold = self.ctx.cached().restoring(cluster).await?;
        }
        let domain = machine.as_ref().and_then(|machine| machine.spec.failure_domain.as_deref());
        let failure_domain = domain.or(self.own.spec.failure_domain.as_deref());
        Ok(planner::plan(&State {
            machine: &self.own,
            hosts: &hosts,
            peers: &peers,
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

    async fn remains(&self, host: &Host, before: Timestamp) -> Result<Remains> {
        match self.living_cluster() {
            Some(cluster) => Remains::of(self.ctx, cluster, host, before).await,
            None => Ok(Remains::default()),
        }
    }

    /// The first sweep may have been cut short. The host may boot at any moment, so a new Node is spared.
    async fn sweep_again(&self) -> Result<()> {
        let writing = self.host.as_ref().filter(|host| host.state() == HostState::Provisioning);
        match writing.filter(|_| self.own.spec.provider_id.is_none()) {
            Some(host) => self.remains(host, objects::created(&*self.own)).await?.sweep().await,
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
            own.spec.provider_id = Some(id.clone());
        };
        self.own = self.ctx.update(&self.own, link).await?;
        if let Some(cluster) = self.living_cluster() {
            node::sync_labels(self.ctx, cluster, host, &id).await?;
        }
        Ok(Outcome::Ready)
    }
}
