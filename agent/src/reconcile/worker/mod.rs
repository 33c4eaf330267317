//! Manages one pod in a task of its own, so that a slow pod never delays another.

mod context;
mod files;
mod hardware;
mod name_files;
mod network;
mod network_probe;
mod probes;
mod publish;
mod pulls;
mod run;
mod steps;

pub use self::context::{Goal, Worker};
pub use self::network::pod_state;
