//! Reads Kubernetes manifests as kubectl would, and writes them so that it reads the same again.
//!
//! [`read`] takes any objects. [`Intake`] then does for those of a plan what the API server would.

mod fields;
mod files;
mod intake;
mod kinds;
mod origin;
mod syntax;
mod variables;

use std::path::PathBuf;

use anyhow::{Result, bail};
pub use refit_planner::words::closest;
use serde_json::Value;

use self::files::File;
pub use self::intake::{Intake, Purpose};
pub use self::kinds::{is_known, typed};
pub use self::origin::{Mistake, Origin};
pub use self::variables::unfilled;
use crate::output::plain;

/// An object that has an `apiVersion` and a `kind`.
pub struct Manifest {
    pub object: Value,
    pub origin: Origin,
}

/// The objects in files of YAML or JSON, in directories of such files, or on standard input for `-`.
/// A List gives its items.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    for file in files::read(paths)? {
        for (document, origin) in syntax::documents(&file.name, &file.text)? {
            collect(document, origin, &file, &mut manifests)?;
        }
    }
    Ok(manifests)
}

/// The documents of a file that holds something other than objects.
pub fn documents(path: PathBuf) -> Result<Vec<(Value, Origin)>> {
    let mut documents = Vec::new();
    for file in files::read(&[path])? {
        documents.extend(syntax::documents(&file.name, &file.text)?);
    }
    Ok(documents)
}

fn collect(mut object: Value, origin: Origin, file: &File, all: &mut Vec<Manifest>) -> Result<()> {
    // As kubectl does, this goes by the items more than by the kind.
    let (items, origin) = if object["kind"] == "List" || object["items"].is_array() {
        (object["items"].take(), origin.within("items"))
    } else if object.is_array() && object[0]["kind"].is_string() {
        (object, origin)
    } else {
        all.extend(identify(object, origin, file)?);
        return Ok(());
    };
    match items {
        Value::Array(items) => (items.into_iter().enumerate())
            .filter(|(_, item)| !item.is_null())
            .try_for_each(|(index, item)| collect(item, origin.within(index), file, all)),
        Value::Null => Ok(()),
        _ => bail!("{origin}: the items of this List are not a list. Remedy: begin each with `- `."),
    }
}

fn identify(mut object: Value, origin: Origin, file: &File) -> Result<Option<Manifest>> {
    // kustomize lets its own file go without these.
    if let Some(fields) = object.as_object_mut().filter(|_| file.is_kustomization()) {
        fields.entry("apiVersion").or_insert("kustomize.config.k8s.io/v1beta1".into());
        fields.entry("kind").or_insert("Kustomization".into());
    }
    let [api_version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str());
    let (Some(_), Some(kind)) = (api_version, kind) else {
        // A repository also holds Helm values and the like, but half of one of our objects is a mistake.
        if file.listed && !kinds::resembles_ours(api_version, kind) {
            return Ok(None);
        }
        bail!("{origin}: this is not a Kubernetes object. Remedy: give it an apiVersion and a kind.");
    };
    let title = match object["metadata"]["name"].as_str() {
        Some(name) => format!("{kind}/{name}"),
        None => kind.into(),
    };
    Ok(Some(Manifest { origin: origin.titled(plain(&title)), object }))
}

impl Manifest {
    /// Whether this configures kustomize, and is no object of a cluster.
    pub fn is_kustomization(&self) -> bool {
        self.object["apiVersion"]
            .as_str()
            .is_some_and(|version| version.starts_with("kustomize.config.k8s.io/"))
    }
}

/// One YAML document.
pub fn to_yaml(object: &Value) -> Result<String> {
    // A command stays on one line, as it was written.
    let options = serde_saphyr::ser_options! { folded_wrap_chars: files::LONGEST_FILE };
    Ok(serde_saphyr::to_string_with_options(object, options)?)
}
