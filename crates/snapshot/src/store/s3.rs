//! A store in a bucket of Amazon S3, or of a server that speaks its protocol.

use std::time::Duration;

use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::signer::Signer;
use object_store::{Certificate, ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{Children, Download};
use crate::format::is_plain_name;
use crate::{Error, Result};

/// What an upload holds in memory. S3 takes 10,000 parts, so an archive may have 78 GiB.
const PART: usize = 8 << 20;
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// For an answer to begin, and then for each piece of it. A whole download has no deadline, as it has no set size.
const IDLE_DEADLINE: Duration = Duration::from_secs(60);
const RETRIES: usize = 3;
const LONGEST_CAUSE: usize = 300;

pub struct Bucket {
    pub name: String,
    pub prefix: Option<String>,
    /// Amazon's unless set.
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub credentials: Credentials,
    /// In PEM, and trusted in place of the system's authorities.
    pub ca: Option<Vec<u8>>,
}

/// Always given, so that the client never turns to a metadata service for the host's own.
pub struct Credentials {
    pub access_key_id: String,
    pub secret_access_key: String,
    pub session_token: Option<String>,
}

impl Credentials {
    /// Looks each part up by the name of its usual variable. `Err` names one that is missing or unusable.
    pub fn find(value_of: impl Fn(&str) -> Option<String>) -> Result<Self, &'static str> {
        // A Secret that was made from a file often ends with a line break.
        let optional = |name: &'static str| match value_of(name).as_deref().map(str::trim) {
            None | Some("") => Ok(None),
            Some(value) if value.chars().all(|it| it == ' ' || it.is_ascii_graphic()) => {
                Ok(Some(value.to_owned()))
            }
            Some(_) => Err(name),
        };
        let required = |name| optional(name)?.ok_or(name);
        Ok(Self {
            access_key_id: required("AWS_ACCESS_KEY_ID")?,
            secret_access_key: required("AWS_SECRET_ACCESS_KEY")?,
            session_token: optional("AWS_SESSION_TOKEN")?,
        })
    }
}

#[derive(Clone)]
pub struct S3 {
    client: AmazonS3,
    prefix: Path,
    pub url: String,
}

impl S3 {
    pub fn new(bucket: Bucket) -> Result<Self> {
        let Bucket { name, prefix, endpoint, region, credentials, ca } = bucket;
        for (what, value) in [("bucket", Some(&name)), ("region", region.as_ref())] {
            if let Some(value) = value.filter(|value| !is_plain_name(value)) {
                let remedy = "name it with letters, digits, '-' and '.'";
                return Err(Error::invalid(format!("the {what} {value:?}"), "cannot exist", remedy));
            }
        }
        let prefix = prefix.unwrap_or_default();
        let prefix = Path::parse(&prefix).map_err(|_| {
            Error::invalid(
                format!("the prefix {prefix:?}"),
                "is no path",
                "leave out '.', '..' and empty parts",
            )
        })?;
        let url = format!("s3://{name}/{prefix}").trim_end_matches('/').to_owned();

        let mut builder = AmazonS3Builder::new()
            .with_client_options(options(endpoint.as_deref(), ca.as_deref())?)
            .with_retry(RetryConfig {
                max_retries: RETRIES,
                retry_timeout: IDLE_DEADLINE,
                ..Default::default()
            })
            .with_bucket_name(name)
            .with_access_key_id(credentials.access_key_id)
            .with_secret_access_key(credentials.secret_access_key)
            // Not every server has the call that deletes several objects.
            .with_disable_bulk_delete(true);
        builder = credentials.session_token.into_iter().fold(builder, AmazonS3Builder::with_token);
        builder = endpoint.into_iter().fold(builder, AmazonS3Builder::with_endpoint);
        builder = region.into_iter().fold(builder, AmazonS3Builder::with_region);
        let remedy =
            "give the CA of the store's certificate, as this system may have no authorities of its own";
        let client =
            builder.build().map_err(|why| Error::failed(format!("use {url}"), cause(&why), remedy))?;
        Ok(Self { client, prefix, url })
    }

    pub async fn put(&self, key: &str, mut contents: impl AsyncRead + Unpin) -> Result<()> {
        let (path, failed) = (self.path(key), |why| self.failed("write", key, why));
        let mut part = next_part(&mut contents).await?;
        if part.len() < PART {
            return self.client.put(&path, part.into()).await.map(drop).map_err(failed);
        }
        let mut upload = self.client.put_multipart(&path).await.map_err(failed)?;
        let send = async {
            while !part.is_empty() {
                upload.put_part(part.into()).await.map_err(failed)?;
                part = next_part(&mut contents).await?;
            }
            upload.complete().await.map(drop).map_err(failed)
        };
        let sent = send.await;
        if sent.is_err() {
            // The first failure is the one to report.
            let _ = upload.abort().await;
        }
        sent
    }

    pub async fn get(&self, key: &str) -> Result<Download> {
        let object = self.client.get(&self.path(key)).await.map_err(|why| self.failed("read", key, why))?;
        let pieces = object.into_stream().map_err(|why| std::io::Error::other(cause(&why)));
        Ok(Box::new(SyncIoBridge::new(StreamReader::new(pieces))))
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        match self.client.delete(&self.path(key)).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(why) => Err(self.failed("delete", key, why)),
        }
    }

    pub async fn children(&self, key: &str) -> Result<Children> {
        let listed = self.client.list_with_delimiter(Some(&self.path(key))).await;
        let listed = listed.map_err(|why| self.failed("list", key, why))?;
        let name = |path: &Path| path.filename().map(String::from);
        Ok(Children {
            folders: listed.common_prefixes.iter().filter_map(name).collect(),
            files: listed.objects.iter().filter_map(|object| name(&object.location)).collect(),
        })
    }

    pub async fn signed_url(&self, key: &str, valid: Duration) -> Result<String> {
        let signed = self.client.signed_url(http::Method::GET, &self.path(key), valid).await;
        signed.map(String::from).map_err(|why| self.failed("sign a URL for", key, why))
    }

    fn path(&self, key: &str) -> Path {
        self.prefix.parts().chain(Path::from(key).parts()).collect()
    }

    fn failed(&self, verb: &str, key: &str, why: object_store::Error) -> Error {
        let remedy = match why {
            object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. } => {
                "check the credentials, and that they may list, read, write and delete there"
            }
            object_store::Error::NotFound { .. } => "check that the bucket and the object exist",
            _ => "check the endpoint, its CA, the region, the bucket and the credentials",
        };
        Error::failed(format!("{verb} {}/{key}", self.url), cause(&why), remedy)
    }
}

fn options(endpoint: Option<&str>, ca: Option<&[u8]>) -> Result<ClientOptions> {
    let unencrypted = endpoint.map(is_http).transpose()?.unwrap_or_default();
    let options = ClientOptions::new()
        .with_allow_http(unencrypted)
        // The manager's image has no authorities, and a client that looks for them there fails.
        .with_no_system_certificates(unencrypted || ca.is_some())
        .with_connect_timeout(CONNECT_DEADLINE)
        .with_read_timeout(IDLE_DEADLINE)
        .with_timeout_disabled();
    let Some(ca) = ca else { return Ok(options) };
    let authorities = Certificate::from_pem_bundle(ca).ok().filter(|all| !all.is_empty());
    let unusable = || Error::invalid("the store's CA", "holds no certificate", "give it in PEM");
    Ok(authorities.ok_or_else(unusable)?.into_iter().fold(options, ClientOptions::with_root_certificate))
}

fn is_http(endpoint: &str) -> Result<bool> {
    let url =
        object_store::signer::Url::parse(endpoint).ok().filter(|_| endpoint.parse::<http::Uri>().is_ok());
    match url
        .filter(|url| url.has_host() && !endpoint.contains(['@', '?', '#']))
        .as_ref()
        .map(|it| it.scheme())
    {
        Some("http") => Ok(true),
        Some("https") => Ok(false),
        // It is not quoted, as it may hold a password.
        _ => Err(Error::invalid(
            "the store's endpoint",
            "is not a plain http or https URL",
            "write it as https://HOST:PORT, with no credentials in it",
        )),
    }
}

async fn next_part(contents: &mut (impl AsyncRead + Unpin)) -> Result<Vec<u8>> {
    let mut part = Vec::with_capacity(PART);
    contents.take(PART as u64).read_to_end(&mut part).await.map_err(Error::scratch)?;
    Ok(part)
}

/// The innermost cause, which unlike the others holds no timings. Of an answer, only the status and S3's
/// code are kept: the rest changes at each try, may repeat the request's credentials, and may come from
/// a server that a policy's author could not read themselves.
fn cause(error: &dyn std::error::Error) -> String {
    if let Some(source) = error.source() {
        return cause(source);
    }
    let text = error.to_string();
    let cause = match text.split_once("status code: ") {
        None => text.split('<').next().unwrap_or_default().to_owned(),
        Some((_, answer)) => {
            let (status, body) = answer.split_once(':').unwrap_or((answer, ""));
            let code = body.split_once("<Code>").map_or("", |(_, rest)| rest).chars();
            format!("it answers {status} {}", String::from_iter(code.take_while(char::is_ascii_alphanumeric)))
        }
    };
    let cause: String = cause.chars().filter(|it| !it.is_control()).take(LONGEST_CAUSE).collect();
    cause.trim_end_matches([':', ' ']).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_status_and_the_code_of_an_answer_are_told() {
        let told = |body: &str| {
            super::cause(&std::io::Error::other(format!(
                "Server returned non-2xx status code: 403 Forbidden: {body}"
            )))
        };
        assert_eq!(
            told("<Error><Code>AccessDenied</Code><Id>7</Id></Error>"),
            "it answers 403 Forbidden AccessDenied"
        );
        assert_eq!(told(r#"{"token": "secret"}"#), "it answers 403 Forbidden");
    }
}
