//! The agent. Assignments flow one way, and what becomes of them flows back:
//!
//! ```text
//! link -> state -> reconcile -> runtime
//! link <- outbox <- reconcile, facts
//! ```

pub mod agent;
mod backoff;
pub mod card;
pub mod check;
mod clock;
pub mod config;
pub mod facts;
mod http;
pub mod link;
mod outbox;
pub mod reconcile;
pub mod runtime;
mod services;
pub mod state;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
