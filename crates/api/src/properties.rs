//! What holds for any text in the fields that are parsed.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use crate::Version;
use crate::cluster::{RollingUpdate, TriggerIf};
use crate::common::Endpoint;
use crate::conversion::{ANNOTATION, convert};
use crate::ipam::{IpRange, bits, with_bits};
use crate::metal3::{HostRequirement, HostSelector};

pub fn config() -> ProptestConfig {
    ProptestConfig { failure_persistence: None, ..ProptestConfig::default() }
}

/// Small, or beside the limit of an integer type.
fn number() -> impl Strategy<Value = u128> {
    let beside = (select(vec![31_u32, 32, 63, 64]), 0..3_u128);
    prop_oneof![2 => 0..120_u128, 1 => beside.prop_map(|(power, step)| (1_u128 << power) - 1 + step)]
}

/// Often at an end of its family.
fn address() -> impl Strategy<Value = IpAddr> {
    let value = prop_oneof![0..4_u128, (0..4_u128).prop_map(|below| u128::MAX - below), any::<u128>()];
    let families = vec![IpAddr::from([0_u8; 4]), IpAddr::from([0_u8; 16])];
    (select(families), value).prop_map(|(family, value)| with_bits(family, value))
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_version_is_written_as_it_was_read_unless_it_overflows(
        (major, minor, patch) in (number(), number(), number()),
        prefix in "v?",
        suffix in r"(-rc\.[1-9])?(\+[a-z]{1,4}\.[0-9])?",
    ) {
        let bare = format!("{major}.{minor}.{patch}{suffix}");
        let fits = u64::try_from(major.max(minor).max(patch)).is_ok();
        let read = format!("{prefix}{bare}").parse::<Version>().ok();
        assert_eq!(read.map(|version| version.to_string()), fits.then(|| format!("v{bare}")));
    }

    #[test]
    fn a_version_holds_nothing_that_a_tag_cannot(text in r"v?1\.3[0-9]\.[0-9][-+]?[ -~é\n]{0,3}") {
        let tag = text.parse::<Version>().map(|version| version.image_tag()).unwrap_or_default();
        assert!(tag.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)), "{tag}");
    }

    #[test]
    fn a_percentage_rounds_each_way_and_never_wraps(percent in number(), replicas in number()) {
        let replicas = u32::try_from(replicas).unwrap_or(u32::MAX);
        let limit = Some(IntOrString::String(format!("{percent}%")));
        let update = RollingUpdate { max_surge: limit.clone(), max_unavailable: limit };
        let share = percent * u128::from(replicas);
        let fitting = |machines: u128| u32::try_from(percent).and(u32::try_from(machines)).ok();
        assert_eq!(update.surge(replicas), fitting(share.div_ceil(100)));
        assert_eq!(update.unavailable(replicas), fitting(share / 100));
    }

    #[test]
    fn a_range_of_machines_is_exact_or_refused(least in number(), most in number(), slip in "[é -]?") {
        let text = format!("[{least}-{slip}{most}]");
        let trigger = TriggerIf { unhealthy_in_range: Some(text), ..TriggerIf::default() };
        let read = trigger.allowed(5).map(|range| (u128::from(*range.start()), u128::from(*range.end())));
        let sound = slip.is_empty() && least <= most && u32::try_from(most).is_ok();
        assert_eq!(read, sound.then_some((least, most)));
    }

    #[test]
    fn an_authority_is_read_back_as_its_address(ip in address(), port in 1..=u16::MAX) {
        let endpoint = Endpoint { host: Some(ip.to_string()), port: Some(i32::from(port)) };
        assert_eq!(endpoint.authority().unwrap().parse::<SocketAddr>(), Ok(SocketAddr::new(ip, port)));
    }

    #[test]
    fn a_range_ends_where_its_subnet_does(start in address(), prefix in -2..131_i32) {
        let subnet = Some(format!("{start}/{prefix}"));
        let range = IpRange { start: Some(start.to_string()), subnet, ..IpRange::default() };
        let width: i32 = if start.is_ipv4() { 32 } else { 128 };
        let expected = (0..=width).contains(&prefix).then(|| {
            let last = (0..width - prefix).fold(bits(start), |value, bit| value | (1_u128 << bit));
            start..=with_bits(start, last)
        });
        assert_eq!(range.bounds().ok(), expected);
    }

    #[test]
    fn a_selector_compares_numbers_and_not_their_digits(label in number(), bound in number()) {
        let labels = BTreeMap::from([("disks".to_owned(), label.to_string())]);
        let fits = |value: u128| i64::try_from(value).is_ok();
        for (operator, holds) in [("gt", label > bound), ("Lt", label < bound)] {
            let values = vec![bound.to_string()];
            let requirement = HostRequirement { key: "disks".into(), operator: operator.into(), values };
            let selector = HostSelector { match_expressions: vec![requirement], ..HostSelector::default() };
            assert_eq!(selector.matches(&labels).ok(), fits(bound).then_some(holds && fits(label)));
        }
    }

    #[test]
    fn a_made_up_remainder_cannot_change_what_the_object_says(
        field in select(vec!["clusterName", "version", "providerID"]),
        forged in "[ -~é]{1,8}",
        cut in prop::option::of(0..120_usize),
    ) {
        let difference = json!({ "path": ["spec", field], "converted": "v1.34.3", "original": forged });
        let remainder = json!({ "of": "Machine/v1beta1", "fields": [difference] }).to_string();
        let remainder: String = remainder.chars().take(cut.unwrap_or(usize::MAX)).collect();
        let machine = json!({
            "apiVersion": "cluster.x-k8s.io/v1beta2",
            "kind": "Machine",
            "metadata": { "name": "a", "namespace": "ns", "annotations": { ANNOTATION: remainder } },
            "spec": { "clusterName": "v1.34.3", "version": "v1.34.3", "providerID": "v1.34.3" },
        });
        assert_eq!(convert(machine, "cluster.x-k8s.io/v1beta1").unwrap()["spec"][field], "v1.34.3");
    }
}
