//! Changes that stored objects need when refit passes a version.
//!
//! They are made before the old manager stops and again after it, and a rollback does not undo them. So each
//! must be safe to repeat, and leave an object that both managers understand.

use refit_api::Version;
use serde_json::Value;

pub struct Migration {
    /// The first version that needs it.
    pub since: Version,
    /// The CRD whose objects it changes.
    pub crd: &'static str,
    /// Completes "Migrate ...".
    pub what: &'static str,
    pub edit: fn(&mut Value),
}

/// Oldest first. No release has needed one.
pub const ALL: &[Migration] = &[];

/// Those on the way from one version to another. A release candidate counts as its release.
pub fn due<'a>(all: &'a [Migration], from: &Version, to: &Version) -> Vec<&'a Migration> {
    let is_due = |it: &&Migration| from < &it.since && it.since <= to.release();
    all.iter().filter(|it| from != to && is_due(it)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn those_after_the_old_version_and_up_to_the_new_are_due() {
        let all = [2, 3, 4].map(|minor| Migration {
            since: Version::new(0, minor, 0),
            crd: "",
            what: "",
            edit: |_| {},
        });
        let minors = |from: &str, to: &str| -> Vec<_> {
            due(&all, &from.parse().unwrap(), &to.parse().unwrap())
                .iter()
                .map(|it| it.since.minor())
                .collect()
        };
        assert_eq!(minors("0.1.0", "0.3.1"), [2, 3]);
        assert_eq!(minors("0.2.0", "0.4.0-rc.1"), [3, 4]);
        assert_eq!(minors("0.3.0", "0.3.2"), [0; 0]);
    }
}
