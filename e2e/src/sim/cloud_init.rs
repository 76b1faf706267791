//! The files that cloud-init writes from a config drive. Commands are not run.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use super::store::Fields;
use crate::driver::ConfigDrive;

pub struct Files(BTreeMap<String, Vec<u8>>);

impl Files {
    pub fn written_by(drive: &ConfigDrive) -> Result<Self> {
        let user_data = str::from_utf8(&drive.user_data).context("the user data is not text")?;
        let text = match user_data.strip_prefix("## template: jinja\n") {
            Some(template) => expand(template, &drive.meta_data),
            None => user_data.into(),
        };
        ensure!(text.starts_with("#cloud-config"), "the user data is not a cloud-config");
        let config: Value = serde_saphyr::from_str(&text).context("the cloud-config is not YAML")?;

        let mut files = BTreeMap::<_, Vec<u8>>::new();
        for file in config["write_files"].items() {
            let content = file["content"].text();
            let bytes = match file["encoding"].text() {
                "" | "text/plain" => content.into(),
                "b64" | "base64" => BASE64_STANDARD.decode(content.split_whitespace().collect::<String>())?,
                other => bail!("simulated hosts cannot decode {other:?}, the encoding of {}", file["path"]),
            };
            let written = files.entry(file["path"].text().to_owned()).or_default();
            if file["append"] != true {
                written.clear();
            }
            written.extend(bytes);
        }
        Ok(Self(files))
    }

    pub fn has(&self, path: &str) -> bool {
        self.0.contains_key(path)
    }

    pub fn read(&self, path: &str) -> Result<&str> {
        Ok(str::from_utf8(self.0.get(path).with_context(|| format!("open {path}: no such file"))?)?)
    }
}

/// Replaces each `{{ ds.meta_data.KEY }}` with its one line, and leaves any other Jinja as it is.
fn expand(template: &str, meta_data: &Map<String, Value>) -> String {
    let mut pieces = template.split("{{");
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let variable = piece.split_once("}}").and_then(|(inside, rest)| {
            Some((inside.split(" | string | indent(").next()?.trim().strip_prefix("ds.meta_data.")?, rest))
        });
        text += &match variable.map(|(key, rest)| (key, meta_data.get(key), rest)) {
            Some((_, Some(value), rest)) => format!("{}{rest}", value.text()),
            Some((key, None, rest)) => format!("CI_MISSING_JINJA_VAR/{key}{rest}"),
            None => format!("{{{{{piece}"),
        };
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_expanded_in_plain_files_and_not_in_encoded_ones() {
        let encoded = BASE64_STANDARD.encode("{{ ds.meta_data.name }}");
        let user_data = "## template: jinja\n#cloud-config\nwrite_files:\n\
            - {path: /plain, content: '{{ ds.meta_data.name }} {{ds.meta_data.rack}}'}\n"
            .to_owned()
            + &format!("- {{path: /encoded, encoding: base64, content: '{encoded}'}}\n");
        let meta_data = Map::from_iter([("name".into(), "host-1".into())]);
        let drive = ConfigDrive { meta_data, user_data: user_data.into(), network_data: None };
        let files = Files::written_by(&drive).unwrap();
        assert_eq!(files.read("/plain").unwrap(), "host-1 CI_MISSING_JINJA_VAR/rack");
        assert_eq!(files.read("/encoded").unwrap(), "{{ ds.meta_data.name }}");
    }
}
