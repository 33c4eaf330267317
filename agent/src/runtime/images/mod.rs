//! Chooses, pulls and removes images.

pub mod catalog;
mod choice;
mod cleanup;
mod from_master;
mod load;
mod pause;
mod progress;
mod pull;
pub mod request;
mod store;
