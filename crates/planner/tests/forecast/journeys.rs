//! Stages, from a settled cluster.

use refit_api::keys::{annotation, label};
use refit_api::upgrade::{Object, Stage};
use refit_planner::forecast::{self, Action, Forecast, Holders};
use refit_planner::{Code, Findings};
use serde_json::{Value, json};

use crate::fixtures::{blue_to, codes, patch, plane_to, reimage_blue, rhythm, run, settled, story};
use crate::manifests::{NEW, OLD, edit_plane, edit_pool, limits, manifests, template};

fn with_limits(workers: usize, spares: usize, rollout: Value) -> Vec<Value> {
    let mut objects = manifests(1, workers, spares);
    patch(&mut objects, "MachineDeployment/blue", json!({"spec": {"rollout": rollout}}));
    objects
}

/// `stage from>to` for each step with this action.
fn moves(forecast: &Forecast, action: Action) -> Vec<String> {
    let steps = forecast.steps.iter().filter(|step| step.action == action);
    steps
        .map(|it| format!("{} {}>{}", it.stage, it.host.as_deref().unwrap(), it.to.as_deref().unwrap_or("?")))
        .collect()
}

#[test]
fn a_settled_cluster_has_nothing_to_do() {
    assert_eq!(run(&settled(&manifests(3, 2, 1)), &[]), Forecast::default());
}

#[test]
fn workers_sit_out_a_minor_and_each_wiped_host_is_the_next_spare() {
    let forecast =
        run(&settled(&manifests(3, 1, 1)), &[plane_to(NEW), plane_to("v1.35.0"), blue_to("v1.35.0")]);
    assert_eq!(forecast.findings, Findings::default());
    assert_eq!(story(&forecast), "+h4 -h0 +h0 -h1 +h1 -h2 +h2 -h4 +h4 -h0 +h0 -h1 +h1 -h3");
    assert_eq!((forecast.reimages(), &forecast.spares[..]), (7, &["h4".to_owned()][..]));
    // Write and join, then drain and wipe, by the defaults.
    assert_eq!((forecast.seconds, forecast.measured), (7 * (600 + 180 + 60 + 300), false));
    assert!(forecast.steps.is_sorted_by_key(|step| (step.stage, step.start_seconds)));
}

#[test]
fn one_control_plane_machine_hands_everything_to_its_replacement() {
    let mut objects = manifests(1, 0, 1);
    let commands = json!({"kubeadmConfigSpec": {"postKubeadmCommands": ["systemctl start keepalived"]}});
    patch(&mut objects, "KubeadmControlPlane/lab", json!({"spec": commands}));
    let lines: Vec<_> = run(&settled(&objects), &[plane_to(NEW)])
        .steps
        .into_iter()
        .map(|it| {
            let (host, note) = (it.host.unwrap(), it.cause.or(it.to).unwrap_or_default());
            format!(
                "{}-{} {} {} {host} {} {note}",
                it.start_seconds, it.end_seconds, it.action, it.machine, it.version
            )
        })
        .collect();
    assert_eq!(
        lines,
        [
            "0-780 create lab-new-1 h1 v1.34.0 spec.version: v1.33.0 to v1.34.0",
            "780-780 add-etcd-member lab-new-1 h1 v1.34.0 ",
            "780-1140 delete lab-1 h0 v1.33.0 spec.version: v1.33.0 to v1.34.0",
            "840-840 move-vip lab-1 h0 v1.33.0 h1",
            "840-840 move-etcd-leader lab-1 h0 v1.33.0 h1",
            "840-840 remove-etcd-member lab-1 h0 v1.33.0 ",
        ]
    );
}

#[test]
fn the_holder_of_the_vip_goes_last_and_its_unknown_heir_casts_doubt_on_the_next_stage() {
    let inventory = settled(&manifests(3, 0, 1));
    let holders =
        Holders { vip: Some("lab-1".into()), etcd_leader: Some("lab-2".into()), ..Holders::default() };
    let once = forecast::run(&inventory, &[plane_to(NEW)], &holders, true);
    assert_eq!((story(&once).as_str(), &once.findings), ("+h3 -h1 +h1 -h2 +h2 -h0", &Findings::default()));
    assert_eq!(
        [Action::MoveVip, Action::MoveEtcdLeader].map(|it| moves(&once, it)),
        [["1 h0>?"], ["1 h1>h3"]]
    );

    let twice = forecast::run(&inventory, &[plane_to(NEW), plane_to("v1.35.0")], &holders, true);
    assert_eq!(moves(&twice, Action::MoveVip).len(), 2);
    assert_eq!(codes(&twice.findings.warnings), [Code::NotChecked]);
    assert!(twice.findings.warnings[0].message.contains("stage 2"));
}

#[test]
fn unknown_holders_and_an_external_etcd_get_no_step() {
    let actions = |objects: &[Value]| {
        let steps = run(&settled(objects), &[plane_to(NEW)]).steps;
        steps.iter().map(|step| step.action.to_string()).collect::<std::collections::BTreeSet<_>>()
    };
    let mut objects = manifests(3, 0, 1);
    assert!(actions(&objects).iter().eq(["add-etcd-member", "create", "delete", "remove-etcd-member"]));
    let external = json!({"endpoints": ["https://etcd"], "caFile": "a", "certFile": "b", "keyFile": "c"});
    let config = json!({"kubeadmConfigSpec": {"clusterConfiguration": {"etcd": {"external": external}}}});
    patch(&mut objects, "KubeadmControlPlane/lab", json!({"spec": config}));
    assert!(actions(&objects).iter().eq(["create", "delete"]));
}

#[test]
fn each_step_names_the_field_that_causes_it() {
    let mut inventory = settled(&manifests(1, 1, 3));
    inventory.now = Some("2026-01-02T00:00:00Z".parse().unwrap());
    let (after, new) = (
        json!({"rollout": {"after": "2026-01-01T00:00:00Z"}}),
        json!({"infrastructureRef": {"name": "new"}}),
    );
    for (stage, cause, reimages) in [
        (
            edit_plane(json!({"machineTemplate": {"spec": new}})),
            "spec.machineTemplate.spec.infrastructureRef: old to new",
            1,
        ),
        (
            edit_plane(json!({"kubeadmConfigSpec": {"ntp": {"enabled": true}}})),
            "spec.kubeadmConfigSpec.ntp.enabled: changed",
            1,
        ),
        (edit_plane(after.clone()), "spec.rollout.after: 2026-01-01T00:00:00Z", 1),
        (edit_plane(json!({"replicas": 3})), "spec.replicas: 3", 0),
        (reimage_blue(), "spec.template.spec.infrastructureRef: old to new", 1),
        (edit_pool("blue", after), "spec.rollout.after: 2026-01-01T00:00:00Z", 1),
        (edit_pool("blue", json!({"replicas": 0})), "spec.replicas: 0", 0),
    ] {
        let forecast = run(&inventory, &[stage]);
        let mut causes: Vec<_> = forecast.steps.iter().filter_map(|step| step.cause.as_deref()).collect();
        causes.dedup();
        assert_eq!((causes, forecast.reimages()), (vec![cause], reimages));
    }
    let in_place = edit_pool("blue", json!({"template": {"metadata": {"labels": {"a": "b"}}}}));
    let later = edit_plane(json!({"rollout": {"after": "2027-01-01T00:00:00Z"}}));
    assert_eq!(run(&inventory, &[in_place, later]), Forecast::default());
}

#[test]
fn a_surge_beyond_the_spares_is_slow_and_not_blocked() {
    let [slow, quick] =
        [1, 3].map(|spares| run(&settled(&with_limits(3, spares, limits(3, 0))), &[reimage_blue()]));
    assert_eq!((rhythm(&slow).as_str(), &slow.findings), ("+-+-+-", &Findings::default()));
    assert_eq!((rhythm(&quick).as_str(), quick.spares.len()), ("+++---", 3));
    assert_eq!(slow.seconds, 3 * quick.seconds);
}

#[test]
fn a_canary_goes_alone_and_then_the_limits_return() {
    for (rollout, without, with) in [(limits(2, 0), "++--+-", "++-+--"), (limits(0, 3), "---+++", "-+--++")] {
        let inventory = settled(&with_limits(3, 2, rollout));
        let [plain, wary] = [false, true]
            .map(|canary| forecast::run(&inventory, &[reimage_blue()], &Holders::default(), canary));
        assert_eq!([rhythm(&plain), rhythm(&wary)], [without, with]);
        let creates: Vec<_> = wary.steps.iter().filter(|step| step.action == Action::Create).collect();
        assert!(
            creates[1].start_seconds >= creates[0].end_seconds
                && creates[2].start_seconds < creates[1].end_seconds
        );
    }
}

#[test]
fn what_would_stop_it_for_good_is_a_blocker_and_ends_the_forecast() {
    let missing = edit_pool("blue", json!({"template": {"spec": {"infrastructureRef": {"name": "typo"}}}}));
    let (paused, pool, plane) =
        (json!({"spec": {"paused": true}}), "MachineDeployment/blue", "KubeadmControlPlane/lab");
    let on_delete = json!({"spec": {"rollout": {"strategy": {"type": "OnDelete"}}}});
    let picky = json!({"spec": {"template": {"spec": {"hostSelector": {"matchLabels": {"a": "b"}}}}}});
    let blank = json!({"spec": {"template": {"spec": {"image": null}}}});
    for (object, change, stage, code, at_fault) in [
        ("Metal3MachineTemplate/new", picky, reimage_blue(), Code::NoHostAvailable, pool),
        ("Metal3MachineTemplate/new", blank, reimage_blue(), Code::InvalidSpec, "Metal3MachineTemplate/new"),
        (pool, json!({}), plane_to("v1.35.0"), Code::VersionSkew, plane),
        (pool, json!({}), blue_to(NEW), Code::VersionSkew, pool),
        (pool, json!({}), plane_to("latest"), Code::InvalidSpec, plane),
        (pool, json!({}), missing, Code::ReferenceMissing, pool),
        (pool, json!({}), edit_pool("blue", json!({"replicas": i32::MAX})), Code::InvalidSpec, "Cluster/lab"),
        (pool, on_delete, reimage_blue(), Code::OnDelete, pool),
        (pool, paused.clone(), reimage_blue(), Code::Paused, pool),
        (
            plane,
            json!({"metadata": {"annotations": {annotation::PAUSED: ""}}}),
            plane_to(NEW),
            Code::Paused,
            plane,
        ),
        ("Cluster/lab", paused, plane_to(NEW), Code::Paused, "Cluster/lab"),
    ] {
        let mut objects = manifests(1, 2, 1);
        patch(&mut objects, object, change);
        let forecast = run(&settled(&objects), &[stage, plane_to("v1.33.1")]);
        let blockers: Vec<_> =
            forecast.findings.blockers.iter().map(|it| (it.code, it.object.as_str())).collect();
        assert_eq!((blockers, story(&forecast).as_str()), (vec![(code, at_fault)], ""));
        assert_eq!(forecast.findings.warnings, []);
    }
}

#[test]
fn a_shortfall_counts_every_host_and_a_canary_that_causes_it_is_named() {
    let inventory = settled(&with_limits(2, 0, limits(1, 1)));
    assert_eq!(run(&inventory, &[reimage_blue()]).findings, Findings::default());
    let blocker =
        &forecast::run(&inventory, &[reimage_blue()], &Holders::default(), true).findings.blockers[0];
    assert_eq!(blocker.message, "it needs 1 host, and 0 of 3 are free (3 in use)");
    assert!(blocker.remedy.ends_with("go without a canary"), "{blocker}");
}

#[test]
fn workers_may_lag_by_three_minors_but_not_be_reimaged_meanwhile() {
    let inventory = settled(&manifests(1, 1, 1));
    let far = run(&inventory, &[NEW, "v1.35.0", "v1.36.0", "v1.37.0"].map(plane_to));
    assert_eq!((far.reimages(), codes(&far.findings.blockers)), (3, vec![Code::VersionSkew]));
    assert!(far.findings.blockers[0].message.contains(OLD));
    let stale = run(&inventory, &[plane_to(NEW), reimage_blue()]);
    assert_eq!((stale.reimages(), codes(&stale.findings.blockers)), (1, vec![Code::VersionSkew]));
}

#[test]
fn a_rollout_that_is_stuck_blocks_any_stage_but_a_pause_with_nothing_to_do_does_not() {
    let mut inventory = settled(&manifests(1, 1, 1));
    inventory
        .edit(&Stage {
            patch: Object(json!({"metadata": {"annotations": {annotation::PAUSED: ""}}})),
            ..reimage_blue()
        })
        .unwrap();
    let Findings { blockers, warnings } = run(&inventory, &[plane_to(NEW)]).findings;
    assert_eq!((codes(&blockers), codes(&warnings)), (vec![], vec![Code::Paused]));
    inventory.edit(&reimage_blue()).unwrap();
    for stages in [&[][..], &[plane_to(NEW)]] {
        assert_eq!(codes(&run(&inventory, stages).findings.blockers), [Code::Paused]);
    }
}

#[test]
fn a_stage_takes_the_place_of_a_rollout_that_refit_itself_holds() {
    let mut inventory = settled(&manifests(1, 1, 1));
    let held =
        json!({"metadata": {"annotations": {annotation::HELD_BY: "refit abort"}}, "spec": {"paused": true}});
    for stage in [reimage_blue(), Stage { patch: Object(held), ..reimage_blue() }] {
        inventory.edit(&stage).unwrap();
    }
    let forecast = run(&inventory, &[plane_to(NEW), blue_to(NEW)]);
    assert_eq!((story(&forecast).as_str(), &forecast.findings), ("+h2 -h0 +h0 -h1", &Findings::default()));
}

#[test]
fn a_pool_that_is_found_narrowed_for_its_canary_gets_its_limits_back() {
    let mut inventory = settled(&with_limits(3, 0, limits(0, 3)));
    let narrow = Object(refit_planner::upgrade::canary::narrow(&inventory.deployments["blue"]).unwrap());
    for stage in [reimage_blue(), Stage { patch: narrow, ..reimage_blue() }] {
        inventory.edit(&stage).unwrap();
    }
    assert_eq!(rhythm(&run(&inventory, &[])), "-+--++");
}

#[test]
fn hosts_are_chosen_by_selector_and_a_stage_brings_its_own_template() {
    let mut objects = manifests(1, 1, 3);
    patch(
        &mut objects,
        "BareMetalHost/h3",
        json!({"metadata": {"labels": {"disk": "ssd"}, "annotations": {annotation::HOST_UNHEALTHY[0]: ""}}}),
    );
    patch(&mut objects, "BareMetalHost/h4", json!({"metadata": {"labels": {"disk": "ssd"}}}));
    let mut fast = template("fast");
    fast["spec"]["template"]["spec"]["hostSelector"] = json!({"matchLabels": {"disk": "ssd"}});
    let edit = edit_pool("blue", json!({"template": {"spec": {"infrastructureRef": {"name": "fast"}}}}));
    assert_eq!(
        story(&run(&settled(&objects), &[Stage { templates: vec![Object(fast)], ..edit }])),
        "+h4 -h1"
    );
}

#[test]
fn a_control_plane_stays_spread_over_its_failure_domains() {
    let mut objects = manifests(3, 0, 3);
    let domains = ["a", "b", "c"].map(|name| json!({"name": name, "controlPlane": true}));
    patch(&mut objects, "Metal3Cluster/lab", json!({"spec": {"failureDomains": domains}}));
    for (n, domain) in ["c", "c", "b", "b", "a", "a"].into_iter().enumerate() {
        let labels = json!({"metadata": {"labels": {label::HOST_FAILURE_DOMAIN: domain}}});
        patch(&mut objects, &format!("BareMetalHost/h{n}"), labels);
    }
    assert_eq!(story(&run(&settled(&objects), &[plane_to(NEW)])), "+h5 -h4 +h3 -h2 +h1 -h0");
}

#[test]
fn with_node_reuse_a_pool_takes_its_own_host_back_and_keeps_it_from_others() {
    let forecast = |reuse: bool, rollout, stages: &[Stage]| {
        let mut objects = with_limits(1, 1, rollout);
        patch(&mut objects, "Metal3MachineTemplate/old", json!({"spec": {"nodeReuse": reuse}}));
        run(&settled(&objects), stages)
    };
    // The control plane moves to h2, and leaves h0.
    let stages = [plane_to(NEW), blue_to(NEW)];
    assert_eq!(story(&forecast(false, limits(0, 1), &stages)), "+h2 -h0 -h1 +h0");
    assert_eq!(story(&forecast(true, limits(0, 1), &stages)), "+h2 -h0 -h1 +h1");
    let blockers = forecast(true, limits(1, 0), &stages).findings.blockers;
    assert!(blockers[0].message.ends_with("(2 in use, 1 reserved for reuse)"), "{blockers:?}");
}
