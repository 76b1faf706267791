//! `refit apply`, `status` and the commands that steer, run as a user runs them.
//!
//! `SNAPSHOTS=overwrite` writes the transcripts afresh. Read what changes in them.

#![expect(clippy::unwrap_used, clippy::panic, reason = "all of this is test code")]

mod apply;
mod approval;
mod control;
mod decisions;
mod habits;
mod policy;
mod progress;
mod server;
mod site;
mod status;
mod version;

use std::io::{BufRead, BufReader, pipe};
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use self::server::Server;

const REFIT: &str = env!("CARGO_BIN_EXE_refit");
const PATIENCE: Duration = Duration::from_secs(120);

/// A command under way, whose two outputs are read as a terminal would show them.
struct Running {
    child: Child,
    lines: Receiver<String>,
    text: String,
}

impl Running {
    fn start(mut command: Command) -> Self {
        let ((reader, writer), (sender, lines)) = (pipe().unwrap(), channel());
        let child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        std::thread::spawn(move || {
            BufReader::new(reader).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { child, lines, text: String::new() }
    }

    fn next_line(&mut self) -> Option<String> {
        let line = self.lines.recv_timeout(PATIENCE);
        assert!(line != Err(RecvTimeoutError::Timeout), "it fell silent after:\n{}", self.text);
        line.ok().inspect(|line| self.text += &format!("{line}\n"))
    }

    /// Reads up to the next line with these words.
    fn until(&mut self, words: &str) {
        let found = std::iter::from_fn(|| self.next_line()).any(|line| line.contains(words));
        assert!(found, "it ended without saying {words:?}:\n{}", self.text);
    }

    /// All that it has printed, and its exit code unless that is 0.
    fn end(mut self) -> String {
        while self.next_line().is_some() {}
        match self.child.wait().unwrap().code().unwrap() {
            0 => self.text.clone(),
            code => format!("{}[exit {code}]\n", self.text),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Server {
    fn run(&self, line: &str) -> String {
        Running::start(self.command(line)).end()
    }

    fn transcript(&self, lines: &[&str]) -> String {
        lines.iter().map(|line| format!("$ refit {line}\n{}\n", self.run(line))).collect()
    }

    /// Standard output alone, which must be one JSON document.
    fn json(&self, line: &str) -> serde_json::Value {
        let done = self.command(line).output().unwrap();
        serde_json::from_slice(&done.stdout).unwrap_or_else(|_| panic!("{done:?}"))
    }
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "expected {phrase:?} in:\n{text}");
    }
}
