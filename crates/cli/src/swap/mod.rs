//! `refit swap`. Unlike an upgrade, it is carried out by this command: the manager only sees pools being scaled.

mod desk;
mod flags;
mod follow;
mod text;

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use kube::ResourceExt;
use refit_api::cluster::Cluster;
use refit_controllers::survey;
use refit_planner::inventory::{Inventory, is};
use refit_planner::swap::{self, Answers, Direction, Holdings, Outlook, Phase, Record, State, Wish};
use refit_planner::{Blocker, Findings, words};
use serde::Deserialize;

use self::desk::Desk;
pub use self::flags::Args;
use self::follow::{Course, Follower};
use crate::hints::Hints;
use crate::output::{self, BLOCKED, Format, plain};
use crate::{confirm, plan, version};

struct Session<'a> {
    args: &'a Args,
    desk: Desk<'a>,
    hints: Hints,
}

pub async fn run(args: &Args) -> Result<ExitCode> {
    let client = args.connect.client().await?;
    if !args.dry_run {
        version::ensure_compatible(&client).await?;
    }
    let hints = Hints::new(&args.connect, client.default_namespace(), &args.cluster);
    let mut session = Session { args, desk: Desk::new(client, &args.cluster), hints };
    session.run().await
}

impl Session<'_> {
    async fn run(&mut self) -> Result<ExitCode> {
        let (args, wish) = (self.args, self.args.wish()?);
        let management = self.desk.management().await?;
        let inventory = Inventory::new(&args.cluster, management.all().map(|item| &**item))?;
        let Some(stored) = Record::of(&inventory.cluster)? else {
            if let Some(old) = predecessor(&management, &args.cluster) {
                bail!(
                    "Cluster/{} is the new cluster of a swap. Remedy: name the old one, {old}",
                    args.cluster
                );
            }
            let Some(wish) = wish else {
                bail!(
                    "Cluster/{} is not being swapped. Remedy: begin with --to and --endpoint",
                    args.cluster
                );
            };
            return self.begin(&inventory, wish, management).await;
        };
        let direction = match wish {
            _ if args.finish => return self.finish(State::new(&args.cluster, stored, management)?).await,
            Some(wish) => {
                ensure!(
                    Record::begin(&inventory, wish, String::new())?.has_goal_of(&stored),
                    "a swap to Cluster/{} at {} is under way, with other flags than these. Remedy: leave them out \
                     to go on with it, or end it with --back and then --finish",
                    stored.name,
                    stored.version
                );
                Direction::Forward
            }
            None if args.back => Direction::Back,
            None => stored.direction(),
        };
        let record = stored.steered(direction, &args.acknowledge);
        if args.dry_run || record != stored {
            let mut state = State::new(&args.cluster, record.clone(), management)?;
            self.desk.look_into(&mut state).await;
            let outlook = Outlook::of(&state, None);
            self.say(&text::outlook(&outlook, &self.hints))?;
            if args.dry_run {
                return self.conclude(&outlook, "Nothing was changed.");
            }
            self.agree(&state, &outlook)?;
            self.desk.store(Some(&stored), &record).await?;
        }
        self.carry_out(&record).await
    }

    async fn begin(&mut self, inventory: &Inventory, wish: Wish, management: Holdings) -> Result<ExitCode> {
        let options = plan::image_checks(self.args.skip_image_checks, &self.args.image_ca)?;
        let id = std::iter::repeat_with(fastrand::lowercase).take(8).collect();
        let mut state = State::new(&self.args.cluster, Record::begin(inventory, wish, id)?, management)?;
        self.desk.look_into(&mut state).await;
        let wanted = swap::wanted(&state);
        let (images, apis) =
            tokio::join!(survey::images::ask(&wanted, &options), self.desk.deprecated_apis());
        let outlook = Outlook::of(&state, Some(&Answers { images, apis }));
        self.say(&text::outlook(&outlook, &self.hints))?;
        match outlook.findings.blockers.len() {
            0 if self.args.dry_run => self.conclude(&outlook, "The swap can run. Nothing was changed."),
            0 => {
                self.agree(&state, &outlook)?;
                self.desk.store(None, &state.record).await?;
                self.carry_out(&state.record).await
            }
            _ => self.conclude(&outlook, "The swap is blocked. Nothing was changed."),
        }
    }

    fn agree(&self, state: &State, outlook: &Outlook) -> Result<()> {
        let ((from, to), wiped) =
            (state.names(), outlook.hosts.iter().filter(|it| it.from.is_some()).count());
        self.args
            .consent
            .ask(&format!("Move {from} to {to} as shown, and wipe {}?", words::count(wiped, "host")), false)
    }

    async fn carry_out(&mut self, record: &Record) -> Result<ExitCode> {
        self.say(
            &self
                .hints
                .spell("\nThe swap moves while this command runs. If it ends, `refit swap` goes on.\n"),
        )?;
        let Some((stuck, Some(state))) = self.follow(Course::Move, record).await? else {
            return Ok(output::INTERRUPTED.into());
        };
        let outlook = Outlook { findings: self.show(stuck)?, ..Outlook::of(&state, None) };
        let (from, to) = state.names();
        let verdict = match (outlook.phase, outlook.direction) {
            (Phase::Moved, Direction::Forward) => format!(
                "All has moved to {to}. Delete {from} with `refit swap --finish`, or return with `refit swap --back`."
            ),
            (Phase::Moved, Direction::Back) => {
                format!("All is back in {to}. Delete {from} with `refit swap --finish`.")
            }
            _ => "The swap can go no further. See to the above, and then run `refit swap` again.".into(),
        };
        self.conclude(&outlook, &verdict)
    }

    async fn finish(&mut self, mut state: State) -> Result<ExitCode> {
        let (args, (doomed, heir)) = (self.args, state.names());
        // What has been confirmed once is only followed.
        let is_intact = state.from().is_some_and(|from| !from.is_deleting());
        let mut findings = Findings::default();
        if is_intact {
            self.desk.look_into(&mut state).await;
            findings = swap::losses(&state, &args.acknowledge);
            let machines =
                words::count(state.from().map_or(0, |from| from.inventory.machines.len()), "machine");
            self.say(
                &(plain(&format!(
                    "Delete Cluster/{doomed} and wipe the hosts of its {machines}. Cluster/{heir} stays."
                )) + "\n"),
            )?;
            self.say(&text::findings(&findings, &self.hints))?;
        }
        let outlook = Outlook { findings, ..Outlook::of(&state, None) };
        if args.dry_run || !outlook.findings.blockers.is_empty() {
            return self.conclude(&outlook, "Nothing was changed.");
        }
        if is_intact {
            confirm::by_name(
                &doomed,
                args.confirm.as_deref(),
                args.consent.yes,
                ("deleting a cluster", "delete"),
            )?;
            self.ensure_unchanged(&state.record).await?;
        }
        let Some((stuck, _)) = self.follow(Course::Ending, &state.record).await? else {
            return Ok(output::INTERRUPTED.into());
        };
        if !stuck.is_empty() {
            return self
                .conclude(&Outlook { findings: self.show(stuck)?, ..outlook }, "The swap is not finished.");
        }
        self.conclude(
            &Outlook { phase: Phase::Finished, ..outlook },
            &format!("Cluster/{doomed} is gone. The swap is finished."),
        )
    }

    /// The question may have stood for long.
    async fn ensure_unchanged(&mut self, record: &Record) -> Result<()> {
        let management = self.desk.management().await?;
        let is_same = self.desk.record(&management)?.as_ref() == Some(record);
        let mut state = State::new(&self.args.cluster, record.clone(), management)?;
        self.desk.look_into(&mut state).await;
        ensure!(
            is_same && swap::losses(&state, &self.args.acknowledge).blockers.is_empty(),
            "nothing was changed, since the clusters have changed since that was shown. Remedy: run the command again"
        );
        Ok(())
    }

    /// `None` after Ctrl-C.
    async fn follow(
        &mut self,
        course: Course,
        record: &Record,
    ) -> Result<Option<(Vec<Blocker>, Option<State>)>> {
        let advice = self.hints.spell(match course {
            Course::Move => {
                "\nThe swap rests where it is. Go on with `refit swap`, or return with `refit swap --back`.\n"
            }
            Course::Ending => {
                "\nA deletion that has begun goes on. See it through with `refit swap --finish`.\n"
            }
        });
        tokio::select! {
            end = Follower::new(self).run(course, record) => end.map(Some),
            _ = tokio::signal::ctrl_c() => {
                output::remark(&advice);
                Ok(None)
            }
        }
    }

    fn show(&self, blockers: Vec<Blocker>) -> Result<Findings> {
        let findings = Findings { blockers, warnings: Vec::new() };
        self.say(&text::findings(&findings, &self.hints)).map(|()| findings)
    }

    fn conclude(&self, outlook: &Outlook, verdict: &str) -> Result<ExitCode> {
        self.say(&format!("\n{}\n", self.hints.spell(&plain(verdict))))?;
        output::verbatim(&self.args.output.render(outlook, String::new)?)?;
        Ok(if outlook.findings.blockers.is_empty() { ExitCode::SUCCESS } else { BLOCKED.into() })
    }

    /// Standard output is kept for the data, if that is asked for.
    fn say(&self, text: &str) -> Result<()> {
        match self.args.output {
            Format::Text => return output::print(text),
            Format::Json | Format::Yaml => output::remark(text),
        }
        Ok(())
    }
}

/// The old Cluster of a swap that has this one as its new.
fn predecessor(management: &Holdings, name: &str) -> Option<String> {
    let clusters =
        management.all().filter(|it| is::<Cluster>(it)).filter_map(|it| Cluster::deserialize(&**it).ok());
    let mut swapped = clusters.filter_map(|cluster| Some((cluster.name_any(), Record::of(&cluster).ok()??)));
    swapped.find(|(_, record)| record.name == name).map(|(old, _)| old)
}
