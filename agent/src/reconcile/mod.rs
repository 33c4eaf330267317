//! Brings the board's containers in line with its assignment.
//!
//! `supervisor` keeps one `worker` for each pod. The worker asks `plan` for the next step, and
//! carries it out.

mod cleanup;
mod plan;
pub(crate) mod supervisor;
mod worker;

pub use self::plan::{Failure, Progress, Step, schedule};
