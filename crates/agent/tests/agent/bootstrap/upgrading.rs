//! What a start does on a host that is in a cluster.

use super::site::{Host, JOINS, NEW, OLD, cluster, finish};

const APPLY: &str = "upgrade apply v1.34.3";
const NODE: &str = "upgrade node";
const KUBELET_CONFIG: &str = "var/lib/kubelet/config.yaml";
const RECORD: &str = "var/lib/refit-agent/bootstrap/upgrade";

#[tokio::test]
async fn control_plane_hosts_go_one_at_a_time_even_across_a_crash_and_workers_last() {
    let cluster = cluster();
    let (first, second) = (Host::formed(&cluster, "a", "").await, Host::peer(&cluster, "b").await);
    let worker = Host::formed(&cluster, "w", JOINS).await;
    [&first, &second, &worker].iter().for_each(|host| host.install(NEW));
    let working = worker.start();
    worker.until_logged(&format!("waiting until the control plane is upgraded: it is at {OLD}")).await;

    // Between kubeadm's two moves of a manifest.
    first.write("midway", "rm etc/kubernetes/manifests/kube-scheduler.yaml; crash");
    assert_eq!(first.run().await, None);
    second.write("midway", "hold");
    let following = second.start();
    second.until_logged("a is upgrading; if that host is gone for good").await;
    assert!(second.kubeadm_calls().is_empty());

    assert_eq!(first.run().await, Some(0));
    second.until_held().await;
    assert_eq!((cluster.read("reached"), worker.kubeadm_calls().len()), (OLD.into(), 0));
    second.remove("held");
    assert_eq!((finish(following).await, finish(working).await), (Some(0), Some(0)));

    for (host, name, calls) in
        [(&first, "a", &[APPLY, APPLY][..]), (&second, "b", &[NODE]), (&worker, "w", &[NODE])]
    {
        assert_eq!(host.run().await, Some(0));
        assert_eq!(host.kubeadm_calls(), calls);
        assert_eq!(cluster.read(&format!("kubelet.{name}")), NEW);
        assert!(!host.has(RECORD));
    }
    assert!(!cluster.has("lock"));
}

#[tokio::test]
async fn a_host_waits_without_the_lock_for_a_peer_that_is_down_or_too_far_behind() {
    let cluster = cluster();
    let (host, peer) = (Host::formed(&cluster, "a", "").await, Host::peer(&cluster, "b").await);
    let file = "etc/kubernetes/manifests/kube-apiserver.yaml";
    let manifest = peer.read(file);
    peer.write(file, &manifest.replace(OLD, "v1.32.3"));
    cluster.write("crashing.etcd-b", "");
    cluster.write("down.b", "");
    host.install(NEW);
    let agent = host.start();
    host.until_logged("the Node b is not Ready").await;
    cluster.remove("down.b");
    host.until_logged("the pod etcd-b is not ready").await;
    cluster.remove("crashing.etcd-b");
    host.until_logged("b runs v1.32.3, which cannot run beside v1.34.3").await;
    cluster.write("recorded", "v1.34.9");
    peer.write(file, &manifest);
    host.until_logged("the cluster is going to v1.34.9").await;
    assert!(!cluster.has("lock") && host.kubeadm_calls().is_empty());
    cluster.write("recorded", OLD);
    assert_eq!((finish(agent).await, host.kubeadm_calls()), (Some(0), vec![APPLY.into()]));
}

#[tokio::test]
async fn a_gap_of_two_minors_or_a_downgrade_is_explained_and_not_tried() {
    let cluster = cluster();
    for host in [Host::formed(&cluster, "a", "").await, Host::formed(&cluster, "w", JOINS).await] {
        for (kubeadm, kubelet, reason) in [
            ("v1.35.0", OLD, "more than a minor behind kubeadm v1.35.0; install kubeadm v1.34 first"),
            ("v2.33.4", OLD, "more than a minor behind"),
            ("v1.33.1", OLD, "nothing is downgraded"),
            (NEW, "v1.35.0", "the kubelet is v1.35.0, a later minor"),
            ("v1.33.4+vendor.1", OLD, "the version of its kubeadm"),
        ] {
            host.install(kubelet);
            host.write("kubeadm-version", kubeadm);
            assert_eq!(host.run().await, Some(0));
            host.assert_logged(reason);
        }
        assert!(host.kubeadm_calls().is_empty());
    }
}

#[tokio::test]
async fn a_failed_upgrade_puts_back_all_but_etcd_and_the_start_goes_on() {
    let cluster = cluster();
    let host = Host::formed(&cluster, "a", "").await;
    host.install(NEW);
    host.write("midway", "fail the scheduler did not come up");
    host.write("manifests/a.yaml", "later");
    assert_eq!(host.run().await, Some(3));
    host.assert_logged("the scheduler did not come up");
    host.assert_logged(&format!("this host carries on with {OLD}"));
    assert!(host.runs("kube-apiserver", OLD) && host.runs("etcd", NEW) && host.read(KUBELET_CONFIG) == OLD);
    assert!(!host.has("etc/kubernetes/tmp/kubeadm-upgraded-manifests1") && !host.has(RECORD));
    assert!(host.has("etc/kubernetes/tmp/kubeadm-backup-etcd") && !cluster.has("lock"));
    assert_eq!((cluster.read("applied"), cluster.read("reached")), ("later".into(), OLD.into()));

    assert_eq!(host.run().await, Some(0));
    assert!(host.runs("kube-scheduler", NEW));
}

#[tokio::test]
async fn the_old_kubelet_runs_on_if_kubeadm_failed_before_it_reconfigured_it() {
    let cluster = cluster();
    let host = Host::formed(&cluster, "a", "").await;
    host.install(NEW);
    host.write("midway", &format!("echo {OLD} >{KUBELET_CONFIG}; fail"));
    assert_eq!(host.run().await, Some(3));
    assert!(host.runs("kube-apiserver", OLD) && cluster.read("kubelet.a") == OLD);
}

#[tokio::test]
async fn a_host_that_stays_unhealthy_keeps_the_lock() {
    for (midway, crashes) in [(":", false), ("crash", true)] {
        let cluster = cluster();
        let host = Host::formed(&cluster, "a", "").await;
        host.install(NEW);
        host.write("midway", &format!(": >\"$CLUSTER/down.a\"; {midway}"));
        if crashes {
            assert_eq!(host.run().await, None);
        }
        assert_eq!(finish(host.start_with_timeout("1ms")).await, Some(3));
        host.assert_logged("no other host will upgrade");
        assert!(host.runs("kube-apiserver", OLD) && cluster.has("lock"));
        assert_eq!(host.kubeadm_calls(), [APPLY]);
    }
}

#[tokio::test]
async fn a_healthy_new_control_plane_is_not_taken_back_for_a_late_failure() {
    let cluster = cluster();
    let host = Host::formed(&cluster, "a", "").await;
    host.install(NEW);
    let rest = format!("manifest kube-controller-manager {NEW}; manifest kube-scheduler {NEW}");
    host.write("midway", &format!("{rest}; echo {NEW} >\"$CLUSTER/recorded\"; fail add-ons"));
    assert_eq!(host.run().await, Some(3));
    assert!(host.runs("kube-apiserver", NEW) && cluster.has("lock") && cluster.read("reached") == OLD);

    assert_eq!((host.run().await, host.kubeadm_calls()), (Some(0), vec![APPLY.into(); 2]));
    assert!(!cluster.has("lock") && cluster.read("reached") == NEW);
}

#[tokio::test]
async fn an_unfinished_upgrade_is_taken_back_if_its_kubeadm_is_gone() {
    let cluster = cluster();
    let host = Host::formed(&cluster, "a", "").await;
    host.install(NEW);
    host.write("midway", "crash");
    assert_eq!(host.run().await, None);
    host.install(OLD);
    assert_eq!((host.run().await, host.kubeadm_calls()), (Some(3), vec![APPLY.into()]));
    assert!(host.runs("kube-apiserver", OLD) && !cluster.has("lock"));
}

#[tokio::test]
async fn a_worker_is_taken_back_if_its_kubelet_stays_away_and_upgraded_if_that_is_new_already() {
    let cluster = cluster();
    let host = Host::formed(&cluster, "w", JOINS).await;
    ["recorded", "reached"].iter().for_each(|file| cluster.write(file, NEW));
    host.install(NEW);
    host.write("bad-kubelet", "");
    assert_eq!(finish(host.start_with_timeout("1ms")).await, Some(3));
    host.assert_logged(&format!("the Node still shows {OLD}"));
    assert_eq!(host.read(KUBELET_CONFIG), OLD);

    cluster.write("kubelet.w", NEW);
    assert_eq!((host.run().await, host.read(KUBELET_CONFIG)), (Some(0), NEW.into()));
}
