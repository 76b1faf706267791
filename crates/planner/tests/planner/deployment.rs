//! Rolling a MachineDeployment.

use refit_api::Version;
use refit_planner::deployment::{Set, State, Step, Strategy, plan};
use refit_planner::model::{Machine, Owner, Pool, World};
use refit_planner::{Code, Replica};

use crate::fixtures::{deleted, finish, moments, pool, replica, rhythm, settled, spec, stall};

fn cluster(replicas: usize, strategy: Strategy, spares: usize) -> World {
    let mut spec = spec(1, 1);
    spec.pools.insert("blue".into(), pool(replicas, strategy));
    settled(spec, spares)
}

fn edit(mut world: World, change: impl FnOnce(&mut Pool)) -> World {
    change(world.spec.pools.get_mut("blue").unwrap());
    world
}

fn rolling(replicas: usize, strategy: Strategy, spares: usize) -> World {
    edit(cluster(replicas, strategy, spares), |pool| pool.template.image = "new".into())
}

/// The most workers that there are at any moment, and the fewest that are available.
fn extremes(world: World) -> (usize, usize) {
    moments(world).fold((0, usize::MAX), |(most, fewest), world| {
        let workers = world.machines.values().filter(|machine| machine.owner != Owner::ControlPlane);
        let available = |machine: &&Machine| machine.available && machine.deletion.is_none();
        (most.max(workers.clone().count()), fewest.min(workers.filter(available).count()))
    })
}

/// A set with a Machine for each letter: `a` is available, `u` is not, and `d` is being deleted.
fn set(name: &str, machines: &str) -> Set {
    let machine = |(n, kind)| Replica {
        available: kind == 'a',
        deleting: kind == 'd',
        ..replica(&format!("{name}-{n}"), 0)
    };
    let machines: Vec<_> = machines.chars().enumerate().map(machine).collect();
    Set { name: name.into(), replicas: machines.len(), machines, ..Default::default() }
}

fn state(replicas: usize, old: Vec<Set>, current: Set) -> State {
    let (object, strategy) = ("MachineDeployment/blue".into(), Strategy::rolling(1, 0));
    let leave = Default::default();
    State { object, replicas, strategy, paused: false, current: Some(current), old, hold: None, leave }
}

fn scale(set: &str, replicas: usize) -> Step {
    Step::Scale { set: set.into(), replicas }
}

#[test]
fn a_rollout_uses_all_of_its_limits_and_no_more() {
    for (surge, unavailable) in [(1, 0), (2, 0), (0, 1), (0, 2), (2, 1)] {
        let world = rolling(4, Strategy::rolling(surge, unavailable), 3);
        assert_eq!(extremes(world.clone()), (4 + surge, 4 - unavailable));
        assert_eq!(deleted(&finish(world)).len(), 4);
    }
}

#[test]
fn with_no_spare_workers_go_one_by_one_and_the_control_plane_is_untouched() {
    let rollout = finish(rolling(3, Strategy::rolling(0, 1), 0));
    assert_eq!(rhythm(&rollout), "-+-+-+");
    assert!(deleted(&rollout).iter().all(|name| name.starts_with("blue")));
    assert_eq!(rollout.end.sets.len(), 1);
}

#[test]
fn with_both_limits_at_zero_one_machine_may_be_unavailable() {
    assert_eq!(extremes(rolling(2, Strategy::rolling(0, 0), 0)), (2, 1));
}

#[test]
fn a_surge_with_no_spare_deletes_nothing_and_names_the_way_that_works() {
    let (stalled, text) = stall(rolling(2, Strategy::rolling(1, 0), 0), Code::NoHostAvailable);
    assert_eq!(rhythm(&stalled), "+");
    assert!(text.ends_with("set maxSurge to 0 and maxUnavailable to 1."), "{text}");
    finish(edit(stalled.end, |pool| pool.strategy = Strategy::rolling(0, 1)));
}

#[test]
fn workers_may_go_down_a_patch_and_up_again() {
    let mut world = cluster(2, Strategy::rolling(1, 0), 1);
    world.spec.control_plane.template.version = Version::new(1, 33, 3);
    for patch in [3, 1, 3] {
        world = finish(edit(world, |pool| pool.template.version = Version::new(1, 33, patch))).end;
    }
}

#[test]
fn workers_wait_for_a_control_plane_that_is_raised_in_the_same_edit() {
    let mut world = cluster(2, Strategy::rolling(0, 1), 1);
    world.spec.control_plane.template.version = Version::new(1, 34, 0);
    let rollout = finish(edit(world, |pool| pool.template.version = Version::new(1, 34, 0)));
    assert_eq!((deleted(&rollout)[0], rhythm(&rollout).as_str()), ("control-plane-000", "+--+-+"));
}

#[test]
fn a_version_ahead_of_the_control_plane_touches_nothing_and_names_the_skew() {
    for strategy in [Strategy::rolling(1, 0), Strategy::rolling(0, 1)] {
        for version in [Version::new(3, 3, 3), Version::new(1, 34, 0), Version::new(1, 33, 1)] {
            let world = edit(cluster(2, strategy, 1), |pool| pool.template.version = version.clone());
            let (stalled, text) = stall(world, Code::VersionSkew);
            assert_eq!(stalled.steps, []);
            assert_eq!(
                text,
                format!(
                    "MachineDeployment/blue: {version} is ahead of the control plane's v1.33.0, a version skew \
                     that is not allowed. Remedy: upgrade the control plane first, or use v1.33.0."
                )
            );
        }
    }
}

#[test]
fn a_template_that_never_works_stops_at_the_limits_and_can_be_reverted() {
    let world = edit(cluster(3, Strategy::rolling(1, 1), 1), |pool| pool.template.broken = true);
    assert_eq!(extremes(world.clone()), (4, 2));
    let stalled = stall(world, Code::MachineNotAvailable).0;
    let rollout = finish(edit(stalled.end, |pool| pool.template.broken = false));
    assert_eq!(rhythm(&rollout).replace('-', ""), "+");
}

#[test]
fn on_delete_replaces_only_what_the_operator_deletes() {
    let (mut stalled, text) = stall(rolling(2, Strategy::OnDelete, 1), Code::OnDelete);
    assert_eq!(rhythm(&stalled), "");
    let first = stalled.end.machines.keys().next().unwrap().clone();
    assert!(text.contains(&first), "{text}");
    stalled.end.delete_machine(&first);
    assert_eq!(rhythm(&stall(stalled.end, Code::OnDelete).0), "+");
}

#[test]
fn on_delete_is_named_even_when_the_outdated_machine_is_down() {
    let state = State { strategy: Strategy::OnDelete, ..state(1, vec![set("old", "u")], set("new", "")) };
    assert!(matches!(plan(&state), Step::Wait(blocker) if blocker.code == Code::OnDelete));
}

#[test]
fn a_moment_in_which_every_node_is_down_wipes_nothing() {
    assert!(matches!(plan(&state(3, vec![set("old", "uuu")], set("new", "u"))), Step::Wait(_)));
}

#[test]
fn a_failed_rollouts_machine_goes_before_an_older_one_that_is_down() {
    let state = state(2, vec![set("old", "au"), set("failed", "u")], set("new", ""));
    assert_eq!(plan(&state), scale("failed", 0));
}

#[test]
fn a_host_that_is_stuck_being_wiped_still_counts_against_the_surge() {
    let old = Set { replicas: 1, ..set("old", "ad") };
    let step = plan(&state(2, vec![old], set("new", "a")));
    assert!(matches!(&step, Step::Wait(blocker) if blocker.code == Code::MachineDeleting), "{step:?}");
}

#[test]
fn an_old_set_does_not_replace_what_it_loses() {
    assert_eq!(plan(&state(2, vec![set("old", "ad")], set("new", "u"))), scale("old", 1));
}

#[test]
fn a_paused_deployment_scales_but_does_not_roll() {
    let paused =
        |replicas| plan(&State { paused: true, ..state(replicas, vec![set("old", "aa")], set("new", "")) });
    assert!(matches!(paused(2), Step::Wait(blocker) if blocker.code == Code::Paused));
    assert_eq!([paused(1), paused(3)], [scale("old", 1), scale("old", 3)]);
}

#[test]
fn a_surge_machine_that_turns_available_during_a_pause_retires_no_other() {
    let paused =
        |replicas| plan(&State { paused: true, ..state(replicas, vec![set("old", "aaa")], set("new", "a")) });
    assert!(matches!(paused(3), Step::Wait(blocker) if blocker.code == Code::Paused));
    assert_eq!(paused(2), scale("old", 2));
}

#[test]
fn when_replicas_fall_mid_rollout_current_machines_wait_for_outdated_ones_to_go() {
    let with_old = |old| plan(&state(1, vec![old], set("new", "aa")));
    assert_eq!(with_old(set("old", "aa")), scale("old", 0));
    assert!(matches!(with_old(Set { replicas: 0, ..set("old", "aa") }), Step::Wait(_)));
    assert_eq!(with_old(Set { replicas: 0, ..set("old", "dd") }), scale("new", 1));
}

#[test]
fn a_lower_surge_keeps_the_machine_that_is_being_created() {
    let with_current = |creating| {
        let current = Set { replicas: 2, creating, ..set("new", "u") };
        plan(&State { strategy: Strategy::rolling(0, 1), ..state(3, vec![set("old", "aa")], current) })
    };
    assert_eq!(with_current(false), scale("new", 1));
    assert!(matches!(with_current(true), Step::Wait(_)));
}

#[test]
fn no_machine_is_given_up_while_a_set_may_be_acting_on_a_spec_that_was_taken_back() {
    let with_current = |behind| plan(&state(2, vec![set("old", "a")], Set { behind, ..set("new", "aa") }));
    assert_eq!(with_current(false), scale("old", 0));
    assert!(matches!(with_current(true), Step::Wait(blocker) if blocker.object == "MachineSet/new"));
}

#[test]
fn a_held_rollout_fills_no_place_beyond_a_lowered_surge() {
    let paused = |surge| {
        let state = state(3, vec![set("old", "aad")], set("new", "ud"));
        let old = vec![Set { replicas: 2, ..state.old[0].clone() }];
        plan(&State { paused: true, strategy: Strategy::rolling(surge, 1), old, ..state })
    };
    assert!(matches!(paused(2), Step::Wait(_)));
    assert_eq!(paused(1), scale("new", 1));
}

#[test]
fn a_held_rollout_keeps_the_places_that_make_up_its_replicas() {
    let old = vec![Set { replicas: 0, ..set("first", "dd") }, set("second", "aad")];
    let state = State { paused: true, current: None, ..state(3, old, set("new", "")) };
    assert!(matches!(plan(&state), Step::Wait(_)));
}
