//! The SD card's `drupe.toml`: applying it at boot, and replacing its join token once the board has
//! joined.

mod apply;
mod cloud_config;
mod files;
pub mod remote;
pub mod token;

pub use self::apply::apply;
