//! The master's I/O: the API server, the MQTT server, and the engine thread that runs `drupe-core`.
//!
//! The command line can start a master with [`serve`], work without a running one through
//! [`local`], and read a [`kubeconfig`]. For everything else it must use the API, so the other
//! modules are private.

mod admin;
mod api;
mod data_dir;
mod engine;
mod files;
pub mod kubeconfig;
mod listener;
pub mod local;
mod membership;
mod mqtt;
mod pki;
mod provisioner;
mod relay;
pub mod serve;
mod watch_cache;
