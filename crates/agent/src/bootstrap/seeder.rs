//! `kubeadm init`, on the first host.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::ParsedCertificate;

use super::{Run, sha256, warn};
use crate::disk;
use crate::kubeadm::program;
use crate::log::say;

const TOKEN_FILE: &str = "token";

/// Safe to repeat: kubeadm keeps the keys that it finds, and etcd its data.
pub async fn init(run: &Run, given: Option<&str>) -> Result<()> {
    let token = keep_token(run, given).await?;
    // A kubeadm that was updated meanwhile finishes the old version, and upgrades it afterwards.
    let version = run.store.load()?.and_then(|state| state.version).unwrap_or_else(|| run.version.clone());
    // The host had no manifests, so its checks have passed. Now they would trip over what came after them.
    let checked = run.host.is_control_plane();
    if !run.host.path(run.config.etcd_data()).join("member").exists() {
        drop_torn_files(run)?;
    }
    let documents = run.config.for_init(&version, &token, checked)?;
    say(format_args!("this host is the seeder: forming a cluster of {version}"));
    let formed = run.kubeadm.run(&["init", "--skip-token-print"], &documents).await;
    formed.context(
        "cannot form the cluster; the next start goes on from here, or `kubeadm reset` gives it up",
    )?;

    let ca = run.host.path(run.config.ca_file());
    disk::flush(ca.parent().unwrap_or(&ca))?;
    say(format_args!(
        "the cluster is formed; give joiners the token in {} and the caCrtHash {}",
        run.store.path(TOKEN_FILE).display(),
        ca_hash(&ca)?
    ));
    Ok(())
}

/// On disk before kubeadm sees it, so that a second attempt does not leave two valid tokens.
async fn keep_token(run: &Run, given: Option<&str>) -> Result<String> {
    let path = run.store.path(TOKEN_FILE);
    let kept = disk::read(&path)?.filter(|_| run.host.is_control_plane());
    let token = match (given, kept) {
        (Some(token), _) => token.into(),
        (None, Some(bytes)) => String::from_utf8_lossy(&bytes).trim().into(),
        (None, None) => run.kubeadm.ask(&["token", "generate"]).await?,
    };
    ensure!(
        program::is_token(&token),
        "neither {} nor kubeadm gives a token; remove that file",
        path.display()
    );
    disk::write(&path, format!("{token}\n").as_bytes())?;
    Ok(token)
}

/// A power loss can leave empty files, or a key without its other half, and kubeadm then fails for good.
/// Only for a host whose etcd has never run, so that nothing depends on these yet.
fn drop_torn_files(run: &Run) -> Result<()> {
    let is_whole = |path: &Path| path.metadata().is_ok_and(|file| file.len() > 0);
    let pki = run.host.path(run.config.certificates());
    let files = [disk::list(&pki)?, disk::list(&pki.join("etcd"))?, disk::list(&run.host.kubernetes(""))?];
    for path in files.concat() {
        let halves = ["crt", "pub"].map(|extension| path.with_extension(extension));
        match path.extension().and_then(|it| it.to_str()) {
            Some("conf") if !is_whole(&path) => disk::remove(&path)?,
            Some("key") if !is_whole(&path) || !halves.iter().any(|it| is_whole(it)) => {
                halves.iter().filter(|it| it.exists()).chain([&path]).try_for_each(|it| set_aside(it))?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// Not removed, in case the operator brought it.
fn set_aside(path: &Path) -> Result<()> {
    let aside = path.with_added_extension("torn");
    warn(format_args!("{} is of an incomplete pair; moving it to {}", path.display(), aside.display()));
    std::fs::rename(path, &aside).with_context(|| format!("cannot move {}", path.display()))
}

/// As kubeadm pins a CA: by its public key.
fn ca_hash(path: &Path) -> Result<String> {
    let unusable = || format!("{} holds no certificate", path.display());
    let certificate = CertificateDer::from_pem_file(path).ok().with_context(unusable)?;
    let key =
        ParsedCertificate::try_from(&certificate).ok().with_context(unusable)?.subject_public_key_info();
    Ok(format!("sha256:{}", sha256(&key)))
}
