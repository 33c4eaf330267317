//! The master's sockets and threads. They give `drupe-core` its requests, its disk and its clock.
//!
//! The command line can start a master with [`serve`], and work on a stopped one with [`local`].
//! For all else it must use the API, since the other modules are private.

mod api;
mod directory;
mod engine;
mod feed;
mod hub;
pub mod kubeconfig;
mod listen;
pub mod local;
mod pki;
mod provisioner;
pub mod serve;

/// Public for the fuzz tests.
pub use self::hub::codec as mqtt_codec;
