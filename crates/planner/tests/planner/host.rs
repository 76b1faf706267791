//! Claiming hosts and giving them back.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use kube::ResourceExt;
use refit_api::keys::{annotation, label};
use refit_api::metal3::Metal3Machine;
use refit_planner::deployment::Strategy;
use refit_planner::host::{Host, State, Step, consumer, plan};
use refit_planner::model::{Action, Controller, World, Write};
use refit_planner::{Blocker, Code};
use serde_json::{Value, json};

use crate::fixtures::{at, moments, pool, settled, spec};

fn host(name: &str, spec: Value, status: Value) -> Host {
    let metadata = json!({"name": name, "namespace": "ns"});
    Arc::new(serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap())
}

fn free(name: &str) -> Host {
    host(name, json!({}), json!({"provisioning": {"state": "available"}}))
}

/// Host `a`, in this state, with this consumer and perhaps an image.
fn held(by: &str, image: bool, state: &str) -> Host {
    let api_version = "infrastructure.cluster.x-k8s.io/v1beta2";
    let consumer = json!({"apiVersion": api_version, "kind": "Metal3Machine", "namespace": "ns", "name": by});
    let image = image.then(|| json!({"url": "http://images/old"}));
    host("a", json!({"consumerRef": consumer, "image": image}), json!({"provisioning": {"state": state}}))
}

/// Metal3Machine `mine`, created at second 0, whose annotation names host `a`.
fn mine() -> Metal3Machine {
    let mut machine = Metal3Machine::new("mine", Default::default());
    machine.metadata.creation_timestamp = serde_json::from_value(json!("1970-01-01T00:00:00Z")).unwrap();
    machine.annotations_mut().insert(annotation::HOST.into(), "ns/a".into());
    machine
}

fn unnamed() -> Metal3Machine {
    Metal3Machine::new("mine", Default::default())
}

fn deleting() -> Metal3Machine {
    let mut machine = mine();
    machine.metadata.deletion_timestamp = machine.creation_timestamp();
    machine
}

fn state<'a>(machine: &'a Metal3Machine, hosts: &'a [Host]) -> State<'a> {
    State { machine, hosts, peers: &[], failure_domain: None, hold: None, now: at(45 * 60) }
}

fn step(machine: &Metal3Machine, hosts: &[Host]) -> Step {
    plan(&state(machine, hosts))
}

#[track_caller]
fn wait(machine: &Metal3Machine, hosts: &[Host]) -> Blocker {
    match step(machine, hosts) {
        Step::Wait(blocker) => blocker,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_host_is_chosen_then_claimed_then_provisioned() {
    assert_eq!(step(&unnamed(), &[free("a")]), Step::Choose(free("a")));
    assert_eq!(step(&mine(), &[free("b"), free("a"), free("c")]), Step::Claim(free("a")));
    let (claimed, done) = (held("mine", false, "available"), held("mine", true, "provisioned"));
    assert_eq!(step(&mine(), &[claimed.clone(), free("b")]), Step::Provision(claimed));
    assert_eq!(step(&mine(), &[done.clone(), free("b")]), Step::Provisioned(done));
}

#[test]
fn a_host_is_released_only_once_it_has_been_wiped() {
    let (running, wiped) = (held("mine", true, "provisioned"), held("mine", false, "available"));
    assert_eq!(step(&deleting(), &[running.clone(), free("b")]), Step::Deprovision(running));
    for state in ["provisioning", "provisioned", "deprovisioning"] {
        assert_eq!(wait(&deleting(), &[held("mine", false, state)]).code, Code::HostDeprovisioning);
    }
    assert_eq!(step(&deleting(), &[wiped.clone(), free("b")]), Step::Release(wiped));
    assert_eq!(step(&deleting(), &[free("a")]), Step::Finish);
}

#[test]
fn a_host_that_another_consumer_holds_gets_no_write_whatever_the_annotation_says() {
    let theirs = || held("theirs", true, "provisioned");
    assert_eq!(step(&mine(), &[theirs()]), Step::Unchoose);
    assert_eq!(wait(&unnamed(), &[theirs()]).code, Code::NoHostAvailable);
    assert_eq!(step(&mine(), &[theirs(), free("b")]), Step::Choose(free("b")));
    assert_eq!(step(&deleting(), &[theirs()]), Step::Finish);
}

#[test]
fn a_machine_that_has_had_a_node_is_never_provisioned_again() {
    let mut machine = mine();
    machine.spec.provider_id = Some("metal3://ns/a/mine".into());
    assert_eq!(wait(&machine, &[free("a")]).code, Code::HostLost);
    assert_eq!(wait(&machine, &[held("mine", false, "available")]).code, Code::HostLost);
}

#[test]
fn a_hold_keeps_a_host_from_being_claimed_or_written() {
    let hold = Blocker::new(Code::BootstrapDataPending, "KubeadmConfig/a", "it is not ready", "wait");
    for hosts in [[free("a")], [held("mine", false, "available")]] {
        assert_eq!(plan(&State { hold: Some(&hold), ..state(&mine(), &hosts) }), Step::Wait(hold.clone()));
    }
}

#[test]
fn a_host_in_the_machines_failure_domain_is_preferred() {
    for wanted in 0..3 {
        let mut hosts = ["b", "c", "d"].map(free);
        Arc::make_mut(&mut hosts[wanted])
            .labels_mut()
            .insert(label::HOST_FAILURE_DOMAIN.into(), "rack".into());
        let step = plan(&State { failure_domain: Some("rack"), ..state(&mine(), &hosts) });
        assert_eq!(step, Step::Choose(hosts[wanted].clone()));
    }
}

#[test]
fn a_host_that_holds_data_is_taken_last() {
    let mut marked = free("b");
    Arc::make_mut(&mut marked).labels_mut().insert(label::HOLDS_DATA.into(), "true".into());
    assert_eq!(step(&unnamed(), &[marked.clone(), free("c")]), Step::Choose(free("c")));
    assert_eq!(step(&unnamed(), std::slice::from_ref(&marked)), Step::Choose(marked));
}

/// The hosts that `waiting` machines, created a second apart, each choose by the same view.
fn choices(waiting: usize, hosts: &[Host], change: impl Fn(usize, &mut Metal3Machine)) -> Vec<String> {
    let machine = |n: usize| {
        let mut machine = Metal3Machine::new(&format!("m{}", waiting - n), Default::default());
        machine.metadata.creation_timestamp = serde_json::from_value(json!(at(n as i64))).unwrap();
        change(n, &mut machine);
        Arc::new(machine)
    };
    let peers: Vec<_> = (0..waiting).map(machine).collect();
    let choose = |machine: &Arc<Metal3Machine>| match plan(&State { peers: &peers, ..state(machine, hosts) })
    {
        Step::Choose(host) => host.name_any(),
        _ => "-".into(),
    };
    peers.iter().map(choose).collect()
}

#[test]
fn machines_that_look_at_once_take_the_first_hosts_by_name_and_no_two_the_same() {
    let names: Vec<_> = (0..120).map(|n| format!("host-{n:03}")).collect();
    let hosts: Vec<_> = names.iter().rev().map(|name| free(name)).collect();
    assert_eq!(choices(100, &hosts, |_, _| {}), names[..100]);
}

#[test]
fn a_machine_that_is_stuck_in_the_queue_keeps_no_host_from_the_next() {
    assert_eq!(choices(3, &["b", "c"].map(free), |_, _| {}), ["b", "c", "b"]);
}

#[test]
fn a_machine_that_has_a_host_or_wants_none_of_these_is_not_in_the_queue() {
    let hosts = [held("m4", true, "provisioned"), free("b"), free("c"), free("d"), free("e")];
    let chosen = choices(4, &hosts, |n, machine| match n {
        1 => machine.metadata.deletion_timestamp = machine.creation_timestamp(),
        2 => drop(machine.spec.host_selector.match_labels.insert("role".into(), "storage".into())),
        _ => {}
    });
    assert_eq!(chosen[3], "b");
}

/// Host `r`, in this state, as it is left for the MachineDeployment `blue`.
fn reserved(state: &str) -> Host {
    let consumer = json!({"consumerRef": {"kind": "Cluster", "name": "lab"}});
    let mut host = host("r", consumer, json!({"provisioning": {"state": state}}));
    Arc::make_mut(&mut host).labels_mut().insert(label::HOST_REUSE.into(), "md-blue".into());
    host
}

fn in_pool(key: &str, name: &str) -> Metal3Machine {
    let mut machine = mine();
    machine.labels_mut().insert(key.into(), name.into());
    machine
}

#[test]
fn a_reserved_host_goes_to_its_own_pool_first_and_to_no_other() {
    let (blue, ready) = (in_pool(label::DEPLOYMENT_NAME, "blue"), reserved("available"));
    assert_eq!(step(&blue, &[free("a"), ready.clone()]), Step::Choose(ready.clone()));
    assert_eq!(wait(&blue, &[free("a"), reserved("inspecting")]).code, Code::ReservedHostBusy);
    for mut rival in
        [mine(), in_pool(label::DEPLOYMENT_NAME, "red"), in_pool(label::CONTROL_PLANE_NAME, "blue")]
    {
        rival.annotations_mut().clear();
        assert!(wait(&rival, &[reserved("available")]).message.ends_with("(1 reserved for reuse)"));
    }
    let mut sick = ready;
    Arc::make_mut(&mut sick).annotations_mut().insert(annotation::HOST_UNHEALTHY[0].into(), String::new());
    assert_eq!(step(&blue, &[free("a"), sick]), Step::Claim(free("a")));
}

#[test]
fn a_moved_host_is_not_taken_for_stopped_before_its_status_is_restored() {
    let mut moved = held("mine", false, "");
    Arc::make_mut(&mut moved).annotations_mut().insert(annotation::HOST_STATUS.into(), "{}".into());
    assert_eq!(wait(&deleting(), &[moved]).code, Code::HostDeprovisioning);
}

#[test]
fn a_shortfall_says_why_each_host_will_not_do() {
    let inspecting = host("b", json!({}), json!({"provisioning": {"state": "inspecting"}}));
    let failed = host("c", json!({}), json!({"errorMessage": "no route to the BMC"}));
    assert_eq!(
        wait(&unnamed(), &[held("theirs", true, "provisioned"), inspecting, failed]).message,
        "it needs 1 host, and 0 of 3 are free (1 in error, 1 in use, 1 not available yet)"
    );
    let mut picky = unnamed();
    picky.spec.host_selector.match_labels.insert("role".into(), "storage".into());
    assert!(wait(&picky, &[free("a")]).message.ends_with("(1 outside its hostSelector)"));
}

#[test]
fn a_stuck_host_is_reported_with_its_state_its_age_and_its_error() {
    assert_eq!(
        wait(&mine(), &[held("mine", true, "provisioning")]).to_string(),
        "BareMetalHost/a: it has been provisioning for 45 minutes. Remedy: if this lasts, check its console and \
         baremetal-operator's log."
    );
    let mut host = held("mine", false, "deprovisioning");
    let status = Arc::make_mut(&mut host).status.as_mut().unwrap();
    (status.error_type, status.error_message) =
        (Some("provisioning error".into()), "Cleaning failed.".into());
    let blocker = wait(&deleting(), &[host]);
    assert_eq!(blocker.code, Code::HostError);
    assert_eq!(
        blocker.message,
        "it has been deprovisioning for 45 minutes, with a provisioning error: Cleaning failed"
    );
}

#[test]
fn ten_machines_and_five_hosts_make_five_pairs_despite_stale_caches_and_crashes() {
    let start = settled(spec(1, 1), 5);
    let mut conflicts = 0;
    for seed in 0..10 {
        let (mut world, mut rng): (World, _) = (start.clone(), Rng::with_seed(seed));
        world.spec.pools.insert("blue".into(), pool(10, Strategy::rolling(1, 0)));
        let mut claimed = BTreeSet::new();
        while let Some(action) = rng.choice(world.actions().collect::<Vec<_>>()) {
            match (world.apply(&action), action) {
                (Some(Write::Claim { host, .. }), _) => assert!(claimed.insert(host), "seed {seed}"),
                (None, Action::Write(_)) => conflicts += 1,
                _ if rng.u8(0..40) == 0 => world.crash(),
                _ => {}
            }
        }
        let holders: BTreeSet<_> = world.servers.values().filter_map(|it| consumer(&it.object)).collect();
        assert_eq!((holders.len(), world.machines.len()), (1 + 5, 1 + 10), "seed {seed}");
    }
    assert!(conflicts > 0, "no write was ever stale");
}

#[test]
fn a_machine_claims_no_host_on_a_name_that_it_has_since_changed() {
    let mut world = settled(spec(1, 1), 2);
    world.spec.pools.insert("blue".into(), pool(1, Strategy::rolling(1, 0)));
    let own = Controller::Infrastructure("blue-002-002".into());
    let is_to_claim = |world: &World| matches!(world.pending(&own).next(), Some(Write::Claim { .. }));
    let mut world = moments(world).find(is_to_claim).unwrap();
    world.crash();
    assert!(world.is_enabled(&Action::Look(own.clone())));

    let stored = world.machines.get_mut("blue-002-002").unwrap().infrastructure.as_mut().unwrap();
    Arc::make_mut(stored).metadata.resource_version = Some("99".into());
    assert!(!world.is_enabled(&Action::Look(own)));
}
