//! Internal to refit: kubeadm's configuration, cloud-init and certificates. Nothing here does I/O or
//! reads a clock.

pub mod certificates;
pub mod kubeconfig;
pub mod yaml;
