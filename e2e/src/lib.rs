//! The lab, simulated hosts and scenarios. Internal to refit.

pub mod bed;
pub mod clusterctl;
pub mod driver;
pub mod dump;
pub mod lab;
pub mod management;
pub mod observer;
pub mod runner;
pub mod s3;
pub mod sandbox;
pub mod sim;
pub mod tools;
pub mod upstream;
pub mod vip;
pub mod wait;
