//! Writing to the terminal, or to a program.

use std::fmt::Write as _;
use std::io::{ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use serde::Serialize;

use crate::manifests;

/// The exit code of a plan that is blocked, or of an upgrade that has halted.
pub const BLOCKED: u8 = 3;
/// What a shell reports of a program that Ctrl-C has ended.
pub const INTERRUPTED: u8 = 130;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// What `-o` takes, where there is only text and data.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Yaml,
}

impl Format {
    pub fn render(self, data: &impl Serialize, text: impl FnOnce() -> String) -> Result<String> {
        match self {
            Self::Text => Ok(text()),
            Self::Json => json(data),
            Self::Yaml => yaml(data),
        }
    }
}

/// Drops the styles unless this is a terminal and NO_COLOR is unset. A reader that has left is no error.
pub fn print(text: &str) -> Result<()> {
    offer(text).map(drop)
}

/// As [`print`], and says whether there still is a reader.
pub fn offer(text: &str) -> Result<bool> {
    write(anstream::stdout(), text)
}

/// As [`print`], for data of which no byte may be taken for a style.
pub fn verbatim(text: &str) -> Result<()> {
    write(std::io::stdout(), text).map(drop)
}

fn write(mut stream: impl Write, text: &str) -> Result<bool> {
    match stream.write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write the output"),
        outcome => Ok(outcome.is_ok()),
    }
}

/// Writes to standard error. If that is closed, there is nowhere left to say so.
pub fn remark(text: &str) {
    let _ = anstream::stderr().write_all(text.as_bytes());
}

pub fn json(value: &impl Serialize) -> Result<String> {
    let mut text = String::new();
    for letter in serde_json::to_string_pretty(value)?.chars() {
        // Only inside a string can there be any such letter, and serde_json escapes just the first 32.
        match letter > '~' && steers(letter) {
            true => write!(text, "\\u{:04x}", u32::from(letter))?,
            false => text.push(letter),
        }
    }
    Ok(text + "\n")
}

pub fn yaml(value: &impl Serialize) -> Result<String> {
    manifests::to_yaml(&serde_json::to_value(value)?)
}

/// Text from a cluster or a file, made unable to steer the terminal.
pub fn plain(text: &str) -> String {
    text.replace(steers, " ")
}

fn steers(letter: char) -> bool {
    // The second kind breaks lines, or turns the direction in which the text around it is shown.
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// With spaces up to this many letters. `format!` would panic at a width beyond 65,535.
pub fn padded(text: &str, width: usize) -> String {
    format!("{text}{}", " ".repeat(width.saturating_sub(text.chars().count())))
}

/// Columns as kubectl prints them. The first row is the heading.
pub fn table(rows: &[Vec<String>]) -> String {
    let columns = rows.first().map_or(0, Vec::len);
    let width = |column| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.chars().count()).max()
    };
    let widths: Vec<_> = (0..columns).map(|column| width(column).unwrap_or_default()).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| padded(&plain(cell), *width));
        cells.collect::<Vec<_>>().join("   ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// As in `45s`, `12m` or `3h05m`.
pub fn duration(seconds: u64) -> String {
    let minutes = (seconds + 30) / 60;
    match (seconds, minutes) {
        (..90, _) => format!("{seconds}s"),
        (_, ..60) => format!("{minutes}m"),
        _ => format!("{}h{:02}m", minutes / 60, minutes % 60),
    }
}
