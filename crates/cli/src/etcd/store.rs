//! Which store and which cluster a command is about: by its flags, or else by the cluster's policy.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use refit_api::cluster::Cluster;
use refit_api::policy::UpgradePolicy;
use refit_controllers::snapshot::{Destination, name_of};
use refit_planner::{policy, words};
use refit_snapshot::{Bucket, ClusterName, Credentials, Keys, Recipients, Store};

use crate::{connect, control};

#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
pub struct StoreArgs {
    /// A directory, or s3://BUCKET/PREFIX with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the environment.
    /// Unless given, the store of the cluster's UpgradePolicy
    #[arg(long, value_name = "DIR|URL")]
    store: Option<String>,
    /// The URL of an S3 server other than Amazon's, in place of AWS_ENDPOINT_URL
    #[arg(long, value_name = "URL", requires = "store")]
    endpoint: Option<String>,
    /// The bucket's region, in place of AWS_REGION
    #[arg(long, value_name = "NAME", requires = "store")]
    region: Option<String>,
    /// The CA of the S3 server's certificate, in PEM
    #[arg(long, value_name = "FILE", requires = "store")]
    ca_file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct KeyArgs {
    /// A file with an age private key, for an encrypted snapshot. May be repeated
    #[arg(short, long, value_name = "FILE")]
    identity: Vec<PathBuf>,
}

impl KeyArgs {
    pub fn keys(&self) -> Result<Keys> {
        Ok(Keys::read(&self.identity)?)
    }
}

impl StoreArgs {
    /// For a Cluster of the management cluster.
    pub async fn destination(&self, client: &Client, cluster: &Cluster) -> Result<Destination> {
        match self.named()? {
            Some(store) => Ok(Destination { store, recipients: Recipients::default(), keep: None }),
            None => of_policy(client, cluster).await,
        }
    }

    /// The store, and those of its clusters that are meant. With a store named, no kubeconfig is read.
    pub async fn browse(
        &self,
        connect: &connect::Flags,
        name: Option<&str>,
    ) -> Result<(Store, Vec<ClusterName>)> {
        let Some(store) = self.named()? else {
            let found = async {
                let client = connect.client().await?;
                anyhow::Ok((cluster(&client, name).await?, client))
            };
            let (cluster, client) = found.await.context("without --store, the cluster's policy is needed")?;
            return Ok((of_policy(&client, &cluster).await?.store, vec![name_of(&cluster)]));
        };
        let mut clusters = store.clusters(connect.namespace.as_deref()).await?;
        clusters.retain(|cluster| name.is_none_or(|name| cluster.name == name));
        Ok((store, clusters))
    }

    /// As [`Self::browse`], where exactly one cluster must be meant.
    pub async fn open(&self, connect: &connect::Flags, name: Option<&str>) -> Result<(Store, ClusterName)> {
        let (store, clusters) = self.browse(connect, name).await?;
        match clusters.as_slice() {
            [only] => Ok((store, only.clone())),
            [] => {
                bail!("{store} has no snapshot of such a cluster. Remedy: check the store, the name and -n")
            }
            _ => bail!("{store} has snapshots of {}. Remedy: name one, with -n", words::list(clusters)),
        }
    }

    fn named(&self) -> Result<Option<Store>> {
        let Some(store) = &self.store else { return Ok(None) };
        if let Some(path) = store.strip_prefix("s3://") {
            return Ok(Some(Store::s3(self.bucket(path)?)?));
        }
        ensure!(
            !store.is_empty() && !store.contains("://"),
            "--store is neither a directory nor s3://BUCKET/PREFIX. Remedy: give a server's URL in --endpoint"
        );
        ensure!(
            self.endpoint.is_none() && self.region.is_none() && self.ca_file.is_none(),
            "--store {store} is a directory, which has no endpoint, region or CA. Remedy: write s3://{store}"
        );
        Ok(Some(Store::directory(Path::new(store))?))
    }

    fn bucket(&self, path: &str) -> Result<Bucket> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let credentials = Credentials::find(variable).map_err(|name| {
            anyhow!("the environment has no usable {name}. Remedy: export it, as refit looks nowhere else")
        })?;
        let read =
            |file: &PathBuf| std::fs::read(file).with_context(|| format!("cannot read {}", file.display()));
        let either =
            |flag: &Option<String>, names: [&str; 2]| flag.clone().or(names.into_iter().find_map(variable));
        let (name, prefix) = path.split_once('/').unwrap_or((path, ""));
        Ok(Bucket {
            name: name.into(),
            prefix: Some(prefix.into()),
            endpoint: either(&self.endpoint, ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]),
            region: either(&self.region, ["AWS_REGION", "AWS_DEFAULT_REGION"]),
            credentials,
            ca: self.ca_file.as_ref().map(read).transpose()?,
        })
    }
}

/// The Cluster of this name in the client's namespace, or else its only one.
pub async fn cluster(client: &Client, name: Option<&str>) -> Result<Cluster> {
    let namespace = client.default_namespace();
    let listed =
        connect::in_time(Api::<Cluster>::default_namespaced(client.clone()).list(&ListParams::default()))
            .await;
    let unlisted =
        |why| anyhow!("cannot list the Clusters of the namespace {namespace}: {}", connect::explain(why));
    let clusters = listed.map_err(unlisted)?.items;
    let names: Vec<_> = clusters.iter().filter_map(|cluster| cluster.metadata.name.as_deref()).collect();
    let name = control::choose(name, &names, namespace)?;
    clusters.into_iter().find(|cluster| cluster.name_any() == name).context("the Cluster has gone")
}

async fn of_policy(client: &Client, cluster: &Cluster) -> Result<Destination> {
    const REMEDY: &str = "Remedy: name a store with --store";
    let name = name_of(cluster);
    let api = Api::<UpgradePolicy>::namespaced(client.clone(), &name.namespace);
    let policies = match connect::in_time(api.list(&ListParams::default())).await {
        Ok(policies) => policies.items,
        Err(why) if connect::status_of(&why) == Some(404) => Vec::new(),
        Err(why) => bail!("cannot list UpgradePolicies: {}. {REMEDY}", connect::explain(why)),
    };
    let Some(wanted) = policy::governing(&policies, cluster)?.and_then(|it| it.spec.snapshots.as_ref())
    else {
        bail!("{name} has no UpgradePolicy with spec.snapshots. {REMEDY}");
    };
    if let Some(directory) = wanted.directory.as_ref().filter(|it| !Path::new(it).is_dir()) {
        bail!(
            "the policy's store is the manager's directory {directory}, which this machine lacks. {REMEDY}"
        );
    }
    Ok(Destination::of_policy(client, &name.namespace, wanted).await?)
}
