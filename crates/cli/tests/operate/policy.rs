//! `status`, `apply` and the commands that steer, under a policy. The tests write the ledger, as its issuer would.

use k8s_openapi::jiff::Timestamp;
use refit_api::keys::annotation::{ABORTED_RUN, APPROVED, ASKS, LEDGER, RETRY, TURNS};
use refit_api::keys::label;
use refit_api::upgrade::Phase;
use refit_planner::policy::{self, FleetHalt, Ledger, Permit, Reason, Run, Turns};
use refit_planner::progress::{self, State};
use refit_planner::steer::Command::{Abort, Retry};
use refit_planner::{Blocker, Code};
use serde_json::{Value, json};
use snapbox::{assert_data_eq, file};

use crate::apply::{begin, created, to};
use crate::server::Server;
use crate::site::{PATCH, PLANE, Site, WORKERS, condition};
use crate::{Running, assert_says};

pub const POLICY: &str = "UpgradePolicy/nights";
const CLUSTER: &str = "Cluster/prod";

pub fn nightly() -> Value {
    json!({"start": "22:00", "end": "04:00", "timeZone": "UTC"})
}

pub fn permit(machine: &str, owner: &str) -> Permit {
    Permit::new(machine, owner, Reason::Rollout, Timestamp::now())
}

fn blocker(code: Code, object: &str) -> Blocker {
    match code {
        Code::ApprovalPending => {
            Blocker::new(code, object, "it has not been approved", "run `refit approve --all`")
        }
        Code::HookRunning => Blocker::new(code, object, "its hook migrate is running", "wait"),
        _ => Blocker::new(code, object, "it has failed", "mend it; then run refit retry"),
    }
}

fn running() -> Ledger {
    let run = Run { phase: policy::Phase::Rolling, ..Run::default() };
    Ledger { policy: "nights".into(), run: Some(run), ..Ledger::default() }
}

pub fn waiting(asker: &str, code: Code) -> Ledger {
    Ledger { waiting: [(asker.into(), blocker(code, asker))].into(), ..running() }
}

fn halted(code: Code, object: &str) -> Ledger {
    Ledger { halt: Some(blocker(code, object)), ..running() }
}

impl Site {
    pub fn govern(&mut self, spec: Value) -> &mut Self {
        self.add("refit.cluster.x-k8s.io", POLICY, json!({"spec": spec}));
        self
    }

    pub fn annotate(&mut self, title: &str, key: &str, value: String) -> &mut Self {
        self.edit(title, json!({"metadata": {"annotations": {key: value}}}));
        self
    }

    pub fn issue(&mut self, ledger: Ledger) -> &mut Self {
        self.annotate(CLUSTER, LEDGER, json!(ledger).to_string())
    }

    /// The halt for all, which holds prod and staging.
    fn halt_all(&mut self, failed: &str) -> FleetHalt {
        let plan = policy::plan_of(&self.inventory());
        let halt = json!({"cluster": failed, "cause": blocker(Code::HostError, "BareMetalHost/h"), "plans": {"prod": plan, "staging": plan}});
        let turns: Turns = serde_json::from_value(json!({"halt": halt})).unwrap();
        self.annotate(POLICY, TURNS, json!(turns).to_string());
        turns.halt.unwrap()
    }
}

/// The workers have been edited.
fn rolling(spec: Value) -> Site {
    let mut site = Site::settled();
    site.govern(spec).roll(WORKERS, PATCH).issue(running());
    site
}

#[test]
fn status_says_what_the_policy_does_and_the_commands_what_it_still_will() {
    let job = json!({"spec": {"template": {"spec": {"containers": [{"name": "it", "image": "it"}]}}}});
    let hooks = [("migrate", "AfterCluster"), ("unset-noout", "Cleanup")];
    let hooks = hooks.map(|(name, when)| json!({"name": name, "when": when, "job": job}));
    let mut site = rolling(json!({"approval": "Stage", "budget": 2, "windows": [nightly()], "hooks": hooks}));
    site.issue(waiting(WORKERS, Code::ApprovalPending));
    site.edit("Machine/w-b", json!({"metadata": {"labels": {label::HOLD: ""}}}));
    let server = Server::start(site);
    let mut text = server.transcript(&["status"]);
    server.with(|state| {
        state.site.create("w-c", 5).boot(5).join("w-c").halt_all("prod");
        state.site.issue(Ledger {
            permits: vec![permit("w-a", WORKERS)],
            ..halted(Code::MachineFailed, "Machine/w-c")
        });
    });
    text += &server.transcript(&["status", "resume", "abort --dry-run", "rollback --dry-run", "retry --yes"]);
    assert_data_eq!(text, file!["transcripts/policy.txt"]);
    let sent: Vec<_> = server.writes().into_iter().map(|(request, _)| request).collect();
    assert_eq!(sent, ["DELETE machines/w-c", "PATCH clusters/prod"]);

    let expected = json!({
        "name": "nights",
        "approval": "Stage",
        "budget": 2,
        "seats": [{"machine": "w-a", "owner": WORKERS, "reason": "Rollout"}],
        "held": ["w-b"],
        "override": null,
        "halt": null,
        "fleetHaltedBy": "prod",
        "method": "Replace",
        "updates": [],
    });
    assert_eq!(server.json("status -o json")["clusters"][0]["policy"], expected);
}

#[test]
fn a_policy_that_cannot_be_followed_shows_before_anything_rolls() {
    let mut site = Site::settled();
    assert_eq!(site.govern(json!({})).progress().state, State::Settled);
    site.edit(PLANE, json!({"metadata": {"generation": 1}, "status": {"observedGeneration": 1}}));
    assert_eq!(site.waits_for(), (Code::PolicyNotEnforced, PLANE.into()));
    assert_eq!(site.govern(json!({"budget": "many"})).waits_for(), (Code::PolicyInvalid, POLICY.into()));
    site.add("refit.cluster.x-k8s.io", "UpgradePolicy/other", json!({"spec": {}}));
    assert_eq!(site.waits_for(), (Code::PolicyOverlap, CLUSTER.into()));
    assert_eq!(site.progress().state, State::Unsettled);
}

#[test]
fn the_last_hooks_are_part_of_the_rollout_and_a_queue_yields_to_its_cause() {
    let mut site = Site::settled();
    site.govern(json!({})).issue(waiting(CLUSTER, Code::HookRunning));
    assert_eq!((site.progress().state, site.waits_for().0), (State::Rolling, Code::HookRunning));
    assert_eq!(site.issue(halted(Code::HookFailed, CLUSTER)).progress().state, State::Halted);
    site.remove(POLICY);
    assert_eq!((site.progress().state, site.progress().policy), (State::Settled, None));

    let mut site = rolling(json!({}));
    let spent = blocker(Code::BudgetSpent, WORKERS);
    site.report(WORKERS, condition("Waiting", true, "BudgetSpent", &spent.to_string()));
    assert_eq!(site.issue(waiting(WORKERS, Code::BudgetSpent)).waits_for().0, Code::BudgetSpent);
    assert_eq!(site.create("w-c", 5).waits_for().0, Code::HostProvisioning);
}

#[test]
fn no_end_is_promised_while_somebody_has_yet_to_approve() {
    let has_end = |site: &Site| site.progress().seconds_left.is_some();
    let mut site = rolling(json!({"approval": "Stage"}));
    assert!(!has_end(&site));
    let fingerprint = policy::fingerprint(&progress::owners(&site.inventory(), Timestamp::now())[1]);
    assert!(has_end(site.annotate(WORKERS, APPROVED, fingerprint)));
    for code in [Code::GateClosed, Code::FleetTurn] {
        assert!(!has_end(site.issue(waiting(WORKERS, code))), "{code}");
    }

    // The stage under way is approved, and the next cannot be yet.
    let mut site = Site::settled();
    assert!(has_end(site.govern(json!({})).upgrade(PATCH, 1)));
    let fingerprint = policy::fingerprint(&progress::owners(&site.inventory(), Timestamp::now())[0]);
    assert!(!has_end(site.govern(json!({"approval": "Stage"})).annotate(PLANE, APPROVED, fingerprint)));
}

#[test]
fn retry_ends_each_halt_once() {
    let mut site = rolling(json!({}));
    assert_eq!(site.obey(Retry), [""; 0]);
    assert_eq!(site.issue(halted(Code::HookFailed, CLUSTER)).obey(Retry), [CLUSTER]);
    assert_eq!(site.progress().state, State::Rolling);
    let seen = site.get(CLUSTER)["metadata"]["annotations"][RETRY].as_str().map(String::from);
    assert_eq!(
        site.issue(Ledger { retry: seen, ..halted(Code::HookFailed, CLUSTER) }).obey(Retry),
        [CLUSTER]
    );

    let mut site = Site::settled();
    site.govern(json!({})).upgrade(PATCH, 2).create("w-c", 5).fail(5, "no such image");
    site.halt(2, Code::HostError, "BareMetalHost/host-5")
        .issue(halted(Code::HostError, "BareMetalHost/host-5"));
    let changed: Vec<_> =
        site.decide(Retry).unwrap().changes.into_iter().map(|change| change.object).collect();
    assert_eq!(changed, ["Machine/w-c", CLUSTER, "ClusterUpgrade/next"]);
}

#[test]
fn the_halt_for_all_is_ended_where_it_began_and_only_with_consent() {
    let mut site = rolling(json!({}));
    let halt = site.halt_all("staging").blocker();
    site.issue(Ledger { waiting: [(WORKERS.into(), halt)].into(), ..running() });
    let server = Server::start(site);
    assert_says(&server.run("retry --yes"), &["FleetHalted", "`refit retry staging -n metal3`", "[exit 3]"]);
    assert_says(&server.run("status"), &["FleetHalted", "and run `refit retry staging -n metal3`"]);

    // The failed cluster has been taken back alone, and the others still have the change.
    let mut site = Site::settled();
    site.govern(json!({})).halt_all("prod");
    server.with(|state| state.site = site.clone());
    assert_says(&server.run("retry"), &["the changes that they have: staging.", "add --yes"]);
    assert_eq!(server.writes(), []);
    assert_eq!(site.obey(Retry), [CLUSTER]);
}

#[test]
fn an_abort_does_not_wait_for_a_replacement_that_the_policy_withholds() {
    let mut site = Site::settled();
    site.govern(json!({"approval": "Stage"})).roll(PLANE, PATCH).annotate(
        PLANE,
        ASKS,
        r#"{"generation":0}"#.into(),
    );
    site.issue(waiting(PLANE, Code::ApprovalPending)).wipe("cp-a", 0);
    assert!(site.decide(Abort).unwrap().not_yet.is_some(), "a machine that is leaving is seen through");
    site.gone("cp-a", 0);
    assert!(site.clone().issue(running()).decide(Abort).unwrap().not_yet.is_some());
    let server = Server::start(site);
    assert_says(&server.run("abort"), &["hold it for good", "etcd stays a member short", "Done."]);
}

#[test]
fn an_account_that_may_not_list_policies_is_told_so_only_where_there_is_one() {
    let server = Server::start(Site::settled());
    server.with(|state| state.refusals.push(("upgradepolicies", 403)));
    let text = server.transcript(&["status", "pause"]);
    assert!(!text.contains("warning") && !text.contains("[exit"), "{text}");
    assert_says(
        &server.run("approve --yes"),
        &["error: this account may not list UpgradePolicies", "[exit 1]"],
    );

    server.with(|state| state.site = rolling(json!({})).issue(halted(Code::HookFailed, CLUSTER)).clone());
    let warning = "warning: this account may not list UpgradePolicies";
    assert_says(&server.run("status"), &[warning, "Halted", "Policy:    nights", "HookFailed"]);
    assert_says(&server.run("retry"), &[warning, "end its policy's halt", "Done."]);
}

#[test]
fn apply_follows_through_the_policys_waits_until_it_halts() {
    let mut site = Site::settled();
    site.govern(json!({"approval": "Stage"}));
    let server = Server::start(site);
    let mut apply = Running::start(server.command(&to(PATCH, "apply --yes")));
    let (title, _) = created(&server);
    apply.until("has each stage wait for `refit approve prod -n metal3`");
    server.with(|state| begin(state.site.issue(waiting(PLANE, Code::ApprovalPending)), &title));
    apply.until("Remedy:    run `refit approve prod -n metal3 --all`");
    server.with(|state| {
        state.site.issue(waiting(PLANE, Code::HookRunning));
    });
    apply.until("its hook migrate is running");
    server.with(|state| {
        let halt = blocker(Code::HookFailed, CLUSTER);
        state.site.issue(halted(Code::HookFailed, CLUSTER));
        let conditions = [condition("Waiting", true, "HookFailed", &halt.to_string())];
        state.site.edit(&title, json!({"status": {"phase": Phase::Halted, "conditions": conditions}}));
    });
    assert_says(
        &apply.end(),
        &["has halted", "Cause:     HookFailed", "`refit retry prod -n metal3`", "[exit 3]"],
    );
}

#[test]
fn an_abort_reaches_the_hooks_after_the_last_machine() {
    let mut site = Site::settled();
    assert_eq!(site.govern(json!({})).obey(Abort), [""; 0]);
    assert_eq!(site.issue(running()).obey(Abort), [CLUSTER]);
    let started = running().run.unwrap().started.to_string();
    assert_eq!(site.get(CLUSTER)["metadata"]["annotations"][ABORTED_RUN], started);
}

#[test]
fn a_clean_up_is_retried_though_the_aborted_pool_has_a_failed_machine() {
    let mut site = rolling(json!({}));
    site.create("w-c", 5).fail(5, "no such image").obey(Abort);
    assert!(site.decide(Retry).is_err(), "a held pool would make no other machine");
    let mut ledger = halted(Code::HookFailed, CLUSTER);
    ledger.run.as_mut().unwrap().phase = policy::Phase::Aborted;
    assert_eq!(site.issue(ledger).obey(Retry), [CLUSTER]);
}
