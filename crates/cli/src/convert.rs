//! `refit convert`

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use refit_api::conversion;

use crate::manifests::{self, Manifest};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A file or directory of YAML or JSON manifests, or - for standard input. May be repeated
    #[arg(short, long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
}

/// Prints nothing unless every object converts, so that a pipe to kubectl cannot apply half of them.
pub fn run(args: &Args) -> Result<()> {
    let (mut documents, mut refusals) = (Vec::new(), Vec::new());
    for manifest in manifests::read(&args.files)?.into_iter().filter(|it| !it.is_kustomization()) {
        let Manifest { object, origin } = manifest;
        let (object, verdict) = conversion::upgrade(object);
        for warning in &verdict.warnings {
            eprintln!("warning: {}", origin.quote(warning));
        }
        refusals.extend(verdict.refusals.iter().map(|refusal| origin.quote(refusal)));
        documents.push(manifests::to_yaml(&object).with_context(|| origin.to_string())?);
    }
    if !refusals.is_empty() {
        bail!(refusals.join("\nerror: "));
    }
    ensure!(!documents.is_empty(), "the input holds no objects. Remedy: check the command that made it.");
    output::verbatim(&documents.join("---\n"))
}
