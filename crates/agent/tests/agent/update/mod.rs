//! `refit-agent update`, with the real apt, zypper and dnf in scratch roots. The test plays the manager.

mod backends;
mod failures;
mod kubernetes;
mod labels;
mod machine;
mod permits;
mod repository;
mod resume;
mod transactional;
