//! The real `refit manager`, under its own RBAC, against a real API server. No hosts are involved.

mod admission;
mod bootstrap;
mod certificates;
mod conversion;
mod election;
mod fixture;
mod monitoring;
mod process;

use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Arguments, Trial};
use refit_e2e::management::{Management, Programs};
use tokio::runtime::Runtime;
use tokio::sync::OnceCell;

use self::fixture::Fixture;

type Test = (&'static str, fn(Arc<Fixture>) -> futures::future::BoxFuture<'static, anyhow::Result<()>>);

macro_rules! tests {
    ($($module:ident { $($name:ident,)+ })+) => {
        [$($((stringify!($name), |fixture| Box::pin(async move { $module::$name(&fixture).await })),)+)+]
    };
}

const TESTS: &[Test] = &tests! {
    admission {
        defaults_are_added_and_nothing_else_is_touched,
        a_control_plane_version_is_judged_against_what_runs,
        a_control_plane_size_is_judged_on_scale_too,
        edits_that_roll_nothing_are_warned_of_or_refused,
        an_invalid_policy_is_refused_and_an_overlap_warned_of,
        an_object_stored_with_a_fault_can_be_labelled_and_deleted,
    }
    bootstrap {
        one_machine_initializes_and_another_takes_over_when_it_goes,
        bad_input_is_named_and_bootstrap_data_is_made_only_once,
        a_token_outlasts_an_outage_and_dies_when_its_node_exists,
        a_token_dies_with_a_machine_deleted_while_the_manager_was_down,
        a_hosts_report_is_its_own_outlasts_its_event_and_ends_with_its_join,
    }
    certificates {
        a_removed_ca_bundle_is_put_back,
        replicas_rotate_their_certificate_without_a_refusal,
    }
    conversion {
        v1beta1_is_applied_admitted_and_read_back_as_written,
        a_manager_keeps_the_ca_bundle_of_the_crds_that_name_it_and_no_others,
    }
    election {
        a_standby_takes_over_from_a_leader_that_crashed,
        a_leader_that_is_stopped_releases_its_leases,
        a_leader_exits_when_its_lease_is_taken,
        a_leader_that_was_frozen_past_its_term_exits,
        roles_wait_for_the_upstream_controllers_that_they_replace,
    }
    monitoring {
        a_wait_is_a_series_until_its_object_goes,
        the_alerts_the_dashboard_and_the_manual_name_only_metrics_that_exist,
    }
    process {
        probes_and_metrics_answer_and_logs_are_json,
        only_the_chosen_namespace_and_label_are_worked_on,
        a_start_that_cannot_work_names_the_cause,
    }
};

fn main() -> anyhow::Result<ExitCode> {
    // The first test to run starts the management cluster, so that listing the tests does not.
    let shared = Arc::new((OnceCell::new(), Runtime::new()?));
    let trials = TESTS.iter().enumerate().map(|(index, &(name, test))| {
        let shared = shared.clone();
        Trial::test(name, move || {
            let (management, runtime) = &*shared;
            let start =
                || async { anyhow::Ok(Arc::new(Management::start(Programs::provide().await?).await?)) };
            let outcome = runtime.block_on(async {
                let management = management.get_or_try_init(start).await?;
                let fixture = Arc::new(Fixture::new(management.clone(), format!("test-{index}")).await?);
                test(fixture.clone()).await.map_err(|error| fixture.with_log(error))
            });
            outcome.map_err(|error| format!("{error:#}").into())
        })
    });
    let mut arguments = Arguments::from_args();
    // They mostly wait for Leases to expire, so more can run at once than there are cores.
    arguments.test_threads.get_or_insert(6);
    Ok(libtest_mimic::run(&arguments, trials.collect()).exit_code())
}
