//! A real S3 server, SeaweedFS, on loopback. It has one bucket, and checks every request's signature.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use refit_snapshot::{Bucket, Credentials, Store};
use serde_json::json;
use tokio::process::{Child, Command};

use crate::sandbox::{Sandbox, free_address};
use crate::tools;
use crate::wait::retry;

pub const BUCKET: &str = "snapshots";
pub const ACCESS_KEY: &str = "tester";
const START_DEADLINE: Duration = Duration::from_secs(120);
const PARTS: [&str; 4] = ["master", "volume", "filer", "s3"];

pub struct S3Server {
    pub secret_key: String,
    pub http: String,
    pub https: String,
    /// The certificate of `https`, which signs itself.
    pub ca_file: PathBuf,
    /// Those that it makes in /tmp, whatever it is told.
    sockets: Vec<String>,
    _process: Child,
    _sandbox: Sandbox,
}

impl S3Server {
    pub async fn start() -> Result<Self> {
        let weed = tools::provide(&["seaweedfs"]).await?.join("weed");
        let sandbox = Sandbox::new(&std::env::temp_dir())?;
        let (home, secret_key) = (sandbox.path(), format!("{:032x}", fastrand::u128(..)));
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let credentials = json!([{"accessKey": ACCESS_KEY, "secretKey": secret_key}]);
        let user =
            json!({"name": ACCESS_KEY, "credentials": credentials, "actions": ["List", "Read", "Write"]});
        std::fs::write(home.join("users.json"), json!({"identities": [user]}).to_string())?;
        std::fs::write(home.join("tls.crt"), serving.cert.pem())?;
        std::fs::write(home.join("tls.key"), serving.signing_key.serialize_pem())?;

        let mut command = Command::new(weed);
        command.env_clear().env("HOME", home).current_dir(home).args(["-logtostderr", "server", "-dir=."]);
        // Left alone it listens on the machine's own address, and on a fixed port for Iceberg.
        command.args([
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-s3.port.iceberg=0",
            "-master.telemetry=false",
        ]);
        command.args(["-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=100"]);
        command.args(["-volume.minFreeSpace=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        command.args(["-s3", "-s3.iam=false", "-s3.config=users.json"]);
        command.args(["-s3.cert.file=tls.crt", "-s3.key.file=tls.key"]);
        let mut listen = |flag: String| -> Result<SocketAddr> {
            let address = free_address()?;
            command.arg(format!("-{flag}={}", address.port()));
            Ok(address)
        };
        let mut sockets = Vec::new();
        for part in PARTS {
            sockets.push(format!(
                "/tmp/seaweedfs-{part}-grpc-{}.sock",
                listen(format!("{part}.port.grpc"))?.port()
            ));
        }
        let [master, volume, filer, http] = PARTS.map(|part| listen(format!("{part}.port")));
        let (_, _, filer, http, https) = (master?, volume?, filer?, http?, listen("s3.port.https".into())?);

        let log = home.join("weed.log");
        let server = Self {
            secret_key,
            http: format!("http://{http}"),
            https: format!("https://{https}"),
            ca_file: home.join("tls.crt"),
            sockets,
            _process: sandbox.spawn_logged(&mut command, &log)?,
            _sandbox: sandbox,
        };
        let client = reqwest::Client::builder().no_proxy().build()?;
        let ready = retry(START_DEADLINE, || async {
            // A bucket is a folder there. It may exist from the last attempt.
            client.post(format!("http://{filer}/buckets/{BUCKET}/")).send().await?;
            Ok(Store::s3(server.bucket("")?)?.clusters(None).await?)
        });
        ready.await.with_context(|| format!("SeaweedFS did not start:\n{}", tools::tail(&log, 20)))?;
        Ok(server)
    }

    /// The variables that hold its credentials.
    pub fn variables(&self) -> [(&'static str, String); 2] {
        [("AWS_ACCESS_KEY_ID", ACCESS_KEY.into()), ("AWS_SECRET_ACCESS_KEY", self.secret_key.clone())]
    }

    /// Over TLS.
    pub fn bucket(&self, prefix: &str) -> Result<Bucket> {
        let value_of =
            |name: &str| self.variables().into_iter().find(|(it, _)| *it == name).map(|(_, it)| it);
        Ok(Bucket {
            name: BUCKET.into(),
            prefix: Some(prefix.into()),
            endpoint: Some(self.https.clone()),
            region: None,
            credentials: Credentials::find(value_of).map_err(|name| anyhow!("{name} is missing"))?,
            ca: Some(std::fs::read(&self.ca_file)?),
        })
    }
}

impl Drop for S3Server {
    fn drop(&mut self) {
        self.sockets.iter().for_each(|socket| drop(std::fs::remove_file(socket)));
    }
}
