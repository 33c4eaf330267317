//! NetworkPolicies, as a board enforces them. The master has turned each selector into a group.

use drupe_macros::record;
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::address::Protocol;

/// The pods that one selector matches. The number is a hash of the selector.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Group(pub u64);

/// A pod's membership of a group.
#[record]
#[derive(Copy, Eq, PartialOrd, Ord)]
pub struct Member {
    pub group: Group,
    /// For a [`Remote::NamedPort`]: the pod's number for that name.
    pub port: u16,
}

/// Allows the connections that match one of the remotes and one of the ports. An empty list matches
/// everything.
#[record]
pub struct Rule {
    pub remotes: Vec<Remote>,
    pub ports: Vec<PortRange>,
}

/// The other end of a connection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Remote {
    Group(Group),
    /// A group's pods, each at its own [`Member::port`].
    NamedPort(Group, Protocol),
    /// The addresses in a range, except for those in the listed parts of it.
    Block(Ipv4Net, Vec<Ipv4Net>),
}

#[record]
#[derive(Copy)]
pub struct PortRange {
    pub protocol: Protocol,
    pub first: u16,
    pub last: u16,
}

impl Rule {
    pub fn allows_port(&self, protocol: Protocol, port: u16) -> bool {
        let has_it =
            |it: &PortRange| it.protocol == protocol && (it.first..=it.last).contains(&port);
        self.ports.is_empty() || self.ports.iter().any(has_it)
    }
}

impl super::PodNetwork {
    /// The groups that the pod's rules mention.
    pub fn mentioned_groups(&self) -> impl Iterator<Item = Group> {
        let rules = self.ingress.iter().chain(&self.egress).flatten();
        let groups = rules.flat_map(|rule| &rule.remotes).filter_map(|remote| match remote {
            Remote::Group(group) | Remote::NamedPort(group, _) => Some(*group),
            Remote::Block(..) => None,
        });
        groups.chain(self.stack)
    }
}
