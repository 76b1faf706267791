//! The manager's Deployment: what one runs, and what the next keeps of it.

use k8s_openapi::api::apps::v1::Deployment;
use refit_api::Version;
use refit_controllers::manager::Role;
use refit_controllers::manifests::{self, VERSION_LABEL};
use refit_planner::{Blocker, Code, CommandLine};
use serde_json::{Value, json};
use strum::VariantArray;

use super::server::{Id, items, text};

const REQUIRE_VERSION: &str = "--require-version";
const WEBHOOKS_ONLY: &str = "--webhooks-only";
/// Upstream's managers have these under the same names. Each of them has the first two, and Metal3's the last.
const SCOPE: [&str; 2] = ["--namespace", "--watch-filter"];
const PREALLOCATION: &str = "--enable-bmh-name-based-preallocation";

#[derive(Clone, Copy)]
pub struct Manager<'a>(pub &'a Value);

impl<'a> Manager<'a> {
    /// Sidecars may have been put before it.
    fn container(self) -> &'a Value {
        let mut containers = items(&self.0["spec"]["template"]["spec"]["containers"]);
        containers.find(|container| container["name"] == "manager").unwrap_or(&Value::Null)
    }

    pub fn image(self) -> &'a str {
        text(&self.container()["image"])
    }

    pub fn version(self) -> Option<Version> {
        text(&self.0["metadata"]["labels"][VERSION_LABEL]).parse().ok()
    }

    fn line(self) -> CommandLine {
        CommandLine::new(items(&self.container()["args"]).map(text))
    }

    pub fn flags(self) -> Vec<String> {
        self.line().0
    }

    pub fn roles(self) -> Vec<Role> {
        let line = self.line();
        Role::VARIANTS.iter().copied().filter(|role| line.has_role(&role.to_string())).collect()
    }

    /// The roles whose Leases it will hold.
    pub fn leases(self) -> Vec<Role> {
        let line = self.line();
        let elects = line.value("--leader-elect") != Some("false") && line.value(WEBHOOKS_ONLY).is_none();
        if elects { self.roles() } else { Vec::new() }
    }

    /// One that converts and admits objects, and runs no role.
    pub fn with_webhooks_only(self) -> Value {
        let mut deployment = self.0.clone();
        *container(&mut deployment, "args") =
            self.flags().into_iter().chain([WEBHOOKS_ONLY.into()]).collect();
        deployment
    }

    /// Its image under the tag of another version, unless it is named by a digest.
    pub fn image_of(self, version: &Version) -> Option<String> {
        let image = Some(self.image()).filter(|image| !image.contains('@'))?;
        let name =
            image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name);
        Some(format!("{name}:{version}"))
    }
}

/// The flags that make a manager work on the objects that the providers in `rivals` did, and give out the same
/// addresses. `present` is refit's own, which keeps its flags.
pub fn inherited(rivals: &[Manager<'_>], present: Option<Manager<'_>>) -> Result<Vec<String>, Blocker> {
    let value = |it: Manager<'_>, name| it.line().value(name).filter(|it| !it.is_empty()).map(String::from);
    let Some(&first) = rivals.first() else { return Ok(Vec::new()) };
    let mut flags = Vec::new();
    for name in SCOPE {
        let wanted = value(first, name);
        // One that only carries out ClusterUpgrades may be narrowed.
        let own =
            present.filter(|it| value(*it, name).is_some() || it.roles().into_iter().any(Role::replaces));
        if let Some(other) = rivals.iter().copied().chain(own).find(|it| value(*it, name) != wanted) {
            let cause =
                format!("its {name} is not that of {}, and one manager has only one", Id::of(first.0));
            let remedy = "give both the same, or leave one's role out with --roles";
            return Err(Blocker::new(Code::InstallConflict, Id::of(other.0).to_string(), cause, remedy));
        }
        flags.extend(wanted.map(|wanted| format!("{name}={wanted}")));
    }
    let is_on = |it: &Manager<'_>| value(*it, PREALLOCATION).as_deref() == Some("true");
    flags.extend(rivals.iter().any(is_on).then(|| format!("{PREALLOCATION}=true")));
    Ok(flags)
}

/// The objects of an installation. Of a manager that runs now, it keeps what an operator has given it: without
/// its `--namespace`, say, the next would work on every cluster.
pub fn manifests(
    roles: &[Role],
    image: &str,
    version: &Version,
    present: Option<Manager<'_>>,
    inherited: &[String],
) -> Vec<Value> {
    let name = |flag: &str| flag.split('=').next().unwrap_or_default().to_owned();
    let mut replaced = [CommandLine::ROLES, REQUIRE_VERSION, WEBHOOKS_ONLY].map(String::from).to_vec();
    replaced.extend(inherited.iter().map(|flag| name(flag)));
    let mut objects = manifests::objects(roles);
    for deployment in objects.iter_mut().filter(|object| Id::of(object).is::<Deployment>()) {
        let own = Manager(deployment).flags();
        let mut kept = present.map(Manager::flags).unwrap_or_default();
        kept.retain(|flag| !own.contains(flag) && !replaced.contains(&name(flag)));
        let pin = vec![format!("{REQUIRE_VERSION}={version}")];
        *container(deployment, "args") = json!([own, kept, inherited.to_vec(), pin].concat());
        *container(deployment, "image") = image.into();
        deployment["metadata"]["labels"][VERSION_LABEL] = version.to_string().into();
        if let Some(present) = present {
            keep_placement(deployment, present);
        }
    }
    objects
}

/// Applying would set these again, and the pods might then fit nowhere, or be too small.
fn keep_placement(next: &mut Value, present: Manager<'_>) {
    if present.roles() == Manager(next).roles() && replicas(present.0) > 0 {
        next["spec"]["replicas"] = replicas(present.0).into();
    }
    if present.container()["resources"].is_object() {
        *container(next, "resources") = present.container()["resources"].clone();
    }
    let given = &present.0["spec"]["template"]["spec"]["tolerations"];
    if given.is_array() {
        next["spec"]["template"]["spec"]["tolerations"] = given.clone();
    }
}

/// Of any Deployment.
pub fn replicas(deployment: &Value) -> u64 {
    deployment["spec"]["replicas"].as_u64().unwrap_or(1)
}

/// A field of the only container in refit's own manifest.
fn container<'a>(deployment: &'a mut Value, field: &str) -> &'a mut Value {
    &mut deployment["spec"]["template"]["spec"]["containers"][0][field]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn running(image: &str, args: &[&str]) -> Value {
        let containers = json!([{"name": "proxy"}, {"name": "manager", "image": image, "args": args}]);
        json!({"spec": {"replicas": 3, "template": {"spec": {"containers": containers}}}})
    }

    #[test]
    fn an_operators_flags_and_size_are_kept_however_they_were_written() {
        let args = [
            "manager",
            "--roles",
            "upgrade",
            "--namespace",
            "a",
            "--log-format=text",
            "--require-version=v0.1.0",
        ];
        let (mut present, resources) = (running("", &args), json!({"requests": {"memory": "1Gi"}}));
        let pod = &mut present["spec"]["template"]["spec"];
        pod["tolerations"] = json!([{"key": "infra"}]);
        pod["containers"][1]["resources"] = resources.clone();
        let objects = manifests(&[Role::Upgrade], "x", &Version::new(0, 2, 0), Some(Manager(&present)), &[]);
        let next = objects.iter().find(|object| object["kind"] == "Deployment").unwrap();
        assert_eq!(replicas(next), 3);
        assert_eq!(next["spec"]["template"]["spec"]["tolerations"], json!([{"key": "infra"}]));
        assert_eq!(Manager(next).container()["resources"], resources);
        assert_eq!(
            Manager(next).flags().join(" "),
            "manager --log-format=json --system-namespace=$(POD_NAMESPACE) --roles=upgrade --namespace=a \
             --log-format=text --require-version=v0.2.0"
        );
    }

    #[test]
    fn a_takeover_keeps_the_providers_scope_unless_they_disagree() {
        let core = running("", &["--leader-elect", "--namespace", "a", "--watch-filter="]);
        let metal3 = running("", &["--namespace=a", PREALLOCATION]);
        let (beside, everywhere) = (running("", &["--roles=upgrade"]), running("", &["--roles=ipam"]));
        let rivals = [Manager(&core), Manager(&metal3)];
        assert_eq!(
            inherited(&rivals, Some(Manager(&beside))).unwrap(),
            ["--namespace=a", "--enable-bmh-name-based-preallocation=true"]
        );
        assert!(inherited(&rivals, Some(Manager(&everywhere))).unwrap_err().message.contains("--namespace"));
        assert!(inherited(&[Manager(&core), Manager(&everywhere)], None).is_err());
    }

    #[test]
    fn the_next_image_comes_from_the_same_repository() {
        let next = |image| Manager(&running(image, &[])).image_of(&Version::new(0, 2, 0));
        assert_eq!(next("example:5000/refit:v0.1.0").unwrap(), "example:5000/refit:v0.2.0");
        assert_eq!(next("example:5000/refit").unwrap(), "example:5000/refit:v0.2.0");
        assert_eq!(next("example/refit@sha256:00"), None);
    }
}
