//! `refit-agent bootstrap`, on hosts that are folders, with the shell scripts of `bin` as their programs.

mod config;
mod forming;
mod site;
mod upgrading;
