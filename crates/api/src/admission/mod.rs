//! Defaults and validation, as pure functions of an object and the one that it replaces.

mod bootstrap;
mod cluster;
mod control_plane;
mod data;
mod health;
mod ipam;
mod machine;
mod metal3;
mod policy;
mod pool;
mod syntax;
#[cfg(test)]
mod tests;

#[doc(hidden)]
pub use self::syntax::is_subdomain;

use std::fmt::{self, Display};

use kube::Resource;

use crate::unsupported::Unsupported;

/// A kind that admission looks at.
pub trait Admit: Resource<DynamicType = ()> + Unsupported + Clone {
    /// Sets what was left out. It removes nothing, and changes no list.
    fn fill_defaults(&mut self, _old: Option<&Self>) {}

    /// Judges the object on its own.
    fn check(&self, _verdict: &mut Verdict) {}

    /// Judges what changed since `old`.
    fn check_change(&self, _old: &Self, _verdict: &mut Verdict) {}
}

/// Something wrong with one field, and the way that works.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub field: String,
    pub cause: String,
    pub remedy: String,
}

impl Finding {
    fn new(field: impl Display, cause: impl Display, remedy: impl Display) -> Self {
        Self { field: field.to_string(), cause: cause.to_string(), remedy: remedy.to_string() }
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}. Remedy: {}.", self.field, self.cause, self.remedy)
    }
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub refusals: Vec<Finding>,
    pub warnings: Vec<Finding>,
}

impl Verdict {
    pub fn refuse(&mut self, field: impl Display, cause: impl Display, remedy: impl Display) {
        self.refusals.push(Finding::new(field, cause, remedy));
    }

    pub fn warn(&mut self, field: impl Display, cause: impl Display, remedy: impl Display) {
        self.warnings.push(Finding::new(field, cause, remedy));
    }

    fn fixed<T: PartialEq>(&mut self, field: impl Display, old: &T, new: &T, why: &str) {
        if old != new {
            self.refuse(field, format!("cannot be changed, since {why}"), "put the old value back");
        }
    }
}

/// Judges the creation of `new`, which has its defaults, or its update from `old`.
///
/// A fault that `old` had as well is let through, or an object stored under other rules could be neither
/// repaired step by step nor deleted. That is why a finding quotes the value and names a list's entry
/// by its key: another bad value is a new fault, and a moved entry is not.
pub fn review<K: Admit>(old: Option<&K>, new: &K) -> Verdict {
    let mut verdict = Verdict::default();
    new.check(&mut verdict);
    // A default that `old` lacked is not an edit.
    if let Some(old) = old.map(|old| defaulted(None, old)) {
        let mut before = Verdict::default();
        old.check(&mut before);
        verdict.refusals.retain(|finding| !before.refusals.contains(finding));
        new.check_change(&old, &mut verdict);
    }
    for field in new.unsupported_fields() {
        let remedy = "remove it, or run the upstream controller that does";
        verdict.warn(field, "refit stores this setting but does not act on it", remedy);
    }
    verdict
}

/// `new` with its defaults.
pub fn defaulted<K: Admit>(old: Option<&K>, new: &K) -> K {
    let mut object = new.clone();
    object.fill_defaults(old);
    object
}
