//! Questions that the controllers answer, and that change nothing.

pub mod plan;
pub mod progress;
pub mod why;
