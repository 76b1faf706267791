//! How the program was called: by which name, and with which flags before the subcommand.

use std::env::args_os;
use std::ffi::OsString;
use std::path::PathBuf;

/// The flags that kubectl takes anywhere, each with whether it has a value.
const ANYWHERE: [(&str, bool); 8] = [
    ("--kubeconfig", true),
    ("--context", true),
    ("--namespace", true),
    ("-n", true),
    ("--output", true),
    ("-o", true),
    ("--all-namespaces", false),
    ("-A", false),
];

/// Whether the program was run through a link of this name.
pub fn is_called(link: &str) -> bool {
    args_os().next().is_some_and(|path| PathBuf::from(path).file_name().is_some_and(|name| name == link))
}

/// What the operator typed to run it.
pub fn name() -> &'static str {
    if is_called("kubectl-refit") { "kubectl refit" } else { "refit" }
}

/// Moves kubectl's flags from before the subcommand to just after it. They cannot be clap's global
/// flags, since `manager` gives some of them another meaning.
pub fn subcommand_first(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let mut end = 0;
    while let Some(words) = arguments.get(end).and_then(|word| words_of_flag(&word.to_string_lossy())) {
        end += words;
    }
    match arguments.get(end) {
        None => arguments.clear(),
        Some(word) if word == "help" => drop(arguments.drain(..end)),
        Some(word) if word == "etcd" => {
            let group = arguments.remove(end);
            return [group].into_iter().chain(subcommand_first(arguments)).collect();
        }
        Some(_) => arguments[..=end].rotate_right(1),
    }
    arguments
}

/// How many words the flag that begins with this one takes up.
fn words_of_flag(word: &str) -> Option<usize> {
    ANYWHERE.into_iter().find_map(|(flag, has_value)| match word.strip_prefix(flag)? {
        "" => Some(1 + usize::from(has_value)),
        value => (has_value && (value.starts_with('=') || !flag.starts_with("--"))).then_some(1),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_move_behind_the_subcommand_in_their_order() {
        for (typed, parsed) in [
            ("status -n a", "status -n a"),
            ("-n a --context=b -A -ojson status c", "status -n a --context=b -A -ojson c"),
            ("-n status status", "status -n status"),
            ("--contexts a status", "--contexts a status"),
            ("-n a help status", "help status"),
            ("-n a --help", "--help -n a"),
            ("-n a etcd -ojson list c", "etcd list -n a -ojson c"),
            ("-n", ""),
        ] {
            let moved = subcommand_first(typed.split(' ').map(Into::into).collect());
            assert_eq!(moved.join(" ".as_ref()), parsed);
        }
    }
}
