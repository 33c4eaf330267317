//! WireGuard tunnels to other boards, as a state machine without I/O.
//!
//! A tunnel opens at the first packet for a board, on whichever path answers first. That is often a
//! relay. It then moves to a better path once a probe there is answered. It closes after two idle
//! minutes, and sends nothing until the master wakes it again.

mod lookups;
mod output;
mod path;
mod probe;
mod relays;
mod session;
#[cfg(test)]
mod tests;
mod tunnels;

pub use self::output::Link;
pub use self::tunnels::Tunnels;

/// With the headers of a relay, WireGuard, UDP and IPv6, a packet of this size takes 1,280 bytes.
/// Some links drop larger packets, and tell neither end.
pub const MTU: usize = 1196;
