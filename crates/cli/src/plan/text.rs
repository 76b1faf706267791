//! A page, for a terminal.

use anstyle::Style;

use super::page::{Block, Tone};
use crate::output::{self, BAD, BOLD, DIM, GOOD, WARNING, plain};

const WIDTH: usize = 100;
const LABEL: usize = 6;
const INDENT: &str = "  ";

pub fn render(page: &[Block]) -> String {
    let mut text = String::new();
    for (index, block) in page.iter().enumerate() {
        let follows_a_finding = index > 0 && matches!(page[index - 1], Block::Finding(..));
        if index > 0 && !(follows_a_finding && matches!(block, Block::Finding(..) | Block::Note(_))) {
            text.push('\n');
        }
        text += &self::block(block);
    }
    text
}

fn block(block: &Block) -> String {
    match block {
        Block::Title(title) => line(BOLD, title),
        Block::Table(rows) => {
            let table = output::table(rows);
            let (heading, rows) = table.split_once('\n').unwrap_or_default();
            line(DIM, heading) + rows
        }
        Block::Drawing(lines) => {
            let style = |index| if index == 0 { DIM } else { Style::new() };
            lines.iter().enumerate().map(|(index, text)| line(style(index), text)).collect()
        }
        Block::Facts(facts) => {
            let width = facts.iter().map(|(label, _)| label.len()).fold(LABEL, usize::max);
            facts
                .iter()
                .map(|(label, fact)| format!("{DIM}{label:<width$}{DIM:#}   {}\n", plain(fact)))
                .collect()
        }
        Block::Finding(tone, finding) => {
            let (style, label) = (style(*tone), if *tone == Tone::Bad { "Blocked" } else { "Warning" });
            let (code, object) = (finding.code, plain(&finding.object));
            let words =
                wrap(&format!("{}.", finding.message)) + &wrap(&format!("Remedy: {}.", finding.remedy));
            format!("{style}{label}: {code}{style:#} {object}\n{words}")
        }
        Block::Note(note) => line(DIM, note),
        Block::Verdict(tone, words) => line(style(*tone).bold(), words),
    }
}

fn style(tone: Tone) -> Style {
    match tone {
        Tone::Good => GOOD,
        Tone::Warning => WARNING,
        Tone::Bad => BAD,
    }
}

fn line(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}\n", plain(text))
}

/// Indented lines. A word that is longer than one, such as a URL, stays whole.
fn wrap(text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in plain(text).split_whitespace() {
        match lines.last_mut().filter(|line| line.chars().count() + word.chars().count() < WIDTH) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(format!("{INDENT}{word}")),
        }
    }
    lines.join("\n") + "\n"
}
