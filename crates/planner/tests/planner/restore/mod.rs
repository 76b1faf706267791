//! Restoring a control plane. The site itself checks that no two clusters run, and that no disk goes too soon.

mod site;

use kube::ResourceExt;
use refit_api::cluster::Cluster;
use refit_api::keys::annotation;
use refit_api::metal3::Metal3MachineTemplate;
use refit_api::upgrade::ClusterUpgrade;
use refit_planner::inventory::Inventory;
use refit_planner::restore::{self, Fate, Outlook, Phase, Restore, Snapshot, Step, Wish};
use refit_planner::{Blocker, Code};
use serde_json::{Value, json};

use self::site::{Site, joined, machine, snapshot};
use crate::fixtures::{at, patched};

fn is_untouched(site: &Site) -> bool {
    let fresh = Site::new(true);
    site.machines == fresh.machines
        && site
            .hosts
            .iter()
            .zip(&fresh.hosts)
            .all(|(now, then)| now.status == then.status && now.annotations().is_empty())
}

#[track_caller]
fn waits(site: &mut Site, code: Code, words: &str) {
    let blocker = site.run().expect("it should wait");
    assert!(blocker.code == code && blocker.to_string().contains(words), "{}: {blocker}", blocker.code);
}

#[test]
fn it_ends_well_whichever_write_is_the_last_before_a_crash() {
    for start in [Site::new(true).requested(None), Site::new(false).requested(Some("cp-b"))] {
        let (_, steps) = start.clone().run_crashing_at(usize::MAX);
        assert!(steps > 20, "{steps}");
        for crash in 0..=steps {
            let mut site = start.clone();
            assert_eq!(site.run_crashing_at(crash).0, None, "at {crash}");
            let machines: Vec<_> = site.machines.iter().map(|machine| machine.name_any()).collect();
            assert_eq!(machines, ["late", "worker", "cp-one"], "at {crash}");
            assert_eq!(site.node_names(), ["worker", "cp-one", "foreign?", "late"], "at {crash}");
            assert_eq!(site.rebooted, ["late"], "at {crash}");
            assert_eq!(site.wiped.len(), 3);
            assert_eq!(site.wiped[0], start.restore().unwrap().give_up.as_deref().unwrap_or("cp-a"));
            assert!(!site.has_source && site.hosts.iter().all(|host| host.annotations().is_empty()));
            assert_eq!(site.control_plane.annotations()[annotation::RESTORED], "s/one");
        }
    }
}

#[test]
fn a_request_that_lay_unheard_or_has_no_secret_is_dropped() {
    for change in [(|site| site.now += 300) as fn(&mut Site), |site| site.has_source = false] {
        let mut site = Site::new(true).requested(None);
        assert_eq!(restore::under_way(&site.control_plane), None);
        change(&mut site);
        assert_eq!(site.run(), None);
        assert!(is_untouched(&site) && !site.has_source && site.control_plane.annotations().is_empty());
    }
}

#[test]
fn nothing_is_switched_off_for_a_spec_that_no_longer_suits() {
    let mut site = Site::new(true).requested(None);
    site.control_plane.spec.version = "v1.35.0".into();
    waits(&mut site, Code::RestoreFailed, "set spec.version to v1.33.4");
    assert!(is_untouched(&site));
    assert_eq!(restore::under_way(&site.control_plane).unwrap().code, Code::Restoring);
}

#[test]
fn a_host_that_is_not_known_to_be_off_holds_it_until_the_operator_vouches() {
    let dead_bmc = |site: &mut Site| {
        let status = site.host("cp-c").status.as_mut().unwrap();
        (status.powered_on, status.error_message) = (false, "no route to BMC".into());
    };
    let no_host = |site: &mut Site| site.hosts.retain(|host| host.name_any() != "cp-c");
    let detached = |site: &mut Site| {
        site.host("cp-c").annotations_mut().insert(annotation::HOST_DETACHED.into(), String::new());
    };
    for (fault, code) in [
        (dead_bmc as fn(&mut Site), Code::HostError),
        (detached, Code::HostError),
        (no_host, Code::RestoreFailed),
    ] {
        let mut site = Site::new(false).requested(Some("cp-a"));
        fault(&mut site);
        waits(&mut site, code, "annotate Machine/cp-c with refit.cluster.x-k8s.io/powered-off=true");
        assert_eq!((site.machines.len(), site.wiped.len()), (5, 0));
        site.machine("cp-c").annotations_mut().insert(annotation::POWERED_OFF.into(), "true".into());
        assert_eq!(site.run(), None);
    }
}

#[test]
fn nothing_is_made_or_wiped_while_an_api_server_still_answers() {
    let mut site = Site::new(false).requested(Some("cp-a"));
    site.nodes = Some(Vec::new());
    waits(&mut site, Code::Restoring, "until no API server answers");
    assert_eq!((site.machines.len(), site.wiped.len()), (5, 0));
}

#[test]
fn a_cluster_that_was_founded_anew_does_not_pass_for_the_restored_one() {
    let mut site = Site::new(true).requested(None);
    site.boots = false;
    site.run();
    let node = joined("cp-one", 500);
    site.machine("cp-one").spec.provider_id = node.spec.clone().unwrap().provider_id;
    (site.nodes, site.now) = (Some(vec![node]), site.now + 60);
    waits(&mut site, Code::RestoreFailed, "did not start from the snapshot");
    assert_eq!(site.wiped, [""; 0]);
}

#[test]
fn calling_it_off_takes_the_new_host_down_before_the_old_ones_come_on() {
    let mut start = Site::new(true).requested(None);
    start.boots = false;
    waits(&mut start, Code::Restoring, "it is to fetch the snapshot");
    start.submit(&Restore { phase: Phase::CalledOff, ..start.restore().unwrap() });
    for crash in 0..8 {
        let mut site = start.clone();
        assert_eq!(site.run_crashing_at(crash).0, None);
        assert_eq!(site.wiped, ["spare"]);
        assert!(site.hosts.iter().all(|host| host.annotations().is_empty()) && !site.has_source);
        assert!(site.machines == Site::new(true).machines && site.control_plane.annotations().is_empty());
    }
}

#[test]
fn a_machine_that_never_answers_fails_it_and_the_next_attempt_takes_that_host() {
    let mut site = Site::new(false).requested(Some("cp-a"));
    site.boots = false;
    site.run();
    site.now += 20 * 60;
    waits(&mut site, Code::RestoreFailed, "has not answered in 20 minutes");

    let next = outlook(&site, &snapshot(), None, []).unwrap().restore;
    assert_eq!((next.phase, next.wiped, &next.give_up), (Phase::Accepted, true, &None));
    site.submit(&Restore { id: "two".into(), bump: site::BUMP, ..next });
    site.apply(site.plan().unwrap(), true);
    site.run();
    site.boots = true;
    assert_eq!(site.run(), None);
    assert_eq!(site.wiped, ["cp-a", "cp-a", "cp-b", "cp-c"]);
}

#[test]
fn a_surge_machine_with_no_host_goes_first_and_a_worker_that_stays_away_is_not_awaited_for_ever() {
    let mut site = Site::new(true).requested(None);
    site.machines.push(machine("cp-surge", false));
    while !matches!(site.plan(), Some(Step::Wait(_))) {
        site.apply(site.plan().unwrap(), true);
    }
    assert!(site.machine("cp-surge").metadata.deletion_timestamp.is_some());

    site.host("late").metadata.uid = None;
    waits(&mut site, Code::Restoring, "Machine/late: it joined after the snapshot");
    site.now += 15 * 60;
    assert_eq!((site.run(), site.rebooted.len()), (None, 1));
}

#[test]
fn the_end_lifts_refits_own_hold() {
    let mut site = Site::new(true).requested(None);
    let marks = [annotation::HELD_BY, annotation::PAUSED, annotation::RESTORE_VERSION];
    site.control_plane.annotations_mut().extend(marks.map(|key| (key.into(), String::new())));
    assert_eq!(site.run(), None);
    assert!(site.control_plane.annotations().keys().eq([annotation::RESTORED]));
}

fn outlook<const N: usize>(
    site: &Site,
    snapshot: &Snapshot,
    give_up: Option<&str>,
    more: [Value; N],
) -> Result<Outlook, Blocker> {
    let reference =
        json!({"apiGroup": "controlplane.cluster.x-k8s.io", "kind": "KubeadmControlPlane", "name": "c"});
    let cluster: Cluster =
        patched(json!({"metadata": {"name": "c"}, "spec": {"controlPlaneRef": reference}}));
    let template = Metal3MachineTemplate::new("t", Default::default());
    let mut objects = vec![json!(cluster), json!(template), json!(site.control_plane)];
    objects.extend(
        site.machines.iter().map(|it| json!(it)).chain(site.hosts.iter().map(|it| json!(it))).chain(more),
    );
    Outlook::of(&Inventory::new("c", &objects)?, Wish { snapshot, taken: at(50), give_up }, at(100))
}

#[test]
fn the_outlook_names_each_hosts_fate_and_gives_up_a_sound_host_only_for_want_of_a_spare() {
    use Fate::*;
    let fates = |site: &Site, give_up| {
        let seats = outlook(site, &snapshot(), give_up, []).map_err(|blocker| blocker.code)?.seats;
        Ok((seats[0].host.clone().unwrap(), seats.iter().map(|seat| seat.fate).collect::<Vec<_>>()))
    };
    assert_eq!(
        fates(&Site::new(true), None),
        Ok(("spare".into(), vec![Spare, Kept, Kept, Kept, Rebooted, Worker]))
    );
    assert_eq!(fates(&Site::new(true), Some("cp-a")), Err(Code::NoHostAvailable));

    let (mut site, without_spare) = (Site::new(false), vec![GivenUp, Kept, Kept, Rebooted, Worker]);
    site.host("cp-a").status.as_mut().unwrap().error_message = "no route to BMC".into();
    assert_eq!(fates(&site, None), Ok(("cp-b".into(), without_spare.clone())));
    assert_eq!(fates(&site, Some("cp-c")), Ok(("cp-c".into(), without_spare)));
    assert_eq!(
        [Some("cp-a"), Some("worker")].map(|host| fates(&site, host).err()),
        [Some(Code::NoHostAvailable); 2]
    );
}

#[test]
fn versions_that_do_not_suit_name_the_edit() {
    let judge = |spec: &str, tag: Option<&str>, etcd: &str| {
        let mut site = Site::new(true);
        site.control_plane.spec.version = spec.into();
        site.control_plane.spec.kubeadm_config_spec.cluster_configuration.etcd.local.image_tag =
            tag.map(String::from);
        outlook(&site, &Snapshot { etcd: etcd.into(), ..snapshot() }, None, [])
            .map_or_else(|it| it.remedy, |it| it.notes.concat())
    };
    assert_eq!(judge("v1.33.0", None, "3.5.21"), "");
    assert!(
        judge("v1.34.3", None, "3.5.21").starts_with("The snapshot is of v1.33.4 and will run under v1.34.3")
    );
    for spec in ["v1.32.9", "v1.35.0"] {
        assert!(judge(spec, None, "3.5.21").ends_with("refit.cluster.x-k8s.io/restore-version=v1.33.4"));
    }
    assert!(judge("v1.33.4", None, "3.6.4").ends_with("imageTag to 3.6.4-0 or a later patch"));
    assert!(judge("v1.33.4", Some("3.5.9-0"), "3.5.9").ends_with("imageTag to 3.5.10-0 or a later patch"));
}

#[test]
fn it_is_refused_under_upstream_a_pause_or_an_upgrade_and_behind_newer_workers() {
    let refusal = |change: fn(&mut Site)| {
        let mut site = Site::new(true);
        change(&mut site);
        outlook(&site, &snapshot(), None, []).unwrap_err().code
    };
    assert_eq!(refusal(|site| site.control_plane.status = None), Code::RoleMissing);
    assert_eq!(
        refusal(|site| drop(
            site.control_plane.annotations_mut().insert(annotation::PAUSED.into(), "".into())
        )),
        Code::Paused
    );
    assert_eq!(
        refusal(|site| site.machine("worker").spec.version = Some("v1.34.0".into())),
        Code::VersionSkew
    );
    let upgrade: ClusterUpgrade = patched(json!({"metadata": {"name": "u"}, "spec": {"clusterName": "c"}}));
    assert_eq!(
        outlook(&Site::new(true), &snapshot(), None, [json!(upgrade)]).unwrap_err().code,
        Code::UpgradeInProgress
    );
}

#[test]
fn a_later_restore_of_an_older_snapshot_still_raises_the_revision() {
    let restored =
        |revision: u64, second: i64| revision + restore::bump(revision, at(1_800_000_000 + second));
    let first = restored(5_000, 0);
    assert!(restored(1_000, 600) > first + 1_000_000);
    let second = restored(first + 50, 600);
    assert!(second > first + 1_000_000);
    assert!(restored(first + 50, 1200) > second + 1_000_000);
    assert!(restored(second, -86_400) > second + 1_000_000, "the clock has gone back");
}
