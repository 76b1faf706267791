//! Who is being written to or wiped, and when.

use refit_planner::forecast::Action;

use super::digest::Leg;
use super::fates::Host;
use crate::output::{duration, padded, plain};

/// More hosts than this are drawn by stage.
const MOST_HOSTS: usize = 24;
const COLUMNS: usize = 72;
const WRITING: char = '█';
const WIPING: char = '░';
const UPDATING: char = '▒';
const SERVING: char = '─';

struct Scale {
    /// That of the first step, which may have waited days for a window.
    start: u64,
    seconds: u64,
}

impl Scale {
    fn column(&self, second: u64) -> usize {
        let second = second.saturating_sub(self.start);
        let column = second.saturating_mul(COLUMNS as u64).saturating_add(self.seconds / 2) / self.seconds;
        usize::try_from(column).unwrap_or(COLUMNS).min(COLUMNS)
    }

    /// At least one column wide, however short.
    fn columns(&self, start: u64, end: u64) -> std::ops::Range<usize> {
        let first = self.column(start).min(COLUMNS - 1);
        first..self.column(end).max(first + 1)
    }

    fn host(&self, host: &Host) -> String {
        let mut cells = [if host.before.is_some() { SERVING } else { ' ' }; COLUMNS];
        for step in &host.steps {
            let (during, then) = match step.action {
                Action::Create => (WRITING, SERVING),
                Action::Update => (UPDATING, SERVING),
                _ => (WIPING, ' '),
            };
            let columns = self.columns(step.start_seconds, step.end_seconds);
            cells[columns.end..].fill(then);
            cells[columns].fill(during);
        }
        cells.iter().collect()
    }

    fn leg(&self, leg: &Leg) -> Option<String> {
        let columns = leg.span().map(|(start, end)| self.columns(start, end))?;
        Some(" ".repeat(columns.start) + &WRITING.to_string().repeat(columns.len()))
    }

    /// Each text where it begins, unless the one before it is in the way.
    fn marks(marks: impl Iterator<Item = (usize, String)>) -> String {
        marks.fold(String::new(), |line, (column, text)| match column.checked_sub(line.len()) {
            Some(gap) if gap > 0 || line.is_empty() => line + &" ".repeat(gap) + &text,
            _ => line,
        })
    }

    fn axis(&self) -> String {
        let tick = |quarter: u64| {
            let second = self.start + self.seconds / 4 * quarter;
            (self.column(second), if second == 0 { "0".into() } else { duration(second) })
        };
        let end = duration(self.start + self.seconds);
        Self::marks((0..4).map(tick).chain([(COLUMNS.saturating_sub(end.len()), end)]))
    }
}

/// Its lines, or none if nothing takes time.
pub(super) fn draw(legs: &[Leg], hosts: &[Host], seconds: u64) -> Vec<String> {
    let touched: Vec<_> = hosts.iter().filter(|host| !host.steps.is_empty()).collect();
    let start = legs.iter().filter_map(Leg::span).map(|(start, _)| start).min().unwrap_or(0);
    if seconds <= start || touched.is_empty() {
        return Vec::new();
    }
    let scale = Scale { start, seconds: seconds - start };
    let mut rows = vec![("TIME".to_owned(), scale.axis())];
    if touched.len() <= MOST_HOSTS {
        let starts =
            legs.iter().filter_map(|leg| Some((scale.column(leg.span()?.0), leg.number.to_string())));
        rows.push(("STAGE".into(), Scale::marks(starts)));
        rows.extend(touched.iter().map(|host| (plain(&host.label()), scale.host(host))));
        let updates = legs.iter().any(|leg| leg.count(Action::Update) > 0);
        let updating = if updates { format!("{UPDATING} upgrade in place   ") } else { String::new() };
        rows.push((
            String::new(),
            format!("{WRITING} write and join   {WIPING} drain and wipe   {updating}{SERVING} serve"),
        ));
    } else {
        rows.extend(legs.iter().filter_map(|leg| Some((format!("stage {}", leg.number), scale.leg(leg)?))));
    }
    let width = rows.iter().map(|(label, _)| label.chars().count()).max().unwrap_or_default();
    rows.iter()
        .map(|(label, cells)| format!("{}   {cells}", padded(label, width)).trim_end().to_owned())
        .collect()
}
