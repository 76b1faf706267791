//! Hostile text stays text, on its way to a host and back.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use proptest::sample::select;
use refit_api::admission;
use refit_api::bootstrap::{KubeadmConfig, KubeadmConfigSpec};
use refit_kubeadm::report::{self, Report};
use refit_kubeadm::user_data::cloud_init::JOIN_CONFIG;
use refit_kubeadm::user_data::ignition::additional_config;
use refit_kubeadm::user_data::{self, Input, Role};
use refit_kubeadm::yaml;
use serde_json::{Value, json};

use crate::{Host, V1BETA4, cluster, spec};

/// What means something to YAML, a shell or systemd, and fits on a line.
#[rustfmt::skip]
const SIGNS: &[&str] = &[
    "a", "no", "null", "0644", "1:30", "~", " ", "  ", ": ", " #", "- ", "? ", "|", ">", "&a", "*a", "!!",
    "[", ",", "\"", "'", "\\", "\\n", "$(a)", "`", ";", "%", "%h", "/", "=", "---",
];
const LINES: &[&str] = &["\n", "\n", "\n\n", "\t", "\n---\n", "\n...\n", "\nruncmd: [a]\n", "\n[Service]\n"];
const UNPRINTABLE: &[&str] =
    &["\r", "\0", "\u{1b}[2J", "\u{7f}", "\u{85}", "\u{2028}", "\u{202e}", "\u{feff}", "é", "😀"];
const OPENERS: &[&str] = &["{", "{{", "{%", "{#", "${#"];
const CLOSERS: &[&str] = &["}", "}}", "%}", "#}", "{{ a }}", "{% if a %}"];
#[rustfmt::skip]
const BLOCKS: &[&str] = &[
    "{% raw ", "{% raw %}", "{%- endraw -%}", "{% filter ", "{% endfilter %}", "{% set a %}",
    "{% endset %}", " %}", "-%}", "\"", "é",
];

/// Each case renders and parses a host's scripts as well.
fn config() -> ProptestConfig {
    ProptestConfig { cases: 64, failure_persistence: None, ..ProptestConfig::default() }
}

fn made_of(sorts: &[&[&'static str]]) -> BoxedStrategy<String> {
    prop::collection::vec(select(sorts.concat()), 1..10)
        .prop_map(|pieces: Vec<&'static str>| pieces.concat())
        .boxed()
}

fn hostile() -> BoxedStrategy<String> {
    made_of(&[SIGNS, LINES, UNPRINTABLE, OPENERS, CLOSERS])
}

/// What an operator writes, and what the host is to get. The first sort may go in YAML's blocks.
fn without_jinja() -> impl Strategy<Value = (String, String)> {
    prop_oneof![
        made_of(&[SIGNS, LINES]).prop_map(|text| (text.clone(), text)),
        made_of(&[SIGNS, LINES, UNPRINTABLE, OPENERS]).prop_map(|text| (text.clone(), text)),
        hostile().prop_map(|text| (["{% raw %}", text.as_str(), "{% endraw %}"].concat(), text)),
    ]
}

/// A worker's, with the text as a file, a command, a user's description and the Node's name.
fn holding(format: &str, text: &str) -> KubeadmConfigSpec {
    spec(json!({
        "format": format,
        "files": [{ "path": "/file", "content": text }],
        "preKubeadmCommands": [text],
        "users": [{ "name": "a", "gecos": text }],
        "joinConfiguration": { "nodeRegistration": { "name": text } },
    }))
}

fn render(mut spec: KubeadmConfigSpec) -> String {
    // With this, no CA is needed.
    spec.join_configuration.discovery.bootstrap_token.ca_cert_hashes = vec!["sha256:0".into()];
    let input = Input {
        name: "test",
        spec: &spec,
        cluster: &cluster(),
        version: &V1BETA4,
        role: Role::Worker { ca: "" },
        secrets: &BTreeMap::new(),
        control_plane_version: None,
    };
    user_data::render(&input).unwrap()
}

#[track_caller]
fn assert_holds(expanded: &str, text: &str) {
    assert!(!["{{", "{%", "{#"].into_iter().any(|tag| expanded.contains(tag)), "{expanded}");
    let host = Host(yaml::read(expanded).unwrap());
    let join = yaml::read(host.file(JOIN_CONFIG)["content"].as_str().unwrap()).unwrap();
    assert_eq!(host.file("/file")["content"], text);
    assert_eq!(join["nodeRegistration"]["name"], text);
    assert_eq!(host.0["users"], json!([{ "name": "a", "gecos": text }]));
    assert_eq!(host.0["runcmd"][0], text);
    assert_eq!(host.0["runcmd"].as_array().unwrap().len(), 2);
    assert_eq!(host.0.as_object().unwrap().len(), 3);
}

fn ignition(spec: KubeadmConfigSpec) -> Value {
    serde_json::from_str(&render(spec)).unwrap()
}

fn content(ignition: &Value, path: &str) -> String {
    let files = ignition["storage"]["files"].as_array().unwrap();
    let file = files.iter().find(|file| file["path"] == path).unwrap();
    let encoded = file["contents"]["source"].as_str().unwrap().strip_prefix("data:;base64,").unwrap();
    String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn cloud_init_gets_text_as_it_was_written((written, text) in without_jinja()) {
        assert_holds(&render(holding("cloud-config", &written)), &text);
    }

    #[test]
    fn metadata_expands_to_text(before in made_of(&[SIGNS, LINES]), value in made_of(&[SIGNS, LINES])) {
        let written = before + "{{ ds.meta_data.name }}.";
        let expand = |text: &str| crate::expand(text, "name", &value);
        assert_holds(&expand(&render(holding("cloud-config", &written))), &expand(&written));
    }

    #[test]
    fn broken_jinja_is_rendered_without_a_panic(
        texts in prop::collection::vec(made_of(&[OPENERS, CLOSERS, BLOCKS, BLOCKS]), 40),
    ) {
        render(spec(json!({ "preKubeadmCommands": texts })));
    }

    #[test]
    fn ignition_gets_text_as_it_was_written(text in hostile()) {
        let host = ignition(holding("ignition", &text));
        let join = yaml::read(&content(&host, "/etc/kubeadm.yml")).unwrap();
        assert_eq!(join["nodeRegistration"]["name"], text);
        assert_eq!(host["passwd"]["users"], json!([{ "name": "a", "gecos": text }]));
        assert_eq!(content(&host, "/file"), text);
        assert!(content(&host, "/etc/kubeadm.sh").starts_with(&format!("#!/bin/bash\nset -e\n{text}\n")));
    }

    #[test]
    fn an_admitted_word_keeps_to_its_line_under_ignition(
        word in prop_oneof![made_of(&[SIGNS]), hostile()],
    ) {
        let point = format!("/a{word}");
        let fields = spec(json!({
            "format": "ignition",
            "mounts": [["/dev/sdb", point, word]],
            "ntp": { "enabled": true, "servers": [word] },
        }));
        if admission::review(None, &KubeadmConfig::new("a", fields.clone())).refusals.is_empty() {
            let host = ignition(fields);
            assert_eq!(content(&host, "/etc/ntp.conf").lines().count(), 4);
            let unit = &host["systemd"]["units"][2];
            let name = unit["name"].as_str().unwrap();
            assert!(name.chars().all(|c| c.is_ascii_alphanumeric() || ":_.-\\".contains(c)), "{name}");
            let contents = unit["contents"].as_str().unwrap();
            assert!(!contents.contains("\\\n") && !contents.replace("%%", "").contains('%'), "{contents}");
            let lines: Vec<_> = contents.lines().map(|line| line.replace("%%", "%")).collect();
            assert_eq!(lines.len(), 7);
            assert_eq!(lines[2], format!("Where={point}"));
            assert_eq!(lines[3], format!("Options={word}"));
        }
    }

    #[test]
    fn a_templates_constant_is_not_expanded_again(text in hostile()) {
        let source = ["é {{- ", json!(text).to_string().as_str(), " -}} é"].concat();
        let file = json!({ "path": "/file", "content": source, "contentFormat": "Template" });
        let host = ignition(spec(json!({ "format": "ignition", "files": [file] })));
        assert_eq!(content(&host, "/file"), format!("é{text}é"));
    }

    #[test]
    fn a_partitions_size_is_exact_or_refused(digits in "[1-9][0-9]{0,20}", power in 1..=4_usize) {
        let unit = ["B", "KiB", "MB", "GiB", "TiB"][power];
        let disk = json!({ "device": "/dev/sdb", "partitions": [{ "size": format!("{digits}{unit}") }] });
        let text = json!({ "storage": { "disks": [disk] } }).to_string();
        let fields = spec(json!({ "ignition": { "containerLinuxConfig": { "additionalConfig": text } } }));
        let added = additional_config(&fields).ok();
        let read = added.and_then(|added| added["storage"]["disks"][0]["partitions"][0]["sizeMiB"].as_u64());
        let bytes = u64::try_from(digits.parse::<u128>().unwrap() << (10 * power)).ok();
        assert_eq!(read, bytes.filter(|bytes| bytes.is_multiple_of(1 << 20)).map(|bytes| bytes >> 20));
    }

    #[test]
    fn a_hosts_report_is_printable_and_has_no_token(
        noise in hostile(),
        token in r"[a-z0-9]{6}\.[a-z0-9]{16}",
        crash in "(==> etcd <==\n)?",
    ) {
        let event = json!({
            "metadata": { "labels": { (report::LABEL): "key" } },
            "involvedObject": {},
            "reason": report::FAILED,
            "message": format!("{noise}{token}{noise}\n{crash}{noise}{token}"),
        });
        for line in Report::read(&serde_json::from_value(event).unwrap()).unwrap().lines {
            assert!(line.chars().all(|c| (' '..='~').contains(&c)) && !line.contains(&token), "{line:?}");
        }
    }
}
