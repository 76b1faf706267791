//! Rolling and scaling a healthy control plane.

use refit_api::Version;
use refit_planner::control_plane::{Departure, State, Step, plan};
use refit_planner::deployment::Strategy;
use refit_planner::model;
use refit_planner::model::{Stage, World, Write};
use refit_planner::{Blocker, Code};

use crate::fixtures::{deleted, finish, moments, pool, rhythm, settled, spec, stall, when_joiner_is};

/// A settled control plane whose image has just been changed.
pub fn rolling(replicas: usize, max_surge: usize, spares: usize) -> World {
    let mut world = settled(spec(replicas, max_surge), spares);
    world.spec.control_plane.template.image = "new".into();
    world
}

fn at_version(mut world: World, minor: u64, patch: u64) -> World {
    world.spec.control_plane.template.version = Version::new(1, minor, patch);
    world
}

fn fewest_live_voters(world: World) -> Option<usize> {
    moments(world).map(|world| world.etcd.voters().filter(|voter| voter.running).count()).min()
}

/// A world in which the first of three machines has been joined by its replacement at this version.
fn part_way_to(minor: u64, patch: u64) -> World {
    let start = at_version(settled(spec(3, 1), 1), minor, patch);
    moments(start).find(|world| world.running_versions().len() == 4).unwrap()
}

fn victim(state: &State) -> usize {
    let Step::Delete { machine, .. } = plan(state) else { panic!("{:?}", plan(state)) };
    state.machines.iter().position(|it| it.replica.name == machine).unwrap()
}

#[test]
fn only_the_first_machine_founds_the_cluster() {
    let steps = finish(World::new(spec(3, 1), 3)).steps;
    let first = |write| if let Write::CreateMachine { first, .. } = write { Some(first) } else { None };
    assert_eq!(steps.into_iter().filter_map(first).collect::<Vec<_>>(), [true, false, false]);
}

#[test]
fn a_settled_cluster_causes_no_writes() {
    let world = settled(spec(3, 1), 1);
    assert_eq!(plan(&world.control_plane_state()), Step::Settled);
    assert_eq!(model::run(world).steps, []);
}

#[test]
fn with_a_spare_host_there_are_never_fewer_than_three_voters() {
    assert_eq!(rhythm(&finish(rolling(3, 1, 1))), "+-+-+-");
    assert_eq!(fewest_live_voters(rolling(3, 1, 1)), Some(3));
}

#[test]
fn without_a_spare_host_there_are_never_fewer_than_two_live_voters() {
    assert_eq!(rhythm(&finish(rolling(3, 0, 0))), "-+-+-+");
    assert_eq!(fewest_live_voters(rolling(3, 0, 0)), Some(2));
}

#[test]
fn a_surge_with_no_spare_names_the_ways_out_and_both_work() {
    let (stalled, text) = stall(rolling(3, 1, 0), Code::NoHostAvailable);
    assert_eq!(rhythm(&stalled), "+");
    assert_eq!(
        text,
        "Metal3Machine/control-plane-003: it needs 1 host, and 0 of 3 are free (3 in use). Remedy: add or free \
         a matching BareMetalHost; or, to roll without a spare, set maxSurge to 0, which takes at least 3 replicas."
    );
    let (mut with_host, mut without_surge) = (stalled.end.clone(), stalled.end);
    with_host.add_host();
    assert_eq!(rhythm(&finish(with_host)), "-+-+-");
    without_surge.spec.control_plane.max_surge = 0;
    assert_eq!(rhythm(&finish(without_surge)), "--+-+-+");
}

#[test]
fn a_single_machine_is_not_rolled_without_surge() {
    let (stalled, text) = stall(rolling(1, 0, 1), Code::InvalidSpec);
    assert_eq!(stalled.steps, []);
    assert!(text.ends_with("Remedy: set maxSurge to 1."), "{text}");
}

#[test]
fn a_third_patch_may_arrive_while_the_second_is_rolling() {
    let rollout = finish(at_version(part_way_to(33, 1), 33, 2));
    assert_eq!(rhythm(&rollout), "-+-+-+-");
}

#[test]
fn a_version_two_minors_above_the_oldest_machine_is_held_with_the_way_that_works() {
    let (stalled, text) = stall(at_version(part_way_to(34, 0), 35, 0), Code::VersionSkew);
    assert_eq!(rhythm(&stalled), "");
    assert_eq!(
        text,
        "KubeadmControlPlane/control-plane: v1.35.0 skips a minor, as a control-plane machine runs v1.33.0. \
         Remedy: go to a patch of v1.34 first, and let that rollout finish."
    );
}

#[test]
fn a_raise_that_no_machine_has_joined_with_can_be_taken_back() {
    let (world, _) = when_joiner_is(Stage::Writing, at_version(settled(spec(3, 1), 1), 34, 0));
    let world = at_version(world, 33, 0);
    let joiner = world.machines.keys().last().unwrap().clone();
    assert_eq!(deleted(&finish(world)), [joiner]);
}

#[test]
fn the_control_plane_does_not_leave_workers_four_minors_behind() {
    let mut spec = spec(1, 1);
    spec.pools.insert("blue".into(), pool(1, Strategy::rolling(1, 0)));
    let world = (34..=36).fold(settled(spec, 1), |world, minor| finish(at_version(world, minor, 0)).end);
    let (stalled, text) = stall(at_version(world, 37, 0), Code::VersionSkew);
    assert_eq!(stalled.steps, []);
    assert!(text.contains("a worker runs v1.33.0"), "{text}");
}

#[test]
fn when_replicas_and_version_rise_together_new_machines_are_only_of_the_new_version() {
    let mut world = at_version(settled(spec(1, 1), 3), 34, 0);
    world.spec.control_plane.replicas = 3;
    // Three are left in the end, so none of the three can have been of the old version.
    assert_eq!(rhythm(&finish(world)), "+++-");
}

#[test]
fn scaling_in_takes_the_outdated_machines_and_keeps_the_current_one() {
    let mixed = |world: &World| world.running_versions().len() == 3 && world.machines.len() == 3;
    let mut world = moments(part_way_to(33, 1)).find(mixed).unwrap();
    world.spec.control_plane.replicas = 1;
    let rollout = finish(world);
    assert_eq!(deleted(&rollout), ["control-plane-001", "control-plane-002"]);
    assert_eq!(rhythm(&rollout), "--");
}

#[test]
fn the_marked_machine_goes_first_then_the_outdated_then_the_oldest() {
    let mut state = settled(spec(3, 1), 0).control_plane_state();
    state.replicas = 1;
    assert_eq!(victim(&state), 0);
    state.machines[2].outdated = Some("its image differs".into());
    assert_eq!(victim(&state), 2);
    state.machines[1].replica.marked = true;
    assert_eq!(victim(&state), 1);
}

#[test]
fn nothing_is_given_up_for_a_replacement_that_cannot_be_created() {
    let hold =
        Blocker::new(Code::ReferenceMissing, "Metal3MachineTemplate/new", "it is missing", "create it");
    for max_surge in [0, 1] {
        let state = State { hold: Some(hold.clone()), ..rolling(3, max_surge, 1).control_plane_state() };
        assert_eq!(plan(&state), Step::Wait(hold.clone()));
    }
}

#[test]
fn no_serving_machine_goes_until_its_replacement_is_available() {
    let mut state = moments(part_way_to(33, 1))
        .map(|world| world.control_plane_state())
        .find(|state| matches!(plan(state), Step::Delete { .. }))
        .unwrap();
    state.machines[3].replica.available = false;
    assert_eq!(plan(&state), Step::Wait(state.machines[3].replica.wait()));
}

#[test]
fn machines_are_spread_over_the_failure_domains_before_and_after_a_rollout() {
    let domains = |world: &World| {
        let mut domains: Vec<_> = world.machines.values().flat_map(|it| it.failure_domain.clone()).collect();
        domains.sort();
        domains.concat()
    };
    for max_surge in [0, 1] {
        let mut spec = spec(5, max_surge);
        spec.control_plane.failure_domains = ["a", "b", "c"].map(String::from).into();
        let mut world = settled(spec, 1);
        assert_eq!(domains(&world), "aabbc");
        world.spec.control_plane.template.image = "new".into();
        let mut world = finish(world).end;
        let spread = domains(&world);
        assert!(["a", "b", "c"].iter().all(|it| (1..=2).contains(&spread.matches(it).count())), "{spread}");
        world.spec.control_plane.replicas = 3;
        assert_eq!(domains(&finish(world).end), "abc");
    }
}

#[test]
fn a_machine_in_a_domain_that_is_gone_goes_before_older_ones() {
    let mut spec = spec(3, 1);
    spec.control_plane.failure_domains = ["a", "b", "c"].map(String::from).into();
    let mut state = State { replicas: 1, ..settled(spec, 0).control_plane_state() };
    state.failure_domains.pop();
    assert_eq!(victim(&state), 2);
}

#[test]
fn a_first_machine_that_never_comes_up_is_left_for_the_operator_to_delete() {
    let mut world = World::new(spec(1, 1), 1);
    world.spec.control_plane.template.broken = true;
    let mut world = model::run(world).end;
    world.spec.control_plane.template.broken = false;
    let (mut stalled, text) = stall(world, Code::MachineNotAvailable);
    assert!(text.ends_with("if it will never come up, delete Machine/control-plane-000."), "{text}");
    stalled.end.delete_machine("control-plane-000");
    assert_eq!(rhythm(&finish(stalled.end)), "+");
}

#[test]
fn a_leader_hands_over_though_its_machine_does_not_show_its_node_yet() {
    let mut world = part_way_to(33, 1);
    world.etcd.move_leader(4).unwrap();
    let joiner = world.machines.get_mut("control-plane-003").unwrap();
    let node = joiner.node.take().unwrap();
    (joiner.available, joiner.deletion) = (false, Some(model::Deletion::AtHook));
    let mut state = world.control_plane_state();
    assert_eq!(plan(&state), Step::MoveLeader { from: node, to: 3 });

    state.machines[3].departure = Some(Departure::Released);
    assert!(matches!(plan(&state), Step::RemoveMember { id: 4, .. }), "its host may lose power");
}

#[test]
fn an_unhealthy_machine_names_the_skew_that_keeps_the_missing_one_from_coming() {
    let mut state = settled(spec(3, 0), 0).control_plane_state();
    state.machines[2].version = Some(Version::new(1, 34, 0));
    (state.replicas, state.machines[2].replica.condemned) = (5, true);
    let Step::Wait(blocker) = plan(&state) else { panic!("{:?}", plan(&state)) };
    assert_eq!(
        (blocker.code, blocker.message.contains("v1.34.0")),
        (Code::RemediationHeld, true),
        "{blocker}"
    );
}
