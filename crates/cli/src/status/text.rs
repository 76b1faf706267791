//! The status, for people.

use anstyle::Style;
use refit_api::updater::Method;
use refit_planner::progress::{Activity, Oversight, Progress, State};
use refit_planner::{Blocker, Code, join, words};

use crate::connect;
use crate::hints::Hints;
use crate::output::{self, BAD, BOLD, DIM, GOOD, WARNING, plain};

const BAR: usize = 20;
const MOST_HOSTS: usize = 20;

pub fn one(progress: &Progress, flags: &connect::Flags) -> String {
    let Progress { namespace, name, state, done, total, .. } = progress;
    let style = match state {
        State::Settled => GOOD,
        State::Halted | State::Unknown => BAD,
        State::Paused | State::Aborted | State::Unsettled => WARNING,
        State::Rolling | State::Pending | State::Upgrading | State::RollingBack => Style::new(),
    };
    let mut text =
        format!("{BOLD}Cluster {} in {}:{BOLD:#} {style}{state}{style:#}\n", plain(name), plain(namespace));
    if let Some(upgrade) = &progress.upgrade {
        let stage = upgrade.stage.map(|stage| format!(", stage {stage} of {}", upgrade.stages));
        text += &format!("Upgrade:   {}{}\n", plain(&upgrade.name), stage.unwrap_or_default());
    }
    if let Some(filled) = (BAR * done.min(total)).checked_div(*total) {
        let method = progress.policy.as_ref().map(|policy| policy.method).unwrap_or_default();
        let what = if progress.upgrade.is_some() { done_by(method) } else { "up to date and available" };
        let left = progress.seconds_left.map(|left| format!(", about {} left", output::duration(left)));
        let bar = format!("{}{DIM}{}{DIM:#}", "#".repeat(filled), "-".repeat(BAR - filled));
        text += &format!("Progress:  {bar}  {done} of {total} {what}{}\n", left.unwrap_or_default());
    }
    let hints = Hints::new(flags, namespace, name);
    text.extend(progress.policy.as_ref().map(|policy| oversight(policy, &hints)));
    text.extend(progress.waiting.as_ref().map(|waiting| blocker("Waiting:", waiting, &hints)));

    let pools = progress.pools.iter().map(|pool| {
        let of_replicas = |count| format!("{count}/{}", pool.replicas);
        let held_by = pool.held_by.map(|hold| hold.to_string()).unwrap_or_default();
        vec![
            pool.owner.clone(),
            pool.version.clone(),
            of_replicas(pool.up_to_date),
            of_replicas(pool.available),
            held_by,
        ]
    });
    text += &section(&["POOL", "VERSION", "UP-TO-DATE", "AVAILABLE", "HELD-BY"], pools.collect());
    let busy = progress.machines.iter().filter(|seat| seat.activity != Activity::Ready).map(|seat| {
        vec![
            or_none(seat.host.clone()),
            seat.machine.clone(),
            or_none(seat.version.clone()),
            seat.activity.to_string(),
        ]
    });
    text += &hosts(&["HOST", "MACHINE", "VERSION", "STATE"], busy.collect());
    text + &progress.policy.as_ref().map(behind).unwrap_or_default()
}

/// What an upgrade has done to a machine.
pub fn done_by(method: Method) -> &'static str {
    if method == Method::Replace { "replaced" } else { "upgraded" }
}

fn oversight(policy: &Oversight, hints: &Hints) -> String {
    let seats = policy.seats.iter().map(|seat| format!("{} ({:?})", seat.machine, seat.reason));
    let in_use = match policy.budget {
        Some(budget) => format!("{} of {}", seats.len(), words::count(budget, "seat")),
        None => words::count(seats.len(), "seat"),
    };
    let takers = if policy.seats.is_empty() { String::new() } else { format!(": {}", words::list(seats)) };
    let lifted = policy.override_.as_ref().map(|it| {
        let by = it.by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
        format!("windows are lifted until {}{by}: {}", it.until.0, words::quote(&it.reason))
    });
    let fleet = policy.fleet_halted_by.as_ref().map(|cluster| {
        let retry = hints.about(cluster).spell("`refit retry`");
        format!("halted by the failure of {cluster}, until {retry}")
    });
    let lines = [
        ("Policy:", policy.name.as_ref().map(|name| format!("{name}, with {in_use} in use{takers}"))),
        ("Held:", (!policy.held.is_empty()).then(|| words::list(&policy.held))),
        ("Override:", lifted),
        ("Fleet:", fleet),
    ];
    lines.into_iter().filter_map(|(label, text)| Some(labelled(label, &text?))).collect()
}

/// Those that lack a security fix come first, and of those the ones that nothing will update.
fn behind(policy: &Oversight) -> String {
    let mut nodes: Vec<_> = policy.updates.iter().collect();
    nodes.sort_by_key(|it| (!it.security_fix, !it.held, it.approved));
    let rows = nodes.into_iter().map(|it| {
        let state = match (it.held, it.approved) {
            (true, _) => "held",
            (false, false) => "not approved",
            (false, true) => "approved",
        };
        [it.node.as_str(), if it.security_fix { "security fix" } else { "updates" }, state]
            .map(String::from)
            .into()
    });
    hosts(&["NODE", "LACKS", "STATE"], rows.collect())
}

pub fn labelled(label: &str, text: &str) -> String {
    format!("{label:<11}{}\n", plain(text))
}

pub fn many(all: &[Progress], flags: &connect::Flags, namespaces: bool) -> String {
    let row = |progress: &Progress| {
        let upgrade = progress.upgrade.as_ref();
        vec![
            progress.namespace.clone(),
            progress.name.clone(),
            progress.state.to_string(),
            or_none(progress.pools.first().map(|pool| pool.version.clone())),
            or_none(upgrade.and_then(|upgrade| Some(format!("{}/{}", upgrade.stage?, upgrade.stages)))),
            format!("{}/{}", progress.done, progress.total),
            or_none(progress.seconds_left.map(output::duration)),
            or_none(progress.waiting.as_ref().map(|waiting| waiting.code.to_string())),
        ]
    };
    let heading =
        ["NAMESPACE", "NAME", "STATE", "VERSION", "STAGE", "DONE", "LEFT", "WAITING"].map(String::from);
    let rows = std::iter::once(heading.to_vec()).chain(all.iter().map(row));
    let rows: Vec<_> = rows.map(|mut row| row.split_off(usize::from(!namespaces))).collect();
    let mut text = output::table(&rows);
    for Progress { namespace, name, waiting, policy, .. } in all {
        let waiting = waiting.as_ref().map(|it| blocker("Waiting:", it, &Hints::new(flags, namespace, name)));
        let details: String = waiting.into_iter().chain(policy.as_ref().map(behind)).collect();
        if !details.is_empty() {
            text += &format!("\n{BOLD}Cluster {} in {}{BOLD:#}\n{details}", plain(name), plain(namespace));
        }
    }
    text
}

/// A host's own lines are set off by a bar, so that they cannot pass for refit's.
pub fn blocker(label: &str, blocker: &Blocker, hints: &Hints) -> String {
    let style = if blocker.code.is_routine() { Style::new() } else { WARNING };
    let message = plain(&blocker.message);
    let cause = match message.split_once(": ").filter(|_| blocker.code == Code::KubeadmFailed) {
        Some((cause, lines)) => {
            let lines = lines.split(join::SEPARATOR).map(|line| format!("\n{:11}{DIM}|{DIM:#} {line}", ""));
            format!("{cause}. The host reports:{}", lines.collect::<String>())
        }
        None => message,
    };
    // The halt for all is ended where it began.
    let failed = blocker.object.strip_prefix("Cluster/").filter(|_| blocker.code == Code::FleetHalted);
    let remedy = plain(&failed.map(|it| hints.about(it)).as_ref().unwrap_or(hints).spell(&blocker.remedy));
    let (code, object) = (blocker.code, plain(&blocker.object));
    format!("{label:<11}{style}{code}{style:#}, {object}: {cause}\nRemedy:    {remedy}\n")
}

/// A table of hosts, cut to what fits a screen.
pub fn hosts(heading: &[&str], mut rows: Vec<Vec<String>>) -> String {
    let more = rows.len().saturating_sub(MOST_HOSTS);
    rows.truncate(MOST_HOSTS);
    let rest = (more > 0).then(|| format!("and {more} more, which -o json lists\n"));
    section(heading, rows) + &rest.unwrap_or_default()
}

fn section(heading: &[&str], mut rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    rows.insert(0, heading.iter().map(ToString::to_string).collect());
    format!("\n{}", output::table(&rows))
}

pub fn or_none(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| "-".into())
}
