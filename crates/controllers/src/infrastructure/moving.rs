//! Hosts in `clusterctl move`, which carries no status.
//!
//! A held host blocks the move until it is paused and its status is in an annotation. Without that,
//! the operator at the target would take a running host for a new one, and clean it.

use kube::ResourceExt;
use refit_api::host::BareMetalHost;
use refit_api::keys::annotation::{BLOCK_MOVE, HOST_PAUSED, HOST_STATUS};
use refit_planner::host::Host;
use serde_json::Value;

use crate::kit::{Context, Result, objects};

/// Upstream's mark on the pauses that are the provider's, and not an operator's.
pub const OUR_PAUSE: &str = "metal3.io/capm3";

pub async fn pause(ctx: &Context, host: &Host) -> Result<()> {
    if objects::is_annotated(&**host, HOST_PAUSED) && !objects::is_annotated(&**host, BLOCK_MOVE) {
        return Ok(());
    }
    // Raw, for the fields that refit's type lacks. If it is newer than `host`, the write fails.
    let mut stored = ctx.raw::<BareMetalHost>(objects::namespace(&**host), objects::name(&**host)).await?;
    let status = stored.data.get_mut("status").map(Value::take);
    ctx.update(host, |host| freeze(host, status)).await.map(drop)
}

fn freeze(host: &mut BareMetalHost, status: Option<Value>) {
    let annotations = host.annotations_mut();
    if let Some(Value::Object(mut status)) = status {
        // That moves in a HardwareData, and may be too large for an annotation.
        status.remove("hardware");
        annotations.insert(HOST_STATUS.into(), Value::Object(status).to_string());
    }
    annotations.entry(HOST_PAUSED.into()).or_insert_with(|| OUR_PAUSE.into());
    annotations.remove(BLOCK_MOVE);
}

/// baremetal-operator removes the status annotation itself, once it has no more need of it.
pub fn resume(host: &mut BareMetalHost) {
    let annotations = host.annotations_mut();
    annotations.retain(|key, value| key != HOST_PAUSED || value != OUR_PAUSE);
    annotations.entry(BLOCK_MOVE.into()).or_default();
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pause_saves_the_whole_status_and_only_our_own_is_lifted() {
        let status = json!({"provisioning": {"ID": "7"}, "hardware": {}});
        let saved = r#"{"provisioning":{"ID":"7"}}"#;
        let mut host = BareMetalHost::default();
        resume(&mut host);
        freeze(&mut host, Some(status.clone()));
        assert_eq!(json!(host.annotations()), json!({HOST_PAUSED: OUR_PAUSE, HOST_STATUS: saved}));
        resume(&mut host);
        assert_eq!(json!(host.annotations()), json!({BLOCK_MOVE: "", HOST_STATUS: saved}));

        host.annotations_mut().insert(HOST_PAUSED.into(), "for repairs".into());
        freeze(&mut host, Some(status));
        resume(&mut host);
        assert_eq!(host.annotations()[HOST_PAUSED], "for repairs");
    }
}
