//! Snapshots in S3, with no cluster.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::Bytes;
use axum::http::{Method, Uri};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use refit_e2e::bed::Bed;
use refit_e2e::runner::Scenario;
use refit_e2e::s3::S3Server;
use refit_e2e::scenario;
use refit_snapshot::{
    Bucket, ClusterName, DATABASE, Digest, Draft, FORMAT, Keys, Reason, Recipients, Spool, Store, Summary,
};

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(snapshots_go_to_s3_in_parts_and_only_with_the_right_keys)]
}

async fn snapshots_go_to_s3_in_parts_and_only_with_the_right_keys(_: Bed) -> Result<()> {
    let (server, folder, plain) = (S3Server::start().await?, tempfile::tempdir()?, Recipients::default());
    let store = Store::s3(server.bucket("a prefix/below")?)?;

    let small = store.save(draft(4096).await?, &plain).await?;
    let large = store.save(draft(9 << 20).await?, &plain).await?;
    ensure!(large.archive.size > 8 << 20, "it took only one part");
    ensure!(store.clusters(None).await? == [cluster()]);
    ensure!(store.list(&cluster()).await?.entries == [small.clone(), large.clone()]);
    store.extract(&large, &Keys::default(), folder.path()).await?;
    ensure!(Digest::of(&std::fs::read(folder.path().join(DATABASE))?) == large.database);

    ensure!(store.prune(&large, 1).await? == [small.summary.name.as_str()]);
    fails(store.verify(&small, &Keys::default()).await, "NoSuchKey")?;

    let over_http =
        || anyhow::Ok(Bucket { endpoint: Some(server.http.clone()), ca: None, ..server.bucket("")? });
    let (lender, file) = (Store::s3(over_http()?)?, folder.path().join("manifest.json"));
    let url = lender.lend(&cluster(), "lent", &file, Duration::from_mins(10)).await?;
    let client = reqwest::Client::builder().no_proxy().build()?;
    ensure!(client.get(&url).send().await?.bytes().await? == std::fs::read(&file)?);
    ensure!(client.get(url.split('?').next().unwrap_or_default()).send().await?.status() == 403);
    lender.take_back(&cluster(), "lent").await?;
    ensure!(client.get(&url).send().await?.status() == 404);

    let mut wrong = over_http()?;
    wrong.credentials.secret_access_key = "another".into();
    fails(Store::s3(wrong)?.prepare(&cluster()).await, "SignatureDoesNotMatch")?;
    let stranger = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?.cert.pem();
    let untrusting = Store::s3(Bucket { ca: Some(stranger.into()), ..server.bucket("")? })?;
    fails(untrusting.prepare(&cluster()).await, "certificate")?;

    a_store_that_changes_what_it_is_given_gets_no_sidecar(over_http()?).await
}

async fn a_store_that_changes_what_it_is_given_gets_no_sidecar(bucket: Bucket) -> Result<()> {
    let (requests, stored) = (Arc::<Mutex<Vec<String>>>::default(), Arc::<Mutex<Vec<u8>>>::default());
    let heard = requests.clone();
    let serve = move |method: Method, uri: Uri, body: Bytes| {
        heard.lock().push(format!("{method} {}", uri.path().rsplit('.').next().unwrap_or_default()));
        stored.lock().extend(body.iter().rev());
        let answer = if method == Method::GET { stored.lock().clone() } else { Vec::new() };
        std::future::ready(([("etag", "1"), ("last-modified", "Thu, 01 Jan 2026 00:00:00 GMT")], answer))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let store = Store::s3(Bucket { endpoint: Some(format!("http://{}", listener.local_addr()?)), ..bucket })?;
    let serving = tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());

    let saved = store.save(draft(4096).await?, &Recipients::default()).await;
    serving.abort();

    fails(saved, "its SHA-256 has changed")?;
    ensure!(*requests.lock() == ["PUT gz", "GET gz", "DELETE gz"], "{requests:?}");
    Ok(())
}

fn fails<T>(outcome: refit_snapshot::Result<T>, words: &str) -> Result<()> {
    let error = outcome.err().with_context(|| format!("nothing failed with {words:?}"))?.to_string();
    ensure!(error.contains(words), "{error:?} lacks {words:?}");
    Ok(())
}

fn cluster() -> ClusterName {
    ClusterName { namespace: "metal3".into(), name: "prod".into() }
}

/// With a database that does not shrink.
async fn draft(size: usize) -> Result<Draft> {
    let (mut pages, mut spool, taken) = (vec![0; size], Spool::new()?, Timestamp::now());
    aws_lc_rs::rand::fill(&mut pages)?;
    spool.write(&pages).await?;
    spool.write(&hex::decode(Digest::of(&pages).sha256)?).await?;
    let summary = Summary {
        format: FORMAT,
        name: Summary::name_for("prod", taken),
        cluster: cluster(),
        ca_sha256: String::new(),
        kubernetes_version: "v1.34.3".into(),
        etcd_version: "3.5.21".into(),
        revision: 1,
        taken,
        reason: Reason::Manual,
        stage: None,
    };
    Ok(Draft { summary, files: Default::default(), database: spool.finish().await? })
}
