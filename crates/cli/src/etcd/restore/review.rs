//! What is checked and shown before a restore, and the operator's word for it.

use anyhow::{Result, anyhow, bail};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client};
use refit_api::conditions::{self, Conditions};
use refit_controllers::snapshot::PKI;
use refit_planner::inventory::Inventory;
use refit_planner::restore::{Fate, Outlook, Restore};
use refit_planner::{Blocker, Code, words};
use refit_snapshot::{Digest, Manifest, Summary};

use crate::connect;
use crate::output::{self, BAD, BOLD, plain};

/// That the snapshot is this cluster's, and that the cluster is not the one that refit runs in.
pub async fn check_authorities(client: &Client, cluster: &str, manifest: &Manifest) -> Result<()> {
    let (secrets, maps) = (
        Api::<Secret>::default_namespaced(client.clone()),
        Api::<ConfigMap>::default_namespaced(client.clone()),
    );
    let unread = |object: &str, error| anyhow!("cannot read {object}: {}", connect::explain(error));
    let root = connect::in_time(maps.get_opt("kube-root-ca.crt")).await;
    let root = root.map_err(|error| unread("ConfigMap/kube-root-ca.crt", error))?;
    let own_authorities = root.and_then(|map| map.data?.remove("ca.crt")).unwrap_or_default();
    for (purpose, certificate, key) in PKI {
        let name = format!("{cluster}-{purpose}");
        let object = format!("Secret/{name}");
        let secret =
            connect::in_time(secrets.get_opt(&name)).await.map_err(|error| unread(&object, error))?;
        let mut data = secret.and_then(|secret| secret.data).unwrap_or_default();
        let public = data.remove("tls.crt").unwrap_or_default().0;
        // Anyone who can write to the store could make a snapshot that has only the right certificates.
        let private = data.get("tls.key").filter(|pem| !pem.0.is_empty()).map(|pem| (key, &pem.0));
        let mut halves = [(certificate, &public)].into_iter().chain(private);
        if let Some((path, _)) =
            halves.find(|(path, pem)| manifest.files.get(*path) != Some(&Digest::of(pem)))
        {
            let message = format!(
                "it is missing or differs from {path} in {}, which is then another cluster's snapshot",
                manifest.summary.name
            );
            let remedy = "choose a snapshot of this cluster, or create the Secret from the snapshot's file";
            bail!(Blocker::new(Code::CertificatesMissing, object, message, remedy));
        }
        if purpose == "ca" && own_authorities.contains(String::from_utf8_lossy(&public).trim()) {
            let message = "it manages itself, so refit would go off with its control plane";
            let remedy = "move its objects to another management cluster, or restore it by hand";
            bail!(Blocker::new(Code::InvalidSpec, format!("Cluster/{cluster}"), message, remedy));
        }
    }
    Ok(())
}

pub fn text(
    inventory: &Inventory,
    summary: &Summary,
    outlook: &Outlook,
    earlier: Option<&Restore>,
    now: Timestamp,
) -> String {
    let Summary { name, cluster, kubernetes_version, etcd_version, revision, taken, .. } = summary;
    let heading = plain(&format!("Restore {cluster} from {name}"));
    let facts = plain(&format!(
        "Verified. Kubernetes {kubernetes_version}, etcd {etcd_version}, revision {revision}."
    ));
    let mut text = format!("{BOLD}{heading}{BOLD:#}\n{facts}\n\n");

    let (workers, others): (Vec<_>, Vec<_>) =
        outlook.seats.iter().partition(|seat| seat.fate == Fate::Worker);
    let cell = |name: &Option<String>| name.clone().unwrap_or_else(|| "-".into());
    let rows = others.iter().map(|seat| vec![cell(&seat.host), cell(&seat.machine), seat.fate.to_string()]);
    let heading = ["HOST", "MACHINE", "WHAT HAPPENS"].map(String::from).to_vec();
    text += &output::table(&[heading].into_iter().chain(rows).collect::<Vec<_>>());
    if !workers.is_empty() {
        text += &format!(
            "{} will run on, with the pods that the snapshot knows of.\n",
            words::count(workers.len(), "worker")
        );
    }

    let age = words::age(*taken, now);
    text += &format!(
        "\nLost: all that was written to the cluster's API since {taken:.0}, {age} ago. Volumes are not rolled back.\n"
    );
    let replaces = earlier.map(|it| format!("This replaces the restore of {}.", it.snapshot.name));
    for note in replaces.iter().chain(&outlook.notes) {
        text += &(plain(note) + "\n");
    }
    if outlook.restore.give_up.is_some() {
        text += &format!(
            "{BAD}There is no spare host. Once one is wiped, the restore cannot be called off.{BAD:#}\n"
        );
    }
    if inventory.cluster.is_true(conditions::REMOTE_CONNECTION_PROBE) {
        text += &format!(
            "{BAD}WARNING: THIS CLUSTER STILL ANSWERS. A restore switches off its working control plane.{BAD:#}\n"
        );
    }
    text
}
