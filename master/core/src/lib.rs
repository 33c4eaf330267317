//! The master's logic, as a state machine with no sockets, disks or clocks.
//!
//! [`cluster::Cluster`] joins the parts. A write passes through them in this order:
//!
//! ```text
//! authorization -> admission -> store -> controllers -> scheduler -> sessions
//! ```

pub mod admission;
pub mod authorization;
pub mod cluster;
pub mod controllers;
pub mod enrol;
pub mod explain;
pub mod fair_share;
mod sessions;
pub mod store;
mod timer_queue;
