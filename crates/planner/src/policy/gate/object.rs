//! Whether objects pass a gate. What is missing or out of date is unknown, and does not.

use kube::core::Selector;
use refit_api::admission::is_subdomain;
use refit_api::policy::{ConditionCheck, FieldCheck, ObjectCheck};
use serde_json::Value;

use super::path::Path;
use crate::policy::job::{Fault, name_fault};
use crate::{Blocker, Code, words};

pub fn faults(check: &ObjectCheck) -> Vec<Fault> {
    let namespace = check.namespace.as_deref();
    let mut faults = Vec::from_iter(namespace.and_then(|name| name_fault("object.namespace", name)));
    let mut refuse = |field: &str, why: String| faults.push((format!("object.{field}"), why));

    if !check.api_version.splitn(2, '/').all(is_subdomain) {
        refuse("apiVersion", format!("{:?} is not of the form v1 or ceph.rook.io/v1", check.api_version));
    }
    if !check.kind.starts_with(|c: char| c.is_ascii_uppercase()) || !is_subdomain(&check.kind.to_lowercase())
    {
        refuse("kind", format!("{:?} is not a kind, such as Deployment", check.kind));
    }
    // RBAC's names have colons, so this bars only what no name has or a field selector cannot hold.
    let is_barred = |c: char| c.is_whitespace() || c.is_control() || "/%,=\\".contains(c);
    match (&check.name, &check.selector) {
        (Some(name), None) if name.is_empty() || name.contains(is_barred) => {
            refuse("name", format!("{name:?} is not an object's name"));
        }
        (Some(_), None) => {}
        (None, Some(selector)) => {
            if let Err(error) = Selector::try_from(selector.clone()) {
                refuse("selector", words::quote(&error.to_string()));
            }
        }
        _ => refuse("name", "a check has exactly one of name and selector".into()),
    }
    match (&check.condition, &check.field) {
        (Some(condition), None) => {
            if condition.type_.is_empty() {
                refuse("condition.type", "it is empty".into());
            }
            if let Some(status) = &condition.status
                && !matches!(status.as_str(), "True" | "False")
            {
                refuse("condition.status", format!("{status:?} is neither \"True\" nor \"False\""));
            }
        }
        (None, Some(field)) => {
            if let Err(why) = Path::parse(&field.path) {
                refuse("field.path", why);
            }
            if field.values.is_empty() {
                refuse("field.values", "with none, nothing would pass".into());
            }
        }
        _ => refuse("condition", "a check has exactly one of condition and field".into()),
    }
    faults
}

/// `objects` are those that the check names or selects. Each must pass, and there must be one.
pub fn judge(gate: &str, check: &ObjectCheck, objects: &[&Value]) -> Result<(), Blocker> {
    if objects.is_empty() {
        let none = if check.name.is_some() { "it does not exist" } else { "its selector finds none" };
        let place = check.namespace.as_ref().map(|namespace| format!(" in the namespace {namespace}"));
        return Err(unread(gate, check, &format!("{none}{}", place.unwrap_or_default())));
    }
    objects.iter().try_for_each(|object| {
        let verdict = match (&check.condition, &check.field) {
            (Some(wanted), None) => condition(wanted, object),
            // Whoever may read the Cluster need not be allowed to read its Secrets.
            (None, Some(wanted)) => {
                field(wanted, object, check.api_version == "v1" && check.kind == "Secret")
            }
            _ => Err("it needs exactly one of condition and field".into()),
        };
        verdict.map_err(|why| {
            let name = words::quote(object["metadata"]["name"].as_str().unwrap_or_default());
            let message = format!("the gate {gate} is closed, as {why}");
            Blocker::new(
                Code::GateClosed,
                format!("{}/{name}", check.kind),
                message,
                "wait, or mend that object",
            )
        })
    })
}

/// The blocker for a gate whose objects are not to be had.
pub fn unread(gate: &str, check: &ObjectCheck, why: &str) -> Blocker {
    Blocker::new(
        Code::GateClosed,
        format!("{}/{}", check.kind, check.name.as_deref().unwrap_or("*")),
        format!("the gate {gate} cannot be judged: {}", words::quote(why)),
        "look for it in the workload cluster, or correct the gate",
    )
}

fn condition(wanted: &ConditionCheck, object: &Value) -> Result<(), String> {
    let (name, status) = (words::quote(&wanted.type_), wanted.status.as_deref().unwrap_or("True"));
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let found =
        conditions.find(|it| it["type"] == *wanted.type_).ok_or(format!("it has no condition {name}"))?;

    // The older kinds, Deployment among them, say this once for the whole status.
    let observed = found["observedGeneration"].as_i64().or(object["status"]["observedGeneration"].as_i64());
    if observed.zip(object["metadata"]["generation"].as_i64()).is_some_and(|(observed, now)| observed < now) {
        return Err(format!("its condition {name} is older than its spec"));
    }
    if found["status"] == status {
        return Ok(());
    }
    // Not its message, in which counts and times may tick.
    let reason = found["reason"].as_str().filter(|reason| !reason.is_empty());
    let reason = reason.map(|reason| format!(" ({})", words::quote(reason))).unwrap_or_default();
    Err(format!("its condition {name} is {}{reason}, not {}", shown(&text(&found["status"])), shown(status)))
}

fn field(wanted: &FieldCheck, object: &Value, is_secret: bool) -> Result<(), String> {
    let (found, path) = (Path::parse(&wanted.path)?.find(object), words::quote(&wanted.path));
    if found.is_empty() {
        return Err(format!("it has nothing at {path}"));
    }
    match found.into_iter().map(text).find(|value| !wanted.values.contains(value)) {
        None => Ok(()),
        Some(_) if is_secret => Err(format!("{path} has another value")),
        Some(value) => {
            let allowed = if wanted.values.len() == 1 { "" } else { "one of " };
            let values = words::list(wanted.values.iter().map(|value| shown(value)));
            Err(format!("{path} is {}, not {allowed}{values}", shown(&value)))
        }
    }
}

/// As kubectl prints it.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// Exactly, so that a stray space can be seen, but short and with nothing that could steer a terminal.
fn shown(value: &str) -> String {
    const LONGEST: usize = 100;
    match value.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{:?}…", &value[..end]),
        None => format!("{value:?}"),
    }
}
