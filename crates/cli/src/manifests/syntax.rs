//! From text to documents.

use std::num::NonZero;
use std::ops::Range;
use std::sync::Arc;
use std::thread;

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::UserMessageFormatter;

use super::files::LONGEST_FILE;
use super::origin::{Origin, Passage};
use super::variables;
use crate::output::plain;

/// A CRD nests about 30 deep.
const DEEPEST: usize = 100;
const MOST_VALUES: usize = 8_000_000;
/// The values that a file may have beyond one for each byte, which only aliases can give it.
const MOST_ALIASED: usize = 200_000;
/// Text of this length is a program's output, and worth a faster way.
const LONG: usize = 1 << 20;
const KUBECTL_LIST: &str = "apiVersion: v1\nitems:\n";

pub(super) fn documents(file: &str, text: &Arc<String>) -> Result<Vec<(Value, Origin)>> {
    let passage = |range| Passage::new(file, text, range);
    let whole = |documents| numbered(documents, passage(0..text.len())).collect();
    if text.len() > LONG {
        if let Some(documents) = json(text) {
            return Ok(whole(documents));
        }
        if let Some(pieces) = in_parallel(text) {
            let located =
                pieces.into_iter().flat_map(|(range, documents)| numbered(documents, passage(range)));
            return Ok(located.collect());
        }
    }
    // One JSON object after another, as jq prints them, is not YAML.
    yaml(text).or_else(|error| json(text).ok_or_else(|| explain(file, text, &error))).map(whole)
}

fn numbered(documents: Vec<Value>, passage: Arc<Passage>) -> impl Iterator<Item = (Value, Origin)> {
    let origin = Origin::new(passage);
    documents.into_iter().enumerate().map(move |(index, document)| (document, origin.within(index)))
}

fn json(text: &str) -> Option<Vec<Value>> {
    let stream = || serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>().ok();
    text.trim_start().starts_with(['{', '[']).then(stream)?
}

pub(super) fn yaml<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, serde_saphyr::Error> {
    limited(text, MOST_VALUES.min(text.len() + MOST_ALIASED), serde_saphyr::Budget::default().max_aliases)
}

fn limited<T: DeserializeOwned>(
    text: &str,
    nodes: usize,
    aliases: usize,
) -> Result<Vec<T>, serde_saphyr::Error> {
    let options = serde_saphyr::options! {
        // To kubectl, 0644 is 420.
        legacy_octal_numbers: true,
        // A line of a manifest may hold a password.
        with_snippet: false,
        emit_comments: false,
        budget: serde_saphyr::budget! {
            max_depth: DEEPEST,
            max_documents: LONGEST_FILE,
            max_events: nodes * 2,
            max_nodes: nodes,
            max_aliases: aliases,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options)
}

/// Parsing takes most of the time of a large plan, so this gives each core some of the objects. It gives
/// up on any piece that does not stand alone, and the text is then read whole.
fn in_parallel(text: &str) -> Option<Vec<(Range<usize>, Vec<Value>)>> {
    let pieces = pieces(text)?;
    let parse = |range: &Range<usize>| {
        // The limits are shared out by length, and an alias could escape that.
        let documents = limited(&text[range.clone()], range.len() / 4 + 16, 0).ok()?;
        Some((range.clone(), documents))
    };
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    // Dealt out like cards, since objects of one kind, and so of one size, lie together.
    let share = |first| pieces.iter().skip(first).step_by(cores).map(parse).collect::<Option<Vec<_>>>();
    thread::scope(|scope| {
        let workers: Vec<_> = (0..cores).map(|first| scope.spawn(move || share(first))).collect();
        let parsed = workers.into_iter().map(|worker| worker.join().ok()?).collect::<Option<Vec<_>>>()?;
        let mut parsed: Vec<_> = parsed.into_iter().flatten().collect();
        parsed.sort_by_key(|(range, _)| range.start);
        Some(parsed)
    })
}

/// Each item of the List that kubectl prints, as a list of one, or else each document.
fn pieces(text: &str) -> Option<Vec<Range<usize>>> {
    let (span, mark) = if text.starts_with(KUBECTL_LIST) && !text.contains("\n---") {
        let end = text.rfind("\nkind: List\n")?;
        yaml::<Value>(&text[end..]).ok().filter(|rest| rest.len() == 1 && rest[0].get("items").is_none())?;
        (KUBECTL_LIST.len()..end + 1, "\n- ")
    } else {
        (0..text.len(), "\n---\n")
    };
    let cuts = text.get(span.clone())?.match_indices(mark).map(|(at, _)| span.start + at + 1);
    let edges: Vec<_> = [span.start].into_iter().chain(cuts).chain([span.end]).collect();
    Some(edges.windows(2).map(|edges| edges[0]..edges[1]).collect())
}

fn explain(file: &str, text: &str, error: &serde_saphyr::Error) -> anyhow::Error {
    let said = plain(&error.render_with_formatter(&UserMessageFormatter));
    let Some(line) = error.location().map(|location| location.line()) else {
        return anyhow!("{file}: {said}");
    };
    let mut lines = text.lines().zip(1..=line);
    if let Some((_, first)) =
        lines.clone().find(|(text, _)| text.contains(":\u{a0}") || text.starts_with('\u{a0}'))
    {
        return anyhow!(
            "{file}:{line}: {said}. Remedy: replace the no-break space on line {first} with a space."
        );
    }
    // Inside brackets, a variable's braces are YAML's own.
    let in_brackets = lines.find(|(_, at)| *at == line).and_then(|(text, _)| text.split_once(['[', '{']));
    match in_brackets.and_then(|(_, rest)| variables::unfilled(rest)) {
        Some(name) => anyhow!(
            "{file}:{line}: {said}, where ${{{name}}} is not filled in. Remedy: {}.",
            variables::REMEDY
        ),
        None => anyhow!("{file}:{line}: {said}"),
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;
    use crate::properties::{config, hostile, steering};

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn what_is_written_is_read_again_whole_or_in_pieces(texts in prop::collection::vec(hostile(), 1..4)) {
            let object = |text: &String| serde_json::json!({ "a": [{ (format!("k{text}")): text }] });
            let objects: Vec<Value> = texts.iter().map(object).collect();
            let written: Vec<_> = objects.iter().map(|it| crate::manifests::to_yaml(it).unwrap()).collect();
            let text = written.join("---\n");
            assert_eq!(yaml::<Value>(&text).unwrap(), objects, "{text}");
            let pieces = in_parallel(&text).unwrap();
            assert_eq!(pieces.into_iter().flat_map(|piece| piece.1).collect::<Vec<_>>(), objects, "{text}");
        }

        #[test]
        fn any_text_is_read_or_refused_in_plain_words(key in hostile(), value in hostile()) {
            let text = Arc::new(format!("a:\n  {key}: {value}\n"));
            match documents("file", &text) {
                Ok(read) => {
                    for (_, origin) in read {
                        assert!(origin.within(format!("a.{key}")).place().starts_with("file"));
                    }
                }
                Err(error) => assert_eq!(steering(&error.to_string()), ""),
            }
        }
    }
}
