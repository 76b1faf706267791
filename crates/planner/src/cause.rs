use std::fmt::Display;

/// Why a machine must be replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    /// As the machine's conditions put it.
    pub why: String,
    /// As a plan puts it: the owner's field, and what became of it.
    pub field: String,
    pub(crate) sort: Sort,
}

/// Only a version, with the template that holds its image, can be carried in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sort {
    Version,
    Template,
    Other,
}

impl Cause {
    pub(crate) fn new(why: impl Into<String>, field: impl Display, value: impl Display) -> Self {
        Self { why: why.into(), field: format!("{field}: {value}"), sort: Sort::Other }
    }

    pub(crate) fn of(self, sort: Sort) -> Self {
        Self { sort, ..self }
    }
}
