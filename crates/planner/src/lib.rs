//! Every rollout decision, as pure functions. Internal to refit.

pub mod kubeadm_config;
pub mod model;
