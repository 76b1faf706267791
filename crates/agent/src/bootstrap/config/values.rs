//! The forms that values take. Each function gives what kubeadm wants, or `None` for a mistake.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use serde_json::Value;

const API_PORT: u16 = 6443;

pub fn host(text: &str) -> Option<String> {
    let is_label = |label: &str| {
        !label.is_empty()
            && !label.starts_with('-')
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    (text.parse::<IpAddr>().is_ok() || text.split('.').all(is_label)).then(|| text.into())
}

/// One name or a list of them, for a certificate.
pub fn hosts(value: &Value) -> Option<Vec<String>> {
    let name = |item: &Value| {
        let text = item.as_str()?;
        host(text.strip_prefix("*.").unwrap_or(text)).map(|_| text.into())
    };
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(name).collect()
}

pub fn endpoint(text: &str) -> Option<String> {
    let text = text.strip_prefix("https://").unwrap_or(text).trim_end_matches('/');
    if let Ok(address) = text.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
        return Some(SocketAddr::from((address, API_PORT)).to_string());
    }
    if let Ok(address) = text.parse::<SocketAddr>() {
        return (address.port() != 0).then(|| address.to_string());
    }
    let (name, port) = match text.split_once(':') {
        Some((name, port)) => (name, port.parse().ok().filter(|port| *port != 0)?),
        None => (text, API_PORT),
    };
    Some(format!("{}:{port}", host(name)?))
}

pub fn ca_hash(text: &str) -> Option<String> {
    let digits = text.to_lowercase();
    let digits = digits.strip_prefix("sha256:").unwrap_or(&digits);
    (digits.len() == 64 && digits.chars().all(|c| c.is_ascii_hexdigit())).then(|| format!("sha256:{digits}"))
}

/// One subnet, or one of each family.
pub fn subnets(text: &str) -> Option<String> {
    let is_subnet = |subnet: &str| {
        let (address, length) = subnet.split_once('/')?;
        let bits = if address.parse::<IpAddr>().ok()?.is_ipv4() { 32 } else { 128 };
        Some(length.parse::<u8>().ok()? <= bits)
    };
    text.split(',').all(|subnet| is_subnet(subnet) == Some(true)).then(|| text.into())
}

pub fn absolute(text: &str) -> Option<String> {
    text.starts_with('/').then(|| text.into())
}

pub fn runtime_socket(engine: &str) -> Option<&'static str> {
    match engine {
        "containerd" => Some("unix:///var/run/containerd/containerd.sock"),
        "crio" => Some("unix:///var/run/crio/crio.sock"),
        "docker" => Some("unix:///var/run/cri-dockerd.sock"),
        _ => None,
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
        fn an_endpoint_has_one_form_and_nothing_else_in_it(
            start in r"(https://)?(api\.example|192\.0\.2\.1|fd00::1|\[fd00::1\])(:[0-9]{1,6})?",
            tail in prop_oneof!["/?", HOSTILE],
        ) {
            if let Some(read) = endpoint(&format!("{start}{tail}")) {
                assert!(read.chars().all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c)), "{read:?}");
                assert_eq!(endpoint(&read).as_ref(), Some(&read));
            }
        }

        #[test]
        fn a_subnet_fits_its_family(ip in any::<IpAddr>(), length in 0..300_u32) {
            let most = if ip.is_ipv4() { 32 } else { 128 };
            assert_eq!(subnets(&format!("10.0.0.0/8,{ip}/{length}")).is_some(), length <= most);
        }
    }
}
