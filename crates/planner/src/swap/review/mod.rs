//! What an operator must know before a swap begins or turns round.

mod clusters;
mod contents;

pub(super) use self::clusters::{clients, clusters};
pub(super) use self::contents::{about, contents, differences, manages_clusters, stuck, traffic};
