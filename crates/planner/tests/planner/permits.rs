//! Owners under a policy, against ledgers that are written by hand.

use kube::ResourceExt;
use refit_api::cluster::Cluster;
use refit_api::keys::annotation;
use refit_api::policy::UpgradePolicy;
use refit_planner::deployment::{self, Set, Strategy};
use refit_planner::machine_set::{self, Part};
use refit_planner::policy::Need::{Add, Grow, Reboot, Remove};
use refit_planner::policy::Reason::{Remediation, Rollout, Surplus};
use refit_planner::policy::{Ask, Asker, Leave, Ledger, Need, Permit, Reason};
use refit_planner::{Blocker, Code, Replica, control_plane};

use crate::fixtures::{at, replica, settled, spec};

const OWNER: &str = "Owner/a";

fn ask(need: Need, reason: Reason, machine: &str) -> Ask {
    Ask { need, reason, machine: Some(machine.into()).filter(|_| need != Grow) }
}

fn asker(asked: &[Ask]) -> Asker {
    Asker { title: OWNER.into(), asked: asked.to_vec(), owner: OWNER.into(), generation: 1 }
}

/// An open stage, with a permit for each of these.
fn granting(asks: &[Ask]) -> Ledger {
    let permit = |ask: &Ask| {
        let blank = Permit::new(ask.machine.clone()?, OWNER, ask.reason, at(0));
        let [may_add, may_remove, may_reboot] = [Add, Remove, Reboot].map(|need| need == ask.need);
        Some(Permit { may_add, may_remove, may_reboot, ..blank })
    };
    let permits = asks.iter().filter_map(permit).collect();
    Ledger { permits, open: [(OWNER.into(), 1)].into(), ..Default::default() }
}

fn granted(asks: &[Ask]) -> Leave {
    Leave::under(granting(asks), asker(asks), at(10))
}

fn keeping(machines: &[&str]) -> Leave {
    let kept = machines.iter().map(|name| name.to_string()).collect();
    Leave::under(Ledger { kept, ..Default::default() }, asker(&[]), at(10))
}

/// A Machine for each letter, named after it. A capital is down.
fn machines(names: &str) -> Vec<Replica> {
    let machine = |name: char| Replica { available: name.is_lowercase(), ..replica(&name.to_string(), 0) };
    names.chars().map(machine).collect()
}

fn pool(strategy: Strategy, old: &str, current: &str, leave: Leave) -> deployment::State {
    let set = |name: &str, names: &str| Set {
        name: name.into(),
        replicas: names.len(),
        machines: machines(names),
        ..Default::default()
    };
    let (old, current) = (vec![set("old", old)], Some(set("new", current)));
    deployment::State {
        object: OWNER.into(),
        replicas: 3,
        strategy,
        paused: false,
        current,
        old,
        hold: None,
        leave,
    }
}

fn scale(set: &str, replicas: usize) -> deployment::Step {
    deployment::Step::Scale { set: set.into(), replicas }
}

#[track_caller]
fn waits_for(state: &deployment::State) -> Code {
    match deployment::plan(state) {
        deployment::Step::Wait(blocker) => blocker.code,
        step => panic!("it goes on with {step:?}"),
    }
}

#[test]
fn a_permit_is_good_only_for_what_it_was_issued_for() {
    let wipe = [ask(Remove, Rollout, "a")];
    let allows = |change: fn(&mut Ledger), asked: &[Ask]| {
        let mut ledger = granting(&wipe);
        change(&mut ledger);
        Leave::under(ledger, asker(asked), at(10)).allows(&wipe[0])
    };
    assert!(allows(|it| it.permits[0].start_by = Some(at(10)), &wipe));
    assert!(!allows(|it| it.permits[0].start_by = Some(at(9)), &wipe));
    assert!(!allows(|_| {}, &[]), "the ask is not on record");
    assert!(!allows(|it| it.open = [(OWNER.into(), 0)].into(), &wipe), "the spec has changed since");
    assert!(!allows(|it| it.permits[0].reason = Remediation, &wipe), "a remediation passes no window");
    assert!(!allows(|it| (it.permits[0].may_remove, it.permits[0].may_reboot) = (false, true), &wipe));
}

#[test]
fn only_the_governing_policys_ledger_counts_and_doubt_allows_nothing() {
    let wipe = [ask(Remove, Rollout, "a")];
    let leave = |ledger: &str, policy: Result<Option<&str>, Blocker>| {
        let mut cluster = Cluster::new("prod", Default::default());
        cluster.annotations_mut().insert(annotation::LEDGER.into(), ledger.into());
        let policy = policy.map(|name| name.map(|name| UpgradePolicy::new(name, Default::default())));
        let leave = Leave::of(
            &cluster,
            policy.as_ref().map(Option::as_ref).map_err(Clone::clone),
            asker(&wipe),
            at(0),
        );
        (!leave.allows(&wipe[0])).then(|| leave.wait().code)
    };
    let ledger = serde_json::to_string(&Ledger { policy: "nights".into(), ..granting(&wipe) }).unwrap();
    assert_eq!(leave(&ledger, Ok(Some("nights"))), None);
    assert_eq!(leave(&ledger, Ok(Some("weekends"))), Some(Code::PermitPending));
    assert_eq!(leave(&ledger, Err(Blocker::new(Code::PolicyOverlap, "", "", ""))), Some(Code::PolicyOverlap));
    assert_eq!(leave("{", Ok(Some("nights"))), Some(Code::PolicyInvalid));
    assert_eq!(leave("{", Ok(None)), None);
}

#[test]
fn a_deployment_asks_to_surge_and_again_to_remove() {
    let surging = |current, leave| pool(Strategy::rolling(1, 0), "abc", current, leave);
    let (add, remove) = ([ask(Add, Rollout, "a")], [ask(Remove, Rollout, "a")]);
    assert_eq!(deployment::asks(&surging("", keeping(&[]))), add);
    assert_eq!(waits_for(&surging("", keeping(&[]))), Code::PermitPending);
    assert_eq!(deployment::plan(&surging("", granted(&add))), scale("new", 1));

    assert_eq!(deployment::asks(&surging("N", granted(&add))), []);
    assert_eq!(deployment::asks(&surging("n", granted(&add))), remove);
    assert_eq!(waits_for(&surging("n", granted(&add))), Code::PermitPending);
    assert_eq!(deployment::plan(&surging("n", granted(&remove))), scale("old", 2));
}

#[test]
fn withdrawing_a_permit_takes_no_surge_back_and_filling_a_pool_needs_none() {
    let mut state = pool(Strategy::rolling(1, 0), "abc", "", keeping(&[]));
    state.current.as_mut().unwrap().replicas = 1;
    assert_eq!(waits_for(&state), Code::PermitPending);
    assert_eq!(deployment::plan(&pool(Strategy::rolling(2, 0), "ab", "", keeping(&[]))), scale("new", 1));
}

#[test]
fn a_deployment_asks_until_its_set_has_deleted_but_not_once_the_pool_cannot_spare_the_machine() {
    let remove = [ask(Remove, Rollout, "a")];
    let scaled = |current| {
        let mut state = pool(Strategy::rolling(1, 0), "abc", current, granted(&remove));
        state.old[0].replicas = 2;
        let part = Part::Old(deployment::asks(&state));
        let (machines, leave) = (machines("abc"), granted(&remove));
        machine_set::State { replicas: 2, machines, leave, part, ..Default::default() }
    };
    assert_eq!(machine_set::asks(&scaled("n")), remove);
    assert_eq!(machine_set::plan(&scaled("n")), machine_set::Step::Delete { machines: vec!["a".into()] });
    assert_eq!(machine_set::asks(&scaled("N")), []);
    assert_eq!(machine_set::plan(&scaled("N")), machine_set::Step::Settled);
}

#[test]
fn kept_machines_are_offered_last_and_never_at_the_cost_of_availability() {
    let asks = |old, kept| deployment::asks(&pool(Strategy::rolling(0, 2), old, "", keeping(kept)));
    assert_eq!(asks("abc", &["a"]), [ask(Remove, Rollout, "b"), ask(Remove, Rollout, "c")]);
    assert_eq!(asks("abc", &["a", "b"]), [ask(Remove, Rollout, "c")]);
    assert_eq!(asks("abc", &["a", "b", "c"]), [ask(Remove, Rollout, "a"), ask(Remove, Rollout, "b")]);
    assert_eq!(asks("Abc", &["A"]), [ask(Remove, Rollout, "b"), ask(Remove, Rollout, "A")]);

    let surplus = |names, kept| {
        let (machines, leave) = (machines(names), keeping(kept));
        machine_set::asks(&machine_set::State { replicas: 2, machines, leave, ..Default::default() })
    };
    assert_eq!(surplus("abc", &["a"]), [ask(Remove, Surplus, "b")]);
    assert_eq!(surplus("Abc", &["A"]), [ask(Remove, Surplus, "A")]);
}

#[test]
fn neither_a_lower_size_nor_an_unhealthy_machine_waits_for_the_rollout() {
    let mut state = pool(Strategy::rolling(1, 0), "abcd", "", keeping(&[]));
    assert_eq!(deployment::asks(&state), [ask(Remove, Surplus, "a")]);
    state = pool(Strategy::rolling(1, 0), "abC", "", keeping(&[]));
    state.old[0].machines[2].condemned = true;
    assert_eq!(deployment::asks(&state), [ask(Add, Remediation, "C")]);
}

#[test]
fn a_machine_that_never_had_a_node_goes_unasked_unless_it_is_for_its_health() {
    let mut state = machine_set::State {
        replicas: 1,
        machines: machines("aB"),
        leave: keeping(&[]),
        ..Default::default()
    };
    state.machines[1].nodeless = true;
    assert_eq!(machine_set::plan(&state), machine_set::Step::Delete { machines: vec!["B".into()] });

    let spent = Blocker::new(Code::BudgetSpent, "Cluster/prod", "1 of 1 is out", "wait");
    let ledger = Ledger { waiting: [(OWNER.into(), spent)].into(), ..Default::default() };
    (state.replicas, state.machines[1].condemned) = (2, true);
    state.leave = Leave::under(ledger, asker(&[]), at(0));
    assert_eq!(machine_set::asks(&state), [ask(Remove, Remediation, "B")]);
    let message = "it is unhealthy, but is not replaced yet (Cluster/prod: 1 of 1 is out)";
    let held = Blocker::new(Code::RemediationHeld, "Machine/B", message, "wait");
    assert_eq!(machine_set::plan(&state), machine_set::Step::Wait(held));
}

#[test]
fn a_control_plane_asks_before_each_step_that_disrupts_or_brings_a_new_spec_in() {
    use control_plane::{Step, decide};
    let mut world = settled(spec(3, 1), 2);
    world.spec.control_plane.template.image = "new".into();
    let names: Vec<_> = world.machines.keys().map(String::as_str).collect();
    let state = |replicas, max_surge, leave| control_plane::State {
        replicas,
        max_surge,
        leave,
        ..world.control_plane_state()
    };
    for (replicas, max_surge, wanted) in [
        (3, 1, ask(Add, Rollout, names[0])),
        (3, 0, ask(Remove, Rollout, names[0])),
        (1, 1, ask(Remove, Surplus, names[0])),
        (5, 1, ask(Grow, Remediation, "")),
    ] {
        let (step, asks) = decide(&state(replicas, max_surge, keeping(&[])));
        assert!(matches!(&step, Step::Wait(blocker) if blocker.code == Code::PermitPending), "{step:?}");
        assert_eq!(asks, [wanted]);
        let (free, none) = decide(&state(replicas, max_surge, Leave::default()));
        assert_eq!((decide(&state(replicas, max_surge, granted(&asks))).0, none), (free, vec![]));
    }
    assert_eq!(decide(&state(3, 0, keeping(&names[..2]))).1, [ask(Remove, Rollout, names[2])]);
}
