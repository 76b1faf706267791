//! The VIP leaves a host before its member does, where an agent can move it.

use refit_planner::Code;
use refit_planner::control_plane::{Departure, Progress, State, Step, Vip, plan};

use crate::control_plane::rolling;
use crate::fixtures::{at, moments};

const HOLDER: Vip = Vip { held: true, willing: true, asked: None };
const STANDBY: Vip = Vip { held: false, ..HOLDER };

/// The first state of a rollout of three in which `wanted` holds, with the oldest Node's part in the VIP
/// and the others'.
fn state(wanted: impl Fn(&State) -> bool, oldest: Vip, others: Vip) -> State {
    let mut state = moments(rolling(3, 1, 1)).map(|world| world.control_plane_state()).find(wanted).unwrap();
    for (place, machine) in state.machines.iter_mut().enumerate() {
        let Progress::Joined(joined) = &mut machine.progress else { panic!("{machine:?}") };
        joined.vip = if place == 0 { oldest } else { others };
    }
    state
}

fn at_hook(oldest: Vip, others: Vip) -> State {
    state(|state| state.machines[0].departure == Some(Departure::AtHook), oldest, others)
}

fn goes_on(state: &State) -> bool {
    matches!(plan(state), Step::MoveLeader { .. })
}

#[test]
fn the_holder_is_cordoned_and_awaited_before_etcd_is_touched() {
    assert!(matches!(plan(&at_hook(HOLDER, STANDBY)), Step::Cordon { .. }));
    let asked = State { now: at(14), ..at_hook(Vip { asked: Some(at(0)), ..HOLDER }, STANDBY) };
    assert!(matches!(plan(&asked), Step::Wait(blocker) if blocker.code == Code::VipHandoff));
    assert!(goes_on(&at_hook(Vip { asked: Some(at(0)), ..STANDBY }, HOLDER)));
}

#[test]
fn the_wait_is_bounded_whichever_clock_is_ahead() {
    for (asked, now) in [(0, 15), (3600, 0)] {
        assert!(goes_on(&State {
            now: at(now),
            ..at_hook(Vip { asked: Some(at(asked)), ..HOLDER }, STANDBY)
        }));
    }
}

#[test]
fn nothing_is_awaited_without_an_agent_or_a_willing_peer() {
    assert!(goes_on(&at_hook(Vip::default(), Vip::default())));
    assert!(goes_on(&at_hook(HOLDER, Vip::default())));
}

#[test]
fn among_equals_the_holder_is_replaced_last() {
    let victim = |oldest| {
        let state = state(|state| matches!(plan(state), Step::Delete { .. }), oldest, STANDBY);
        let Step::Delete { machine, .. } = plan(&state) else { panic!("{:?}", plan(&state)) };
        state.machines.iter().position(|candidate| candidate.replica.name == machine)
    };
    assert_eq!([STANDBY, HOLDER].map(victim), [Some(0), Some(1)]);
}
