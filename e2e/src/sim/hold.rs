//! Stopping a host part of the way through its boot.

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// The steps of a control-plane host's join, in order. A worker takes only `Boot`, `Discover` and
/// `Register`, and the first host of a cluster only `Boot`.
///
/// Before Kubernetes 1.31 a kubelet needs no API server of its own, and registers before `AddLearner`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Boot,
    Discover,
    CheckEtcd,
    AddLearner,
    StartEtcd,
    Promote,
    Register,
    MarkControlPlane,
}

/// Holds one host. Dropping it lets the host go on.
pub struct Hold {
    arrival: oneshot::Receiver<String>,
    _release: oneshot::Sender<()>,
}

impl Hold {
    /// Waits for a host to get there, and returns its name.
    pub async fn reached(&mut self) -> Result<String> {
        (&mut self.arrival).await.context("the rack stopped before a host reached the hold")
    }
}

struct Barrier {
    step: Step,
    arrive: oneshot::Sender<String>,
    released: oneshot::Receiver<()>,
}

#[derive(Default)]
pub struct Holds(Mutex<Vec<Barrier>>);

impl Holds {
    pub fn add(&self, step: Step) -> Hold {
        let ((arrive, arrival), (release, released)) = (oneshot::channel(), oneshot::channel());
        self.0.lock().push(Barrier { step, arrive, released });
        Hold { arrival, _release: release }
    }

    pub async fn pass(&self, step: Step, host: &str) {
        let barrier =
            self.0.lock().extract_if(.., |held| held.step == step && !held.arrive.is_closed()).next();
        if let Some(Barrier { arrive, released, .. }) = barrier {
            arrive.send(host.into()).ok();
            released.await.ok();
        }
    }
}
