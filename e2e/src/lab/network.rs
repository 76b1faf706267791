//! One bridge, and a network namespace for each host that is on.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::Result;

use crate::driver::Interface;
use crate::tools;

pub const VIP: Ipv4Addr = address(249);
/// For a second cluster beside the first.
pub const SECOND_VIP: Ipv4Addr = address(250);
pub const BRIDGE: Ipv4Addr = address(1);
const INTERFACE: &str = "enp2s0";

const fn address(last: u8) -> Ipv4Addr {
    Ipv4Addr::new(192, 168, 111, last)
}

async fn ip(line: &str) -> Result<String> {
    tools::quietly("ip", &line.split(' ').collect::<Vec<_>>()).await
}

/// Whether this network namespace is as the kernel made it.
pub async fn is_empty() -> Result<bool> {
    Ok(ip("address show up").await?.is_empty())
}

pub async fn create_bridge() -> Result<()> {
    ip("link set lo up").await?;
    // Left alone, a bridge takes the lowest MAC address among its ports, which come and go.
    ip("link add br0 address 02:00:00:00:01:00 up type bridge").await?;
    ip(&format!("address add {BRIDGE}/24 dev br0")).await.map(drop)
}

/// A place on the bridge, with the addresses that a host has unless its network data gives it others.
#[derive(Clone, Copy)]
pub struct Port(pub u8);

impl Port {
    pub const COUNT: usize = 200;

    pub fn interface(self) -> Interface {
        let mac = format!("02:00:00:00:00:{:02x}", self.0);
        Interface { name: INTERFACE.into(), mac, address: address(20 + self.0).into() }
    }

    /// Of the namespace, and of the bridge's end of the cable.
    pub fn name(self) -> String {
        format!("port{}", self.0)
    }

    pub fn namespace(self) -> PathBuf {
        PathBuf::from("/run/netns").join(self.name())
    }

    /// Makes a new namespace, so that no address or firewall rule survives a loss of power.
    /// `leased` gives the host the port's address, as a DHCP server with fixed leases would.
    pub async fn connect(self, leased: bool) -> Result<()> {
        self.disconnect().await?;
        let (name, Interface { mac, address, .. }) = (self.name(), self.interface());
        let cable = [
            format!("netns add {name}"),
            format!(
                "link add {name} up master br0 type veth peer name {INTERFACE} address {mac} netns {name}"
            ),
            format!("-n {name} link set lo up"),
            format!("-n {name} link set {INTERFACE} up"),
        ];
        let lease = [
            format!("-n {name} address add {address}/24 dev {INTERFACE}"),
            format!("-n {name} route add default via {BRIDGE}"),
        ];
        for line in cable.iter().chain(lease.iter().filter(|_| leased)) {
            ip(line).await?;
        }
        Ok(())
    }

    pub async fn has_vip(self) -> Result<bool> {
        Ok(self.namespace().exists()
            && !ip(&format!("-n {} address show to {VIP}", self.name())).await?.is_empty())
    }

    pub async fn disconnect(self) -> Result<()> {
        if self.namespace().exists() {
            // The cable is missing if connecting failed half way.
            let _ = ip(&format!("link delete {}", self.name())).await;
            ip(&format!("netns delete {}", self.name())).await?;
        }
        Ok(())
    }
}
