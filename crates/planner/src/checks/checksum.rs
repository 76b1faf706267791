//! Checksums and checksum files, read as Ironic reads them. Failures are clauses, and quote no file.

/// By the number of hexadecimal digits.
const ALGORITHMS: [(usize, &str); 3] = [(32, "md5"), (64, "sha256"), (128, "sha512")];

fn algorithm(digest: &str) -> Option<&'static str> {
    let hexadecimal = digest.bytes().all(|digit| digit.is_ascii_hexdigit());
    ALGORITHMS.iter().find(|(digits, _)| hexadecimal && digest.len() == *digits).map(|(_, name)| *name)
}

/// `declared` is the image's `checksumType`.
pub fn judge(checksum: &str, declared: Option<&str>) -> Result<(), String> {
    let (prefix, digest) =
        checksum.split_once(':').map_or((None, checksum), |(name, rest)| (Some(name), rest));
    let Some(actual) = algorithm(digest) else {
        return Err("is neither an HTTP URL nor 32, 64 or 128 hexadecimal digits".into());
    };
    let mut claims = prefix.into_iter().chain(declared).filter(|name| !matches!(*name, "" | "auto"));
    match claims.find(|name| !name.eq_ignore_ascii_case(actual)) {
        Some(name) => Err(format!("has the {} digits of {actual}, but its type is {name}", digest.len())),
        None => Ok(()),
    }
}

/// The checksum that a file gives for an image: its only word, or the one beside the image's file name.
pub fn find<'a>(file: &'a str, image_url: &str) -> Result<&'a str, &'static str> {
    let path = image_url.split(['?', '#']).next().unwrap_or_default();
    let name = path.rsplit('/').next().unwrap_or_default();
    let mut words = file.split_whitespace();
    match (words.next(), words.next()) {
        (None, _) => return Err("is empty"),
        (Some(only), None) => return algorithm(only).map(|_| only).ok_or("holds no checksum"),
        _ => {}
    }
    let entry = |line: &'a str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let digest = match words[..] {
            [first, ..] if first.starts_with('#') => return None,
            // As sha256sum writes it, and as it does with --tag.
            [digest, .., last] if last.strip_prefix('*').unwrap_or(last) == name => digest,
            [_, .., digest] if words.contains(&format!("({name})").as_str()) => digest,
            _ => return None,
        };
        algorithm(digest).map(|_| digest)
    };
    file.lines().find_map(entry).ok_or("has no entry for the image's file name")
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;
    use crate::properties::config;

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn a_file_gives_the_digest_of_that_very_name(
            name in r"[a-z][a-zé.()*-]{0,8}",
            digest in "[0-9a-f]{32}|[0-9A-F]{64}",
            form in 0..3_usize,
        ) {
            let line = |digest: &str, name: &str| match form {
                0 => format!("{digest}  {name}\n"),
                1 => format!("{digest} *{name}\r\n"),
                _ => format!("SUM ({name}) = {digest}\n"),
            };
            let other = "0".repeat(128);
            let decoys = [format!("x{name}"), format!("{name}.sig")].map(|it| line(&other, &it)).concat();
            let file = format!("# {}{decoys}{}", line(&other, &name), line(&digest, &name));
            assert_eq!(find(&file, &format!("https://images.example/{name}?a=/b")), Ok(digest.as_str()));
        }
    }
}
