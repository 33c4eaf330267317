//! The board's network interfaces.

use std::net::Ipv4Addr;

use drupe_wire::address::is_virtual_interface;

/// Returns the broadcast address of each LAN that the board is on.
pub fn broadcast_addresses() -> Vec<Ipv4Addr> {
    let all = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let on_lans =
        all.filter(|it| it.broadcast.is_some() && !is_virtual_interface(&it.interface_name));
    // An address that was added by hand often has no broadcast address, so it is worked out.
    let broadcast = |it: nix::ifaddrs::InterfaceAddress| {
        let (address, mask) =
            (it.address?.as_sockaddr_in()?.ip(), it.netmask?.as_sockaddr_in()?.ip());
        Some(address | !mask).filter(|broadcast| *broadcast != address)
    };
    on_lans.filter_map(broadcast).collect()
}
