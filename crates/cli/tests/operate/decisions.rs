//! The pure decisions behind the commands that steer.

use k8s_openapi::jiff::Timestamp;
use refit_api::keys::annotation::{HELD_BY, PAUSED};
use refit_api::upgrade::Phase;
use refit_planner::progress::State;
use refit_planner::steer::Command::{Abort, Pause, Resume, Retry, Rollback};
use refit_planner::steer::{self, Command, Decision, Write};
use refit_planner::upgrade::Record;
use refit_planner::{Blocker, Code};
use serde_json::json;

use crate::site::{MINOR, OLD, PATCH, PLANE, Site, UPGRADE, WORKERS, ago, condition};
use crate::status::half_way;

const NOTHING: [&str; 0] = [];

impl Site {
    pub fn decide(&self, command: Command) -> Result<Decision, Blocker> {
        steer::decide(&self.inventory(), command, None, Timestamp::now())
    }

    fn refusal(&self, command: Command) -> Code {
        self.decide(command).unwrap_err().code
    }

    /// Carries a command out, checks that it is safe to repeat, and returns what it changed.
    pub fn obey(&mut self, command: Command) -> Vec<String> {
        self.follow(|site| site.decide(command)).unwrap()
    }

    /// As [`Self::obey`], for any decision.
    pub fn follow(
        &mut self,
        decide: impl Fn(&Self) -> Result<Decision, Blocker>,
    ) -> Result<Vec<String>, Blocker> {
        let changes = decide(self)?.changes;
        for change in &changes {
            match &change.write {
                Write::DeleteMachine { .. } => self.delete(&change.object, "WaitingForPreTerminateHook"),
                Write::GoAhead { .. } => panic!("this site has no Nodes"),
                Write::PatchOwner { patch, .. }
                | Write::PatchUpgrade { patch, .. }
                | Write::PatchCluster { patch, .. }
                | Write::PatchMachine { patch, .. } => {
                    let version = &self.get(&change.object)["metadata"]["resourceVersion"];
                    assert_eq!(&patch["metadata"]["resourceVersion"], version);
                    self.edit(&change.object, patch.clone());
                }
            }
        }
        assert_eq!(decide(self).unwrap().changes, [], "a second time");
        Ok(changes.into_iter().map(|change| change.object).collect())
    }

    pub fn halt(&mut self, position: usize, code: Code, object: &str) -> &mut Self {
        let cause = Blocker::new(code, object, "it has failed", "mend it; then run refit retry");
        self.record(
            UPGRADE,
            Phase::Halted,
            Record { position, cause: Some(cause.into()), ..Record::default() },
        )
    }
}

fn bad_image(owner: &str, machine: &str) -> Site {
    let mut site = Site::settled();
    site.roll(owner, PATCH).create(machine, 5).fail(5, "no such image");
    site
}

#[test]
fn a_settled_cluster_is_left_alone_by_every_command() {
    for command in [Pause, Resume, Abort, Retry, Rollback] {
        assert_eq!(Site::settled().obey(command), NOTHING, "{command:?}");
    }
}

#[test]
fn resume_undoes_a_pause_exactly_and_never_another_persons() {
    let mut site = half_way();
    site.edit(WORKERS, json!({"spec": {"paused": true}}));
    let before = site.get(PLANE)["spec"].clone();
    assert_eq!(site.obey(Pause), [PLANE]);
    assert!(site.get(PLANE)["metadata"]["annotations"][PAUSED].is_string());
    assert!(!site.decide(Resume).unwrap().destroys);
    assert_eq!(site.obey(Resume), [PLANE]);
    assert_eq!(
        (&site.get(PLANE)["metadata"]["annotations"], &site.get(PLANE)["spec"]),
        (&json!({}), &before)
    );
    assert_eq!(site.get(WORKERS)["spec"]["paused"], true);

    site.edit("Cluster/prod", json!({"spec": {"paused": true}}));
    assert_eq!([Resume, Retry, Rollback].map(|command| site.refusal(command)), [Code::Paused; 3]);
}

#[test]
fn a_control_plane_is_not_held_a_voter_short() {
    let mut site = Site::settled();
    site.roll(PLANE, PATCH).roll(WORKERS, PATCH).wipe("cp-a", 0);
    assert!(site.decide(Pause).unwrap().not_yet.is_some());
    assert_eq!(site.obey(Pause), [WORKERS]);
    site.gone("cp-a", 0).create("cp-d", 0);
    assert_eq!(site.obey(Pause), [PLANE]);
}

#[test]
fn the_last_machine_of_a_rollout_is_seen_out() {
    let mut site = Site::settled();
    site.roll(WORKERS, PATCH).gone("w-a", 3).drain("w-b");
    site.create("w-c", 5).boot(5).join("w-c").ready("w-c").create("w-d", 6);
    assert_eq!(site.obey(Pause), NOTHING);
}

#[test]
fn an_abort_outlasts_a_pause_and_is_undone_only_with_consent() {
    let mut site = half_way();
    site.obey(Pause);
    assert_eq!(site.obey(Abort), [PLANE, WORKERS]);
    assert_eq!(site.obey(Pause), NOTHING);
    assert_eq!(site.progress().state, State::Aborted);
    assert!(site.decide(Resume).unwrap().destroys);
}

#[test]
fn retry_takes_a_machine_that_failed_or_is_overdue_and_no_other() {
    assert_eq!(bad_image(WORKERS, "w-c").obey(Retry), ["Machine/w-c"]);
    assert_eq!(bad_image(PLANE, "cp-d").obey(Retry), ["Machine/cp-d"]);

    let mut slow = Site::settled();
    slow.roll(WORKERS, PATCH).create("w-c", 5).boot(5);
    assert_eq!(slow.obey(Retry), NOTHING);
    slow.edit("Machine/w-c", json!({"metadata": {"creationTimestamp": ago(61)}}));
    assert_eq!(slow.obey(Retry), ["Machine/w-c"]);

    // Old, down and with a BMC in trouble; then also without its status, as just after a move.
    let mut served = Site::settled();
    served.fail(3, "no answer").report("Machine/w-a", condition("Available", false, "NotReady", ""));
    assert_eq!(served.obey(Retry), NOTHING);
    served.edit("Machine/w-a", json!({"status": null}));
    assert_eq!(served.obey(Retry), NOTHING);
}

#[test]
fn retry_clears_the_machine_that_upstream_would_wait_for_after_a_rollback() {
    let mut site = bad_image(PLANE, "cp-d");
    site.obey(Rollback);
    assert_eq!(site.waits_for(), (Code::MachineFailed, "Machine/cp-d".into()));
    assert_eq!(site.obey(Retry), ["Machine/cp-d"]);
}

#[test]
fn retry_is_refused_where_etcd_might_need_the_machine_or_none_would_follow() {
    let mut ailing = bad_image(PLANE, "cp-d");
    ailing.report("Machine/cp-b", condition("Available", false, "NotReady", ""));
    assert_eq!(ailing.refusal(Retry), Code::EtcdQuorumAtRisk);

    let mut alone = bad_image(PLANE, "cp-d");
    alone.gone("cp-a", 0).gone("cp-b", 1).gone("cp-c", 2);
    assert_eq!(alone.refusal(Retry), Code::LastControlPlaneMachine);

    let mut blind = bad_image(PLANE, "cp-d");
    blind.report(
        PLANE,
        condition("Waiting", true, "EtcdUnreachable", "Cluster/prod: no leader. Remedy: wait."),
    );
    assert_eq!(blind.refusal(Retry), Code::EtcdUnreachable);

    let mut held = bad_image(WORKERS, "w-c");
    held.obey(Pause);
    assert_eq!(held.refusal(Retry), Code::Paused);
}

#[test]
fn rollback_restores_the_oldest_revision_and_ends_refits_hold() {
    let mut site = half_way();
    site.roll(WORKERS, "v1.34.2").obey(Abort);
    assert_eq!(site.obey(Rollback), [PLANE, WORKERS]);
    for owner in [PLANE, WORKERS] {
        assert_eq!(site.get(owner)["spec"], Site::settled().get(owner)["spec"]);
        assert!(site.get(owner)["metadata"]["annotations"][HELD_BY].is_null());
    }
}

#[test]
fn rollback_goes_by_the_old_machine_set_when_its_machines_are_gone() {
    let mut site = bad_image(WORKERS, "w-c");
    assert_eq!(site.gone("w-a", 3).gone("w-b", 4).obey(Rollback), [WORKERS]);
    assert_eq!(site.get(WORKERS)["spec"]["template"]["spec"]["version"], OLD);
}

#[test]
fn a_minor_goes_back_only_while_no_machine_can_have_run_it() {
    let mut site = Site::settled();
    site.roll(PLANE, MINOR).roll(WORKERS, MINOR).create("cp-d", 5);
    assert_eq!(site.refusal(Rollback), Code::RollbackUnsafe);
    assert_eq!(site.fail(5, "no such image").obey(Rollback), [PLANE, WORKERS]);
}

#[test]
fn rollback_does_not_fight_flux_or_point_at_a_template_that_is_gone() {
    let mut managed = half_way();
    managed.edit(WORKERS, json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "prod"}}}));
    assert_eq!(managed.refusal(Rollback), Code::ManagedElsewhere);
    let mut pruned = half_way();
    pruned.remove("Metal3MachineTemplate/image-v1-34-1");
    assert_eq!(pruned.refusal(Rollback), Code::RollbackUnsafe);
}

#[test]
fn an_upgrade_is_steered_through_its_spec_alone() {
    let mut site = Site::settled();
    site.upgrade(PATCH, 1).create("cp-d", 5);
    for command in [Pause, Resume, Rollback, Abort] {
        assert_eq!(site.obey(command), [UPGRADE], "{command:?}");
    }
}

#[test]
fn an_edit_made_behind_an_upgrades_back_is_held_too() {
    let mut site = Site::settled();
    site.upgrade(PATCH, 1).roll(PLANE, "v1.34.2").halt(1, Code::ReferenceChanged, PLANE);
    assert_eq!(site.obey(Pause), [UPGRADE, PLANE]);
}

#[test]
fn a_halted_upgrade_loses_its_failed_machine_before_it_goes_on() {
    let mut site = Site::settled();
    site.upgrade(PATCH, 1).create("cp-d", 5).boot(5).join("cp-d").halt(
        1,
        Code::MachineFailed,
        "Machine/cp-d",
    );
    site.edit(PLANE, json!({"metadata": {"annotations": {HELD_BY: UPGRADE, PAUSED: "true"}}}));
    assert_eq!(site.waits_for(), (Code::MachineFailed, "Machine/cp-d".into()));
    assert_eq!(site.refusal(Resume), Code::MachineFailed);
    let Decision { changes, notes, .. } = site.decide(Retry).unwrap();
    assert!(notes.concat().contains("even if it has been mended"), "{notes:?}");
    assert_eq!(changes.iter().map(|change| &change.object).collect::<Vec<_>>(), ["Machine/cp-d", UPGRADE]);
}

#[test]
fn resume_leaves_an_aborted_rollout_to_the_stage_that_replaces_it() {
    let mut site = Site::settled();
    site.upgrade(PATCH, 0).edit(
        WORKERS,
        json!({"metadata": {"annotations": {HELD_BY: "refit abort"}}, "spec": {"paused": true}}),
    );
    assert_eq!(site.obey(Resume), NOTHING);
}

#[test]
fn an_upgrade_that_has_succeeded_is_undone_only_by_name() {
    let mut site = Site::settled();
    site.upgrade(PATCH, 2).record(UPGRADE, Phase::Succeeded, Record { position: 2, ..Record::default() });
    for (host, old, new) in
        [(0, "cp-a", "cp-d"), (1, "cp-b", "cp-e"), (2, "cp-c", "cp-f"), (3, "w-a", "w-c"), (4, "w-b", "w-d")]
    {
        site.gone(old, host).create(new, host).boot(host).join(new).ready(new);
    }
    assert_eq!(site.obey(Rollback), NOTHING);
    let named = |name| steer::decide(&site.inventory(), Rollback, Some(name), Timestamp::now());
    let decision = named("next").unwrap();
    assert_eq!((decision.destroys, decision.changes.len(), decision.hosts.len()), (true, 1, 5));
    assert_eq!(named("other").unwrap_err().code, Code::ReferenceMissing);
}

#[test]
fn consent_covers_less_than_was_shown_but_never_more() {
    let mut site = bad_image(WORKERS, "w-c");
    let one = site.decide(Retry).unwrap();
    let two = site.create("w-d", 6).fail(6, "no such image").decide(Retry).unwrap();
    assert_eq!([one.is_covered_by(&two), two.is_covered_by(&one)], [true, false]);
}
