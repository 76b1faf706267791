//! The configuration file, and the unit.

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;

use super::site::{Host, JOINS, OLD, TOKEN, cluster};
use crate::host::AGENT;

const KUBEADM: &str = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind:";

/// Every section that kubic-init has.
const EVERYTHING: &str = "
features: {PSP: true}
runtime: {engine: crio}
paths: {kubeadm: ''}
auth: {oidc: {issuer: 'https://dex.example:32000'}}
certificates: {directory: /etc/kubernetes/pki, caCrt: , caCrtHash: }
etcd: {local: {serverCertSANs: [etcd.example], peerCertSANs: []}}
manager: {image: 'kubic-init:latest'}
services: {}
bootstrap: {registries: [{prefix: 'https://registry.example'}]}
network:
  bind: {address: 0.0.0.0, interface: lo}
  podSubnet: 10.244.0.0/16
  mtu: 9000
  proxy: {http: 'proxy.example:8080', systemwide: false}
  dns: {domain: someDomain.local, externalFqdn: api.example}
  cni: {driver: flannel}
";

#[tokio::test]
async fn each_field_reaches_kubeadm_or_is_warned_of() {
    let cluster = cluster();
    let own = format!(
        "{KUBEADM} ClusterConfiguration\nclusterName: \"a: b\\n---\\n#c\"\napiServer: {{certSANs: [b]}}"
    );
    let host = Host::blank(&cluster, "a", &format!("{EVERYTHING}{own}\n{KUBEADM} JoinConfiguration\n---"));
    host.write("init.yaml", &format!("\u{feff}{}", host.read("init.yaml").replace('\n', "\r\n")));
    assert_eq!(host.run().await, Some(0));

    let [init, settings] = &host.given()[..] else { panic!("{}", host.read("given")) };
    assert_eq!(init["localAPIEndpoint"]["advertiseAddress"], "127.0.0.1");
    let flags = json!([{"name": "node-ip", "value": "127.0.0.1"}]);
    assert_eq!(
        init["nodeRegistration"],
        json!({"criSocket": "unix:///var/run/crio/crio.sock", "kubeletExtraArgs": flags})
    );
    let expected = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "ClusterConfiguration",
        "clusterName": "a: b\n---\n#c",
        "kubernetesVersion": OLD,
        "certificatesDir": "/etc/kubernetes/pki",
        "apiServer": {"certSANs": ["b", "api.example"]},
        "etcd": {"local": {"serverCertSANs": ["etcd.example"]}},
        "networking": {"podSubnet": "10.244.0.0/16", "serviceSubnet": "172.24.0.0/16", "dnsDomain": "somedomain.local"},
    });
    assert_eq!(*settings, expected);
    let log = host.read("log");
    let mut warned: Vec<_> = log
        .lines()
        .filter_map(|line| line.strip_prefix("warning: init.yaml: ")?.split(" is ").next())
        .collect();
    warned.sort_unstable();
    let expected =
        "auth,bootstrap,features,manager,network.cni,network.mtu,network.proxy,the JoinConfiguration";
    assert_eq!(warned.join(","), expected);
}

#[tokio::test]
async fn a_joiner_warns_of_the_seeders_fields_of_a_missing_hash_and_of_a_readable_token() {
    let cluster = cluster();
    let host = Host::blank(&cluster, "w", &format!("{EVERYTHING}{JOINS}"));
    set_permissions(host.path("init.yaml"), Permissions::from_mode(0o644)).unwrap();
    assert_eq!(host.run().await, Some(0));
    for warning in
        ["network.podSubnet", "network.dns.externalFqdn", "etcd is not", "caCrtHash is not set", "chmod 600"]
    {
        host.assert_logged(warning);
    }
    assert_eq!(host.given()[0]["discovery"]["bootstrapToken"]["unsafeSkipCAVerification"], true);
}

#[tokio::test]
async fn a_seeder_is_named_in_any_usual_way() {
    for (written, endpoint) in [
        ("https://seeder.example:8443/", "seeder.example:8443"),
        ("192.0.2.1", "192.0.2.1:6443"),
        ("2001:db8::1", "[2001:db8::1]:6443"),
        ("[2001:db8::1]:443", "[2001:db8::1]:443"),
    ] {
        let cluster = cluster();
        let host = Host::formed(
            &cluster,
            "w",
            &format!("clusterFormation: {{seeder: '{written}', token: {TOKEN}}}"),
        )
        .await;
        assert_eq!(host.given()[0]["discovery"]["bootstrapToken"]["apiServerEndpoint"], endpoint);
    }
}

#[tokio::test]
async fn a_mistake_names_the_file_the_field_and_the_remedy_and_nothing_is_done() {
    let cluster = cluster();
    for (fields, complaint) in [
        (
            "clusterFormation: {seedr: a}".into(),
            "clusterFormation.seedr is unknown; the fields there are autoApprove, seeder, token",
        ),
        ("clusterformation: {seeder: a}".into(), "clusterformation is unknown; the fields there are"),
        ("clusterFormation: a".into(), "clusterFormation is not valid; give it the fields"),
        (
            "clusterFormation: {seeder: '${seeder}'}".into(),
            "clusterFormation.seeder is not valid; give a host's name",
        ),
        ("clusterFormation: {seeder: 'a:0'}".into(), "clusterFormation.seeder is not valid"),
        ("clusterFormation: {seeder: a}".into(), "clusterFormation.token is missing; a joiner needs"),
        (
            format!("clusterFormation: {{token: {TOKEN}0}}"),
            "clusterFormation.token is not valid; give one from",
        ),
        (format!("clusterFormation: {{token: {TOKEN}, token: b}}"), "line 3 is not valid YAML; check"),
        (
            "clusterFormation: {autoApprove: never}".into(),
            "clusterFormation.autoApprove is not valid; write true",
        ),
        (
            "certificates: {caCrtHash: 'sha256:12'}".into(),
            "certificates.caCrtHash is not valid; give sha256:",
        ),
        ("certificates: {caCertHash: a}".into(), "certificates.caCertHash is unknown"),
        ("network: {podSubnet: 10.0.0.0/33}".into(), "network.podSubnet is not valid; give a subnet"),
        ("runtime: {engine: rkt}".into(), "runtime.engine is not valid; write containerd"),
        (
            "---\nkind: KubicInitConfiguration".into(),
            "there are 2 documents of kind KubicInitConfiguration; keep one",
        ),
        ("---\nkind: Deployment".into(), "a document's kind is \"Deployment\""),
        (
            "---\nkind: InitConfiguration".into(),
            "the InitConfiguration's apiVersion is not kubeadm.k8s.io/v1beta4; convert",
        ),
        (
            format!("{KUBEADM} ClusterConfiguration\nnetworking: 1"),
            "the ClusterConfiguration has no place for networking.podSubnet",
        ),
        (
            format!("{KUBEADM} ClusterConfiguration\nkubernetesVersion: a"),
            "the ClusterConfiguration's kubernetesVersion cannot be set; install",
        ),
        (
            format!("{JOINS}\n{KUBEADM} JoinConfiguration\ncontrolPlane: {{}}"),
            "the JoinConfiguration's controlPlane cannot be set; join",
        ),
        (
            format!(
                "network: {{podSubnet: 10.0.0.0/8}}\n{KUBEADM} ClusterConfiguration\nnetworking: {{podSubnet: b}}"
            ),
            "the ClusterConfiguration's networking.podSubnet differs",
        ),
    ] {
        let host = Host::blank(&cluster, "a", &fields);
        assert_eq!(host.run().await, Some(2), "{fields}");
        host.assert_logged(&format!("init.yaml: {complaint}"));
        assert!(!host.has("calls") && !host.has("var") && !host.read("log").contains(TOKEN), "{fields}");
    }
}

#[test]
fn each_unit_is_printed_and_the_vips_is_the_default() {
    let print =
        |arguments: &[&str]| Command::new(AGENT).arg("systemd-unit").args(arguments).output().unwrap().stdout;
    assert_eq!(print(&[]), include_bytes!("../../../../../templates/vip/refit-agent-vip.service"));
    assert_eq!(
        print(&["bootstrap"]),
        include_bytes!("../../../../../templates/bootstrap/refit-agent-bootstrap.service")
    );
}
