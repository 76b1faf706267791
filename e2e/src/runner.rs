//! Runs scenarios as `cargo test` would.
//!
//! By default all of them run on simulated hosts, a few at a time. With `REFIT_BACKEND=lab`, those
//! marked for the lab run on real hosts, one at a time.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use futures::FutureExt;
use futures::future::BoxFuture;
use libtest_mimic::{Arguments, Trial};
use tokio::sync::OnceCell;

use crate::bed::{Backend, Bed};
use crate::lab;
use crate::management::{Management, Programs};

/// Simulated scenarios spend most of their time waiting, so this need not follow the number of cores.
const AT_ONCE: usize = 4;

type Run = dyn FnOnce(Bed, Arc<Management>) -> BoxFuture<'static, Result<()>> + Send;

pub struct Scenario {
    pub name: String,
    /// Whether it runs on real hosts as well.
    pub lab: bool,
    simulated: bool,
    /// Whether it needs a management cluster to itself.
    alone: bool,
    run: Box<Run>,
}

impl Scenario {
    pub fn new<F>(name: impl Into<String>, run: impl FnOnce(Bed) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self { lab: false, simulated: true, alone: false, ..Self::alone(name, |bed, _| run(bed)) }
    }

    /// A scenario that changes what is cluster-wide, such as CRDs. Unless told otherwise, it is for the lab.
    pub fn alone<F>(
        name: impl Into<String>,
        run: impl FnOnce(Bed, Arc<Management>) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let run = Box::new(|bed, management| run(bed, management).boxed());
        Self { name: name.into(), lab: true, simulated: false, alone: true, run }
    }

    pub fn also_in_lab(self) -> Self {
        Self { lab: true, ..self }
    }

    pub fn only_simulated(self) -> Self {
        Self { lab: false, simulated: true, ..self }
    }

    pub fn only_in_lab(self) -> Self {
        Self { lab: true, simulated: false, ..self }
    }
}

/// A [`Scenario`] named after its function, an `async fn(Bed) -> Result<()>`.
#[macro_export]
macro_rules! scenario {
    ($function:ident) => {
        $crate::runner::Scenario::new(stringify!($function), $function)
    };
}

/// As [`scenario!`], for [`Scenario::alone`].
#[macro_export]
macro_rules! scenario_alone {
    ($function:ident) => {
        $crate::runner::Scenario::alone(stringify!($function), $function)
    };
}

/// Whether only a sample of the slow tests is wanted, as by `make test QUICK=1`.
pub fn is_quick() -> bool {
    std::env::var_os("REFIT_QUICK").is_some_and(|value| !value.is_empty())
}

pub fn main(mut scenarios: Vec<Scenario>) -> Result<ExitCode> {
    let mut arguments = Arguments::from_args();
    let backend = match std::env::var("REFIT_BACKEND").as_deref() {
        Ok("lab") => Backend::Lab,
        Ok("simulated") | Err(_) => Backend::Simulated,
        Ok(other) => bail!("REFIT_BACKEND is {other:?}: set it to lab or simulated"),
    };
    if backend == Backend::Lab {
        scenarios.retain(|scenario| scenario.lab);
        arguments.test_threads = Some(1);
    } else {
        scenarios.retain(|scenario| scenario.simulated);
    }
    arguments.test_threads.get_or_insert(AT_ONCE);
    scenarios.sort_by(|a, b| a.name.cmp(&b.name));

    let idle: Vec<_> = scenarios.iter().map(|scenario| Trial::test(&scenario.name, || Ok(()))).collect();
    if arguments.list || idle.iter().all(|trial| arguments.is_filtered_out(trial)) {
        ensure!(arguments.list || backend != Backend::Lab, "no lab scenario has that in its name");
        // Nothing will run, so no server is needed.
        return Ok(libtest_mimic::run(&arguments, idle).exit_code());
    }

    let runtime = tokio::runtime::Runtime::new()?;
    if backend == Backend::Lab
        && let Some(outcome) = runtime.block_on(lab::enter(&lab::VERSIONS))?
    {
        return Ok(outcome);
    }
    let shared = Arc::new(OnceCell::new());
    let trials = scenarios.into_iter().map(|Scenario { name, alone, run, .. }| {
        let (cell, runtime) = (if alone { Arc::default() } else { shared.clone() }, runtime.handle().clone());
        Trial::test(name.clone(), move || {
            let start = async || anyhow::Ok(Arc::new(Management::start(Programs::provide().await?).await?));
            Ok(runtime.block_on(async move {
                let management = cell.get_or_try_init(start).await?;
                Bed::run(management.clone(), backend, &name, |bed| run(bed, management.clone())).await
            })?)
        })
    });
    Ok(libtest_mimic::run(&arguments, trials.collect()).exit_code())
}
