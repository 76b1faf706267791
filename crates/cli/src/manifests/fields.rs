//! Fields that a kind does not have, and what may have been meant by them.

use refit_planner::words::closest;
use serde_json::Value;

use super::Mistake;

/// The schemas to hold an object against.
pub(super) struct Schemas<'a> {
    /// Of the version that it is written in.
    pub own: &'a Value,
    /// Of the kind's other version, with that version's name.
    pub other: Option<(&'a str, &'a Value)>,
    /// Whether they have all of upstream's fields.
    pub complete: bool,
}

pub(super) struct Stranger {
    pub mistake: Mistake,
    /// Whether it looks like a slip, and not like a field that upstream has gained.
    pub slip: bool,
}

impl Schemas<'_> {
    pub fn strangers(&self, object: &Value) -> Vec<Stranger> {
        let mut found = Vec::new();
        let other = self.other.map_or(&Value::Null, |(_, schema)| schema);
        self.walk(object, [self.own, other], "", &mut found);
        found
    }

    fn walk(&self, value: &Value, schemas: [&Value; 2], field: &str, found: &mut Vec<Stranger>) {
        match (value, schemas[0]["properties"].as_object()) {
            (Value::Array(items), _) => {
                for (index, item) in items.iter().enumerate().filter(|(_, item)| item.is_object()) {
                    self.walk(
                        item,
                        schemas.map(|schema| &schema["items"]),
                        &format!("{field}[{index}]"),
                        found,
                    );
                }
            }
            (Value::Object(fields), Some(known))
                if schemas[0]["x-kubernetes-preserve-unknown-fields"] != true =>
            {
                for (key, value) in fields {
                    let within = schemas.map(|schema| &schema["properties"][key]);
                    if within[0].is_null() {
                        let meant = closest(key, known.keys().map(String::as_str));
                        found.extend(self.stranger(join(field, key), key, meant, !within[1].is_null()));
                    } else if value.is_object() || value.is_array() {
                        self.walk(value, within, &join(field, key), found);
                    }
                }
            }
            _ => {}
        }
    }

    fn stranger(&self, field: String, key: &str, meant: Option<&str>, in_other: bool) -> Option<Stranger> {
        let remedy = match (self.other, meant) {
            (Some((version, _)), _) if in_other => Some(format!(
                "it is a field of {version}, so write the whole object in one version; `refit convert` gives v1beta2"
            )),
            (_, Some(meant)) => Some(format!("write {meant}, if that was meant")),
            _ if !self.complete => return None,
            _ => self.home(key, &field).map(|home| format!("move it to {home}, if that was meant")),
        };
        let slip = remedy.is_some();
        let mistake = match remedy {
            Some(remedy) => Mistake::new(field, "there is no such field", remedy),
            None => Mistake::new(
                field,
                "refit does not know this field, so the plan takes no account of it",
                "remove it, unless it is of a newer Cluster API",
            ),
        };
        Some(Stranger { mistake, slip })
    }

    /// The nearest place that has a field of this name, for one that is indented wrongly.
    fn home(&self, key: &str, field: &str) -> Option<String> {
        let (mut homes, mut open) = (Vec::new(), vec![(String::new(), self.own)]);
        while let Some((path, schema)) = open.pop() {
            for (name, within) in schema["properties"].as_object().into_iter().flatten() {
                homes.extend((name == key).then(|| join(&path, name)));
                open.push((join(&path, name), within));
            }
            open.extend(schema.get("items").map(|items| (format!("{path}[]"), items)));
        }
        homes.into_iter().min_by_key(|home| strsim::levenshtein(home, field))
    }
}

pub(super) fn join(field: &str, key: &str) -> String {
    if field.is_empty() { key.into() } else { format!("{field}.{key}") }
}
