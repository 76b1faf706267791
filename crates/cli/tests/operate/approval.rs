//! `refit approve` and `refit override`.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use refit_api::keys::annotation::{ACKNOWLEDGED, APPROVED, APPROVED_BY, ASKS};
use refit_planner::policy::{self, Ledger};
use refit_planner::steer::{self, Assent, Scope};
use refit_planner::{Blocker, Code};
use serde_json::json;
use snapbox::{assert_data_eq, file};

use crate::assert_says;
use crate::policy::{POLICY, nightly, permit, waiting};
use crate::server::Server;
use crate::site::{MINOR, PATCH, PLANE, Site, WORKERS};

const NOTHING: [&str; 0] = [];

/// One commit has changed both owners.
fn edited(approval: &str) -> Site {
    let mut site = Site::settled();
    site.govern(json!({"approval": approval})).roll(PLANE, PATCH).roll(WORKERS, PATCH);
    site
}

fn machines(names: &[&str]) -> Assent {
    of(Scope::Machines(names.iter().map(ToString::to_string).collect()))
}

fn of(scope: Scope) -> Assent {
    Assent { scope, ..Assent::default() }
}

impl Site {
    fn approve(&mut self, assent: &Assent) -> Result<Vec<String>, Blocker> {
        self.follow(|site| steer::approve(&site.inventory(), assent, Timestamp::now()))
    }

    fn revoke(&mut self, assent: &Assent) -> Result<Vec<String>, Blocker> {
        self.follow(|site| steer::revoke(&site.inventory(), assent, Timestamp::now()))
    }

    /// The outdated machines that the issuer would take for approved.
    fn approved(&self) -> Vec<String> {
        let inventory = self.inventory();
        let policy = inventory.policy().unwrap().unwrap();
        let mut names = Vec::new();
        for owner in policy::pool_order(policy, &inventory) {
            let may_go = owner
                .outdated()
                .into_iter()
                .filter(|it| policy::approval_of(policy, &owner, Some(it)).is_none());
            names.extend(may_go.map(|machine| machine.metadata.name.clone().unwrap()));
        }
        names
    }
}

#[test]
fn the_next_stage_is_the_one_whose_turn_it_is_and_an_edit_voids_its_approval() {
    let mut site = edited("Stage");
    assert_eq!(site.approve(&of(Scope::Next)).unwrap(), [PLANE]);
    assert_eq!(site.approved(), ["cp-a", "cp-b", "cp-c"]);
    assert_eq!(site.clone().roll(PLANE, MINOR).approved(), NOTHING);
    site.edit(PLANE, json!({"spec": {"replicas": 5}}));
    assert_eq!(site.approved().len(), 3);

    // A control plane with only held machines left holds up no pool.
    site.issue(Ledger { kept: ["cp-a", "cp-b", "cp-c"].map(String::from).into(), ..Ledger::default() });
    assert_eq!(site.approve(&of(Scope::Next)).unwrap(), [WORKERS]);
    assert_eq!(site.revoke(&of(Scope::Stage("prod".into()))).unwrap(), [PLANE]);
    assert_eq!(site.approved(), ["w-a", "w-b"]);
    assert_eq!(site.approve(&of(Scope::All)).unwrap(), [PLANE]);
    assert_eq!(site.revoke(&of(Scope::Next)).unwrap(), [PLANE, WORKERS]);
}

#[test]
fn the_next_machine_is_the_one_that_is_asked_for_and_stays_so_until_another_is_awaited() {
    let mut site = edited("Machine");
    let asks = json!({"generation": 0, "asks": [{"need": "Add", "reason": "Rollout", "machine": "cp-b"}]});
    site.annotate(PLANE, ASKS, asks.to_string());
    assert_eq!(site.approve(&of(Scope::Next)).unwrap(), ["Machine/cp-b"]);
    let awaited = waiting(PLANE, Code::ApprovalPending);
    assert_eq!(site.issue(awaited.clone()).approve(&of(Scope::Next)).unwrap(), NOTHING);
    let permits = vec![permit("cp-b", PLANE)];
    site.issue(Ledger { permits: permits.clone(), ..Ledger::default() });
    assert_eq!(site.approve(&of(Scope::Next)).unwrap(), NOTHING);
    site.issue(Ledger { permits, kept: ["cp-a".into()].into(), ..awaited });
    assert_eq!(site.approve(&of(Scope::Next)).unwrap(), ["Machine/cp-c"]);
}

#[test]
fn a_machine_goes_by_its_own_name_its_nodes_or_its_hosts() {
    let mut site = edited("Machine");
    site.edit("Machine/w-b", json!({"status": {"nodeRef": {"name": "node-b"}}}));
    let changed = site.approve(&machines(&["host-0", "node-b", "w-b"])).unwrap();
    assert_eq!(changed, ["Machine/cp-a", "Machine/w-b"]);
    assert_eq!(site.approved(), ["cp-a", "w-b"]);
    assert_eq!(site.revoke(&machines(&["host-4"])).unwrap(), ["Machine/w-b"]);

    site.edit("Machine/w-a", json!({"status": {"nodeRef": {"name": "host-1"}}}));
    site.create("w-c", 5);
    for (name, cause) in [("host-1", "more than one"), ("host-6", "has no Machine"), ("w-c", "not outdated")]
    {
        assert_says(&site.approve(&machines(&["cp-c", name])).unwrap_err().message, &[cause]);
    }
    // To revoke one machine of an approved stage would only seem to keep it.
    site.approve(&of(Scope::Stage(WORKERS.to_lowercase()))).unwrap();
    assert_says(&site.revoke(&machines(&["w-b"])).unwrap_err().remedy, &["--revoke --stage"]);
}

#[test]
fn the_loss_of_data_is_accepted_for_named_machines_with_or_without_an_approval() {
    let assent = Assent { accepts_data: true, ..machines(&["w-a"]) };
    let mut unplanned = Site::settled();
    unplanned.govern(json!({}));
    for (mut site, approved) in [(unplanned, 0), (edited("Stage"), 0), (edited("Machine"), 1)] {
        assert_eq!(site.approve(&assent).unwrap(), ["Machine/w-a"]);
        assert_eq!(site.get("Machine/w-a")["metadata"]["annotations"][ACKNOWLEDGED], "LocalData");
        assert_eq!(site.approved().len(), approved);
        site.revoke(&assent).unwrap();
        assert_eq!(site.get("Machine/w-a")["metadata"]["annotations"], json!({}));
    }
}

#[test]
fn leave_that_would_lie_in_wait_is_refused_and_can_always_be_taken_back() {
    let refusal = |site: &mut Site| site.approve(&of(Scope::Next)).unwrap_err().code;
    assert_eq!(refusal(Site::settled().roll(PLANE, PATCH)), Code::ReferenceMissing);
    assert_eq!(refusal(Site::settled().govern(json!({"approval": "Stage"}))), Code::ReferenceMissing);
    let mut site = edited("Stage");
    assert_eq!(site.approve(&machines(&["w-a"])).unwrap_err().code, Code::InvalidSpec);
    site.approve(&of(Scope::Next)).unwrap();
    site.add("refit.cluster.x-k8s.io", "UpgradePolicy/other", json!({"spec": {}}));
    assert_eq!(refusal(&mut site), Code::PolicyOverlap);
    site.edit("Cluster/prod", json!({"spec": {"paused": true}}));
    assert_eq!(refusal(&mut site), Code::Paused);
    assert_eq!(site.revoke(&of(Scope::All)).unwrap(), [PLANE]);
}

#[test]
fn consent_to_one_fingerprint_does_not_cover_another() {
    let decide = |site: &Site| steer::approve(&site.inventory(), &of(Scope::Next), Timestamp::now()).unwrap();
    let mut site = edited("Stage");
    let shown = decide(&site);
    site.edit(PLANE, json!({"status": {"upToDateReplicas": 0}}));
    assert!(decide(&site).is_covered_by(&shown));
    let image = json!({"spec": {"template": {"spec": {"image": {"url": "http://127.0.0.1:9/other.img"}}}}});
    site.edit("Metal3MachineTemplate/image-v1-34-3", image);
    assert!(!decide(&site).is_covered_by(&shown));
}

#[test]
fn approve_shows_what_it_approves() {
    let server = Server::start(edited("Stage"));
    let lines =
        ["approve", "approve --fingerprint 0123 --yes", "approve --yes", "approve", "approve --revoke"];
    let mut text = server.transcript(&lines);
    server.with(|state| state.site = edited("Machine"));
    text += &server
        .transcript(&["approve --machine host-3 --acknowledge LocalData --yes", "approve --stage web"]);
    assert_data_eq!(text, file!["transcripts/approve.txt"]);
}

#[test]
fn a_reviewed_fingerprint_is_written_with_the_users_name() {
    let server = Server::start(edited("Stage"));
    let line = "approve --stage workers --dry-run -o json";
    assert_data_eq!(server.run(line), file!["transcripts/approve-json.txt"]);
    assert_eq!(server.writes(), []);

    let fingerprint = server.json(line)["stages"][0]["fingerprint"].as_str().unwrap().to_owned();
    assert_says(&server.run(&format!("approve --all --fingerprint {fingerprint} -y")), &["[exit 3]"]);
    let line = format!("approve --stage workers --fingerprint {fingerprint} --yes");
    let version = server.with(|state| state.site.get(WORKERS)["metadata"]["resourceVersion"].clone());
    assert_says(&server.run(&line), &["Done."]);
    let metadata =
        json!({"annotations": {APPROVED: fingerprint, APPROVED_BY: "on-call"}, "resourceVersion": version});
    assert_eq!(server.writes(), [("PATCH machinedeployments/workers".into(), json!({"metadata": metadata}))]);

    // An API server that does not say who asks leaves no earlier approver's name standing.
    server.with(|state| {
        state.refusals.push(("selfsubjectreviews", 404));
        state.site.roll(WORKERS, "v1.34.2");
    });
    assert_says(&server.run("approve --stage workers --yes"), &["Done."]);
    assert!(server.with(|state| state.site.get(WORKERS)["metadata"]["annotations"][APPROVED_BY].is_null()));
}

#[test]
fn an_override_is_recorded_shown_and_ended() {
    let mut site = Site::settled();
    site.govern(json!({"windows": [nightly()]}));
    let server = Server::start(site);
    let mut text = server.transcript(&[
        "override --for 90m --reason CVE",
        "override --for 90m --reason CVE -y",
        "status",
    ]);
    let in_force =
        |at| server.with(|state| policy::override_of(&state.site.inventory().cluster, at).unwrap());
    let lift = in_force(Timestamp::now()).unwrap();
    assert_eq!(lift.until.0.duration_since(lift.since.0), SignedDuration::from_mins(90));
    assert_eq!(server.json("status -o json")["clusters"][0]["policy"]["override"], json!(lift));

    text += &server.transcript(&["override --end", "override --end"]);
    assert_eq!(in_force(Timestamp::now()), None);
    server.with(|state| state.site.edit(POLICY, json!({"spec": {"windows": null}})));
    text += &server.transcript(&["override --for 1h --reason CVE -y"]);
    assert_data_eq!(text, file!["transcripts/override.txt"]);
    assert_eq!(server.writes().len(), 2);
}

#[test]
fn flags_that_make_no_sense_write_nothing() {
    let server = Server::start(edited("Machine"));
    for (line, says) in [
        ("override --for 25h --reason x", "at most 24h"),
        ("override --for=-1h --reason x", "at most 24h"),
        ("override --for 2 --reason x", "such as 2h"),
        ("override --for 2h --reason=", "say why"),
        ("override --for 2h", "--reason"),
        ("override --end --for 2h", "cannot be used with"),
        ("approve --acknowledge LocalData", "--machine"),
        ("approve --all --acknowledge LocalData", "cannot be used with"),
        ("approve --machine w-a --acknowledge VersionSkew", "LocalData"),
        ("approve --all --stage workers", "cannot be used with"),
    ] {
        assert_says(&server.run(&format!("{line} --yes")), &[says, "[exit 1]"]);
    }
    // An unset variable in a pipeline must not pass for a review.
    assert_says(&server.run("approve --fingerprint= --yes"), &["ReferenceChanged", "[exit 3]"]);
    assert_eq!(server.writes(), []);
}
