//! Where a server is.

use std::fmt::{self, Display, Formatter};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use http::Uri;

/// A URL whose host needs no look-up. DNS may well depend on the cluster, and a static program cannot load
/// the host's resolver modules.
#[derive(Clone, Debug, PartialEq)]
pub struct Url {
    pub tls: bool,
    pub address: SocketAddr,
    /// The host as it was written, without brackets.
    pub host: String,
    pub path: String,
}

impl Url {
    /// `/readyz` on loopback, with the port and address family of a kubeconfig's server.
    ///
    /// That server may itself be the VIP, whose answer says nothing about this host.
    pub fn readyz_beside(server: &str) -> Result<Self> {
        let uri: Uri = server.parse().ok().context("the kubeconfig's server is not a URL")?;
        let ip: IpAddr = match uri.host() {
            Some(host) if host.starts_with('[') => Ipv6Addr::LOCALHOST.into(),
            _ => Ipv4Addr::LOCALHOST.into(),
        };
        let address = SocketAddr::new(ip, uri.port_u16().unwrap_or(443));
        Ok(Self { tls: true, address, host: ip.to_string(), path: "/readyz".into() })
    }

    /// The same port and path on another host.
    pub fn at(&self, ip: IpAddr) -> Self {
        Self { address: SocketAddr::new(ip, self.address.port()), host: ip.to_string(), ..self.clone() }
    }

    pub fn authority(&self) -> String {
        if self.address.is_ipv6() {
            self.address.to_string()
        } else {
            format!("{}:{}", self.host, self.address.port())
        }
    }
}

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let uri: Uri = text.parse()?;
        let (tls, usual_port) = match uri.scheme_str() {
            Some("https") => (true, 443),
            Some("http") => (false, 80),
            _ => bail!("begin it with https:// or http://"),
        };
        let host = uri.host().unwrap_or_default();
        let bare = uri.authority().is_some_and(|authority| authority == host);
        let port = uri.port_u16().or(bare.then_some(usual_port)).filter(|port| *port != 0);
        ensure!(!uri.authority().is_some_and(|it| it.as_str().contains('@')), "leave out the user name");
        let host = host.trim_matches(['[', ']']);
        let ip = match host {
            "localhost" => Ipv4Addr::LOCALHOST.into(),
            host => host.parse().ok().context("give an IP address or localhost: names are not looked up")?,
        };
        let address = SocketAddr::new(ip, port.context("give a port between 1 and 65535")?);
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        Ok(Self { tls, address, host: host.into(), path: format!("{}{query}", uri.path()) })
    }
}

impl Display for Url {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", if self.tls { "https" } else { "http" }, self.authority(), self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_written_as_it_was_read() {
        for text in
            ["https://[::1]:8443/readyz?exclude=etcd", "http://localhost:80/", "https://127.0.0.1:1/a"]
        {
            assert_eq!(text.parse::<Url>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn names_users_other_schemes_and_impossible_ports_are_refused() {
        for text in ["https://api/", "https://a:b@[::1]:1/", "ftp://[::1]/", "[::1]:1", "http://[::1]:70000/"]
        {
            assert!(text.parse::<Url>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_default_is_loopback_even_if_the_kubeconfig_names_the_vip() {
        for (server, url) in [
            ("https://192.0.2.249:8443", "https://127.0.0.1:8443/readyz"),
            ("https://[2001:db8::1]:6443", "https://[::1]:6443/readyz"),
            ("https://api.example", "https://127.0.0.1:443/readyz"),
        ] {
            assert_eq!(Url::readyz_beside(server).unwrap().to_string(), url);
        }
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;
    use crate::properties::{HOSTILE, config};

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn a_url_is_read_back_as_the_same(
            start in r"https?://(localhost|127\.0\.0\.[0-9]{1,3}|\[::[0-9a-f]{1,5}\])(:[0-9]{0,6})?/",
            tail in HOSTILE,
        ) {
            if let Ok(url) = format!("{start}{tail}").parse::<Url>() {
                let again: Url = url.to_string().parse().unwrap();
                assert_eq!((again.tls, again.address, &again.path), (url.tls, url.address, &url.path));
                assert!(url.address.port() != 0 && !url.path.contains([' ', '\r', '\n']), "{url:?}");
            }
        }
    }
}
