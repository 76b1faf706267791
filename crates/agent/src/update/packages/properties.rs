//! Whatever a repository calls a package, each back end reads it exactly or not at all.

use anyhow::Result;
use proptest::prelude::*;

use super::{Change, Inventory, apt, dnf, zypper};
use crate::properties::{HOSTILE, config};

const NAME: &str = "[a-z0-9][a-z0-9+.-]{0,30}";
const EDITION: &str = "([1-9]:)?[1-9][a-z0-9.+~]{0,8}-[0-9][a-z0-9.]{0,5}";

/// An upgrade from `0-1` as each prints it. apt's versions get the architecture that rpm's have.
fn read(name: &str, edition: &str) -> [Result<Vec<Change>>; 3] {
    let simulation = format!(
        "Inst {name} [0-1.noarch] ({edition}.noarch Debian:13/stable [all]) []\nConf {name} ({edition})\n"
    );
    let gap = if name.len() > 15 { "\n      " } else { " " };
    let table = format!(
        "====\n Package Arch Version Repository Size\n====\n\
         Upgrading:\n {name}{gap}noarch {edition} base 1 M\n\nTransaction Summary\n"
    );
    let mut installed = Inventory::default();
    installed.add(name, "0-1.noarch");
    let xml = format!(
        r#"<to-upgrade><solvable type="package" name="{name}" edition="{edition}" arch="noarch" {}"#,
        r#"edition-old="0-1"/></to-upgrade>"#
    );
    [apt::changes_in(&simulation), dnf::changes_in(&table, &installed), zypper::changes_in(&xml)]
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn an_upgrade_is_read_as_it_was_printed(name in NAME, edition in EDITION) {
        let (from, to) = (Some("0-1.noarch".to_owned()), Some(format!("{edition}.noarch")));
        let expected = vec![Change { name: name.clone(), from, to }];
        for changes in read(&name, &edition) {
            assert_eq!(changes.unwrap(), expected);
        }
    }

    #[test]
    fn nothing_that_is_read_can_pass_for_an_option_or_a_pattern(noise in HOSTILE, place in 0..3_usize) {
        let mut parts = ["", "", ""];
        parts[place] = noise.as_str();
        let [before, after, in_edition] = parts;
        let all = read(&format!("{before}a{after}"), &format!("1{in_edition}-1"));
        for Change { name, from, to } in all.into_iter().flatten().flatten() {
            for word in [Some(name), from, to].into_iter().flatten() {
                let is_plain = |c: char| c.is_ascii_graphic() && !"*?[]{}!=/$`'\"\\;&|<>()".contains(c);
                assert!(!word.starts_with('-') && word.chars().all(is_plain), "{word:?}");
            }
        }
    }
}
