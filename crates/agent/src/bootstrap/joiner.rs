//! `kubeadm join`, as a worker.

use std::convert::Infallible;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateSigningRequestDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use tokio::time::sleep;

use super::kubectl::Kubectl;
use super::wait::Status;
use super::{Run, refuse};
use crate::disk;
use crate::kubeadm::program;
use crate::log::say;

/// In the kubelet's folder, once the cluster has admitted the host. kubelet.conf is written before that.
pub const CERTIFICATE: &str = "pki/kubelet-client-current.pem";
const TOKEN_CONF: &str = "bootstrap-kubelet.conf";

pub async fn join(run: &Run, seeder: &str) -> Result<()> {
    if was_admitted(run).await? {
        return finish(run).await;
    }
    clear(run)?;
    run.store.update(|state| state.version = Some(run.version.clone()))?;
    let documents = run.config.for_join()?;
    say(format_args!("joining the cluster at {seeder}"));
    if !run.config.auto_approve {
        say("an administrator must approve this host; `kubectl get csr` on the seeder will list its request");
    }
    tokio::select! {
        joined = run.kubeadm.run(&["join"], &documents) => joined.with_context(|| {
            format!("cannot join {seeder}; check that it is up, and the token and caCrtHash in {}", run.args.config.display())
        })?,
        never = explain_approval(run) => match never {},
    }
    say("this host has joined");
    Ok(())
}

/// Leaves the kubelet running only if an earlier attempt got it a certificate.
async fn was_admitted(run: &Run) -> Result<bool> {
    let certificate = run.host.kubelet(CERTIFICATE);
    if !run.host.kubernetes("kubelet.conf").exists() {
        return Ok(false);
    }
    // Stopped first, or it could be admitted between this look and the clearing.
    if !certificate.exists() {
        program::kubelet("stop").await?;
    }
    Ok(certificate.exists())
}

/// Removes what an attempt leaves before the host is admitted, which kubeadm would refuse to replace.
fn clear(run: &Run) -> Result<()> {
    if run.host.is_control_plane() {
        let folder = run.host.kubernetes("manifests");
        return refuse(format!(
            "someone has put a control plane in {} during the join; finish that with kubeadm",
            folder.display()
        ));
    }
    disk::remove(&run.host.kubernetes("kubelet.conf"))?;
    disk::remove(&run.host.kubernetes(TOKEN_CONF))?;
    disk::remove(&run.host.path(run.config.ca_file()))
}

/// Takes kubeadm's last steps. It would refuse to join again as a Node that is Ready.
async fn finish(run: &Run) -> Result<()> {
    program::kubelet("start").await?;
    let flags = disk::read(&run.host.kubelet("kubeadm-flags.env"))?.unwrap_or_default();
    let flags = String::from_utf8_lossy(&flags);
    // Until 1.34, `kubeadm upgrade` finds the runtime by this annotation, and the kubelet by this flag.
    if let Some(socket) =
        flags.split([' ', '"']).find_map(|it| it.strip_prefix("--container-runtime-endpoint="))
    {
        let (kubectl, note) = (run.as_kubelet(), format!("kubeadm.alpha.kubernetes.io/cri-socket={socket}"));
        let annotate = async || {
            kubectl.run(&["annotate", "node", &kubectl.node_name().await?, &note, "--overwrite"], "").await
        };
        run.soon("the Node names its runtime", annotate).await?;
    }
    disk::remove(&run.host.kubernetes(TOKEN_CONF))?;
    say("this host has joined");
    Ok(())
}

/// Keeps naming the request to approve. The kubelet gives one up after some minutes, and makes another.
async fn explain_approval(run: &Run) -> Infallible {
    let (kubectl, mut status) = (Kubectl(run.host.kubernetes(TOKEN_CONF)), Status::default());
    loop {
        sleep(run.args.interval).await;
        // Only advice: if the cluster cannot be asked, kubeadm says why.
        if kubectl.0.exists()
            && let Ok(node) = node_name(run)
            && let Ok(requests) = kubectl.list(&["csr"]).await
            && let Some(text) = advice(&requests, &node)
        {
            status.set(text);
        }
    }
}

fn node_name(run: &Run) -> Result<String> {
    let name = match run.config.node_name() {
        Some(name) => name.into(),
        None => std::fs::read_to_string(run.host.path("/proc/sys/kernel/hostname"))?,
    };
    Ok(name.trim().to_lowercase())
}

fn advice(requests: &[Value], node: &str) -> Option<String> {
    let ours = requests.iter().filter(|request| is_for(request, node).unwrap_or(false));
    let newest = ours.max_by_key(|request| request["metadata"]["creationTimestamp"].as_str())?;
    let name = newest["metadata"]["name"].as_str()?;
    // The line is there to be pasted into a shell, and any holder of a token can name a request.
    if !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) || name.starts_with('-') {
        return None;
    }
    match newest["status"]["conditions"][0]["type"].as_str() {
        None => {
            Some(format!("waiting for an administrator to admit {node}: kubectl certificate approve {name}"))
        }
        Some("Denied") => Some(format!(
            "the request {name} was denied; the kubelet asks again until this unit and it are stopped"
        )),
        Some(_) => None,
    }
}

fn is_for(request: &Value, node: &str) -> Option<bool> {
    let pem = BASE64_STANDARD.decode(request["spec"]["request"].as_str()?).ok()?;
    let der = CertificateSigningRequestDer::from_pem_slice(&pem).ok()?;
    // DER puts a string's length before it, which tells node-1 from node-10.
    let user = format!("system:node:{node}");
    let subject = [&[u8::try_from(user.len()).ok()?], user.as_bytes()].concat();
    Some(der.windows(subject.len()).any(|bytes| bytes == subject))
}
