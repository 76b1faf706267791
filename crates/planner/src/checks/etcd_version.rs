//! The versions that etcd passes through. It moves one minor at a time, and never back.

use kube::ResourceExt;
use refit_api::Version;
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::keys::annotation;

use super::{Facts, Gap, Itinerary, Report};
use crate::{Blocker, Code, words};

/// From this patch on, 3.5 repairs the list of members that 3.6 goes by. Without that, members that were
/// removed long ago can come back and end the quorum: <https://etcd.io/blog/2025/zombie_members_upgrade/>.
const FLOOR: Version = Version::new(3, 5, 26);
const TAG: &str = "spec.kubeadmConfigSpec.clusterConfiguration.etcd.local.imageTag";

/// The newest Kubernetes whose kubeadm is known to bring no later minor than [`Release::of`] says.
const NEWEST_KNOWN: (u64, u64) = (1, 36);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Release {
    version: Version,
    /// In words, with where the knowledge comes from.
    text: String,
    /// It may be of a later minor.
    guessed: bool,
}

impl Release {
    /// From a member's own word, or from a tag such as `3.5.21-0` or `v3.5.9_vendor.1`.
    fn parse(text: &str) -> Option<Self> {
        let digits = text.trim_start_matches('v').split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
        Some(Self { version: digits.parse().ok()?, text: digits.into(), guessed: false })
    }

    /// What a machine of this Kubernetes version gets. `None` if the tag names no version.
    fn of(control_plane: &KubeadmControlPlane, kubernetes: &Version) -> Option<Self> {
        if let Some(tag) = tag(control_plane) {
            return Self::parse(tag);
        }
        // kubeadm's patches differ in etcd's patch. For 3.5 this is the latest that any is known to have.
        let (version, text) = match kubernetes.series() {
            series if series < (1, 22) => (Version::new(3, 4, 13), "3.4"),
            series if series < (1, 34) => (Version::new(3, 5, 24), "3.5.24 or older"),
            _ => (Version::new(3, 6, 4), "3.6"),
        };
        let text = format!("{text} (kubeadm's default for {kubernetes})");
        Some(Self { version, text, guessed: kubernetes.series() > NEWEST_KNOWN })
    }
}

fn tag(control_plane: &KubeadmControlPlane) -> Option<&str> {
    let local = &control_plane.spec.kubeadm_config_spec.cluster_configuration.etcd.local;
    local.image_tag.as_deref().filter(|tag| !tag.is_empty())
}

pub(super) fn check(itinerary: &Itinerary<'_>, facts: &Facts, report: &mut Report) {
    let Some(now) = itinerary.stacked() else { return };
    let mut members: Vec<_> = match &facts.etcd {
        Ok(etcd) => etcd.versions.iter().filter_map(|text| Release::parse(text)).collect(),
        Err(_) => itinerary.running().iter().filter_map(|version| Release::of(now, version)).collect(),
    };
    for leg in itinerary.creating() {
        let Some((control_plane, version)) = leg.control_plane.as_ref().zip(leg.version.as_ref()) else {
            continue;
        };
        let target = Release::of(control_plane, version);
        match &target {
            Some(target) => {
                judge(control_plane, &members, target).unwrap_or_else(|blocker| report.block(blocker))
            }
            None => {
                let cause = format!(
                    "its imageTag {} names none",
                    words::quote(tag(control_plane).unwrap_or_default())
                );
                report.skip("etcd's version", &Gap::new(cause, "use a tag that begins with the version"));
            }
        }
        members = target.into_iter().collect();
    }
}

/// What to warn of when a control plane is edited directly. The members are taken to run what `old` asks for.
pub fn etcd_edit(old: &KubeadmControlPlane, new: &KubeadmControlPlane) -> Option<Blocker> {
    let release = |it: &KubeadmControlPlane| Release::of(it, &it.spec.version.parse().ok()?);
    let stacked = |it: &KubeadmControlPlane| !it.spec.kubeadm_config_spec.external_etcd();
    judge(new, &[release(old).filter(|_| stacked(old) && stacked(new))?], &release(new)?).err()
}

/// Whether a machine of this Kubernetes version gets an etcd that can restore a snapshot which `taken_by` took.
pub(crate) fn etcd_for_restore(
    control_plane: &KubeadmControlPlane,
    kubernetes: &Version,
    taken_by: &str,
) -> Result<(), Blocker> {
    // The host checks its programs too, before it starts anything.
    let Some((source, target)) = Release::parse(taken_by).zip(Release::of(control_plane, kubernetes)) else {
        return Ok(());
    };
    let (from, to) = (source.version.series(), target.version.series());
    let first_to_bump = Version::new(3, 5, 10);
    let flaw = if to < from && !target.guessed {
        "reads no newer minor's data"
    } else if to > (from.0, from.1.saturating_add(1)) {
        "moves one minor at a time"
    } else if target.version < first_to_bump {
        "cannot raise a snapshot's revision before 3.5.10"
    } else {
        return Ok(());
    };
    let message = format!(
        "the snapshot is of etcd {}, and a new machine would get {}, which {flaw}",
        source.text, target.text
    );
    let suited = source.version.max(first_to_bump).to_string().replace('v', "");
    let object = format!("KubeadmControlPlane/{}", control_plane.name_any());
    Err(Blocker::new(Code::VersionSkew, object, message, format!("set {TAG} to {suited}-0 or a later patch")))
}

fn judge(control_plane: &KubeadmControlPlane, members: &[Release], target: &Release) -> Result<(), Blocker> {
    let object = format!("KubeadmControlPlane/{}", control_plane.name_any());
    let refuse = |code, message: String, remedy: String| Err(Blocker::new(code, &object, message, remedy));
    let floor = match control_plane.annotations().get(annotation::ETCD_FLOOR).map(|text| Release::parse(text))
    {
        None => FLOOR,
        Some(Some(floor)) if floor.version.series() == FLOOR.series() => floor.version,
        Some(_) => {
            let message = format!("its annotation {} is not a patch of etcd 3.5", annotation::ETCD_FLOOR);
            return refuse(Code::InvalidSpec, message, "write it as in 3.5.26, or remove it".into());
        }
    };
    let (Some(oldest), Some(newest)) = (members.iter().min(), members.iter().max()) else { return Ok(()) };
    let (from, to) = (oldest.version.series(), target.version.series());
    let meet = |members: &Release| {
        format!("new machines would get etcd {}, while members run {}", target.text, members.text)
    };
    let first = |tag: &str| format!("first set {TAG} to {tag} or a later patch, and let that rollout finish");

    if to < newest.version.series() && !target.guessed {
        let message = format!("{}, and etcd lets no member of an older minor join", meet(newest));
        let (major, minor) = newest.version.series();
        refuse(Code::VersionSkew, message, format!("set {TAG} to a patch of {major}.{minor}"))
    } else if to > floor.series() && oldest.version < floor && newest.version.series() <= floor.series() {
        let floor = floor.to_string().replace('v', "");
        let message = format!(
            "{}; from before {floor}, removed members can come back and end the quorum",
            meet(oldest)
        );
        refuse(Code::EtcdTooOld, message, first(&format!("{floor}-0")))
    } else if to > (from.0, from.1.saturating_add(1)) && !oldest.guessed {
        let message = format!("{}, and etcd moves one minor at a time", meet(oldest));
        refuse(Code::EtcdTooOld, message, first(&format!("{}.{}.0-0", from.0, from.1.saturating_add(1))))
    } else {
        Ok(())
    }
}
