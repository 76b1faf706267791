//! The rules that hosts and etcd follow, written once for forecasts, model tests and simulated hosts.

pub mod etcd;
pub mod host;
