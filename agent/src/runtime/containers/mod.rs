//! Operations on containers that already exist.

mod disk;
pub mod events;
pub mod exec;
pub mod exits;
mod lifecycle;
mod list;
mod logs;
mod messages;
pub mod shell;
mod usage;
