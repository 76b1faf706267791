//! Package updates in a [`World`]. Each one needs a reboot.

use refit_api::node_update::{Leave, Permit, Phase, Report};

use super::{Failure, Machine, World, Write};
use crate::in_place::{Mark, NodeFacts, Notice, Touch};

/// A Node's updater, and what the issuer has left on the Node and its Machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Updater {
    /// Like a fault, this is the caller's to set, and so is the go-ahead in `notice`.
    pub behind: bool,
    pub notice: Notice,
    pub mark: Option<Mark>,
    /// The permit that it has last heard of, and how far it has come with that.
    pub report: Option<(String, Phase)>,
    boots: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    Touch(Touch),
    /// Fails unless the Node still has the first.
    Notice(Box<[Notice; 2]>),
    Spare(String),
    Download(String),
    /// Fails unless the Node still has this permit.
    GoDown(String),
    ComeBack,
}

impl Updater {
    pub fn phase(&self) -> Option<Phase> {
        self.report.as_ref().map(|(_, phase)| *phase)
    }
}

impl World {
    pub(super) fn node_facts(&self, name: &str, machine: &Machine) -> Option<NodeFacts> {
        let ((_, server), updater) = (self.server_of(name)?, &machine.updater);
        let report = |(permit, phase)| Report {
            permit,
            phase,
            message: None,
            reboot: true,
            packages: Vec::new(),
            package_count: 1,
            kernel: None,
            restored: None,
        };
        (machine.node.is_some() && self.api_is_up()).then(|| NodeFacts {
            uid: name.into(),
            boot_id: updater.boots.to_string(),
            ready: server.failure != Some(Failure::Power),
            checked: true,
            has_updates: updater.behind,
            report: updater.report.clone().map(report),
            notice: updater.notice.clone(),
            ..NodeFacts::default()
        })
    }

    pub(super) fn decide_agent(&self, name: &str) -> Option<Write> {
        let (updater, (_, server)) = (&self.machines.get(name)?.updater, self.server_of(name)?);
        let write = |update| Some(Write::Update { machine: name.into(), update });
        if updater.phase() == Some(Phase::Rebooting) {
            return write(Update::ComeBack);
        }
        let text = updater.notice.permit.as_ref().filter(|_| server.failure.is_none() && self.api_is_up())?;
        let Permit { id, leave, .. } = serde_json::from_str(text).ok()?;
        match (updater.report.as_ref().filter(|(own, _)| *own == id), leave) {
            (None, Leave::Download) => write(Update::Download(id)),
            (Some((_, Phase::Downloaded)), Leave::Apply) => write(Update::GoDown(text.clone())),
            _ => None,
        }
    }

    pub(super) fn write_update(&mut self, name: &str, update: Update) -> Option<()> {
        let host = self.server_of(name).map(|(host, _)| host.clone());
        let updater = &mut self.machines.get_mut(name)?.updater;
        match update {
            Update::Touch(Touch::Mark { mark, .. }) => {
                let spared = updater.mark.as_ref().is_some_and(|it| it.spared && it.id == mark.id);
                updater.mark = Some(Mark { spared, ..mark });
            }
            Update::Touch(Touch::Unmark | Touch::Arrive(_)) => updater.mark = None,
            Update::Notice(notices) => {
                let [seen, wanted] = *notices;
                updater.notice = (updater.notice == seen).then_some(wanted)?;
                // A permit's id is the time.
                self.serial += 1;
            }
            Update::Spare(id) => updater.mark.as_mut().filter(|mark| mark.id == id)?.spared = true,
            Update::Download(id) => updater.report = Some((id, Phase::Downloaded)),
            Update::GoDown(permit) => {
                updater.report.as_mut().filter(|_| updater.notice.permit == Some(permit))?.1 =
                    Phase::Rebooting;
                self.set_failure(&host?, Some(Failure::Power));
            }
            Update::ComeBack => {
                updater.report.as_mut()?.1 = Phase::Succeeded;
                (updater.behind, updater.boots) = (false, updater.boots + 1);
                self.set_failure(&host?, None);
            }
        }
        Some(())
    }
}
