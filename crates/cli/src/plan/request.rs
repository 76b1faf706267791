//! The flags that say where to go, and how.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use k8s_openapi::jiff::SignedDuration;
use refit_api::Version;
use refit_api::upgrade::{ClusterUpgradeSpec, OnFailure, Target, TargetImage, VersionImage};
use refit_controllers::survey;
use refit_planner::Code;
use serde_json::Value;
use strum::IntoEnumIterator;

use crate::manifests::{self, Mistake};
use crate::{confirm, connect};

/// What `plan` and `apply` both take.
#[derive(clap::Args)]
pub struct Request {
    /// The Cluster. If left out, `plan` covers all in the namespace, and `apply` the only one
    pub cluster: Option<String>,

    /// The Kubernetes version to end on
    #[arg(long, value_name = "VERSION", help_heading = "Target")]
    to: Option<Version>,
    /// The patch to use for a minor on the way. May be repeated
    #[arg(long, value_name = "VERSION", value_delimiter = ',', help_heading = "Target")]
    via: Vec<Version>,
    /// The disk image. {version} stands for each version on the way, with its v
    #[arg(long, value_name = "URL", value_parser = filled, help_heading = "Target")]
    image: Option<String>,
    /// The image's checksum, or the URL of a file that holds it. It may hold {version} too
    #[arg(long, value_name = "SUM", value_parser = filled, requires = "image", help_heading = "Target")]
    checksum: Option<String>,
    /// A file that lists the version, url and checksum of each image
    #[arg(long, value_name = "FILE", conflicts_with = "image", help_heading = "Target")]
    images: Option<PathBuf>,
    /// Manifests as you want them: a file, a directory, or - for standard input. May be repeated
    #[arg(short = 'f', long = "filename", value_name = "EDITED", help_heading = "Target")]
    pub(super) edited: Vec<PathBuf>,

    /// MachineDeployments that go first, in this order. The others follow by the policy's poolOrder, then by name
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Rollout")]
    order: Vec<String>,
    /// Do not let the first machine of each MachineDeployment go alone
    #[arg(long, help_heading = "Rollout")]
    no_canary: bool,
    /// What to do when a new machine fails [default: halt]
    #[arg(long, value_name = "ACTION", help_heading = "Rollout")]
    on_failure: Option<Failure>,
    /// The time that a new machine has to become available, as in 45m or 1h30m
    #[arg(long, value_name = "DURATION", value_parser = seconds, help_heading = "Rollout")]
    machine_timeout: Option<u32>,

    /// Accept the blockers of this code, such as LocalData. May be repeated
    #[arg(long, value_name = "CODE", value_parser = code, value_delimiter = ',', help_heading = "Checks")]
    acknowledge: Vec<Code>,
    /// Do not ask the image servers, which only the provisioning network may reach
    #[arg(long, help_heading = "Checks")]
    skip_image_checks: bool,
    /// A PEM file of CAs that image servers use, beside the system's. May be repeated
    #[arg(long, value_name = "FILE", help_heading = "Checks")]
    image_ca: Vec<PathBuf>,

    #[command(flatten)]
    pub connect: connect::Flags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Failure {
    Halt,
    Rollback,
}

impl Request {
    pub fn reads_stdin(&self) -> bool {
        self.files().any(|path| path == "-")
    }

    pub fn has_edits(&self) -> bool {
        !self.edited.is_empty()
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.edited.iter().chain(&self.images)
    }

    /// The ClusterUpgrade that is asked for, still without its cluster and its stages.
    pub(super) fn spec(&self) -> Result<ClusterUpgradeSpec> {
        let target = Target {
            version: self.to.as_ref().map(Version::to_string),
            via: self.via.iter().map(Version::to_string).collect(),
            image: self.image.clone().map(|url| TargetImage { url, checksum: self.checksum.clone() }),
            images: self.images.clone().map(images).transpose()?.unwrap_or_default(),
            order: self.order.clone(),
        };
        Ok(ClusterUpgradeSpec {
            target,
            machine_timeout_seconds: self.machine_timeout,
            canary: self.no_canary.then_some(false),
            on_failure: self.on_failure.map(|failure| match failure {
                Failure::Halt => OnFailure::Halt,
                Failure::Rollback => OnFailure::Rollback,
            }),
            acknowledged: self.acknowledge.iter().map(Code::to_string).collect(),
            // The manager does not know these CAs, so the check that is made here has to do.
            skip_image_checks: (self.skip_image_checks || !self.image_ca.is_empty()).then_some(true),
            ..Default::default()
        })
    }

    pub(super) fn survey(&self) -> Result<survey::Options> {
        image_checks(self.skip_image_checks, &self.image_ca)
    }
}

pub fn image_checks(skip: bool, authorities: &[PathBuf]) -> Result<survey::Options> {
    for path in authorities {
        std::fs::File::open(path).map_err(|error| anyhow!("{}: cannot be read: {error}", path.display()))?;
    }
    Ok(survey::Options { skip_images: skip, image_authorities: authorities.to_vec() })
}

pub fn filled(text: &str) -> Result<String> {
    ensure!(!text.trim().is_empty(), "it is empty");
    match manifests::unfilled(text) {
        Some("version") => bail!("write {{version}} with no $"),
        Some(name) => bail!("${{{name}}} is not filled in"),
        None => Ok(text.trim().into()),
    }
}

fn seconds(text: &str) -> Result<u32> {
    let seconds = text.parse::<SignedDuration>().ok().and_then(|time| u32::try_from(time.as_secs()).ok());
    seconds
        .filter(|seconds| *seconds > 0)
        .ok_or_else(|| anyhow!("write a time with its unit, as in 45m or 1h30m"))
}

fn code(text: &str) -> Result<Code> {
    confirm::code_among(&Vec::from_iter(Code::iter().filter(|code| code.can_be_acknowledged())), text)
}

/// A list, by itself or under `images` as a ClusterUpgrade has it.
pub fn images(path: PathBuf) -> Result<Vec<VersionImage>> {
    const FORM: &str = "list the images as in `- {version: v1.34.3, url: URL, checksum: SUM}`";
    let (name, mut images) = (path.display().to_string(), Vec::<VersionImage>::new());
    for (document, origin) in manifests::documents(path)? {
        let (list, origin) = document
            .get("images")
            .map_or((&document, origin.clone()), |list| (list, origin.within("images")));
        let Value::Array(entries) = list else { bail!("{origin}: this is not a list. Remedy: {FORM}.") };
        for (index, entry) in entries.iter().enumerate() {
            let tell = |mistake| anyhow!(origin.within(index).tell(&mistake));
            let image = image(entry).map_err(tell)?;
            if images.iter().any(|other| other.version == image.version) {
                return Err(tell(Mistake::new(
                    "version",
                    format!("{} is listed twice", image.version),
                    "keep one",
                )));
            }
            images.push(image);
        }
    }
    ensure!(!images.is_empty(), "{name}: it lists no image. Remedy: {FORM}.");
    Ok(images)
}

fn image(entry: &Value) -> Result<VersionImage, Mistake> {
    const FIELDS: [&str; 3] = ["version", "url", "checksum"];
    for (field, value) in entry.as_object().into_iter().flatten() {
        if !FIELDS.contains(&field.as_str()) {
            let meant = manifests::closest(field, FIELDS).unwrap_or("version, url or checksum");
            return Err(Mistake::new(field, "there is no such field", format!("write {meant}")));
        }
        if let Some(Err(cause)) = value.as_str().map(filled) {
            return Err(Mistake::new(field, cause.to_string(), "write the value itself"));
        }
    }
    let image: VersionImage = manifests::typed(entry)?;
    let version = image.version.parse::<Version>();
    let version = version.map_err(|cause| Mistake::new("version", cause.to_string(), "correct it"))?;
    Ok(VersionImage { version: version.to_string(), ..image })
}
