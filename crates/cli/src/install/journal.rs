//! What an installation keeps in the cluster: the change that is under way, and what it has taken over.
//!
//! Each is one ConfigMap, so that it is there whole or not at all. CRDs are large, so it holds compressed JSON.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use k8s_openapi::ByteString;
use refit_api::keys::label;
use refit_controllers::manager::SYSTEM_NAMESPACE;
use refit_planner::Blocker;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::proposal::Change;
use super::server::{Id, Server, text};

const FORMAT: &str = "1";
const CONTENTS: &str = "contents.json.gz";
const JOURNAL: &str = "refit-install";
const TAKEN_OVER: &str = "refit-taken-over";

/// An object as it was, or `None` if it did not exist.
#[derive(Clone, Serialize, Deserialize)]
pub struct Copy {
    pub id: Id,
    pub object: Option<Value>,
}

impl Copy {
    pub async fn take(server: &Server, id: Id) -> Result<Self> {
        let mut object = server.get(&id).await?;
        let ephemeral = json!({"status": null, "metadata": {"uid": null, "resourceVersion": null, "managedFields": null}});
        object.iter_mut().for_each(|object| json_patch::merge(object, &ephemeral));
        Ok(Self { id, object })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    pub change: Change,
    /// All that the change touches.
    pub previous: Vec<Copy>,
    /// Why the change is being taken back, once it is.
    pub failure: Option<Blocker>,
    /// The run that carries it out. A later one takes it over, and the earlier then stops.
    runner: String,
}

impl Journal {
    pub async fn find(server: &Server) -> Result<Option<Self>> {
        read(server, JOURNAL).await
    }

    pub async fn begin(server: &Server, change: Change) -> Result<Self> {
        let mut previous = Vec::new();
        for id in change.objects.iter().map(Id::of).chain(change.taken.iter().cloned()) {
            if previous.iter().all(|copy: &Copy| copy.id != id) {
                previous.push(Copy::take(server, id).await?);
            }
        }
        let journal = Self { change, previous, failure: None, runner: new_runner() };
        server.create(&config_map(JOURNAL, &journal)?).await?;
        journal.confirm(server).await.map(|()| journal)
    }

    pub async fn adopt(mut self, server: &Server) -> Result<Self> {
        self.runner = new_runner();
        self.save(server).await.map(|()| self)
    }

    pub async fn fail(&mut self, server: &Server, why: Blocker) -> Result<()> {
        self.confirm(server).await?;
        self.failure = Some(why);
        self.save(server).await
    }

    pub async fn end(&self, server: &Server) -> Result<()> {
        self.confirm(server).await?;
        server.delete(&id(JOURNAL)).await
    }

    pub async fn confirm(&self, server: &Server) -> Result<()> {
        ensure!(
            Self::find(server).await?.is_some_and(|stored| stored.runner == self.runner),
            "another `refit install` is at work on this cluster. Remedy: let it finish"
        );
        Ok(())
    }

    async fn save(&self, server: &Server) -> Result<()> {
        let next = config_map(JOURNAL, self)?;
        server.edit(&id(JOURNAL), None, |stored| stored["binaryData"] = next["binaryData"].clone()).await
    }
}

/// Other providers' objects, as they were when refit took their place.
pub struct TakenOver(pub Vec<Copy>);

impl TakenOver {
    pub async fn find(server: &Server) -> Result<Self> {
        Ok(Self(read(server, TAKEN_OVER).await?.unwrap_or_default()))
    }

    /// Adds what a change has taken.
    pub async fn record(server: &Server, journal: &Journal) -> Result<()> {
        let Self(mut all) = Self::find(server).await?;
        let taken = &journal.change.taken;
        all.retain(|copy| !taken.contains(&copy.id));
        all.extend(journal.previous.iter().filter(|copy| taken.contains(&copy.id)).cloned());
        if all.is_empty() { Ok(()) } else { server.apply(&config_map(TAKEN_OVER, &all)?).await }
    }

    pub async fn forget(server: &Server) -> Result<()> {
        server.delete(&id(TAKEN_OVER)).await
    }
}

fn new_runner() -> String {
    format!("{:016x}", fastrand::u64(..))
}

fn head(name: &str) -> Value {
    let metadata =
        json!({"name": name, "namespace": SYSTEM_NAMESPACE, "labels": {label::REFIT.0: label::REFIT.1}});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"format": FORMAT}})
}

fn id(name: &str) -> Id {
    Id::of(&head(name))
}

fn config_map(name: &str, contents: &impl Serialize) -> Result<Value> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::default());
    packer.write_all(&serde_json::to_vec(contents)?)?;
    let mut object = head(name);
    object["binaryData"] = json!({CONTENTS: ByteString(packer.finish()?)});
    Ok(object)
}

async fn read<T: DeserializeOwned>(server: &Server, name: &str) -> Result<Option<T>> {
    server.get(&id(name)).await?.as_ref().map(unpack).transpose()
}

fn unpack<T: DeserializeOwned>(config_map: &Value) -> Result<T> {
    let (id, format) = (Id::of(config_map), text(&config_map["data"]["format"]));
    ensure!(
        format == FORMAT,
        "{id} is of format {format:?}, which this refit cannot read. Remedy: use the refit that wrote it"
    );
    let contents = || {
        let ByteString(packed) = Deserialize::deserialize(&config_map["binaryData"][CONTENTS])?;
        anyhow::Ok(serde_json::from_reader(std::io::BufReader::new(GzDecoder::new(&packed[..])))?)
    };
    contents().ok().with_context(|| {
        format!("{id} is damaged. Remedy: restore it, or delete it and lose the copies that it holds")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_whole_and_no_other_is_guessed_at() {
        let mut stored: Value = serde_json::from_str(include_str!("journal-1.json")).unwrap();
        assert_eq!(json!(unpack::<Journal>(&stored).unwrap()), unpack::<Value>(&stored).unwrap());
        let refusal = |stored: &Value| unpack::<Journal>(stored).err().unwrap().to_string();
        stored["binaryData"][CONTENTS] = json!("AAAA");
        assert!(refusal(&stored).contains("ConfigMap/refit-system/refit-install is damaged"));
        stored["data"]["format"] = json!("2");
        assert!(refusal(&stored).contains("use the refit that wrote it"));
    }
}
