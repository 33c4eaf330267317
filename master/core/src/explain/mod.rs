//! Read-only queries: plans, rollout progress, and explanations of scheduling decisions.

pub mod downloads;
pub mod plan;
pub mod progress;
pub mod reach;
pub mod why;
