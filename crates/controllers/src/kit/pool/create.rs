//! Creating a Machine so that a crash after any write leaves neither two of it nor an orphan.
//!
//! The name goes on the owner first. Then come the Machine, its config, and last the Metal3Machine,
//! so that no host is claimed for a Machine that is incomplete.

use std::sync::Arc;

use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use refit_api::bootstrap::{KubeadmConfig, KubeadmConfigTemplate};
use refit_api::cluster::Machine;
use refit_api::common::{Reference, TemplateMeta};
use refit_api::keys::annotation;
use refit_api::metal3::{Metal3Machine, Metal3MachineTemplate};
use refit_planner::machine_set::Unfinished;
use refit_planner::{Blocker, Code};
use serde_json::{Value, json};

use super::Blueprint;
use crate::kit::{Context, Kind, Result, objects};

/// The name of the Machine that the owner set out to create, until that is done.
pub fn pending(owner: &impl Kind) -> Option<&str> {
    owner.annotations().get(annotation::CREATING).map(String::as_str)
}

/// The annotations that say which template an object was made from.
pub fn cloned_from(template: &Reference) -> [(String, String); 2] {
    [
        (annotation::CLONED_FROM_NAME.into(), template.name.clone()),
        (annotation::CLONED_FROM_GROUP_KIND.into(), template.group_kind()),
    ]
}

impl Blueprint {
    /// Creates Machines one by one. A change to the owner stops it with a conflict.
    pub async fn create<O: Kind>(&self, ctx: &Context, owner: &mut Arc<O>, count: usize) -> Result<()> {
        let mut recorded = pending(&**owner).map(String::from);
        for _ in 0..count {
            let name = match recorded.take() {
                Some(name) => name,
                None => self.fresh_name(ctx, &**owner).await?,
            };
            *owner = ctx
                .update(owner, |o| {
                    drop(o.annotations_mut().insert(annotation::CREATING.into(), name.clone()))
                })
                .await?;

            let mut machine = Machine::new(&name, self.spec.clone());
            machine.spec.infrastructure_ref = Reference::to::<Metal3Machine>(&name);
            if self.config.is_some() || self.spec.bootstrap.config_ref.is_some() {
                machine.spec.bootstrap.config_ref = Some(Reference::to::<KubeadmConfig>(&name));
            }
            let machine = ctx.apply::<Machine>(self.manager, &self.intent(&**owner, &machine)?).await?;
            self.create_parts(ctx, &machine).await?;
            ctx.announce(&**owner, "MachineCreated", format!("created Machine/{name}"));
        }
        Self::abandon(ctx, owner).await
    }

    /// Finishes a Machine whose creation was cut short. If it never came to exist, its name is kept for
    /// the next [`Self::create`], so that the earlier request and the new one cannot make two.
    pub async fn resume<O: Kind>(&self, ctx: &Context, owner: &mut Arc<O>) -> Result<()> {
        let Some(name) = pending(&**owner) else { return Ok(()) };
        let Some(machine) = ctx.live().get::<Machine>(objects::namespace(&**owner), name).await? else {
            return Ok(());
        };
        if ctx.live().parts(&machine).await?.infrastructure.is_none() {
            let is_owned = objects::is_owned_by(&*machine, &**owner);
            match Unfinished::of(&machine, is_owned, self.spec.version.as_deref()) {
                Unfinished::Leave => {}
                Unfinished::Delete => ctx.delete(&*machine).await?,
                Unfinished::Finish => match self.create_parts(ctx, &machine).await {
                    // A template is gone.
                    Err(error) if error.is_not_found() => ctx.delete(&*machine).await?,
                    outcome => outcome?,
                },
            }
        }
        Self::abandon(ctx, owner).await
    }

    /// Forgets the recorded name.
    pub async fn abandon<O: Kind>(ctx: &Context, owner: &mut Arc<O>) -> Result<()> {
        if pending(&**owner).is_some() {
            *owner =
                ctx.update(owner, |owner| drop(owner.annotations_mut().remove(annotation::CREATING))).await?;
        }
        Ok(())
    }

    async fn fresh_name(&self, ctx: &Context, owner: &impl Kind) -> Result<String> {
        let invalid = |why: String| {
            let message = format!("machineNaming.template gives no new name: {why}");
            Blocker::new(
                Code::InvalidSpec,
                objects::title(owner),
                message,
                "correct it, and keep {{ .random }} in it",
            )
        };
        let name = self.naming.next().map_err(invalid)?;
        // Applying to a name that is taken would take over that Machine.
        match ctx.live().get::<Machine>(objects::namespace(owner), &name).await? {
            Some(_) => Err(invalid(format!("Machine/{name} exists")).into()),
            None => Ok(name),
        }
    }

    async fn create_parts(&self, ctx: &Context, machine: &Machine) -> Result<()> {
        if let Some(config) = &self.config {
            self.create_part::<KubeadmConfig>(ctx, machine, json!(config), TemplateMeta::default()).await?;
        } else if let Some(template) = &self.spec.bootstrap.config_ref {
            self.clone_part::<KubeadmConfigTemplate, KubeadmConfig>(ctx, machine, template).await?;
        }
        self.clone_part::<Metal3MachineTemplate, Metal3Machine>(ctx, machine, &self.spec.infrastructure_ref)
            .await
    }

    async fn clone_part<T: Kind, K: Kind>(
        &self,
        ctx: &Context,
        machine: &Machine,
        from: &Reference,
    ) -> Result<()> {
        let stored = ctx.raw::<T>(objects::namespace(machine), &from.name).await?;
        let template = &stored.data["spec"]["template"];
        let mut metadata: TemplateMeta =
            serde_json::from_value(template["metadata"].clone()).unwrap_or_default();
        metadata.annotations.extend(cloned_from(from));
        let spec = template.get("spec").cloned().unwrap_or_else(|| json!({}));
        self.create_part::<K>(ctx, machine, spec, metadata).await
    }

    /// Labels that may change later are left to [`Self::sync`]: what a create sets, no apply removes.
    async fn create_part<K: Kind>(
        &self,
        ctx: &Context,
        machine: &Machine,
        spec: Value,
        metadata: TemplateMeta,
    ) -> Result<()> {
        let mut part = DynamicObject::new(objects::name(machine), &ApiResource::erase::<K>(&()))
            .within(objects::namespace(machine))
            .data(json!({ "spec": spec }));
        part.labels_mut().extend(metadata.labels.into_iter().chain(self.identity.clone()));
        part.annotations_mut().extend(metadata.annotations);
        part.owner_references_mut().push(objects::owner_reference(machine, true));
        match ctx.create_raw::<K>(self.manager, &part).await {
            Err(error) if error.is_conflict() => Ok(()),
            outcome => outcome,
        }
    }
}
