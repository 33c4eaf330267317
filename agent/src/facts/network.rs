//! Detects the board's addresses, and whether one is public. It contacts nothing outside the board.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use drupe_wire::address::is_virtual_interface;
use drupe_wire::limits;
use drupe_wire::report::Address;

/// The IPv4 ranges that are not routed on the internet, from IANA's special-purpose registry.
const NOT_PUBLIC: [([u8; 4], u32); 14] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

fn is_public_v4(ip: Ipv4Addr) -> bool {
    NOT_PUBLIC
        .iter()
        .all(|(start, bits)| (ip.to_bits() ^ u32::from_be_bytes(*start)) >> (32 - bits) != 0)
}

fn is_public_v6(ip: Ipv6Addr) -> bool {
    let is_documentation = matches!(ip.segments(), [0x2001, 0xdb8, ..] | [0x3fff, ..0x1000, ..]);
    (0x2000..0x4000).contains(&ip.segments()[0]) && !is_documentation
}

/// Returns each address of this machine, with the name of its interface.
pub fn interfaces() -> Vec<(String, IpAddr)> {
    let all = nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
        Some((interface.interface_name, v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))?))
    });
    all.collect()
}

/// Returns the addresses at which other machines may reach this one.
pub fn addresses() -> Vec<IpAddr> {
    detect(interfaces()).addresses.iter().filter_map(|address| address.ip.parse().ok()).collect()
}

pub struct Network {
    pub addresses: Vec<Address>,
    pub is_public: bool,
    pub evidence: String,
}

pub fn detect(mut interfaces: Vec<(String, IpAddr)>) -> Network {
    interfaces.retain(|(name, ip)| {
        let is_link_local = matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        !is_virtual_interface(name) && !ip.is_loopback() && !is_link_local
    });
    interfaces.sort_by_key(|(name, ip)| (ip.is_ipv6(), name.clone(), *ip));
    let is_public = |ip: &IpAddr| match ip {
        IpAddr::V4(ip) => is_public_v4(*ip),
        IpAddr::V6(ip) => is_public_v6(*ip),
    };
    let first_public = interfaces.iter().find(|(_, ip)| is_public(ip));
    let evidence = match first_public {
        Some((name, ip @ IpAddr::V4(_))) => format!("{name} has the public address {ip}"),
        Some((name, ip)) => format!(
            "{name} has {ip}, but home routers block IPv6 from outside; if yours does not, pass --label public_ip=true"
        ),
        None => {
            "no interface has a public address; behind a port forward, pass --label public_ip=true"
                .into()
        }
    };
    let addresses =
        interfaces.iter().map(|(_, ip)| Address { ip: ip.to_string(), public: is_public(ip) });
    Network {
        addresses: addresses.take(limits::ADDRESSES).collect(),
        is_public: first_public.is_some_and(|(_, ip)| ip.is_ipv4()),
        evidence,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(interface: &str, ip: &str) -> Network {
        detect(vec![(interface.into(), ip.parse().unwrap())])
    }

    #[test]
    fn only_a_routed_ipv4_address_is_public() {
        for ip in ["100.63.255.255", "100.128.0.0", "172.32.0.1", "223.255.255.254"] {
            assert!(on("eth0", ip).is_public, "{ip}");
            assert!(!on("docker0", ip).is_public && !on("podman0", ip).is_public, "{ip}");
        }
        let others = "100.64.0.0 100.127.255.255 10.1.1.1 172.31.0.1 192.168.1.1 169.254.1.1 192.0.2.1 \
                      198.51.100.1 203.0.113.1 127.0.0.1 240.0.0.1 fd00::1 fe80::1 2001:db8::1 3fff::1";
        for ip in others.split(' ') {
            let network = on("eth0", ip);
            assert!(!network.is_public && network.addresses.iter().all(|a| !a.public), "{ip}");
        }
    }

    #[test]
    fn a_global_ipv6_address_is_reported_but_does_not_make_the_board_public() {
        let network = on("wlan0", "2a00:1::1");
        assert!(network.addresses[0].public && !network.is_public);
    }
}
