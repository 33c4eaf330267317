//! Runs the agent: joins the fleet, starts the tasks, and connects them.

mod assignment;
mod membership;
mod monitor;
mod start;

pub use self::membership::leave;
pub use self::start::{run, work};
