//! What an operator does: applying manifests and editing them.

use std::sync::atomic::Ordering;

use anyhow::{Context, Result, bail};
use http::Request;
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::{ApiResource, DynamicObject, GroupVersionKind, TypeMeta};
use kube::{Resource, ResourceExt};
use refit_api::Version;
use refit_api::cluster::MachineDeployment;
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::ipam::IpPool;
use serde_json::{Value, json};

use super::{Backend, Bed, CLUSTER, OLD, POOL, View, WORKERS};

/// The size of a cluster.
#[derive(Clone, Debug)]
pub struct Shape {
    pub control_planes: usize,
    pub workers: usize,
    pub spares: usize,
    pub version: Version,
}

impl Shape {
    pub fn new(control_planes: usize, workers: usize, spares: usize) -> Self {
        Self { control_planes, workers, spares, version: OLD }
    }

    fn hosts(&self) -> usize {
        self.control_planes + self.workers + self.spares
    }

    pub fn on(self, version: Version) -> Self {
        Self { version, ..self }
    }
}

/// `e2e/manifests/cluster.yaml`, filled in. Both pools use the image variant `a`.
#[derive(Clone, Debug)]
pub struct Manifests {
    pub cluster: Value,
    pub metal3_cluster: Value,
    pub control_plane: Value,
    pub worker_config: Value,
    pub workers: Value,
    /// Those of [`Self::add_pool`].
    pub more_pools: Vec<Value>,
}

impl Manifests {
    /// Adds a MachineDeployment that is as `workers` is now. Its hosts come out of the shape's spares.
    pub fn add_pool(&mut self, name: &str, replicas: usize) {
        let (mut pool, labels) = (self.workers.clone(), json!({"pool": name}));
        let spec = json!({
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}},
        });
        json_patch::merge(&mut pool, &json!({"metadata": {"name": name}, "spec": spec}));
        self.more_pools.push(pool);
    }
}

impl Bed {
    /// Enrolls hosts, creates a cluster on them, and waits until it has settled.
    pub async fn create_cluster(&self, shape: Shape) -> Result<View> {
        self.create_cluster_with(shape, |_| {}).await
    }

    /// As [`Self::create_cluster`], with changes to the manifests.
    pub async fn create_cluster_with(
        &self,
        shape: Shape,
        change: impl FnOnce(&mut Manifests),
    ) -> Result<View> {
        self.add_hosts(shape.hosts()).await?;
        self.found(&shape, change).await
    }

    /// As [`Self::create_cluster_with`], after [`Self::use_data`] and with this merged into the IPPool's spec.
    pub async fn create_cluster_with_data(
        &self,
        shape: Shape,
        pool: Value,
        change: impl FnOnce(&mut Manifests),
    ) -> Result<View> {
        self.add_hosts(shape.hosts()).await?;
        self.use_data().await?;
        self.edit::<IpPool>(POOL, json!({"spec": pool})).await?;
        self.found(&shape, change).await
    }

    async fn found(&self, shape: &Shape, change: impl FnOnce(&mut Manifests)) -> Result<View> {
        let mut manifests = self.manifests(shape).await?;
        change(&mut manifests);
        self.apply(&manifests).await?;
        self.settled().await
    }

    /// Creates the Metal3MachineTemplate for a cluster, and returns the rest of its manifests.
    /// Real hosts that have been enrolled get their names and addresses from [`Self::use_data`].
    pub async fn manifests(&self, shape: &Shape) -> Result<Manifests> {
        if self.backend == Backend::Lab && !self.driver.host_names().is_empty() {
            self.use_data().await?;
        }
        let mut text = include_str!("../../manifests/cluster.yaml").to_owned();
        for (name, value) in [
            ("${CLUSTER}", self.cluster_name().into()),
            ("${POOL}", self.site.name(WORKERS)),
            ("${VIP}", self.endpoint().ip().to_string()),
            ("${PORT}", self.endpoint().port().to_string()),
            ("${CONTROL_PLANES}", shape.control_planes.to_string()),
            ("${WORKERS}", shape.workers.to_string()),
            ("${VERSION}", shape.version.to_string()),
            ("${TEMPLATE}", self.template(&shape.version, "a").await?),
        ] {
            text = text.replace(name, &value);
        }
        let documents: Vec<Value> = serde_saphyr::from_multiple(&text)?;
        let [cluster, metal3_cluster, control_plane, worker_config, workers] =
            documents.try_into().ok().context("cluster.yaml should have five documents")?;
        let mut manifests = Manifests {
            cluster,
            metal3_cluster,
            control_plane,
            worker_config,
            workers,
            more_pools: Vec::new(),
        };
        self.site.label(&mut manifests);
        Ok(manifests)
    }

    /// Creates the objects, without waiting for the cluster.
    pub async fn apply(&self, manifests: &Manifests) -> Result<()> {
        let Manifests { cluster, metal3_cluster, control_plane, worker_config, workers, more_pools } =
            manifests;
        for object in
            [cluster, metal3_cluster, control_plane, worker_config, workers].into_iter().chain(more_pools)
        {
            self.create(object).await?;
        }
        Ok(())
    }

    /// Creates what is in `e2e/manifests/data.yaml`, and has every later [`Self::template`] use it.
    /// It takes a host that is enrolled. Simulated hosts keep their own addresses whatever they are given.
    pub async fn use_data(&self) -> Result<()> {
        if !self.has_data.swap(true, Ordering::Relaxed) {
            let host = self.driver.host_names().pop().context("enroll a host first")?;
            let interface = self.rack.inspect(&host).await?.pop().context("the host has no interface")?;
            let text = include_str!("../../manifests/data.yaml").replace("${INTERFACE}", &interface.name);
            for object in serde_saphyr::from_multiple::<Value>(&text)? {
                self.create(&object).await?;
            }
        }
        Ok(())
    }

    /// The name of a Metal3MachineTemplate with this image, created if need be.
    pub async fn template(&self, version: &Version, variant: &str) -> Result<String> {
        let name = self.site.name(&format!("{version}-{variant}").replace(['.', '+'], "-"));
        let url = self.image(version, variant).await?;
        let templates = self.api::<refit_api::metal3::Metal3MachineTemplate>();
        if templates.get_opt(&name).await?.is_none() {
            let checksum = format!("{url}.sha256sum");
            let image =
                json!({"url": url, "checksum": checksum, "checksumType": "sha256", "diskFormat": "raw"});
            let data = self.has_data.load(Ordering::Relaxed).then(|| json!({"name": CLUSTER}));
            let hosts = self.site.labels().map(|labels| json!({"matchLabels": labels}));
            self.create(&json!({
                "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2",
                "kind": "Metal3MachineTemplate",
                "metadata": {"name": name},
                "spec": {"template": {"spec": {"image": image, "dataTemplate": data, "hostSelector": hosts}}},
            }))
            .await?;
        }
        Ok(name)
    }

    /// Sets the control plane's version and points it at an image of that version, in one write.
    pub async fn roll_control_plane(&self, version: &Version, variant: &str) -> Result<Vec<String>> {
        let machine =
            json!({"spec": {"infrastructureRef": {"name": self.template(version, variant).await?}}});
        self.edit_control_plane(json!({"version": version.to_string(), "machineTemplate": machine})).await
    }

    /// Sets the workers' version and points them at an image of that version, in one write.
    pub async fn roll_workers(&self, version: &Version, variant: &str) -> Result<Vec<String>> {
        self.roll_pool(&self.site.name(WORKERS), version, variant).await
    }

    /// As [`Self::roll_workers`], for any MachineDeployment.
    pub async fn roll_pool(&self, name: &str, version: &Version, variant: &str) -> Result<Vec<String>> {
        let reference = json!({"name": self.template(version, variant).await?});
        let spec = json!({"version": version.to_string(), "infrastructureRef": reference});
        self.edit::<MachineDeployment>(name, json!({"spec": {"template": {"spec": spec}}})).await
    }

    /// Merges this into the KubeadmControlPlane's `spec`.
    pub async fn edit_control_plane(&self, spec: Value) -> Result<Vec<String>> {
        self.edit::<KubeadmControlPlane>(self.cluster_name(), json!({"spec": spec})).await
    }

    /// Merges this into the MachineDeployment's `spec`.
    pub async fn edit_workers(&self, spec: Value) -> Result<Vec<String>> {
        self.edit::<MachineDeployment>(&self.site.name(WORKERS), json!({"spec": spec})).await
    }

    /// Applies a merge patch. Returns the admission warnings; a refusal is an error with its message.
    pub async fn edit<K: Resource<DynamicType = ()>>(&self, name: &str, patch: Value) -> Result<Vec<String>> {
        let params = PatchParams::default().validation_strict();
        let url = K::url_path(&(), Some(&self.namespace));
        self.write(kube::core::Request::new(url).patch(name, &params, &Patch::Merge(patch))?).await
    }

    /// Creates an object of any kind in the bed's namespace. Returns as [`Self::edit`] does.
    pub async fn create(&self, object: &Value) -> Result<Vec<String>> {
        let kind = GroupVersionKind::try_from(serde_json::from_value::<TypeMeta>(object.clone())?)?;
        let url = DynamicObject::url_path(&ApiResource::from_gvk(&kind), Some(&self.namespace));
        self.write(kube::core::Request::new(url).create(&PostParams::default(), serde_json::to_vec(object)?)?)
            .await
    }

    async fn write(&self, request: Request<Vec<u8>>) -> Result<Vec<String>> {
        let (head, body) = self.client.send(request.map(Into::into)).await?.into_parts();
        let answer: Value = serde_json::from_slice(&body.collect_bytes().await?)?;
        if !head.status.is_success() {
            bail!("{}", answer["message"].as_str().unwrap_or(head.status.as_str()));
        }
        // Without this, a wait that follows could be satisfied by the state before the edit.
        let written: DynamicObject = serde_json::from_value(answer)?;
        let caught_up = |seen: &kube::api::ObjectMeta| {
            seen.uid == written.uid() && seen.generation >= written.metadata.generation
        };
        self.wait_for("the edit is seen", |view| {
            match written.types.as_ref().map(|types| types.kind.as_str()) {
                Some("KubeadmControlPlane") => view.control_plane.iter().any(|pool| caught_up(pool.meta())),
                Some("MachineDeployment") => view.deployments.iter().any(|pool| caught_up(pool.meta())),
                _ => true,
            }
        })
        .await?;
        Ok(head.headers.get_all("warning").iter().map(|header| warning_text(header.as_bytes())).collect())
    }
}

/// The text of a header such as `299 - "text"`.
fn warning_text(header: &[u8]) -> String {
    let header = String::from_utf8_lossy(header);
    serde_json::from_str(header.trim_start_matches("299 - ")).unwrap_or_else(|_| header.into())
}
