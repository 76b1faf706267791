//! The updater's loop.

use std::convert::Infallible;
use std::mem;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::sleep;

use super::host::Host;
use super::labels::{self, Check, Labels};
use super::node::{LONGEST_WATCH, Visit, Write};
use super::packages::{Backend, Packages};
use super::permit::{self, Here, Verdict};
use super::protocol::Phase;
use super::state::{Store, Update};
use super::steps::Steps;
use super::{Args, report};
use crate::api::Access;
use crate::log::{Trouble, say};

/// After a check or a step that did not go well. A host that has just booted may have had no network yet.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub struct Rounds<'a> {
    args: &'a Args,
    access: &'a Access,
    host: &'a Host,
    store: &'a Store,
    backend: Backend,
    /// What the checks have found.
    found: Labels,
    next_check: Instant,
    was_under_way: bool,
    stuck: Option<Stuck>,
    troubles: Troubles,
}

/// A step that keeps failing.
struct Stuck {
    /// The first. Later ones are only logged, so that retries write nothing to the Node.
    cause: String,
    /// It grows, to spare a mirror that a whole cluster is waiting for.
    pause: Duration,
}

#[derive(Default)]
struct Troubles {
    refresh: Trouble,
    survey: Trouble,
    api: Trouble,
    watch: Trouble,
    step: Trouble,
}

impl<'a> Rounds<'a> {
    pub fn new(
        args: &'a Args,
        access: &'a Access,
        host: &'a Host,
        store: &'a Store,
        backend: Backend,
    ) -> Self {
        Self {
            args,
            access,
            host,
            store,
            backend,
            found: Labels::new(),
            next_check: Instant::now(),
            was_under_way: false,
            stuck: None,
            troubles: Troubles::default(),
        }
    }

    pub async fn run(mut self) -> Result<Infallible> {
        loop {
            let earlier = self.store.load()?;
            let under_way = earlier.as_ref().is_some_and(Update::is_under_way);
            self.check(under_way).await;
            let visit = self.confer(earlier.clone()).await;
            self.troubles.api.note(&visit);
            match self.store.load()? {
                Some(update) if update.is_under_way() && update.phase != Phase::Downloaded => {
                    drop(visit);
                    self.step(update).await;
                }
                update if update != earlier => self.stuck = None,
                _ => self.wait(visit.ok(), under_way).await,
            }
        }
    }

    fn packages(&self, backend: Backend) -> Packages<'a> {
        Packages { backend, host: self.host, scratch: self.store.scratch() }
    }

    /// Not during an update, whose packages might drop out of refreshed lists.
    async fn check(&mut self, under_way: bool) {
        let just_ended = mem::replace(&mut self.was_under_way, under_way) && !under_way;
        if just_ended {
            // So that the labels clear in the write that reports the end, and no slow mirror delays it.
            self.survey().await;
        } else if !under_way && Instant::now() >= self.next_check {
            let refreshed = self.packages(self.backend).refresh().await;
            self.troubles.refresh.note(&refreshed);
            let check = match (self.survey().await, refreshed) {
                (_, Err(_)) => Check::Offline,
                (false, Ok(())) => Check::Failed,
                (true, Ok(())) => Check::Ok,
            };
            self.found.extend(labels::of_check(check));
            let longest = if check == Check::Ok { Duration::MAX } else { LONGEST_PAUSE };
            self.next_check = Instant::now() + self.args.interval.min(longest);
        }
    }

    /// Returns whether it worked. If not, the labels stay: not knowing of a fix is not the same as having it.
    async fn survey(&mut self) -> bool {
        let findings = self.packages(self.backend).survey().await.context("cannot tell which updates wait");
        self.troubles.survey.note(&findings);
        findings.map(|findings| self.found.extend(labels::of_findings(&findings))).is_ok()
    }

    /// Reads the Node live, acts on its permit, and brings its labels and report up to date.
    async fn confer(&self, mut update: Option<Update>) -> Result<Visit> {
        let mut visit = Visit::begin(self.access).await?;
        let here = Here { node_uid: visit.node.uid(), boot_id: &self.host.boot_id()? };
        let (mut refusal, mut write) = (None, Write::Anyway);
        match permit::judge(visit.node.permit(), here, update.as_ref()) {
            Verdict::CarryOn => {}
            Verdict::Refuse(why) => refusal = Some(report::refusing(why)),
            Verdict::Begin(permit) => {
                update = Some(self.record(Update::begin(permit, self.backend, update))?)
            }
            Verdict::Abandon(why) => {
                update = update.map(|it| self.record(it.enter(Phase::Abandoned).saying(why))).transpose()?;
            }
            // The Node hears of it first, and only if the permit still stands. So a manager that withdraws the
            // permit from a Node which reports `Downloaded` knows that nothing will be installed.
            Verdict::Apply => {
                (update, write) = (update.map(|it| it.enter(Phase::Installing)), Write::IfUnchanged)
            }
        }
        let own = update.as_ref().filter(|update| update.permit.node_uid == visit.node.uid());
        let stuck = self.stuck.as_ref().map(|stuck| stuck.cause.as_str());
        let report = refusal.or(own.map(|update| report::of(update, stuck)));
        let mut labels = labels::of_host(self.host, update.as_ref())?;
        labels.extend(self.found.clone());
        visit.say(&labels, report.as_ref(), write).await?;
        if let (Write::IfUnchanged, Some(update)) = (write, update) {
            self.record(update)?;
        }
        Ok(visit)
    }

    async fn step(&mut self, update: Update) {
        let steps = Steps {
            args: self.args,
            host: self.host,
            store: self.store,
            packages: self.packages(update.backend),
            folder: self.store.folder_of(&update),
        };
        let outcome = steps.take(update).await.and_then(|next| self.record(next));
        self.troubles.step.note(&outcome);
        match outcome {
            Ok(_) => self.stuck = None,
            Err(error) => {
                let stuck =
                    self.stuck.get_or_insert(Stuck { cause: format!("{error:#}"), pause: self.args.retry });
                sleep(stuck.pause).await;
                stuck.pause = LONGEST_PAUSE.min(stuck.pause * 2);
            }
        }
    }

    fn record(&self, update: Update) -> Result<Update> {
        self.store.save(&update)?;
        let message = update.message.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
        say(format_args!("update {} is in phase {:?}{message}", update.permit.id, update.phase));
        Ok(update)
    }

    async fn wait(&mut self, visit: Option<Visit>, under_way: bool) {
        let until_check = self.next_check.saturating_duration_since(Instant::now());
        let longest = if under_way { LONGEST_WATCH } else { LONGEST_WATCH.min(until_check) };
        if let Some(visit) = visit {
            if visit.has_written {
                return;
            }
            let watched = visit.until_changed(longest).await;
            self.troubles.watch.note(&watched);
            if watched.is_ok() {
                return;
            }
        }
        sleep(self.args.retry).await;
    }
}
