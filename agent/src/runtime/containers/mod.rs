//! Operations on containers that already exist.

pub mod events;
pub mod exec;
pub mod exits;
mod lifecycle;
mod list;
mod logs;
pub mod shell;
mod usage;
