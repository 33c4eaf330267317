//! The files that people write, and that both the agent and the master read.

pub mod card;
pub mod settings;
pub mod text;
