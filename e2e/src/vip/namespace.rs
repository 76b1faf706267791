//! Doing something on a host's network, from outside the host.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use nix::sched::{CloneFlags, setns};

/// Runs `work` with this thread in another network namespace. A socket that it opens stays there.
pub fn inside<T>(namespace: &Path, work: impl FnOnce() -> T) -> Result<T> {
    let home = File::open("/proc/thread-self/ns/net")?;
    setns(File::open(namespace)?, CloneFlags::CLONE_NEWNET)?;
    let outcome = work();
    setns(home, CloneFlags::CLONE_NEWNET)?;
    Ok(outcome)
}
