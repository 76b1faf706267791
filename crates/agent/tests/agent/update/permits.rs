//! When the agent acts, and when it does not.

use refit_api::keys::annotation::UPDATE_PERMIT;
use refit_api::keys::label::{UPDATE_CHECK, UPDATE_STARTED};
use refit_api::node_update::{Leave, Phase};
use serde_json::{Value, json};

use super::machine::{Kind, Machine, STATE, assert_says};
use crate::host::until;
use crate::patch;

#[tokio::test]
async fn neither_a_label_nor_a_permit_that_is_not_right_does_anything() {
    let machine = Machine::plain().await;
    let _agent = machine.start("");
    machine.edit(json!({"labels": {UPDATE_PERMIT: "Apply", "refit.cluster.x-k8s.io/approved": "true"}}));
    machine.another_round().await;
    assert_eq!(machine.report(), None);

    for (field, value, cause) in [
        ("nodeUid", "uid-0", "another Node"),
        ("bootId", "earlier", "another boot"),
        ("leave", "Apply", "leave to download first"),
        ("leave", "Reimage", "unknown variant"),
        ("securityOnly", "true", "unknown field"),
        ("id", "../a", "letters, digits and hyphens"),
    ] {
        let mut permit = json!(machine.permit("a", Leave::Download));
        permit[field] = value.into();
        machine.annotate(Some(permit.to_string()));
        until(cause, || machine.report().is_some_and(|it| it.message.is_some_and(|it| it.contains(cause))))
            .await;
        assert_eq!(machine.report().unwrap().phase, Phase::Refused);
    }
    assert_eq!((machine.read(STATE), machine.calls(" install ")), (String::new(), 0));
}

#[tokio::test]
async fn it_installs_only_on_leave_to_apply_and_uses_a_permit_once() {
    let machine = Machine::plain().await;
    let agent = machine.start("");
    assert!(!machine.download("a").await.reboot);
    machine.another_round().await;
    assert_eq!(machine.versions(["hello"]), ["1"]);
    machine.give("a", Leave::Apply);
    machine.until_phase("a", Phase::Succeeded).await;
    assert_eq!((machine.versions(["hello"]), machine.calls("systemctl reboot")), (["2".into()], 0));

    let state = machine.read(STATE);
    machine.give("a", Leave::Download);
    machine.another_round().await;
    assert_eq!(machine.read(STATE), state);

    machine.give("b", Leave::Download);
    assert_says(&machine.until_phase("b", Phase::Succeeded).await, "nothing to update");
    drop(agent);
    machine.give("a", Leave::Download);
    let _agent = machine.start("");
    assert_says(&machine.until_phase("a", Phase::Refused).await, "has been used");
}

#[tokio::test]
async fn a_permit_that_is_withdrawn_as_the_agent_reads_it_installs_nothing() {
    let machine = Machine::plain().await;
    let _agent = machine.start("");
    machine.download("a").await;
    machine.host.server.state.lock().rival = Some(|node: &mut Value| {
        patch::merge(node, &json!({"metadata": {"annotations": {UPDATE_PERMIT: null}}}));
    });
    machine.give("a", Leave::Apply);
    assert_says(&machine.until_phase("a", Phase::Abandoned).await, "withdrawn");
    assert_eq!(machine.label(UPDATE_STARTED), None);

    machine.give("a", Leave::Apply);
    machine.another_round().await;
    assert_eq!(machine.versions(["hello"]), ["1"]);
}

#[tokio::test]
async fn a_reboot_or_a_new_node_voids_a_permit_that_has_not_been_applied() {
    let machine = Machine::plain().await;
    let agent = machine.start("");
    machine.download("a").await;
    drop(agent);
    machine.give("a", Leave::Apply);
    machine.boot("6.1.0-test");
    let _agent = machine.start("");
    assert_says(&machine.until_phase("a", Phase::Abandoned).await, "another boot");

    machine.download("b").await;
    machine.host.server.node.send_modify(|node| node["metadata"] = json!({"uid": "uid-2"}));
    machine.host.until_logged("update b is in phase Abandoned: the permit is for another Node").await;
    machine.another_round().await;
    assert_eq!((machine.report(), machine.versions(["hello"])), (None, ["1".into()]));
}

#[tokio::test]
async fn a_download_waits_for_the_repository_and_says_so() {
    let machine = Machine::plain().await;
    machine.repository.set_reachable(false);
    let _agent = machine.start("");
    machine.until_label(UPDATE_CHECK, "offline").await;
    machine.give("a", Leave::Download);
    until("it says why it waits", || machine.report().is_some_and(|report| report.message.is_some())).await;
    assert_says(&machine.until_phase("a", Phase::Downloading).await, "cannot refresh");
    machine.repository.set_reachable(true);
    assert_eq!(machine.until_phase("a", Phase::Downloaded).await.message, None);
}

#[tokio::test]
async fn a_reboot_that_is_already_due_needs_no_packages() {
    let machine = Machine::new(Kind::Apt, &["hello"], &[]).await;
    machine.write("run/reboot-required", "");
    let agent = machine.start("");
    let report = machine.download("a").await;
    assert_eq!((report.package_count, report.reboot), (0, true));
    machine.give("a", Leave::Apply);
    machine.go_down(agent).await;
    machine.boot("6.1.0-test");
    let _agent = machine.start("");
    machine.until_phase("a", Phase::Succeeded).await;
    assert_eq!(machine.calls("systemd-run"), 0);
}
