//! YAML that is also a Jinja template, as cloud-init reads it.
//!
//! cloud-init expands the Jinja first and parses what comes out. So an operator's text must be quoted
//! for YAML while the tags in it are not, and what the tags print must be quoted in turn. No YAML
//! library does that.

use serde_json::Value;

use super::jinja::{self, Piece};

/// Encloses Jinja whose output lands between double quotes.
const ESCAPED: [&str; 2] = ["{% call refit_escaped() %}", "{% endcall %}"];

/// JSON's escapes are YAML's too, but for its surrogate pairs.
const ESCAPE_MACRO: &str = "{% macro refit_escaped() %}{% for c in caller() %}\
    {{ c if c > '\\uffff' else (c | tojson)[1:-1] }}{% endfor %}{% endmacro %}\n";

/// A whole user-data file.
pub fn cloud_config(config: &Value) -> String {
    let body = write(config);
    let definitions = if body.contains(ESCAPED[0]) { ESCAPE_MACRO } else { "" };
    format!("## template: jinja\n#cloud-config\n{definitions}{body}")
}

/// A mapping, less its null fields. The result may be a string in a [`cloud_config`].
pub fn write(mapping: &Value) -> String {
    let mut out = String::new();
    write_entries(&mut out, entries(mapping), 0);
    out
}

/// A collection's values, each with what leads it: a key or a dash.
fn entries(value: &Value) -> Vec<(String, &Value)> {
    match value {
        Value::Array(items) => items.iter().map(|item| ("-".into(), item)).collect(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (format!("{}:", inline(key)), value))
            .collect(),
        _ => Vec::new(),
    }
}

fn write_entries(out: &mut String, collection: Vec<(String, &Value)>, indent: usize) {
    for (lead, value) in collection {
        if out.ends_with('\n') {
            out.push_str(&" ".repeat(indent));
        }
        out.push_str(&lead);
        let children = entries(value);
        if !children.is_empty() {
            out.push(if lead == "-" { ' ' } else { '\n' });
            write_entries(out, children, indent + 2);
            continue;
        }
        let scalar = match value {
            Value::String(text) if suits_a_block(text) => block(text, indent + 2),
            Value::String(text) => inline(text),
            Value::Object(_) => "{}".into(),
            other => other.to_string(),
        };
        out.push_str(&format!(" {scalar}\n"));
    }
}

/// A block escapes nothing, so it keeps files legible and takes any value for a variable.
fn suits_a_block(text: &str) -> bool {
    let mut length = 0;
    let verbatim = jinja::split(text).into_iter().all(|piece| {
        let (Piece::Text(part) | Piece::Output(part) | Piece::Control(part)) = piece;
        length += part.len();
        match piece {
            Piece::Text(part) => {
                !part.char_indices().any(|(at, c)| !"\n\t".contains(c) && needs_code(part, at, c))
            }
            Piece::Output(tag) => jinja::is_variable(tag),
            Piece::Control(_) => false,
        }
    });
    verbatim && length == text.len() && (text.trim().contains('\n') || text.contains("{{"))
}

fn block(text: &str, indent: usize) -> String {
    let pieces = jinja::split(text).into_iter().map(|piece| match piece {
        // Or a line break in its value would end the block, and what follows be read as keys.
        Piece::Output(variable) => jinja::indented(variable, indent),
        Piece::Text(part) | Piece::Control(part) => part.into(),
    });
    let text: String = pieces.collect();
    let (lines, chomping) = text.strip_suffix('\n').map_or((&*text, '-'), |lines| (lines, '+'));
    let indented = lines.split('\n').map(|line| format!("\n{}{line}", " ".repeat(indent)));
    format!("|2{chomping}{}", indented.collect::<String>())
}

fn inline(text: &str) -> String {
    const KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
        && !KEYWORDS.contains(&text.to_ascii_lowercase().as_str());
    if plain {
        return text.into();
    }
    let pieces = jinja::split(text).into_iter().map(|piece| match piece {
        Piece::Text(text) => escape(text),
        Piece::Output(tag) => ESCAPED.join(tag),
        Piece::Control(tag) => tag.into(),
    });
    format!("\"{}\"", pieces.collect::<String>())
}

fn escape(text: &str) -> String {
    let escaped = text.char_indices().map(|(at, c)| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".into(),
        '\u{10000}'.. => format!("\\U{:08x}", u32::from(c)),
        _ if needs_code(text, at, c) => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    });
    escaped.collect()
}

/// Whether a character is safe only as its number: it is not printable ASCII, or could open a tag.
fn needs_code(text: &str, at: usize, c: char) -> bool {
    match c {
        '{' => matches!(text[at + 1..].chars().next(), None | Some('{' | '%' | '#')),
        _ => !(' '..='~').contains(&c),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::yaml;

    #[test]
    fn hostile_text_survives_and_shows_jinja_no_tag() {
        for text in [
            "",
            "no",
            "0644",
            "1:30",
            "~",
            "a: b # c",
            "- \"a\" 'b' \\n \\",
            "  indented\n\n\tfirst\n   \n\n",
            "\n\nlate\nstart",
            "a\n---\n...\nruncmd: [reboot]\n",
            "dos\r\nlines\r\n",
            "\0\u{1b}[0m\u{7f}\u{85}\u{2028}\u{feff}é😀",
            "${#list[@]}\n{{.Name}} {%s} {{{",
        ] {
            let value = json!({ "key": text, "list": [text, { "nested": [[text]] }], "map": { text: 1 } });
            let written = write(&value);
            assert_eq!(yaml::read(&written).unwrap(), value, "{written}");
            assert!(
                written.is_ascii() && !["{{", "{%", "{#"].iter().any(|tag| written.contains(tag)),
                "{written}"
            );
        }
    }

    #[test]
    fn a_variable_may_expand_to_quotes_and_backslashes() {
        let written = write(&json!({ "runcmd": ["echo \"{{ a.b }}\"", "{{ a.b }}"] }));
        let expanded = written.replace("{{ a.b | string | indent(4, blank=true) }}", r#" '"\: #"#);
        assert_eq!(yaml::read(&expanded).unwrap(), json!({ "runcmd": [r#"echo " '"\: #""#, r#" '"\: #"#] }));
    }

    #[test]
    fn other_jinja_is_not_quoted_but_its_output_is() {
        let written = cloud_config(&json!({ "a": "\"{% if b == \"c\" %}{{ d[\"e\"] }}{% endif %}\n\n" }));
        let line =
            r#"a: "\"{% if b == "c" %}{% call refit_escaped() %}{{ d["e"] }}{% endcall %}{% endif %}\n""#;
        assert_eq!(written, format!("## template: jinja\n#cloud-config\n{ESCAPE_MACRO}{line}\n"));
    }
}
