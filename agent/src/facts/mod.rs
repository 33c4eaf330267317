//! Detects the board's hardware and health, which become the node's labels, capacity and
//! conditions.

mod arch;
mod board;
pub mod custom;
mod devices;
mod health;
pub(crate) mod history;
mod network;
mod resources;
mod ssd;
mod survey;

pub use self::board::default_name;
pub(crate) use self::network::addresses;
pub use self::survey::{Survey, survey};
