//! etcd's members and leader, and the holder of the VIP. Members and Nodes bear their Machines' names here.

use refit_api::control_plane::KubeadmControlPlane;

use super::site::Site;
use super::{Action, Holders};
use crate::control_plane::{Etcd, Machine, State, Vip};
use crate::membership::{FENCE_URL, Member, MemberId, Membership};
use crate::{Blocker, Code, Health};

pub(super) struct Seats {
    /// `None` if etcd is external.
    membership: Option<Membership>,
    last_id: MemberId,
    /// What its hosts are set up with.
    has_vip: bool,
    has_agent: bool,
    vip: Holder,
    /// Says that the order of a stage rests on a guess.
    pub doubt: Option<Blocker>,
}

enum Holder {
    /// There may be no VIP, and the planner does not go by it.
    Ignored,
    Known(String),
    /// The planner will replace the holder last, so the machine that would go last anyway stands in.
    Guessed(String),
}

impl Seats {
    pub fn new(own: &KubeadmControlPlane) -> Self {
        let spec = &own.spec.kubeadm_config_spec;
        let set_up =
            serde_json::json!([&spec.files, &spec.pre_kubeadm_commands, &spec.post_kubeadm_commands])
                .to_string();
        Self {
            membership: (!spec.external_etcd()).then(Membership::default),
            last_id: 0,
            has_vip: ["keepalived", "kube-vip"].iter().any(|program| set_up.contains(program)),
            has_agent: set_up.contains("refit-agent"),
            vip: Holder::Ignored,
            doubt: None,
        }
    }

    /// A machine that is alone holds everything.
    pub fn assign(&mut self, holders: &Holders, machines: &[Machine]) {
        let joined: Vec<_> =
            machines.iter().filter(|it| it.joined().is_some()).map(|it| &it.replica).collect();
        let newest = joined.iter().max_by_key(|it| (it.created, &it.name)).map(|it| it.name.clone());
        self.vip = match (holders.vip.clone(), newest) {
            (Some(holder), _) => {
                self.has_agent = true;
                Holder::Known(holder)
            }
            (None, Some(only)) if joined.len() == 1 && self.has_vip => Holder::Known(only),
            (None, Some(newest)) if self.has_agent => Holder::Guessed(newest),
            _ => Holder::Ignored,
        };
        if let Some(Membership { members, leader }) = &mut self.membership {
            let leads = |member: &&Member| members.len() == 1 || member.name == holders.etcd_leader;
            *leader = members.iter().find(leads).map(|member| member.id);
        }
    }

    pub fn etcd(&self) -> Etcd {
        self.membership.clone().map_or(Etcd::External, Etcd::Stacked)
    }

    pub fn vip_of(&self, machine: &str) -> Vip {
        match &self.vip {
            Holder::Ignored => Vip::default(),
            Holder::Known(holder) | Holder::Guessed(holder) => {
                Vip { held: holder == machine, willing: true, asked: None }
            }
        }
    }

    /// Gives a machine a member, and says whether it had none.
    pub fn join(&mut self, machine: &str, health: Health) -> bool {
        let seated =
            |membership: &Membership| membership.members.iter().any(|it| it.name.as_deref() == Some(machine));
        let new = self.membership.as_ref().is_some_and(|membership| !seated(membership));
        if new {
            self.add(Some(machine.into()), Vec::new(), health);
        }
        new
    }

    pub fn fence(&mut self) {
        self.add(None, vec![FENCE_URL.into()], Health::Unknown("is a placeholder".into()));
    }

    fn add(&mut self, name: Option<String>, peer_urls: Vec<String>, health: Health) {
        let Some(Membership { members, leader }) = &mut self.membership else { return };
        self.last_id += 1;
        if members.is_empty() {
            *leader = Some(self.last_id);
        }
        members.push(Member { id: self.last_id, learner: name.is_none(), name, peer_urls, health });
    }

    pub fn remove(&mut self, site: &mut Site, id: MemberId) {
        if let Some(machine) = self.machine_of(id) {
            site.note(machine, Action::RemoveEtcdMember, None);
        }
        if let Some(membership) = &mut self.membership {
            membership.members.retain(|member| member.id != id);
        }
    }

    pub fn move_leader(&mut self, site: &mut Site, from: &str, to: MemberId) {
        site.note(from, Action::MoveEtcdLeader, self.machine_of(to));
        if let Some(membership) = &mut self.membership {
            membership.leader = Some(to);
        }
    }

    /// VRRP chooses among the machines that stay, so the heir is known only if there is just one.
    pub fn move_vip(&mut self, site: &mut Site, from: &str, state: &State) {
        let stays =
            |it: &&Machine| it.departure.is_none() && it.replica.mark.is_none() && it.joined().is_some();
        let heirs: Vec<_> = state.machines.iter().filter(stays).collect();
        let last = heirs.iter().max_by_key(|it| (it.outdated.is_none(), it.replica.created));
        self.vip = match last.map(|it| it.replica.name.clone()) {
            Some(only) if heirs.len() == 1 => Holder::Known(only),
            Some(last) if self.has_agent => Holder::Guessed(last),
            _ => Holder::Ignored,
        };
        let heir = match &self.vip {
            Holder::Known(heir) => Some(heir.as_str()),
            Holder::Ignored | Holder::Guessed(_) => None,
        };
        site.note(from, Action::MoveVip, heir);
    }

    /// Notes that the planner has chosen this machine to go.
    pub fn choose(&mut self, machine: &str, state: &State, stage: usize) {
        if matches!(&self.vip, Holder::Guessed(holder) if holder != machine) {
            self.doubt.get_or_insert_with(|| {
                let message = format!(
                    "the machine that holds the VIP goes last, and which one does in stage {stage} is not known"
                );
                let remedy = "expect the same number of steps, perhaps in another order and on other hosts";
                Blocker::new(Code::NotChecked, state.title(), message, remedy)
            });
        }
    }

    fn machine_of(&self, id: MemberId) -> Option<&str> {
        self.membership.as_ref()?.members.iter().find(|member| member.id == id)?.name.as_deref()
    }
}
