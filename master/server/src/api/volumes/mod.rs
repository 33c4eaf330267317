//! Measures, saves, restores and moves the volumes on the boards.

pub mod archive;
pub mod moves;
pub mod sizes;
pub mod transfer;
