//! Telling the Jinja in an operator's text from the text.
//!
//! One stray `{#` would make cloud-init discard a host's whole configuration. So what only looks like
//! Jinja, such as the shell's `${#list[@]}` or a Go template's `{{.Name}}`, counts as text.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Piece<'a> {
    /// To arrive as it is. Jinja's whitespace control has been applied.
    Text(&'a str),
    /// Jinja that prints something.
    Output(&'a str),
    /// Jinja that prints nothing itself, such as `{% if ... %}`.
    Control(&'a str),
}

const STATEMENTS: [&str; 12] =
    ["if", "elif", "else", "endif", "for", "endfor", "set", "do", "with", "endwith", "print", "raw"];

/// Statements that work on their body's output, which therefore is left to Jinja whole.
const CAPTURING: [&str; 3] = ["call", "filter", "macro"];

pub fn split(source: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let (mut text_start, mut at) = (0, 0);
    while let Some(offset) = source[at..].find('{') {
        at += offset;
        let shell_length = source[..at].ends_with('$') && source[at..].starts_with("{#");
        let Some((piece, whole)) = construct(&source[at..]).filter(|_| !shell_length) else {
            at += 1;
            continue;
        };
        pieces.push(Piece::Text(trim_before(&source[text_start..at], whole)));
        pieces.push(piece);
        at = source.len() - trim_after(whole, &source[at + whole.len()..]).len();
        text_start = at;
    }
    pieces.push(Piece::Text(&source[text_start..]));
    pieces.retain(|piece| *piece != Piece::Text(""));
    pieces
}

/// Whether the tag is just a name, as in `{{ ds.meta_data.name }}`, or one that has been [`indented`].
pub fn is_variable(tag: &str) -> bool {
    let name = tag.strip_prefix("{{").and_then(|tag| tag.strip_suffix("}}"));
    let name = name.map(|name| indentation(name).0);
    name.is_some_and(|name| name.trim_matches(' ').chars().all(|c| is_word(c) || c == '.'))
}

const INDENT: [&str; 2] = [" | string | indent(", ", blank=true) "];

/// The variable's tag, printing so many more spaces after each line break of its value.
pub fn indented(variable: &str, more: usize) -> String {
    let (name, so_far) = indentation(variable.trim_start_matches('{').trim_end_matches('}'));
    format!("{{{{ {}{}{}{}}}}}", name.trim_matches(' '), INDENT[0], so_far + more, INDENT[1])
}

/// Parts what is inside a tag into a name and the indentation that it has been given.
fn indentation(inside: &str) -> (&str, usize) {
    let parts = inside.strip_suffix(INDENT[1]).and_then(|rest| rest.split_once(INDENT[0]));
    parts.and_then(|(name, width)| Some((name, width.parse::<u16>().ok()?.into()))).unwrap_or((inside, 0))
}

/// The construct that `source` starts with, and all of its text.
fn construct(source: &str) -> Option<(Piece<'_>, &str)> {
    match source.get(..2)? {
        "{#" => Some((Piece::Text(""), &source[..source[2..].find("#}")? + 4])),
        "{{" => {
            let tag = tag(source, "}}")?;
            // A Go template's, when they stand alone.
            (!["", "end", "else"].contains(&inside(tag))).then_some((Piece::Output(tag), tag))
        }
        "{%" => statement(source),
        _ => None,
    }
}

fn statement(source: &str) -> Option<(Piece<'_>, &str)> {
    let opening = tag(source, "%}")?;
    let name = keyword(opening);
    let captures = CAPTURING.contains(&name) || (name == "set" && !opening.contains('='));
    if captures || name == "raw" {
        let (at, closing) = closing(source, opening)?;
        let whole = &source[..at + closing.len()];
        let piece = match name {
            "raw" => {
                let body = &source[opening.len()..at];
                Piece::Text(trim_before(
                    if opening.ends_with("-%}") { body.trim_start() } else { body },
                    closing,
                ))
            }
            "call" | "filter" => Piece::Output(whole),
            _ => Piece::Control(whole),
        };
        return Some((piece, whole));
    }
    let piece = if name == "print" { Piece::Output(opening) } else { Piece::Control(opening) };
    STATEMENTS.contains(&name).then_some((piece, opening))
}

/// The tag that ends the block which `source` starts with, and its offset.
fn closing<'a>(source: &'a str, opening: &str) -> Option<(usize, &'a str)> {
    let name = keyword(opening);
    let nests = CAPTURING.contains(&name);
    let mut depth = 0;
    let starts = source.match_indices("{%").skip_while(|(at, _)| *at < opening.len());
    starts.filter_map(|(at, _)| Some((at, tag(&source[at..], "%}")?))).find(|(_, tag)| {
        depth += i32::from(nests && keyword(tag) == name)
            - i32::from(keyword(tag).strip_prefix("end") == Some(name));
        depth < 0
    })
}

/// The tag that `source` starts with, if it ends and holds only what Jinja could.
fn tag<'a>(source: &'a str, end: &str) -> Option<&'a str> {
    let (mut quote, mut depth, mut previous) = (None, 0_u32, ' ');
    let mut chars = source.char_indices().skip(2);
    while let Some((at, c)) = chars.next() {
        match (quote, c) {
            (Some(_), '\\') => drop(chars.next()),
            (Some(open), _) => quote = (c != open).then_some(open),
            (None, _) if depth == 0 && source[at..].starts_with(end) => {
                return Some(&source[..at + end.len()]);
            }
            (None, '"' | '\'') => quote = Some(c),
            (None, '{' | '[' | '(') => depth += 1,
            (None, '}' | ']' | ')') => depth = depth.checked_sub(1)?,
            (None, '.') if !(is_word(previous) || "\"')]}".contains(previous)) => return None,
            (None, '$' | '#' | '&' | ';' | '?' | '@' | '\\' | '^' | '`') => return None,
            (None, _) => {}
        }
        previous = c;
    }
    None
}

fn inside(tag: &str) -> &str {
    tag[2..tag.len() - 2].trim_matches(['-', '+']).trim()
}

fn keyword(tag: &str) -> &str {
    inside(tag).split(|c| !is_word(c)).next().unwrap_or_default()
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn trim_before<'a>(text: &'a str, tag: &str) -> &'a str {
    if tag[2..].starts_with('-') { text.trim_end() } else { text }
}

/// cloud-init turns `trim_blocks` on, so a statement or a comment takes its line break with it.
fn trim_after<'a>(tag: &str, text: &'a str) -> &'a str {
    match tag[..tag.len() - 2].chars().last() {
        Some('-') => text.trim_start(),
        Some('+') => text,
        _ if tag.ends_with("}}") => text,
        _ => text.strip_prefix('\n').or_else(|| text.strip_prefix("\r\n")).unwrap_or(text),
    }
}

#[cfg(test)]
mod tests {
    use super::Piece::{Control, Output, Text};
    use super::*;

    #[test]
    fn what_only_looks_like_jinja_is_text() {
        for text in [
            "echo ${#list[@]} ${x%#}",
            "docker inspect -f '{{.State.Pid}} {{ json .Config }}'",
            "{{range $i := .items}}{{$i}}{{end}}",
            "printf '{%s}' 100%}",
            "{{ never closed",
            "{# never closed",
            "{% raw %} never closed",
            "{{}} {é {",
        ] {
            assert_eq!(split(text), [Text(text)]);
        }
    }

    #[test]
    fn a_block_does_not_end_inside_its_opening_tag() {
        for text in [r#"{% raw "{% endraw %}" %}"#, "{% filter a('{% endfilter %}') %}"] {
            assert_eq!(split(text), [Text(text)]);
        }
    }

    #[test]
    fn a_tag_ends_outside_its_strings_and_braces() {
        for tag in [r#"{{ a["}}"] | default('\'}}') }}"#, "{{ {'a': {'b': 1}} }}"] {
            assert_eq!(split(&format!("<{tag}>")), [Text("<"), Output(tag), Text(">")]);
        }
    }

    #[test]
    fn whitespace_goes_as_in_cloud_init() {
        let pieces = split("a \n{%- if b %}\n\nc {{ d -}} \n e{# note #}\n{% endif +%}\n");
        let (open, close) = (Control("{%- if b %}"), Control("{% endif +%}"));
        assert_eq!(pieces, [Text("a"), open, Text("\nc "), Output("{{ d -}}"), Text("e"), close, Text("\n")]);
    }

    #[test]
    fn a_raw_block_is_text_and_a_capturing_block_stays_whole() {
        assert_eq!(split("{% raw %}{{ a }}{% endraw %}"), [Text("{{ a }}")]);
        let nested = "{% filter upper %}{% filter trim %}a{% endfilter %}b{% endfilter %}";
        assert_eq!(split(nested), [Output(nested)]);
        let block = "{% set a %}\"{% endset %}";
        assert_eq!(split(block), [Control(block)]);
    }
}
