//! Whether the address is really on this host, whatever keepalived believes.

use std::convert::Infallible;
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use anyhow::Result;
use nix::ifaddrs::getifaddrs;
use nix::libc::{RTMGRP_IPV4_IFADDR, RTMGRP_IPV6_IFADDR};
use nix::sys::socket::{self, AddressFamily, NetlinkAddr, SockFlag, SockProtocol, SockType};
use tokio::net::UdpSocket;

use super::{Record, Shared};
use crate::log::say;

pub async fn follow(vip: IpAddr, facts: &Shared) -> Result<Infallible> {
    let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
    let notices = socket::socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkRoute)?;
    let group = if vip.is_ipv4() { RTMGRP_IPV4_IFADDR } else { RTMGRP_IPV6_IFADDR };
    socket::bind(notices.as_raw_fd(), &NetlinkAddr::new(0, group.cast_unsigned()))?;
    // tokio has no type for netlink, and this one receives any datagram.
    let notices = UdpSocket::from_std(notices.into())?;
    loop {
        let held = is_here(vip)?;
        if facts.update(|facts| facts.actual = Some(if held { Record::Held } else { Record::Standby })) {
            say(format_args!("{vip} is {} this host", if held { "on" } else { "not on" }));
        }
        // A notice is only a reason to look again, so it does no harm if the kernel has dropped some.
        let _ = notices.recv(&mut [0]).await;
        while notices.try_recv(&mut [0]).is_ok() {}
    }
}

/// Binding to the address would be cheaper, but succeeds anywhere under `ip_nonlocal_bind`.
fn is_here(vip: IpAddr) -> Result<bool> {
    Ok(getifaddrs()?.filter_map(|interface| interface.address).any(|address| match vip {
        IpAddr::V4(vip) => address.as_sockaddr_in().is_some_and(|address| address.ip() == vip),
        IpAddr::V6(vip) => address.as_sockaddr_in6().is_some_and(|address| address.ip() == vip),
    }))
}
