//! A line for each thing that happens to a host. It reads the same on a terminal and in a log.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use refit_api::conditions::{AVAILABLE, Conditions};
use refit_api::host::{BareMetalHost, HostState};
use refit_e2e::bed::{Bed, View};
use refit_planner::Code;
use tokio_util::task::AbortOnDropHandle;

const BOLD: &str = "1";
const DIM: &str = "2";
const GREEN: &str = "32";
const YELLOW: &str = "33";
const CYAN: &str = "36";

#[derive(Clone, Copy)]
pub struct Progress {
    started: Instant,
    colour: bool,
}

impl Progress {
    pub fn start() -> Self {
        let colour = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        Self { started: Instant::now(), colour }
    }

    pub fn heading(self, text: &str) {
        println!();
        self.line(BOLD, text);
    }

    /// Reports on the bed until the handle is dropped.
    pub fn follow(self, bed: &Bed) -> AbortOnDropHandle<()> {
        let mut views = bed.views();
        AbortOnDropHandle::new(tokio::spawn(async move {
            let (mut shown, mut warned) = (BTreeMap::new(), None);
            while views.changed().await.is_ok() {
                let view = views.borrow_and_update().clone();
                for host in &view.hosts {
                    let Some((style, text)) = describe(&view, host) else { continue };
                    if shown.insert(host.name_any(), text.clone()).as_ref() != Some(&text) {
                        self.line(style, &format!("  {}  {text}", host.name_any()));
                    }
                }
                let blocker = view.cluster.as_deref().and_then(View::blocker);
                if let Some(blocker) = blocker.filter(|blocker| !blocker.code.is_routine())
                    && warned.replace((blocker.code, blocker.object.clone())) != warned
                {
                    self.line(DIM, &format!("  waiting for {}: {}", blocker.object, blocker.message));
                }
            }
        }))
    }

    fn line(self, style: &str, text: &str) {
        let paint =
            |style, text: &str| if self.colour { format!("\x1b[{style}m{text}\x1b[0m") } else { text.into() };
        println!("{} {}", paint(DIM, &format!("{:>5}", minutes(self.started.elapsed()))), paint(style, text));
    }
}

fn describe(view: &View, host: &BareMetalHost) -> Option<(&'static str, String)> {
    let Some(machine) = view.machine_on(host) else {
        return view.spares().contains(&host.name_any()).then(|| (DIM, "spare".into()));
    };
    let leaving = machine.metadata.deletion_timestamp.is_some();
    let waits_for = View::blocker(machine.as_ref()).map(|blocker| blocker.code);
    let (style, doing) = match host.state() {
        HostState::Provisioning => (CYAN, "writing the image"),
        HostState::Deprovisioning => (YELLOW, "wiping"),
        HostState::Provisioned if leaving => match waits_for? {
            Code::Draining | Code::DisruptionBudget => (YELLOW, "draining"),
            Code::DeletionHook if machine.is_control_plane() => (YELLOW, "leaving etcd"),
            _ => return None,
        },
        HostState::Provisioned if machine.is_true(AVAILABLE) => (GREEN, "ready"),
        HostState::Provisioned if machine.node_name().is_none() => (CYAN, "booting, running kubeadm"),
        _ => return None,
    };
    let role = if machine.is_control_plane() { "control plane" } else { "worker" };
    Some((style, format!("{role:<13}  {}  {doing}", machine.spec.version.as_deref().unwrap_or_default())))
}

pub fn minutes(duration: Duration) -> String {
    format!("{}:{:02}", duration.as_secs() / 60, duration.as_secs() % 60)
}
