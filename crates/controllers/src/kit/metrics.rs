use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Labels<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    reconciles: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    writes: Family<Labels<2>, Counter>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            reconciles: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 9))),
            writes: Family::default(),
        };
        registry.register("refit_reconciles", "Reconciles, by kind and result", metrics.reconciles.clone());
        registry.register(
            "refit_reconcile_duration_seconds",
            "Time a reconcile took",
            metrics.durations.clone(),
        );
        registry.register("refit_api_writes", "Writes sent to the management API", metrics.writes.clone());
        metrics
    }

    pub(super) fn reconciled(&self, kind: &str, result: &str, took: Duration) {
        self.reconciles.get_or_create(&[("kind", kind.into()), ("result", result.into())]).inc();
        self.durations.get_or_create(&[("kind", kind.into())]).observe(took.as_secs_f64());
    }

    pub(super) fn wrote(&self, kind: &str, verb: &str) {
        self.writes.get_or_create(&[("kind", kind.into()), ("verb", verb.into())]).inc();
    }
}
