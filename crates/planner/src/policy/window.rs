//! Maintenance windows: whether work that starts now ends in time, and else when it would.

use jiff::civil::{Date, Time, Weekday};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp, ToSpan};
use refit_api::admission::Verdict;
use refit_api::cluster::Cluster;
use refit_api::policy::{Day, Override, UpgradePolicy, Window};

use super::overrides::{declared_override, is_in_force};
use super::validation::invalid;
use crate::inventory::title;
use crate::{Blocker, Code, words};

/// How far ahead room is looked for. Windows repeat each week, but a change of the clocks shortens one.
const WEEKS_AHEAD: i64 = 5;

/// All of a policy's windows. Those that touch or overlap count as one. With none, it is always open.
#[derive(Clone, Debug, Default)]
pub struct Windows {
    /// `Kind/name`
    policy: String,
    weekly: Vec<Weekly>,
}

/// Why work may not start now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shut {
    pub blocker: Blocker,
    /// When it may.
    pub opens: Option<Timestamp>,
}

/// A time during which some window is open throughout.
struct Stretch<'a> {
    start: Timestamp,
    end: Timestamp,
    /// That of the window with which it begins.
    zone: &'a TimeZone,
}

impl Windows {
    pub fn of(policy: &UpgradePolicy) -> Result<Self, Blocker> {
        let mut verdict = Verdict::default();
        let windows = Self::read(policy, &mut verdict);
        verdict.refusals.first().map_or(Ok(windows), |fault| Err(invalid(policy, fault)))
    }

    /// Leaves out, and refuses, those that cannot be read.
    pub(super) fn read(policy: &UpgradePolicy, verdict: &mut Verdict) -> Self {
        let read = |(index, window)| Weekly::read(&format!("spec.windows[{index}]"), window, verdict);
        let weekly = policy.spec.windows.iter().enumerate().filter_map(read).collect();
        Self { policy: title(policy), weekly }
    }

    /// The latest time at which work that `takes` so long may start, if it may now. `None` is no limit.
    pub fn admit(
        &self,
        cluster: &Cluster,
        now: Timestamp,
        takes: SignedDuration,
    ) -> Result<Option<Timestamp>, Shut> {
        self.fit(&declared_override(cluster), now, takes)
    }

    /// As [`Self::admit`], for a cluster with this override. Under one, work may start until it ends.
    pub fn fit(
        &self,
        declared: &Result<Option<Override>, Blocker>,
        now: Timestamp,
        takes: SignedDuration,
    ) -> Result<Option<Timestamp>, Shut> {
        let lift = declared.as_ref().ok().and_then(Option::as_ref);
        let until = lift.filter(|lift| is_in_force(lift, now)).map(|lift| lift.until.0);
        match self.room(now, takes) {
            Ok(start_by) => Ok(start_by.map(|own| until.map_or(own, |until| own.max(until)))),
            Err(_) if until.is_some() => Ok(until),
            Err(Shut { mut blocker, opens }) => {
                if let Err(fault) = declared {
                    blocker.message += &format!("; on {}, {}", fault.object, fault.message);
                }
                let lifted = lift.map(|lift| lift.since.0).filter(|since| *since > now);
                Err(Shut { blocker, opens: opens.into_iter().chain(lifted).min() })
            }
        }
    }

    /// A time on the clocks of the first window.
    pub fn date(&self, time: Timestamp) -> String {
        date(time, self.weekly.first().map_or(&TimeZone::UTC, |first| &first.zone))
    }

    fn room(&self, now: Timestamp, takes: SignedDuration) -> Result<Option<Timestamp>, Shut> {
        if self.weekly.is_empty() {
            return Ok(None);
        }
        let horizon =
            now.checked_add(SignedDuration::from_hours(WEEKS_AHEAD * 7 * 24)).unwrap_or(Timestamp::MAX);
        let (mut after, mut longest) = (now, SignedDuration::ZERO);
        while let Some(Stretch { start, end, zone }) = self.stretch(after, horizon) {
            if start <= now && end >= horizon {
                return Ok(None);
            }
            let room = end.duration_since(start.max(now));
            if room > takes && start <= now {
                return Ok(Some(end - takes));
            } else if room > takes {
                let message = format!(
                    "a machine takes about {}, and the next window with room for that opens on {}",
                    words::span(takes),
                    date(start, zone)
                );
                let remedy = "wait for it, or in an emergency run `refit override`";
                let blocker = Blocker::new(Code::OutsideWindow, &self.policy, message, remedy);
                return Err(Shut { blocker, opens: Some(start) });
            }
            (after, longest) = (end, longest.max(room));
        }
        let (takes, longest) = (words::span(takes), words::span(longest));
        let message = format!("a machine takes about {takes}, and its longest window lasts {longest}");
        let remedy = "lengthen a window, or lower spec.machineSeconds or the timeouts of the node hooks";
        Err(Shut { blocker: Blocker::new(Code::WindowTooShort, &self.policy, message, remedy), opens: None })
    }

    /// The first that ends `after` a time. It is followed no further than the `horizon`.
    fn stretch(&self, after: Timestamp, horizon: Timestamp) -> Option<Stretch<'_>> {
        let openings = |after| self.weekly.iter().filter_map(move |weekly| weekly.opening(after));
        let mut stretch = openings(after).min_by_key(|it| it.start).filter(|it| it.start < horizon)?;
        while stretch.end < horizon
            && let Some(end) =
                openings(stretch.end).filter(|next| next.start <= stretch.end).map(|next| next.end).max()
        {
            stretch.end = end;
        }
        Some(stretch)
    }
}

/// One window.
#[derive(Clone, Debug)]
struct Weekly {
    days: Vec<Weekday>,
    start: Time,
    end: Time,
    zone: TimeZone,
}

impl Weekly {
    fn read(field: &str, window: &Window, verdict: &mut Verdict) -> Option<Self> {
        let mut time = |name: &str, text: &str, midnight: &str| {
            let time = if text == midnight { Some(Time::midnight()) } else { time_of_day(text) };
            if time.is_none() {
                let remedy = "write hours and minutes, from 00:00 to 23:59; an end may be 24:00";
                verdict.refuse(format!("{field}.{name}"), format!("{text:?} is not a time of day"), remedy);
            }
            time
        };
        let (start, end) = (time("start", &window.start, "00:00"), time("end", &window.end, "24:00"));
        let name = &window.time_zone;
        let zone = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
        if zone.is_none() {
            let remedy = match zone_meant(name) {
                Some(meant) => format!("write {meant}, if that is what you mean"),
                None => "write an IANA name, such as Europe/Berlin or UTC".into(),
            };
            verdict.refuse(format!("{field}.timeZone"), format!("{name:?} is not a time zone"), remedy);
        }
        Some(Self { days: window.days.iter().map(weekday).collect(), start: start?, end: end?, zone: zone? })
    }

    /// The first time that it is open and ends `after` this.
    fn opening(&self, after: Timestamp) -> Option<Stretch<'_>> {
        let yesterday = self.zone.to_datetime(after).date().yesterday().ok()?;
        // Two weeks, as a change of the clocks may leave nothing of it in the first.
        let days = yesterday.series(1.day()).take(16);
        days.filter(|day| self.days.is_empty() || self.days.contains(&day.weekday())).find_map(|day| {
            let last = if self.end > self.start { day } else { day.tomorrow().ok()? };
            let (start, end) = (self.instant(day, self.start)?, self.instant(last, self.end)?);
            (end > start.max(after)).then_some(Stretch { start, end, zone: &self.zone })
        })
    }

    /// When the clocks first reach this time, or skip it. Starts and ends share the rule, so that windows
    /// that touch on other days do so on these too.
    fn instant(&self, day: Date, time: Time) -> Option<Timestamp> {
        let ambiguous = self.zone.to_ambiguous_timestamp(day.to_datetime(time));
        let earlier = ambiguous.earlier().ok()?;
        match ambiguous.offset() {
            AmbiguousOffset::Gap { .. } => Some(self.zone.following(earlier).next()?.timestamp()),
            _ => Some(earlier),
        }
    }
}

fn time_of_day(text: &str) -> Option<Time> {
    let number = |digits: &str| digits.bytes().all(|it| it.is_ascii_digit()).then(|| digits.parse().ok())?;
    let (hour, minute) =
        text.split_once(':').filter(|(hour, minute)| hour.len() <= 2 && minute.len() == 2)?;
    Time::new(number(hour)?, number(minute)?, 0, 0).ok()
}

/// The zone whose name, or whose city, is a few slips away.
fn zone_meant(written: &str) -> Option<String> {
    fn city(name: &str) -> &str {
        name.rsplit('/').next().unwrap_or(name)
    }
    let written = written.trim().replace(' ', "_");
    let known: Vec<_> = jiff::tz::db().available().map(|name| name.to_string()).collect();
    let names = || known.iter().map(String::as_str);
    let by_city = || {
        let meant = words::closest(city(&written), names().map(city))?;
        names().find(|name| city(name) == meant)
    };
    words::closest(&written, names()).or_else(by_city).map(String::from)
}

fn weekday(day: &Day) -> Weekday {
    match day {
        Day::Monday => Weekday::Monday,
        Day::Tuesday => Weekday::Tuesday,
        Day::Wednesday => Weekday::Wednesday,
        Day::Thursday => Weekday::Thursday,
        Day::Friday => Weekday::Friday,
        Day::Saturday => Weekday::Saturday,
        Day::Sunday => Weekday::Sunday,
    }
}

fn date(time: Timestamp, zone: &TimeZone) -> String {
    let name = zone.iana_name().unwrap_or("UTC");
    format!("{} {name}", zone.to_datetime(time).strftime("%a %Y-%m-%d %H:%M"))
}
