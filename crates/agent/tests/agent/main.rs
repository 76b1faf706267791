//! The real binary, against an API server on loopback and a `systemctl` that is a shell script.
#![cfg(test)]

mod bootstrap;
mod host;
mod patch;
mod priority;
mod probe;
mod server;
mod service;
mod templates;
mod update;
