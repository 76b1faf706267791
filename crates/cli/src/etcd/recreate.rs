//! `refit etcd recreate`: what `kubectl create` would do, and each object's owners with their new UIDs.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, DynamicObject, PostParams};
use kube::{Api, ResourceExt};
use refit_api::keys::annotation::HOST_PAUSED;
use refit_controllers::snapshot::{self, OWNERS};
use refit_snapshot::{Digest, OBJECTS};
use serde::Serialize;
use serde_json::Value;

use crate::confirm::Consent;
use crate::output::{self, Format, plain};
use crate::{connect, version};

/// On the Cluster: the SHA-256 of the file, by which a second run knows that it may finish the first one's work.
const SOURCE: &str = "internal.refit.cluster.x-k8s.io/recreated-from";

#[derive(clap::Args)]
pub struct Args {
    /// The folder that the snapshot was extracted into
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
    #[command(flatten)]
    consent: Consent,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    connect: connect::Flags,
}

#[derive(Default, Serialize)]
struct Report {
    created: Vec<String>,
    /// These were left as they are, so a run that failed can be repeated.
    existing: Vec<String>,
}

pub async fn run(args: &Args) -> Result<()> {
    let path = args.from.join(OBJECTS);
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let (mut objects, source) = (parse(&text)?, Digest::of(text.as_bytes()).sha256);
    let Some((kind, cluster)) = objects.first_mut().filter(|(kind, _)| kind.kind == "Cluster") else {
        bail!("{OBJECTS} does not begin with a Cluster. Remedy: extract the snapshot again");
    };
    cluster.annotations_mut().insert(SOURCE.into(), source.clone());
    let kind = kind.clone();
    let (name, namespace) = (cluster.name_any(), cluster.namespace().unwrap_or_default());
    ensure!(
        args.connect.namespace.as_ref().is_none_or(|given| *given == namespace),
        "the objects are of the namespace {namespace}, which the Nodes' provider IDs name. Remedy: leave out -n"
    );
    let client = args.connect.client().await?;
    let api = |kind: &ApiResource| Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, kind);
    let find = async |kind: &ApiResource, name: &str| {
        let found = connect::in_time(api(kind).get_opt(name)).await;
        found.map_err(|why| anyhow!("cannot read {}/{name}: {}", kind.kind, connect::explain(why)))
    };
    let is_unfinished = |it: DynamicObject| {
        it.data["spec"]["paused"] == true && it.annotations().get(SOURCE) == Some(&source)
    };
    ensure!(
        find(&kind, &name).await?.is_none_or(is_unfinished),
        "Cluster/{name} exists here, and would act on Machines of the snapshot's time. Remedy: choose the new \
         management cluster with --context"
    );
    version::ensure_compatible(&client).await?;
    let question = format!("Create {} objects of {namespace}/{name}, paused?", objects.len());
    args.consent.ask(&plain(&question), false)?;

    let (mut report, mut uids) = (Report::default(), HashMap::new());
    for (kind, object) in &objects {
        let title = format!("{}/{}", kind.kind, object.name_any());
        let (stored, list) = match find(kind, &object.name_any()).await? {
            Some(existing) => (existing, &mut report.existing),
            None => {
                let owned = with_owners(object, &uids).with_context(|| format!("cannot create {title}"))?;
                let params =
                    PostParams { field_manager: Some(connect::FIELD_MANAGER.into()), dry_run: false };
                let created = connect::in_time(api(kind).create(&params, &owned)).await.map_err(|why| {
                    anyhow!(
                        "cannot create {title}: {}. Remedy: mend that, and run this again",
                        connect::explain(why)
                    )
                })?;
                (created, &mut report.created)
            }
        };
        uids.insert(title.clone(), stored.uid().unwrap_or_default());
        list.push(title);
    }
    let text = || {
        let (created, existing) = (report.created.len(), report.existing.len());
        format!(
            "Created {created} objects; {existing} were there already.\nThe Cluster is paused. Leave it so if any \
             machine has been replaced since the snapshot, or hosts in use would be wiped.\nThe old management \
             cluster must be off. Each free host is paused too: see that it is still free, and then remove its \
             annotation\n{HOST_PAUSED}.\n"
        )
    };
    output::print(&args.output.render(&report, text)?)
}

fn parse(text: &str) -> Result<Vec<(ApiResource, DynamicObject)>> {
    let kinds: Vec<_> = snapshot::kinds().into_iter().chain([ApiResource::erase::<Secret>(&())]).collect();
    // One by one, since the parser limits how many documents a text may have.
    let documents = text.strip_prefix("---\n").unwrap_or(text).split("\n---\n").enumerate();
    let parse = |(index, document): (usize, &str)| {
        // The parser's own words might quote a Secret.
        let unknown = || anyhow!("document {} of {OBJECTS} is not an object of a snapshot", index + 1);
        let value: Value = serde_saphyr::from_str(&format!("{document}\n")).map_err(|_| unknown())?;
        let is_its =
            |kind: &&ApiResource| value["kind"] == kind.kind && value["apiVersion"] == kind.api_version;
        let kind = kinds.iter().find(is_its).ok_or_else(unknown)?;
        Ok((kind.clone(), serde_json::from_value(value).map_err(|_| unknown())?))
    };
    documents.map(parse).collect()
}

fn with_owners(object: &DynamicObject, uids: &HashMap<String, String>) -> Result<DynamicObject> {
    let mut object = object.clone();
    let Some(owners) = object.annotations_mut().remove(OWNERS) else { return Ok(object) };
    for mut owner in serde_json::from_str::<Vec<OwnerReference>>(&owners)? {
        let title = format!("{}/{}", owner.kind, owner.name);
        owner.uid =
            uids.get(&title).with_context(|| format!("its owner {title} does not come before it"))?.clone();
        object.owner_references_mut().push(owner);
    }
    Ok(object)
}
