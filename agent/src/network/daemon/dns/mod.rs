//! The DNS server of the board's pods.

mod server;
mod upstream;
pub mod zone;

pub use self::server::{PORT, serve};
