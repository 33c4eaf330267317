//! Decides a pod's next step, from its spec, its containers and the time.
//!
//! Nothing here does I/O or reads a clock, so tests can run it in virtual time. Start at
//! [`Progress::next`].

mod next;
mod progress;
mod readiness;
mod restart;
mod runs;
pub mod schedule;
mod status;
mod step;
#[cfg(test)]
mod tests;
mod trial;

pub use self::progress::{Health, Progress};
pub use self::restart::backoff_delay;
pub use self::runs::{current, earlier, is_current};
pub use self::step::{Failure, START_ERROR, Step};
