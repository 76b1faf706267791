//! Which versions may run together, by Kubernetes' and kubeadm's skew policies.

use refit_api::Version;

/// A broken rule, and the way that works.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}: {remedy}")]
pub struct Violation {
    pub reason: String,
    pub remedy: String,
}

impl Violation {
    pub fn blocks(self, object: &str) -> crate::Blocker {
        crate::Blocker::new(crate::Code::VersionSkew, object, self.reason, self.remedy)
    }
}

fn refuse(reason: String, remedy: String) -> Result<(), Violation> {
    Err(Violation { reason, remedy })
}

/// How many minors a kubelet may be behind the API servers.
const KUBELET_LAG: u64 = 3;

/// How many minors `a` is ahead of `b`. Another major is further than any minor.
fn minors_ahead(a: &Version, b: &Version) -> u64 {
    match a.major().cmp(&b.major()) {
        std::cmp::Ordering::Less => 0,
        std::cmp::Ordering::Equal => a.minor().saturating_sub(b.minor()),
        std::cmp::Ordering::Greater => u64::MAX,
    }
}

fn series(version: &Version, later_by: u64) -> String {
    format!("v{}.{}", version.major(), version.minor().saturating_add(later_by))
}

/// Whether a control-plane machine of version `target` may join those that run.
pub fn control_plane_target(target: &Version, running: &[Version]) -> Result<(), Violation> {
    let (Some(oldest), Some(newest)) = (running.iter().min(), running.iter().max()) else {
        return Ok(());
    };
    if minors_ahead(newest, target) > 0 {
        return refuse(
            format!(
                "{target} is a minor downgrade from {newest}, which runs and may have rewritten stored data"
            ),
            format!(
                "stay on a patch of {}, or move to a new cluster with `refit swap CLUSTER --to {target} --endpoint HOST`",
                series(newest, 0)
            ),
        );
    }
    if minors_ahead(target, oldest) > 1 {
        return refuse(
            format!("{target} skips a minor, as a control-plane machine runs {oldest}"),
            format!("go to a patch of {} first, and let that rollout finish", series(oldest, 1)),
        );
    }
    Ok(())
}

/// Whether the control plane may move to `target` and leave this kubelet where it is.
pub fn kubelet_left_behind(target: &Version, kubelet: &Version) -> Result<(), Violation> {
    if minors_ahead(target, kubelet) > KUBELET_LAG {
        return refuse(
            format!("a worker runs {kubelet}, more than {KUBELET_LAG} minors behind {target}"),
            "set the control plane back to the version that it runs, and upgrade the workers first".into(),
        );
    }
    Ok(())
}

/// Whether a kubelet of this version may run against this API server.
pub fn kubelet(kubelet: &Version, control_plane: &Version) -> Result<(), Violation> {
    if minors_ahead(kubelet, control_plane) > 0 {
        return ahead(kubelet, control_plane);
    }
    if minors_ahead(control_plane, kubelet) > KUBELET_LAG {
        return refuse(
            format!("{kubelet} is more than {KUBELET_LAG} minors behind the control plane's {control_plane}"),
            format!("use {control_plane}"),
        );
    }
    Ok(())
}

/// Whether this version of kubeadm can join a worker, which it does only within its own minor.
pub fn kubeadm_join(kubeadm: &Version, control_plane: &Version) -> Result<(), Violation> {
    if kubeadm.series() != control_plane.series() {
        return refuse(
            format!("kubeadm {kubeadm} cannot join a control plane of another minor, {control_plane}"),
            format!("use {control_plane}, with an image to match"),
        );
    }
    Ok(())
}

/// Whether workers may be raised to `target`: not past the control plane, even by a patch.
pub fn worker_raise(target: &Version, control_plane: &Version) -> Result<(), Violation> {
    if target.release() > control_plane.release() { ahead(target, control_plane) } else { Ok(()) }
}

fn ahead(worker: &Version, control_plane: &Version) -> Result<(), Violation> {
    refuse(
        format!(
            "{worker} is ahead of the control plane's {control_plane}, a version skew that is not allowed"
        ),
        format!("upgrade the control plane first, or use {control_plane}"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn v(text: &str) -> Version {
        text.parse().unwrap()
    }

    #[test]
    fn the_control_plane_moves_one_minor_from_its_oldest_and_never_back() {
        let allowed = |target, running: &[&str]| {
            control_plane_target(&v(target), &running.iter().map(|text| v(text)).collect::<Vec<_>>()).is_ok()
        };
        assert!(allowed("1.34.3", &["1.33.4"]));
        assert!(allowed("1.34.0", &["1.34.3"]));
        assert!(allowed("1.34.3", &["1.33.4", "1.34.0"]));
        assert!(allowed("1.20.0", &[]));
        assert!(!allowed("1.35.0", &["1.33.4", "1.34.0"]));
        assert!(!allowed("1.33.4", &["1.33.4", "1.34.0"]));
        assert!(!allowed("3.3.3", &["1.33.4"]));
    }

    #[test]
    fn a_refusal_names_the_minor_to_pass_through() {
        let refusal = control_plane_target(&v("1.35.0"), &[v("1.33.4")]).unwrap_err();
        assert!(refusal.remedy.contains("v1.34"), "{refusal}");
    }

    #[test]
    fn a_kubelet_lags_by_three_minors_at_most_and_never_leads() {
        let allowed = |version| kubelet(&v(version), &v("1.34.0")).is_ok();
        assert_eq!(
            ["1.30.9", "1.31.0", "1.34.3", "1.35.0", "3.3.3"].map(allowed),
            [false, true, true, false, false]
        );
    }
}
