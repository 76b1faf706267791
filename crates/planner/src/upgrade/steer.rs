//! An operator's commands, as edits of a ClusterUpgrade's spec.

use k8s_openapi::jiff::Timestamp;
use refit_api::upgrade::{ClusterUpgrade, Stop};
use serde_json::{Value, json};

use super::course::Course;
use super::{State, has_turn};
use crate::inventory::{Inventory, title};
use crate::{Blocker, Code};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Pause,
    Resume,
    Abort,
    Retry,
    Rollback,
}

/// The merge patch for the ClusterUpgrade, or `None` if there is nothing to ask of it.
pub fn steer(
    inventory: &Inventory,
    upgrade: &ClusterUpgrade,
    command: Command,
) -> Result<Option<Value>, Blocker> {
    let course = Course::as_it_stands(&State { inventory, upgrade, now: Timestamp::MIN });
    let (spec, record) = (course.spec, &course.record);
    let paused = spec.paused == Some(true);
    let change = match command {
        Command::Rollback if record.end.is_some_and(|end| end.answered) => {
            return record.blocker().filter(|_| record.position > 0).map_or(Ok(None), Err);
        }
        Command::Rollback => {
            has_turn(inventory, upgrade)?;
            course.may_undo()?;
            (spec.stop != Some(Stop::Rollback) || paused)
                .then(|| json!({ "stop": Stop::Rollback, "paused": null }))
        }
        _ if record.end.is_some() => None,
        Command::Pause => (!paused).then(|| json!({ "paused": true })),
        Command::Resume if record.halted => {
            let cause = record.blocker().map(|cause| format!(" on {}: {}", cause.object, cause.message));
            let message = format!("it has halted{}", cause.unwrap_or_default());
            let code = record.blocker().map_or(Code::MachineFailed, |cause| cause.code);
            return Err(Blocker::new(code, title(upgrade), message, "mend the cause, and run refit retry"));
        }
        Command::Resume => paused.then(|| json!({ "paused": null })),
        Command::Abort => (spec.stop != Some(Stop::Abort)).then(|| json!({ "stop": Stop::Abort })),
        Command::Retry => record.halted.then(|| {
            let mut change = json!({ "retries": record.retries.wrapping_add(1), "paused": null });
            // A rollback that was refused would only halt it again.
            if spec.stop == Some(Stop::Rollback) && !record.undone && course.may_undo().is_err() {
                change["stop"] = Value::Null;
            }
            change
        }),
    };
    Ok(change.map(|change| json!({ "spec": change })))
}
