//! Lines on standard error. The journal adds the time.

use std::fmt::Display;
use std::io::{Write, stderr};

pub fn say(line: impl Display) {
    // A log that cannot be written must not take the address down with it.
    let _ = stderr().write_all(format!("{line}\n").as_bytes());
}

/// Says why a repeated step fails, once for each new cause.
#[derive(Default)]
pub struct Trouble(Option<String>);

impl Trouble {
    pub fn note<T>(&mut self, outcome: &anyhow::Result<T>) {
        let cause = outcome.as_ref().err().map(|error| format!("{error:#}"));
        if cause != self.0 {
            cause.iter().for_each(say);
            self.0 = cause;
        }
    }
}
