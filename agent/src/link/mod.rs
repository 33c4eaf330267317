//! The board's connection to the master. The board always dials, so it needs no open port.
//!
//! `reconnect` keeps one `connection` open, and `session` decides which messages to send on it.

mod board;
mod connection;
mod context;
pub mod enrol;
mod flapping;
mod mqtt;
mod publisher;
mod reconnect;
pub mod session;
mod streams;

pub use self::board::Board;
pub use self::context::Link;
