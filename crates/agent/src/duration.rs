//! Durations on the command line.

use std::time::Duration;

const RANGE: std::ops::RangeInclusive<f64> = 1.0..=3_600_000.0;

/// Reads `300ms`, `1.5s`, or a bare number of seconds.
pub fn parse(text: &str) -> Result<Duration, &'static str> {
    let (number, scale) = match text.strip_suffix("ms") {
        Some(number) => (number, 1.0),
        None => (text.strip_suffix('s').unwrap_or(text), 1000.0),
    };
    let millis = number.parse::<f64>().ok().map(|number| number * scale).filter(|ms| RANGE.contains(ms));
    millis
        .map(|millis| Duration::from_millis(millis.round() as u64))
        .ok_or("give a time between 1ms and 3600s, such as 300ms or 1.5s")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seconds_and_milliseconds_are_read_and_nonsense_is_refused() {
        for (text, millis) in [("300ms", 300), ("1.5s", 1500), ("0.07", 70)] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["", "0", "-1s", "NaN", "inf", "1e30", "5m", "ms"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
