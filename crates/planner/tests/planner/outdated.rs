//! When a control-plane machine must be replaced.

use kube::ResourceExt;
use refit_api::Version;
use refit_api::bootstrap::KubeadmConfig;
use refit_api::cluster::Machine;
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::keys::annotation;
use refit_api::metal3::Metal3Machine;
use refit_planner::control_plane::outdated;
use refit_planner::kubeadm_config::desired;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const VERSION: Version = Version::new(1, 33, 4);
const NOW: &str = "2026-06-01T00:00:00Z";

/// A control plane and one current machine of it, which is a month old and has 30 days of certificates left.
struct Case {
    plane: KubeadmControlPlane,
    machine: Machine,
    infrastructure: Option<Metal3Machine>,
    config: Option<KubeadmConfig>,
}

fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

impl Case {
    fn new() -> Self {
        let mut plane = KubeadmControlPlane::default();
        let reference = &mut plane.spec.machine_template.spec.infrastructure_ref;
        *reference = parse(
            json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "Metal3MachineTemplate", "name": "old"}),
        );
        let mut infrastructure = Metal3Machine::default();
        infrastructure.annotations_mut().extend([
            (annotation::CLONED_FROM_NAME.into(), "old".into()),
            (
                annotation::CLONED_FROM_GROUP_KIND.into(),
                "Metal3MachineTemplate.infrastructure.cluster.x-k8s.io".into(),
            ),
        ]);
        let mut machine = Machine::default();
        machine.spec.version = Some(VERSION.to_string());
        machine.metadata.creation_timestamp = parse(json!("2026-05-01T00:00:00Z"));
        machine.status = parse(json!({"certificatesExpiryDate": "2026-07-01T00:00:00Z"}));
        let config = KubeadmConfig::new("a", desired(&plane.spec.kubeadm_config_spec, &VERSION, false));
        Self { plane, machine, infrastructure: Some(infrastructure), config: Some(config) }
    }
}

fn after(change: impl FnOnce(&mut Case)) -> Option<String> {
    let mut case = Case::new();
    change(&mut case);
    let parts = (&case.machine, case.infrastructure.as_ref(), case.config.as_ref());
    outdated(&case.plane, &VERSION, parts, NOW.parse().unwrap())
}

fn new_template(case: &mut Case) {
    case.plane.spec.machine_template.spec.infrastructure_ref.name = "new".into();
}

fn new_command(case: &mut Case) {
    case.plane.spec.kubeadm_config_spec.pre_kubeadm_commands.push("true".into());
}

#[test]
fn another_version_outdates_a_machine_and_another_spelling_does_not() {
    let with = |version: &str| after(|case| case.machine.spec.version = Some(version.into()));
    assert_eq!(with("v1.33.0").as_deref(), Some("its version is v1.33.0, not v1.33.4"));
    assert_eq!([with("v1.33.4"), with("1.33.4")], [None, None]);
}

#[test]
fn another_template_outdates_a_machine_and_an_image_edited_in_place_does_not() {
    assert_eq!(after(new_template).as_deref(), Some("it was made from old, not Metal3MachineTemplate/new"));
    let image = parse(json!({"url": "http://images/other"}));
    assert_eq!(after(|case| case.infrastructure.as_mut().unwrap().spec.image = image), None);
}

#[test]
fn a_changed_kubeadm_config_is_named_by_its_field() {
    let why = after(new_command).unwrap();
    assert!(why.starts_with("kubeadmConfigSpec differs at") && why.contains("preKubeadmCommands"), "{why}");
}

#[test]
fn what_cannot_be_read_wipes_no_host() {
    let unreadable = after(|case| {
        new_template(case);
        new_command(case);
        case.machine.spec.version = Some("latest".into());
        (case.infrastructure, case.config) = (None, None);
    });
    assert_eq!(unreadable, None);
}

#[test]
fn rollout_after_outdates_older_machines_once_its_time_has_come() {
    let with = |time| after(|case| case.plane.spec.rollout.after = parse(json!(time))).is_some();
    let times = ["2026-04-01T00:00:00Z", "2026-05-15T00:00:00Z", NOW, "2026-06-01T00:00:01Z"];
    assert_eq!(times.map(with), [false, true, true, false]);
}

#[test]
fn certificates_outdate_a_machine_within_the_margin() {
    let with = |days| after(|case| case.plane.spec.rollout.before.certificates_expiry_days = Some(days));
    assert_eq!(with(29), None);
    assert_eq!(with(31).as_deref(), Some("its certificates expire at 2026-07-01T00:00:00Z"));
}
