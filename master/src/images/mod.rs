//! Builds images with the user's own Docker or Podman, and pushes them to the master.

pub mod build;
pub mod downloads;
pub mod local;
pub mod push;
