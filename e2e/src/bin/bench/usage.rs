//! What controllers cost, by the kernel's and the API server's own counters.

use std::time::Duration;

use anyhow::{Context, Result};
use kube::Client;

/// Metal3's kinds are left out, since refit writes those on both sides.
const GROUPS: [&str; 3] = ["cluster.x-k8s.io", "bootstrap.cluster.x-k8s.io", "controlplane.cluster.x-k8s.io"];
const OTHER_GROUPS: [&str; 6] = [
    "",
    "infrastructure.cluster.x-k8s.io",
    "metal3.io",
    "ipam.metal3.io",
    "refit.cluster.x-k8s.io",
    "events.k8s.io",
];
const WRITES: [&str; 5] = ["POST", "PUT", "PATCH", "APPLY", "DELETE"];
/// `USER_HZ`, which is 100 on every architecture that the lab runs on.
const TICK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Usage {
    /// The sum of each process's highest.
    peak_kibibytes: u64,
    /// What is resident now, without the programs' own files.
    own_kibibytes: u64,
    pub cpu: Duration,
    /// Refused ones too, and no dry run.
    pub writes: u64,
    /// The same with Metal3's kinds, refit's own, Secrets, ConfigMaps and Events.
    pub all_writes: u64,
}

impl Usage {
    pub async fn of(processes: &[u32], management: &Client) -> Result<Self> {
        let metrics = management.request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
        let mut usage = Self { writes: writes(&metrics, &GROUPS), ..Self::default() };
        usage.all_writes = usage.writes + writes(&metrics, &OTHER_GROUPS);
        for id in processes {
            let read = |file| std::fs::read_to_string(format!("/proc/{id}/{file}"));
            let status = read("status")?;
            usage.peak_kibibytes += size(&status, "VmHWM:")?;
            usage.own_kibibytes += size(&status, "RssAnon:")?;
            usage.cpu += TICK * ticks(&read("stat")?).context("a process has no times")?;
        }
        Ok(usage)
    }

    pub fn peak_mebibytes(&self) -> f64 {
        self.peak_kibibytes as f64 / 1024.0
    }

    pub fn own_mebibytes(&self) -> f64 {
        self.own_kibibytes as f64 / 1024.0
    }

    pub fn since(self, earlier: &Self) -> Self {
        Self {
            cpu: self.cpu - earlier.cpu,
            writes: self.writes - earlier.writes,
            all_writes: self.all_writes - earlier.all_writes,
            ..self
        }
    }
}

fn size(status: &str, key: &str) -> Result<u64> {
    let number = status.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next());
    Ok(number.with_context(|| format!("a process has no {key}"))?.parse()?)
}

/// In user and in kernel mode: fields 14 and 15, where the second is the name in parentheses.
fn ticks(stat: &str) -> Option<u32> {
    stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2).map(|it| it.parse::<u32>().ok()).sum()
}

fn writes(metrics: &str, groups: &[&str]) -> u64 {
    let counts =
        metrics.lines().filter_map(|line| line.strip_prefix("apiserver_request_total{")?.split_once("} "));
    let is_write = |labels: &str| {
        let has = |key: &str, value: &str| labels.split(',').any(|it| it == format!("{key}=\"{value}\""));
        has("dry_run", "")
            && groups.iter().any(|it| has("group", it))
            && WRITES.iter().any(|it| has("verb", it))
    };
    counts.filter(|(labels, _)| is_write(labels)).filter_map(|(_, count)| count.parse::<u64>().ok()).sum()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_real_writes_to_cluster_apis_own_groups_count() {
        let line = |dry, group, verb, count| {
            format!(
                "apiserver_request_total{{dry_run=\"{dry}\",group=\"{group}\",verb=\"{verb}\"}} {count}\n"
            )
        };
        let metrics = [
            line("", "cluster.x-k8s.io", "PATCH", 1),
            line("", "bootstrap.cluster.x-k8s.io", "APPLY", 2),
            line("All", "cluster.x-k8s.io", "APPLY", 4),
            line("", "infrastructure.cluster.x-k8s.io", "PATCH", 8),
            line("", "cluster.x-k8s.io", "LIST", 16),
        ];
        assert_eq!(super::writes(&metrics.concat(), &super::GROUPS), 3);
    }
}
