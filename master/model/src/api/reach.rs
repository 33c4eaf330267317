//! The answer to `drupe reach`, which is the subresource `reach` of a pod.

use drupe_macros::record;

/// Whether a pod reaches a Service.
#[record(keep_empty)]
pub struct Reachability {
    pub reaches: bool,
    /// The checks, in the order in which a connection meets them.
    pub steps: Vec<Step>,
}

#[record(keep_empty)]
pub struct Step {
    /// `network`, `service`, `endpoints`, `dns`, `policy`, `path` or `connection`.
    pub name: String,
    pub passed: bool,
    pub message: String,
}

impl Step {
    pub fn new(name: &str, outcome: Result<String, String>) -> Self {
        let passed = outcome.is_ok();
        Self { name: name.into(), passed, message: outcome.unwrap_or_else(|message| message) }
    }
}
