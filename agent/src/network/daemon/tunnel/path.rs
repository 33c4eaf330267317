//! The ways from this board to another.

use std::net::SocketAddr;

use drupe_wire::network::Subnet;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Path {
    Direct(SocketAddr),
    Relay(RelayId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RelayId {
    Board(Subnet),
    Master,
}

impl Path {
    /// A path with a lower cost is better. A public board's relay keeps working without the master.
    pub fn cost(self) -> u8 {
        match self {
            Self::Direct(SocketAddr::V4(it)) if it.ip().is_private() || it.ip().is_link_local() => {
                0
            }
            Self::Direct(SocketAddr::V6(_)) => 1,
            Self::Direct(SocketAddr::V4(_)) => 2,
            Self::Relay(RelayId::Board(_)) => 3,
            Self::Relay(RelayId::Master) => 4,
        }
    }

    pub fn is_relayed(self) -> bool {
        matches!(self, Self::Relay(_))
    }
}
