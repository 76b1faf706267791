//! One cluster as the issuer sees it.

use jiff::{SignedDuration, Timestamp};
use refit_api::policy::UpgradePolicy;
use refit_planner::policy::job::{Chore, End, Jobs, Launch};
use refit_planner::policy::{
    self, Ask, ClusterFacts, Ledger, Member, Need, News, Outside, Pool, Reason, State, Step, Turns,
};
use refit_planner::{Blocker, Code};
use serde_json::{Value, json};

use crate::rules::policy;

#[derive(Clone)]
pub struct Site {
    pub policy: UpgradePolicy,
    pub facts: ClusterFacts,
    pub ledger: Ledger,
    pub turns: Turns,
    pub outside: Outside,
    pub now: Timestamp,
    pub last: Step,
    pub news: Vec<News>,
    pub spent: Vec<String>,
    /// Each Job that was created, as its hook and machine.
    pub launched: Vec<String>,
}

pub fn blocker(code: Code) -> Blocker {
    Blocker::new(code, "Some/thing", "it is so", "mend it")
}

pub fn hook(name: &str, when: &str) -> Value {
    let pod = json!({ "restartPolicy": "Never", "containers": [{ "name": "main", "image": "tool" }] });
    json!({ "name": name, "when": when, "job": { "spec": { "template": { "spec": pod } } } })
}

pub fn gate(soak: u32) -> Value {
    let object = json!({ "apiVersion": "v1", "kind": "Node", "name": "n", "condition": { "type": "Ready" } });
    json!([{ "name": "ready", "soakSeconds": soak, "object": object }])
}

impl Site {
    /// The control plane `c` and the pools `a` and `b`, each with the machines 1 to 3, as in `a2`.
    pub fn new(mut spec: Value) -> Self {
        let pool = |name: &str| Pool {
            title: name.into(),
            control_plane: name == "c",
            replicas: 3,
            fingerprint: "old".into(),
            members: (1..=3)
                .map(|number| serving(&format!("{name}{number}"), Timestamp::UNIX_EPOCH))
                .collect(),
            ..Default::default()
        };
        spec["gatherSeconds"] = spec["gatherSeconds"].as_u64().unwrap_or(0).into();
        let (budget, pools) =
            (spec["budget"].as_u64().unwrap_or(1) as usize, ["c", "a", "b"].map(pool).into());
        let mut site = Self {
            policy: policy(spec),
            facts: ClusterFacts { cluster: "prod".into(), budget, pools, ..Default::default() },
            ledger: Ledger::default(),
            turns: Turns::default(),
            outside: Outside::default(),
            now: Timestamp::from_second(1000).unwrap(),
            last: Step::default(),
            news: Vec::new(),
            spent: Vec::new(),
            launched: Vec::new(),
        };
        site.outside.sight.jobs = Some(Ok(Jobs::default()));
        site.look();
        site
    }

    /// That of a machine, too.
    pub fn pool(&mut self, name: &str) -> &mut Pool {
        self.facts.pools.iter_mut().find(|pool| pool.title == name[..1]).unwrap()
    }

    pub fn member(&mut self, name: &str) -> &mut Member {
        self.pool(name).members.iter_mut().find(|member| member.name == name).unwrap()
    }

    /// The machines 1 to 3 are of the spec `old`, and the others of the one before this.
    pub fn edit(&mut self, pool: &str, fingerprint: &str) -> &mut Self {
        self.facts.plan += fingerprint;
        let pool = self.pool(pool);
        (pool.fingerprint, pool.generation, pool.approved) = (fingerprint.into(), pool.generation + 1, false);
        pool.asks.clear();
        for member in &mut pool.members {
            (member.outdated, member.approved) = (fingerprint != "old" || &member.name[1..] > "3", false);
        }
        self.look()
    }

    pub fn pass(&mut self, seconds: i64) -> &mut Self {
        self.now += SignedDuration::from_secs(seconds);
        self.look()
    }

    /// One look, and its writes.
    pub fn glance(&mut self) -> bool {
        let Self { policy, ledger, facts, turns, outside, now, .. } = &*self;
        let step = policy::plan(&State { policy, ledger, facts, turns, outside, now: *now });
        let wrote = step.ledger != self.ledger || step.turns != self.turns || !step.chores.is_empty();
        self.ledger = serde_json::from_value(json!(step.ledger)).unwrap();
        self.turns = serde_json::from_value(json!(step.turns)).unwrap();
        self.spent.extend(step.spent.clone());
        self.news.extend(step.notes.iter().map(|note| note.reason));
        for chore in &step.chores {
            match chore {
                Chore::Create(job) => {
                    let launch = Launch::of(job).unwrap();
                    let parts = [Some(launch.stamp.name.as_str()), launch.machine()];
                    self.launched.push(parts.into_iter().flatten().collect::<Vec<_>>().join(" "));
                    self.jobs().push(launch);
                }
                Chore::Delete { name, .. } => self.jobs().retain(|launch| launch.name != *name),
            }
        }
        self.last = step;
        wrote
    }

    /// Until there is nothing more to write, which must be soon.
    pub fn look(&mut self) -> &mut Self {
        assert!((0..5).any(|_| !self.glance()), "it keeps writing: {:#?}", self.last);
        self
    }

    pub fn jobs(&mut self) -> &mut Vec<Launch> {
        &mut self.outside.sight.jobs.as_mut().unwrap().as_mut().unwrap().launches
    }

    /// Ends the one Job that runs.
    pub fn finish_job(&mut self, failure: Option<&str>) -> &mut Self {
        let end = End { at: self.now, failure: failure.map(Into::into) };
        let mut running: Vec<_> = self.jobs().iter_mut().filter(|launch| launch.finish.is_none()).collect();
        assert_eq!(running.len(), 1);
        running[0].finish = Some(end);
        self.pass(1)
    }

    pub fn set_gate(&mut self, holds: bool) -> &mut Self {
        let reading = if holds { Ok(self.now) } else { Err(blocker(Code::GateClosed)) };
        self.outside.sight.objects.insert("ready".into(), reading);
        self.look()
    }

    /// Adds an ask, and says what comes of it.
    pub fn ask(&mut self, machine: &str, need: Need, reason: Reason) -> Result<(), Code> {
        self.pool(machine).asks.push(Ask { need, reason, machine: Some(machine.into()) });
        self.look().answer(machine)
    }

    pub fn roll(&mut self, machine: &str) -> Result<(), Code> {
        self.ask(machine, Need::Remove, Reason::Rollout)
    }

    pub fn surge(&mut self, machine: &str) -> Result<(), Code> {
        self.ask(machine, Need::Add, Reason::Rollout)
    }

    pub fn remediate(&mut self, machine: &str) -> Result<(), Code> {
        self.member(machine).available = false;
        self.ask(machine, Need::Remove, Reason::Remediation)
    }

    /// To the machine's latest ask, as its owner reads the ledger.
    pub fn answer(&mut self, machine: &str) -> Result<(), Code> {
        let Pool { title, generation, asks, .. } = self.pool(machine).clone();
        let ask = asks.iter().rfind(|ask| ask.machine.as_deref() == Some(machine)).unwrap().clone();
        let asker = policy::Asker { owner: title.clone(), title, asked: asks, generation };
        let leave = policy::Leave::under(self.ledger.clone(), asker, self.now);
        if leave.allows(&ask) { Ok(()) } else { Err(leave.wait().code) }
    }

    pub fn stop_asking(&mut self, machine: &str) -> &mut Self {
        self.pool(machine).asks.retain(|ask| ask.machine.as_deref() != Some(machine));
        self
    }

    pub fn delete(&mut self, machine: &str) -> &mut Self {
        let member = self.stop_asking(machine).member(machine);
        (member.deleting, member.available) = (true, false);
        self.look()
    }

    /// Deletes it, and sees it gone.
    pub fn wipe(&mut self, machine: &str) -> &mut Self {
        self.delete(machine).pool(machine).members.retain(|member| member.name != machine);
        self.look()
    }

    pub fn create(&mut self, machine: &str) -> &mut Self {
        let member = Member { name: machine.into(), created: self.now, ..Default::default() };
        self.pool(machine).members.push(member);
        self.pool(machine).asks.retain(|ask| ask.need == Need::Remove);
        self.look()
    }

    pub fn boot(&mut self, machine: &str) -> &mut Self {
        let member = self.member(machine);
        *member = serving(machine, member.created);
        self.look()
    }

    /// The whole of a replacement with no surge, which must be allowed.
    pub fn replace(&mut self, old: &str, new: &str) -> &mut Self {
        assert_eq!(self.roll(old), Ok(()));
        self.wipe(old).create(new).boot(new)
    }

    pub fn fail(&mut self, pool: &str) -> &mut Self {
        self.pool(pool).failure = Some(blocker(Code::HostError));
        self.look()
    }

    pub fn retry(&mut self) -> &mut Self {
        self.facts.pools.iter_mut().for_each(|pool| pool.failure = None);
        *self.facts.retry.get_or_insert_default() += "again";
        self.look()
    }

    pub fn waits(&self, asker: &str) -> Option<Code> {
        self.ledger.waiting.get(asker).map(|blocker| blocker.code)
    }

    pub fn heard(&self, news: News) -> usize {
        self.news.iter().filter(|it| **it == news).count()
    }
}

fn serving(name: &str, created: Timestamp) -> Member {
    Member { name: name.into(), created, node: Some(name.into()), available: true, ..Default::default() }
}
