//! `refit-agent update`, on each Node that runs its pod. It keeps to a permit as the real one does.

use std::collections::BTreeMap;

use refit_api::keys::annotation::{UPDATE_PERMIT, UPDATE_REPORT};
use refit_api::keys::label;
use refit_api::node_update::{Kubernetes, Leave, Permit, Phase, Report};
use refit_planner::in_place::DAEMON_SET;
use serde_json::{Value, json};

use crate::sim::cluster::State;
use crate::sim::store::{Fields, NODE, POD};

/// What comes of leave to apply an update.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UpdateFate {
    #[default]
    Succeed,
    /// It does not notice until it has another fate.
    Doze,
    /// It says that it reboots, and no more until it has another fate.
    Hang,
    Fail,
    /// It says that it has succeeded, and its host restarts with the kubelet that it had.
    Pretend,
}

/// An update, as it began to install.
#[derive(Clone, Debug)]
pub struct UpdateRun {
    pub node: String,
    pub kubernetes: Option<Kubernetes>,
    /// Every Node that was cordoned.
    pub cordoned: Vec<String>,
    /// The pods on its Node that a drain evicts.
    pub pods: usize,
    pub led_etcd: bool,
}

#[derive(Default)]
pub struct Updaters {
    /// The Nodes with package updates, and whether those have a security fix. All need a reboot.
    pub behind: BTreeMap<String, bool>,
    pub fates: BTreeMap<String, UpdateFate>,
    pub runs: Vec<UpdateRun>,
}

pub fn sync(state: &mut State) {
    let pods = state.store.list(POD);
    let own = pods.iter().filter(|pod| pod.name().starts_with(DAEMON_SET.1) && pod.is_ready());
    for name in own.filter_map(|pod| pod.node()) {
        let is_connected = state.host_of(name).is_some_and(|host| state.kubelet_is_connected(host));
        let Some(node) = state.store.get(NODE, "", name).filter(|_| is_connected) else { continue };
        let report = answer(state, &node).map(|report| json!(report).to_string());
        let behind = state.updaters.behind.get(name);
        let flag = |set: bool| set.then_some("true");
        let labels = json!({
            label::UPDATE_CHECK: "ok",
            label::UPDATES_AVAILABLE: flag(behind.is_some()),
            label::REBOOT_NEEDED: flag(behind.is_some()),
            label::SECURITY_FIX: flag(behind == Some(&true)),
        });
        state.store.edit(NODE, &node, |node| {
            json_patch::merge(&mut node["metadata"]["labels"], &labels);
            if let Some(report) = report {
                node["metadata"]["annotations"][UPDATE_REPORT] = report.into();
            }
        });
    }
}

/// `None` if there is nothing new to report.
fn answer(state: &mut State, node: &Value) -> Option<Report> {
    let notes = &node["metadata"]["annotations"];
    let permit: Permit = serde_json::from_str(notes[UPDATE_PERMIT].text()).ok()?;
    let last = serde_json::from_str::<Report>(notes[UPDATE_REPORT].text()).ok();
    let is_for_here =
        node["metadata"]["uid"] == permit.node_uid && node["status"]["nodeInfo"]["bootID"] == permit.boot_id;
    let (phase, message) = match (last.filter(|it| it.permit == permit.id).map(|it| it.phase), permit.leave) {
        (None, Leave::Download) if is_for_here => (Phase::Downloaded, None),
        (None, _) => (Phase::Refused, Some("the permit is not valid here")),
        (Some(Phase::Downloaded), _) if !is_for_here => (Phase::Abandoned, Some("the host has restarted")),
        (Some(Phase::Downloaded), Leave::Apply)
            if state.updaters.fates.get(node.name()) != Some(&UpdateFate::Doze) =>
        {
            begin(state, node.name(), &permit)?;
            (Phase::Rebooting, None)
        }
        (Some(Phase::Rebooting), _) => finish(state, node.name(), &permit)?,
        _ => return None,
    };
    Some(Report {
        permit: permit.id,
        phase,
        message: message.map(Into::into),
        reboot: permit.kubernetes.is_none(),
        packages: Vec::new(),
        package_count: 0,
        kernel: None,
        restored: None,
    })
}

fn begin(state: &mut State, node: &str, permit: &Permit) -> Option<()> {
    let (nodes, pods) = (state.store.list(NODE), state.store.list(POD));
    let stays = |pod: &Value| pod.is_owned_by("Node") || pod.is_owned_by("DaemonSet") || pod.is_finished();
    let member = state.host_of(node)?.member.as_ref().map(|member| member.id);
    state.updaters.runs.push(UpdateRun {
        node: node.into(),
        kubernetes: permit.kubernetes.clone(),
        cordoned: nodes
            .iter()
            .filter(|it| it["spec"]["unschedulable"] == true)
            .map(|it| it.name().into())
            .collect(),
        pods: pods.iter().filter(|pod| pod.node() == Some(node) && !stays(pod)).count(),
        led_etcd: member.is_some() && member == state.etcd.as_ref().and_then(|etcd| etcd.leader()),
    });
    Some(())
}

fn finish(state: &mut State, node: &str, permit: &Permit) -> Option<(Phase, Option<&'static str>)> {
    let fate = state.updaters.fates.get(node).copied().unwrap_or_default();
    match fate {
        UpdateFate::Doze | UpdateFate::Hang => return None,
        UpdateFate::Fail => return Some((Phase::Failed, Some("no space is left; the host was restored"))),
        UpdateFate::Succeed | UpdateFate::Pretend => {}
    }
    let host = state.hosts.values_mut().find(|host| host.node == node)?;
    let kubelet = host.kubelet.as_mut()?;
    let info = &mut kubelet.registration["status"]["nodeInfo"];
    match permit.kubernetes.as_ref().filter(|_| fate == UpdateFate::Succeed) {
        Some(order) => {
            info["kubeletVersion"] = order.version.as_str().into();
            let version = order.version.parse().ok()?;
            host.api_server.iter_mut().for_each(|server| server.version.clone_from(&version));
        }
        None => info["bootID"] = permit.id.as_str().into(),
    }
    kubelet.registered = false;
    if permit.kubernetes.is_none() {
        state.updaters.behind.remove(node);
    }
    Some((Phase::Succeeded, None))
}
