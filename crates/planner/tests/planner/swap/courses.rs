//! Whole swaps. The world fails a test as soon as a replica is missing or a host leaves with pods on it.

use refit_api::keys::annotation;
use refit_planner::Code;
use refit_planner::swap::{self, Direction, Record, Step};
use serde_json::json;

use super::named;
use super::objects::{host, shop, with, workload};
use super::store::name;
use super::world::{NEW, OLD, World, wish};

fn world() -> World {
    World::new(&[("big", 2), ("small", 1)], shop())
}

fn waits_for(world: &mut World) -> String {
    let Step::Wait(blocker) = world.run() else { panic!("it does not wait:\n{}", world.log.join("\n")) };
    named(&[blocker]).concat()
}

#[test]
fn with_one_spare_the_new_cluster_ends_as_the_old_one_began_on_the_hosts_of_the_preview() {
    let (before, preview) = (world().summary(OLD), world().preview(wish()));
    let mut world = world().begin(&[]);
    world.complete();
    assert_eq!(world.summary(NEW), before);
    assert_eq!(
        world.clusters[NEW].get("CronJob", "report")["status"]["lastScheduleTime"],
        "2027-01-01T06:00:00Z"
    );
    assert_eq!(preview.hosts.len(), 4);
    for foreseen in preview.hosts {
        let machine = &world.management.get("BareMetalHost", &foreseen.host)["spec"]["consumerRef"]["name"];
        let owner = foreseen.to.unwrap().split_once('/').unwrap().1.to_owned();
        assert_eq!(machine.as_str().unwrap().rsplit_once('-').unwrap().0, owner);
    }
    assert_eq!(world.summary(OLD)["machines"], 2, "the old cluster stays until that is asked for");

    world.finish(&[]);
    assert_eq!(world.summary(NEW), before);
    assert_eq!(Vec::from_iter(world.management.all("Cluster").iter().map(name)), [NEW]);
    assert_eq!(world.management.get("IPPool", "lan")["spec"]["clusterName"], NEW);
}

#[test]
fn any_write_may_be_the_last_for_a_while() {
    let before = world().summary(OLD);
    for pause in [0, 1, 2, 5] {
        let mut world = world().begin(&[]);
        let end = world.run_with(1, |world| (0..pause).map(|_| world.tick()).count() == pause);
        assert_eq!((end, world.summary(NEW)), (Step::Done, before.clone()), "with pauses of {pause}");
    }
}

/// After each write, with the controllers either behind or at rest.
fn goes_back_from_every_step(pause: usize) {
    let (before, objects) = (world().summary(OLD), world().management.objects.len());
    let end = world().begin(&[]).run_with(1, |world| {
        let mut world = world.clone();
        (0..pause).for_each(|_| world.tick());
        world.steer(Direction::Back, &[]);
        world.complete();
        world.finish(&[]);
        assert_eq!(world.summary(OLD), before, "after:\n{}", world.log.join("\n"));
        assert_eq!(world.management.objects.len(), objects, "something of the new cluster is left");
        true
    });
    assert_eq!(end, Step::Done);
}

#[test]
fn it_goes_back_at_once_from_every_step() {
    goes_back_from_every_step(0);
}

#[test]
fn it_goes_back_later_from_every_step() {
    goes_back_from_every_step(5);
}

#[test]
fn it_can_turn_round_again_and_again() {
    let before = world().summary(OLD);
    for seed in 0..6 {
        let (mut world, mut random) = (world().begin(&[]), fastrand::Rng::with_seed(seed));
        for direction in [Direction::Back, Direction::Forward].repeat(3) {
            let until = world.log.len() + random.usize(1..if direction == Direction::Back { 45 } else { 12 });
            world.run_with(1, |world| {
                (0..random.usize(..3)).for_each(|_| world.tick());
                world.log.len() < until
            });
            world.steer(direction, &[]);
        }
        world.complete();
        assert_eq!(world.summary(NEW), before, "seed {seed}");
    }
}

#[test]
fn going_back_brings_what_was_scaled_or_created_in_the_new_cluster() {
    let mut world = world().begin(&[]);
    world.complete();
    world.cluster(NEW).edit("Deployment", "web", json!({"spec": {"replicas": 6}}));
    world.cluster(NEW).add(workload("Deployment", "blog", 1));
    (0..5).for_each(|_| world.tick());
    let before = world.summary(NEW);
    world.steer(Direction::Back, &[]);
    world.complete();
    assert_eq!(world.summary(OLD), before);
}

#[test]
fn what_was_stopped_in_the_new_cluster_is_named_at_the_end_and_stays_stopped_on_the_way_back() {
    let mut world = world().begin(&[]);
    world.complete();
    world.cluster(NEW).edit("CronJob", "report", json!({"spec": {"suspend": true}}));
    assert_eq!(named(&swap::losses(&world.state(), &[]).blockers), ["Downtime Cluster/prod"]);
    world.steer(Direction::Back, &[]);
    world.complete();
    assert_eq!(world.clusters[OLD].get("CronJob", "report")["spec"]["suspend"], true);
}

#[test]
fn a_copy_that_is_deleted_after_its_replicas_have_moved_gets_them_again() {
    let mut world = World::new(&[("big", 2)], vec![workload("Deployment", "web", 1)]).begin(&[]);
    world.run_until("to 0 replicas in prod");
    world.promised.clear();
    world.cluster(NEW).objects.retain(|key, _| !["Deployment", "Pod"].contains(&key.kind.as_str()));
    world.complete();
    assert_eq!(world.summary(NEW)["ready"], 1);
}

#[test]
fn a_set_that_stops_whole_gets_the_hosts_that_it_has_left() {
    let mut world =
        World::new(&[("big", 2)], vec![workload("StatefulSet", "db", 6)]).begin(&[Code::Downtime]);
    world.complete();
    assert_eq!(world.summary(NEW)["ready"], 6);
}

#[test]
fn a_host_with_data_is_not_wiped_to_make_room_for_a_set_that_has_stopped() {
    let world = World::new(&[("big", 2)], vec![workload("StatefulSet", "db", 6)]);
    let mut world = world.holding_data().begin(&[Code::Downtime, Code::LocalData]);
    assert_eq!(waits_for(&mut world), "NoRoom StatefulSet/shop/db");
    assert_eq!(world.summary(OLD)["machines"], 3);
}

#[test]
fn leave_to_wipe_data_ends_when_the_swap_turns_round() {
    let mut world = world().holding_data().begin(&[Code::LocalData]);
    world.run_until("as empty");
    world.steer(Direction::Back, &[]);
    assert!(!world.record().unwrap().accepts(Code::LocalData));
    world.complete();
    assert_eq!(world.summary(OLD)["marked"], 0);
}

#[test]
fn a_lost_new_cluster_is_left_only_when_the_operator_says_so() {
    let before = world().summary(OLD);
    let mut world = world().begin(&[]);
    world.complete();
    (world.is_new_lost, world.promised, world.exclusive) = (true, vec![], vec![]);
    world.cluster(NEW).objects.retain(|key, _| key.kind != "CronJob");
    assert_eq!(
        named(&swap::losses(&world.state(), &[Code::WorkloadUnreachable]).blockers),
        ["WorkloadUnreachable Cluster/new"]
    );
    world.steer(Direction::Back, &[]);
    assert_eq!(waits_for(&mut world), "WorkloadUnreachable Cluster/new");
    world.steer(Direction::Back, &[Code::WorkloadUnreachable]);
    world.complete();
    assert_eq!(named(&swap::losses(&world.state(), &[]).blockers), ["WorkloadUnreachable Cluster/new"]);
    world.finish(&[Code::WorkloadUnreachable]);
    assert_eq!(world.summary(OLD), before);
}

#[test]
fn a_replica_that_never_starts_stops_nothing_and_nothing_can_be_deleted() {
    let mut world = World::new(&[("big", 2)], vec![workload("Deployment", "web", 4)]).begin(&[]);
    world.run_until("Copied Deployment");
    world.cluster(NEW).edit("Deployment", "web", super::objects::calling("nobody"));
    assert_eq!(waits_for(&mut world), "WorkloadMoving Deployment/shop/web");
    assert_eq!(world.clusters[OLD].get("Deployment", "web")["spec"]["replicas"], 4);
    assert_eq!(named(&swap::losses(&world.state(), &[]).blockers), ["SwapUnfinished Cluster/prod"]);
    assert!(matches!(swap::ending(&world.state()), Step::Stuck(_)));
}

#[test]
fn a_lack_of_room_is_named_and_met_with_the_next_spare() {
    let mut world = World::new(&[("big", 2)], vec![workload("Deployment", "web", 8)]).begin(&[]);
    world.run_until("Cordoned");
    world.cluster(NEW).add(workload("Deployment", "squatter", 1));
    (0..3).for_each(|_| world.tick());
    assert_eq!(waits_for(&mut world), "NoRoom Deployment/shop/web");
    assert_eq!(world.clusters[OLD].get("Deployment", "web")["spec"]["replicas"], 5);
    world.management.add(host("host-9"));
    world.run_until("Scaled MachineDeployment/big to 1");
    assert_eq!(world.summary(NEW)["pools"], json!([2]));
}

#[test]
fn hosts_that_a_pool_would_keep_for_reuse_are_handed_over() {
    let mut world = world();
    world.management.edit("Metal3MachineTemplate", "node", json!({"spec": {"nodeReuse": true}}));
    let (before, mut world) = (world.summary(OLD), world.begin(&[]));
    world.complete();
    assert_eq!(world.summary(NEW), before);
    assert_eq!(world.log.iter().filter(|line| line.starts_with("Ended the reservation")).count(), 2);
}

#[test]
fn a_pool_is_not_scaled_down_while_it_would_give_up_another_machine() {
    let mut world = world().begin(&[]);
    world.run_until("Cordoned");
    let is_other =
        |it: &serde_json::Value| name(it).starts_with("big") && it["metadata"]["annotations"].is_null();
    let other = world.management.all("Machine").into_iter().find(is_other).unwrap();
    world.management.change(&other, json!({"metadata": {"annotations": {annotation::DELETE_MACHINE: ""}}}));
    assert_eq!(waits_for(&mut world), format!("UnplannedWipe Machine/{}", name(&other)));
}

#[test]
fn a_stranger_with_the_new_name_is_neither_used_nor_deleted() {
    let mut world = world().begin(&[]);
    let stranger = with(
        world.management.get("Cluster", OLD).clone(),
        json!({"metadata": {"name": NEW, "annotations": null}}),
    );
    world.management.add(stranger);
    let Step::Stuck(why) = world.run() else { panic!("it went on") };
    assert_eq!(named(&why), [format!("InvalidSpec Cluster/{NEW}")]);
    world.steer(Direction::Back, &[]);
    world.complete();
    world.finish(&[]);
    assert!(!super::store::is_deleting(world.management.get("Cluster", NEW)));
}

#[test]
fn a_record_of_the_first_format_is_read_and_a_later_one_refused() {
    const FROZEN: &str = r#"{"format":1,"id":"first","name":"prod-v1-34","version":"v1.34.3",
        "endpoint":{"host":"192.0.2.2","port":6443},"routerId":3,"rewrites":[{"old":"a","new":"b"}],
        "image":{"url":"http://images.invalid/v1.34.3.raw","checksum":"sum"},
        "pools":[{"old":"big","new":"prod-v1-34-big","replicas":2}],"acknowledged":["Downtime"],"turns":1,"firstTurn":1,"moved":true}"#;
    let read = |text: &str| {
        let cluster =
            json!({"metadata": {"name": OLD, "annotations": {annotation::SWAP_RECORD: text}}, "spec": {}});
        Record::of(&serde_json::from_value(cluster).unwrap())
    };
    let record = read(FROZEN).unwrap().unwrap();
    assert_eq!(json!(record), serde_json::from_str::<serde_json::Value>(FROZEN).unwrap());
    assert_eq!(record.direction(), Direction::Back);
    assert!(read(r#"{"format":2}"#).unwrap_err().message.contains("format 2"));
    assert!(read("{").unwrap_err().message.contains("malformed"));
}
