//! What a MachineDeployment writes on its MachineSets.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::cluster::{Machine, MachineDeployment, MachineSet, MachineSetSpec, MachineSpec};
use refit_api::keys::{self, annotation, finalizer, label};
use refit_planner::deployment::Strategy;
use refit_planner::machine_set::size;
use refit_planner::{revision, words};

use crate::kit::{Context, Result, objects, pool};

/// Upstream's field manager, so that what it applied can be removed.
const MANAGER: &str = "capi-machinedeployment";

/// Annotations that copy or speak for the object that bears them, and so do not pass to a set.
const OF_ONE_OBJECT: [&str; 6] = [
    annotation::ASKS,
    annotation::APPROVED,
    annotation::APPROVED_BY,
    "kubectl.kubernetes.io/last-applied-configuration",
    "cluster.x-k8s.io/conversion-data",
    refit_api::conversion::ANNOTATION,
];

pub struct Sets<'a> {
    ctx: &'a Context,
    own: &'a MachineDeployment,
    strategy: Strategy,
    current: Option<&'a MachineSet>,
    /// The current set's: above all others, also when a revert makes an earlier set current again.
    revision: u64,
    now: Timestamp,
}

impl<'a> Sets<'a> {
    pub fn new(
        ctx: &'a Context,
        own: &'a MachineDeployment,
        strategy: Strategy,
        all: impl Iterator<Item = &'a MachineSet>,
        now: Timestamp,
    ) -> Self {
        let all: Vec<_> = all.collect();
        let current = revision::current(own, all.iter().copied(), now);
        let after = |set: &&MachineSet| number(set).saturating_add(u64::from(Some(*set) != current));
        let revision = all.iter().map(after).max().unwrap_or(1).max(1);
        Self { ctx, own, strategy, current, revision, now }
    }

    pub fn current_revision(&self) -> Option<u64> {
        self.current.map(|_| self.revision)
    }

    /// The name follows from the generation and the revision, so a repeated create finds its own set.
    pub async fn create(&self, replicas: usize) -> Result<()> {
        let own = self.own;
        let after = revision::due(own, self.now).map(|due| due.to_string());
        let hash = keys::fnv1a(&serde_json::to_vec(&(
            &own.metadata.uid,
            own.metadata.generation,
            &after,
            self.revision,
        ))?);
        let suffix = pool::suffix_from(hash);
        let mut set = MachineSet::new(
            &pool::with_suffix(objects::name(own), &suffix),
            MachineSetSpec {
                cluster_name: own.spec.cluster_name.clone(),
                selector: own.spec.selector.clone(),
                template: own.spec.template.clone(),
                ..Default::default()
            },
        );
        set.annotations_mut().extend(after.map(|after| (revision::ROLLED_AFTER.into(), after)));
        let selected = set.spec.selector.match_labels.get_or_insert_default();
        selected.insert(label::TEMPLATE_HASH.into(), format!("{hash}-{suffix}"));
        self.ctx
            .apply::<MachineSet>(MANAGER, &serde_json::to_value(self.intent(&set, true, replicas))?)
            .await?;
        let note = format!("created {} with {}", objects::title(&set), words::count(replicas, "replica"));
        self.ctx.announce(own, "MachineSetCreated", note);
        Ok(())
    }

    /// Passes on what changes in place, and with `scale` a new number of replicas.
    pub async fn sync(&self, set: &MachineSet, scale: Option<usize>) -> Result<()> {
        let replicas = scale.unwrap_or_else(|| size(set.spec.replicas));
        let intent =
            self.intent(set, self.current.is_some_and(|current| current.uid() == set.uid()), replicas);
        if objects::is_owned_by(set, self.own)
            && intent.spec == set.spec
            && pool::metadata_is_applied(set, MANAGER, intent.labels(), intent.annotations())
        {
            return Ok(());
        }
        self.ctx.apply::<MachineSet>(MANAGER, &serde_json::to_value(intent)?).await?;
        if scale.is_some() {
            let note = format!("scaled {} to {}", objects::title(set), words::count(replicas, "replica"));
            self.ctx.announce(self.own, "MachineSetScaled", note);
        }
        Ok(())
    }

    /// Makes a Machine the set's, which then gives it the rest of its labels.
    pub async fn hand_over(&self, machine: &Arc<Machine>, set: &MachineSet) -> Result<()> {
        let edit = |machine: &mut Machine| {
            machine.owner_references_mut().retain(|owner| owner.kind != "MachineSet");
            objects::add_owner(machine, set, true);
            machine.labels_mut().extend(set.spec.selector.match_labels.clone().unwrap_or_default());
            machine.annotations_mut().remove(annotation::BOUND_FOR);
        };
        self.ctx.update(machine, edit).await?;
        let note = format!("moved the upgraded {} to {}", objects::title(&**machine), objects::title(set));
        self.ctx.announce(self.own, "MachineMoved", note);
        Ok(())
    }

    /// The set as it should be. Its selector and the fields that would replace a Machine stay its own.
    fn intent(&self, set: &MachineSet, current: bool, replicas: usize) -> MachineSet {
        let (wanted, kept) = (&self.own.spec, &set.spec.template.spec);
        let mut template = wanted.template.clone();
        template.metadata.labels.extend(set.spec.selector.match_labels.clone().unwrap_or_default());
        template.spec = MachineSpec {
            version: kept.version.clone(),
            infrastructure_ref: kept.infrastructure_ref.clone(),
            bootstrap: kept.bootstrap.clone(),
            failure_domain: kept.failure_domain.clone(),
            ..template.spec
        };
        let mut labels = template.metadata.labels.clone();
        labels.extend(pool::inherited_labels(&wanted.cluster_name, self.own));
        labels.insert(label::DEPLOYMENT_NAME.into(), keys::label_value(objects::name(self.own)));

        let mut intent = MachineSet::new(
            objects::name(set),
            MachineSetSpec {
                replicas: Some(i32::try_from(replicas).unwrap_or(i32::MAX)),
                template,
                machine_naming: wanted.machine_naming.clone(),
                deletion: wanted.deletion.clone(),
                ..set.spec.clone()
            },
        );
        intent.metadata.namespace = self.own.namespace();
        intent.metadata.uid = set.uid();
        intent.metadata.resource_version = set.resource_version();
        intent.metadata.labels = Some(labels);
        intent.metadata.annotations = Some(self.annotations(set, current));
        intent.metadata.owner_references = Some(vec![objects::owner_reference(self.own, true)]);
        // The API server refuses a finalizer that is new to an object being deleted.
        if !objects::is_deleting(set) || set.finalizers().iter().any(|own| own == finalizer::MACHINE_SET) {
            intent.metadata.finalizers = Some(vec![finalizer::MACHINE_SET.into()]);
        }
        intent
    }

    fn annotations(&self, set: &MachineSet, current: bool) -> BTreeMap<String, String> {
        let desired = size(self.own.spec.replicas);
        let mut annotations = self.own.annotations().clone();
        annotations.retain(|key, _| !OF_ONE_OBJECT.contains(&key.as_str()));
        let rolled_after = set.annotations().get_key_value(revision::ROLLED_AFTER);
        annotations.extend(rolled_after.map(|(key, value)| (key.clone(), value.clone())));
        let managed = [
            (annotation::REVISION, (if current { self.revision } else { number(set) }).to_string()),
            (annotation::DESIRED_REPLICAS, desired.to_string()),
            (annotation::MAX_REPLICAS, (desired + self.strategy.max_surge()).to_string()),
            // Until there is a current set, the old one is the only one that could replace a lost Machine.
            (
                annotation::DISABLE_MACHINE_CREATE,
                (!current && self.current.is_some() && self.strategy == Strategy::OnDelete).to_string(),
            ),
        ];
        annotations.extend(managed.map(|(key, value)| (key.into(), value)));
        annotations
    }
}

fn number(set: &MachineSet) -> u64 {
    set.annotations().get(annotation::REVISION).and_then(|text| text.parse().ok()).unwrap_or(0)
}
