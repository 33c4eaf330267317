//! Streams between a client and the board, such as logs, `exec` and port forwarding.

mod flow;
mod host_command;
mod serve;
mod table;
mod transfer;

pub use self::table::Streams;
