//! Updates in place on real hosts, with the agent in its pod.

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use refit_api::keys::label;
use refit_e2e::bed::{Bed, NEW, Shape};
use refit_e2e::lab::{self, KUBELET_PROGRAMS, Supplies};
use refit_e2e::runner::Scenario;
use refit_e2e::{scenario, tools};
use refit_planner::in_place::Mark;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::health::check_health;
use crate::in_place::identities;
use crate::replaced::Pool;
use crate::steps::{came_and_went, node_is, says};
use crate::updates::{is_tidy, label_node};

pub fn scenarios() -> Vec<Scenario> {
    let all = [
        scenario!(d1_a_package_that_needs_a_reboot_is_installed_on_one_node_at_a_time),
        scenario!(d6_a_lone_host_goes_to_the_next_minor_in_place),
    ];
    all.map(Scenario::only_in_lab).into()
}

/// The agent knows this name as one that needs a reboot.
const PACKAGE: &str = "linux-firmware";

/// Builds two versions of the package, and a flat repository that has the second as a security fix.
const BUILD: &str = r#"
set -e
for version in 1 2; do
  mkdir -p tree/DEBIAN tree/opt
  chmod 755 tree/DEBIAN
  printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: lab\nDescription: lab\n' "$0" $version >tree/DEBIAN/control
  echo $version >tree/opt/firmware
  dpkg-deb --root-owner-group --build tree $version.deb
done
measure() { echo "$(sha256sum <"$1" | cut -c -64) $(wc -c <"$1")"; }
{ cat tree/DEBIAN/control; printf 'Filename: 2.deb\nSHA256: %s\nSize: %s\n' $(measure 2.deb); } >Packages
printf 'Suite: lab-security\nDate: Wed, 01 Jan 2025 00:00:00 UTC\nSHA256:\n %s Packages\n' "$(measure Packages)" >Release
"#;

async fn d1_a_package_that_needs_a_reboot_is_installed_on_one_node_at_a_time(bed: Bed) -> Result<()> {
    let _agent = bed.create_cluster_with_agent(Shape::new(3, 1, 0)).await?;
    let (before, supplies, rack) = (bed.view(), Supplies::serve(&NEW).await?, bed.rack::<lab::Rack>()?);
    let folder = supplies.scratch.path();
    tools::output(Command::new("sh").args(["-c", BUILD, PACKAGE]).current_dir(folder)).await?;
    for name in ["1.deb", "2.deb", "Packages", "Release"] {
        supplies.files.publish(name, &folder.join(name)).await?;
    }
    let nodes = bed.nodes().await?;
    let hosts: Vec<_> = nodes.iter().map(ResourceExt::name_any).collect();
    let (url, first) = (supplies.files.url("").replace("images/", ""), supplies.files.url("1.deb"));
    for host in &hosts {
        supplies.import_agent(rack, host).await?;
        let repository = format!("deb [trusted=yes] {url}images /");
        let script = format!(
            "set -e; rm -f /etc/apt/sources.list.d/*; echo '{repository}' >/etc/apt/sources.list
            curl -fsS -o /tmp/1.deb {first}; dpkg --install /tmp/1.deb"
        );
        rack.exec(host, &script).await?;
    }
    let story = async {
        bed.govern(json!({"budget": 3, "updater": {"image": Supplies::AGENT_IMAGE}})).await?;
        for host in &hosts {
            let keys = [label::UPDATES_AVAILABLE, label::SECURITY_FIX, label::REBOOT_NEEDED];
            let labelled = |node: &Value| keys.iter().all(|key| node["metadata"]["labels"][key] == "true");
            node_is(&bed, host, "is labelled", labelled).await?;
        }
        let waiting = bed.ledger_is("all are behind", |ledger| ledger.backlog.len() == hosts.len()).await?;
        ensure!(waiting.is_at_rest(), "an update has begun with no go-ahead");
        says(bed.refit_line("status", 0).await?, &["security fix", "not approved"])?;

        check_health(&bed, Pool::Workers, json!({})).await?;
        bed.observer.mark().await?;
        let _one = bed.always("one member is out at most", |view| {
            view.control_plane_machines().iter().filter(|machine| Mark::of(machine).is_some()).count() <= 1
        });
        for host in &hosts {
            label_node(&bed, host, label::UPDATE_APPROVED, Some("true")).await?;
        }
        for left in (0..hosts.len()).rev() {
            let ledger =
                bed.ledger_is("another is done", |it| it.backlog.len() <= left || it.halt.is_some()).await?;
            ledger.halt.map_or(Ok(()), Err)?;
        }
        bed.ledger_is("the run has ended", |ledger| ledger.is_at_rest()).await?;
        for (host, was) in hosts.iter().zip(&nodes) {
            is_tidy(&bed, host).await?;
            let old_boot = &json!(was)["status"]["nodeInfo"]["bootID"];
            let is_clear = |node: &Value| {
                let keys = [
                    label::UPDATES_AVAILABLE,
                    label::SECURITY_FIX,
                    label::REBOOT_NEEDED,
                    label::UPDATE_STARTED,
                ];
                node["status"]["nodeInfo"]["bootID"] != *old_boot
                    && keys.iter().all(|key| node["metadata"]["labels"][key].is_null())
            };
            node_is(&bed, host, "has rebooted, and its labels are cleared", is_clear).await?;
            ensure!(rack.exec(host, "cat /opt/firmware").await?.trim() == "2", "{host} lacks the update");
        }
        ensure!(identities(&bed.settled().await?) == identities(&before), "a Machine has changed");
        came_and_went(&bed, (0, 0)).await
    };
    with_logs(rack, &hosts, story.await).await
}

async fn d6_a_lone_host_goes_to_the_next_minor_in_place(bed: Bed) -> Result<()> {
    let before = bed.create_cluster(Shape::new(1, 0, 0)).await?;
    let (supplies, rack) = (Supplies::serve(&NEW).await?, bed.rack::<lab::Rack>()?);
    let host = bed.nodes().await?.first().context("there is no Node")?.name_any();
    supplies.import_agent(rack, &host).await?;
    supplies.import_control_plane(rack, &host).await?;
    let _web = bed.deploy_web().await?;
    let pods = async || {
        let web = async |client| {
            let pods = Api::<Pod>::namespaced(client, "default").list(&ListParams::default()).await?;
            Ok(pods.iter().map(ResourceExt::uid).collect::<Vec<_>>())
        };
        bed.in_workload("the pods are listed", web).await
    };
    let mut binaries = json!({"version": NEW.to_string()});
    for name in KUBELET_PROGRAMS {
        let (url, sum) =
            (supplies.files.url(name), format!("curl -fsS {}.sha256sum", supplies.files.url(name)));
        binaries[name] = json!({"url": url, "sha256": rack.exec(&host, &sum).await?.split(' ').next()});
    }
    let story = async {
        let updater = json!({"image": Supplies::AGENT_IMAGE, "allowOutage": true, "binaries": [binaries]});
        bed.govern(json!({"method": "InPlace", "updater": updater})).await?;
        let (journey, pods_before) = (bed.journey(&[NEW], "a").await?, pods().await?);
        let plan = bed.refit(&journey.after(&["plan", "-o", "json"])).await?.json(3)?;
        ensure!(plan["blockers"][0]["code"] == "DisruptionBudget", "{}", plan["blockers"]);

        bed.edit_policy(json!({"updater": {"drain": "Skip"}})).await?;
        bed.observer.mark().await?;
        says(bed.refit(&journey.after(&["apply", "--yes"])).await?.ended_with(0)?, &["1 upgrade in place"])?;
        let view = bed.settled().await?;
        ensure!(identities(&view) == identities(&before), "the Machine or its host has changed");
        ensure!(view.machines[0].spec.parsed_version() == Some(NEW), "the Machine is not at {NEW}");
        ensure!(bed.kubelet_versions().await?[&host] == NEW.to_string(), "the kubelet is not at {NEW}");
        ensure!(
            bed.workload().await?.apiserver_version().await?.git_version == NEW.to_string(),
            "nor is the API"
        );
        ensure!(pods().await? == pods_before, "pods were evicted");
        is_tidy(&bed, &host).await?;
        came_and_went(&bed, (0, 0)).await
    };
    with_logs(rack, std::slice::from_ref(&host), story.await).await
}

async fn with_logs(rack: &lab::Rack, hosts: &[String], outcome: Result<()>) -> Result<()> {
    let Err(error) = outcome else { return Ok(()) };
    let mut logs = String::new();
    for host in hosts {
        let tails =
            "tail -n 25 /var/log/pods/*refit-updater*/*/* /var/lib/refit-agent/updates/*/*.log || true";
        logs += &format!("\n\n{host}:\n{}", rack.exec(host, tails).await.unwrap_or_default());
    }
    Err(anyhow!("{error:#}{logs}"))
}
