//! Stopping a host part of the way through its boot.

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::bed::Backend;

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
    step: Step,
    arrival: oneshot::Receiver<String>,
    _release: oneshot::Sender<()>,
}

impl Hold {
    /// Waits for a host to get there, and returns its name.
    pub async fn reached(&mut self) -> Result<String> {
        let arrival = tokio::time::timeout(Backend::Simulated.deadline(), &mut self.arrival).await;
        arrival.ok().and_then(Result::ok).with_context(|| format!("no host came to {:?}", self.step))
    }
}

struct Barrier {
    step: Step,
    /// How many hosts it lets by first.
    skip: usize,
    arrive: oneshot::Sender<String>,
    released: oneshot::Receiver<()>,
}

#[derive(Default)]
pub struct Holds(Mutex<Vec<Barrier>>);

impl Holds {
    pub fn add(&self, step: Step, skip: usize) -> Hold {
        let ((arrive, arrival), (release, released)) = (oneshot::channel(), oneshot::channel());
        self.0.lock().push(Barrier { step, skip, arrive, released });
        Hold { step, arrival, _release: release }
    }

    pub async fn pass(&self, step: Step, host: &str) {
        let catches = |held: &mut Barrier| {
            held.step == step
                && !held.arrive.is_closed()
                && held.skip.checked_sub(1).map(|left| held.skip = left).is_none()
        };
        let barrier = self.0.lock().extract_if(.., catches).next();
        if let Some(Barrier { arrive, released, .. }) = barrier {
            arrive.send(host.into()).ok();
            released.await.ok();
        }
    }
}
