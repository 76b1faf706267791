//! What `refit swap` takes.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use refit_api::Version;
use refit_api::common::Endpoint;
use refit_api::upgrade::{Target, TargetImage};
use refit_planner::Code;
use refit_planner::swap::{ACKNOWLEDGEABLE, Rewrite, Wish};

use crate::confirm::{self, Consent};
use crate::output::Format;
use crate::{connect, plan};

const NEW: &str = "New cluster";

#[derive(clap::Args)]
pub struct Args {
    /// The old Cluster. With no other flag, its swap goes on from where it stopped
    pub cluster: String,

    /// The Kubernetes version of the new cluster
    #[arg(long, value_name = "VERSION", requires = "endpoint", help_heading = NEW)]
    to: Option<Version>,
    /// Its API's own address or name. Without a port, it has the old one's
    #[arg(long, value_name = "HOST[:PORT]", value_parser = endpoint, requires = "to", help_heading = NEW)]
    endpoint: Option<Endpoint>,
    /// The VRRP router ID of its VIP, which nothing else on that network may have
    #[arg(long, value_name = "ID", value_parser = clap::value_parser!(u8).range(1..), requires = "to", help_heading = NEW)]
    router_id: Option<u8>,
    /// Its name [default: as in prod-v1-34]
    #[arg(long, value_name = "NAME", value_parser = plan::filled, requires = "to", help_heading = NEW)]
    name: Option<String>,
    /// Its disk image. {version} stands for its version, with the v
    #[arg(long, value_name = "URL", value_parser = plan::filled, requires = "to", help_heading = NEW)]
    image: Option<String>,
    /// The image's checksum, or the URL of a file that holds it
    #[arg(long, value_name = "SUM", value_parser = plan::filled, requires = "image", help_heading = NEW)]
    checksum: Option<String>,
    /// A file that lists the version, url and checksum of each image
    #[arg(long, value_name = "FILE", conflicts_with = "image", requires = "to", help_heading = NEW)]
    images: Option<PathBuf>,
    /// Text to replace in its kubeadm configuration, files and commands. May be repeated
    #[arg(long, value_name = "OLD=NEW", value_parser = rewrite, requires = "to", help_heading = NEW)]
    rewrite: Vec<Rewrite>,
    /// MachineDeployments that move first, in this order. The others follow by name
    #[arg(long, value_name = "NAME", value_delimiter = ',', requires = "to", help_heading = NEW)]
    order: Vec<String>,

    /// Move the workloads and hosts back to the old cluster
    #[arg(long, conflicts_with = "to")]
    pub back: bool,
    /// Delete the cluster that has been emptied. There is no way back from this
    #[arg(long, conflicts_with_all = ["to", "back"])]
    pub finish: bool,
    /// The name of the cluster that --finish deletes, in place of typing it when asked
    #[arg(long, value_name = "NAME", requires = "finish")]
    pub confirm: Option<String>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub consent: Consent,
    /// How to print the preview or the outcome. With json or yaml, progress goes to standard error
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,

    /// Accept the blockers of this code, such as Downtime. May be repeated
    #[arg(long, value_name = "CODE", value_parser = code, value_delimiter = ',', help_heading = "Checks")]
    pub acknowledge: Vec<Code>,
    /// Do not ask the image server, which only the provisioning network may reach
    #[arg(long, help_heading = "Checks")]
    pub skip_image_checks: bool,
    /// A PEM file of CAs that the image server uses, beside the system's. May be repeated
    #[arg(long, value_name = "FILE", help_heading = "Checks")]
    pub image_ca: Vec<PathBuf>,

    #[command(flatten)]
    pub connect: connect::Flags,
}

impl Args {
    /// `None` if no new cluster is described.
    pub fn wish(&self) -> Result<Option<Wish>> {
        let Some((version, endpoint)) = self.to.clone().zip(self.endpoint.clone()) else { return Ok(None) };
        let target = Target {
            image: self.image.clone().map(|url| TargetImage { url, checksum: self.checksum.clone() }),
            images: self.images.clone().map(plan::images).transpose()?.unwrap_or_default(),
            order: self.order.clone(),
            ..Target::default()
        };
        Ok(Some(Wish {
            version,
            name: self.name.clone(),
            endpoint,
            router_id: self.router_id,
            rewrites: self.rewrite.clone(),
            target,
            acknowledged: self.acknowledge.clone(),
        }))
    }
}

fn code(text: &str) -> Result<Code> {
    confirm::code_among(&ACKNOWLEDGEABLE, text)
}

fn rewrite(text: &str) -> Result<Rewrite> {
    let parts = text.split_once('=').filter(|(old, _)| !old.is_empty());
    let (old, new) = parts.context("write the text, = and what replaces it, as in 10.0.0.5=10.0.0.6")?;
    Ok(Rewrite { old: old.into(), new: new.into() })
}

/// It is written into commands that run as root, so it can be nothing but an address or a name.
fn endpoint(text: &str) -> Result<Endpoint> {
    const FORM: &str =
        "write an address or a DNS name, and perhaps a port, as in 192.0.2.11 or [2001:db8::b]:6443";
    let (host, port) = match (text.parse::<IpAddr>(), text.parse::<SocketAddr>()) {
        (Ok(address), _) => (address.to_string(), None),
        (_, Ok(socket)) => (socket.ip().to_string(), Some(socket.port())),
        _ => {
            let (name, port) = text.split_once(':').map_or((text, None), |(name, port)| (name, Some(port)));
            let is_label = |label: &str| {
                label.starts_with(|it: char| it.is_ascii_alphanumeric())
                    && label.chars().all(|it| it.is_ascii_alphanumeric() || it == '-')
            };
            // A name of digits alone is an address with a slip in it.
            ensure!(name.split('.').all(is_label) && name.contains(char::is_alphabetic), FORM);
            (name.to_lowercase(), port.map(str::parse).transpose().ok().context(FORM)?)
        }
    };
    ensure!(port != Some(0), FORM);
    Ok(Endpoint { host: Some(host), port: port.map(i32::from) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_an_address_or_a_name_and_nothing_else() {
        for (text, host, port) in [
            ("192.0.2.11", "192.0.2.11", None),
            ("192.0.2.11:8443", "192.0.2.11", Some(8443)),
            ("2001:db8::b", "2001:db8::b", None),
            ("[2001:db8::b]:6443", "2001:db8::b", Some(6443)),
            ("API.example.com:443", "api.example.com", Some(443)),
        ] {
            assert_eq!(endpoint(text).unwrap(), Endpoint { host: Some(host.into()), port });
        }
        for text in
            ["", "192.0.2.256", "192.0.2", "a b", "https://a.example", "a.example:", "a..b", "a:0", "a:70000"]
        {
            assert!(endpoint(text).is_err(), "{text}");
        }
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;
    use crate::properties::{config, hostile};

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn an_endpoint_is_safe_in_a_command_and_is_read_back_as_itself(
            host in r"[a-zA-Z][a-z0-9.-]{0,6}|192\.0\.2\.[0-9]{1,3}|\[fd00::[0-9a-f]{1,5}\]",
            noise in prop_oneof![Just(String::new()), "[ -~]", hostile()],
            port in 0..70_000_i32,
        ) {
            // With a colon for noise, it may be an IPv6 address that has no port.
            if let Some(read) = endpoint(&format!("{host}{noise}:{port}")).ok().filter(|_| noise != ":") {
                let authority = read.authority().unwrap();
                assert!(authority.chars().all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c)));
                assert_eq!(read.port, Some(port));
                assert_eq!(endpoint(&authority).unwrap(), read);
            }
        }

        #[test]
        fn a_rewrite_parts_at_its_first_equals_sign(old in hostile(), new in hostile()) {
            let expected = (!old.is_empty()).then(|| Rewrite { old: old.clone(), new: format!("{new}=") });
            assert_eq!(rewrite(&format!("{old}={new}=")).ok(), expected);
        }
    }
}
