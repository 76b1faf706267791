//! ClusterUpgrades under a policy. The tests write the ledger, as its issuer would.

use k8s_openapi::jiff::Timestamp;
use refit_api::keys::{annotation, label};
use refit_api::upgrade::Phase;
use refit_planner::policy::{Ledger, Permit, Reason, Run};
use refit_planner::upgrade::{self, Command, Purpose, State, Step};
use refit_planner::{Blocker, Code};
use serde_json::{Value, json};

use crate::world::{PLANE, POOL, World, object, target};

const THE_PLANE: &str = "KubeadmControlPlane/c";

fn governed(image: &str, spec: Value) -> World {
    let mut world = World::at("v1.33.4");
    world.put(object("UpgradePolicy", "p", spec));
    world.apply("u", json!({ "target": target(None, image) }));
    world
}

fn blocker(code: Code) -> Blocker {
    Blocker::new(code, "Some/thing", "it is so", "wait")
}

fn permit(owner: &str) -> Permit {
    Permit::new("old", owner, Reason::Rollout, Timestamp::UNIX_EPOCH)
}

fn waiting(asker: &str, code: Code) -> Ledger {
    Ledger { run: Some(Run::default()), waiting: [(asker.into(), blocker(code))].into(), ..Ledger::default() }
}

impl World {
    fn annotate(&mut self, kind: &str, name: &str, key: &str, value: impl Into<Value>) {
        self.patch(kind, name, json!({ "metadata": { "annotations": { key: value.into() } } }));
    }

    fn issue(&mut self, ledger: Ledger) {
        self.annotate("Cluster", "c", annotation::LEDGER, json!(ledger).to_string());
    }

    /// Where the upgrade comes to rest, and what it then waits for.
    fn outcome(&mut self) -> (Phase, Option<Code>) {
        let code = self.run("u").map(|blocker| blocker.code);
        (self.progress("u").phase, code)
    }

    fn phase_in(&mut self, seconds: i64) -> Phase {
        self.seconds += seconds;
        self.outcome().0
    }

    fn has_stages_left(&self) -> bool {
        upgrade::has_stages_left(&self.inventory().upgrades["u"])
    }
}

#[test]
fn no_stage_begins_under_a_policy_that_cannot_be_followed() {
    let refused = |mut world: World, code, mend: &dyn Fn(&mut World)| {
        assert_eq!((world.outcome(), world.created), ((Phase::Pending, Some(code)), 0));
        assert_eq!(world.edits, []);
        mend(&mut world);
        assert_eq!(world.outcome(), (Phase::Succeeded, None));
    };
    let window = json!({ "start": "22:00", "end": "04:00", "timeZone": "Europe/Nowhere" });
    refused(governed("new", json!({ "windows": [window] })), Code::PolicyInvalid, &|world| {
        world.put(object("UpgradePolicy", "p", json!({})));
    });

    let mut world = governed("new", json!({}));
    world.put(object("UpgradePolicy", "q", json!({})));
    refused(world, Code::PolicyOverlap, &|world| world.remove("UpgradePolicy", "q"));

    // It is not the first stage's owner that upstream runs.
    let mut world = governed("new", json!({}));
    world.patch(POOL, "b", json!({ "metadata": { "generation": 1 }, "status": { "observedGeneration": 1 } }));
    refused(world, Code::PolicyNotEnforced, &|world| {
        world.annotate(POOL, "b", annotation::ASKS, r#"{"generation":1}"#);
    });
}

#[test]
fn policies_that_cannot_be_read_are_not_taken_for_none() {
    let mut world = World::at("v1.33.4");
    world.apply("u", json!({ "target": target(None, "new") }));
    assert_eq!(world.look("u"), Step::Prepare);
    let mut inventory = world.inventory();
    inventory.unread_policies = Some(blocker(Code::RequestRefused));
    let state =
        State { inventory: &inventory, upgrade: &inventory.upgrades["u"], now: Timestamp::UNIX_EPOCH };
    assert_eq!(upgrade::plan(&state), Step::Wait(blocker(Code::RequestRefused), None));
}

#[test]
fn a_stage_lasts_until_its_last_permit_is_back_and_the_upgrade_until_the_run_has_ended() {
    let mut world = governed("new", json!({}));
    assert!(!world.has_stages_left());
    world.issue(Ledger { permits: vec![permit(THE_PLANE)], ..waiting(THE_PLANE, Code::HookRunning) });
    assert_eq!((world.outcome(), world.created), ((Phase::Running, Some(Code::HookRunning)), 3));
    assert_eq!(world.edited(Purpose::StageBegun), ["c"]);

    let last = "MachineDeployment/b";
    world.issue(Ledger { permits: vec![permit(last)], ..waiting(last, Code::HookRunning) });
    assert_eq!((world.outcome(), world.created), ((Phase::Running, Some(Code::HookRunning)), 7));
    assert!(world.has_stages_left());

    // The run's last hooks wait for no more than the stages, so neither waits for the other.
    world.issue(waiting("Cluster/c", Code::HookRunning));
    assert_eq!(world.outcome(), (Phase::Running, Some(Code::HookRunning)));
    assert!(!world.has_stages_left());
    let mut aborted = world.clone();
    world.issue(Ledger::default());
    assert_eq!(world.outcome(), (Phase::Succeeded, None));
    assert_eq!(upgrade::aborted_at(&world.inventory().upgrades["u"]), None);

    aborted.steer("u", Command::Abort).unwrap();
    assert!(aborted.has_stages_left());
    assert_eq!((aborted.outcome().0, aborted.has_stages_left()), (Phase::Aborted, false));
    assert!(upgrade::aborted_at(&aborted.inventory().upgrades["u"]).is_some());
}

#[test]
fn a_ledger_whose_policy_is_gone_holds_nothing_up() {
    let mut world = governed("new", json!({}));
    let halt = Some(blocker(Code::HookFailed));
    world.issue(Ledger { halt, permits: vec![permit(THE_PLANE)], ..waiting(THE_PLANE, Code::HookRunning) });
    world.remove("UpgradePolicy", "p");
    assert_eq!(world.outcome(), (Phase::Succeeded, None));
}

#[test]
fn a_policys_halt_is_the_upgrades_until_a_retry_or_a_rollback() {
    let mut world = governed("slow", json!({}));
    world.issue(Ledger { halt: Some(blocker(Code::HookFailed)), ..Ledger::default() });
    // Its first stage may be what mends an earlier rollout.
    world.look("u");
    assert_eq!(world.progress("u").phase, Phase::Pending);
    assert_eq!(world.outcome(), (Phase::Halted, Some(Code::HookFailed)));

    let mut back = world.clone();
    back.steer("u", Command::Rollback).unwrap();
    assert_eq!(back.progress("u").phase, Phase::RollingBack);
    world.annotate("Cluster", "c", annotation::RETRY, "again");
    assert_eq!(world.outcome(), (Phase::Running, Some(Code::MachineNotAvailable)));
}

#[test]
fn time_stands_still_while_the_policy_keeps_a_dead_member_in_the_new_machines_way() {
    let mut world = governed("slow", json!({ "machineTimeoutSeconds": 600 }));
    world.run("u");
    world.issue(Ledger { permits: vec![permit(THE_PLANE)], ..waiting(THE_PLANE, Code::NodeHeld) });
    // With no member dead, the wait is the next machine's, and no excuse for this one.
    let mut healthy = world.clone();
    assert_eq!([599, 1].map(|seconds| healthy.phase_in(seconds)), [Phase::Running, Phase::Halted]);

    let down = json!({ "status": { "conditions": [world.condition("Available", "False")] } });
    world.patch("Machine", "c-001", down);
    assert_eq!([0, 86_400].map(|seconds| world.phase_in(seconds)), [Phase::Running; 2]);
    assert_eq!(world.outcome().1, Some(Code::NodeHeld));
    world.issue(Ledger { permits: vec![permit(THE_PLANE)], ..Ledger::default() });
    let phases = [0, 599, 1].map(|seconds| world.phase_in(seconds));
    assert_eq!(phases, [Phase::Running, Phase::Running, Phase::Halted]);
}

#[test]
fn time_stands_still_before_the_first_permit_unless_the_budget_is_what_is_lacking() {
    for (code, phase) in [(Code::OutsideWindow, Phase::Running), (Code::BudgetSpent, Phase::Halted)] {
        let mut world = governed("slow", json!({}));
        world.issue(waiting(THE_PLANE, code));
        assert_eq!([0, 86_400].map(|seconds| world.phase_in(seconds)), [Phase::Running, phase], "{code}");
    }
}

#[test]
fn a_marked_host_is_spared_until_its_own_machine_is_acknowledged() {
    let mut world = governed("new", json!({}));
    for name in ["c-001", "c-002"] {
        world.patch("BareMetalHost", name, json!({ "metadata": { "labels": { label::HOLDS_DATA: "" } } }));
    }
    for name in ["c-001", "c-002"] {
        let blocker = world.run("u").unwrap();
        assert_eq!((blocker.code, world.created), (Code::LocalData, 0));
        assert!(blocker.remedy.contains(&format!("--machine {name} --acknowledge")), "{blocker}");
        world.annotate("Machine", name, annotation::ACKNOWLEDGED, "LocalData");
    }
    assert_eq!(world.outcome(), (Phase::Succeeded, None));
}

#[test]
fn an_abort_waits_for_a_missing_control_plane_machine_only_if_the_policy_will_permit_it() {
    let mut short = governed("new", json!({}));
    short.run_until("u", |world| !world.edits.is_empty());
    short.remove("Machine", "c-001");
    short.annotate(PLANE, "c", annotation::ASKS, r#"{"generation":0}"#);
    short.steer("u", Command::Abort).unwrap();
    let phase = |ledger| {
        let mut world = short.clone();
        world.issue(ledger);
        while !matches!(world.look("u"), Step::Wait(..) | Step::Done) {}
        (world.progress("u").phase, world.held().len())
    };
    assert_eq!(phase(waiting(THE_PLANE, Code::ApprovalPending)), (Phase::Aborted, 1));
    assert_eq!(phase(waiting(THE_PLANE, Code::SnapshotPending)), (Phase::Running, 0));
    let open = [(THE_PLANE.into(), 0)].into();
    assert_eq!(phase(Ledger { open, ..waiting(THE_PLANE, Code::OutsideWindow) }), (Phase::Running, 0));
}
