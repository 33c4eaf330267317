//! Network addresses, and the names of interfaces.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A host and a port. It is written `HOST:PORT`, with an IPv6 address in brackets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Endpoint {
    /// A DNS name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not an address; write HOST:PORT, as in 192.168.1.2:6443 or [fd00::2]:6443")]
pub struct BadEndpoint(String);

pub fn is_host(text: &str) -> bool {
    text.parse::<IpAddr>().is_ok() || rustls_pki_types::DnsName::try_from(text).is_ok()
}

/// Whether an interface with this name connects containers or virtual machines, and not the outside
/// network.
pub fn is_virtual_interface(name: &str) -> bool {
    ["drupe", "docker", "br-", "podman", "cni", "veth", "virbr", "lxcbr", "lxdbr", "flannel"]
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

impl FromStr for Endpoint {
    type Err = BadEndpoint;

    fn from_str(text: &str) -> Result<Self, BadEndpoint> {
        let parse = || {
            let (host, port) = text.rsplit_once(':')?;
            let host = match host.strip_prefix('[') {
                Some(rest) => rest.strip_suffix(']').filter(|ip| ip.parse::<Ipv6Addr>().is_ok()),
                None => Some(host).filter(|host| !host.contains(':') && is_host(host)),
            };
            Some(Self { host: host?.into(), port: port.parse().ok()? })
        };
        parse().ok_or_else(|| BadEndpoint(text.into()))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl TryFrom<String> for Endpoint {
    type Error = BadEndpoint;

    fn try_from(text: String) -> Result<Self, BadEndpoint> {
        text.parse()
    }
}

impl From<Endpoint> for String {
    fn from(endpoint: Endpoint) -> Self {
        endpoint.to_string()
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Sctp => "sctp",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_both_kinds_of_address_read_back() {
        for text in ["master.example:6443", "10.0.0.1:1", "[fd00::2]:8883"] {
            assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_malformed_endpoint_is_refused() {
        for text in ["", "host", "host:", ":1", "fd00::2:1", "[host]:1", "a b:1", "h:65536"] {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
