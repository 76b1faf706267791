//! What a plan says to people, whether in a terminal or in markdown.

use std::collections::{BTreeMap, BTreeSet};

use refit_planner::forecast::{Action, Step};
use refit_planner::words::{self, count};
use refit_planner::{Blocker, Findings};

use super::digest::Leg;
use super::fates::{self, Fate, Host, Role};
use super::{Planned, rules, timeline};
use crate::output::duration;

/// In brief, hosts beyond this many are grouped by their fate.
const MOST_HOSTS: usize = 40;
/// In brief, findings of one code beyond this many are counted.
const MOST_FINDINGS: usize = 5;
const LONGEST_FIELD: usize = 28;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    Brief,
    Full,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Good,
    Warning,
    Bad,
}

/// Any of its text may come from a file or a cluster.
pub enum Block<'a> {
    Title(String),
    /// The first row is the heading.
    Table(Vec<Vec<String>>),
    /// Lines whose letters must keep their columns.
    Drawing(Vec<String>),
    /// A label for each, or an empty one to go on under the last.
    Facts(Vec<(&'static str, String)>),
    Finding(Tone, &'a Blocker),
    Note(String),
    Verdict(Tone, String),
}

pub(super) fn of(plans: &[Planned], detail: Detail) -> Vec<Block<'_>> {
    let mut page = Vec::new();
    // In a fleet, a cluster with nothing to tell needs only its row.
    for planned in plans.iter().filter(|it| plans.len() == 1 || detail == Detail::Full || !is_quiet(it)) {
        cluster(planned, detail, &mut page);
    }
    if plans.len() > 1 {
        page.push(Block::Title(count(plans.len(), "cluster")));
        page.push(table(
            ["CLUSTER", "STAGES", "REIMAGES", "WIPES", "TIME", "RESULT"],
            plans.iter().map(overview),
        ));
    }
    page
}

fn is_idle(planned: &Planned) -> bool {
    planned.plan.stages.is_empty() && planned.plan.forecast.steps.is_empty()
}

fn is_quiet(planned: &Planned) -> bool {
    is_idle(planned) && planned.plan.findings == Findings::default()
}

fn overview(planned: &Planned) -> [String; 6] {
    let (stages, forecast) = (&planned.plan.stages, &planned.plan.forecast);
    let result = match () {
        () if planned.is_blocked() => "blocked",
        () if !forecast.held.is_empty() => "held",
        () if is_idle(planned) => "nothing would roll",
        () => "can run",
    };
    [
        planned.title(),
        stages.len().to_string(),
        forecast.reimages().to_string(),
        planned.wipes().to_string(),
        time(forecast.seconds),
        result.into(),
    ]
}

fn cluster<'a>(planned: &'a Planned, detail: Detail, page: &mut Vec<Block<'a>>) {
    let (legs, hosts, findings) = (planned.legs(), fates::of(planned), &planned.plan.findings);
    page.push(Block::Title(format!("Cluster {}", planned.title())));
    if !legs.is_empty() {
        page.push(table(["STAGE", "OBJECT", "CHANGE", "MACHINES", "TIME"], legs.iter().map(stage)));
    }
    if !planned.plan.forecast.steps.is_empty() || (detail == Detail::Full && !hosts.is_empty()) {
        page.push(table(["HOST", "FATE", "NOW", "AFTERWARDS", "CAUSE"], host_rows(&hosts, detail)));
    }
    let drawing = timeline::draw(&legs, &hosts, planned.plan.forecast.seconds);
    page.extend((!drawing.is_empty()).then_some(Block::Drawing(drawing)));
    for facts in [facts(planned, &legs, &hosts, detail), labelled(rules::sections(planned))] {
        page.extend((!facts.is_empty()).then_some(Block::Facts(facts)));
    }
    tell(Tone::Warning, &findings.warnings, detail, page);
    tell(Tone::Bad, &findings.blockers, detail, page);
    page.push(verdict(planned));
}

fn table<'a, const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Block<'a> {
    Block::Table([heading.map(String::from)].into_iter().chain(rows).map(Vec::from).collect())
}

fn time(seconds: u64) -> String {
    if seconds == 0 { "-".into() } else { duration(seconds) }
}

fn stage(leg: &Leg) -> [String; 5] {
    let reimages = leg.reimages();
    let (added, removed) = (leg.count(Action::Create) - reimages, leg.count(Action::Delete) - reimages);
    let change = match leg.edit.map(|stage| (&stage.from, &stage.to)) {
        None => "already due".into(),
        Some((from, to)) if from.version != to.version => format!("{} → {}", from.version, to.version),
        Some((from, to)) if from.machine_template != to.machine_template => "machine template".into(),
        Some(_) => "settings".into(),
    };
    let counts = [
        (reimages, "replaced"),
        (leg.count(Action::Update), "in place"),
        (added, "added"),
        (removed, "removed"),
    ];
    let counts: Vec<_> =
        counts.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("{n} {what}")).collect();
    let machines = if counts.is_empty() { "-".into() } else { counts.join(", ") };
    [leg.number.to_string(), leg.owner.clone(), change, machines, time(leg.seconds())]
}

fn host_rows(hosts: &[Host], detail: Detail) -> Vec<[String; 5]> {
    let rows = hosts.iter().map(|host| {
        let fate = match (host.fate(), host.writes()) {
            (fate @ Fate::Reimaged, writes @ 2..) => format!("{fate} ×{writes}"),
            (fate, _) => fate.to_string(),
        };
        let field =
            host.cause().map_or("-".into(), |cause| shortened(cause).unwrap_or_else(|| field(cause).into()));
        (host.label(), [fate, role(&host.before), role(&host.after), field])
    });
    let mut groups: Vec<(String, usize, [String; 4])> = Vec::new();
    let (grouping, mut places) = (detail == Detail::Brief && hosts.len() > MOST_HOSTS, BTreeMap::new());
    for (name, cells) in rows {
        let place =
            if grouping { *places.entry(cells.clone()).or_insert(groups.len()) } else { groups.len() };
        match groups.get_mut(place) {
            Some((_, more, _)) => *more += 1,
            None => groups.push((name, 0, cells)),
        }
    }
    let row = |(name, more, [fate, before, after, field]): (String, usize, [String; 4])| {
        [if more == 0 { name } else { format!("{name} +{more}") }, fate, before, after, field]
    };
    groups.into_iter().map(row).collect()
}

fn field(cause: &str) -> &str {
    cause.split(": ").next().unwrap_or_default()
}

/// The end of a field that is too long for its column. Its cause is then told whole below.
fn shortened(cause: &str) -> Option<String> {
    let (_, last) = field(cause).rsplit_once('.').filter(|_| field(cause).len() > LONGEST_FIELD)?;
    Some(format!("…{last}"))
}

fn role(role: &Option<Role>) -> String {
    let Some(Role { owner, machine, version }) = role else { return "free".into() };
    match owner.split_once('/') {
        Some(("KubeadmControlPlane", _)) => format!("control plane {version}"),
        Some((_, pool)) => format!("{pool} {version}"),
        None => format!("{machine} {version}"),
    }
}

fn facts(planned: &Planned, legs: &[Leg], hosts: &[Host], detail: Detail) -> Vec<(&'static str, String)> {
    let forecast = &planned.plan.forecast;
    if forecast.steps.is_empty() {
        return Vec::new();
    }
    let list = |items: &[String]| if detail == Detail::Full { items.join(", ") } else { words::list(items) };
    let mut images = Vec::new();
    for stage in legs.iter().filter(|leg| leg.count(Action::Create) > 0).filter_map(|leg| leg.edit) {
        let line = planned.image(stage).map(|url| format!("{} from {url}", stage.to.version));
        images.extend(line.filter(|line| !images.contains(line)));
    }
    let causes = hosts.iter().filter_map(Host::cause).filter(|cause| shortened(cause).is_some());
    let causes = BTreeSet::from_iter(causes).into_iter().map(String::from).collect();
    let predicted = "predicted: the counts hold, but the hosts and their order may differ";
    let spares = match &forecast.spares[..] {
        [] if planned.inventory.hosts.is_empty() => "not known".into(),
        [] => "none".into(),
        spares => list(spares),
    };
    let members = [(Action::AddEtcdMember, "added"), (Action::RemoveEtcdMember, "removed")];
    let members = members.map(|(action, what)| (planned.steps(action).count(), what));
    let members =
        members.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("{} {what}", count(*n, "member")));
    let members = Some(members.collect::<Vec<_>>().join(", ")).filter(|line| !line.is_empty());
    let leader = planned.steps(Action::MoveEtcdLeader).map(|step| format!("the leader {}", moves(step)));
    let basis = match forecast.measured {
        true => "from the times that these hosts took before",
        false => "a guess, as the hosts have no measured times",
    };

    let sections: [(_, Vec<_>); 7] = [
        ("Causes", causes),
        ("Hosts", Vec::from_iter(planned.predicted.then(|| predicted.into()))),
        ("Images", images),
        ("Spares", vec![spares]),
        ("VIP", planned.steps(Action::MoveVip).map(moves).collect()),
        ("etcd", members.into_iter().chain(leader).collect()),
        ("Time", vec![format!("{}, {basis}", duration(forecast.seconds))]),
    ];
    labelled(sections)
}

fn labelled(sections: impl IntoIterator<Item = (&'static str, Vec<String>)>) -> Vec<(&'static str, String)> {
    let labelled = |(label, lines): (&'static str, Vec<String>)| {
        lines.into_iter().enumerate().map(move |(index, line)| (if index == 0 { label } else { "" }, line))
    };
    sections.into_iter().flat_map(labelled).collect()
}

fn moves(step: &Step) -> String {
    let (from, to) = (step.host.as_ref().unwrap_or(&step.machine), step.to.as_deref().unwrap_or("a peer"));
    format!("moves from {from} to {to} in stage {}, after {}", step.stage, duration(step.start_seconds))
}

fn tell<'a>(tone: Tone, findings: &'a [Blocker], detail: Detail, page: &mut Vec<Block<'a>>) {
    let mut counts = BTreeMap::<_, usize>::new();
    for finding in findings {
        let seen = counts.entry(finding.code.to_string()).or_default();
        *seen += 1;
        page.extend(
            (detail == Detail::Full || *seen <= MOST_FINDINGS).then_some(Block::Finding(tone, finding)),
        );
    }
    for (code, all) in counts.into_iter().filter(|(_, all)| detail == Detail::Brief && *all > MOST_FINDINGS) {
        page.push(Block::Note(format!(
            "And {} more of {code}, which `refit plan -o wide` lists.",
            all - MOST_FINDINGS
        )));
    }
}

fn verdict<'a>(planned: &Planned) -> Block<'a> {
    let (plan, machines) = (&planned.plan, planned.inventory.machines.len());
    let warned = match plan.findings.warnings.len() {
        0 => String::new(),
        warnings => format!(", with {}", count(warnings, "warning")),
    };
    if planned.is_blocked() {
        return Block::Verdict(
            Tone::Bad,
            format!("Blocked by {}{warned}.", count(plan.findings.blockers.len(), "finding")),
        );
    }
    let (stages, reimages) = (count(plan.stages.len(), "stage"), count(plan.forecast.reimages(), "reimage"));
    let reimages = match planned.wipes().saturating_sub(plan.forecast.reimages()) {
        0 => reimages,
        removed => format!("{reimages}, {} removed", count(removed, "machine")),
    };
    let reimages = match plan.forecast.updates() {
        0 => reimages,
        updates => format!("{} in place, {reimages}", count(updates, "upgrade")),
    };
    if !plan.forecast.held.is_empty() {
        let held = count(plan.forecast.held.len(), "held machine");
        let words = format!("The rollout will not finish: after {reimages} it waits for {held}{warned}.");
        return Block::Verdict(Tone::Warning, words);
    }
    let about = duration(plan.forecast.seconds);
    let words = match (plan.stages.is_empty(), plan.forecast.steps.is_empty()) {
        (true, true) => format!("Nothing would roll: no change to {}{warned}.", count(machines, "machine")),
        (false, true) => format!("Nothing would roll: {stages} of edits in place{warned}."),
        (true, false) => format!("No edit is needed. Already due: {reimages}, in about {about}{warned}."),
        (false, false) => format!("The plan can run: {stages}, {reimages}, about {about}{warned}."),
    };
    Block::Verdict(Tone::Good, words)
}
