//! Carries out the master's orders for the board itself: a new agent, a new system, new
//! settings, or a reboot.
//!
//! Orders are carried out one at a time, so that each trial tests a single change.

mod agents;
mod context;
mod fetch;
mod files;
pub mod launcher;
mod locks;
mod orders;
mod record;
mod settings;
mod system;

pub use self::context::Upgrader;
