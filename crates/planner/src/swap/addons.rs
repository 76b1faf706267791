//! What serves the cluster that it runs in, so that each of the two needs its own.

use std::collections::BTreeSet;

use serde_json::Value;

use super::calls::selects;
use super::cargo::{Cargo, Fate};
use super::generated::{RBAC, SYSTEM, accounts_of};
use super::holdings::{Holdings, Item, Key, each, number, text};
use super::portable::{ADMISSION, API_SERVICE, CRD};
use super::workload::{self, DAEMON_SET, DEPLOYMENT, is_ready};
use crate::{Blocker, Code};

pub(super) struct Addons<'a> {
    holdings: &'a Holdings,
    /// Those with rights over the whole cluster, as operators and ingress controllers have.
    accounts: BTreeSet<Key>,
    /// Those that the API server calls.
    services: Vec<&'a Item>,
}

impl<'a> Addons<'a> {
    pub fn in_(holdings: &'a Holdings) -> Self {
        let hooks = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"]
            .into_iter()
            .flat_map(|kind| holdings.of_kind((ADMISSION, kind)))
            .flat_map(|configuration| each(&configuration["webhooks"]));
        let converters = holdings.of_kind(CRD).map(|crd| &crd["spec"]["conversion"]["webhook"]);
        let references = hooks.chain(converters).map(|hook| &hook["clientConfig"]["service"]);
        let references = references.chain(holdings.of_kind(API_SERVICE).map(|api| &api["spec"]["service"]));
        let service = |it: &Value| holdings.find(("", "Service"), text(&it["namespace"]), text(&it["name"]));
        Self {
            holdings,
            accounts: holdings.of_kind((RBAC, "ClusterRoleBinding")).flat_map(accounts_of).collect(),
            services: references.filter_map(service).collect(),
        }
    }

    pub fn includes(&self, item: &Item) -> bool {
        let Some(pod) = workload::template(self.holdings, item) else { return false };
        let namespace = &item.key.namespace;
        let account = pod["spec"]["serviceAccountName"].as_str().unwrap_or("default");
        namespace == SYSTEM
            || text(&pod["spec"]["priorityClassName"]).starts_with("system-")
            || self.accounts.contains(&Key::new(("", "ServiceAccount"), namespace, account))
            || self.services.iter().any(|service| selects(service, namespace, pod))
    }
}

/// Those that work in the one cluster and not yet in the other.
///
/// One ready pod is enough, since replicas that shun one another cannot all start on the first worker.
pub(super) fn awaited(cargo: &Cargo<'_>, target: &Holdings, cluster: &str) -> Vec<Blocker> {
    let source = cargo.source;
    let addons = cargo.those(|_, fate| *fate == Fate::InBoth);
    let works = |holdings: &Holdings, item: &Item| match item.kind() {
        DAEMON_SET => {
            let status = &item["status"];
            item.is_observed() && number(&status["numberReady"]) >= number(&status["desiredNumberScheduled"])
        }
        _ => holdings.pods(&item.key).any(is_ready),
    };
    let dns = source.find(DEPLOYMENT, SYSTEM, "coredns");
    let lagging =
        addons.chain(dns).filter(|item| works(source, item)).filter_map(|item| match target.get(&item.key) {
            Some(copy) if works(target, copy) => None,
            Some(copy) => Some(workload::shortfall(target, copy, cluster, "it is not ready")),
            None => {
                let message = format!("Cluster/{cluster} lacks it, and is to make its own");
                Some(Blocker::new(Code::WorkloadMoving, item.key.to_string(), message, "install it there"))
            }
        });
    lagging.collect()
}
