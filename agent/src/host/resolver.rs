//! The name servers that the board itself uses.

use std::fs;
use std::net::IpAddr;

pub const FILE: &str = "/etc/resolv.conf";
/// The file that lists the real servers behind systemd-resolved's stub.
const UPSTREAM: &str = "/run/systemd/resolve/resolv.conf";

/// The board's `resolv.conf`, and the one for a container that has its own network.
#[derive(Default, PartialEq)]
pub struct Resolver {
    pub board: String,
    /// It is `None` if the board's only server is on its loopback, which a container cannot reach.
    pub for_own_network: Option<String>,
}

pub fn board_file() -> String {
    fs::read_to_string(FILE).unwrap_or_default()
}

/// Returns the server on a line of `resolv.conf`.
pub fn server(line: &str) -> Option<IpAddr> {
    line.strip_prefix("nameserver")?.split(['%', '#']).next()?.trim().parse().ok()
}

impl Resolver {
    pub fn current() -> Self {
        let board = board_file();
        Self {
            for_own_network: for_own_network(&board, || fs::read_to_string(UPSTREAM).ok()),
            board,
        }
    }
}

fn for_own_network(board: &str, upstream: impl FnOnce() -> Option<String>) -> Option<String> {
    let servers = || board.lines().filter_map(server);
    let is_local = servers().next().is_some() && servers().all(|ip| ip.is_loopback());
    let file = if is_local { upstream()? } else { board.into() };
    // The containers' network has no IPv6.
    let is_usable = |line: &&str| match server(line) {
        Some(ip) => ip.is_ipv4() && !ip.is_loopback(),
        None => !line.starts_with('#'),
    };
    Some(file.lines().filter(is_usable).map(|line| format!("{line}\n")).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_gets_the_servers_that_it_can_reach() {
        let stub = "nameserver 127.0.0.53\n";
        let cases = [
            (
                "# a\nsearch lan\nnameserver fe80::1%eth0\nnameserver 10.0.0.1\n",
                None,
                Some("search lan\nnameserver 10.0.0.1\n"),
            ),
            (stub, Some("nameserver 10.0.0.2\n"), Some("nameserver 10.0.0.2\n")),
            (stub, Some("# No DNS servers known.\n"), Some("")),
            ("", None, Some("")),
            (stub, None, None),
        ];
        for (board, upstream, expected) in cases {
            assert_eq!(for_own_network(board, || upstream.map(Into::into)).as_deref(), expected);
        }
    }
}
