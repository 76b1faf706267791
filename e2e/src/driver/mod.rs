//! Stands in for baremetal-operator and Ironic.

mod hardware;

pub use hardware::{ConfigDrive, Hardware, Image, ImageLabel, Interface};
