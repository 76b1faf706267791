//! The objects that plans are made from, out of a management cluster or out of files.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use refit_api::cluster::{Cluster, MachineDeployment};
use refit_api::control_plane::KubeadmControlPlane;
use refit_controllers::survey;
use refit_planner::inventory::is;
use refit_planner::{Blocker, Code, words};
use serde_json::Value;

use super::Request;
use crate::manifests::{self, Intake, Manifest, Purpose};

/// One namespace's objects, at their stored versions.
#[derive(Default)]
pub(super) struct Namespace {
    pub objects: Vec<Value>,
    pub edited: Vec<Value>,
    /// Offline, the owners as their files have them: with no defaults, and maybe with no namespace.
    pub written: Vec<Value>,
    pub warnings: Vec<Blocker>,
}

pub(super) struct Source {
    pub namespaces: BTreeMap<String, Namespace>,
    /// Of the files.
    pub warnings: Vec<Blocker>,
    /// The one namespace that was looked in.
    pub scope: Option<String>,
    /// Kinds that this account may not list.
    pub refused: Vec<String>,
    /// When the plans begin, if not now.
    pub at: Option<Timestamp>,
}

impl Source {
    pub async fn live(request: &Request, client: &Client, everywhere: bool) -> Result<Self> {
        let mut intake = Intake::default();
        let mut edited = read(&request.edited, Purpose::Edit, &mut intake)?;
        let home = request.connect.namespace.clone().or_else(|| only(named_namespaces(&edited)));
        let home = home.unwrap_or_else(|| client.default_namespace().into());
        place(&mut edited, Some(&home))?;

        let scope = (!everywhere).then_some(home);
        let survey::Listing { objects, refused } = survey::listing(client, scope.as_deref()).await?;
        Ok(Self { refused, ..Self::gather(objects, edited, intake, scope)? })
    }

    pub fn offline(request: &Request, from: &[PathBuf], everywhere: bool) -> Result<Self> {
        let mut intake = Intake::default();
        let mut base = read(from, Purpose::State, &mut intake)?;
        let mut edited = read(&request.edited, Purpose::Edit, &mut intake)?;
        let kept: Vec<_> = edited.iter().map(|manifest| key(&manifest.object)).collect();
        drop_unchanged(&mut edited, &base);
        base.retain(|manifest| manifests::is_known(&manifest.object));
        let owners = base.iter().map(|manifest| &manifest.object).filter(|object| is_owner(object));
        let written: Vec<_> = owners.cloned().collect();

        let named = Some(named_namespaces(&base)).filter(|named| !named.is_empty());
        let named = named.unwrap_or_else(|| named_namespaces(&edited));
        let own = if named.is_empty() { Some("default".into()) } else { only(named) };
        let home = request.connect.namespace.clone().or(own);
        place(&mut base, home.as_deref())?;
        place(&mut edited, home.as_deref())?;
        intake.admit(&mut base, Purpose::State, |_| None)?;

        let scope = request.connect.namespace.clone().filter(|_| !everywhere);
        let objects = base.into_iter().map(|manifest| manifest.object).collect();
        let mut source = Self::gather(objects, edited, intake, scope)?;
        for owner in written {
            let name = namespace(&owner).or(home.as_deref()).unwrap_or_default();
            if let Some(namespace) = source.namespaces.get_mut(name) {
                namespace.written.push(owner);
            }
        }
        let checkouts = [from, &request.edited].iter().all(|paths| paths.iter().any(|path| path.is_dir()));
        for (name, namespace) in &mut source.namespaces {
            namespace.take_resources();
            namespace.find_strays();
            if checkouts {
                let here = kept.iter().filter(|(own, _)| own.as_ref().or(home.as_ref()) == Some(name));
                namespace.prune(&here.map(|(_, title)| title.clone()).collect());
            }
        }
        Ok(source)
    }

    fn gather(
        objects: Vec<Value>,
        mut edited: Vec<Manifest>,
        mut intake: Intake,
        scope: Option<String>,
    ) -> Result<Self> {
        let by_key: BTreeMap<_, _> = objects.iter().map(|object| (key(object), object)).collect();
        intake.admit(&mut edited, Purpose::Edit, |new| by_key.get(&key(new)).copied())?;

        let mut namespaces = BTreeMap::<_, Namespace>::new();
        let wanted = |object: &Value| scope.is_none() || namespace(object) == scope.as_deref();
        let name = |object: &Value| namespace(object).unwrap_or_default().to_owned();
        for object in objects.into_iter().filter(wanted) {
            namespaces.entry(name(&object)).or_default().objects.push(object);
        }
        let mut warnings = intake.into_warnings();
        let (near, astray): (Vec<_>, Vec<_>) = edited.into_iter().partition(|manifest| {
            wanted(&manifest.object) && namespaces.contains_key(&name(&manifest.object))
        });
        if let Some(first) = astray.iter().find(|manifest| manifests::is_known(&manifest.object)) {
            let cause = format!("it is in the namespace {}, where nothing is planned", name(&first.object));
            let remedy = "check its namespace and -n, or plan all namespaces with -A";
            let any_near = near.iter().any(|manifest| manifests::is_known(&manifest.object));
            ensure!(any_near || namespaces.is_empty(), "{}: {cause}. Remedy: {remedy}.", first.origin);
            warnings.push(Blocker::new(Code::NotChecked, first.origin.title(), cause, remedy));
        }
        for Manifest { object, .. } in near {
            namespaces.entry(name(&object)).or_default().edited.push(object);
        }
        Ok(Self { namespaces, warnings, scope, refused: Vec::new(), at: None })
    }

    /// Takes the edited policies to be in force. Not for a plan that is to be applied: no stage carries them.
    pub fn with_policies(mut self) -> Self {
        self.namespaces.values_mut().for_each(Namespace::take_policies);
        self
    }

    /// Fails unless some Cluster is meant.
    pub fn check(&self, wanted: Option<&str>) -> Result<()> {
        let names: Vec<_> = self.namespaces.values().flat_map(Namespace::clusters).collect();
        let place = self.scope.as_ref().map(|name| format!(" in the namespace {name}")).unwrap_or_default();
        match wanted {
            _ if names.is_empty() => {
                bail!("there is no Cluster{place}. Remedy: check -n, and the files or the context.")
            }
            Some(wanted) if !names.contains(&wanted) => {
                let meant = manifests::closest(wanted, names.iter().copied());
                let choice = meant.map_or_else(|| words::list(&names), String::from);
                bail!("there is no Cluster/{wanted}{place}. Remedy: name one that there is: {choice}.")
            }
            _ => Ok(()),
        }
    }
}

impl Namespace {
    /// Their names, in order.
    pub fn clusters(&self) -> BTreeSet<&str> {
        self.objects.iter().filter(|object| is::<Cluster>(object)).map(name).collect()
    }
}

fn read(paths: &[PathBuf], purpose: Purpose, intake: &mut Intake) -> Result<Vec<Manifest>> {
    let manifests = intake.convert(manifests::read(paths)?, purpose)?;
    let names = || words::list(paths.iter().map(|path| path.display()));
    ensure!(
        paths.is_empty() || !manifests.is_empty(),
        "{}: the input holds no objects. Remedy: check the path, or the command that made it.",
        names()
    );
    Ok(manifests)
}

/// A journey warns of objects that it cannot compare, and files can be. It needs Clusters and owners even
/// when they are unchanged, to see what is missing.
fn drop_unchanged(edited: &mut Vec<Manifest>, base: &[Manifest]) {
    if !edited.is_empty() {
        let same: HashSet<_> = base.iter().map(|manifest| &manifest.object).collect();
        edited.retain(|Manifest { object, .. }| {
            is_owner(object) || is::<Cluster>(object) || !same.contains(object)
        });
    }
}

fn named_namespaces(manifests: &[Manifest]) -> BTreeSet<&str> {
    let ours = manifests.iter().map(|manifest| &manifest.object).filter(|object| manifests::is_known(object));
    ours.filter_map(namespace).collect()
}

fn only(names: BTreeSet<&str>) -> Option<String> {
    names.first().filter(|_| names.len() == 1).map(|name| name.to_string())
}

/// Gives a namespace to our objects that name none.
fn place(manifests: &mut [Manifest], home: Option<&str>) -> Result<()> {
    for Manifest { object, origin } in manifests.iter_mut().filter(|it| namespace(&it.object).is_none()) {
        match (home, object.get("metadata").is_some_and(Value::is_object)) {
            (Some(home), true) => object["metadata"]["namespace"] = home.into(),
            (None, _) if manifests::is_known(object) => {
                bail!(
                    "{origin}: it has no namespace, and the others have several. Remedy: give it one, or pass -n."
                )
            }
            _ => {}
        }
    }
    Ok(())
}

pub(super) fn is_owner(object: &Value) -> bool {
    is::<MachineDeployment>(object) || is::<KubeadmControlPlane>(object)
}

fn namespace(object: &Value) -> Option<&str> {
    object["metadata"]["namespace"].as_str().filter(|name| !name.is_empty())
}

pub(super) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// `Kind/name`.
pub(super) fn title(object: &Value) -> String {
    format!("{}/{}", object["kind"].as_str().unwrap_or_default(), name(object))
}

fn key(object: &Value) -> (Option<String>, String) {
    (namespace(object).map(String::from), title(object))
}
