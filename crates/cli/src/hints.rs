//! Commands that the output suggests, spelt so that they can be pasted.

use crate::{connect, invocation};

const SUGGESTED: &[&str] = &[
    "apply", "status", "pause", "resume", "abort", "retry", "rollback", "approve", "override", "logs", "swap",
];

/// Without the cluster and the flags that led to it, a pasted command could reach another cluster.
pub struct Hints {
    cluster: String,
    flags: String,
}

impl Hints {
    pub fn new(flags: &connect::Flags, namespace: &str, cluster: &str) -> Self {
        let kubeconfig = flags.kubeconfig.as_ref().map(|path| path.display().to_string());
        let given = [("--context", flags.context.clone()), ("--kubeconfig", kubeconfig)];
        let given =
            given.into_iter().filter_map(|(flag, value)| Some(format!(" {flag} {}", quoted(&value?))));
        Self {
            cluster: quoted(cluster),
            flags: format!("-n {}{}", quoted(namespace), given.collect::<String>()),
        }
    }

    /// For another cluster of the namespace.
    pub fn about(&self, cluster: &str) -> Self {
        Self { cluster: quoted(cluster), flags: self.flags.clone() }
    }

    /// Completes each command in the text. One that has flags must be in backquotes already.
    pub fn spell(&self, text: &str) -> String {
        let (program, Self { cluster, flags }) = (invocation::name(), self);
        SUGGESTED.iter().fold(text.into(), |text, verb| {
            text.replace(&format!(" refit {verb}"), &format!(" `refit {verb}`"))
                .replace(&format!("`refit {verb}"), &format!("`{program} {verb} {cluster} {flags}"))
        })
    }
}

fn quoted(word: &str) -> String {
    let is_safe = |letter: char| letter.is_ascii_alphanumeric() || "-_./@:".contains(letter);
    if word.chars().all(is_safe) { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suggestion_names_its_cluster_and_stays_text_in_a_shell() {
        let flags = connect::Flags { kubeconfig: None, context: Some("Al's $lab".into()), namespace: None };
        assert_eq!(
            Hints::new(&flags, "metal3", "prod").spell("see `refit status --watch`"),
            r"see `refit status prod -n metal3 --context 'Al'\''s $lab' --watch`"
        );
        let flags = connect::Flags { context: None, ..flags };
        assert_eq!(Hints::new(&flags, "a", "b").spell("run refit retry."), "run `refit retry b -n a`.");
    }
}
