//! A small internet with real NAT routers. The sandbox's own namespace is its core router, and has
//! the master.

use crate::board::Board;
use crate::fleet;
use crate::network::shell_in;
use crate::process::Daemon;
use crate::runtime::Flavour;
use crate::sandbox::shell;

pub const MASTER: &str = "203.0.113.1";

/// How a site's router treats its traffic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Router {
    /// It masquerades, and keeps ports where it can.
    Plain,
    /// It gives each flow a random port, as many carriers do.
    RandomPort,
    /// It is behind a second NAT.
    Doubled,
    /// It lets only TCP out.
    UdpBlocked,
    /// It drops packets of over 1,280 bytes, and tells nobody.
    SmallMtu,
    /// It gives IPv4 flows random ports, and routes IPv6 through a stateful firewall.
    Ipv6,
}

/// A LAN behind a router.
pub struct Site {
    router: String,
    number: u8,
    kind: Router,
}

pub fn master() -> Daemon {
    start_core();
    restart_master()
}

pub fn start_core() {
    shell(&format!(
        "ip address add {MASTER}/32 dev lo
        sysctl --quiet net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv6.conf.default.accept_dad=0"
    ));
}

pub fn restart_master() -> Daemon {
    fleet::master_at(&format!("{MASTER}:6443"), &format!("--advertise {MASTER}"))
}

fn make_namespace(name: &str) {
    shell(&format!("ip netns add {name}; ip -n {name} link set lo up"));
    shell_in(name, "sysctl --quiet net.ipv6.conf.default.accept_dad=0");
}

/// Creates a namespace with the address 198.51.NUMBER.2, which is straight on the internet.
pub fn make_public_host(name: &str, number: u8) -> String {
    make_namespace(name);
    shell(&format!(
        "ip link add name {name} type veth peer name eth0 netns {name}
        ip address add 198.51.{number}.1/24 dev {name}; ip link set dev {name} up"
    ));
    shell_in(
        name,
        &format!(
            "ip link set eth0 up; ip address add 198.51.{number}.2/24 dev eth0; ip route add default via 198.51.{number}.1"
        ),
    );
    format!("198.51.{number}.2")
}

/// `flags` go to `drupe token create`.
pub fn public_board(name: &str, number: u8, flags: &str) -> Board {
    Board::start(Flavour::Podman, name, &make_public_host(name, number), flags)
}

/// Gives the router a LAN with the addresses PREFIX.0/24, and masquerades that.
fn make_lan(router: &str, prefix: &str, masquerade: &str) {
    shell_in(
        router,
        &format!(
            "sysctl --quiet net.ipv4.ip_forward=1
        ip link add lan type bridge; ip address add {prefix}.1/24 dev lan; ip link set lan up
        nft 'add table inet router
        add chain inet router nat {{ type nat hook postrouting priority 100; }}
        add chain inet router forward {{ type filter hook forward priority 0; }}
        add rule inet router nat meta nfproto ipv4 oifname eth0 {masquerade}
        add rule inet router forward iifname eth0 ct state new drop'"
        ),
    );
}

fn make_lan_host(name: &str, router: &str, address: &str) {
    make_namespace(name);
    shell_in(
        router,
        &format!(
            "ip link add name {name} type veth peer name eth0 netns {name}; ip link set dev {name} master lan up"
        ),
    );
    let prefix = address.rsplit_once('.').map_or(address, |(prefix, _)| prefix);
    shell_in(
        name,
        &format!(
            "ip link set eth0 up; ip address add {address}/24 dev eth0; ip route add default via {prefix}.1"
        ),
    );
}

impl Site {
    /// The site's public address is 198.51.NUMBER.2, and its LAN is 192.168.NUMBER.0/24.
    pub fn new(number: u8, kind: Router) -> Self {
        let router = format!("router{number}");
        if kind == Router::Doubled {
            let outer = format!("carrier{number}");
            make_public_host(&outer, number);
            make_lan(&outer, "100.64.0", "masquerade");
            make_lan_host(&router, &outer, "100.64.0.2");
        } else {
            make_public_host(&router, number);
        }
        let is_random = matches!(kind, Router::RandomPort | Router::Ipv6);
        make_lan(
            &router,
            &format!("192.168.{number}"),
            if is_random { "masquerade fully-random" } else { "masquerade" },
        );
        let site = Self { router, number, kind };
        match kind {
            Router::UdpBlocked => site.add_rule("meta l4proto udp drop"),
            Router::SmallMtu => {
                // Without this, the router would see a run of packets as one.
                shell_in(&site.router, "ip link set eth0 gso_max_segs 1");
                shell(&format!("ip link set dev {} gso_max_segs 1", site.router));
                site.add_rule("meta length gt 1280 drop");
            }
            Router::Ipv6 => {
                shell(&format!(
                    "ip address add 2001:db8:{number}::1/64 dev {}; ip route add 2001:db8:{number}:1::/64 via 2001:db8:{number}::2",
                    site.router
                ));
                shell_in(&site.router, &format!(
                    "sysctl --quiet net.ipv6.conf.all.forwarding=1; ip address add 2001:db8:{number}::2/64 dev eth0
                    ip address add 2001:db8:{number}:1::1/64 dev lan; ip route add default via 2001:db8:{number}::1"
                ));
            }
            _ => {}
        }
        site
    }

    /// Adds a rule at the top of the router's forward chain.
    pub fn add_rule(&self, rule: &str) {
        shell_in(&self.router, &format!("nft insert rule inet router forward {rule}"));
    }

    /// Creates a namespace on the LAN, and returns its address.
    pub fn make_host(&self, name: &str, host: u8) -> String {
        let (number, address) = (self.number, format!("192.168.{}.{host}", self.number));
        make_lan_host(name, &self.router, &address);
        match self.kind {
            Router::SmallMtu => _ = shell_in(name, "ip link set eth0 gso_max_segs 1"),
            Router::Ipv6 => {
                shell_in(
                    name,
                    &format!(
                        "ip address add 2001:db8:{number}:1::{host}/64 dev eth0; ip route add default via 2001:db8:{number}:1::1"
                    ),
                );
            }
            _ => {}
        }
        address
    }

    /// `flags` go to `drupe token create`.
    pub fn board(&self, name: &str, host: u8, flags: &str) -> Board {
        Board::start(Flavour::Podman, name, &self.make_host(name, host), flags)
    }

    /// Gives the router the public address 198.51.NUMBER.3. It forgets its flows, as a real one does.
    pub fn change_address(&self) {
        let prefix = format!("198.51.{}", self.number);
        shell_in(
            &self.router,
            &format!(
                "ip address flush dev eth0; ip address add {prefix}.3/24 dev eth0; ip route add default via {prefix}.1"
            ),
        );
    }
}
