//! `refit completion`, and the same for kubectl's plugins.

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;

use crate::output;

/// The link through which kubectl asks a plugin for completions.
pub const KUBECTL_LINK: &str = "kubectl_complete-refit";

#[derive(clap::Args)]
#[command(after_help = "For this shell only: source <(refit completion bash)")]
pub struct Args {
    /// The shell to print a script for
    shell: Shell,
}

pub fn run(args: &Args, mut command: Command) -> Result<()> {
    // Into memory first, since the generator panics if its reader has left.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "refit", &mut script);
    output::print(&String::from_utf8(script)?)
}

/// `words` follow `kubectl refit`, and the last is the one to complete. kubectl reads a candidate a line.
pub fn for_kubectl(words: &[String], mut root: Command) -> Result<()> {
    root.build();
    let (last, before) = words.split_last().map_or(("", words), |(last, before)| (last, before));
    let command = before.iter().fold(&root, |command, word| command.find_subcommand(word).unwrap_or(command));
    let flags = || command.get_arguments().filter(|flag| !flag.is_hide_set());
    let long = |flag: &clap::Arg| Some(format!("--{}", flag.get_long()?));
    let awaiting_value = flags().filter(|flag| flag.get_action().takes_values()).find(|flag| {
        let spellings = [long(flag), flag.get_short().map(|short| format!("-{short}"))];
        spellings.iter().flatten().any(|spelling| Some(spelling) == before.last())
    });
    let candidates: Vec<String> = match awaiting_value {
        Some(flag) => flag.get_possible_values().iter().map(|value| value.get_name().into()).collect(),
        None if last.starts_with('-') => flags().filter_map(long).collect(),
        None => command.get_subcommands().map(|command| command.get_name().into()).collect(),
    };
    let matching = candidates.iter().filter(|candidate| candidate.starts_with(last));
    output::print(&matching.map(|candidate| format!("{candidate}\n")).collect::<String>())
}
