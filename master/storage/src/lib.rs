//! Makes the master's objects durable: in one file for a single master, or in etcd for several.

pub mod disk;
pub mod etcd;
pub mod file;
