//! Carrying a change out, and taking it back. Every step is safe to repeat, so a run that takes over from
//! another just starts again.

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use refit_planner::Blocker;
use serde_json::{Value, json};

use super::crd::Crd;
use super::deployment::{Manager, replicas};
use super::found::Found;
use super::journal::{Copy, Journal, TakenOver};
use super::migrations::{self, Migration};
use super::pods::Pods;
use super::proposal::Change;
use super::server::{Id, Server};
use crate::output;

pub struct Steps<'a> {
    server: &'a Server,
    pub pods: Pods<'a>,
}

pub fn announce(step: &str) {
    output::remark(&format!("{}\n", output::plain(step)));
}

impl<'a> Steps<'a> {
    pub fn new(server: &'a Server, timeout: std::time::Duration) -> Self {
        Self { server, pods: Pods { server, timeout } }
    }

    /// What is done while the old manager still runs.
    pub async fn prepare(&self, change: Change, migrations: &[&Migration], found: &Found) -> Result<Journal> {
        for namespace in change.objects.iter().filter(|object| Id::of(object).is::<Namespace>()) {
            self.server.apply(namespace).await?;
        }
        self.migrate(migrations, |name| found.crds.get(name).map(Crd)).await?;
        Journal::begin(self.server, change).await
    }

    /// Stops what runs, and starts the new manager.
    pub async fn switch(&self, journal: &Journal) -> Result<()> {
        let (change, server) = (&journal.change, self.server);
        let ran = journal.previous.iter().filter(|copy| copy.id.is::<Deployment>() && copy.object.is_some());
        let ran: Vec<_> = ran.map(|copy| copy.id.clone()).collect();
        journal.confirm(server).await?;
        ran.iter().for_each(|id| announce(&format!("Stopping {id}")));
        self.pods.stop(&ran).await?;

        journal.confirm(server).await?;
        self.lay_out(change).await?;
        // Only now, so that there is no moment in which any edit would be admitted.
        for id in
            change.taken.iter().filter(|id| !id.is::<Deployment>() && !id.is::<CustomResourceDefinition>())
        {
            server.delete(id).await?;
        }
        let migrations = change.migrations(migrations::ALL);
        if !migrations.is_empty() || !self.mixed(change).await?.is_empty() {
            announce("Starting the webhooks, which convert stored objects");
            self.start(change, Manager(&change.manager().with_webhooks_only())).await?;
            // Again, for what the old manager has written since.
            self.migrate(&migrations, |name| change.crds().into_iter().find(|crd| crd.name() == name))
                .await?;
            self.migrate_storage(change).await?;
        }

        journal.confirm(server).await?;
        announce("Starting the manager");
        self.start(change, change.manager()).await?;
        TakenOver::record(server, journal).await
    }

    /// Puts back what is missing of an installation, under a manager that goes on running.
    pub async fn mend(&self, change: &Change) -> Result<()> {
        self.lay_out(change).await?;
        self.start(change, change.manager()).await?;
        self.migrate_storage(change).await
    }

    /// Applies all but the Deployment.
    async fn lay_out(&self, change: &Change) -> Result<()> {
        announce("Applying the CRDs, rights and webhooks");
        for object in change.objects.iter().filter(|object| !Id::of(object).is::<Deployment>()) {
            let id = Id::of(object);
            if id.is::<CustomResourceDefinition>()
                && self.server.get(&id).await?.is_some_and(|present| !Crd(&present).is_like(Crd(object)))
            {
                self.server.edit(&id, None, |present| Crd(object).claim(present)).await?;
            }
            self.server.apply(object).await?;
        }
        Ok(())
    }

    async fn start(&self, change: &Change, manager: Manager<'_>) -> Result<()> {
        self.server.apply(manager.0).await?;
        // The kinds of the role `upgrade` come last, and it alone has no webhooks.
        let has_webhooks = manager.roles().into_iter().any(|role| role.replaces());
        let admitted = change.crds().first().filter(|_| has_webhooks).map(|crd| crd.resource());
        self.pods.serving(manager, admitted.as_ref()).await
    }

    /// The CRDs that have objects in an earlier version.
    async fn mixed<'c>(&self, change: &'c Change) -> Result<Vec<Crd<'c>>> {
        let mut mixed = Vec::new();
        for crd in change.crds() {
            let present = self.server.get(&Id::of(crd.0)).await?;
            mixed.extend(present.is_some_and(|present| Crd(&present).is_mixed()).then_some(crd));
        }
        Ok(mixed)
    }

    async fn migrate<'c>(
        &self,
        migrations: &[&Migration],
        crd: impl Fn(&str) -> Option<Crd<'c>>,
    ) -> Result<()> {
        for migration in migrations {
            announce(&format!("Migrating {}", migration.what));
            if let Some(crd) = crd(migration.crd) {
                self.rewrite(crd, migration.edit).await?;
            }
        }
        Ok(())
    }

    async fn migrate_storage(&self, change: &Change) -> Result<()> {
        for crd in self.mixed(change).await? {
            announce(&format!("Storing {} as {}", crd.name(), crd.storage()));
            self.rewrite(crd, |_| {}).await?;
            let only = |present: &mut Value| present["status"]["storedVersions"] = json!([crd.storage()]);
            self.server.edit(&Id::of(crd.0), Some("status"), only).await?;
        }
        Ok(())
    }

    async fn rewrite(&self, crd: Crd<'_>, edit: fn(&mut Value)) -> Result<()> {
        let kind = crd.resource();
        for object in self.server.list(&kind, "").await? {
            self.server.edit(&Id::among(&kind, &object), None, edit).await?;
        }
        Ok(())
    }

    /// Leaves all as the journal found it. Migrations stay, as does the namespace.
    pub async fn roll_back(&self, journal: &Journal) -> Result<()> {
        journal.confirm(self.server).await?;
        announce("Rolling back");
        self.stop_new_manager(journal).await?;
        let (deployments, rest): (Vec<_>, Vec<_>) =
            journal.previous.iter().partition(|it| it.id.is::<Deployment>());
        // Their webhooks come back before ours go, so that there is no moment in which any edit would be admitted.
        let (existed, new): (Vec<_>, Vec<_>) = rest.into_iter().partition(|copy| copy.object.is_some());
        for Copy { id, object } in existed.into_iter().chain(new).chain(deployments) {
            match object {
                Some(object) => self.put_back(id, object).await?,
                None if id.is::<CustomResourceDefinition>() => self.delete_if_empty(id).await?,
                None => self.server.delete(id).await?,
            }
        }
        Ok(())
    }

    /// A pod that does not end must not leave the cluster with no manager. Leases keep two of refit's apart, if
    /// it uses them, but Metal3's controllers heed none.
    async fn stop_new_manager(&self, Journal { change, previous, .. }: &Journal) -> Result<()> {
        let id = Id::of(change.manager().0);
        let earlier = previous.iter().find(|copy| copy.id == id).and_then(|copy| copy.object.as_ref());
        let pod = |deployment: &Value| deployment["spec"]["template"].clone();
        let running = earlier.filter(|deployment| replicas(deployment) > 0);
        if self.server.get(&id).await?.as_ref().map(pod) == running.map(pod) {
            return Ok(());
        }
        let is_harmless = change.taken.is_empty() && !change.manager().leases().is_empty();
        match self.pods.stop(&[id]).await {
            Err(error) if error.is::<Blocker>() && is_harmless => {
                announce(&format!("Going on all the same: {error}"));
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Waits for the Deployments that a rollback has started again.
    pub async fn recovered(&self, copies: &[Copy]) -> Result<()> {
        let ran = |copy: &&Copy| {
            copy.id.is::<Deployment>() && copy.object.as_ref().is_some_and(|it| replicas(it) > 0)
        };
        for copy in copies.iter().filter(ran) {
            self.pods.available(&copy.id).await?;
        }
        Ok(())
    }

    pub async fn put_back(&self, id: &Id, copy: &Value) -> Result<()> {
        if self.server.get(id).await?.is_none() && self.server.create(copy).await? {
            return Ok(());
        }
        let restore = |present: &mut Value| {
            let version = present["metadata"]["resourceVersion"].take();
            present.clone_from(copy);
            present["metadata"]["resourceVersion"] = version;
        };
        self.server.edit(id, None, restore).await
    }

    /// Deleting a CRD deletes its objects, and with a Machine goes what is on its host.
    pub async fn delete_if_empty(&self, id: &Id) -> Result<()> {
        let Some(crd) = self.server.get(id).await? else { return Ok(()) };
        if self.server.is_empty(&Crd(&crd).resource()).await? {
            return self.server.delete(id).await;
        }
        announce(&format!("Keeping {id}, which may hold objects"));
        Ok(())
    }
}
