//! What a plan prints, in each form, and how it ends.

use std::path::Path;

use serde_json::{Value, json};

use crate::{CLUSTER, Desk, HOSTS, UPGRADE, assert_transcript, column, dump, edit, plan};

#[test]
fn the_readme_shows_what_its_command_prints() {
    let readme = include_str!("../../../../README.md");
    let (_, session) = readme.split_once("```console\n$ refit plan ").unwrap();
    let (arguments, shown) = session.split_once("```").unwrap().0.split_once('\n').unwrap();
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    assert_eq!(plan(&checkout, arguments, "").ended_with(0), shown);
}

#[test]
fn plans_read_as_reviewed() {
    let five_hosts = HOSTS.rsplit_once("---\n").unwrap().0;
    let settings =
        edit(&edit(CLUSTER, "containerd kubelet refit", "crio kubelet refit"), "replicas: 2", "replicas: 1");
    let desk = Desk::new().with("five.yaml", five_hosts).with("edited.yaml", settings);
    let image = "--image https://me:hunter2@images.example.com/b.raw?key=hunter2 --checksum https://images.example.com/SUMS";
    for (name, arguments) in [
        ("settled", "--from cluster.yaml hosts.yaml".into()),
        ("no-spare", format!("--from cluster.yaml five.yaml {UPGRADE}")),
        ("no-images", "prod --from cluster.yaml hosts.yaml -n metal3 --to 1.34.3".into()),
        ("image-only", format!("--from cluster.yaml hosts.yaml {image}")),
        ("edited", "--from cluster.yaml hosts.yaml -f edited.yaml -o wide".into()),
        ("markdown", format!("--from cluster.yaml hosts.yaml {UPGRADE} -o markdown")),
    ] {
        assert_transcript(name, desk.plan(&arguments).transcript());
    }
}

#[test]
fn a_dump_of_a_thousand_machines_fits_on_a_page() {
    let ran = Desk::new()
        .with("dump.json", json!(dump::objects(1000)).to_string())
        .plan(&format!("--from dump.json {UPGRADE}"));
    assert!(ran.stdout.lines().all(|line| line.chars().count() <= 105));
    assert_transcript("large", ran.transcript());
}

#[test]
fn json_has_the_promised_fields_and_yaml_says_the_same() {
    let desk = Desk::new();
    let arguments = format!("--from cluster.yaml hosts.yaml {UPGRADE}");
    let report = desk.plan(&format!("{arguments} -o json")).json(0);
    let yaml = desk.plan(&format!("{arguments} -o yaml")).ended_with(0);
    assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), report);

    assert_eq!([&report["summary"]["reimages"], &report["summary"]["wipes"]], [8, 8]);
    let steps = report["steps"].as_array().unwrap().iter();
    let made: Vec<_> = steps.filter(|step| step["action"] == "create").map(|step| &step["version"]).collect();
    assert_eq!(made, [["v1.33.4"; 3].as_slice(), &["v1.34.3"; 5]].concat());

    // The first entry of each list stands for the others.
    let mut sample = report;
    sample
        .as_object_mut()
        .unwrap()
        .values_mut()
        .filter_map(Value::as_array_mut)
        .for_each(|list| list.truncate(1));
    assert_transcript("json", format!("{sample:#}\n"));
}

#[test]
fn lists_are_there_when_they_are_empty() {
    let report = Desk::new().plan("--from cluster.yaml hosts.yaml -o json").json(0);
    for list in ["stages", "steps", "blockers", "warnings"] {
        assert_eq!(report[list], json!([]), "{list}");
    }
    assert_eq!(column(&report["hosts"], "fate"), ["kept"; 5]);
    assert_eq!(report["summary"]["reimages"], 0);
}

#[test]
fn a_blocked_plan_is_printed_and_ends_with_3() {
    let report = Desk::new().plan("--from cluster.yaml hosts.yaml --to v1.31.0 -o json").json(3);
    assert_eq!(column(&report["blockers"], "code"), ["VersionSkew"]);
    assert_eq!(report["summary"]["blocked"], true);
}

#[test]
fn a_host_that_holds_data_blocks_until_that_is_acknowledged() {
    let label = "  name: host-1\n  labels: {refit.cluster.x-k8s.io/holds-data: 'true'}\n";
    let desk = Desk::new().with("hosts.yaml", edit(HOSTS, "  name: host-1\n", label));
    let arguments = format!("--from cluster.yaml hosts.yaml {UPGRADE} -o json");
    assert_eq!(column(&desk.plan(&arguments).json(3)["blockers"], "code"), ["LocalData"]);
    let report = desk.plan(&format!("{arguments} --acknowledge localdata")).json(0);
    assert!(column(&report["warnings"], "code").contains(&"LocalData"));
}

#[test]
fn hosts_are_predicted_unless_refit_reports_on_every_owner() {
    let predicted = |generation: i64| {
        let mut items = dump::objects(5);
        let is_owner =
            |item: &&mut Value| item["kind"] == "KubeadmControlPlane" || item["kind"] == "MachineDeployment";
        for owner in items.iter_mut().filter(is_owner) {
            owner["metadata"]["generation"] = generation.into();
            owner["status"]["conditions"] = json!([dump::condition("Waiting", "False")]);
        }
        let desk = Desk::new().with("dump.json", json!(items).to_string());
        desk.plan("--from dump.json -o json").json(0)["summary"]["hostsPredicted"].take()
    };
    assert_eq!([1, 2].map(predicted), [false, true]);
}

#[test]
fn text_from_files_stays_text() {
    let name = r#""a\e[2J\n| b <img> @team `*c*` ```""#;
    let desk = Desk::new().with("hosts.yaml", edit(HOSTS, "name: host-1\n", &format!("name: {name}\n")));
    let run = |form| desk.plan(&format!("--from cluster.yaml hosts.yaml {UPGRADE} -o {form}")).ended_with(0);
    assert!(run("text").contains("\na [2J | b <img> @team `*c*` ```   reimaged"));

    let markdown = run("markdown");
    assert!(
        markdown.contains(r"| a \[2J \| b \<img\> @&#8288;team \`\*c\*\` \`\`\` | reimaged"),
        "{markdown}"
    );
    assert_eq!(markdown.matches("```").count(), 2);
}

#[test]
fn a_name_of_any_length_fits_in_a_table() {
    let name = "a".repeat(70_000);
    let desk = Desk::new().with("hosts.yaml", edit(HOSTS, "name: host-1\n", &format!("name: {name}\n")));
    assert!(desk.plan(&format!("--from cluster.yaml hosts.yaml {UPGRADE}")).ended_with(0).contains(&name));
}
