//! Durations as Go writes them: `90s`, `1h30m`, `1.5h`.

/// What [`nanoseconds`] reads, for a schema.
pub(super) const PATTERN: &str = r"^[-+]?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$";
pub(super) const SECOND: i128 = 1_000_000_000;

pub(super) fn nanoseconds(text: &str) -> Option<i128> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
    let mut total: i128 = 0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|letter| !numeric(letter))?);
        let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => 60 * SECOND,
            "h" => 3600 * SECOND,
            _ => return None,
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        let scale = 10_i128.checked_pow(fraction.len().try_into().ok()?)?;
        total = total.checked_add(digits.checked_mul(unit)? / scale)?;
        if tail.is_empty() {
            return Some(sign * total);
        }
        rest = tail;
    }
}

pub(super) fn format(seconds: i32) -> String {
    let (sign, seconds) = (if seconds < 0 { "-" } else { "" }, seconds.unsigned_abs());
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, seconds) => format!("{sign}{seconds}s"),
        (0, minutes, seconds) => format!("{sign}{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{sign}{hours}h{minutes}m{seconds}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_and_written_as_go_does() {
        for (text, seconds) in [("0", 0), ("1h30m", 5400), ("1.5h", 5400), (".5m", 30), ("-2000ms", -2)] {
            assert_eq!(nanoseconds(text), Some(seconds * SECOND), "{text}");
        }
        for text in ["", "5", "s", "1d", "1 s", "1.2.3s", "1m30", "--1s", &format!("{}h", "9".repeat(36))] {
            assert_eq!(nanoseconds(text), None, "{text}");
        }
        assert_eq!([0, 300, 3601, -90].map(format), ["0s", "5m0s", "1h0m1s", "-1m30s"]);
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;
    use crate::properties::config;

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn any_seconds_are_read_as_they_were_written(
            seconds in prop_oneof![-4000..4000_i32, any::<i32>(), Just(i32::MIN)],
        ) {
            assert_eq!(nanoseconds(&format(seconds)), Some(i128::from(seconds) * SECOND));
        }

        #[test]
        fn terms_add_up_or_are_refused_and_never_wrap(
            [first, second] in prop::array::uniform2(r"[0-9]{1,40}(\.[0-9]{0,12})?(ns|µs|μs|ms|s|m|h|é)"),
        ) {
            let sum = nanoseconds(&first).zip(nanoseconds(&second)).and_then(|(a, b)| a.checked_add(b));
            assert!(sum.is_none_or(|sum| sum >= 0));
            assert_eq!(nanoseconds(&format!("-{first}{second}")), sum.map(|sum| -sum));
        }
    }
}
