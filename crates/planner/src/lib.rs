//! Every rollout decision, as pure functions. Internal to refit.

pub mod model;
