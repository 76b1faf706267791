//! A page, for a comment on a pull request.

use super::page::{Block, Tone};
use crate::output::plain;

pub(super) fn render(page: &[Block]) -> String {
    page.iter().map(block).collect::<Vec<_>>().join("\n")
}

fn block(block: &Block) -> String {
    match block {
        Block::Title(title) => format!("### {}\n", escape(title)),
        Block::Table(rows) => {
            let row = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
            let Some((heading, rows)) = rows.split_first() else { return String::new() };
            let rule = heading.iter().map(|_| "---".into()).collect();
            let rows = rows.iter().map(|cells| cells.iter().map(|cell| escape(cell)).collect());
            [heading.iter().map(|word| capitalised(word)).collect(), rule]
                .into_iter()
                .chain(rows)
                .map(row)
                .collect()
        }
        Block::Drawing(lines) => {
            let lines: String = lines.iter().map(|line| plain(line).replace('`', "'") + "\n").collect();
            format!("```text\n{lines}```\n")
        }
        Block::Facts(facts) => {
            let mut last = "";
            let item = |(label, fact): &(&'static str, String)| {
                last = if label.is_empty() { last } else { label };
                format!("- **{last}:** {}\n", escape(fact))
            };
            facts.iter().map(item).collect()
        }
        Block::Finding(tone, finding) => {
            let label = if *tone == Tone::Bad { "Blocked" } else { "Warning" };
            let [object, message, remedy] =
                [&finding.object, &finding.message, &finding.remedy].map(|it| escape(it));
            format!("> **{label}: {}** {object}: {message}.\\\n> Remedy: {remedy}.\n", finding.code)
        }
        Block::Note(note) => format!("{note}\n"),
        Block::Verdict(_, words) => format!("**{}**\n", escape(words)),
    }
}

fn capitalised(word: &str) -> String {
    word.char_indices()
        .map(|(at, letter)| if at == 0 { letter } else { letter.to_ascii_lowercase() })
        .collect()
}

/// Text that can make no markup, and call nobody to the pull request.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for letter in plain(text).chars() {
        match letter {
            // A backslash does not stop a mention, and a word joiner does.
            '@' => escaped.push_str("@&#8288;"),
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '#' | '$' => {
                escaped.extend(['\\', letter])
            }
            _ => escaped.push(letter),
        }
    }
    escaped
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;
    use crate::properties::{config, hostile};

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn escaped_text_reads_as_itself_and_has_no_markup(text in hostile()) {
            // `plain` leaves no control, so one can stand for a mention that has been broken up.
            let escaped = escape(&text).replace("@&#8288;", "\u{1}");
            let (mut letters, mut read) = (escaped.chars(), String::new());
            while let Some(letter) = letters.next() {
                assert!(!"@`*_[]<>|&~#$\n".contains(letter), "{escaped:?}");
                read.push(match letter {
                    '\\' => letters.next().filter(char::is_ascii_punctuation).unwrap(),
                    '\u{1}' => '@',
                    other => other,
                });
            }
            assert_eq!(read, plain(&text));
        }
    }
}
