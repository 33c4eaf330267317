//! The master's sockets and threads. They give `drupe-core` its requests, its disk and its clock.
//!
//! The command line can start a master with [`serve`], and work on a stopped one with [`local`].
//! For all else it must use the API, since the other modules are private.

mod admin;
mod api;
mod data_dir;
mod engine;
pub mod kubeconfig;
mod listener;
pub mod local;
mod membership;
mod mqtt;
mod pki;
mod provisioner;
pub mod serve;
mod watch_cache;
