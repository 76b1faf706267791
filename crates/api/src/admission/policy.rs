//! UpgradePolicy. The planner checks its windows, gates, hooks and recipients.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{Admit, Verdict};
use crate::Version;
use crate::policy::{Snapshots, UpgradePolicy};
use crate::updater::{Method, Updater};

impl Admit for UpgradePolicy {
    fn check(&self, verdict: &mut Verdict) {
        let spec = &self.spec;
        verdict.label_selector("spec.clusterSelector", &spec.cluster_selector);
        if let Some(selector) = &spec.hold_selector {
            verdict.label_selector("spec.holdSelector", selector);
        }
        if let Some(budget) = &spec.budget {
            verdict.budget(budget);
        }
        verdict.names("spec.poolOrder", &spec.pool_order);
        for (index, wave) in spec.fleet.waves.iter().enumerate() {
            let field = format!("spec.fleet.waves[{index}]");
            verdict.names(&format!("{field}.names"), &wave.names);
            match &wave.selector {
                Some(selector) => verdict.label_selector(&format!("{field}.selector"), selector),
                None if wave.names.is_empty() => {
                    verdict.refuse(field, "it has no Cluster", "give it names or a selector");
                }
                None => {}
            }
        }
        verdict.once_each("spec.fleet.waves", spec.fleet.waves.iter().flat_map(|wave| &wave.names));
        verdict.once_each("spec.poolOrder", &spec.pool_order);
        verdict.once_each("spec.gates", spec.gates.iter().map(|gate| &gate.name));
        verdict.once_each("spec.hooks", spec.hooks.iter().map(|hook| &hook.name));
        if let Some(snapshots) = &spec.snapshots {
            verdict.destination(snapshots);
        }
        match (&spec.updater, spec.method.unwrap_or_default()) {
            (Some(updater), _) => verdict.updater(updater),
            (None, Method::Replace) => {}
            (None, method) => {
                verdict.refuse(
                    "spec.method",
                    format!("{method:?} needs an updater"),
                    "set spec.updater.image",
                );
            }
        }

        // The schema refuses these too, but a plan may be made from files.
        for (field, value) in [
            ("spec.machineSeconds", spec.machine_seconds),
            ("spec.machineTimeoutSeconds", spec.machine_timeout_seconds),
            ("spec.fleet.maxConcurrent", spec.fleet.max_concurrent),
            ("spec.snapshots.keep", spec.snapshots.as_ref().and_then(|snapshots| snapshots.keep)),
        ] {
            if value == Some(0) {
                verdict.refuse(field, "it is 0", "give at least 1, or leave it out");
            }
        }
    }
}

impl Verdict {
    /// One with a key or value that no label can have would silently select nothing.
    fn label_selector(&mut self, field: &str, selector: &LabelSelector) {
        self.selector(field, selector);
        let labels =
            selector.match_labels.iter().flatten().map(|(key, value)| (key, std::slice::from_ref(value)));
        let expressions = selector.match_expressions.iter().flatten();
        for (key, values) in
            labels.chain(expressions.map(|it| (&it.key, it.values.as_deref().unwrap_or(&[]))))
        {
            self.key(field, key);
            values.iter().for_each(|value| self.label_value(field, value));
        }
        for expression in selector.match_expressions.iter().flatten() {
            if expression.operator.ends_with("In") && expression.values.as_ref().is_some_and(Vec::is_empty) {
                self.refuse(field, format!("{:?} has no values", expression.key), "give at least one");
            }
        }
    }

    fn budget(&mut self, budget: &IntOrString) {
        let is_share = |text: &str| matches!(text.strip_suffix('%').map(str::parse::<u8>), Some(Ok(1..=100)));
        let cause = match budget {
            IntOrString::Int(count) if *count < 1 => format!("{count} would let no machine be replaced"),
            IntOrString::String(text) if !is_share(text) => format!("{text:?} is not a percentage"),
            _ => return,
        };
        self.refuse("spec.budget", cause, "write a number of at least 1 without quotes, or 1% to 100%");
    }

    fn names(&mut self, field: &str, names: &[String]) {
        names.iter().for_each(|name| self.name(field, name));
    }

    fn once_each<'a>(&mut self, field: &str, names: impl IntoIterator<Item = &'a String>) {
        let mut seen = BTreeSet::new();
        for name in names.into_iter().filter(|name| !seen.insert(*name)).collect::<BTreeSet<_>>() {
            self.refuse(field, format!("{name:?} is there more than once"), "use each name once");
        }
    }

    fn updater(&mut self, Updater { image, check_seconds, binaries, .. }: &Updater) {
        if image.is_empty() || !image.bytes().all(|byte| byte.is_ascii_graphic()) {
            let cause = format!("{image:?} is not the name of a container image");
            self.refuse("spec.updater.image", cause, "name the image that `make agent-image` builds");
        }
        if let Some(seconds) = check_seconds.filter(|it| !(1..=Updater::MAX_CHECK_SECONDS).contains(it)) {
            let remedy = format!("give 1 to {}", Updater::MAX_CHECK_SECONDS);
            self.refuse("spec.updater.checkSeconds", format!("it is {seconds}"), remedy);
        }
        let mut versions = Vec::new();
        for (index, release) in binaries.iter().enumerate() {
            let field = format!("spec.updater.binaries[{index}]");
            match release.version.parse::<Version>() {
                Ok(version) => versions.push(version.to_string()),
                Err(why) => {
                    self.refuse(format!("{field}.version"), why.to_string(), "write it as in v1.34.3")
                }
            }
            for (name, binary) in release.programs() {
                if !is_plain_url(&binary.url) || binary.url.contains(char::is_control) {
                    // It is not quoted: it may hold a password.
                    let cause = "it is not an http or https URL without credentials";
                    self.refuse(format!("{field}.{name}.url"), cause, "give one that the hosts can fetch");
                }
                if binary.sha256.len() != 64 || !binary.sha256.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                    let cause = format!("{:?} is not 64 hexadecimal digits", binary.sha256);
                    self.refuse(format!("{field}.{name}.sha256"), cause, "give what sha256sum prints");
                }
            }
        }
        self.once_each("spec.updater.binaries", &versions);
    }

    fn destination(&mut self, snapshots: &Snapshots) {
        const FIELD: &str = "spec.snapshots";
        match (&snapshots.directory, &snapshots.s3) {
            (Some(directory), None) if directory.starts_with('/') => {}
            (Some(directory), None) => {
                let cause = format!("{directory:?} is not an absolute path");
                self.refuse(
                    format!("{FIELD}.directory"),
                    cause,
                    "give the path that the manager sees, from /",
                );
            }
            (None, Some(s3)) => {
                let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
                if s3.bucket.is_empty() || !s3.bucket.chars().all(is_plain) {
                    let cause = format!("{:?} is not a bucket's name", s3.bucket);
                    self.refuse(
                        format!("{FIELD}.s3.bucket"),
                        cause,
                        "give the name alone, and a path as prefix",
                    );
                }
                if s3.endpoint.as_deref().is_some_and(|url| !is_plain_url(url)) {
                    // It is not quoted: it may hold a password.
                    let cause = "it is not an http or https URL without credentials";
                    self.refuse(
                        format!("{FIELD}.s3.endpoint"),
                        cause,
                        "write it as in https://s3.example.com:9000",
                    );
                }
                self.name(&format!("{FIELD}.s3.credentialsSecretName"), &s3.credentials_secret_name);
            }
            (None, None) => self.refuse(FIELD, "it has no destination", "set either directory or s3"),
            (Some(_), Some(_)) => self.refuse(FIELD, "it has two destinations", "set either directory or s3"),
        }
    }
}

fn is_plain_url(url: &str) -> bool {
    let rest = url.strip_prefix("https://").or_else(|| url.strip_prefix("http://"));
    rest.is_some_and(|rest| !rest.is_empty() && !rest.starts_with('/') && !rest.contains(['@', ' ']))
}
