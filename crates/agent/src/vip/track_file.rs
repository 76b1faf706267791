//! The number that keepalived adds to this host's priority.

use std::convert::Infallible;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::{Facts, Rank, Shared};
use crate::log::say;

/// Under /run, so that a host boots unhealthy.
pub const DEFAULT_TRACK_FILE: &str = "/run/refit-agent/vip-priority";

/// keepalived.conf holds the lowest priority, so a missing or empty file means unhealthy.
fn contents(rank: Rank) -> String {
    format!("{}\n", rank.priority() - Rank::Unhealthy.priority())
}

/// The rank that an earlier run left. Without one, this makes the file say unhealthy.
pub fn resume(path: &Path) -> Result<Rank> {
    let found = fs::read_to_string(path).unwrap_or_default();
    let rank = Rank::ALL.into_iter().find(|rank| contents(*rank) == found).unwrap_or(Rank::Unhealthy);
    write(path, rank).map(|()| rank)
}

pub async fn keep(path: &Path, facts: &Shared) -> Result<Infallible> {
    let rank_of = |facts: &Facts| Rank::of(facts.health, facts.cordoned);
    loop {
        let rank = rank_of(&facts.get());
        write(path, rank)?;
        say(format_args!("the priority is {}", rank.priority()));
        facts.until(|facts| rank_of(facts) != rank).await;
    }
}

/// By renaming, so that keepalived never reads half a number.
fn write(path: &Path, rank: Rank) -> Result<()> {
    let draft = path.with_added_extension("new");
    fs::write(&draft, contents(rank)).and_then(|()| fs::rename(&draft, path)).with_context(|| {
        format!("cannot write {}; create its folder, or change --track-file", path.display())
    })
}
