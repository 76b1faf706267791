//! What `refit install` would do to a cluster, and why it may not. Nothing here has a client.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use refit_api::Version;
use refit_controllers::manager::Role;
use refit_controllers::manifests::{VERSION_LABEL, kinds_used_by};
use refit_planner::journey::deploying_tool;
use refit_planner::{Blocker, Code, Findings};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::VariantArray;

use super::crd::Crd;
use super::deployment::{self, Manager};
use super::found::{Found, has_own_label, role_of};
use super::migrations::{self, Migration};
use super::server::{Id, items};
use super::verify;

pub struct Request {
    pub version: Version,
    pub image: Option<String>,
    /// In the order of [`Role::VARIANTS`]. Empty if the choice is left to refit.
    pub roles: Vec<Role>,
    pub take_over: bool,
    pub upgrade: bool,
    pub dry_run: bool,
}

/// What is to be done. The journal stores it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    /// The version that is installed now.
    pub from: Option<String>,
    /// refit's objects, in order.
    pub objects: Vec<Value>,
    /// Other providers' Deployments, webhook configurations and CRDs, to be stopped, removed and replaced.
    pub taken: Vec<Id>,
}

pub struct Proposal<'a> {
    pub change: Change,
    pub migrations: Vec<&'a Migration>,
    /// Whether a manager has to be started. If not, what is missing is only put back.
    pub switches: bool,
    /// Whether it stops a manager, or puts one in charge of objects that exist.
    pub needs_consent: bool,
    /// The roles that other providers keep.
    pub left: Vec<Role>,
    pub findings: Findings,
}

impl Request {
    /// The name that `make image` gives it. One without a registry would be fetched from a stranger's.
    pub fn image_or_default(&self) -> String {
        self.image.clone().unwrap_or_else(|| format!("localhost/refit:{}", self.version))
    }

    /// Whether a change that was begun earlier leaves nothing of this to do.
    pub fn is_met_by(&self, change: &Change) -> bool {
        let next = change.manager();
        let roles = if self.roles.is_empty() && self.take_over { Role::VARIANTS } else { &self.roles };
        next.version().as_ref() == Some(&self.version)
            && self.image.as_ref().is_none_or(|image| image == next.image())
            && (roles.is_empty() || roles == next.roles())
    }

    fn roles(&self, found: &Found) -> Vec<Role> {
        let all = Role::VARIANTS.iter().copied();
        match found.manager() {
            _ if !self.roles.is_empty() => self.roles.clone(),
            _ if self.take_over => all.collect(),
            Some(present) => present.roles(),
            None => all.filter(|role| found.rivals(*role).next().is_none()).collect(),
        }
    }

    fn image(&self, present: Option<Manager<'_>>) -> Option<String> {
        match present.filter(|_| self.image.is_none()) {
            Some(present) if present.version().as_ref() == Some(&self.version) => {
                Some(present.image().into())
            }
            Some(present) => present.image_of(&self.version),
            None => Some(self.image_or_default()),
        }
    }

    /// Why the manager that is there may not be changed as asked.
    fn conflict(&self, present: Manager<'_>, roles: &[Role]) -> Option<Blocker> {
        let own = &self.version;
        let dropped = present.roles().into_iter().find(|role| !roles.contains(role));
        let (cause, remedy) = match (present.version(), dropped) {
            (None, _) => (
                format!("its label {VERSION_LABEL} names no version"),
                "set it to the version that runs".into(),
            ),
            (Some(theirs), _) if theirs.series() > own.series() => (
                format!("it is {theirs}, and what that has stored may be lost on {own}"),
                format!("use refit {theirs}"),
            ),
            (Some(theirs), _) if theirs != *own && !self.upgrade => (
                format!("it is {theirs}, and this is {own}"),
                format!("add --upgrade, or use refit {theirs}"),
            ),
            (_, Some(role)) => (
                format!("it has the role {role}, which would be left with no controller"),
                "name that role too, or run `refit uninstall` first".into(),
            ),
            _ if self.image(Some(present)).is_none() => {
                ("its image is named by a digest".into(), "give --image".into())
            }
            _ => return None,
        };
        Some(Blocker::new(Code::InstallConflict, Id::of(present.0).to_string(), cause, remedy))
    }
}

impl Change {
    pub fn manager(&self) -> Manager<'_> {
        Manager(self.objects.iter().find(|object| Id::of(object).is::<Deployment>()).unwrap_or(&Value::Null))
    }

    pub fn migrations<'a>(&self, known: &'a [Migration]) -> Vec<&'a Migration> {
        let versions = self.from.as_ref().and_then(|from| from.parse().ok()).zip(self.manager().version());
        versions.map(|(from, to)| migrations::due(known, &from, &to)).unwrap_or_default()
    }

    /// The Deployments that it stops, if they exist.
    pub fn stopped(&self) -> Vec<Id> {
        let taken = self.taken.iter().filter(|id| id.is::<Deployment>()).cloned();
        [Id::of(self.manager().0)].into_iter().chain(taken).collect()
    }

    pub fn crds(&self) -> Vec<Crd<'_>> {
        self.objects
            .iter()
            .filter(|object| Id::of(object).is::<CustomResourceDefinition>())
            .map(Crd)
            .collect()
    }
}

/// `found` is left as the migrations would leave it, since that is what the new manager must accept.
pub fn make<'a>(request: &Request, found: &mut Found, known: &'a [Migration]) -> Proposal<'a> {
    let from = found.manager().and_then(Manager::version);
    let migrations =
        from.as_ref().map(|from| migrations::due(known, from, &request.version)).unwrap_or_default();
    for migration in &migrations {
        found.objects.get_mut(migration.crd).into_iter().flatten().for_each(migration.edit);
    }

    let (present, roles) = (found.manager(), request.roles(found));
    let held = present.map(Manager::roles).unwrap_or_default();
    // A provider that was stopped for a role which refit has is no obstacle. Any other is.
    let contested = |role: &Role| match held.contains(role) {
        true => found.active_rivals(*role).next().is_some(),
        false => found.rivals(*role).next().is_some(),
    };
    let contested: Vec<_> = roles.iter().copied().filter(contested).collect();

    let image = request.image(present).unwrap_or_default();
    let rivals = contested.iter().flat_map(|role| found.rivals(*role));
    let rivals: Vec<_> = rivals.filter(|it| Id::of(it).is::<Deployment>()).map(Manager).collect();
    let inherited = deployment::inherited(&rivals, present);
    let flags = inherited.as_deref().unwrap_or_default();
    let mut objects = deployment::manifests(&roles, &image, &request.version, present, flags);
    objects.retain(|object| !is_needless(Crd(object), found));
    let mut change = Change { from: from.map(|version| version.to_string()), objects, taken: Vec::new() };
    let taken = taken(found, &contested, &change.crds());
    change.taken = taken.iter().map(|object| Id::of(object)).collect();

    let same =
        |it: Manager<'_>| (it.image(), it.flags()) == (change.manager().image(), change.manager().flags());
    let switches = !present.is_some_and(|it| same(it) && deployment::replicas(it.0) > 0) || !taken.is_empty();
    let mut findings = Findings::default();
    findings.blockers.extend(present.and_then(|present| request.conflict(present, &roles)));
    findings.blockers.extend(absence(request, found, &roles));
    if request.take_over || contested.is_empty() {
        findings.blockers.extend(inherited.err());
        findings.blockers.extend(taken.iter().copied().filter_map(managed_elsewhere));
        // A dry run is how an upgrade is checked before it is committed to that source.
        if request.dry_run { &mut findings.warnings } else { &mut findings.blockers }
            .extend(found.manager.iter().filter_map(managed_elsewhere));
        findings.extend(definitions(found, &roles, &change.crds()));
        if switches {
            let gained: Vec<_> = roles.iter().copied().filter(|role| !held.contains(role)).collect();
            findings.extend(verify::objects(found, &roles, &gained, &change.crds()));
        }
    } else {
        findings.blockers.extend(contested.iter().filter_map(|role| role_taken(*role, found)));
    }

    let adopts =
        change.crds().iter().any(|crd| found.objects.get(crd.name()).is_some_and(|all| !all.is_empty()));
    let left =
        Role::VARIANTS.iter().copied().filter(|it| !roles.contains(it) && found.rivals(*it).next().is_some());
    Proposal {
        needs_consent: switches && (present.is_some() || !taken.is_empty() || adopts),
        left: left.collect(),
        change,
        migrations,
        switches,
        findings,
    }
}

/// A placeholder has no use where the real CRD is there.
fn is_needless(own: Crd<'_>, found: &Found) -> bool {
    found.crds.get(own.name()).is_some_and(|present| own.is_placeholder() && !has_own_label(present))
}

fn taken<'a>(found: &'a Found, roles: &[Role], own: &[Crd<'_>]) -> Vec<&'a Value> {
    let crds = own.iter().filter_map(|own| found.crds.get(own.name()).filter(|it| !Crd(it).is_like(*own)));
    let crds = crds.filter(|crd| role_of(Crd(crd)).is_some_and(|role| roles.contains(&role)));
    let is_rival =
        |it: &&Value| roles.iter().any(|role| found.active_rivals(*role).any(|rival| rival == *it));
    crds.chain(found.components.iter().filter(is_rival)).collect()
}

fn absence(request: &Request, found: &Found, roles: &[Role]) -> Option<Blocker> {
    let (object, cause, remedy) = match (&found.manager, found.strays.first()) {
        (Some(_), _) => return None,
        (None, Some(stray)) => (
            stray.to_string(),
            "refit runs here under names of another's choosing",
            "upgrade it as it was installed",
        ),
        _ if roles.is_empty() => {
            return role_taken(Role::Upgrade, found)
                .map(|it| Blocker { remedy: "use `clusterctl upgrade`".into(), ..it });
        }
        _ if request.upgrade => (
            "Deployment/refit-system/refit-manager".into(),
            "it does not exist",
            "check --context, or leave out --upgrade. What clusterctl has installed, `clusterctl upgrade` upgrades",
        ),
        _ => return None,
    };
    Some(Blocker::new(Code::InstallConflict, object, cause, remedy))
}

fn role_taken(role: Role, found: &Found) -> Option<Blocker> {
    let rival = Id::of(found.rivals(role).next()?).to_string();
    let cause = format!("the provider {} does the work of the role {role}", role.provider());
    Some(Blocker::new(Code::RoleTaken, rival, cause, "leave the role out, or add --take-over"))
}

/// An object that would be put back as it was.
pub fn managed_elsewhere(object: &Value) -> Option<Blocker> {
    let owner = items(&object["metadata"]["ownerReferences"]).find_map(|owner| owner["kind"].as_str());
    let who = deploying_tool(object).map(String::from).or(owner.map(|kind| format!("a {kind}")))?;
    let id = Some(Id::of(object)).filter(Id::is::<Deployment>)?;
    let remedy = "make the change in its source, where `refit install -o yaml` gives refit's manifests";
    Some(Blocker::new(
        Code::ManagedElsewhere,
        id.to_string(),
        format!("{who} manages it, and would undo the change"),
        remedy,
    ))
}

/// The CRDs that are replaced, and those that the roles need from others.
fn definitions(found: &Found, roles: &[Role], own: &[Crd<'_>]) -> Findings {
    let blockers = own.iter().filter_map(|own| own.objection(Crd(found.crds.get(own.name())?))).collect();
    let mut findings = Findings { blockers, warnings: Vec::new() };
    for kind in roles.iter().flat_map(|role| kinds_used_by(*role)) {
        let name = format!("{}.{}", kind.plural, kind.group);
        let mut more = Findings::default();
        match found.crds.get(&name).map(Crd) {
            _ if own.iter().any(|own| own.name() == name) => {}
            Some(crd) if crd.serves(&kind.version) => {}
            Some(crd) => more.blockers.push(crd.too_old(&kind.version)),
            None => {
                let source = Role::defining(&kind.group).map_or("baremetal-operator", Role::provider);
                let cause = "it is not installed, and the roles that need its kinds will wait for it";
                more.warnings.push(Blocker::new(
                    Code::ReferenceMissing,
                    format!("Provider/{source}"),
                    cause,
                    "install it",
                ));
            }
        }
        findings.extend(more);
    }
    findings
}
