//! Phrases that blockers share.

use std::fmt::Display;

use k8s_openapi::jiff::{SignedDuration, Timestamp};

/// How long ago `since` was. Coarse, because each change of a message costs a write.
pub fn age(since: Timestamp, now: Timestamp) -> String {
    match usize::try_from(now.duration_since(since).as_mins()).unwrap_or(0) {
        0 => "less than a minute".into(),
        minutes @ ..120 => count(minutes, "minute"),
        minutes => count(minutes / 60, "hour"),
    }
}

/// `19 minutes`, `2 hours 30 minutes`. It rounds up.
pub fn span(duration: SignedDuration) -> String {
    let minutes = usize::try_from(duration.as_secs()).unwrap_or(0).div_ceil(60);
    match (minutes / 60, minutes % 60) {
        (0, minutes) => count(minutes, "minute"),
        (hours, 0) => count(hours, "hour"),
        (hours, minutes) => format!("{} {}", count(hours, "hour"), count(minutes, "minute")),
    }
}

/// `1 host`, `2 hosts`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few items, and how many more there are.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 3;
    let mut items = items.into_iter();
    let shown = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Another program's message, on one line and short enough for a condition.
pub fn quote(text: &str) -> String {
    const LONGEST: usize = 400;
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let line = words.collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.trim_end_matches('.').into(),
    }
}

/// The name that a few slips of the hand would turn into this one.
pub fn closest<'a>(written: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let slips = if written.len() < 6 { 1 } else { 2 };
    let written = written.to_lowercase();
    let similar = names.into_iter().filter(|name| name.len().abs_diff(written.len()) <= slips);
    let measured = similar.map(|name| (strsim::osa_distance(&written, &name.to_lowercase()), name));
    measured.min().filter(|(distance, _)| *distance <= slips).map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_are_coarse_and_never_negative() {
        let ago = |seconds| age(Timestamp::UNIX_EPOCH, Timestamp::from_second(seconds).unwrap());
        assert_eq!([-90, 59].map(ago), ["less than a minute"; 2]);
        assert_eq!([60, 45 * 60, 3 * 3600].map(ago), ["1 minute", "45 minutes", "3 hours"]);
    }

    #[test]
    fn long_lists_and_messages_are_cut() {
        assert_eq!(list(1..=5), "1, 2, 3 and 2 more");
        assert_eq!(quote("disk\n\u{1b}[31m failed."), "disk [31m failed");
        assert_eq!(quote(&"é".repeat(500)).chars().count(), 401);
    }
}
