//! Makes the master's objects durable: in one file for a single master, or in etcd for several.

mod backend;
pub mod etcd;
pub mod file;
pub mod format;
mod storage;

pub use self::backend::{Backend, Writes};
pub use self::storage::{SavedObjects, Storage};
