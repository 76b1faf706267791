//! Where a snapshot goes.

use std::path::Path;

use kube::Client;
use refit_api::policy::{S3, Snapshots};
use refit_snapshot::{Bucket, Credentials, Recipients, Store};

use super::{Error, secrets};

const DEFAULT_KEEP: u32 = 10;

#[derive(Clone)]
pub struct Destination {
    pub store: Store,
    pub recipients: Recipients,
    /// How many to leave of those taken for the same reason. `None` deletes nothing.
    pub keep: Option<u32>,
}

impl Destination {
    /// `namespace` is the policy's, where its credentials are.
    pub async fn of_policy(client: &Client, namespace: &str, wanted: &Snapshots) -> Result<Self, Error> {
        let store = match (wanted.directory.as_deref().map(Path::new), &wanted.s3) {
            (Some(directory), None) if directory.is_absolute() => Store::directory(directory)?,
            (None, Some(s3)) => Store::s3(bucket(client, namespace, s3).await?)?,
            _ => {
                let remedy = "give it either an absolute directory or s3";
                return Err(Error::refused("the policy's spec.snapshots names no one store", remedy));
            }
        };
        let recipients = Recipients::parse(&wanted.recipients)?;
        Ok(Self { store, recipients, keep: Some(wanted.keep.unwrap_or(DEFAULT_KEEP)) })
    }
}

async fn bucket(client: &Client, namespace: &str, s3: &S3) -> Result<Bucket, Error> {
    const REMEDY: &str = "put the store's AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in it";
    let name = &s3.credentials_secret_name;
    let secret = secrets::get(client, namespace, name).await?;
    let secret = secret.ok_or_else(|| Error::refused(format!("Secret/{name} does not exist"), REMEDY))?;
    let credentials = Credentials::find(|key| secrets::text(&secret, key))
        .map_err(|key| Error::refused(format!("Secret/{name} has no usable {key}"), REMEDY))?;
    let S3 { bucket, prefix, endpoint, region, .. } = s3.clone();
    let ca = secrets::text(&secret, "ca.crt").map(String::into_bytes);
    Ok(Bucket { name: bucket, prefix, endpoint, region, credentials, ca })
}
