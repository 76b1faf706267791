//! The script that restores etcd, as user data delivers it. openssl and sha256sum are real, and the rest stand in.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use refit_kubeadm::user_data::restore::{Source, seal};

use super::*;

/// Valid in a URL, and meaningful to a shell, sed, YAML or Jinja.
const URL: &str = "https://store/a?b=$(touch${IFS}pwned)&c=`id`;'{{x}}'#{%y%}&1";

/// Functions, since a program that was just written cannot be run while another test forks.
const HOST: &str = r#"
shared='log() { echo "$*" >>"$HOME/calls"; }
tool() {
  case " $TOOLS " in *" $1 "*) ;; *) return 127 ;; esac
  [ "$4" != --help ] || { echo --bump-revision; return; }
  log "$@"
  mkdir -p "$6/member" && cp "$4" "$6/member/db"
}'
eval "$shared"
sleep() { :; }
systemctl() { log systemctl "$@"; }
podman() { return 127; }
kubeadm() {
  log kubeadm "$1" "$2" "$3"
  [ "$3" != etcd ] || printf '    - --data-dir=%s\n    - --initial-advertise-peer-urls=https://[fd00::1]:2380\n    - --name=n\n    image: r/etcd:1\n' "$HOME/var lib"
  [ "$2" != --config ] || cmp "$HOME/var lib/member/db" "$HOME/plain"
}
curl() {
  log curl "$@"
  cat >"$HOME/url"
  [ -e "$HOME/tried" ] || { : >"$HOME/tried"; return 7; }
  for output; do :; done
  cp "$HOME/sealed" "$output"
}
kubectl() { log kubectl "$5"; [ "$5" != get ] || echo "$NODE_CREATED"; }
etcdutl() { tool host/etcdutl "$@"; }
etcdctl() { tool host/etcdctl "$@"; }
ctr() {
  case $4 in
    list) echo r/etcd:1 ;;
    unmount) rm -r "$6/usr" ;;
    mount)
      mkdir -p "$6/usr/local/bin"
      for each in "$6/usr/local/bin/etcdutl" "$6/usr/local/bin/etcdctl"; do
        printf '#!/bin/sh\n%s\ntool image/%s "$@"\n' "$shared" "${each##*/}" >"$each" && chmod +x "$each"
      done
  esac
}
set -- config kubeadm init --config config
. "$0"
"#;

fn source() -> Source {
    Source { id: "abc".into(), url: URL.into(), key: "00".into(), sha256: "00".into(), bump: 7 }
}

struct Boot {
    home: tempfile::TempDir,
    source: Source,
}

impl Boot {
    fn new() -> Self {
        let (home, plain) =
            (tempfile::tempdir().unwrap(), Vec::from_iter((0..150_001u32).map(|it| (it % 251) as u8)));
        let key = seal(plain.as_slice(), fs::File::create(home.path().join("sealed")).unwrap()).unwrap();
        fs::write(home.path().join("plain"), &plain).unwrap();
        Self { home, source: Source { key, sha256: hex::encode(digest(&SHA256, &plain)), ..source() } }
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.home.path().join(name)).unwrap_or_default()
    }

    /// Whether it succeeded, and what it printed.
    fn run(&self, tools: &str, node_created: &str) -> (bool, String) {
        let host = Host::boot(&spec(json!({})), Role::Restore(&keys(), &self.source)).unwrap();
        let content = |path| host.file(path)["content"].as_str().unwrap();
        let script = self.home.path().join("restore-etcd.sh");
        fs::write(&script, content("/etc/restore-etcd.sh")).unwrap();
        fs::write(
            script.with_extension("conf"),
            BASE64_STANDARD.decode(content("/etc/restore-etcd.conf")).unwrap(),
        )
        .unwrap();
        let mut shell = Command::new("sh");
        shell
            .args(["-c", HOST])
            .arg(script)
            .current_dir(&self.home)
            .env("TOOLS", tools)
            .env("NODE_CREATED", node_created);
        let output = shell
            .env("HOME", self.home.path())
            .env("REFIT_KUBERNETES_DIR", self.home.path())
            .output()
            .unwrap();
        assert!(!self.home.path().join("var lib/restore").exists(), "the plain database was left behind");
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }
}

const NEW_NODE: &str = "9999-01-01T00:00:00Z";

#[test]
fn the_database_is_in_place_before_kubeadm_runs_and_no_secret_is_in_an_argument() {
    let boot = Boot::new();
    fs::create_dir_all(boot.home.path().join("var lib/member/old")).unwrap();
    let (succeeded, printed) = boot.run("host/etcdutl image/etcdctl", NEW_NODE);
    assert!(succeeded, "{printed}");
    let calls = boot.read("calls");
    let flags = "--name n --initial-cluster n=https://[fd00::1]:2380 --initial-advertise-peer-urls https://[fd00::1]:2380 \
        --initial-cluster-token abc --bump-revision 7 --mark-compacted\nkubeadm init --config config\nkubectl get\n";
    assert!(calls.contains("\nimage/etcdctl snapshot restore") && calls.ends_with(flags), "{calls}");
    assert_eq!(calls.matches("curl").count(), 2);
    assert_eq!(boot.read("url"), format!("url = \"{URL}\"\n"));
    assert!(
        ![&boot.source.key, "store/a"]
            .iter()
            .any(|secret| calls.contains(secret) || printed.contains(secret))
    );
    let exists = |name| boot.home.path().join(name).exists();
    assert_eq!(
        ["pwned", "restore-etcd.conf", "var lib/member.before-abc/old"].map(exists),
        [false, false, true]
    );
}

#[test]
fn a_node_of_its_name_from_the_snapshot_is_replaced() {
    let boot = Boot::new();
    assert!(boot.run("host/etcdutl", "2020-01-01T00:00:00Z").0);
    let again = "kubectl delete\nsystemctl restart kubelet\nkubeadm init phase mark-control-plane\n";
    assert!(boot.read("calls").ends_with(again), "{}", boot.read("calls"));
}

#[test]
fn kubeadm_founds_no_cluster_after_a_failure() {
    type Fault = fn(&mut Boot);
    let has_etcd: Fault = |boot| {
        fs::create_dir(boot.home.path().join("manifests")).unwrap();
        fs::write(boot.home.path().join("manifests/etcd.yaml"), "").unwrap();
    };
    let faults: [(Fault, &str, &str); 5] = [
        (|boot| boot.source.sha256 = "0".repeat(64), "host/etcdutl", "does not match its checksum"),
        (|boot| boot.source.key = "0".repeat(64), "host/etcdutl", "does not match its checksum"),
        (
            |boot| fs::write(boot.home.path().join("sealed"), "<html>an error page</html>").unwrap(),
            "host/etcdutl",
            "cannot be decrypted",
        ),
        (|_| {}, "", "neither r/etcd:1 nor this host"),
        (has_etcd, "host/etcdutl", "set up on this host already"),
    ];
    for (fault, tools, why) in faults {
        let mut boot = Boot::new();
        fault(&mut boot);
        let (succeeded, printed) = boot.run(tools, NEW_NODE);
        assert!(!succeeded && printed.contains(why), "{printed}");
        assert!(
            !boot.read("calls").contains("init --config")
                && !boot.home.path().join("var lib/member").exists()
        );
    }
}

#[test]
fn a_secret_whose_fields_could_break_out_is_refused() {
    let read = |name: &str, value: &str| {
        let mut data =
            BTreeMap::from(source().fields().map(|(name, value)| (name.into(), value.into_bytes())));
        data.insert(name.into(), value.into());
        Source::read(&data).err()
    };
    assert_eq!(read("url", URL), None);
    for url in
        ["file:///etc/shadow", "http://a\noutput = /x", "http://a\" -o \"/x", "http://a b", "http://", ""]
    {
        assert_eq!(read("url", url), Some("url"), "{url}");
    }
    assert_eq!(
        [("id", "../x"), ("key", "a\nurl=b"), ("bump", "1e9")].map(|(name, value)| read(name, value)),
        ["id", "key", "bump"].map(Some)
    );
}

#[test]
fn kubeadm_accepts_the_data_and_overwrites_nothing_in_either_format() {
    let (keys, source) = (keys(), source());
    let init = |fields| {
        Host::boot(&spec(fields), Role::Restore(&keys, &source)).unwrap().documents(INIT_CONFIG).remove(1)
    };
    let own = init(json!({"clusterConfiguration": {"etcd": {"local": {"dataDir": "/data/etcd"}}}}));
    assert_eq!(own["nodeRegistration"]["ignorePreflightErrors"], json!(["DirAvailable--data-etcd"]));
    assert_eq!(own["skipPhases"], json!(["upload-config", "bootstrap-token", "addon", "show-join-command"]));
    let all = init(json!({"initConfiguration": {"nodeRegistration": {"ignorePreflightErrors": ["All"]}}}));
    assert_eq!(all["nodeRegistration"]["ignorePreflightErrors"], json!(["All"]));

    let input = Input {
        name: "test",
        spec: &spec(json!({"format": "ignition"})),
        cluster: &cluster(),
        version: &V1BETA3,
        role: Role::Restore(&keys, &source),
        secrets: &BTreeMap::new(),
        control_plane_version: None,
    };
    let config: Value = serde_json::from_str(&user_data::render(&input).unwrap()).unwrap();
    let file = |path: &str| {
        let file =
            config["storage"]["files"].as_array().unwrap().iter().find(|file| file["path"] == path).unwrap();
        let encoded = file["contents"]["source"].as_str().unwrap().trim_start_matches("data:;base64,");
        (file["mode"].as_u64().unwrap(), String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap())
    };
    assert!(file("/etc/kubeadm.sh").1.contains(
        "\nsh /etc/restore-etcd.sh /etc/kubeadm.yml sh /run/cluster-api/run-kubeadm.sh kubeadm init "
    ));
    assert_eq!(
        file("/etc/restore-etcd.conf"),
        (0o600, format!("id=abc\nurl={URL}\nkey=00\nsha256=00\nbump=7\n"))
    );
}
