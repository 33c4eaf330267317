//! The network daemon. It keeps running while the agent restarts, and the kernel keeps its routes
//! and rules while it restarts itself.
//!
//! Each request passes through `kernel` first. So the firewall knows of a pod or a peer before DNS
//! names it, and before the tunnel carries its packets.

mod api_proxy;
mod conntrack;
pub mod dns;
mod endpoints;
mod kernel;
mod peers;
mod routes;
mod rules;
mod run;
mod sockets;
mod tunnel;

pub use self::run::run;
