//! What other programs, and later releases, rely on.

use std::fs;
use std::io::Read;

use refit_snapshot::{Bucket, Credentials, DATABASE};

use super::*;

/// Never write these files anew: they stand for the snapshots that users have.
#[tokio::test]
async fn snapshots_of_version_1_still_open() {
    let (store, shelf) = (Store::directory(Path::new(FROZEN)).unwrap(), Shelf::new());
    assert_eq!(store.clusters(None).await.unwrap(), [prod()]);
    let entries = store.list(&prod()).await.unwrap().entries;
    assert_eq!(entries.iter().map(|it| it.encrypted).collect::<Vec<_>>(), [false, true]);

    for (minute, entry) in (0..).zip(&entries) {
        let into = shelf.path(&entry.summary.name);
        let manifest = store.extract(entry, &keys(), &into).await.unwrap();

        assert_eq!(
            manifest.summary,
            Summary { format: 1, name: entry.summary.name.clone(), ..summary(minute) }
        );
        assert_eq!(fs::read(into.join("etcd/snapshot.db")).unwrap(), database());
        assert_eq!(fs::read(into.join("pki/ca.crt")).unwrap(), AUTHORITY);
        let mut alone = Vec::new();
        store.database(entry, &keys()).await.unwrap().read_to_end(&mut alone).unwrap();
        assert_eq!(alone, database());
    }
}

#[tokio::test]
async fn tar_and_age_open_what_refit_does() {
    let shelf = Shelf::new();
    let other = shell(r#"age-keygen -o "$1" && age-keygen -y "$1""#, &[&shelf.path("other")]).trim().into();
    for (recipients, open) in [(vec![], "cat"), (vec![recipient(), other], r#"age -d -i "$3""#)] {
        let recipients = Recipients::parse(&recipients).unwrap();
        let entry = shelf.store.save(draft(summary(0)).await, &recipients).await.unwrap();
        let [ours, theirs] =
            ["ours", "theirs"].map(|name| shelf.path(&format!("{name}-{}", entry.encrypted)));

        shelf.store.extract(&entry, &keys(), &ours).await.unwrap();
        let script = format!(r#"mkdir "$2"; {open} <"$1" | tar -xz -C "$2"; diff -r "$2" "$4""#);
        shell(&script, &[shelf.store.location(&entry).as_ref(), &theirs, &shelf.path("other"), &ours]);

        assert_eq!(fs::read(theirs.join(DATABASE)).unwrap(), database());
    }
}

#[tokio::test]
async fn only_its_owner_can_read_a_store_or_what_is_extracted() {
    let shelf = Shelf::new();
    let entry = shelf.save(summary(0)).await;
    shelf.store.extract(&entry, &keys(), &shelf.path("out")).await.unwrap();

    let modes =
        shell(r#"find "$1" -mindepth 1 -printf '%y%m\n' | sort | uniq -c | xargs"#, &[shelf.home.path()]);

    assert_eq!(modes, "6 d700 5 f600\n");
    assert_fails(shelf.store.extract(&entry, &keys(), &shelf.path("out")).await, "is not empty");
}

#[tokio::test]
async fn an_encrypted_snapshot_is_listed_and_checked_without_its_key_but_not_opened() {
    let shelf = Shelf::new();
    let recipients = Recipients::parse(&[recipient()]).unwrap();
    let entry = shelf.store.save(draft(summary(0)).await, &recipients).await.unwrap();
    shell(r#"age-keygen -o "$1""#, &[&shelf.path("other")]);

    assert_eq!(shelf.store.find(&prod(), None).await.unwrap(), entry);
    assert_eq!(shelf.store.verify(&entry, &Keys::default()).await.unwrap(), None);
    for keys in [Keys::default(), Keys::read(&[shelf.path("other")]).unwrap()] {
        assert_fails(
            shelf.store.extract(&entry, &keys, &shelf.path("out")).await,
            "no identity that was given",
        );
    }
}

#[tokio::test]
async fn post_quantum_keys_work_but_not_beside_others() {
    use age::secrecy::ExposeSecret;
    let (shelf, key) = (Shelf::new(), age::pq::Identity::generate());
    fs::write(shelf.path("key"), key.to_string().expose_secret()).unwrap();
    let recipients = Recipients::parse(&[key.to_public().to_string()]).unwrap();

    let entry = shelf.store.save(draft(summary(0)).await, &recipients).await.unwrap();

    assert!(shelf.store.verify(&entry, &Keys::read(&[shelf.path("key")]).unwrap()).await.unwrap().is_some());
    assert_fails(Recipients::parse(&[key.to_public().to_string(), recipient()]), "all post-quantum");
}

#[test]
fn a_private_key_in_the_wrong_place_is_not_quoted() {
    let private = fs::read_to_string(identity()).unwrap().lines().last().unwrap().to_owned();
    let error = Recipients::parse(&[recipient(), private]).err().unwrap().to_string();
    assert!(error.starts_with("recipient 2 is not") && !error.contains("AGE-SECRET"), "{error}");
    assert_fails(Keys::read(&["/dev/null".into()]), "is no age identity");
}

#[test]
fn a_bucket_that_cannot_be_is_refused_before_any_request() {
    let given = |name: &str| (name != "AWS_SESSION_TOKEN").then(|| "key\n".to_owned());
    let open = |edit: fn(&mut Bucket)| {
        let (credentials, endpoint) = (Credentials::find(given).unwrap(), Some("http://127.0.0.1:9".into()));
        let mut bucket = Bucket {
            name: "b".into(),
            prefix: Some("/a/b/".into()),
            endpoint,
            region: None,
            credentials,
            ca: None,
        };
        edit(&mut bucket);
        Store::s3(bucket)
    };
    assert_eq!(open(|_| {}).unwrap().to_string(), "s3://b/a/b");
    assert_fails(open(|it| it.name = "a b".into()), "the bucket \"a b\"");
    assert_fails(open(|it| it.region = Some("a/b".into())), "the region");
    assert_fails(open(|it| it.prefix = Some("a/../b".into())), "is no path");
    assert_fails(open(|it| it.endpoint = Some("127.0.0.1:9".into())), "http or https");
    assert_fails(
        open(|it| it.endpoint = Some("http://me:secret@127.0.0.1:9".into())),
        "no credentials in it",
    );
    assert_fails(open(|it| it.ca = Some(b"text".into())), "holds no certificate");

    assert_eq!(Credentials::find(given).unwrap().access_key_id, "key");
    assert_eq!(Credentials::find(|_| None).err(), Some("AWS_ACCESS_KEY_ID"));
    assert_eq!(Credentials::find(|_| Some("a\nb".into())).err(), Some("AWS_ACCESS_KEY_ID"));
}
