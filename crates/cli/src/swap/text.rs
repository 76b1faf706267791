//! A swap's preview, for people.

use std::collections::BTreeMap;

use refit_planner::swap::{Direction, Entry, Outlook, Party, Rank};
use refit_planner::{Blocker, Findings};

use crate::hints::Hints;
use crate::plan::page::{Block, Tone};
use crate::plan::text::render;

pub fn outlook(outlook: &Outlook, hints: &Hints) -> String {
    let Outlook { namespace, old, new, .. } = outlook;
    let (way, from, to) = match outlook.direction {
        Direction::Forward => ("to", old, new),
        Direction::Back => ("back to", new, old),
    };
    let party = |Party { name, version, endpoint }: &Party| {
        let [version, endpoint] = [version, endpoint].map(|it| it.as_deref().unwrap_or("-"));
        format!("Cluster/{name}, {version}, at {endpoint}")
    };
    let mut page = vec![Block::Title(format!("Swap {namespace}/{} {way} {}", from.name, to.name))];
    let mut facts = vec![("From", party(from)), ("To", party(to))];
    facts.extend(copies(&outlook.objects).map(|copies| ("Copies", copies)));
    page.push(Block::Facts(facts));

    let free = |owner: &Option<String>| owner.clone().unwrap_or_else(|| "free".into());
    let hosts = outlook.hosts.iter().map(|it| [it.host.clone(), free(&it.from), free(&it.to)]);
    page.extend(table(["HOST", "NOW", "AFTERWARDS"], hosts));
    let objects = outlook.objects.iter().filter_map(|entry| {
        let replicas =
            entry.replicas.filter(|_| entry.key.kind != "CronJob").map_or("-".into(), |it| it.to_string());
        Some([entry.key.to_string(), replicas, fate(entry.fate)?.into()])
    });
    page.extend(table(["OBJECT", "REPLICAS", "WHAT HAPPENS"], objects));
    render(&page) + &findings(&outlook.findings, hints)
}

/// Every one, however many: what cannot be moved must be named.
pub fn findings(findings: &Findings, hints: &Hints) -> String {
    let spelt = |tone, all: &[Blocker]| {
        Vec::from_iter(all.iter().map(|it| (tone, Blocker { remedy: hints.spell(&it.remedy), ..it.clone() })))
    };
    let all = [spelt(Tone::Warning, &findings.warnings), spelt(Tone::Bad, &findings.blockers)].concat();
    let page = Vec::from_iter(all.iter().map(|(tone, finding)| Block::Finding(*tone, finding)));
    if page.is_empty() { String::new() } else { format!("\n{}", render(&page)) }
}

/// `None` for what is only copied.
fn fate(name: &str) -> Option<&'static str> {
    Some(match name {
        "start-first" => "started there, then stopped here",
        "stop-first" => "stopped here, then started there",
        "both" => "runs in both",
        "awaited" => "runs to its end here",
        "left" => "is left behind",
        "stuck" => "cannot be moved",
        _ => return None,
    })
}

/// As in `namespaces 4, RBAC 12`.
fn copies(objects: &[Entry]) -> Option<String> {
    let mut counts = BTreeMap::<Rank, usize>::new();
    objects.iter().filter_map(|entry| entry.stage).for_each(|stage| *counts.entry(stage).or_default() += 1);
    let counts = Vec::from_iter(counts.iter().map(|(stage, count)| format!("{stage} {count}")));
    (!counts.is_empty()).then(|| counts.join(", "))
}

fn table(heading: [&str; 3], rows: impl Iterator<Item = [String; 3]>) -> Option<Block<'static>> {
    let rows = Vec::from_iter([heading.map(String::from)].into_iter().chain(rows).map(Vec::from));
    (rows.len() > 1).then_some(Block::Table(rows))
}
