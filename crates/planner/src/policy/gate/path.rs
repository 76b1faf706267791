//! JSONPath as kubectl takes it, in terms of the standard one.

use std::iter::Peekable;
use std::str::Chars;

use jsonpath_rust::parser::model::JpQuery;
use jsonpath_rust::parser::parse_json_path;
use jsonpath_rust::query::js_path_process;
use serde_json::Value;

/// The parser backtracks, and takes three times as long for each call within a call.
const DEEPEST: usize = 8;

pub struct Path(JpQuery);

impl Path {
    pub fn parse(text: &str) -> Result<Self, String> {
        let path = text.trim();
        let path = path.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(path).trim();
        let path = path.strip_prefix('$').unwrap_or(path);
        let dot = if path.starts_with(['.', '[']) { "" } else { "." };
        let rewritten = standard(&format!("${dot}{path}"))
            .ok_or_else(|| format!("{text:?} nests more than {DEEPEST} brackets"))?;
        // The parser's error would point into the rewritten text.
        let parsed = parse_json_path(&rewritten);
        parsed.map(Self).map_err(|_| format!("{text:?} is not one JSONPath, such as .status.phase"))
    }

    pub fn find<'a>(&self, object: &'a Value) -> Vec<&'a Value> {
        let found = js_path_process(&self.0, object).unwrap_or_default();
        found.into_iter().map(|found| found.val()).collect()
    }
}

/// Puts each name in brackets, as kubectl's may hold `-`, `/` and `\.`, and may begin with a digit.
/// `None` if it nests too deep.
fn standard(path: &str) -> Option<String> {
    let (mut letters, mut out, mut depth) = (path.chars().peekable(), String::new(), 0_usize);
    while let Some(letter) = letters.next() {
        match letter {
            '(' | '[' if depth == DEEPEST => return None,
            '(' | '[' => depth += 1,
            ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        match letter {
            '\'' | '"' => out.push_str(&quoted(letter, &mut letters)),
            // A decimal point, since the digits of a name are followed by its bracket.
            '.' if out.ends_with(|last: char| last.is_ascii_digit()) => out.push('.'),
            '.' => {
                let descends = letters.next_if_eq(&'.').is_some();
                let name = name(&mut letters);
                out.push_str(match letters.peek() {
                    _ if descends => "..",
                    Some('[') => "",
                    _ if name.is_empty() => ".",
                    _ => "",
                });
                if !name.is_empty() {
                    out.push_str(&format!("[{}]", Value::from(name)));
                }
            }
            other => out.push(other),
        }
    }
    Some(out)
}

fn name(letters: &mut Peekable<Chars<'_>>) -> String {
    let mut name = String::new();
    while let Some(letter) = letters.next_if(|c| !c.is_whitespace() && !".,[]{}()$@*=!<>&|'\"".contains(*c)) {
        name.extend(if letter == '\\' { letters.next() } else { Some(letter) });
    }
    name
}

/// A string, whose opening quote has been read. kubectl wants a dot escaped even there, and the standard does not.
fn quoted(quote: char, letters: &mut Peekable<Chars<'_>>) -> String {
    let mut out = String::from(quote);
    while let Some(letter) = letters.next() {
        match letter {
            '\\' if letters.peek() == Some(&'.') => {}
            '\\' => out.extend(std::iter::once(letter).chain(letters.next())),
            _ if letter == quote => return format!("{out}{quote}"),
            _ => out.push(letter),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_would_take_hours_to_parse_is_refused() {
        let refusal = Path::parse(&format!(".a[?{}", "length(".repeat(30))).err().unwrap();
        assert!(refusal.ends_with("nests more than 8 brackets"), "{refusal}");
        assert!(Path::parse(&format!(".a[?(@.b[?(@.c == '{}')])]", "(".repeat(30))).is_ok());
        assert!(Path::parse(&".a[0]".repeat(30)).is_ok());
    }
}
