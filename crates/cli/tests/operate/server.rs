//! A small API server on loopback, with no controller behind it: tests move its objects themselves.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::site::Site;

#[derive(Default)]
pub struct State {
    pub site: Site,
    /// Each request that changed something: its method, its path from the plural on, and its body.
    pub writes: Vec<(String, Value)>,
    /// The status with which every request for a plural is refused.
    pub refusals: Vec<(&'static str, u16)>,
    /// While this is set, connections are dropped.
    pub down: bool,
    /// How many patches are yet to lose to another writer.
    pub races: usize,
    pub lists: usize,
    pub watches: usize,
}

pub struct Server {
    shared: Arc<(Mutex<State>, Condvar)>,
    pub folder: TempDir,
}

impl Server {
    pub fn start(site: Site) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let folder = tempfile::tempdir().unwrap();
        let context = |name: &str| json!({"name": name, "context": {"cluster": "it", "namespace": name}});
        let kubeconfig = json!({
            "clusters": [{"name": "it", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
            "contexts": [context("metal3"), context("elsewhere")],
            "current-context": "metal3",
        });
        std::fs::write(folder.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
        let shared = Arc::new((Mutex::new(State { site, ..State::default() }), Condvar::new()));
        let theirs = shared.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = theirs.clone();
                thread::spawn(move || serve(&shared, stream));
            }
        });
        Self { shared, folder }
    }

    pub fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.shared.0.lock().unwrap());
        self.shared.1.notify_all();
        result
    }

    pub fn wait_until(&self, holds: impl Fn(&State) -> bool) {
        let waited =
            self.shared.1.wait_timeout_while(self.shared.0.lock().unwrap(), crate::PATIENCE, |it| !holds(it));
        assert!(!waited.unwrap().1.timed_out(), "the server waited in vain");
    }

    /// The requests that have changed something since the last call.
    pub fn writes(&self) -> Vec<(String, Value)> {
        self.with(|state| std::mem::take(&mut state.writes))
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(crate::REFIT);
        command
            .args(line.split_whitespace())
            .env_clear()
            .env("KUBECONFIG", self.folder.path().join("kubeconfig"));
        command.stdin(Stdio::null());
        command
    }
}

fn serve(shared: &(Mutex<State>, Condvar), mut stream: TcpStream) -> Option<()> {
    let mut reader = BufReader::new(stream.try_clone().ok()?);
    let head: Vec<_> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    let body = serde_json::from_slice(&body).unwrap_or_default();

    let (method, target) = head.first()?.strip_suffix(" HTTP/1.1")?.split_once(' ')?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let parts: Vec<_> = path.split('/').skip(if path.starts_with("/apis/") { 4 } else { 3 }).collect();
    let (namespace, parts) = match parts.as_slice() {
        ["namespaces", namespace, rest @ ..] => (Some(*namespace), rest),
        all => (None, all),
    };
    let (plural, name) = (*parts.first()?, parts.get(1).copied());
    let wanted = |object: &Value| {
        object["kind"].as_str().is_some_and(|kind| (kind.to_lowercase() + "s").replace("ys", "ies") == plural)
            && namespace.is_none_or(|namespace| object["metadata"]["namespace"] == namespace)
            && name.is_none_or(|name| object["metadata"]["name"] == name)
    };

    let mut state = shared.0.lock().ok().filter(|state| !state.down)?;
    let refusal = state.refusals.iter().find(|(refused, _)| *refused == plural).map(|(_, code)| *code);
    let head = |code: u16| {
        format!("HTTP/1.1 {code} -\r\nConnection: close\r\nContent-Type: application/json\r\n\r\n")
    };
    if query.contains("watch=true") && refusal.is_none() {
        let since = query.split('&').find_map(|pair| pair.strip_prefix("resourceVersion="));
        let mut seen: usize = since?.parse().ok()?;
        stream.write_all(head(200).as_bytes()).ok()?;
        state.watches += 1;
        shared.1.notify_all();
        while !state.down {
            for event in state.site.events[seen..].iter().filter(|event| wanted(&event["object"])) {
                writeln!(stream, "{event}").ok()?;
            }
            seen = state.site.events.len();
            state = shared.1.wait(state).ok()?;
        }
        return None;
    }
    let found: Vec<_> = state.site.objects.iter().filter(|object| wanted(object)).cloned().collect();
    let answer = match (refusal, method, name) {
        (Some(code), ..) => Err(code),
        (_, "GET", None) => {
            state.lists += 1;
            Ok(json!({"metadata": {"resourceVersion": state.site.events.len().to_string()}, "items": found}))
        }
        (_, "GET", _) => found.first().cloned().ok_or(404),
        _ if plural == "selfsubjectreviews" => {
            Ok(json!({"metadata": {}, "status": {"userInfo": {"username": "on-call"}}}))
        }
        _ if query.contains("dryRun") => Ok(body),
        _ => state
            .write(method, found.first(), &body)
            .inspect(|_| state.writes.push((format!("{method} {}", parts.join("/")), body))),
    };
    shared.1.notify_all();
    let status = |code| json!({"kind": "Status", "status": "Failure", "code": code, "message": "refused", "reason": reason(code)});
    let (code, answer) = answer.map_or_else(|code| (code, status(code)), |answer| (200, answer));
    write!(stream, "{}{answer}", head(code)).ok()
}

fn reason(code: u16) -> &'static str {
    if code == 404 { "NotFound" } else { "Other" }
}

impl State {
    fn write(&mut self, method: &str, found: Option<&Value>, body: &Value) -> Result<Value, u16> {
        if method == "POST" {
            return Ok(self.site.put(body.clone()));
        }
        let found = found.ok_or(404u16)?;
        let mut expected = ["metadata", "preconditions"]
            .iter()
            .flat_map(|part| ["uid", "resourceVersion"].map(|key| (key, &body[part][key])));
        if expected.any(|(key, value)| !value.is_null() && *value != found["metadata"][key]) {
            return Err(409);
        }
        let title =
            format!("{}/{}", found["kind"].as_str().unwrap(), found["metadata"]["name"].as_str().unwrap());
        if let Some(left) = self.races.checked_sub(1) {
            self.races = left;
            self.site.edit(&title, json!({}));
            return Err(409);
        }
        match method {
            "DELETE" if found["kind"] == "Machine" => self.site.delete(&title, "WaitingForPreTerminateHook"),
            "DELETE" => self.site.remove(&title),
            _ => self.site.edit(&title, body.clone()),
        }
        Ok(found.clone())
    }
}
