//! `refit plan --from`, run as a user runs it. `SNAPSHOTS=overwrite` rewrites the transcripts, to be read.

#![expect(clippy::unwrap_used, reason = "all of this is test code")]

mod dump;
mod files;
mod gitops;
mod in_place;
mod mistakes;
mod output;
mod policy;
mod upstream;

use std::fs;
use std::path::Path;

use serde_json::Value;
use snapbox::cmd::Command;
use tempfile::TempDir;

const CLUSTER: &str = include_str!("../../../../examples/cluster/cluster.yaml");
const HOSTS: &str = include_str!("../../../../examples/cluster/hosts.yaml");
const IMAGES: &str = include_str!("../../../../examples/images.yaml");
const UPGRADE: &str = "--to v1.34.3 --images images.yaml";

/// A directory to run in, which begins with the example as `cluster.yaml`, `hosts.yaml` and `images.yaml`.
struct Desk(TempDir);

struct Ran {
    command: String,
    code: i32,
    stdout: String,
    stderr: String,
}

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        desk.with("cluster.yaml", CLUSTER).with("hosts.yaml", HOSTS).with("images.yaml", IMAGES)
    }

    fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    fn plan(&self, arguments: &str) -> Ran {
        plan(self.0.path(), arguments, "")
    }
}

fn plan(directory: &Path, arguments: &str, input: &str) -> Ran {
    let command = Command::new(env!("CARGO_BIN_EXE_refit")).arg("plan").args(arguments.split_whitespace());
    // Reading this would be an error.
    let command = command.env("KUBECONFIG", directory.join("images.yaml")).env_remove("CLICOLOR_FORCE");
    let command = command.current_dir(directory);
    let done = if input.is_empty() { command } else { command.stdin(input) }.output().unwrap();
    let [stdout, stderr] = [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { command: format!("refit plan {arguments}"), code: done.status.code().unwrap(), stdout, stderr }
}

impl Ran {
    #[track_caller]
    fn ended_with(self, code: i32) -> String {
        assert_eq!(self.code, code, "{}", self.transcript());
        self.stdout
    }

    #[track_caller]
    fn json(self, code: i32) -> Value {
        serde_json::from_str(&self.ended_with(code)).unwrap()
    }

    /// What it says of a mistake, for which it prints no plan.
    #[track_caller]
    fn error(self) -> String {
        assert_eq!((self.code, &*self.stdout), (1, ""), "{}", self.transcript());
        self.stderr
    }

    fn transcript(&self) -> String {
        format!("$ {}\n{}{}? {}\n", self.command, self.stdout, self.stderr, self.code)
    }
}

#[track_caller]
fn assert_transcript(name: &str, text: String) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/plan/transcripts/{name}.txt"));
    snapbox::assert_data_eq!(text, snapbox::Data::read_from(&path, None).raw());
}

/// Replaces the first `old`, which must be there.
#[track_caller]
fn edit(text: &str, old: &str, new: &str) -> String {
    assert!(text.contains(old), "no {old:?}");
    text.replacen(old, new, 1)
}

fn objects(text: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(text).unwrap()
}

/// One field of each entry of a list.
fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|entry| entry[field].as_str().unwrap()).collect()
}
