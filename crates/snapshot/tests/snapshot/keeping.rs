//! Listing and retention.

use std::fs;

use super::*;

#[tokio::test]
async fn only_the_oldest_of_the_same_cluster_and_reason_are_deleted() {
    let shelf = Shelf::new();
    let elsewhere = ClusterName { namespace: "other".into(), ..prod() };
    let spared = [
        shelf.save(Summary { reason: Reason::Manual, ..summary(0) }).await,
        shelf.save(Summary { ca_sha256: "a namesake's".into(), ..summary(1) }).await,
        shelf.save(Summary { cluster: elsewhere, ..summary(2) }).await,
    ];
    let [first, second, third, new] = [
        shelf.save(summary(3)).await,
        shelf.save(summary(4)).await,
        shelf.save(summary(5)).await,
        shelf.save(summary(6)).await,
    ];
    // A sidecar under another name must not speak for the snapshot that it describes.
    let strangers =
        ["notes.txt", "orphan.tar.gz", "copy.json"].map(|it| shelf.path("store/metal3/prod").join(it));
    for path in &strangers {
        fs::copy(shelf.sidecar(&third), path).unwrap();
    }
    // As a crash in the middle of deleting leaves one.
    fs::remove_file(shelf.store.location(&first)).unwrap();

    let pruned = shelf.store.prune(&new, 2).await.unwrap();

    assert_eq!(pruned, [first.summary.name.clone(), second.summary.name.clone()]);
    assert!(!shelf.sidecar(&first).exists() && !fs::exists(shelf.store.location(&second)).unwrap());
    for entry in spared.iter().chain([&third, &new]) {
        shelf.store.verify(entry, &keys()).await.unwrap();
        assert!(shelf.sidecar(entry).exists());
    }
    assert!(strangers.iter().all(|path| path.exists()));
    assert_eq!(shelf.store.list(&prod()).await.unwrap().unread.len(), 1);
}

#[tokio::test]
async fn the_new_one_stays_even_if_its_clock_was_behind() {
    let shelf = Shelf::new();
    shelf.save(summary(9)).await;
    let new = shelf.save(summary(0)).await;

    shelf.store.prune(&new, 1).await.unwrap();

    assert_eq!(shelf.names(&prod()).await, [new.summary.name]);
}

#[tokio::test]
async fn nothing_is_deleted_unless_the_new_one_is_listed() {
    let shelf = Shelf::new();
    let (old, new) = (shelf.save(summary(0)).await, shelf.save(summary(1)).await);
    fs::remove_file(shelf.sidecar(&new)).unwrap();

    assert_fails(shelf.store.prune(&new, 1).await, "nothing older was deleted");

    assert_eq!(shelf.names(&prod()).await, [old.summary.name]);
}

#[tokio::test]
async fn a_snapshot_never_takes_the_place_of_another() {
    let shelf = Shelf::new();
    let first = shelf.save(summary(0)).await;

    let namesake = draft(Summary { revision: 43, ..first.summary.clone() }).await;
    assert_fails(shelf.store.save(namesake, &Recipients::default()).await, "exists");

    shelf.store.verify(&first, &keys()).await.unwrap();
    assert_eq!(fs::read_dir(shelf.path("store/metal3/prod")).unwrap().count(), 2);
}

#[tokio::test]
async fn what_is_not_there_is_named() {
    let shelf = Shelf::new();
    assert_fails(shelf.store.list(&prod()).await, "cannot list");
    shelf.store.prepare(&prod()).await.unwrap();

    assert_fails(shelf.store.find(&prod(), None).await, "has no snapshot of metal3/prod");
    assert_fails(shelf.store.find(&prod(), Some("../x")).await, "has no snapshot \"../x\"");
    assert_fails(shelf.store.list(&ClusterName { name: "..".into(), ..prod() }).await, "is no name");
}
