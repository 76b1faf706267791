//! baremetal-operator's state machine, as far as a consumer can tell.

use refit_api::host::HostState;

/// What a host's spec asks for, against what is on its disk or being written to it.
#[derive(Clone, Copy, Debug)]
pub struct Demand<'a> {
    pub online: bool,
    /// `spec.image.url`.
    pub wanted: Option<&'a str>,
    /// The URL that provisioning began with.
    pub written: Option<&'a str>,
}

/// The state that the spec sends a host to at once, if any.
pub fn on_demand(state: HostState, demand: Demand<'_>) -> Option<HostState> {
    match state {
        HostState::Available if demand.online && demand.wanted.is_some() => Some(HostState::Provisioning),
        HostState::Provisioning | HostState::Provisioned if demand.wanted != demand.written => {
            Some(HostState::Deprovisioning)
        }
        _ => None,
    }
}

/// The state that a host reaches when the work of its present one is done, if that has any.
pub fn on_completion(state: HostState) -> Option<HostState> {
    match state {
        HostState::New => Some(HostState::Registering),
        HostState::Registering => Some(HostState::Inspecting),
        HostState::Inspecting => Some(HostState::Preparing),
        HostState::Preparing | HostState::Deprovisioning => Some(HostState::Available),
        HostState::Provisioning => Some(HostState::Provisioned),
        _ => None,
    }
}
