pub mod bootstrap;
pub mod kit;
pub mod manager;
pub mod manifests;
pub mod webhooks;
