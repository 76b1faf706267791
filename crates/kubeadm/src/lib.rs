//! Internal to refit: kubeadm's configuration, cloud-init and certificates. Nothing here does I/O or
//! reads a clock.

pub mod certificates;
pub mod cloud_init;
pub mod config;
mod discovery;
pub mod kubeconfig;
pub mod token;
pub mod yaml;
