use std::fmt::Display;

use crate::FORMAT;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// No variant quotes a key, a credential or what a snapshot holds.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{what} {cause}. Remedy: {remedy}")]
    Invalid { what: String, cause: String, remedy: &'static str },
    #[error("cannot {action}: {cause}. Remedy: {remedy}")]
    Failed { action: String, cause: String, remedy: &'static str },
    #[error("{location} is damaged: {cause}. Remedy: use another snapshot, or take a new one")]
    Damaged { location: String, cause: String },
    #[error(
        "{location} has format version {format}, and this refit reads up to {FORMAT}. Remedy: use a newer refit"
    )]
    Newer { location: String, format: u64 },
    #[error(
        "{location} is encrypted, and no identity that was given opens it. Remedy: name the file with a \
         recipient's private key in --identity"
    )]
    Locked { location: String },
}

impl Error {
    pub(crate) fn invalid(what: impl Display, cause: impl Display, remedy: &'static str) -> Self {
        Self::Invalid { what: what.to_string(), cause: cause.to_string(), remedy }
    }

    pub(crate) fn failed(action: impl Display, cause: impl Display, remedy: &'static str) -> Self {
        Self::Failed { action: action.to_string(), cause: cause.to_string(), remedy }
    }

    pub(crate) fn damaged(location: impl Display, cause: impl Display) -> Self {
        Self::Damaged { location: location.to_string(), cause: cause.to_string() }
    }

    pub(crate) fn file(verb: &str, path: &std::path::Path, cause: impl Display) -> Self {
        let remedy = "check the path, its permissions and the free space";
        Self::failed(format!("{verb} {}", path.display()), cause, remedy)
    }

    pub(crate) fn scratch(cause: impl Display) -> Self {
        let action = format!("use a scratch file in {}", std::env::temp_dir().display());
        Self::failed(action, cause, "set TMPDIR to a folder with room for twice etcd's database")
    }
}
