//! The master's logic, as a state machine with no sockets, disks or clocks.
//!
//! [`cluster::Cluster`] joins the parts. A write passes through them in this order:
//!
//! ```text
//! authorization -> admission -> store -> manager -> scheduler -> sessions
//! ```
//!
//! Each file in [`kinds`] has one kind's admission rules and its controller, which `manager` runs.

mod action;
pub mod admission;
pub mod authorization;
pub mod budgets;
mod clock;
pub mod cluster;
mod config_rollouts;
mod controller;
pub mod enrol;
pub mod explain;
pub mod fair_share;
mod finalizers;
pub mod images;
pub mod kinds;
mod manager;
mod network;
mod node_lifecycle;
mod preemption;
mod scheduler;
mod sessions;
mod stages;
pub mod store;
mod timer_queue;
