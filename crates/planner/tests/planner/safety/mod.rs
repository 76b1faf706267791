//! The invariants, held against random runs of whole clusters and against every run of a control plane.

mod budget;
mod exhaustive;
mod invariants;
mod operator;
mod run;
mod seeded;

pub use self::invariants::reached_its_spec;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}
