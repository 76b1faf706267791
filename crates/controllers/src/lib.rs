pub mod bootstrap;
pub mod control_plane;
pub mod core;
pub mod infrastructure;
pub mod kit;
pub mod manager;
pub mod manifests;
pub mod webhooks;
