//! Maintenance windows and overrides. Times are in UTC unless they have an offset.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use refit_api::cluster::Cluster;
use refit_api::keys::annotation;
use refit_api::policy::UpgradePolicy;
use refit_planner::Code;
use refit_planner::inventory::Inventory;
use refit_planner::policy::{Expected, Shut, Windows, override_of};
use serde_json::{Value, json};

use self::Answer::*;

const BERLIN: &str = "Europe/Berlin";

#[derive(Debug, PartialEq)]
enum Answer {
    Always,
    StartBy(Timestamp),
    Opens(Timestamp),
    Never,
}

fn at(text: &str) -> Timestamp {
    text.parse().or_else(|_| format!("{text}Z").parse()).unwrap()
}

fn window(days: &[&str], hours: &str, zone: &str) -> Value {
    let (start, end) = hours.split_once('-').unwrap();
    json!({"days": days, "start": start, "end": end, "timeZone": zone})
}

fn windows(windows: &[Value]) -> Windows {
    let spec = serde_json::from_value(json!({"windows": windows})).unwrap();
    Windows::of(&UpgradePolicy::new("nights", spec)).unwrap()
}

fn admit(windows: &Windows, cluster: &Cluster, now: &str, minutes: i64) -> Result<Option<Timestamp>, Shut> {
    windows.admit(cluster, at(now), SignedDuration::from_mins(minutes))
}

fn answer(windows: &Windows, cluster: &Cluster, now: &str, minutes: i64) -> Answer {
    match admit(windows, cluster, now, minutes).map_err(|shut| (shut.blocker.code, shut.opens)) {
        Ok(start_by) => start_by.map_or(Always, StartBy),
        Err((Code::OutsideWindow, Some(opens))) => Opens(opens),
        Err((Code::WindowTooShort, None)) => Never,
        Err(other) => panic!("{other:?}"),
    }
}

fn ask(windows: &Windows, now: &str, minutes: i64) -> Answer {
    answer(windows, &Cluster::default(), now, minutes)
}

/// When the first stretch after this time opens, and for how many minutes.
#[track_caller]
fn next(windows: &Windows, now: &str) -> (Timestamp, i64) {
    let Opens(opens) = ask(windows, now, 0) else { panic!("it should be shut at {now}") };
    let StartBy(end) = ask(windows, &opens.to_string(), 0) else { panic!("it should open at {opens}") };
    (opens, end.duration_since(opens).as_mins())
}

#[test]
fn work_starts_only_if_it_ends_within_the_window_across_midnight() {
    // 2026-01-09 is a Friday.
    let night = windows(&[window(&["Friday"], "22:00-04:00", "UTC")]);
    assert_eq!(ask(&night, "2026-01-09T21:59:59", 30), Opens(at("2026-01-09T22:00")));
    for now in ["2026-01-09T22:00", "2026-01-10T00:00", "2026-01-10T03:29:59"] {
        assert_eq!(ask(&night, now, 30), StartBy(at("2026-01-10T03:30")), "{now}");
    }
    for now in ["2026-01-10T03:30", "2026-01-10T04:00", "2026-01-10T23:00", "2026-01-16T01:00"] {
        assert_eq!(ask(&night, now, 30), Opens(at("2026-01-16T22:00")), "{now}");
    }
}

#[test]
fn the_wait_reads_the_same_all_along_and_in_the_windows_own_time() {
    let night = windows(&[window(&["Friday"], "22:00-04:00", BERLIN)]);
    let said = |now| admit(&night, &Cluster::default(), now, 90).unwrap_err().blocker.to_string();
    assert_eq!(said("2026-01-10T02:00"), said("2026-01-15T12:00"));
    let expected = "UpgradePolicy/nights: a machine takes about 1 hour 30 minutes, and the next window with \
                    room for that opens on Fri 2026-01-16 22:00 Europe/Berlin";
    assert!(said("2026-01-15T12:00").starts_with(expected), "{}", said("2026-01-15T12:00"));
}

#[test]
fn a_window_without_room_is_passed_over_and_if_none_has_any_that_is_said() {
    let two = windows(&[window(&[], "01:00-02:00", "UTC"), window(&["Sunday"], "10:00-13:00", "UTC")]);
    assert_eq!(ask(&two, "2026-01-06T00:00", 59), Opens(at("2026-01-06T01:00")));
    assert_eq!(ask(&two, "2026-01-06T00:00", 60), Opens(at("2026-01-11T10:00")));
    assert_eq!(ask(&two, "2026-01-11T10:00", 180), Never);
    let said = admit(&two, &Cluster::default(), "2026-01-11T11:00", 200).unwrap_err().blocker.message;
    assert_eq!(said, "a machine takes about 3 hours 20 minutes, and its longest window lasts 3 hours");
}

#[test]
fn windows_that_touch_or_overlap_are_one_across_the_weeks_end_and_across_zones() {
    let weekend = windows(&[
        window(&["Monday"], "00:00-02:00", "UTC"),
        window(&["Saturday", "Sunday"], "00:00-24:00", "UTC"),
        window(&["Sunday"], "09:00-10:00", "UTC"),
    ]);
    assert_eq!(next(&weekend, "2026-01-07T00:00"), (at("2026-01-10T00:00"), 50 * 60));

    let relay = |tokyo| {
        windows(&[window(&["Sunday"], "20:00-23:00", BERLIN), window(&["Monday"], tokyo, "Asia/Tokyo")])
    };
    assert_eq!(next(&relay("07:00-09:00"), "2026-01-07T00:00"), (at("2026-01-11T19:00"), 5 * 60));
    assert_eq!(next(&relay("07:01-09:00"), "2026-01-07T00:00"), (at("2026-01-11T19:00"), 3 * 60));
}

#[test]
fn an_end_that_is_not_after_the_start_is_on_the_next_day() {
    for (hours, minutes) in [("6:00-06:00", 24 * 60), ("06:00-00:00", 18 * 60), ("06:00-24:00", 18 * 60)] {
        let sunday = windows(&[window(&["Sunday"], hours, "UTC")]);
        assert_eq!(next(&sunday, "2026-01-07T00:00"), (at("2026-01-11T06:00"), minutes), "{hours}");
    }
}

#[test]
fn with_no_window_or_no_pause_there_is_no_limit() {
    assert_eq!(ask(&windows(&[]), "2026-01-07T00:00", 10_000), Always);
    for now in ["2026-03-28T12:00", "2026-10-24T12:00"] {
        assert_eq!(ask(&windows(&[window(&[], "02:30-02:30", BERLIN)]), now, 10_000), Always);
    }
}

#[test]
fn when_the_clocks_go_forward_a_time_in_the_gap_is_the_moment_of_the_change() {
    // On 2026-03-29, Berlin goes from 02:00 to 03:00 at 01:00 UTC.
    let sunday = |hours| next(&windows(&[window(&["Sunday"], hours, BERLIN)]), "2026-03-28T12:00");
    assert_eq!(sunday("01:00-05:00"), (at("2026-03-29T00:00"), 3 * 60));
    assert_eq!(sunday("02:30-05:00"), (at("2026-03-29T01:00"), 2 * 60));
    assert_eq!(sunday("01:00-02:30"), (at("2026-03-29T00:00"), 60));
    assert_eq!(sunday("02:00-02:45"), (at("2026-04-05T02:00+02:00"), 45));

    let shortened = windows(&[window(&["Sunday"], "01:00-05:00", BERLIN)]);
    assert_eq!(ask(&shortened, "2026-03-28T12:00", 200), Opens(at("2026-04-05T01:00+02:00")));
}

#[test]
fn when_the_clocks_go_back_a_time_in_the_fold_counts_the_first_time() {
    // On 2026-10-25, Berlin goes from 03:00 to 02:00 at 01:00 UTC.
    let sunday = |hours: &[&str]| {
        let all: Vec<_> = hours.iter().map(|hours| window(&["Sunday"], hours, BERLIN)).collect();
        next(&windows(&all), "2026-10-24T12:00")
    };
    assert_eq!(sunday(&["01:00-05:00"]), (at("2026-10-24T23:00"), 5 * 60));
    assert_eq!(sunday(&["02:30-05:00"]), (at("2026-10-25T00:30"), 3 * 60 + 30));
    assert_eq!(sunday(&["01:00-02:30"]), (at("2026-10-24T23:00"), 90));
    assert_eq!(sunday(&["01:00-02:30", "02:30-05:00"]), sunday(&["01:00-05:00"]));
}

#[test]
fn offsets_and_changes_of_half_an_hour_are_followed() {
    let india = windows(&[window(&["Monday"], "02:00-04:00", "Asia/Kolkata")]);
    assert_eq!(next(&india, "2026-01-07T00:00"), (at("2026-01-11T20:30"), 120));

    // From 02:00 back to 01:30 on 2026-04-05, and from 02:00 to 02:30 on 2026-10-04.
    let island = |hours, now| next(&windows(&[window(&["Sunday"], hours, "Australia/Lord_Howe")]), now);
    assert_eq!(island("01:00-03:00", "2026-04-03T00:00"), (at("2026-04-05T01:00+11:00"), 150));
    assert_eq!(island("01:00-03:00", "2026-10-02T00:00"), (at("2026-10-04T01:00+10:30"), 90));
    assert_eq!(island("02:15-03:00", "2026-10-02T00:00"), (at("2026-10-04T02:30+11:00"), 30));
}

fn lifted(annotation: &str) -> Cluster {
    let mut cluster = Cluster::new("prod", Default::default());
    cluster.annotations_mut().insert(annotation::OVERRIDE.into(), annotation.into());
    cluster
}

fn lift(until: &str, reason: &str) -> String {
    json!({"since": at("2026-01-07T12:00"), "until": at(until), "reason": reason}).to_string()
}

#[test]
fn an_override_lifts_windows_from_its_beginning_to_its_end() {
    let night = windows(&[window(&[], "22:00-04:00", "UTC")]);
    let cluster = lifted(&lift("2026-01-07T14:00", "a CVE"));
    let ask = |now, minutes| {
        (answer(&night, &cluster, now, minutes), override_of(&cluster, at(now)).unwrap().is_some())
    };
    assert_eq!(ask("2026-01-07T11:59", 30), (Opens(at("2026-01-07T12:00")), false));
    assert_eq!(ask("2026-01-07T12:00", 30), (StartBy(at("2026-01-07T14:00")), true));
    assert_eq!(ask("2026-01-07T13:59", 1000), (StartBy(at("2026-01-07T14:00")), true));
    assert_eq!(ask("2026-01-07T14:00", 30), (Opens(at("2026-01-07T22:00")), false));

    // Whichever leaves more time counts.
    for (until, start_by) in
        [("2026-01-07T23:00", "2026-01-08T03:30"), ("2026-01-08T12:00", "2026-01-08T12:00")]
    {
        let cluster = lifted(&lift(until, "a CVE"));
        assert_eq!(answer(&night, &cluster, "2026-01-07T22:30", 30), StartBy(at(start_by)));
    }
}

#[test]
fn a_malformed_override_lifts_nothing_and_is_named() {
    let night = windows(&[window(&[], "22:00-04:00", "UTC")]);
    for (annotation, why) in [
        ("yes".into(), "it cannot be read"),
        (json!({"until": at("2026-01-07T14:00"), "reason": "a CVE"}).to_string(), "missing field `since`"),
        (lift("2026-01-07T14:00", " "), "it gives no reason"),
        (lift("2026-01-07T11:00", "a CVE"), "it ends before it begins"),
        (lift("2026-01-08T12:00:01", "a CVE"), "it lasts more than 24 hours"),
    ] {
        let cluster = lifted(&annotation);
        let Shut { blocker, opens } = admit(&night, &cluster, "2026-01-07T13:00", 30).unwrap_err();
        assert_eq!(opens, Some(at("2026-01-07T22:00")));
        assert!(blocker.message.contains(why) && blocker.message.contains("Cluster/prod"), "{blocker}");
        assert!(override_of(&cluster, at("2026-01-07T13:00")).unwrap_err().message.contains(why));
    }
}

#[test]
fn a_machine_is_expected_to_take_what_is_set_or_usual_and_its_nodes_hooks() {
    let expected = |spec| {
        let Expected { whole, removal } =
            Expected::of(&serde_json::from_value(spec).unwrap(), &Inventory::default());
        (whole.as_secs(), removal.as_secs())
    };
    // Ten minutes to write, three to join, one to drain and five to wipe.
    assert_eq!(expected(json!({})), (19 * 60, 6 * 60));
    assert_eq!(expected(json!({"machineSeconds": 190})), (190, 60));
    let hook = |when, limit| json!({"name": "a", "when": when, "job": {"timeoutSeconds": limit, "spec": {}}});
    let hooks = [hook("BeforeNode", Some(20)), hook("AfterNode", None), hook("AfterCluster", Some(5000))];
    assert_eq!(expected(json!({"machineSeconds": 190, "hooks": hooks})), (810, 680));
}
