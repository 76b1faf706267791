//! The manager's Deployment: what one runs, and what the next keeps of it.

use k8s_openapi::api::apps::v1::Deployment;
use refit_api::Version;
use refit_controllers::manager::Role;
use refit_controllers::manifests::{self, VERSION_LABEL};
use serde_json::{Value, json};
use strum::VariantArray;

use super::server::{Id, items, text};

const ROLES: &str = "--roles";
const REQUIRE_VERSION: &str = "--require-version";
const WEBHOOKS_ONLY: &str = "--webhooks-only";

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

    /// Each as one word, however it was written.
    pub fn flags(self) -> Vec<String> {
        let mut flags = Vec::<String>::new();
        for word in items(&self.container()["args"]).map(text) {
            match flags.last_mut() {
                Some(flag) if flag.starts_with("--") && !flag.contains('=') && !word.starts_with('-') => {
                    *flag = format!("{flag}={word}");
                }
                _ => flags.push(word.into()),
            }
        }
        flags
    }

    fn values(self, name: &str) -> Vec<String> {
        let flags = self.flags();
        flags.iter().filter_map(|flag| Some(flag.strip_prefix(name)?.strip_prefix('=')?.into())).collect()
    }

    pub fn roles(self) -> Vec<Role> {
        let lists = self.values(ROLES);
        let is_named =
            |role: &Role| lists.iter().flat_map(|list| list.split(',')).any(|it| it == role.to_string());
        Role::VARIANTS.iter().copied().filter(|role| lists.is_empty() || is_named(role)).collect()
    }

    /// The roles whose Leases it will hold.
    pub fn leases(self) -> Vec<Role> {
        let elects = self.values("--leader-elect").last().is_none_or(|value| value != "false");
        self.roles().into_iter().filter(|_| elects && !self.flags().contains(&WEBHOOKS_ONLY.into())).collect()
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

/// The objects of an installation. Of a manager that runs now, it keeps the flags and the size that an
/// operator has given it: without its `--namespace`, say, the next would work on every cluster.
pub fn manifests(roles: &[Role], image: &str, version: &Version, present: Option<Manager<'_>>) -> Vec<Value> {
    let mut objects = manifests::objects(roles);
    for deployment in objects.iter_mut().filter(|object| Id::of(object).is::<Deployment>()) {
        let mut flags = Manager(deployment).flags();
        let is_ours = |flag: &String| {
            flags.contains(flag)
                || [ROLES, REQUIRE_VERSION, WEBHOOKS_ONLY].map(Some).contains(&flag.split('=').next())
        };
        let kept: Vec<_> = present.iter().flat_map(|it| it.flags()).filter(|flag| !is_ours(flag)).collect();
        flags.extend(kept.into_iter().chain([format!("{REQUIRE_VERSION}={version}")]));
        *container(deployment, "args") = json!(flags);
        *container(deployment, "image") = image.into();
        deployment["metadata"]["labels"][VERSION_LABEL] = version.to_string().into();
        if let Some(present) = present.filter(|it| it.roles() == roles && replicas(it.0) > 0) {
            deployment["spec"]["replicas"] = replicas(present.0).into();
        }
    }
    objects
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
        let present = running("", &args);
        let objects = manifests(&[Role::Upgrade], "x", &Version::new(0, 2, 0), Some(Manager(&present)));
        let next = objects.iter().find(|object| object["kind"] == "Deployment").unwrap();
        assert_eq!(replicas(next), 3);
        assert_eq!(
            Manager(next).flags().join(" "),
            "manager --log-format=json --system-namespace=$(POD_NAMESPACE) --roles=upgrade --namespace=a \
             --log-format=text --require-version=v0.2.0"
        );
    }

    #[test]
    fn the_next_image_comes_from_the_same_repository() {
        let next = |image| Manager(&running(image, &[])).image_of(&Version::new(0, 2, 0));
        assert_eq!(next("example:5000/refit:v0.1.0").unwrap(), "example:5000/refit:v0.2.0");
        assert_eq!(next("example:5000/refit").unwrap(), "example:5000/refit:v0.2.0");
        assert_eq!(next("example/refit@sha256:00"), None);
    }
}
