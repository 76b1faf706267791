//! Looking, taking the step that is due, and looking again.

use std::time::{Duration, Instant};

use anstyle::Style;
use anyhow::{Result, bail};
use refit_controllers::survey;
use refit_planner::swap::{self, Plan, Record, State, Step, Verb, Write};
use refit_planner::{Blocker, Code};

use super::Session;
use crate::output::{self, DIM, WARNING, plain};

/// Between two looks that find nothing to do. A look lists every object, so a slow one earns a longer rest.
const LEAST_REST: Duration = Duration::from_secs(2);
const REST_PER_LOOK: u32 = 3;

/// Which of the planner's functions is followed.
#[derive(Clone, Copy, PartialEq)]
pub enum Course {
    Move,
    Ending,
}

pub struct Follower<'a, 'b> {
    session: &'a mut Session<'b>,
    began: Instant,
    /// What has been waited for since the last write.
    told: Vec<Blocker>,
}

impl<'a, 'b> Follower<'a, 'b> {
    pub fn new(session: &'a mut Session<'b>) -> Self {
        Self { session, began: Instant::now(), told: Vec::new() }
    }

    /// Returns what it is stuck on, and the last state. There is none once the record is gone.
    pub async fn run(mut self, course: Course, record: &Record) -> Result<(Vec<Blocker>, Option<State>)> {
        loop {
            let asked = Instant::now();
            let mut state = match self.look(record).await {
                Ok(Some(state)) => state,
                Ok(None) if course == Course::Ending => return Ok((Vec::new(), None)),
                Ok(None) => bail!("the swap has ended, or its Cluster is gone"),
                Err(error) => {
                    let Some(survey::Error::Failed { cause, .. }) = error.downcast_ref() else {
                        return Err(error);
                    };
                    let remedy = "check the route to it; the swap goes on when it answers";
                    self.tell(Blocker::new(Code::RequestRefused, "the management cluster", cause, remedy))?;
                    tokio::time::sleep(LEAST_REST).await;
                    continue;
                }
            };
            let Plan { updates, step } = match course {
                Course::Move => {
                    self.session.desk.look_into(&mut state).await;
                    swap::plan(&state)
                }
                Course::Ending => Plan { updates: Vec::new(), step: swap::ending(&state) },
            };
            let rest = LEAST_REST.max(asked.elapsed() * REST_PER_LOOK);
            self.perform(record, &updates).await?;
            let has_acted = match step {
                Step::Act(writes) => self.perform(record, &writes).await?,
                Step::Wait(blocker) => self.tell(blocker).map(|()| false)?,
                Step::Stuck(blockers) => return Ok((blockers, Some(state))),
                Step::Done => return Ok((Vec::new(), Some(state))),
            };
            if !has_acted {
                tokio::time::sleep(rest).await;
            }
        }
    }

    async fn look(&mut self, followed: &Record) -> Result<Option<State>> {
        let desk = &mut self.session.desk;
        let management = desk.management().await?;
        let Some(record) = desk.record(&management)? else { return Ok(None) };
        if (&record.id, record.turns) != (&followed.id, followed.turns) {
            bail!("another command has turned the swap round, so this one has stopped");
        }
        Ok(Some(State::new(desk.cluster, record, management)?))
    }

    /// Says whether any write was made.
    async fn perform(&mut self, record: &Record, writes: &[Write]) -> Result<bool> {
        let mut has_acted = false;
        for write in writes {
            let desk = &self.session.desk;
            // Two commands that went opposite ways could each stop the replicas that the other counts on.
            if !matches!(write.verb, Verb::Create(_)) && !desk.is_on_course(record).await {
                break;
            }
            match desk.write(write).await {
                Ok(true) => {
                    self.told.retain(|blocker| blocker.code == Code::RequestRefused);
                    self.say(Style::new(), &write.summary)?;
                    has_acted = true;
                }
                Ok(false) => {}
                Err(refusal) => self.tell(refusal)?,
            }
        }
        Ok(has_acted)
    }

    fn tell(&mut self, blocker: Blocker) -> Result<()> {
        if self.told.contains(&blocker) {
            return Ok(());
        }
        match blocker.code.is_routine() {
            true => self.say(DIM, &format!("{}: {}", blocker.object, blocker.message))?,
            false => self.say(WARNING, &format!("Waiting: {} {blocker}", blocker.code))?,
        }
        self.told.push(blocker);
        Ok(())
    }

    fn say(&self, style: Style, line: &str) -> Result<()> {
        let (clock, line) =
            (output::duration(self.began.elapsed().as_secs()), self.session.hints.spell(&plain(line)));
        self.session.say(&format!("{clock:>6}  {style}{line}{style:#}\n"))
    }
}
