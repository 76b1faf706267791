//! The issuer, with the test in the parts of the owners and the hosts.

mod budget;
mod fleet;
mod halts;
mod hooks;
mod objects;
mod site;
mod stages;
mod stored;
