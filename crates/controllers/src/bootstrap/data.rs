//! The Secret with a host's user data.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use refit_api::Version;
use refit_api::bootstrap::{ContentFormat, Format, KubeadmConfig, KubeadmConfigSpec};
use refit_api::cluster::{Cluster, Machine};
use refit_api::control_plane::KubeadmControlPlane;
use refit_kubeadm::certificates::ClusterCertificates;
use refit_kubeadm::user_data::{self, Input, Role};
use refit_planner::{Blocker, Code};

use super::{is_initialized, lock, restore, token};
use crate::kit::pool::Usable;
use crate::kit::{Context, Result, certificates, objects};

/// The name of the config's data Secret. Data that a host may have been given is never made again.
/// `config` follows what is written to it.
pub async fn ensure(
    ctx: &Context,
    config: &mut Arc<KubeadmConfig>,
    machine: &Machine,
    cluster: &Cluster,
) -> Result<String> {
    let (namespace, name) = (objects::namespace(cluster), objects::name(&**config).to_owned());
    let owner = objects::owner_reference(&**config, true);
    // The Machine's spec remembers it when a move or a restore has dropped the status.
    let reported = config.status.as_ref().and_then(|status| status.data_secret_name.as_ref());
    if let Some(known) = reported.or(machine.spec.bootstrap.data_secret_name.as_ref()) {
        if let Some(secret) = ctx.cached().get(namespace, known).await?.filter(|_| *known == name) {
            certificates::adopt(ctx, secret, &owner).await?;
        }
        return Ok(known.clone());
    }

    let host = Host {
        ctx,
        machine,
        cluster,
        version: check(config, machine, cluster)?,
        name: &name,
        title: objects::title(&**config),
    };
    if let Some(secret) = ctx.live().get::<Secret>(namespace, &name).await? {
        if objects::controller_of(&*secret).is_some_and(|known| known.uid == owner.uid) {
            return Ok(name);
        }
        let message = format!("its name is needed for the bootstrap data of {}", host.title);
        let remedy = "delete the Secret, or give the KubeadmConfig another name";
        return Err(Blocker::new(Code::InvalidSpec, objects::title(&*secret), message, remedy).into());
    }
    let data = match restore::source(ctx, machine).await? {
        Some(source) => {
            host.render(&config.spec, Role::Restore(&host.certificates(&config.spec).await?, &source)).await?
        }
        None if is_initialized(cluster) => host.join(config).await?,
        None => host.init(&config.spec).await?,
    };
    let format = match config.spec.format.unwrap_or_default() {
        Format::CloudConfig => "cloud-config",
        Format::Ignition => "ignition",
    };
    ctx.create(&certificates::secret(cluster, &name, &owner, [("value", &data), ("format", format)])).await?;
    Ok(name)
}

/// What can be told without a request. Gives the Machine's version.
fn check(config: &KubeadmConfig, machine: &Machine, cluster: &Cluster) -> Result<Version, Blocker> {
    config.spec.unusable(config).map_or(Ok(()), Err)?;
    let version = machine.spec.parsed_version().ok_or_else(|| {
        let message = "it has no valid version, by which kubeadm's configuration is chosen";
        Blocker::new(Code::InvalidSpec, objects::title(machine), message, "set spec.version, as in v1.34.3")
    })?;
    if !cluster.infrastructure_provisioned() {
        let (message, remedy) =
            ("its infrastructure is not provisioned", "wait, or see the Cluster's conditions");
        return Err(Blocker::new(Code::InfrastructureNotReady, objects::title(cluster), message, remedy));
    }
    // A control plane that made this config for a join knows of a running cluster, whatever the status says.
    let joins =
        cluster.spec.control_plane_ref.is_some() && config.spec.join_configuration.control_plane.is_some();
    if !is_initialized(cluster) && (joins || !machine.is_control_plane()) {
        let message = "its first control-plane host has not finished kubeadm init";
        let remedy = "wait, or see the control plane's conditions";
        return Err(Blocker::new(Code::ControlPlaneNotInitialized, objects::title(cluster), message, remedy));
    }
    Ok(version)
}

/// The host that user data is being made for.
struct Host<'a> {
    ctx: &'a Context,
    machine: &'a Machine,
    cluster: &'a Cluster,
    version: Version,
    /// The KubeadmConfig's.
    name: &'a str,
    /// The KubeadmConfig, as blockers name it.
    title: String,
}

impl Host<'_> {
    async fn init(&self, spec: &KubeadmConfigSpec) -> Result<String> {
        lock::check_first(self.ctx, self.cluster, self.machine).await?;
        let data = self.render(spec, Role::Init(&self.certificates(spec).await?)).await?;
        // Last, so that a config with a mistake in it keeps no other from going first.
        lock::acquire(self.ctx, self.cluster, self.machine).await?;
        Ok(data)
    }

    async fn join(&self, config: &mut Arc<KubeadmConfig>) -> Result<String> {
        let mut draft = KubeadmConfig::clone(config);
        token::assign(&mut draft)?;
        let data = if self.machine.is_control_plane() {
            self.render(&draft.spec, Role::ControlPlane(&self.certificates(&draft.spec).await?)).await?
        } else {
            let ca = certificates::ca(self.ctx, self.cluster).await?;
            self.render(&draft.spec, Role::Worker { ca: &ca.cert }).await?
        };
        if token::is_ours(&draft) {
            let session = self.ctx.workload(self.cluster).await??;
            // Recorded before it exists, so that no crash leaves a token that nothing names.
            *config = self.ctx.update(config, |config| *config = draft).await?;
            token::refresh(self.ctx, config, &session).await?;
        }
        Ok(data)
    }

    /// They and the kubeconfig are the control plane's to make, if the cluster has such an object.
    async fn certificates(&self, spec: &KubeadmConfigSpec) -> Result<ClusterCertificates> {
        let Self { ctx, cluster, .. } = *self;
        let standalone = cluster.spec.control_plane_ref.is_none();
        let owner = objects::owner_reference(cluster, false);
        let pairs =
            certificates::ensure(ctx, cluster, &owner, spec, standalone && !is_initialized(cluster)).await?;
        if standalone {
            certificates::ensure_kubeconfig(ctx, cluster, &owner, &pairs.ca).await?;
        }
        Ok(pairs)
    }

    async fn render(&self, spec: &KubeadmConfigSpec, role: Role<'_>) -> Result<String> {
        let mut secrets = BTreeMap::new();
        for name in user_data::secret_names(spec) {
            let secret = self.ctx.live().get::<Secret>(objects::namespace(self.cluster), name).await?;
            let data = secret.and_then(|secret| secret.data.clone()).unwrap_or_default();
            secrets.insert(name.into(), data.into_iter().map(|(key, value)| (key, value.0)).collect());
        }
        let has_templates =
            spec.files.iter().any(|file| file.content_format == Some(ContentFormat::Template));
        let control_plane = match self.cluster.spec.control_plane_ref.as_ref().filter(|_| has_templates) {
            Some(reference) => {
                Some(self.ctx.live().follow::<KubeadmControlPlane>(self.cluster, reference).await??)
            }
            None => None,
        };
        let input = Input {
            name: self.name,
            spec,
            cluster: self.cluster,
            version: &self.version,
            role,
            secrets: &secrets,
            control_plane_version: control_plane
                .as_ref()
                .map(|control_plane| control_plane.spec.version.as_str()),
        };
        Ok(user_data::render(&input).map_err(|error| {
            let code = match error {
                user_data::Error::MissingSecret(_) => Code::ReferenceMissing,
                _ => Code::InvalidSpec,
            };
            Blocker::new(code, &self.title, error.to_string(), error.remedy())
        })?)
    }
}
