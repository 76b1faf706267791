//! A real management cluster with no nodes: etcd, kube-apiserver and kube-controller-manager on loopback.

mod launch;
mod manager;
mod node;
mod relay;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, CustomResourceExt};
use refit_api::Version;
use refit_api::host::BareMetalHost;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

pub use self::manager::Manager;
pub use self::node::Blank;
pub use self::relay::{Mishap, Relay};
use crate::bed::Ran;
use crate::sandbox::{Sandbox, free_address};
use crate::tools;
use crate::wait::retry;

const VERSION: Version = Version::new(1, 34, 3);
const START_DEADLINE: Duration = Duration::from_secs(120);

/// The programs that make up a management cluster.
pub struct Programs {
    /// With conda-forge's etcd 3.4, watches through the cache can stall.
    watch_cache: bool,
    pub refit: PathBuf,
    etcd: PathBuf,
    kubernetes: PathBuf,
}

impl Programs {
    pub async fn provide() -> Result<Self> {
        let etcd = tools::provide(&["etcd"]).await?.join("etcd");
        Ok(Self {
            etcd,
            kubernetes: tools::kubernetes(&VERSION).await?,
            refit: tools::refit().await?,
            watch_cache: false,
        })
    }

    /// With an etcd that can back the API server's watch cache, as in production. It is the hosts', so it takes root.
    pub async fn for_benchmarks() -> Result<Self> {
        let etcd = tools::provide(&["host-os"]).await?.join("usr/bin/etcd");
        Ok(Self { etcd, watch_cache: true, ..Self::provide().await? })
    }

    pub fn kubectl(&self) -> PathBuf {
        self.kubernetes.join("kubectl")
    }
}

pub struct Management {
    /// Has every right. Managers never get it.
    pub client: Client,
    pub programs: Programs,
    pub sandbox: Sandbox,
    address: SocketAddr,
    certificate: String,
    proxy: Option<SocketAddr>,
    servers: Vec<Child>,
    etcd: SocketAddr,
    api_server: tokio::sync::Mutex<Option<Child>>,
    restarted: AtomicBool,
}

impl Management {
    /// Starts the servers, and installs refit's CRDs, its roles and a manager that converts for all tests.
    pub async fn start(programs: Programs) -> Result<Self> {
        let mut management = Self::start_bare(programs, None).await?;
        management.install().await?;
        // Only now, since the garbage collector looks for new kinds just twice a minute.
        management.start_controllers("clusterrole-aggregation")?;
        Ok(management)
    }

    /// With BareMetalHost's CRD and nothing of refit. The API server reaches Services through `proxy`.
    async fn start_blank(programs: Programs, proxy: SocketAddr) -> Result<Self> {
        let mut management = Self::start_bare(programs, Some(proxy)).await?;
        let crd = serde_json::from_value(host_crd()?)?;
        Api::<CustomResourceDefinition>::all(management.client.clone())
            .create(&Default::default(), &crd)
            .await?;
        management.start_controllers("deployment,replicaset")?;
        Ok(management)
    }

    async fn start_bare(programs: Programs, proxy: Option<SocketAddr>) -> Result<Self> {
        // Fails only if a provider is installed already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let sandbox = Sandbox::new(&std::env::temp_dir())?;
        let address = free_address()?;
        let serving = rcgen::generate_simple_self_signed([address.ip().to_string()])?;
        let accounts = rcgen::KeyPair::generate()?;
        let mut token = [0; 16];
        aws_lc_rs::rand::fill(&mut token)?;
        let token = hex::encode(token);
        let certificate = serving.cert.pem();
        let admin = kubeconfig(address, &certificate, &token);
        for (name, text) in [
            ("serving.crt", &certificate),
            ("serving.key", &serving.signing_key.serialize_pem()),
            ("accounts.pub", &accounts.public_key_pem()),
            ("accounts.key", &accounts.serialize_pem()),
            ("tokens.csv", &format!("{token},admin,admin,system:masters\n")),
            ("admin.kubeconfig", &admin),
        ] {
            std::fs::write(sandbox.path().join(name), text)?;
        }
        let client = client(&admin).await?;
        let (etcd, (servers, api_server, restarted)) = (free_address()?, Default::default());
        let mut management = Self {
            client,
            programs,
            sandbox,
            address,
            certificate,
            proxy,
            servers,
            etcd,
            api_server,
            restarted,
        };
        management.start_etcd()?;
        management.start_api_server().await.map(|()| management)
    }

    /// Kills the API server, does something, and starts another.
    pub async fn without_api_server(&self, meanwhile: impl FnOnce()) -> Result<()> {
        self.api_server.lock().await.take().context("no API server runs")?.kill().await?;
        self.restarted.store(true, Ordering::Relaxed);
        meanwhile();
        self.start_api_server().await
    }

    /// An API server that is starting denies every request, until it has read who may do what.
    pub fn may_have_denied_all(&self) -> bool {
        self.restarted.load(Ordering::Relaxed)
    }

    /// The program under test, to be run as by an operator.
    pub fn refit(&self) -> Command {
        Ran::command(&self.programs.refit, &self.admin_kubeconfig())
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.sandbox.path().join("admin.kubeconfig")
    }

    fn log_of(&self, program: &Path) -> PathBuf {
        self.sandbox.path().join(program.file_name().unwrap_or_default()).with_extension("log")
    }

    fn serve(&self, program: &Path, flags: &[&str]) -> Result<Child> {
        let mut command = Command::new(program);
        // At Go's default, collecting garbage takes a fifth of the API server's time.
        command.args(flags).current_dir(self.sandbox.path()).env("GOGC", "400").env("GOMEMLIMIT", "12GiB");
        if let Some(proxy) = self.proxy {
            command.env("HTTPS_PROXY", format!("http://{proxy}")).env("NO_PROXY", "localhost");
        }
        self.sandbox.spawn_logged(&mut command, &self.log_of(program))
    }

    fn start_etcd(&mut self) -> Result<()> {
        let (clients, peers) = (format!("http://{}", self.etcd), format!("http://{}", free_address()?));
        let etcd = self.serve(
            &self.programs.etcd,
            &[
                "--data-dir=etcd",
                "--unsafe-no-fsync",
                // A fleet's upgrade writes more than the default holds between compactions.
                "--quota-backend-bytes=8589934592",
                &format!("--listen-client-urls={clients}"),
                &format!("--advertise-client-urls={clients}"),
                &format!("--listen-peer-urls={peers}"),
                &format!("--initial-advertise-peer-urls={peers}"),
                &format!("--initial-cluster=default={peers}"),
            ],
        )?;
        self.servers.push(etcd);
        Ok(())
    }

    async fn start_api_server(&self) -> Result<()> {
        let api_server = self.programs.kubernetes.join("kube-apiserver");
        let process = self.serve(
            &api_server,
            &[
                &format!("--etcd-servers=http://{}", self.etcd),
                &format!("--bind-address={}", self.address.ip()),
                &format!("--advertise-address={}", self.address.ip()),
                &format!("--secure-port={}", self.address.port()),
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.96.0.0/24",
                "--tls-cert-file=serving.crt",
                "--tls-private-key-file=serving.key",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=accounts.pub",
                "--service-account-signing-key-file=accounts.key",
                &format!("--watch-cache={}", self.programs.watch_cache),
                // All managers here share one account, and so would share one queue.
                "--enable-priority-and-fairness=false",
            ],
        )?;
        *self.api_server.lock().await = Some(process);
        let ready = retry(START_DEADLINE, || async {
            self.client.request_text(http::Request::get("/readyz").body(Vec::new())?).await?;
            Ok(Api::<Namespace>::all(self.client.clone()).get("default").await?)
        });
        ready.await.map(drop).with_context(|| {
            let logs =
                [&self.programs.etcd, &api_server].map(|program| tools::tail(&self.log_of(program), 10));
            format!("the management API server did not start:\n{}", logs.join("\n"))
        })
    }

    fn start_controllers(&mut self, more: &str) -> Result<()> {
        let controllers = self.serve(
            &self.programs.kubernetes.join("kube-controller-manager"),
            &[
                "--kubeconfig=admin.kubeconfig",
                &format!("--controllers=garbagecollector,{more}"),
                "--leader-elect=false",
                "--secure-port=0",
                "--kube-api-qps=200",
                "--kube-api-burst=400",
            ],
        )?;
        self.servers.push(controllers);
        Ok(())
    }

    async fn install(&mut self) -> Result<()> {
        let converter = free_address()?;
        let mut crds = vec![host_crd()?];
        for file in std::fs::read_dir(tools::in_checkout("config/crd"))? {
            let mut crd = read_yaml(&file?.path())?;
            if let Some(target) = crd.pointer_mut("/spec/conversion/webhook/clientConfig") {
                launch::redirect(target, converter)?;
            }
            crds.push(crd);
        }
        let list = self.sandbox.path().join("crds.json");
        std::fs::write(&list, json!({"apiVersion": "v1", "kind": "List", "items": crds}).to_string())?;
        for path in [list, tools::in_checkout("config/rbac")] {
            tools::output(self.kubectl().args(["create", "--validate=false", "--filename"]).arg(path))
                .await?;
        }
        tools::output(self.kubectl().args(["wait", "crd", "--all", "--for=condition=Established"])).await?;
        self.start_converter(converter).await
    }

    pub fn kubectl(&self) -> Command {
        let mut command = Command::new(self.programs.kubectl());
        command.arg("--kubeconfig").arg(self.admin_kubeconfig());
        command.arg("--cache-dir").arg(self.sandbox.path().join("kubectl")).stderr(Stdio::piped());
        command
    }
}

/// The folder that `REFIT_UPSTREAM_DATA` names, with upstream's `crds/` and sample `manifests/`.
pub fn upstream_data() -> Option<PathBuf> {
    std::env::var_os("REFIT_UPSTREAM_DATA").filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn read_yaml(path: &Path) -> Result<Value> {
    let read = || anyhow::Ok(serde_saphyr::from_str(&std::fs::read_to_string(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// baremetal-operator's, if it is at hand. Otherwise one that keeps whatever it is given, since refit's type
/// knows only some of a BareMetalHost's fields.
pub fn host_crd() -> Result<Value> {
    if let Some(folder) = upstream_data() {
        return read_yaml(&folder.join("crds/metal3.io_baremetalhosts.yaml"));
    }
    let mut crd = serde_json::to_value(BareMetalHost::crd())?;
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    Ok(crd)
}

fn kubeconfig(address: SocketAddr, certificate: &str, token: &str) -> String {
    let cluster = json!({
        "server": format!("https://{address}"),
        "certificate-authority-data": BASE64_STANDARD.encode(certificate),
    });
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "management", "cluster": cluster}],
        "users": [{"name": "user", "user": {"token": token}}],
        "contexts": [{"name": "management", "context": {"cluster": "management", "user": "user"}}],
        "current-context": "management",
    });
    config.to_string()
}

/// A client that uses no proxy and leaves retrying to its caller.
pub async fn client(kubeconfig: &str) -> Result<Client> {
    let options = KubeConfigOptions::default();
    let mut config =
        kube::Config::from_custom_kubeconfig(Kubeconfig::from_yaml(kubeconfig)?, &options).await?;
    config.proxy_url = None;
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(3));
    Ok(config.try_into()?)
}
