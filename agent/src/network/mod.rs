//! The board's part of the network between boards.
//!
//! The work is done by a second process, the network daemon, which is `drupelet network`. It has
//! two reasons to be separate. It outlives a restart of the agent. And it needs `CAP_NET_ADMIN`,
//! which the agent's systemd unit does not give.
//!
//! ```text
//! assignment, pods' state -> client --Config--> daemon::kernel -> routes, nftables
//!                              |                      |-> daemon::dns
//! link <-- lookups, peers -----+<----Event------------+-> daemon::tunnel -> WireGuard, relays
//! ```

mod client;
mod control;
pub mod daemon;
mod handle;
mod launch;
mod lookups;
pub mod reach;

pub use self::client::{remove, start};
pub use self::handle::{Network, PodState, Status};
