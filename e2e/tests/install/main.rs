//! `refit install` and `refit uninstall`, each test on a real API server of its own, where a stand-in for a
//! Node runs the real manager. The lab's `b19_` does the same on real hosts.

mod fresh;
mod site;
mod take_over;
mod upgrade;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

use self::site::Site;

macro_rules! trials {
    ($($module:ident::$name:ident,)+) => {
        vec![$(Trial::test(stringify!($name), || {
            Ok(tokio::runtime::Runtime::new()?.block_on(Site::run($module::$name)).map_err(|error| format!("{error:#}"))?)
        }),)+]
    };
}

fn main() -> ExitCode {
    let trials = trials![
        fresh::an_install_can_be_repeated_and_an_uninstall_keeps_every_object,
        upgrade::an_upgrade_is_verified_before_anything_changes,
        upgrade::an_upgrade_rolls_back_resumes_and_migrates_storage,
        upgrade::a_pod_that_does_not_end_leaves_the_earlier_manager_running,
        take_over::upstream_is_left_alone_or_taken_over_and_handed_back,
    ];
    let mut arguments = Arguments::from_args();
    // They mostly wait.
    arguments.test_threads.get_or_insert(5);
    libtest_mimic::run(&arguments, trials).exit_code()
}
