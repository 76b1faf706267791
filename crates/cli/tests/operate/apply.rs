//! `refit apply`. What the plan itself says is tested with `refit plan`.

use std::process::Command;

use refit_api::upgrade::Phase;
use refit_planner::Code;
use refit_planner::upgrade::Record;
use serde_json::{Value, json};
use snapbox::{assert_data_eq, file};

use crate::server::Server;
use crate::site::{PATCH, PLANE, Site, UPGRADE, WORKERS};
use crate::{Running, assert_says};

pub fn to(version: &str, command: &str) -> String {
    let image = format!("--image http://127.0.0.1:9/{{version}}.img --checksum {}", "0".repeat(64));
    format!("{command} --to {version} {image} --skip-image-checks")
}

/// Waits for the ClusterUpgrade to be created, and returns its title and the object.
pub fn created(server: &Server) -> (String, Value) {
    server.wait_until(|state| !state.writes.is_empty());
    let [(request, object)] = server.writes().try_into().unwrap();
    assert_eq!(request, "POST clusterupgrades");
    (format!("ClusterUpgrade/{}", object["metadata"]["name"].as_str().unwrap()), object)
}

/// As its role does on beginning the first stage.
pub fn begin(site: &mut Site, title: &str) {
    let stage = site.get(title)["spec"]["stages"][0].clone();
    stage["templates"].as_array().unwrap().iter().for_each(|template| drop(site.put(template.clone())));
    site.edit(PLANE, stage["patch"].clone());
    site.record(title, Phase::Running, Record { position: 1, ..Record::default() });
}

#[test]
fn it_follows_each_host_through_an_outage_to_the_end() {
    let server = Server::start(Site::settled());
    let mut apply = Running::start(server.command(&to(PATCH, "apply --yes")));
    let (title, _) = created(&server);
    let mut step = |words, change: &dyn Fn(&mut Site) -> &mut Site| {
        server.with(|state| {
            change(&mut state.site);
        });
        apply.until(words);
    };
    server.with(|state| begin(&mut state.site, &title));
    step("Stage 1", &|site| site);
    step("writing", &|site| site.create("cp-d", 5));
    step("Remedy", &|site| site.fail(5, "no \x1b[2Jdisk"));
    step("booting", &|site| site.fail(5, "").boot(5));
    step("not ready", &|site| site.join("cp-d"));
    step("draining", &|site| site.ready("cp-d").drain("cp-a"));
    server.with(|state| state.down = true);
    step("Out of touch", &|site| site.wipe("cp-a", 0));
    server.with(|state| state.down = false);
    step("In touch again", &|site| site);
    step("free", &|site| site.gone("cp-a", 0));
    server.with(|state| {
        state.site.record(&title, Phase::Succeeded, Record { position: 2, ..Record::default() });
    });
    let text = apply.end();
    // The kinds return one by one, so the wipe may be told on either side of the return.
    assert_says(&text, &["host-0  control plane  v1.34.1  wiping"]);
    let lines =
        text.lines().skip_while(|line| !line.starts_with("Created")).filter(|line| !line.ends_with("wiping"));
    assert_data_eq!(
        lines.map(|line| format!("{line}\n")).collect::<String>(),
        file!["transcripts/apply.txt"]
    );
}

#[test]
fn the_upgrade_has_the_stages_that_were_shown() {
    let server = Server::start(Site::settled());
    let (planned, applied) =
        (server.json(&to(PATCH, "plan -o json")), server.json(&to(PATCH, "apply -y --no-wait -o json")));
    let (title, object) = created(&server);
    assert_eq!(applied["steps"], planned["steps"]);
    assert_eq!(applied["summary"]["reimages"], 5);
    assert_eq!(
        applied["upgrade"],
        json!({"name": object["metadata"]["name"], "phase": "Pending", "stage": null, "stages": 2})
    );
    assert!(title.starts_with("ClusterUpgrade/prod-v1-34-3-"), "{title}");
    let stages = object["spec"]["stages"].as_array().unwrap();
    let ends: Vec<_> = stages.iter().map(|stage| json!([stage["name"], stage["to"]["version"]])).collect();
    assert_eq!(ends, [json!(["prod", PATCH]), json!(["workers", PATCH])]);
}

#[test]
fn nothing_is_created_without_consent_or_need_or_against_a_blocker() {
    let server = Server::start(Site::settled());
    assert_says(&server.run(&to(PATCH, "apply")), &["host-0", "add --yes", "[exit 1]"]);
    assert_says(
        &server.run(&to("v1.33.0", "apply --yes")),
        &["VersionSkew", "Nothing was changed.\n[exit 3]"],
    );
    assert!(server.run("apply --yes").ends_with("Nothing was changed.\n"));
    server.with(|state| state.refusals.push(("clusterupgrades", 404)));
    assert_says(
        &server.run(&to(PATCH, "apply --yes")),
        &["does not know this kind", "`upgrade` role", "[exit 1]"],
    );
    assert_eq!(server.writes(), []);
}

#[test]
fn what_flux_manages_is_refused_with_the_edits_to_commit() {
    let mut site = Site::settled();
    site.edit(WORKERS, json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "prod"}}}));
    let server = Server::start(site);
    let text = server.run(&to(PATCH, "apply --yes"));
    assert_says(
        &text,
        &["Flux manages it", "Commit these edits", "kind: MachineDeployment", "version: v1.34.3", "[exit 3]"],
    );
    assert_eq!(server.json(&to(PATCH, "apply --yes -o json"))["blockers"][0]["code"], "ManagedElsewhere");
    assert_eq!(server.writes(), []);
}

#[test]
fn an_upgrade_that_nobody_picks_up_is_withdrawn() {
    let server = Server::start(Site::settled());
    let text = server.run(&to(PATCH, "apply --yes --start-timeout 1"));
    assert_says(&text, &["no manager picked it up", "has been deleted", "`upgrade` role", "[exit 1]"]);
    let writes = server.writes();
    assert!(writes.len() == 2 && writes[1].1["preconditions"]["resourceVersion"].is_string(), "{writes:?}");
    assert!(server.with(|state| state.site.inventory().upgrades.is_empty()));
}

#[test]
fn ctrl_c_leaves_it_running_and_the_same_command_finds_it_again() {
    let server = Server::start(Site::settled());
    let mut first = Running::start(server.command(&to(PATCH, "apply --yes")));
    let (title, _) = created(&server);
    server.with(|state| begin(&mut state.site, &title));
    first.until("Stage 1");
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -INT {}", first.child.id())])
            .status()
            .unwrap()
            .success()
    );
    assert_says(&first.end(), &["goes on without you", "`refit pause prod -n metal3`", "[exit 130]"]);

    assert_says(&server.run(&to("v1.34.2", "apply --yes")), &["UpgradeInProgress", "[exit 3]"]);
    let mut again = Running::start(server.command(&to(PATCH, "apply")));
    again.until("Stage 1");
    server.with(|state| state.site.remove(&title));
    assert_says(&again.end(), &["already on its way", "has been deleted", "[exit 1]"]);
    assert_eq!(server.writes(), []);
}

#[test]
fn a_file_is_taken_for_the_upgrade_under_way_only_if_it_ends_alike() {
    let mut site = Site::settled();
    site.upgrade(PATCH, 2);
    let same = site.get(WORKERS).clone();
    let server = Server::start(site);
    let apply = |workers: &Value| {
        let file = server.folder.path().join("edited.json");
        std::fs::write(&file, workers.to_string()).unwrap();
        server.run(&format!("apply --no-wait --skip-image-checks -f {}", file.display()))
    };
    assert_says(&apply(&same), &["already on its way"]);
    let mut other = same.clone();
    let limits = json!({"maxSurge": 0, "maxUnavailable": 1});
    other["spec"]["rollout"] = json!({"strategy": {"type": "RollingUpdate", "rollingUpdate": limits}});
    assert_says(&apply(&other), &["UpgradeInProgress", "[exit 3]"]);
    // This journey is blocked, and so has no stages, like one that has arrived.
    assert_says(&server.run(&to("v1.33.0", "apply --no-wait")), &["VersionSkew", "[exit 3]"]);
}

#[test]
fn a_halt_ends_it_with_the_cause() {
    let mut site = Site::settled();
    site.upgrade(PATCH, 2).halt(2, Code::HostError, "BareMetalHost/host-5");
    let text = Server::start(site).run(&to(PATCH, "apply"));
    assert_says(
        &text,
        &[&format!("{UPGRADE} has halted"), "HostError", "`refit retry prod -n metal3`", "[exit 3]"],
    );
}
