//! What the cluster's clients will notice: APIs that go for good, and an API that is away for a while.

use kube::ResourceExt;
use refit_api::Version;
use refit_api::keys::annotation;

use super::{Facts, Gap, Itinerary, Report};
use crate::{Blocker, Code, words};

const WHAT: &str = "removed APIs";
const METRIC: &str = "apiserver_requested_deprecated_apis{";

/// An API that has been asked for, and that a release is known to remove.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeprecatedApi {
    /// Major and minor.
    pub removed_in: (u64, u64),
    pub api_version: String,
    pub resource: String,
}

impl DeprecatedApi {
    /// Those in an API server's `/metrics`. No value of these labels can hold a comma or a quote.
    pub fn in_metrics(text: &str) -> impl Iterator<Item = Self> {
        text.lines().filter_map(|line| {
            let (labels, value) = line.strip_prefix(METRIC)?.rsplit_once('}')?;
            let label = |name: &str| {
                labels
                    .split(',')
                    .find_map(|pair| pair.strip_prefix(name)?.strip_prefix("=\"")?.strip_suffix('"'))
            };
            let (major, minor) = label("removed_release").filter(|_| value.trim() != "0")?.split_once('.')?;
            let api_version = format!("{}/{}", label("group").unwrap_or_default(), label("version")?);
            Some(Self {
                removed_in: (major.parse().ok()?, minor.parse().ok()?),
                api_version: words::quote(api_version.trim_start_matches('/')),
                resource: words::quote(label("resource")?),
            })
        })
    }

    pub(crate) fn blocks(&self, cluster: &str) -> Blocker {
        let Self { removed_in: (major, minor), api_version, resource } = self;
        Blocker::new(
            Code::ApiRemoved,
            cluster,
            format!("a client has asked for {resource} at {api_version}, which v{major}.{minor} removes"),
            "move the client to a later API; as an API server remembers the request until it restarts, \
             then pass --acknowledge ApiRemoved",
        )
    }
}

/// The version that the control plane ends on, if that is of a later minor than one that runs.
pub fn raised_to<'a>(itinerary: &'a Itinerary<'_>) -> Option<&'a Version> {
    let legs = itinerary.creating().filter(|leg| leg.control_plane.is_some());
    let last = legs.filter_map(|leg| leg.version.as_ref()).max()?;
    itinerary.running().iter().any(|running| running.series() < last.series()).then_some(last)
}

pub fn check_removals(itinerary: &Itinerary<'_>, facts: &Facts, report: &mut Report) {
    let Some(target) = raised_to(itinerary) else { return };
    let Some(apis) = report.need(WHAT, &facts.apis) else { return };
    if !apis.unasked.is_empty() {
        let cause = format!(
            "the API servers on {} did not answer at their own addresses",
            words::list(&apis.unasked)
        );
        report
            .skip("some requests for removed APIs", &Gap::new(cause, "plan from where they can be reached"));
    }
    // One that a running release should have removed is being served on purpose, as a custom resource may be.
    let oldest = itinerary.running().iter().map(Version::series).min();
    let goes = |api: &&DeprecatedApi| oldest < Some(api.removed_in) && api.removed_in <= target.series();
    for api in apis.requested.iter().filter(goes) {
        report.block(api.blocks(&format!("Cluster/{}", itinerary.inventory.cluster.name_any())));
    }
}

/// Where keepalived holds the endpoint and no agent hands it over, it stays on a host whose API server has
/// lost its etcd member.
pub fn check_outage(itinerary: &Itinerary<'_>, facts: &Facts, report: &mut Report) {
    let Some(control_plane) = &itinerary.inventory.control_plane else { return };
    if !itinerary.doomed.iter().any(|doomed| doomed.machine.is_control_plane()) {
        return;
    }
    let config = serde_json::to_string(&control_plane.spec.kubeadm_config_spec).unwrap_or_default();
    let has_agent = match &facts.contents {
        Ok(contents) => contents.nodes.iter().any(|node| node.annotations().contains_key(annotation::VIP)),
        Err(_) => config.contains("refit-agent"),
    };
    if config.contains("keepalived") && !has_agent {
        report.warn(Blocker::new(
            Code::ApiOutage,
            format!("KubeadmControlPlane/{}", control_plane.name_any()),
            "no agent hands keepalived's VIP over, so the API may be away each time that its holder is replaced, \
             until that host loses power",
            "expect that, or run `refit-agent vip` on the control-plane hosts",
        ));
    }
}
