//! The host's programs, and what may be repeated of their output.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::process::Command;

use crate::api::within;

/// Longer than a package manager is told to wait for another's lock.
const DEADLINE: Duration = Duration::from_secs(15 * 60);
const EXCERPT_LINES: usize = 8;
const LINE_LENGTH: usize = 200;

/// A command line. No shell ever reads it.
pub struct Program {
    pub name: &'static str,
    pub args: Vec<String>,
    pub env: Vec<(&'static str, String)>,
    also_good: &'static [i32],
    deadline: Duration,
}

impl Program {
    pub fn new(name: &'static str) -> Self {
        // Output is parsed, so it must not be translated.
        let env = vec![("LC_ALL", "C".into())];
        Self { name, args: Vec::new(), env, also_good: &[], deadline: DEADLINE }
    }

    /// Fixed arguments, parted by spaces.
    pub fn words(self, words: &'static str) -> Self {
        self.args(words.split_whitespace())
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn env(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.env.push((name, value.into()));
        self
    }

    /// Exit codes besides 0 that are no failure.
    pub fn accepting(self, also_good: &'static [i32]) -> Self {
        Self { also_good, ..self }
    }

    pub fn within(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Its standard output. Only for what may be killed at any moment; the rest is a transaction.
    pub async fn run(&self) -> Result<String> {
        Ok(self.run_for_both().await?.0)
    }

    /// Its standard output and standard error.
    pub async fn run_for_both(&self) -> Result<(String, String)> {
        let mut command = Command::new(self.name);
        command.args(&self.args).envs(self.env.iter().cloned()).stdin(Stdio::null()).kill_on_drop(true);
        let output = within(self.deadline, async { Ok(command.output().await?) }).await;
        let output = output.with_context(|| format!("cannot run {}", self.name))?;
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let code =
            output.status.code().with_context(|| format!("{} ended with {}", self.name, output.status))?;
        self.judge(code, &format!("{out}\n{err}"))?;
        Ok((out, err))
    }

    pub fn judge(&self, code: i32, output: &str) -> Result<()> {
        if code != 0 && !self.also_good.contains(&code) {
            bail!("{} exited with {code}: {}", self.name, excerpt(output));
        }
        Ok(())
    }
}

/// The last lines as one, fit for a log and for an annotation that the whole cluster can read.
pub fn excerpt(output: &str) -> String {
    let lines = output.lines().filter(|line| !line.trim().is_empty());
    let mut last: Vec<_> = lines.rev().take(EXCERPT_LINES).map(one_line).collect();
    last.reverse();
    last.join(" | ")
}

pub fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.map(without_secrets).collect::<Vec<_>>().join(" ").chars().take(LINE_LENGTH).collect()
}

/// A repository's URL may hold a password before its host, or a token after it.
fn without_secrets(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.into() };
    let host = rest.rsplit('@').next().and_then(|rest| rest.split(['/', '?']).next());
    format!("{scheme}://{}", host.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_is_one_short_line_with_no_escapes_and_no_secrets() {
        let output = "E: https://me:pw@mirror:8443/t0ken/a.deb failed\r\n\n\x1b[31m https://mirror?t0ken\n";
        assert_eq!(excerpt(output), "E: https://mirror:8443 failed | [31m https://mirror");
        let flood = excerpt(&(format!("{}\n", "é".repeat(999)).repeat(99) + "last"));
        assert!(flood.ends_with("é | last") && flood.chars().count() < 1500, "{flood}");
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;
    use crate::properties::{HOSTILE, config};

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn an_excerpt_has_no_control_and_no_password(noise in HOSTILE, password in "[a:/@?#é]{0,6}") {
            let url = format!("https://me:SECRET{password}SECRET@mirror/SECRET?SECRET");
            let text = excerpt(&format!("{noise}{url}{noise}\n{noise}"));
            assert!(!text.contains(char::is_control) && !text.contains("SECRET"), "{text:?}");
        }
    }
}
