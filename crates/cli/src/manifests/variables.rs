//! `${VARIABLE}`s that clusterctl or envsubst should have filled in.

use serde_json::Value;

use super::Mistake;

pub(super) const REMEDY: &str =
    "fill it in first, as `clusterctl generate yaml --from FILE` or envsubst does";

/// Fields whose text a shell on the host or in a Job may expand, or a command may rewrite, or that quote other objects.
const VERBATIM: [&str; 14] = [
    "additionalConfig",
    "annotations",
    "bootCommands",
    "content",
    "description",
    "diskSetup",
    "extraArgs",
    "extraEnvs",
    "job",
    "localAPIEndpoint",
    "nodeRegistration",
    "postKubeadmCommands",
    "preKubeadmCommands",
    "status",
];

/// The name of the first variable, as in `${NAME}` or `${NAME:=default}`.
pub fn unfilled(text: &str) -> Option<&str> {
    text.match_indices("${").find_map(|(at, mark)| {
        let rest = &text[at + mark.len()..];
        let name = &rest[..rest.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')?];
        (!name.is_empty() && rest.contains('}')).then_some(name)
    })
}

pub(super) fn find(value: &Value, field: &str, found: &mut Vec<Mistake>) {
    match value {
        Value::String(text) => found.extend(
            unfilled(text).map(|name| Mistake::new(field, format!("${{{name}}} is not filled in"), REMEDY)),
        ),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                find(item, &format!("{field}[{index}]"), found);
            }
        }
        Value::Object(fields) => {
            for (key, value) in fields.iter().filter(|(key, _)| !VERBATIM.contains(&key.as_str())) {
                find(value, &super::fields::join(field, key), found);
            }
        }
        _ => {}
    }
}
