//! Manages one pod in a task of its own, so that a slow pod never delays another.

mod context;
mod crashes;
mod files;
mod grpc_probe;
mod hardware;
mod holds;
mod hooks;
mod limits;
mod name_files;
mod network;
mod network_probe;
mod probes;
mod publish;
mod pulls;
mod run;
mod schedule;
mod steps;

pub use self::context::{Goal, Worker};
pub use self::network::pod_state;
