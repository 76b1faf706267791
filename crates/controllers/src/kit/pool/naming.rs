//! Names for new Machines and MachineSets.

/// Names double as label values and host names.
const LONGEST: usize = 63;
/// Kubernetes' own alphabet for generated names, which spells no words.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

pub struct Naming {
    /// `machineNaming.template`.
    pub template: Option<String>,
    pub cluster: String,
    /// The template's variable for the owner's name, such as `.machineSet.name`, and that name.
    pub owner: (&'static str, String),
}

impl Naming {
    /// A fresh name, or why the template gives none.
    pub(super) fn next(&self) -> Result<String, String> {
        self.with(&suffix_from(fastrand::u32(..)))
    }

    fn with(&self, random: &str) -> Result<String, String> {
        let Some(template) = &self.template else { return Ok(with_suffix(&self.owner.1, random)) };
        let (mut name, mut rest) = (String::new(), template.as_str());
        while let Some((text, tail)) = rest.split_once("{{") {
            let (variable, tail) = tail.split_once("}}").ok_or("it has a `{{` that is never closed")?;
            name += text;
            name += match variable.trim() {
                ".random" => random,
                ".cluster.name" => &self.cluster,
                owner if owner == self.owner.0 => &self.owner.1,
                other => {
                    return Err(format!(
                        "it uses {other:?}, and only .cluster.name, {} and .random are known",
                        self.owner.0
                    ));
                }
            };
            rest = tail;
        }
        name += rest;
        Ok(if name.len() > LONGEST { with_suffix(&name, random) } else { name })
    }
}

/// Five letters that follow from the number.
pub fn suffix_from(number: u32) -> String {
    let digits = std::iter::successors(Some(number as usize), |rest| Some(rest / ALPHABET.len()));
    digits.take(5).map(|digit| char::from(ALPHABET[digit % ALPHABET.len()])).collect()
}

/// `base-suffix`, with the base cut to fit.
pub fn with_suffix(base: &str, suffix: &str) -> String {
    let base = &base[..base.floor_char_boundary(LONGEST - suffix.len() - 1)];
    format!("{}-{suffix}", base.trim_end_matches(['-', '.']))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TEMPLATE: &str = r"([aé😀.\n-]{0,20}|\{\{ ?\.(machineSet|cluster)\.name ?\}\}|\{\{|\}\}){0,4}";

    fn name(template: Option<&str>, owner: &str) -> Result<String, String> {
        let owner = (".machineSet.name", owner.into());
        Naming { template: template.map(Into::into), cluster: "prod".into(), owner }.with("x2x4z")
    }

    #[test]
    fn a_template_fills_in_its_variables_and_refuses_others() {
        assert_eq!(name(None, "pool").unwrap(), "pool-x2x4z");
        assert_eq!(
            name(Some("{{ .cluster.name }}-{{.machineSet.name}}-{{ .random }}"), "pool").unwrap(),
            "prod-pool-x2x4z"
        );
        assert!(name(Some("{{ .host }}-{{ .random }}"), "pool").unwrap_err().contains(".host"));
        assert!(name(Some("a-{{ .random"), "pool").is_err());
    }

    #[test]
    fn a_long_name_is_cut_and_stays_random() {
        for template in [None, Some("{{ .machineSet.name }}-{{ .random }}")] {
            let name = name(template, &"a".repeat(100)).unwrap();
            assert!(name.len() == LONGEST && name.ends_with("-x2x4z"), "{name}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_template_is_refused_or_gives_a_name_that_fits_and_is_random(
            before in TEMPLATE,
            after in TEMPLATE,
            owner in "[a.é-]{1,70}",
        ) {
            let template = format!("{before}{{{{ .random }}}}{after}");
            match name(Some(&template), &owner) {
                Ok(name) => assert!(name.len() <= LONGEST && name.contains("x2x4z"), "{name}"),
                Err(why) => assert!(!why.contains(char::is_control), "{why}"),
            }
        }
    }
}
