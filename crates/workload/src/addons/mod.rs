//! What kubeadm installed in the cluster, kept in step with the control plane's spec.
//!
//! Each function reads, and writes only what differs, by a patch that names the version it read.

mod corefile;
mod images;
#[cfg(test)]
mod tests;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::rbac::v1::{ClusterRoleBinding, RoleRef, Subject};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource};
use refit_api::Version;
use refit_api::bootstrap::KubeadmConfigSpec;
use refit_kubeadm::{config, yaml};
use refit_planner::{Blocker, kubeadm_config};
use serde_json::{Value, json};

use self::images::Image;
use crate::session::KUBE_SYSTEM;
use crate::{Error, call, merge_patch};

const CLUSTER_CONFIGURATION: &str = "ClusterConfiguration";

/// `kubeadm init` writes it once the first control plane is healthy, and no host can join without it.
pub async fn has_kubeadm_config(client: &Client) -> Result<bool, Error> {
    Ok(Object::get::<ConfigMap>(client, "kubeadm-config").await?.is_some())
}

/// Makes the cluster ready for a control-plane host with this spec and version. kubeadm builds the
/// host's static pods from `kubeadm-config`, and counts on bindings that only `kubeadm init` and
/// `kubeadm upgrade` create.
pub async fn prepare_join(client: &Client, spec: &KubeadmConfigSpec, version: &Version) -> Result<(), Error> {
    if version.series() >= (1, 29) {
        bind(client, "kubeadm:cluster-admins", ("Group", "kubeadm:cluster-admins"), "cluster-admin").await?;
    }
    if version.series() < (1, 38) {
        let user = ("User", "kube-apiserver-kubelet-client");
        bind(client, "kubeadm:apiserver-kubelet-client", user, "system:kubelet-api-admin").await?;
    }
    let spec = kubeadm_config::desired(spec, version, false);
    edit_kubeadm_config(client, |stored| config::updated(stored, &spec, version)).await
}

/// Gives kube-proxy, if the cluster has it, the control plane's version.
pub async fn update_kube_proxy(
    client: &Client,
    spec: &KubeadmConfigSpec,
    version: &Version,
) -> Result<(), Error> {
    let Some(daemons) = Object::get::<DaemonSet>(client, "kube-proxy").await? else { return Ok(()) };
    match daemons.image() {
        Some(image) => daemons.set_image(&image.of_kube_proxy(spec, version)).await,
        None => Ok(()),
    }
}

/// Gives CoreDNS, if the cluster has it, the image that the spec names, whatever the Kubernetes
/// version. A Corefile that the new image might not start with is a blocker, and nothing is changed.
pub async fn update_coredns(client: &Client, spec: &KubeadmConfigSpec) -> Result<Result<(), Blocker>, Error> {
    let Some(deployment) = Object::get::<Deployment>(client, "coredns").await? else { return Ok(Ok(())) };
    let Some(running) = deployment.image() else { return Ok(Ok(())) };
    let wanted = running.of_coredns(spec);
    if wanted == running {
        return Ok(Ok(()));
    }
    if wanted.tag != running.tag {
        let map = Object::get::<ConfigMap>(client, "coredns").await?;
        let corefile = map.as_ref().and_then(|map| map.text("Corefile")).unwrap_or_default();
        if let Err(blocker) = corefile::check(corefile, running.tag.as_deref(), wanted.tag.as_deref()) {
            return Ok(Err(blocker));
        }
    }
    // The image goes last, since it is what tells that there is work left.
    edit_kubeadm_config(client, |stored| config::with_dns(stored, spec)).await?;
    deployment.set_image(&wanted).await.map(Ok)
}

async fn edit_kubeadm_config(client: &Client, edit: impl FnOnce(&Value) -> Value) -> Result<(), Error> {
    let unusable = |reason: &str| Error::failed("update ConfigMap/kubeadm-config", reason);
    let map = Object::get::<ConfigMap>(client, "kubeadm-config").await?;
    let map = map.ok_or_else(|| unusable("it does not exist"))?;
    let stored =
        map.text(CLUSTER_CONFIGURATION).and_then(|text| yaml::read(text).ok()).filter(Value::is_object);
    let stored =
        stored.ok_or_else(|| unusable("its ClusterConfiguration is missing, or is not a YAML mapping"))?;
    let updated = edit(&stored);
    if updated == stored {
        return Ok(());
    }
    map.update(|fields| fields["data"][CLUSTER_CONFIGURATION] = json!(yaml::write(&updated))).await
}

async fn bind(client: &Client, name: &str, (kind, subject): (&str, &str), role: &str) -> Result<(), Error> {
    const GROUP: &str = "rbac.authorization.k8s.io";
    let api = Api::<ClusterRoleBinding>::all(client.clone());
    if call(format!("read ClusterRoleBinding/{name}"), api.get_opt(name)).await?.is_some() {
        return Ok(());
    }
    let subject =
        Subject { api_group: Some(GROUP.into()), kind: kind.into(), name: subject.into(), namespace: None };
    let binding = ClusterRoleBinding {
        metadata: ObjectMeta { name: Some(name.into()), ..Default::default() },
        role_ref: RoleRef { api_group: GROUP.into(), kind: "ClusterRole".into(), name: role.into() },
        subjects: Some(vec![subject]),
    };
    call(format!("create ClusterRoleBinding/{name}"), api.create(&PostParams::default(), &binding))
        .await
        .map(drop)
}

/// An object in kube-system, as raw JSON: a merge patch replaces the list of containers whole, and a
/// typed one would lose the fields of newer Kubernetes versions.
struct Object {
    api: Api<DynamicObject>,
    name: &'static str,
    title: String,
    stored: DynamicObject,
}

impl Object {
    const CONTAINERS: &str = "/spec/template/spec/containers";

    async fn get<K: Resource<DynamicType = ()>>(
        client: &Client,
        name: &'static str,
    ) -> Result<Option<Self>, Error> {
        let api = Api::namespaced_with(client.clone(), KUBE_SYSTEM, &ApiResource::erase::<K>(&()));
        let title = format!("{}/{name}", K::kind(&()));
        let stored = call(format!("read {title}"), api.get_opt(name)).await?;
        Ok(stored.map(|stored| Self { api, name, title, stored }))
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.stored.data["data"][key].as_str()
    }

    /// The image of the container that is named like the object.
    fn image(&self) -> Option<Image> {
        let containers = self.stored.data.pointer(Self::CONTAINERS)?.as_array()?;
        containers.iter().find(|container| container["name"] == self.name)?["image"]
            .as_str()
            .map(Image::parse)
    }

    async fn set_image(&self, image: &Image) -> Result<(), Error> {
        self.update(|fields| {
            let containers = fields.pointer_mut(Self::CONTAINERS).and_then(Value::as_array_mut);
            for container in
                containers.into_iter().flatten().filter(|container| container["name"] == self.name)
            {
                container["image"] = json!(image.to_string());
            }
        })
        .await
    }

    async fn update(&self, edit: impl FnOnce(&mut Value)) -> Result<(), Error> {
        let action = format!("update {}", self.title);
        let patch = merge_patch(&self.stored, |object| edit(&mut object.data));
        if let Some(patch) = patch.map_err(|error| Error::failed(&action, error))? {
            call(action, self.api.patch(self.name, &PatchParams::default(), &Patch::Merge(patch))).await?;
        }
        Ok(())
    }
}
