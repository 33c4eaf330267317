//! Chooses, pulls and removes images.

mod choice;
mod cleanup;
pub mod ledger;
mod logins;
mod pause;
mod progress;
mod pull;
pub mod request;
mod store;
