//! Every decision of `refit-agent vip`, free of clocks and I/O.

use std::num::NonZeroU16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    /// Too few probes have agreed since the agent started.
    Unknown,
    Healthy,
    Unhealthy,
}

/// Changes its verdict only after enough probes in a row disagree with it.
pub struct Judge {
    rise: u32,
    fall: u32,
    health: Health,
    passing: bool,
    streak: u32,
}

impl Judge {
    pub fn new(rise: NonZeroU16, fall: NonZeroU16, health: Health) -> Self {
        Self { rise: rise.get().into(), fall: fall.get().into(), health, passing: false, streak: 0 }
    }

    /// A standby needs twice the passes. So when all API servers come back together, as after an etcd
    /// election, the holder is healthy first and keeps the address.
    pub fn weigh(&mut self, passed: bool, standby: bool) -> Health {
        self.streak = if passed == self.passing { self.streak.saturating_add(1) } else { 1 };
        self.passing = passed;
        let (needed, verdict) = match (passed, standby) {
            (true, false) => (self.rise, Health::Healthy),
            (true, true) => (2 * self.rise, Health::Healthy),
            (false, _) => (self.fall, Health::Unhealthy),
        };
        if self.streak >= needed {
            self.health = verdict;
        }
        self.health
    }
}

/// A host's claim to the address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rank {
    Unhealthy,
    Cordoned,
    Healthy,
}

impl Rank {
    pub const ALL: [Self; 3] = [Self::Unhealthy, Self::Cordoned, Self::Healthy];

    /// What keepalived takes off while its own slow check fails. That puts a dead agent's stale `Healthy`
    /// below `Cordoned`, and keeps the order if the check is broken on every host.
    pub const PENALTY: u8 = 100;

    pub fn of(health: Health, cordoned: bool) -> Self {
        match (health, cordoned) {
            (Health::Healthy, false) => Self::Healthy,
            (Health::Healthy, true) => Self::Cordoned,
            (Health::Unknown | Health::Unhealthy, _) => Self::Unhealthy,
        }
    }

    /// Hosts with different versions of the agent meet in every rollout, so these must not change.
    ///
    /// `Unhealthy` is VRRP's floor: the penalty cannot then reorder unhealthy hosts and move the address
    /// among them. The others are above the 100 or 101 that hosts without the agent usually have.
    pub const fn priority(self) -> u8 {
        match self {
            Self::Unhealthy => 1,
            Self::Cordoned => 150,
            Self::Healthy => 200,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Mode {
    /// Run keepalived only while the API server is healthy; works with any keepalived.conf
    Service,
    /// Keep keepalived running, and lower its priority while unhealthy or cordoned
    Priority,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Start,
    Stop,
}

/// What to do to keepalived.
pub fn action(mode: Mode, health: Health, running: bool) -> Option<Action> {
    match (mode, health, running) {
        (Mode::Priority, _, false) | (Mode::Service, Health::Healthy, false) => Some(Action::Start),
        (Mode::Service, Health::Unhealthy, true) => Some(Action::Stop),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Health::{Healthy, Unhealthy, Unknown};
    use super::*;

    /// The verdict after each probe, with a rise of 3 and a fall of 2: `+` is a pass, or healthy.
    fn verdicts(start: Health, standby: bool, probes: &str) -> String {
        let mut judge = Judge::new(3.try_into().unwrap(), 2.try_into().unwrap(), start);
        let verdict = |probe| match judge.weigh(probe == '+', standby) {
            Unknown => '?',
            Healthy => '+',
            Unhealthy => '-',
        };
        probes.chars().map(verdict).collect()
    }

    #[test]
    fn only_an_unbroken_run_of_probes_changes_the_verdict() {
        assert_eq!(verdicts(Unknown, false, "++-+++-+--++-+++"), "?????++++------+");
        assert_eq!(verdicts(Unknown, false, "--"), "?-");
        assert_eq!(verdicts(Healthy, false, "-+--"), "+++-");
    }

    #[test]
    fn a_standby_rises_later_than_the_holder_and_falls_as_soon() {
        assert_eq!(verdicts(Unhealthy, true, "++++++--"), "-----++-");
    }

    #[test]
    fn healthy_is_above_cordoned_is_above_unhealthy() {
        let priority = |health, cordoned| Rank::of(health, cordoned).priority();
        assert!(priority(Healthy, false) > priority(Healthy, true));
        assert!(priority(Healthy, true) > priority(Unhealthy, false));
        assert_eq!([priority(Unhealthy, true), priority(Unknown, false)], [priority(Unhealthy, false); 2]);
    }

    #[test]
    fn the_penalty_unseats_a_dead_agent_and_keeps_the_order() {
        let [unhealthy, cordoned, healthy] =
            Rank::ALL.map(|rank| rank.priority().saturating_sub(Rank::PENALTY).max(1));
        assert!(healthy < Rank::Cordoned.priority());
        assert!(healthy > cordoned && cordoned > unhealthy);
        assert_eq!(unhealthy, Rank::Unhealthy.priority());
    }

    #[test]
    fn service_mode_follows_a_known_verdict_and_priority_mode_never_stops_keepalived() {
        let both = |mode, health| [false, true].map(|running| action(mode, health, running));
        assert_eq!(both(Mode::Service, Healthy), [Some(Action::Start), None]);
        assert_eq!(both(Mode::Service, Unhealthy), [None, Some(Action::Stop)]);
        assert_eq!(both(Mode::Service, Unknown), [None, None]);
        for health in [Unknown, Healthy, Unhealthy] {
            assert_eq!(both(Mode::Priority, health), [Some(Action::Start), None]);
        }
    }
}
