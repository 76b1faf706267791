//! What a data template asks of hosts and of IP pools.

use refit_planner::forecast::Action::{Create, Delete};
use refit_planner::inventory::Inventory;
use refit_planner::{Code, forecast};
use serde_json::{Value, json};

use crate::case::{Case, METAL3, OLD, WORKERS};

const IPAM: &str = "ipam.metal3.io/v1alpha1";

fn with_data(spec: Value) -> Case {
    let mut case = Case::new();
    case.add(METAL3, "Metal3DataTemplate/data", json!({"spec": spec}));
    case.blueprint(json!({"dataTemplate": {"name": "data"}}));
    case
}

fn naming(interface: &str) -> Case {
    let link = json!({"type": "phy", "id": "a", "macAddress": {"fromHostInterface": interface}});
    let mut case = with_data(json!({"networkData": {"links": {"ethernets": [link]}}}));
    case.roll_workers(OLD);
    case
}

#[test]
fn a_host_must_have_the_interfaces_that_are_named() {
    naming("eth0").is_clear();
    let phrases = ["BareMetalHost/spare", "no interface eno1", "Metal3DataTemplate/data", "found [eth0]"];
    naming("eno1").blocks(Code::NicMissing, &phrases);

    let entries =
        json!([{"key": "a", "interface": "eno2"}, {"key": "b", "interface": "x", "fromBootMAC": true}]);
    let mut case = with_data(json!({"metaData": {"fromHostInterfaces": entries}}));
    case.roll_workers(OLD).blocks(Code::NicMissing, &["no interface eno2,"]);
}

#[test]
fn so_must_every_spare_that_could_be_chosen_instead() {
    let mut case = naming("eth0");
    case.add_host("odd");
    let hardware = json!({"hardware": {"nics": [{"name": "ens3"}]}});
    case.edit("BareMetalHost/odd", json!({"metadata": {"labels": {"odd": ""}}, "status": hardware}));
    case.blocks(Code::NicMissing, &["BareMetalHost/odd"]);
    case.blueprint(json!({"hostSelector": {"matchExpressions": [{"key": "odd", "operator": "!"}]}}));
    case.is_clear();
}

#[test]
fn a_host_that_was_never_inspected_is_not_vouched_for() {
    let mut case = naming("eth0");
    case.edit("BareMetalHost/spare", json!({"status": {"hardware": null}}));
    case.warns(Code::NotChecked, &["NICs", "status.hardware"]);
}

#[test]
fn a_missing_data_template_blocks_unless_it_may_only_be_missing_from_the_files() {
    let mut case = Case::new();
    case.roll_workers(OLD).blueprint(json!({"dataTemplate": {"name": "typo"}}));
    case.blocks(Code::ReferenceMissing, &["Metal3DataTemplate/typo"]);
    case.facts.live = false;
    case.warns(Code::NotChecked, &["from files"]);
}

/// Both workers hold an address of a pool that begins at `.1`.
fn pooled(last: u8, listed: bool) -> Case {
    let mut case = with_data(json!({"metaData": {"ipAddressesFromPool": [{"key": "ip", "name": "net"}]}}));
    let range = json!({"start": "192.0.2.1", "end": format!("192.0.2.{last}")});
    case.add(IPAM, "IPPool/net", json!({"spec": {"namePrefix": "net", "pools": [range]}}));
    for index in 0..2 {
        case.edit(
            &format!("Metal3Machine/worker-{index}"),
            json!({"spec": {"dataTemplate": {"name": "data"}}}),
        );
        let claim = json!({"name": format!("data-{index}-net")});
        let spec =
            json!({"address": format!("192.0.2.{}", index + 1), "claim": claim, "pool": {"name": "net"}});
        if listed {
            case.add(IPAM, &format!("IPAddress/net-192-0-2-{}", index + 1), json!({"spec": spec}));
        }
    }
    case.stage(WORKERS, json!({}));
    case
}

#[test]
fn a_surge_takes_one_address_however_many_machines_roll() {
    for listed in [true, false] {
        pooled(3, listed).replace("worker-0").replace("worker-1").is_clear();
        let phrases = ["IPPool/net", "1 more machine than now", "has 0 free"];
        pooled(2, listed).replace("worker-0").replace("worker-1").blocks(Code::AddressUnavailable, &phrases);
    }
}

#[test]
fn the_peak_decides() {
    let mut case = pooled(3, true);
    case.step(Create, "a", "spare").replace("worker-0").step(Delete, "worker-1", "host-worker-1");
    case.blocks(Code::AddressUnavailable, &["2 more machines", "has 1 free"]);
}

#[test]
fn a_full_pool_will_do_if_each_machine_goes_before_the_next_has_a_host() {
    let mut case = pooled(2, true);
    case.step(Delete, "worker-0", "host-worker-0").step(Create, "a", "host-worker-0").is_clear();
    case.forecast.steps[1].start_seconds = 0;
    case.blocks(Code::AddressUnavailable, &[]);
}

#[test]
fn an_address_that_is_kept_serves_only_the_claim_that_it_is_kept_for() {
    let keeping = |claim: &str| {
        let mut case = pooled(3, true);
        case.replace("worker-0")
            .edit("IPPool/net", json!({"spec": {"preAllocations": {claim: "192.0.2.3"}}}));
        case
    };
    keeping("spare-net").is_clear();
    keeping("data-2-net").is_clear();
    keeping("data-7-net").blocks(Code::AddressUnavailable, &[]);
    keeping("gateway").blocks(Code::AddressUnavailable, &[]);
}

#[test]
fn a_pool_that_cannot_be_seen_is_told_from_one_that_does_not_exist() {
    let mut case = pooled(9, true);
    case.replace("worker-0").objects.retain(|object| object["kind"] != "IPPool");
    case.blocks(Code::ReferenceMissing, &["IPPool/net"]);
    case.facts.forbidden.push("IPPool".into());
    case.warns(Code::NotChecked, &["free addresses", "may not list the kind IPPool"]);
    let mut inventory = Inventory::new("prod", &case.objects).unwrap();
    let misses_it = |inventory: &Inventory| {
        let forecast = forecast::run(inventory, &case.stages, &Default::default(), false);
        forecast.findings.blockers.iter().any(|blocker| blocker.to_string().contains("IPPool/net"))
    };
    assert!(misses_it(&inventory));
    inventory.refused.push("IPPool".into());
    assert!(!misses_it(&inventory));

    let foreign =
        json!({"key": "ip", "name": "net", "apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool"});
    let mut case = with_data(json!({"metaData": {"ipAddressesFromPool": [foreign]}}));
    case.roll_workers(OLD).warns(Code::NotChecked, &["InClusterIPPool/net is another provider's"]);
}
