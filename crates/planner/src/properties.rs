//! What holds for any text in the fields that are parsed. Private parsers have theirs beside them.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use proptest::prelude::*;
use proptest::sample::select;
use refit_api::cluster::Cluster;
use refit_api::ipam::{IpPoolSpec, with_bits};
use refit_api::keys::annotation;
use refit_api::policy::{FieldCheck, ObjectCheck, Override, UpgradePolicy};
use serde_json::{Value, json};

use crate::address::{self, Refusal, Taken};
use crate::policy::{Windows, gate, override_of};
use crate::{Blocker, words};

const DAY: i64 = 24 * 60;

pub fn config() -> ProptestConfig {
    ProptestConfig { failure_persistence: None, ..ProptestConfig::default() }
}

fn daily(start: &str, end: &str, zone: &str) -> Result<Windows, Blocker> {
    let spec = json!({ "windows": [{ "start": start, "end": end, "timeZone": zone }] });
    Windows::of(&UpgradePolicy::new("nights", serde_json::from_value(spec).unwrap()))
}

fn clock(minute: i64) -> String {
    format!("{:02}:{:02}", minute / 60, minute % 60)
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// A minute of a day, often on the hour, so that two of them meet.
fn minute() -> impl Strategy<Value = i64> {
    prop_oneof![0..DAY, (0..4_i64).prop_map(|hour| hour * 60)]
}

fn judge(path: &str, object: &Value) -> Result<(), Blocker> {
    let field = Some(FieldCheck { path: path.into(), values: vec!["found".into()] });
    gate::judge("gate", &ObjectCheck { field, ..ObjectCheck::default() }, &[object])
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_time_of_day_has_only_the_usual_spellings(hour in "[012+é]?[0-9]?", minute in "[0-6+é][0-9]?") {
        let is_hour = (0..24).any(|it: i32| hour == it.to_string() || hour == format!("{it:02}"));
        let is_minute = (0..60).any(|it: i32| minute == format!("{it:02}"));
        assert_eq!(daily(&format!("{hour}:{minute}"), "24:00", "UTC").is_ok(), is_hour && is_minute);
    }

    #[test]
    fn a_daily_window_agrees_with_arithmetic(
        (start, end, now, takes) in (minute(), minute(), minute(), minute()),
    ) {
        let (length, since_start) = ((end - start).rem_euclid(DAY), (now - start).rem_euclid(DAY));
        let after = |minutes: i64| at((20_000 * DAY + now + minutes) * 60);
        let expected = match length - since_start - takes {
            _ if length == 0 => Ok(None),
            slack if slack > 0 => Ok(Some(after(slack))),
            _ => Err((length > takes).then(|| after(DAY - since_start))),
        };
        let windows = daily(&clock(start), &clock(end), "UTC").unwrap();
        let answer = windows.fit(&Ok(None), after(0), SignedDuration::from_mins(takes));
        assert_eq!(answer.map_err(|shut| shut.opens), expected);
    }

    #[test]
    fn a_window_opens_when_it_said_though_the_clocks_change(
        // Each is a day or two before a change. Samoa skipped a whole day.
        (zone, eve) in select(vec![
            ("Europe/Berlin", "2027-03-27T00:00:00Z"),
            ("Europe/Berlin", "2027-10-30T00:00:00Z"),
            ("Australia/Lord_Howe", "2027-10-01T00:00:00Z"),
            ("Pacific/Apia", "2011-12-29T00:00:00Z"),
        ]),
        (start, end, takes) in (minute(), minute(), minute()),
        later in 0..2 * DAY,
    ) {
        let now = at(eve.parse::<Timestamp>().unwrap().as_second() + later * 60);
        let windows = daily(&clock(start), &clock(end), zone).unwrap();
        let fit = |now: Timestamp| {
            windows.fit(&Ok(None), now, SignedDuration::from_mins(takes)).map_err(|shut| shut.opens)
        };
        match fit(now) {
            Ok(start_by) => assert!(start_by.is_none_or(|start_by| start_by > now)),
            Err(opens) => assert!(opens.is_none_or(|opens| opens > now && fit(opens).is_ok())),
        }
    }

    #[test]
    fn an_override_lifts_only_its_own_hours(
        since in -30..2_i64,
        lasts in prop_oneof![9 => -2..30_i64, 1 => Just(50_000_000_i64)],
        reason in "[ a\"\n]{0,3}",
    ) {
        let hour = |hours: i64| at((500_000 + hours) * 3600);
        let (from, until) = (hour(since).to_string(), hour(since + lasts).to_string());
        let text = json!({ "since": from, "until": until, "reason": reason }).to_string();
        let mut cluster = Cluster::default();
        cluster.annotations_mut().insert(annotation::OVERRIDE.into(), text);
        let sound = (0..=Override::MAX_HOURS).contains(&lasts) && !reason.trim().is_empty();
        let lifted = override_of(&cluster, hour(0)).ok().map(|lift| lift.is_some());
        assert_eq!(lifted, sound.then_some(since <= 0 && since + lasts > 0));
    }

    #[test]
    fn an_escaped_key_is_found_whatever_it_holds(key in r"[a1é./*@$(\[ -]{1,12}") {
        let escape = |c: char| if c.is_alphanumeric() { c.to_string() } else { format!("\\{c}") };
        let path = format!(".labels.{}.is", key.chars().map(escape).collect::<String>());
        let object = json!({ "labels": { (key.as_str()): { "is": "found" }, "other": { "is": "not" } } });
        assert_eq!(judge(&path, &object), Ok(()));
    }

    #[test]
    fn any_path_is_judged_on_one_line(
        path in r#"(\.a|\.é|\.\.|\[\*\]|\[-?9{1,20}\]|\[::-?[01]\]|\[\?\(@\.a>1\)\]|[{}'"\\\n\[(]){0,6}"#,
    ) {
        let blocker = judge(&path, &json!({ "a": [{ "a": 2, "é": "\u{1b}[2J\n" }] })).unwrap_err();
        assert!(!blocker.message.contains(char::is_control), "{blocker:?}");
    }

    #[test]
    fn a_quotation_is_one_short_line(length in 390..405_usize, tail in r"[a😀. \n\r\x1b\x85]{0,20}") {
        let quoted = words::quote(&format!("{}{tail}", "é".repeat(length)));
        assert!(quoted.chars().count() <= 401 && !quoted.contains(char::is_control), "{quoted:?}");
        assert!(quoted.starts_with(&"é".repeat(length.min(400))));
    }

    #[test]
    fn a_pool_gives_each_address_once_even_at_the_end_of_its_family(
        family in select(vec![IpAddr::from([0_u8; 4]), IpAddr::from([0_u8; 16])]),
        size in 1..6_u128,
        strategy in "sequential|random",
        claim in "[a-z]{1,6}",
    ) {
        let all: Vec<_> = (0..size).rev().map(|below| with_bits(family, u128::MAX - below)).collect();
        let ranges = json!([{ "start": all[0].to_string() }]);
        let spec = json!({ "namePrefix": "p", "pools": ranges, "allocationStrategy": strategy });
        let pool: IpPoolSpec = serde_json::from_value(spec).unwrap();
        let mut taken = Taken::default();
        for _ in &all {
            let lease = address::allocate(&pool, &claim, None, &taken).unwrap();
            taken.addresses.insert(lease.address, claim.clone());
        }
        assert_eq!(address::allocate(&pool, &claim, None, &taken), Err(Refusal::Exhausted));
        assert_eq!(taken.addresses.into_keys().collect::<Vec<_>>(), all);
    }
}
