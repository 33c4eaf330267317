//! Services, without an overlay network.
//!
//! Each Service has a pause container, which gives it an IP address. The agent listens in that
//! container's network namespace, and proxies connections to the Service's ready pods on this
//! board.

mod listeners;
mod relay;
mod route;
mod table;

pub use self::listeners::run;
pub use self::table::{PodEndpoints, ServiceTable, is_on_host};
