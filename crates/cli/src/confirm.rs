//! Asking before a host is wiped.

use std::io::{IsTerminal, stdin};

use anyhow::{Context, Result, anyhow, ensure};
use refit_planner::Code;

use crate::output;

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
}

impl Consent {
    /// Fails unless the operator agrees. An answer that comes down a pipe is no agreement.
    pub fn ask(&self, question: &str, input_is_spent: bool) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        ensure!(
            stdin().is_terminal() && !input_is_spent,
            "nothing was changed, since standard input is no terminal to ask on. Remedy: add --yes"
        );
        output::remark(&format!("{} [y/N] ", output::plain(question)));
        let mut answer = String::new();
        stdin().read_line(&mut answer).context("cannot read the answer, so nothing was changed")?;
        let agreed = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
        ensure!(agreed, "nothing was changed, since the answer was not yes");
        Ok(())
    }
}

/// For what cannot be undone: fails unless the cluster's name is `given` or typed.
pub fn by_name(cluster: &str, given: Option<&str>, yes: bool, (deed, verb): (&str, &str)) -> Result<()> {
    let mut typed = String::new();
    if given.is_none() {
        let why = match yes {
            true => format!("--yes is not enough for {deed}"),
            false => "standard input is no terminal to ask on".into(),
        };
        ensure!(
            stdin().is_terminal() && !yes,
            "nothing was changed, since {why}. Remedy: add --confirm with the cluster's name"
        );
        output::remark(&format!("\nType the cluster's name to {verb} it: "));
        stdin().read_line(&mut typed).context("cannot read the answer, so nothing was changed")?;
    }
    ensure!(
        given.unwrap_or(typed.trim()) == cluster,
        "nothing was changed, since that is not the cluster's name"
    );
    Ok(())
}

/// Reads a value of `--acknowledge`.
pub fn code_among(codes: &[Code], text: &str) -> Result<Code> {
    codes.iter().copied().find(|code| code.to_string().eq_ignore_ascii_case(text)).ok_or_else(|| {
        let names: Vec<_> = codes.iter().map(Code::to_string).collect();
        anyhow!("only these can be acknowledged: {}", names.join(", "))
    })
}
