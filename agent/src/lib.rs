//! The agent. Assignments flow one way, and what becomes of them flows back:
//!
//! ```text
//! link -> state -> desired -> reconcile -> runtime
//!                          -> upgrade
//! link <- outbox <- reconcile, facts, upgrade
//! ```

pub mod agent;
mod backoff;
pub mod card;
pub mod check;
pub mod cli;
mod clock;
pub mod config;
mod desired;
mod diagnosis;
pub mod facts;
mod http;
pub mod link;
mod log;
mod meter;
mod outbox;
mod program;
pub mod reconcile;
pub mod root;
pub mod runtime;
mod services;
pub mod state;
mod tls;
mod upgrade;
mod watchdog;

/// `drupe release sign` finds this in the program's file, which it may be unable to run.
static STAMP: &str =
    concat!("\0drupelet-build ", env!("DRUPELET_ARCH"), " ", env!("CARGO_PKG_VERSION"), "\0");

/// It is read from the stamp at run time, so the two cannot differ and the linker keeps that.
pub fn version() -> &'static str {
    std::hint::black_box(STAMP).split([' ', '\0']).nth(3).unwrap_or_default()
}
