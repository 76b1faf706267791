//! Whether every image on the way can be fetched, and has a checksum.

use std::collections::BTreeSet;

use kube::ResourceExt;
use refit_api::metal3::{Image, Metal3MachineTemplate};

use super::{Fact, Facts, Gap, Images, Itinerary, Report, checksum};
use crate::{Blocker, Code, words};

const WHAT: &str = "images";

/// Those of the images and those of their checksum files.
pub fn urls(images: &[&Image]) -> (BTreeSet<String>, BTreeSet<String>) {
    let images = || images.iter().copied();
    (
        images().map(|image| image.url.as_str()).filter(|url| is_http(url)).map(String::from).collect(),
        images().filter_map(checksum_of).filter(|sum| is_http(sum)).map(String::from).collect(),
    )
}

pub fn check(itinerary: &Itinerary<'_>, facts: &Facts, report: &mut Report) {
    judge(itinerary.creating().filter_map(|leg| leg.template.as_deref()), &facts.images, report);
}

pub fn judge<'a>(
    templates: impl Iterator<Item = &'a Metal3MachineTemplate>,
    answers: &Fact<Images>,
    report: &mut Report,
) {
    let mut seen = BTreeSet::new();
    for template in templates {
        let Some(image) = &template.spec.template.spec.image else { continue };
        if !seen.insert((&image.url, &image.checksum, &image.checksum_type)) {
            continue;
        }
        let object = format!("Metal3MachineTemplate/{}", template.name_any());
        if let Some(sum) = checksum_of(image).filter(|sum| !is_http(sum))
            && let Err(fault) = checksum::judge(sum, image.checksum_type.as_deref())
        {
            let message = format!("the checksum of {} {fault}", shown(&image.url));
            let remedy = "correct the checksum or its checksumType";
            report.block(Blocker::new(Code::InvalidSpec, &object, message, remedy));
        }
        let Some(answers) = report.need(WHAT, answers) else { continue };
        if !answers.images.contains_key(&image.url) {
            let cause = format!("{} is not fetched over HTTP", shown(&image.url));
            report.skip(WHAT, &Gap::new(cause, "see that Ironic can fetch it"));
        }
        for (message, remedy) in faults(image, answers) {
            report.block(Blocker::new(Code::ImageUnavailable, &object, message, remedy));
        }
    }
}

fn faults(image: &Image, answers: &Images) -> impl Iterator<Item = (String, &'static str)> {
    const UNREACHED: &str = "correct the URL or publish the file; for a private CA pass --image-ca, and if only \
                             the provisioning network reaches the server, --skip-image-checks";
    const UNFIT: &str = "correct the checksum file, its URL or the checksumType";
    let missing = answers.images.get(&image.url).and_then(|answer| answer.as_ref().err());
    let missing = missing.map(|why| (format!("the image {} {why}", shown(&image.url)), UNREACHED));
    let unproven = checksum_of(image).and_then(|url| {
        let (fault, remedy) =
            match answers.checksums.get(url)?.as_ref().map(|file| checksum::find(file, &image.url)) {
                Err(why) => (why.clone(), UNREACHED),
                Ok(Err(fault)) => (fault.into(), UNFIT),
                Ok(Ok(digest)) => {
                    let fault = checksum::judge(digest, image.checksum_type.as_deref()).err()?;
                    (format!("gives a checksum that {fault}"), UNFIT)
                }
            };
        Some((format!("the checksum file {} of {} {fault}", shown(url), shown(&image.url)), remedy))
    });
    missing.into_iter().chain(unproven)
}

/// A live ISO is booted and not written, so nothing reads its checksum.
fn checksum_of(image: &Image) -> Option<&str> {
    image
        .checksum
        .as_deref()
        .filter(|sum| !sum.is_empty() && image.disk_format.as_deref() != Some("live-iso"))
}

fn is_http(url: &str) -> bool {
    url.starts_with("http://") || url.starts_with("https://")
}

/// Without the user, the password and the query, which may hold a signature.
fn shown(url: &str) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + "://".len()));
    let (place, query) = rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()));
    let place = match place.rsplit_once('@') {
        // The `?` or `#` is in a password.
        _ if query.contains('@') && !place.contains('/') => "…",
        Some((user, place)) if user.contains(':') || !user.contains('/') => place,
        _ => place,
    };
    words::quote(&format!("{scheme}{place}"))
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;
    use crate::properties::config;

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn a_url_is_shown_without_its_password_and_its_signature(
            password in "[aé:@?#%]{0,6}|[aé:@/+=]{0,6}",
            query in "[aé:@?#/]{0,6}",
        ) {
            let text = shown(&format!("https://me:SECRET{password}SECRET@images.example/a?{query}SECRET"));
            assert!(!text.contains("SECRET"), "{text}");
        }
    }
}
