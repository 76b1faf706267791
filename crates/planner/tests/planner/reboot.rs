//! Power-cycling a host.

use k8s_openapi::api::core::v1::Node;
use refit_api::cluster::Machine;
use refit_api::host::BareMetalHost;
use refit_api::keys::{annotation, taint};
use refit_api::metal3::{Metal3Remediation, RemediationPhase as Phase};
use refit_planner::reboot::{Link, POWER_OFF_PREFIX, State, Step, plan};
use serde_json::json;

use crate::fixtures::{at, condition, patched};

#[derive(Clone, Copy, Default)]
struct Case {
    phase: Option<Phase>,
    retries: i32,
    withdrawn: bool,
    held_off: bool,
    off: bool,
    bmc_error: bool,
    tainted: bool,
    vacated: bool,
    unreachable: bool,
    late: bool,
    from_template: bool,
    /// No Machine has a status, as after a move.
    moved: bool,
    /// The first peer has been spared for an update in place.
    spared: bool,
    /// Each one's `EtcdMemberHealthy`, and the name and phase of its request. This request is called `m`.
    peers: &'static [(&'static str, Option<(&'static str, Phase)>)],
}

const RUNNING: Option<Phase> = Some(Phase::Running);
const WAITING: Option<Phase> = Some(Phase::Waiting);

fn step(case: Case) -> Step {
    let request: Metal3Remediation = patched(json!({
        "metadata": {
            "name": "m",
            "deletionTimestamp": case.withdrawn.then(|| at(0)),
            "annotations": case.from_template.then(|| json!({annotation::CLONED_FROM_NAME: "reboot"})),
        },
        "spec": {"strategy": {"type": "Reboot"}},
        "status": {"phase": case.phase, "retryCount": case.retries, "lastRemediated": at(0)},
    }));
    let key = if case.held_off { format!("{POWER_OFF_PREFIX}uid-before-a-move") } else { "other".into() };
    let host: BareMetalHost = patched(json!({
        "metadata": {"annotations": {key: ""}},
        "spec": {"online": true},
        "status": {"poweredOn": !case.off, "errorMessage": if case.bmc_error { "no answer" } else { "" }},
    }));
    let taints = case.tainted.then(|| json!([{"key": taint::OUT_OF_SERVICE, "effect": "NoExecute"}]));
    let node: Node = patched(json!({"spec": {"taints": taints}}));
    let member = |healthy| -> Machine {
        let conditions = [condition("EtcdMemberHealthy", healthy, 0)];
        let status = (!case.moved).then(|| json!({"nodeRef": {"name": "n"}, "conditions": conditions}));
        patched(json!({"spec": {"providerID": "metal3://a"}, "status": status}))
    };
    let other = |(name, phase)| -> Metal3Remediation {
        patched(json!({"metadata": {"name": name}, "status": {"phase": phase}}))
    };
    let mut peers: Vec<_> =
        case.peers.iter().map(|(healthy, asked)| (member(healthy), asked.map(other))).collect();
    if case.spared {
        let notes = [(annotation::UPDATING, r#"{"id": "1"}"#), (annotation::SPARED, "1")];
        peers[0].0.metadata.annotations = Some(notes.map(|(key, value)| (key.into(), value.into())).into());
    }
    plan(&State {
        request: &request,
        machine: &member("Unknown"),
        host: &host,
        node: if case.unreachable { Link::Unreachable } else { Link::Found(&node) },
        peers: &peers.iter().map(|(peer, asked)| (peer, asked.as_ref())).collect::<Vec<_>>(),
        vacated: case.vacated,
        now: at(if case.late { 600 } else { 1 }),
    })
}

#[test]
fn the_node_is_out_of_service_only_from_when_the_host_is_known_to_be_off() {
    let (until, asked) = (Some(at(600)), Case { phase: RUNNING, held_off: true, ..Default::default() });
    let off = Case { off: true, ..asked };
    let back = Case { phase: WAITING, tainted: true, ..Default::default() };
    for (case, expected) in [
        (Case::default(), Step::Enter { phase: Phase::Running, retries: 0 }),
        (Case { held_off: false, ..asked }, Step::PowerOff),
        (asked, Step::Wait { until }),
        (Case { bmc_error: true, ..off }, Step::Wait { until }),
        (off, Step::Taint),
        (Case { tainted: true, ..off }, Step::Vacate { until: at(600) }),
        (Case { tainted: true, vacated: true, ..off }, Step::Enter { phase: Phase::Waiting, retries: 0 }),
        (Case { held_off: true, off: true, ..back }, Step::PowerOn),
        (Case { off: true, ..back }, Step::Wait { until }),
        (back, Step::Untaint),
        (Case { tainted: false, ..back }, Step::Rest { until }),
    ] {
        assert_eq!(step(case), expected);
    }
}

#[test]
fn it_is_retried_and_then_given_up_but_never_on_the_word_of_an_unreachable_cluster() {
    let late = Case { phase: WAITING, late: true, ..Default::default() };
    assert_eq!(step(late), Step::Enter { phase: Phase::Running, retries: 1 });
    assert_eq!(step(Case { retries: 1, ..late }), Step::GiveUp);
    assert_eq!(step(Case { retries: 1, off: true, tainted: true, ..late }), Step::GiveUp);
    assert!(matches!(step(Case { retries: 1, unreachable: true, ..late }), Step::Wait { .. }));
}

#[test]
fn no_host_is_left_off() {
    let off = Case { phase: RUNNING, held_off: true, off: true, tainted: true, ..Default::default() };
    for case in [Case { unreachable: true, ..off }, Case { late: true, ..off }] {
        assert_eq!(step(case), Step::Enter { phase: Phase::Waiting, retries: 0 });
    }
    let withdrawn = Case { withdrawn: true, ..off };
    assert_eq!(step(withdrawn), Step::PowerOn);
    assert_eq!(step(Case { held_off: false, ..withdrawn }), Step::Untaint);
    assert_eq!(step(Case { held_off: false, tainted: false, ..withdrawn }), Step::Rest { until: None });
}

#[test]
fn a_control_plane_host_is_rebooted_only_if_the_others_make_a_quorum() {
    let beside = |peers| step(Case { phase: RUNNING, peers, ..Default::default() });
    const WELL: (&str, Option<(&str, Phase)>) = ("True", None);
    assert_eq!(beside(&[WELL, WELL]), Step::PowerOff);
    assert!(matches!(beside(&[WELL, ("Unknown", None)]), Step::Hold(_)));
    assert!(matches!(beside(&[WELL]), Step::Hold(_)));
    let moved = Case { phase: RUNNING, peers: &[WELL, WELL], moved: true, ..Default::default() };
    assert!(matches!(step(moved), Step::Hold(_)));
    assert!(matches!(step(Case { moved: false, spared: true, ..moved }), Step::Hold(_)));

    // Of two requests, exactly one goes first.
    assert_eq!(beside(&[WELL, ("True", Some(("z", Phase::Running)))]), Step::PowerOff);
    assert!(matches!(beside(&[WELL, ("True", Some(("a", Phase::Running)))]), Step::Hold(_)));
    assert!(matches!(beside(&[WELL, ("True", Some(("z", Phase::Waiting)))]), Step::Hold(_)));
}

#[test]
fn a_health_checks_request_powers_nothing_off_once_its_verdict_is_gone() {
    assert_eq!(
        step(Case { phase: RUNNING, from_template: true, ..Default::default() }),
        Step::Wait { until: None }
    );
}
