//! The master, and the command line that talks to it.
//!
//! ```text
//! cli -> api -> admission -> store -> controllers -> link -> hub -> boards
//! ```
//!
//! [`cluster`] holds everything from `admission` to `link`, and has no socket, disk or clock.
//! `engine` is the thin shell that gives it those.

pub mod admission;
mod alarms;
mod api;
pub mod cli;
pub mod cluster;
pub mod controllers;
mod directory;
mod engine;
mod enrol;
mod etcd;
pub mod failure;
mod feed;
pub mod hub;
pub mod inquiry;
mod kubeconfig;
mod link;
mod listen;
mod pki;
mod provisioner;
pub mod rights;
mod serve;
mod shares;
pub mod store;
mod summary;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
