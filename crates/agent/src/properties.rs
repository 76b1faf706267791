//! What holds for any text that the agent is given. Private parsers have theirs beside them.

use std::time::Duration;

use clap::Parser;
use proptest::prelude::*;

use crate::kubeadm::Version;
use crate::{Cli, Command, duration, keepalived};

/// A few characters, mostly such as mean something to keepalived, a shell or a terminal.
pub const HOSTILE: &str = r#"([ -~]|[ "'#!{}$\\;*\n\r\t\x00\x1b\x85é\x{202e}]){1,3}"#;

pub fn config() -> ProptestConfig {
    ProptestConfig { failure_persistence: None, ..ProptestConfig::default() }
}

fn keepalived_conf(flag: &str, value: &str) -> Option<String> {
    let usual =
        "refit-agent keepalived-conf --address 192.0.2.1 --interface a --router-id 2 --vrrp-version 2";
    let given = format!("{flag}={value}");
    match Cli::try_parse_from(usual.split(' ').chain([given.as_str()])).ok()?.command {
        Command::KeepalivedConf(args) => keepalived::render(&args).ok(),
        _ => None,
    }
}

/// All but what keepalived takes literally within a word.
fn structure(conf: &str) -> String {
    conf.replace(|c: char| c.is_ascii_alphanumeric() || "/._-+=@%:,^[]?&".contains(c), "")
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_flag_is_refused_or_stays_one_word_in_keepalived_conf(tail in HOSTILE) {
        for (flag, harmless) in [
            ("--interface", "a"),
            ("--auth-pass", "a"),
            ("--track-file", "/a"),
            ("--agent", "/a"),
            ("--ca-file", "/a"),
            ("--kubeconfig", "/a"),
            ("--health-url", "https://127.0.0.1/a"),
        ] {
            if let Some(conf) = keepalived_conf(flag, &format!("{harmless}{tail}")) {
                assert_eq!(structure(&conf), structure(&keepalived_conf(flag, harmless).unwrap()), "{flag}");
            }
        }
    }

    #[test]
    fn a_password_of_plain_signs_reaches_keepalived_conf(password in "[a-z0-9._+=@%:,/^-]{1,8}") {
        let conf = keepalived_conf("--auth-pass", &password).unwrap();
        assert!(conf.contains(&format!(" auth_pass {password}\n")), "{conf}");
    }

    #[test]
    fn a_time_is_exact_in_either_unit_or_refused(
        millis in prop_oneof![0..2000_u64, 3_599_990..3_600_010_u64, any::<u64>()],
    ) {
        let expected = (1..=3_600_000).contains(&millis).then_some(Duration::from_millis(millis));
        assert_eq!(duration::parse(&format!("{millis}ms")).ok(), expected);
        assert_eq!(duration::parse(&format!("{}.{:03}s", millis / 1000, millis % 1000)).ok(), expected);
    }

    #[test]
    fn a_version_means_what_it_does_to_the_manager(
        text in r"v?1\.(0|[1-9][0-9]{0,8})\.[0-9](-rc\.[1-9])?(\+[a-z]{1,4}\.[0-9])?",
    ) {
        let managers: refit_api::Version = text.parse().unwrap();
        let image = format!("registry.example:5000/kube-apiserver:{}@sha256:ab", managers.image_tag());
        assert_eq!(text.parse::<Version>().unwrap().to_string(), managers.to_string());
        assert_eq!(Version::of_image(&image).unwrap().to_string(), managers.to_string());
    }

    #[test]
    fn a_version_is_safe_in_a_command(start in r"v1\.34\.[0-9]{1,11}[-+]?", tail in HOSTILE) {
        let shown = format!("{start}{tail}").parse::<Version>().map(String::from).unwrap_or_default();
        assert!(shown.chars().all(|c| c.is_ascii_alphanumeric() || ".-+".contains(c)), "{shown:?}");
    }
}
