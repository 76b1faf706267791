//! No text from a file or a cluster steers the terminal. Private parsers have their properties beside them.

use std::ffi::OsString;

use proptest::prelude::*;
use proptest::sample::select;
use refit_planner::{Blocker, Code};

use crate::plan::page::{Block, Tone};
use crate::{invocation, output, plan};

/// What means something to a terminal, to YAML or to markdown.
#[rustfmt::skip]
const PIECES: &[&str] = &[
    "a", "é", "😀", " ", "\n", "\r", "\t", "\0", "\u{8}", "\u{7f}", "\u{1b}[2J", "\u{1b}]0;a\u{7}", "\u{9b}",
    "\u{85}", "\u{61c}", "\u{200f}", "\u{2028}", "\u{202e}", "\u{2066}", "\u{feff}", "no", "0644", "~",
    ": ", " #", "- ", "|", "&a", "*a", "\"", "'", "\\", "[", "]", "{", "}", "${A}", "\n---\n", "```",
    "<img>", "@team", "_",
];

pub fn config() -> ProptestConfig {
    ProptestConfig { failure_persistence: None, ..ProptestConfig::default() }
}

pub fn hostile() -> impl Strategy<Value = String> {
    prop::collection::vec(select(PIECES), 0..10).prop_map(|pieces: Vec<&'static str>| pieces.concat())
}

/// The controls in it, but for line feeds, with Unicode's separators and its `Bidi_Control`.
pub fn steering(text: &str) -> String {
    const BEYOND: &str = "\u{2028}\u{2029}\u{61c}\u{200e}\u{200f}\u{202a}\u{202b}\u{202c}\u{202d}\u{202e}\
        \u{2066}\u{2067}\u{2068}\u{2069}";
    text.chars().filter(|c| (c.is_control() && *c != '\n') || BEYOND.contains(*c)).collect()
}

/// Each sort of block, with the text wherever it can go.
fn page(text: &str) -> String {
    let (own, finding) = (|| text.to_owned(), Blocker::new(Code::InvalidSpec, text, text, text));
    plan::text::render(&[
        Block::Title(own()),
        Block::Table(vec![vec![own(), own()]; 2]),
        Block::Drawing(vec![own(), own()]),
        Block::Facts(vec![("Time", own())]),
        Block::Finding(Tone::Bad, &finding),
        Block::Note(own()),
        Block::Verdict(Tone::Good, own()),
    ])
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_page_has_only_its_own_styles(text in hostile()) {
        assert_eq!(steering(&page(&text)), steering(&page("a")));
    }

    #[test]
    fn json_steers_nothing_and_reads_back(text in hostile()) {
        let printed = output::json(&text).unwrap();
        assert_eq!((steering(&printed), serde_json::from_str::<String>(&printed).unwrap()), (String::new(), text));
    }

    #[test]
    fn a_table_keeps_its_rows_and_its_columns(cells in prop::collection::vec(hostile(), 1..5)) {
        let rows: Vec<_> = cells.iter().map(|cell| vec![cell.clone(), "end".to_owned()]).collect();
        let table = output::table(&rows);
        let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap() + "   end".len();
        assert_eq!(steering(&table), "");
        let widths: Vec<_> = table.lines().map(|line| line.chars().count()).collect();
        assert_eq!(widths, vec![width; rows.len()]);
    }

    #[test]
    fn moving_flags_makes_up_no_word(
        words in prop::collection::vec("-n|-né|-A|-o|--context=é|--context|etcd|help|status|é|", 0..6),
    ) {
        let moved = invocation::subcommand_first(words.iter().map(OsString::from).collect());
        for word in &moved {
            let typed = words.iter().filter(|it| word.to_str() == Some(it.as_str())).count();
            assert!(moved.iter().filter(|it| *it == word).count() <= typed, "{moved:?}");
        }
    }
}
