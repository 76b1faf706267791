//! Watching a restore until it ends or fails, and then the control plane until it is whole.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use kube::ResourceExt;
use kube::api::ApiResource;
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::keys::annotation;
use refit_planner::restore::{Phase, Restore};
use refit_planner::{Blocker, Code};

use super::request::Desk;
use crate::hints::Hints;
use crate::output;
use crate::status::mirror::Mirror;

/// For a manager to answer a write, even one that must first take over the Lease of another.
const PICK_UP: Duration = Duration::from_secs(45);
const TICK: Duration = Duration::from_secs(1);

pub enum End {
    Restored,
    /// Called off, or replaced from elsewhere.
    Dropped,
    Unheard,
}

pub struct Follower<'a> {
    desk: &'a Desk,
    hints: &'a Hints,
    mirror: Mirror,
    began: Instant,
    /// What was printed last.
    said: Option<String>,
}

impl<'a> Follower<'a> {
    pub fn start(desk: &'a Desk, hints: &'a Hints) -> Self {
        let kinds = vec![ApiResource::erase::<KubeadmControlPlane>(&())];
        let mirror = Mirror::start(&desk.client, Some(desk.client.default_namespace()), kinds);
        Self { desk, hints, mirror, began: Instant::now(), said: None }
    }

    /// With `is_new`, what the control plane waited for before this command's write is no news.
    pub async fn until_it_ends(&mut self, restore: &Restore, is_new: bool) -> Result<End> {
        let mut outdated = Blocker::of(&self.desk.control_plane).filter(|_| is_new);
        loop {
            let own = self.next().await?;
            let Some(stored) = Restore::of(&own)?.filter(|stored| stored.id == restore.id) else {
                let restored = own.annotations().get(annotation::RESTORED) == Some(&restore.receipt());
                return Ok(if restored { End::Restored } else { End::Dropped });
            };
            let is_late = self.began.elapsed() > PICK_UP;
            if stored.phase == Phase::Requested {
                if is_late && self.desk.withdraw(restore).await? {
                    return Ok(End::Unheard);
                }
                continue;
            }
            let blocker = Blocker::of(&own);
            outdated.take_if(|outdated| is_late || blocker.as_ref() != Some(outdated));
            match blocker.filter(|_| outdated.is_none()) {
                Some(blocker) if blocker.code == Code::RestoreFailed => bail!(blocker),
                Some(blocker) => self.tell(&blocker)?,
                None => {}
            }
        }
    }

    pub async fn conclude(&mut self, end: End, restore: &Restore) -> Result<()> {
        match end {
            End::Restored => {}
            End::Dropped if restore.phase == Phase::CalledOff => {
                return output::print("The restore is called off, and no old host is kept off any more.\n");
            }
            End::Dropped => bail!("the restore was called off, or replaced by another"),
            End::Unheard => {
                let message =
                    "no manager took the restore up, so it has been withdrawn, and nothing was changed";
                let remedy = "run refit's control-plane and bootstrap roles in place of upstream's, or restore by hand";
                bail!(Blocker::new(Code::RoleMissing, self.desk.title(), message, remedy));
            }
        }
        self.say(
            "The cluster is restored. Its control plane grows back, also if you end this command.".into(),
        )?;
        loop {
            match Blocker::of(&self.next().await?) {
                Some(blocker) => self.tell(&blocker)?,
                None => return self.say("Done: the control plane is whole.".into()),
            }
        }
    }

    async fn next(&mut self) -> Result<KubeadmControlPlane> {
        let name = self.desk.control_plane.name_any();
        loop {
            self.mirror.changed(TICK).await;
            if let Some(trouble) = self.mirror.trouble() {
                self.say(trouble)?;
                continue;
            }
            match self.mirror.read(|all| all.into_iter().find(|it| it["metadata"]["name"] == name).cloned()) {
                Some(Some(found)) => return Ok(serde_json::from_value(found)?),
                Some(None) => bail!("{} has been deleted", self.desk.title()),
                None => {}
            }
        }
    }

    fn tell(&mut self, blocker: &Blocker) -> Result<()> {
        // A host that will not go off looks routine for as long as it lasts.
        let is_brief = blocker.code.is_routine() && !blocker.remedy.contains(annotation::POWERED_OFF);
        self.say(if is_brief {
            format!("{}: {}.", blocker.object, blocker.message)
        } else {
            blocker.to_string()
        })
    }

    fn say(&mut self, line: String) -> Result<()> {
        if self.said.as_ref() == Some(&line) {
            return Ok(());
        }
        let clock = output::duration(self.began.elapsed().as_secs());
        output::print(&format!("{clock:>6}  {}\n", self.hints.spell(&output::plain(self.said.insert(line)))))
    }
}
