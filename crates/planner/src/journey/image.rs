//! The disk image of each version.

use std::collections::BTreeSet;

use refit_api::Version;
use refit_api::metal3::Image;
use refit_api::upgrade::{Stage, Target, TargetImage};

use super::route;
use crate::inventory::Inventory;
use crate::upgrade::Owner;
use crate::{Blocker, Code};

const PLACEHOLDER: &str = "{version}";
pub(super) const FOR_EACH_VERSION: &str = "put {version} in the image's URL and checksum, list an image for each version, or go one minor at a time";

/// What the target says of images. No message quotes a URL, which may hold credentials.
pub(crate) enum Images {
    Unchanged,
    Pattern(TargetImage),
    Listed(Vec<(Version, TargetImage)>),
}

impl Images {
    pub(crate) fn read(object: &str, target: &Target) -> Result<Self, Blocker> {
        let invalid = |message: String, remedy| Err(Blocker::new(Code::InvalidSpec, object, message, remedy));
        let mut listed = Vec::<(Version, TargetImage)>::new();
        for entry in &target.images {
            let version = route::version(object, "the version of an image", &entry.version)?;
            let image = TargetImage { url: entry.url.clone(), checksum: entry.checksum.clone() };
            if listed.iter().any(|(known, other)| *known == version && *other != image) {
                return invalid(format!("two images are listed for {version}"), "keep one");
            }
            listed.push((version, image));
        }
        let all = target.image.iter().chain(listed.iter().map(|(_, image)| image));
        let unfilled =
            |text: &String| text.contains("${") || text.replace(PLACEHOLDER, "").contains(['{', '}']);
        if all.flat_map(|image| image.checksum.iter().chain([&image.url])).any(unfilled) {
            let message = "an image's URL or checksum has a placeholder that refit does not fill in".into();
            return invalid(message, "write {version}, which stands for a version with its v, as in v1.34.3");
        }
        match (&target.image, listed.is_empty()) {
            (None, true) => Ok(Self::Unchanged),
            (None, false) => Ok(Self::Listed(listed)),
            (Some(image), true) => Ok(Self::Pattern(image.clone())),
            (Some(_), false) => invalid("both one image and a list of them are given".into(), "keep one"),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        matches!(self, Self::Unchanged)
    }

    /// Warns of a list that has no version that the cluster ends on, as when the target was forgotten.
    pub(super) fn unused(&self, object: &str, end: &Inventory) -> Option<Blocker> {
        let Self::Listed(listed) = self else { return None };
        let runs = |version: &Version| {
            Owner::all(end)
                .iter()
                .any(|owner| owner.revision().version.parse().ok().as_ref() == Some(version))
        };
        let message = "none of the listed images is for a version that it runs";
        (!listed.iter().any(|(version, _)| runs(version))).then(|| {
            Blocker::new(Code::EditNotCarried, object, message, "name the version to go to with --to")
        })
    }

    /// Refuses to write one image for all of several versions.
    pub(super) fn suit(&self, object: &str, stages: &[Stage]) -> Result<(), Blocker> {
        let versions: BTreeSet<_> =
            stages.iter().map(|stage| &stage.to.version).filter(|text| !text.is_empty()).collect();
        let mut versions = versions.into_iter();
        let (Self::Pattern(image), Some(first), Some(second)) = (self, versions.next(), versions.next())
        else {
            return Ok(());
        };
        let what = match &image.checksum {
            _ if !image.url.contains(PLACEHOLDER) => "image",
            // One file may list the checksums of many images.
            Some(checksum) if !checksum.contains("://") => "checksum",
            _ => return Ok(()),
        };
        let message =
            format!("machines are made at both {first} and {second}, and one {what} cannot serve both");
        Err(Blocker::new(Code::InvalidSpec, object, message, FOR_EACH_VERSION))
    }

    /// The image for an owner's machines, or `None` to keep theirs.
    pub(crate) fn of(
        &self,
        owner: &str,
        version: Option<&Version>,
        moves: bool,
    ) -> Result<Option<TargetImage>, Blocker> {
        let invalid = |message: String, remedy| Blocker::new(Code::InvalidSpec, owner, message, remedy);
        let image = match self {
            Self::Unchanged => return Ok(None),
            Self::Pattern(image) => image,
            Self::Listed(listed) => match (listed.iter().find(|(own, _)| Some(own) == version), version) {
                (Some((_, image)), _) => image,
                (None, Some(version)) if moves => {
                    return Err(invalid(
                        format!("it stops at {version}, for which no image is listed"),
                        "list one",
                    ));
                }
                (None, _) => return Ok(None),
            },
        };
        let fill = |text: &str| match version {
            Some(version) => Ok(text.trim().replace(PLACEHOLDER, &version.to_string())),
            None if !text.contains(PLACEHOLDER) => Ok(text.trim().into()),
            None => Err(invalid("it has no version to put in the image's URL".into(), "give one with --to")),
        };
        Ok(Some(TargetImage {
            url: fill(&image.url)?,
            checksum: image.checksum.as_deref().map(fill).transpose()?,
        }))
    }
}

/// `wanted` in place of `old`, with the checksum's type and the disk's format that suit it.
pub(crate) fn replacing(old: Option<&Image>, wanted: &TargetImage) -> Image {
    let old = old.cloned().unwrap_or_default();
    let same_file = old.url == wanted.url;
    let written = wanted.checksum.clone().or_else(|| old.checksum.clone().filter(|_| same_file));
    // As registries and release pages write it. Ironic takes the digits alone.
    let digits = |text: &str| {
        Some(text.split_once(':').filter(|(name, _)| HASHES.iter().any(|h| h.0 == *name))?.1.into())
    };
    let checksum = written.as_deref().and_then(digits).or(written);
    if same_file && checksum == old.checksum {
        return old;
    }
    let checksum_type = checksum.as_deref().and_then(|text| hash(text).map(Into::into).or(old.checksum_type));
    let disk_format = match extension(&old.url) == extension(&wanted.url) {
        true => old.disk_format,
        // Given none, Ironic finds out.
        false => format(&extension(&wanted.url)).map(Into::into),
    };
    Image { url: wanted.url.clone(), checksum, checksum_type, disk_format }
}

/// Each with the number of its hex digits.
const HASHES: [(&str, usize); 3] = [("md5", 32), ("sha256", 64), ("sha512", 128)];

/// By a checksum's length, or by the name of the file that holds it.
fn hash(checksum: &str) -> Option<&'static str> {
    let fits = |(name, digits): &(&str, usize)| match checksum.contains("://") {
        true => file_name(checksum).contains(name),
        false => checksum.len() == *digits,
    };
    HASHES.into_iter().find(fits).map(|(name, _)| name)
}

fn file_name(url: &str) -> String {
    url.split(['?', '#']).next().and_then(|path| path.rsplit('/').next()).unwrap_or_default().to_lowercase()
}

/// Of the file once it is unpacked. Empty if its name ends in a version.
fn extension(url: &str) -> String {
    let name = file_name(url);
    let name =
        [".gz", ".xz", ".zst", ".bz2"].iter().find_map(|packed| name.strip_suffix(packed)).unwrap_or(&name);
    // metal3-dev-env's name for a raw image.
    if name.ends_with("-raw.img") {
        return "raw".into();
    }
    let last = name.rsplit_once('.').map(|(_, last)| last);
    last.filter(|last| last.starts_with(char::is_alphabetic)).unwrap_or_default().into()
}

fn format(extension: &str) -> Option<&str> {
    match extension {
        "raw" | "qcow2" | "vdi" | "vmdk" => Some(extension),
        "iso" => Some("live-iso"),
        _ => None,
    }
}

/// A warning if a stage that has been made changes the version and not what is written to the hosts.
pub(super) fn unchanged(cluster: &Inventory, stage: &Stage) -> Option<Blocker> {
    let [old, new] = [&stage.from, &stage.to].map(|revision| {
        let spec = &cluster.machine_templates.get(&revision.machine_template)?.spec.template.spec;
        Some((spec.image.as_ref().map(|image| (&image.url, &image.checksum)), &spec.custom_deploy))
    });
    let (from, to) = (&stage.from.version, &stage.to.version);
    (from != to && !from.is_empty() && old? == new?).then(|| {
        let message = format!(
            "its version goes from {from} to {to}, but its image is unchanged, and the version does not choose the image"
        );
        let remedy = "give --image and --checksum, unless the image installs Kubernetes when it boots";
        Blocker::new(Code::ImageUnchanged, stage.title(), message, remedy)
    })
}
