//! One host's way through baremetal-operator's states.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{FutureExt, Stream, StreamExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::watch_object;
use kube::{Api, ResourceExt};
use refit_api::host::{self, BareMetalHost, BareMetalHostStatus, HostState, Nic, Operation};
use refit_api::keys::annotation;
use refit_planner::model::host::{Demand, on_completion, on_demand};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::{Knobs, Outcome, Site, Written, config_drive};

/// baremetal-operator waits minutes before it tries again.
const RETRY: Duration = Duration::from_secs(5);

enum Progress {
    Done,
    /// Nothing to do until the host or its knobs change.
    Idle,
    Wait(Duration),
}

struct Host {
    site: Arc<Site>,
    api: Api<BareMetalHost>,
    name: String,
    object: BareMetalHost,
    knobs: watch::Sender<Knobs>,
    /// The truth, since nothing else writes a host's status.
    status: BareMetalHostStatus,
    reported: BareMetalHostStatus,
    entered: Instant,
}

/// Follows the BareMetalHost of this name, and after its deletion any namesake.
pub(super) async fn manage(
    site: Arc<Site>,
    api: Api<BareMetalHost>,
    name: String,
    knobs: watch::Sender<Knobs>,
) {
    let versions = watch_object(api.clone(), &name).default_backoff();
    let mut versions = pin!(versions.filter_map(|version| std::future::ready(version.ok())));
    while let Some(version) = versions.next().await {
        let Some(object) = version else { continue };
        let status = object.status.clone().unwrap_or_default();
        let mut host = Host {
            site: site.clone(),
            api: api.clone(),
            name: name.clone(),
            object,
            knobs: knobs.clone(),
            reported: status.clone(),
            status,
            entered: Instant::now(),
        };
        host.follow(&mut versions).await;
        // A move takes a host's finalizer away with its deletion, so the host runs on.
        if !host.object.annotations().contains_key(annotation::DELETE_FOR_MOVE)
            && let Err(error) = site.hardware.power_off(&name).await
        {
            eprintln!("cannot power off the deleted host {name}: {error:#}");
        }
    }
}

impl Host {
    /// Returns when the BareMetalHost is deleted.
    async fn follow(&mut self, versions: &mut (impl Stream<Item = Option<BareMetalHost>> + Unpin)) {
        let mut turned = self.knobs.subscribe();
        loop {
            let pause = match self.step().await {
                Progress::Done => Duration::ZERO,
                Progress::Wait(pause) => pause,
                Progress::Idle => Duration::MAX,
            };
            let mut timer = pin!(sleep(pause).fuse());
            loop {
                tokio::select! {
                    biased;
                    Some(version) = versions.next() => {
                        let Some(version) = version else { return };
                        let before = std::mem::replace(&mut self.object, version);
                        // The echo of a status write must not cut short the pause after an error.
                        if before.spec != self.object.spec || before.annotations() != self.object.annotations() {
                            break;
                        }
                    }
                    _ = turned.changed() => break,
                    () = &mut timer => break,
                }
            }
        }
    }

    fn is_paused(&self) -> bool {
        self.object.annotations().contains_key(annotation::HOST_PAUSED)
    }

    async fn step(&mut self) -> Progress {
        if self.is_paused() {
            return Progress::Idle;
        }
        if let Err(error) = self.restore().await {
            eprintln!("cannot restore the status of {}: {error:#}", self.name);
            return Progress::Wait(RETRY);
        }
        let state = self.status.provisioning.state;
        let demand = Demand {
            online: self.object.spec.online,
            wanted: self.object.spec.image.as_ref().map(|image| image.url.as_str()),
            written: self.status.provisioning.image.as_ref().map(|image| image.url.as_str()),
        };
        let progress = match on_demand(state, demand) {
            Some(next) => self.enter(next),
            None => match self.work(state).await {
                Ok(Progress::Done) => on_completion(state).map_or(Progress::Idle, |next| self.enter(next)),
                Ok(unfinished) => {
                    self.clear_error();
                    unfinished
                }
                Err(error) => self.fail(state, &error),
            },
        };
        // Work must not run ahead of what consumers can see.
        while let Err(error) = self.report().await {
            if matches!(&error, kube::Error::Api(status) if status.is_not_found()) {
                return Progress::Idle;
            }
            eprintln!("cannot write the status of {}: {error}", self.name);
            sleep(RETRY).await;
        }
        progress
    }

    /// A host that has no status takes the one in its annotation, as after a move. Any host loses that annotation.
    async fn restore(&mut self) -> Result<()> {
        let Some(saved) = self.object.annotations().get(annotation::HOST_STATUS) else { return Ok(()) };
        if self.reported == BareMetalHostStatus::default() {
            self.status = serde_json::from_str(saved)?;
            // The annotation leaves the hardware out, which a move carries in a HardwareData.
            self.inspect().await?;
            self.report().await?;
        }
        self.remove_annotation(annotation::HOST_STATUS).await
    }

    /// A reboot annotation with a key keeps the host off until its owner removes it. The plain one lasts
    /// until the host is off.
    async fn follow_power(&mut self, knobs: &Knobs) -> Result<()> {
        let rebooting = self
            .object
            .annotations()
            .keys()
            .any(|key| key.split('/').next() == Some(annotation::HOST_REBOOT));
        self.power(self.object.spec.online && !knobs.power_lost && !rebooting).await?;
        self.report().await?;
        self.remove_annotation(annotation::HOST_REBOOT).await
    }

    async fn remove_annotation(&self, key: &str) -> Result<()> {
        if self.object.annotations().contains_key(key) {
            let patch = Patch::Merge(json!({"metadata": {"annotations": {key: null}}}));
            self.api.patch(&self.name, &PatchParams::default(), &patch).await?;
        }
        Ok(())
    }

    async fn work(&mut self, state: HostState) -> Result<Progress> {
        let knobs = self.knobs.borrow().clone();
        match state {
            HostState::Inspecting => self.inspect().await?,
            HostState::Available => self.status.powered_on = self.object.spec.online,
            HostState::Provisioning if holds(&knobs.provisioning)? => return Ok(Progress::Idle),
            HostState::Provisioning => match knobs.write_delay.saturating_sub(self.entered.elapsed()) {
                Duration::ZERO => self.provision().await?,
                left => return Ok(Progress::Wait(left)),
            },
            HostState::Provisioned => self.follow_power(&knobs).await?,
            HostState::Deprovisioning => {
                let left = knobs.power_off_delay.saturating_sub(self.entered.elapsed());
                if self.status.powered_on && !left.is_zero() {
                    return Ok(Progress::Wait(left));
                }
                self.power(false).await?;
                self.site.configure(&self.name, Vec::new());
                if holds(&knobs.deprovisioning)? {
                    return Ok(Progress::Idle);
                }
                self.site.hardware.wipe(&self.name).await?;
            }
            _ => {}
        }
        Ok(Progress::Done)
    }

    async fn inspect(&mut self) -> Result<()> {
        let nics = self.site.hardware.inspect(&self.name).await?.into_iter();
        let nics = nics.map(|nic| Nic {
            name: Some(nic.name),
            mac: Some(nic.mac),
            ip: Some(nic.address.to_string()),
        });
        self.status.hardware =
            Some(host::Hardware { hostname: Some(self.name.clone()), nics: nics.collect() });
        Ok(())
    }

    async fn provision(&mut self) -> Result<()> {
        let wanted = self.object.spec.image.clone().context("the host has no image")?;
        let drive = config_drive::for_host(&self.api.clone().into_client(), &self.object).await?;
        let image = self.site.images.fetch(&wanted).await.context("Image provisioning failed")?;
        // An earlier attempt may have got half way.
        self.power(false).await?;
        self.site.hardware.wipe(&self.name).await?;
        self.site.hardware.write(&self.name, &image, &drive).await?;
        self.site.configure(&self.name, drive.addresses());
        self.site.written.lock().push(Written { host: self.name.clone(), url: wanted.url });
        self.power(true).await
    }

    async fn power(&mut self, on: bool) -> Result<()> {
        let hardware = &self.site.hardware;
        if on { hardware.power_on(&self.name) } else { hardware.power_off(&self.name) }.await?;
        self.status.powered_on = on;
        Ok(())
    }

    fn enter(&mut self, next: HostState) -> Progress {
        let now = Some(Time(Timestamp::now()));
        let BareMetalHostStatus { provisioning, operation_history: history, .. } = &mut self.status;
        match provisioning.state {
            HostState::Provisioning => history.provision.end.clone_from(&now),
            HostState::Deprovisioning => {
                history.deprovision.end.clone_from(&now);
                provisioning.image = None;
            }
            _ => {}
        }
        match next {
            HostState::Provisioning => {
                history.provision = Operation { start: now, end: None };
                provisioning.image.clone_from(&self.object.spec.image);
            }
            HostState::Deprovisioning => {
                history.deprovision = Operation { start: now, end: None };
                self.knobs.send_if_modified(|knobs| std::mem::take(&mut knobs.power_lost));
            }
            _ => {}
        }
        provisioning.state = next;
        self.entered = Instant::now();
        self.clear_error();
        Progress::Done
    }

    fn clear_error(&mut self) {
        self.status.operational_status = Some("OK".into());
        self.status.error_type = None;
        self.status.error_message.clear();
        self.status.error_count = 0;
    }

    fn fail(&mut self, state: HostState, error: &anyhow::Error) -> Progress {
        let kind = match state {
            HostState::Inspecting => "inspection error",
            HostState::Provisioned => "power management error",
            _ => "provisioning error",
        };
        self.status.operational_status = Some("error".into());
        self.status.error_type = Some(kind.into());
        self.status.error_message = format!("{error:#}");
        self.status.error_count += 1;
        Progress::Wait(RETRY)
    }

    async fn report(&mut self) -> kube::Result<()> {
        if self.status != self.reported {
            // baremetal-operator's CRD requires these two.
            let mut status = json!(self.status);
            status["provisioning"]["ID"] = json!(self.name);
            status["operationalStatus"] = json!(self.status.operational_status.as_deref().unwrap_or("OK"));
            let status =
                json!({"apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost", "status": status});
            let params = PatchParams::apply("baremetal-operator").force();
            self.api.patch_status(&self.name, &params, &Patch::Apply(status)).await?;
            self.reported = self.status.clone();
        }
        Ok(())
    }
}

fn holds(outcome: &Outcome) -> Result<bool> {
    match outcome {
        Outcome::Succeed => Ok(false),
        Outcome::Hold => Ok(true),
        Outcome::Fail(message) => bail!("{message}"),
    }
}
