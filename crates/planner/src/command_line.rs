//! The arguments of a manager's container, refit's or another provider's.

/// Each flag is one word with its value, however it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommandLine(pub Vec<String>);

impl CommandLine {
    pub const ROLES: &str = "--roles";

    pub fn new<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Self {
        let mut flags = Vec::<String>::new();
        for word in arguments {
            match flags.last_mut() {
                Some(flag) if flag.starts_with("--") && !flag.contains('=') && !word.starts_with('-') => {
                    *flag = format!("{flag}={word}");
                }
                _ => flags.push(word.into()),
            }
        }
        Self(flags)
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(move |flag| match flag.split_once('=') {
            Some((given, value)) => (given == name).then_some(value),
            None => (flag == name).then_some("true"),
        })
    }

    /// The last that is given. A switch that stands alone is `true`.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.values(name).last()
    }

    /// One of refit's managers that is given no roles has all.
    pub fn has_role(&self, role: &str) -> bool {
        self.value(Self::ROLES).is_none()
            || self.values(Self::ROLES).flat_map(|list| list.split(',')).any(|named| named == role)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_means_the_same_however_it_is_written() {
        let line = CommandLine::new("manager --roles core --leader-elect --roles=ipam,upgrade".split(' '));
        assert_eq!(["core", "upgrade", "bootstrap"].map(|role| line.has_role(role)), [true, true, false]);
        assert_eq!(["--leader-elect", "--leader"].map(|name| line.value(name)), [Some("true"), None]);
        assert!(CommandLine::new(["manager"]).has_role("core"));
    }
}
