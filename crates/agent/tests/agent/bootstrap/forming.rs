//! Seeding and joining.

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{CertificateParams, DnType, KeyPair, PublicKeyData};
use serde_json::{Value, json};

use super::site::{Host, JOINS, NEW, OLD, STATE, TOKEN, cluster, finish};

const TOKEN_FILE: &str = "var/lib/refit-agent/bootstrap/token";

#[tokio::test]
async fn a_seeder_says_where_its_token_is_and_shows_it_nowhere() {
    for fields in [String::new(), format!("clusterFormation: {{token: {TOKEN}}}")] {
        let (cluster, key) = (cluster(), KeyPair::generate().unwrap());
        cluster.write("ca.crt", &CertificateParams::default().self_signed(&key).unwrap().pem());
        let host = Host::blank(&cluster, "a", &fields);
        assert_eq!(host.run().await, Some(0));

        let token = host.read(TOKEN_FILE);
        assert_eq!(token == TOKEN, !fields.is_empty());
        let expected = json!([{"token": token, "ttl": "0s", "groups": ["system:bootstrappers:refit"]}]);
        assert_eq!(host.given()[0]["bootstrapTokens"], expected);
        let hash = hex::encode(digest(&SHA256, &key.subject_public_key_info()));
        host.assert_logged(&format!("{TOKEN_FILE} and the caCrtHash sha256:{hash}"));
        host.assert_logged(&format!("Using token: {}.<secret>", &token[..6]));
        assert!(["log", "calls", STATE].iter().all(|file| !host.read(file).contains(&token[7..])));
        assert_eq!([TOKEN_FILE, "given", STATE].map(|file| host.mode(file)), [0o600; 3]);
        assert!(!host.has("var/lib/refit-agent/bootstrap/kubeadm.yaml"));
    }
}

#[tokio::test]
async fn manifests_are_applied_when_new_or_changed_and_a_bad_one_holds_up_no_other() {
    let cluster = cluster();
    let host = Host::blank(&cluster, "a", "");
    for (name, text) in
        [("1.yaml", "needs crd"), ("2.yml", "needs luck"), ("3.json", "crd"), ("notes.txt", "")]
    {
        host.write(&format!("manifests/{name}"), text);
    }
    assert_eq!(host.run().await, Some(1));
    host.assert_logged("cannot apply manifests/2.yml; correct or remove it");
    host.assert_logged("manifests/notes.txt is not applied");
    assert_eq!(cluster.read("applied"), "crd\nneeds crd");

    host.write("manifests/2.yml", "mended");
    assert_eq!(host.run().await, Some(0));
    host.write("manifests/3.json", "newer crd");
    assert_eq!(host.run().await, Some(0));
    assert_eq!(cluster.read("applied"), "crd\nneeds crd\nmended\nnewer crd");
    assert_eq!(host.kubeadm_calls(), ["init"]);
}

#[tokio::test]
async fn approval_follows_the_file_and_renewal_is_left_alone() {
    let cluster = cluster();
    let host = Host::blank(&cluster, "a", "clusterFormation: {autoApprove: false}");
    assert_eq!(host.run().await, Some(0));
    let calls = host.read("calls");
    let deleted = calls
        .lines()
        .filter_map(|it| it.strip_prefix("kubectl delete clusterrolebinding ")?.split(' ').next());
    let deleted: std::collections::BTreeSet<_> = deleted.collect();
    assert_eq!(deleted, ["kubeadm:node-autoapprove-bootstrap", "refit:join:auto-approve"].into());
    assert!(
        cluster.read("bindings").contains("node-bootstrapper")
            && !cluster.read("bindings").contains("nodeclient")
    );

    host.configure("");
    assert_eq!(host.run().await, Some(0));
    assert!(cluster.read("bindings").contains(":nodeclient") && !host.read("log").contains("has changed"));
    host.configure(&format!("clusterFormation: {{token: {TOKEN}}}"));
    assert_eq!(host.run().await, Some(0));
    host.assert_logged("init.yaml has changed since this host was formed");
}

#[tokio::test]
async fn an_interrupted_init_is_finished_with_its_token_its_data_and_its_version() {
    let cluster = cluster();
    let host = Host::blank(&cluster, "a", "");
    host.write("midway", "echo data >var/lib/etcd/member/wal; crash");
    assert_eq!(host.run().await, None);
    assert_eq!(host.given()[0]["skipPhases"], json!(["show-join-command"]));
    let token = host.read(TOKEN_FILE);

    host.configure(JOINS);
    assert_eq!(host.run().await, Some(2));
    host.configure("");
    host.install(NEW);
    assert_eq!(host.run().await, Some(0));
    assert_eq!(host.kubeadm_calls(), ["init", "init", "upgrade apply v1.34.3"]);
    assert_eq!((host.read(TOKEN_FILE), host.read("var/lib/etcd/member/wal")), (token, "data".into()));
}

#[tokio::test]
async fn half_a_key_pair_is_set_aside_only_while_etcd_has_no_data() {
    for (loss, code) in [("rmdir var/lib/etcd/member", 0), (":", 1)] {
        let cluster = cluster();
        let host = Host::blank(&cluster, "a", "");
        host.write("midway", &format!("echo key >etc/kubernetes/pki/sa.key; {loss}; crash"));
        assert_eq!(host.run().await, None);
        assert_eq!(host.run().await, Some(code));
        assert_eq!(host.has("etc/kubernetes/pki/sa.key.torn"), code == 0);
    }
}

#[tokio::test]
async fn what_another_cluster_left_is_not_touched() {
    for fields in ["", JOINS] {
        for file in ["var/lib/etcd/member/wal", "etc/kubernetes/manifests/etcd.yaml"] {
            let cluster = cluster();
            let host = Host::blank(&cluster, "a", fields);
            host.write(file, "precious");
            for _ in 0..2 {
                assert_eq!(host.run().await, Some(2));
                host.assert_logged("is from an earlier cluster");
            }
            assert!(!host.has("calls") && host.read(file) == "precious");
        }
    }
}

#[tokio::test]
async fn a_member_never_forms_a_second_cluster() {
    let cluster = cluster();
    let worker = Host::formed(&cluster, "w", JOINS).await;
    worker.configure("");
    assert_eq!(worker.run().await, Some(2));
    worker.assert_logged("this host is a worker; set clusterFormation.seeder");
    for folder in ["etc", "var/lib/kubelet"] {
        std::fs::remove_dir_all(worker.path(folder)).unwrap();
    }
    assert_eq!(worker.run().await, Some(2));
    worker.assert_logged("kubelet.conf is gone");
    for (state, complaint) in [(r#"{"format": 2}"#, "has format 2"), ("{", "is damaged")] {
        worker.write(STATE, state);
        assert_eq!(worker.run().await, Some(2));
        worker.assert_logged(complaint);
    }
    assert!(!worker.has("calls"));
}

fn request(name: &str, node: &str, second: u8) -> Value {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
    let pem = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
    let metadata = json!({"name": name, "creationTimestamp": format!("2026-01-01T00:00:0{second}Z")});
    json!({"metadata": metadata, "spec": {"request": BASE64_STANDARD.encode(pem)}})
}

#[tokio::test]
async fn a_joiner_pins_the_ca_and_names_its_newest_request_while_it_waits() {
    let (cluster, hash) = (cluster(), "aB".repeat(32));
    let mut requests = vec![request("csr-a", "w1", 2), request("csr-b", "w1", 1), request("csr-c", "w10", 3)];
    cluster.write("requests", &json!({"items": requests}).to_string());
    let host = Host::blank(&cluster, "w1", &format!("{JOINS}\ncertificates: {{caCrtHash: {hash}}}"));
    host.write("midway", "hold");
    let agent = host.start_with_timeout("1ms");
    host.until_logged("kubectl certificate approve csr-a").await;
    requests.push(request("csr-d", "w1", 4));
    cluster.write("requests", &json!({"items": requests}).to_string());
    host.until_logged("kubectl certificate approve csr-d").await;
    host.until_held().await;
    host.remove("held");
    assert_eq!(finish(agent).await, Some(0));

    let join = &host.given()[0];
    let hashes = [format!("sha256:{}", hash.to_lowercase())];
    let discovery =
        json!({"apiServerEndpoint": "seeder.example:6443", "token": TOKEN, "caCertHashes": hashes});
    assert_eq!(
        (&join["discovery"]["bootstrapToken"], &join["timeouts"]["tlsBootstrap"]),
        (&discovery, &json!("87600h"))
    );
    assert!(!host.read("log").contains("warning") && !host.read("calls").contains(TOKEN));
}

#[tokio::test]
async fn a_join_that_failed_or_crashed_begins_again_unless_the_host_was_admitted() {
    let admitted = "echo certificate >var/lib/kubelet/pki/kubelet-client-current.pem; crash";
    for (midway, code, joins) in [("fail no", Some(1), 2), ("crash", None, 2), (admitted, None, 1)] {
        let cluster = cluster();
        let host = Host::blank(&cluster, "w", JOINS);
        host.write("midway", midway);
        assert_eq!(host.run().await, code);
        assert_eq!(host.run().await, Some(0));
        assert_eq!(host.kubeadm_calls(), vec!["join"; joins]);
        assert_eq!(host.read("calls").contains("cri-socket=unix:///run/cri.sock "), joins == 1);
        assert!(!host.has("etc/kubernetes/bootstrap-kubelet.conf"));
        host.assert_logged(&format!("this host runs {OLD}"));
    }
}

#[tokio::test]
async fn a_second_agent_on_a_host_does_nothing() {
    let cluster = cluster();
    let host = Host::blank(&cluster, "a", "");
    host.write("midway", "hold");
    let first = host.start();
    host.until_held().await;
    assert_eq!(host.run().await, Some(1));
    host.assert_logged("another `refit-agent bootstrap`");
    host.remove("held");
    assert_eq!((finish(first).await, host.kubeadm_calls()), (Some(0), vec!["init".into()]));
}
