//! Archives that are not what they should be.

use std::fs;

use flate2::write::GzEncoder;
use refit_snapshot::{DATABASE, Manifest};
use serde_json::{Value, json};
use tar::EntryType;

use super::*;

/// An archive that is made by hand, and stored with a sidecar that has its checksum.
struct Forgery {
    manifest: Value,
    members: Vec<(String, EntryType, Vec<u8>)>,
}

impl Forgery {
    fn add(&mut self, path: &str, kind: EntryType, bytes: &[u8]) {
        self.manifest["files"][path] = json!(Digest::of(bytes));
        self.members.retain(|(known, ..)| known != path);
        self.members.push((path.into(), kind, bytes.into()));
    }

    fn archive(self) -> Vec<u8> {
        let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        let manifest =
            ("manifest.json".to_owned(), EntryType::Regular, self.manifest.to_string().into_bytes());
        for (path, kind, bytes) in [manifest].into_iter().chain(self.members) {
            let mut header = tar::Header::new_gnu();
            // `set_path` would refuse some of these.
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_entry_type(kind);
            header.set_size(bytes.len() as u64);
            header.set_cksum();
            tar.append(&header, bytes.as_slice()).unwrap();
        }
        tar.into_inner().unwrap().finish().unwrap()
    }
}

async fn extract(edit: impl FnOnce(&mut Forgery, &Shelf)) -> refit_snapshot::Result<Manifest> {
    let shelf = Shelf::new();
    let mut entry = shelf.save(summary(0)).await;
    let mut forgery = Forgery { manifest: json!(entry.summary), members: Vec::new() };
    forgery.add(CA, EntryType::Regular, AUTHORITY);
    forgery.add(DATABASE, EntryType::Regular, &database());
    edit(&mut forgery, &shelf);
    entry.database = serde_json::from_value(forgery.manifest["files"][DATABASE].clone()).unwrap();
    let archive = forgery.archive();
    entry.archive = Digest::of(&archive);
    fs::write(shelf.store.location(&entry), archive).unwrap();

    let outcome = shelf.store.extract(&entry, &keys(), &shelf.path("out")).await;
    let left = shell(r#"find "$1" -path "$1/store" -prune -o ! -type d -print"#, &[shelf.home.path()]);
    assert_eq!(outcome.is_err(), left.is_empty(), "{left}");
    outcome
}

#[tokio::test]
async fn nothing_is_extracted_from_an_archive_with_an_unsafe_member() {
    for path in ["../../outside", "pki/../../../outside", "./ca.crt", ""] {
        assert_fails(extract(|it, _| it.add(path, EntryType::Regular, b"x")).await, "not a plain file");
    }
    let absolute = |it: &mut Forgery, shelf: &Shelf| {
        it.add(shelf.path("outside").to_str().unwrap(), EntryType::Regular, b"x")
    };
    assert_fails(extract(absolute).await, "not a plain file");
    for kind in [EntryType::Symlink, EntryType::Link, EntryType::Fifo, EntryType::GNULongName] {
        assert_fails(extract(|it, _| it.add("link", kind, b"")).await, "not a plain file");
    }
}

#[tokio::test]
async fn an_archive_is_held_against_its_manifest() {
    assert_fails(extract(|it, _| it.members[0].2[0] ^= 1).await, "pki/ca.crt does not match");
    assert_fails(extract(|it, _| drop(it.members.remove(0))).await, "it lacks \"pki/ca.crt\"");
    assert_fails(extract(|it, _| it.members.push(it.members[0].clone())).await, "comes twice");
    assert_fails(extract(|it, _| it.manifest["revision"] = 7.into()).await, "different snapshots");
    let torn = &database()[1..];
    assert_fails(extract(|it, _| it.add(DATABASE, EntryType::Regular, torn)).await, "etcd's own SHA-256");
}

#[tokio::test]
async fn additions_to_version_1_are_read_and_a_newer_version_is_refused() {
    let added = |it: &mut Forgery, _: &Shelf| {
        it.manifest["later"] = true.into();
        it.add("later/file", EntryType::Regular, b"x");
    };
    assert_eq!(extract(added).await.unwrap().files.len(), 3);
    assert_fails(extract(|it, _| it.manifest["format"] = 2.into()).await, "has format version 2");

    let shelf = Shelf::new();
    let (old, new) = (shelf.save(summary(0)).await, shelf.save(summary(1)).await);
    fs::write(shelf.sidecar(&new), r#"{"format": 2, "all": "else has changed"}"#).unwrap();
    assert_fails(shelf.store.find(&prod(), Some(&new.summary.name)).await, "use a newer refit");
    assert_fails(shelf.store.find(&prod(), None).await, "cannot tell which snapshot is the newest");
    assert_eq!(shelf.store.find(&prod(), Some(&old.summary.name)).await.unwrap(), old);
}

#[tokio::test]
async fn a_stored_archive_that_has_changed_is_found_out_with_or_without_its_key() {
    let shelf = Shelf::new();
    for (minute, recipients) in (0..).zip([vec![], vec![recipient()]]) {
        let recipients = Recipients::parse(&recipients).unwrap();
        let entry = shelf.store.save(draft(summary(minute)).await, &recipients).await.unwrap();
        let path = shelf.store.location(&entry);
        let mut bytes = fs::read(&path).unwrap();
        *bytes.last_mut().unwrap() ^= 1;

        for (stored, words) in
            [(&bytes[..], "its SHA-256 has changed"), (&bytes[..100], "it has 100 bytes of")]
        {
            fs::write(&path, stored).unwrap();
            for keys in [keys(), Keys::default()] {
                assert_fails(shelf.store.verify(&entry, &keys).await, words);
            }
        }
    }
}

#[tokio::test]
async fn a_database_that_was_cut_short_or_changed_is_not_taken() {
    let (whole, mut changed) = (database(), database());
    changed[7] ^= 1;
    let hash_of_nothing = hex::decode(Digest::of(b"").sha256).unwrap();
    for bytes in [&whole[..4096], &whole[..whole.len() - 1], &changed, &hash_of_nothing, &[]] {
        let mut spool = Spool::new().unwrap();
        spool.write(bytes).await.unwrap();
        assert_fails(spool.finish().await, "does not end with its own SHA-256");
    }
}
