//! Whether another CoreDNS will start with the Corefile that the cluster has. refit edits no Corefile.
//!
//! The releases are those in which the coredns/corefile-migration project records each change. The
//! settings that it would add, such as `max_concurrent`, are optional and so no reason to wait.

use refit_api::keys::annotation;
use refit_planner::{Blocker, Code};

type Release = (u64, u64, u64);

/// The newest series that these tables cover.
const KNOWN_SERIES: (u64, u64) = (1, 14);

/// A plugin, or one of its options, with the first release that refuses it and what to do instead.
const REMOVED: [(&str, Release, &str); 4] = [
    ("proxy", (1, 5, 0), "replace it with `forward`"),
    ("kubernetes resyncperiod", (1, 7, 0), "remove it"),
    ("kubernetes upstream", (1, 7, 0), "remove it"),
    ("kubernetes transfer", (1, 8, 0), "replace it with the `transfer` plugin"),
];

/// Likewise with the first release that has it, for going back.
const ADDED: [(&str, Release); 7] = [
    ("transfer", (1, 8, 0)),
    ("errors stacktrace", (1, 9, 3)),
    ("cache disable", (1, 9, 4)),
    ("cache servfail", (1, 9, 4)),
    ("cache keepttl", (1, 10, 1)),
    ("forward next", (1, 11, 4)),
    ("forward failfast_all_unhealthy_upstreams", (1, 12, 0)),
];

/// Judges a move from the image tag `running` to `wanted`.
pub fn check(corefile: &str, running: Option<&str>, wanted: Option<&str>) -> Result<(), Blocker> {
    let blocker = |message, remedy| {
        Err(Blocker::new(Code::CorefileNeedsMigration, "ConfigMap/coredns", message, remedy))
    };
    let (running, tag) = (running.and_then(release), wanted.unwrap_or_default());
    // A series that is already running needs no table.
    let known = |(major, minor, _): &Release| {
        (*major, *minor) <= KNOWN_SERIES
            || running.is_some_and(|running| (running.0, running.1) >= (*major, *minor))
    };
    let Some(target) = release(tag).filter(known) else {
        return blocker(
            format!("refit does not know which Corefiles CoreDNS {tag} accepts"),
            format!(
                "check the Corefile and set the image of Deployment/coredns yourself, or annotate the control plane with {}",
                annotation::SKIP_COREDNS
            ),
        );
    };
    let directives = directives(corefile);
    let used = |name: &str| directives.iter().any(|directive| directive == name);
    let removed =
        REMOVED.into_iter().filter(|(_, since, _)| target >= *since).map(|(name, _, how)| (name, how));
    let too_new = ADDED.into_iter().filter(|(_, since)| target < *since).map(|(name, _)| (name, "remove it"));
    removed.chain(too_new).find(|(name, _)| used(name)).map_or(Ok(()), |(name, how)| {
        blocker(
            format!("the Corefile uses `{name}`, which CoreDNS {tag} does not have, and refit does not migrate Corefiles"),
            format!("{how} in the workload cluster's kube-system/coredns, or take back dns.imageTag"),
        )
    })
}

/// The release in a tag such as `v1.11.3-vendor.2`.
fn release(tag: &str) -> Option<Release> {
    let mut numbers = tag.trim_start_matches('v').split(|c: char| !c.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// Each plugin in use as `plugin`, and each of its options as `plugin option`.
fn directives(corefile: &str) -> Vec<String> {
    let (mut found, mut depth, mut plugin) = (Vec::new(), 0_usize, "");
    for line in corefile.lines() {
        let mut leads = true;
        for word in line.split_whitespace().take_while(|word| !word.starts_with('#')) {
            match (word, depth) {
                ("{", _) => depth += 1,
                ("}", _) => depth = depth.saturating_sub(1),
                (_, 1) if leads => {
                    plugin = word;
                    found.push(word.into());
                }
                (_, 2) if leads => found.push(format!("{plugin} {word}")),
                _ => {}
            }
            leads = matches!(word, "{" | "}");
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(plugins: &str, running: &str, wanted: &str) -> Result<(), String> {
        let corefile =
            format!(".:53 {{\n  errors\n  health {{\n    lameduck 5s\n  }}\n  {plugins}\n  reload\n}}\n");
        check(&corefile, Some(running), Some(wanted)).map_err(|blocker| blocker.to_string())
    }

    #[test]
    fn a_current_corefile_goes_up_and_down() {
        let plugins = "kubernetes cluster.local {\n pods insecure\n }\n forward . /etc/resolv.conf";
        assert_eq!(judge(plugins, "v1.11.3", "v1.12.1-vendor.2"), Ok(()));
        assert_eq!(judge(plugins, "v1.12.1", "1.11.3"), Ok(()));
    }

    #[test]
    fn what_the_target_has_dropped_blocks_with_the_way_out() {
        let blocked = judge("proxy . 10.0.0.1", "1.4.0", "v1.12.1").unwrap_err();
        assert!(blocked.contains("uses `proxy`") && blocked.contains("with `forward`"), "{blocked}");
        let upstream = "kubernetes cluster.local { upstream\n }";
        assert!(judge(upstream, "1.6.7", "1.7.0").unwrap_err().contains("`kubernetes upstream`"));
        assert_eq!(judge(upstream, "1.6.7", "1.6.9"), Ok(()));
    }

    #[test]
    fn the_same_word_elsewhere_does_not_block() {
        for plugins in
            ["# proxy . 10.0.0.1", "forward proxy upstream", "etcd {\n upstream\n }", "transfer {\n to *\n }"]
        {
            assert_eq!(judge(plugins, "v1.11.3", "v1.12.1"), Ok(()), "{plugins}");
        }
    }

    #[test]
    fn going_back_past_an_option_in_use_blocks() {
        assert!(
            judge("cache 30 {\n keepttl\n }", "v1.11.1", "v1.10.0").unwrap_err().contains("`cache keepttl`")
        );
    }

    #[test]
    fn a_release_that_cannot_be_judged_blocks() {
        for tag in ["latest", "v1.99.0"] {
            assert!(judge("", "v1.12.1", tag).unwrap_err().contains(annotation::SKIP_COREDNS), "{tag}");
        }
        assert_eq!(judge("", "v1.99.0", "v1.99.1"), Ok(()));
    }
}
